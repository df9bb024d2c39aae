//! `--observe`, which forwards invalid packets.

use sigverify_traffic::Profile;

use sigverify_harness::*;

#[test]
fn forgeries_are_forwarded_and_counted_but_earn_their_key_no_tables() {
    let validator = Peer::new();
    let daemon = Launch::to(&[&validator]).args("--observe").start();
    daemon.logged("observe is on");
    let profile = Profile {
        signatures: Some(1..=1),
        ..Profile::default()
    };
    let mut forgery = generate(profile, 1).remove(0).bytes;
    let signature = sigverify_transaction::Transaction::parse(&forgery)
        .unwrap()
        .signatures()[0];
    let start = forgery.windows(64).position(|bytes| bytes == signature);
    for _ in 0..100 {
        let byte = &mut forgery[start.unwrap() + 32];
        *byte = byte.wrapping_add(1);
        Peer::new().send_bytes(daemon.listener(0), &[&forgery]);
        assert_eq!(validator.receive().0, forgery);
    }
    let metrics = daemon.settle(100);
    assert_eq!(metrics.outcome("forwarded"), 100);
    assert_eq!(
        metrics.labelled("would_drop_packets_total", &["bad_signature"]),
        100
    );
    assert_eq!(metrics.count("hot_key_tables_built_total"), 0);
}

#[test]
fn a_reload_switches_it_and_an_oversized_datagram_is_never_forwarded() {
    let (client, validator) = (Peer::new(), Peer::new());
    let launch = |observe| Launch::to(&[&validator]).set(&format!("observe = {observe}"));
    let service = Service::start(&launch(false));
    let (daemon, mut sent) = (&service.daemon, 0);
    for (round, observe) in [false, true, false].into_iter().enumerate() {
        service.reload(&launch(observe));
        let junk = [0x82 + round as u8; 4096];
        client.send_bytes(daemon.listener(0), &[&[0x82; 4097], &[], &junk]);
        sent += 3;
        assert_eq!(daemon.settle(sent).count("observing"), usize::from(observe));
        if observe {
            assert_eq!(validator.receive().0, junk);
        }
        validator.expect_nothing();
    }
    let metrics = daemon.metrics();
    assert_eq!(metrics.outcome("malformed"), 8);
    assert_eq!(
        metrics.labelled("would_drop_packets_total", &["malformed"]),
        1
    );
}
