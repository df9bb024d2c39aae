//! The client on a link between two network namespaces, which is slow or changes.

use std::time::Duration;

use sigverify_quic::{Client, ClientOptions, Driver};
use sigverify_testkit::{across_a_link, shell};

use crate::forwarding::{numbered, options, send_all};
use crate::rig::*;

fn to_a_far_server(test: impl AsyncFnOnce(Tpu) + Send) {
    let far = || Tpu::at(([10, 9, 0, 2], 0).into(), patient());
    across_a_link(far, |tpu| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(test(tpu));
    });
}

fn start(tpu: &Tpu, send_buffer: usize) -> (Client, Driver) {
    let options = ClientOptions {
        send_buffer,
        dial_interval: Some(ClientOptions::AGAVE_DIAL_INTERVAL),
        ..options(1)
    };
    let client = Client::new(tpu.address, &identity(1), options);
    let thread = Driver::client(&client).unwrap();
    (client, thread)
}

#[test]
fn a_client_starts_without_a_route_and_follows_the_hosts_address() {
    to_a_far_server(async |tpu| {
        shell("ip address del 10.9.0.1/24 dev wire");
        // Its time limit is a minute, so that cannot be what ends the old connection.
        let (client, _thread) = start(&tpu, 4 << 20);
        until("a failure", || client.stats().failures > 0).await;
        for address in ["10.9.0.1", "10.9.0.3"] {
            shell(&format!("ip address add {address}/24 dev wire"));
            until("a connection", || client.is_connected()).await;
            send_all(&client, &numbered(1)).await;
            assert_eq!(tpu.arrivals(1).await[0].0.address.ip().to_string(), address);
            shell(&format!("ip address del {address}/24 dev wire"));
            until("the loss", || !client.is_connected()).await;
        }
    });
}

#[test]
fn datagrams_wait_for_a_full_send_buffer() {
    to_a_far_server(async |tpu| {
        shell("tc qdisc add dev wire root tbf rate 20mbit burst 8kb limit 10mb");
        let (client, _thread) = start(&tpu, 4096);
        until("a connection", || client.is_connected()).await;
        let buffers = std::process::Command::new("ss")
            .arg("-um")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&buffers.stdout).contains("tb8192"));
        tokio::time::sleep(Duration::from_millis(100)).await;
        send_all(&client, &vec![vec![1; 1000]; 1000]).await;
        tpu.arrivals(1000).await;
        // A dropped datagram would have been sent again.
        let stats = client.stats();
        assert!(stats.datagrams < 1200, "{stats:?}");
    });
}
