//! A lone transaction never waits for a sleeping thread, whatever the threads and listeners.

use std::thread;
use std::time::{Duration, Instant};

use super::peers::{Sender, Validator};
use sigverify_harness::{Launch, Peer, valid};

/// A thread that nobody wakes sleeps for 100 ms. A busy machine delays some packets as
/// much, but not nearly all.
const BOUND: Duration = Duration::from_millis(40);
const PROBES: usize = 12;

#[test]
fn the_time_through_the_daemon_is_short_in_every_layout() {
    let first_cpu = sigverify_host::affinity().unwrap().iter().next().unwrap();
    let layouts = [
        format!("--workers 1 --cores {first_cpu}"),
        "--workers 1".into(),
        "--workers 2".into(),
        "--workers 2 --ingest-threads 2".into(),
    ];
    let mixes = [&["udp"][..], &["quic"], &["udp", "quic"]];
    for (layout, schemes) in layouts
        .iter()
        .flat_map(|layout| mixes.map(|mix| (layout, mix)))
    {
        let (over_udp, over_quic) = (Peer::new(), Validator::new());
        let mut launch = Launch::to(&[&over_udp])
            .args(&over_quic.flag())
            .args(layout);
        for scheme in schemes {
            launch = launch.args(&format!("--listen {scheme}://127.0.0.1:0"));
        }
        let (daemon, packets) = (launch.start(), valid(2 * PROBES as u64));
        for (number, (&scheme, packets)) in schemes.iter().zip(packets.chunks(PROBES)).enumerate() {
            let listener = daemon.listener(number);
            let quic = (scheme == "quic").then(|| Sender::new(listener, 1));
            let mut times: Vec<_> = packets
                .chunks(1)
                .map(|packet| {
                    // Long enough for every thread to fall asleep.
                    thread::sleep(Duration::from_millis(3));
                    let start = Instant::now();
                    match &quic {
                        Some(sender) => sender.send(packet),
                        None => Peer::new().send(listener, packet),
                    }
                    over_udp.expect(packet);
                    over_quic.expect(packet);
                    start.elapsed()
                })
                .collect();
            times.sort();
            assert!(
                times[PROBES / 4] < BOUND,
                "{scheme} of {schemes:?} with {layout}: {times:?}"
            );
        }
    }
}
