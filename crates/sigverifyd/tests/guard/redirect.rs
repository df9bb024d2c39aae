//! The redirect, in the real kernel.

use std::net::UdpSocket;
use std::time::Duration;

use sigverify_testkit::{across_a_link, have_program};

use super::*;

const REDIRECT: &str = "--redirect-tpu 8009=9009 --redirect-forwards 8010=9010";

/// The first byte of a QUIC packet of an established connection.
const SHORT_HEADER: u8 = 0x40;

/// Sockets on the validator's and the daemon's ports, which answer with their own port.
fn serve_ports() {
    for port in [8009u16, 8010, 9009, 9010] {
        let socket = UdpSocket::bind(("0.0.0.0", port)).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let [high, low] = port.to_be_bytes();
        std::thread::spawn(move || {
            while let Ok((_, from)) =
                sigverify_testkit::uninterrupted(|| socket.recv_from(&mut [0]))
            {
                let _ = socket.send_to(&[SHORT_HEADER, high, low], from);
            }
        });
    }
}

/// It hears only replies that come from the address it sent to, like a QUIC client.
struct Client(UdpSocket);

impl Client {
    fn new(port: u16) -> Self {
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.connect(("10.9.0.2", port)).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_millis(500)))
            .unwrap();
        Self(socket)
    }

    fn is_served_by(&self) -> u16 {
        wait_for("a reply", || {
            let mut reply = [0; 3];
            self.0.send(&[SHORT_HEADER]).unwrap();
            self.0.recv(&mut reply).ok()?;
            Some(u16::from_be_bytes([reply[1], reply[2]]))
        })
    }
}

/// Runs `test` on another host than the mocks, with a way to run a program on theirs.
fn from_outside(test: impl FnOnce(&Mocks, &dyn Fn(Command) -> Command, Client) + Send) {
    if !have_program("nft") {
        return;
    }
    let host = || {
        serve_ports();
        let namespace = fs::File::open("/proc/thread-self/ns/net").unwrap();
        (Mocks::start(), namespace, Client::new(8009))
    };
    across_a_link(host, |(mocks, namespace, local)| {
        let on_host = |inner: Command| {
            let mut command = Command::new("nsenter");
            command
                .arg("--net=/proc/self/fd/0")
                .arg(inner.get_program())
                .args(inner.get_args());
            command.stdin(namespace.try_clone().unwrap());
            command
        };
        test(&mocks, &on_host, local);
    });
}

fn nft(words: &str) -> Command {
    let mut command = Command::new("nft");
    command.args(words.split(' '));
    command
}

/// Waits until new clients of the TPU are served by `port`.
fn wait_until_served_by(port: u16) {
    wait_for("the redirect to change", || {
        std::thread::sleep(Duration::from_millis(100));
        (Client::new(8009).is_served_by() == port).then_some(())
    });
}

#[test]
fn new_senders_are_redirected_until_the_guard_dies() {
    from_outside(|mocks, on_host, local| {
        mocks.state().is_starting = true;
        mocks.state().garbage = Some(Vec::new());
        let mut guard = Daemon::spawn_unready(on_host(mocks.command(REDIRECT)));
        mocks.wait_for_rounds(0);
        let connected = Client::new(8009);
        assert_eq!(connected.is_served_by(), 8009);

        mocks.state().garbage = None;
        says(&guard, DIVERTED);
        mocks.state().is_starting = false;
        let redirected = Client::new(8009);
        assert_eq!(redirected.is_served_by(), 9009);
        assert_eq!(Client::new(8010).is_served_by(), 9010);
        assert_eq!(connected.is_served_by(), 8009);
        assert_eq!(local.is_served_by(), 8009);
        assert_eq!(mocks.state().advertised, OWN);

        // A reload of the firewall is repaired.
        Ran::new(&mut on_host(nft("flush ruleset"))).exits(0);
        wait_until_served_by(9009);

        guard.signal(Signal::KILL);
        guard.wait();
        assert_eq!(redirected.is_served_by(), 9009);
        wait_until_served_by(8009);
        assert_eq!(
            redirected.is_served_by(),
            8009,
            "a running client stays with the daemon"
        );
    });
}

#[test]
fn connected_senders_can_be_redirected_too_and_a_stopped_guard_leaves_no_rule() {
    from_outside(|mocks, on_host, _| {
        mocks.state().is_starting = true;
        mocks.state().garbage = Some(Vec::new());
        let flags = format!("{REDIRECT} --redirect-connected");
        let mut guard = Daemon::spawn_unready(on_host(mocks.command(&flags)));
        mocks.wait_for_rounds(0);
        let connected = Client::new(8009);
        assert_eq!(connected.is_served_by(), 8009);
        mocks.state().garbage = None;
        says(&guard, DIVERTED);
        assert_eq!(connected.is_served_by(), 9009);

        guard.stop();
        assert_eq!(
            Ran::new(&mut on_host(nft("list ruleset"))).exits(0).text(),
            ""
        );
        assert!(mocks.state().overrides.is_empty());
    });
}
