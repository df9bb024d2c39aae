//! Measures what recording senders and signatures adds to the pipeline's time for a packet.
//!
//! One thread drives an intake, a worker and an outlet, whose verifier and destination do nothing.

use std::net::Ipv4Addr;
use std::task::Waker;
use std::time::Instant;

use sigverify_base::SendStatus;
use sigverify_ed25519::Item;
use sigverify_pipeline::{
    Arrival, Clock, Config, Intake, Listeners, Outcome, Pipeline, Policy, Route, Transport, Verify,
    Worker,
};

const PACKETS: u32 = 1 << 19;
const BURST: u32 = 64;
const ROUNDS: usize = 5;

/// Half of the daemon's default.
const HISTORY_MEMORY: usize = 8 << 20;

struct Stub;

impl Verify for Stub {
    fn verify(&mut self, _: &[Item], verdicts: &mut [bool]) {
        verdicts.fill(true);
    }
}

impl Transport for Stub {
    fn send(&mut self, _: &[&[u8]], statuses: &mut [SendStatus]) {
        statuses.fill(SendStatus::Sent);
    }
}

fn nanos_per_packet(addresses: u32, records: bool) -> f64 {
    let (pipeline, mut control) = Pipeline::new(&Config::default(), 0x5eed, None);
    let mut worker = Worker::new(&pipeline, 0, Stub, Waker::noop().clone());
    let mut intake = Intake::new(&pipeline, Waker::noop().clone());
    let (mut outlet, mut ledger) = (control.open("", Waker::noop().clone()), pipeline.ledger());
    let route = Route {
        destination: outlet.destination().clone(),
        listeners: Listeners::ALL,
        rate: None,
    };
    control.set_policy(Policy {
        routes: vec![route],
        ..Policy::default()
    });
    if records {
        intake.record_activity(HISTORY_MEMORY);
        ledger.record_activity(HISTORY_MEMORY);
    }
    // A legacy transaction of 230 bytes, with one signature and four keys.
    let mut bytes = [&[1][..], &[7; 64], &[1, 0, 0, 4], &[8; 160], &[0]].concat();
    let (clock, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    for first in (0..PACKETS).step_by(BURST as usize) {
        let now = clock.now();
        for id in first..first + BURST {
            bytes[1..5].copy_from_slice(&id.to_le_bytes());
            let arrival = Arrival {
                bytes: &bytes,
                oversized: false,
                address: Ipv4Addr::from_bits(random.u32(..addresses)).into(),
                port: 0,
                identity: None,
                listener: 0,
            };
            intake.accept(&arrival, now);
        }
        intake.dispatch(&clock);
        while worker.step(&clock) {
            outlet.step(&mut Stub, &ledger, &clock);
            intake.dispatch(&clock);
        }
    }
    let elapsed = clock.now();
    assert_eq!(
        ledger.counters().snapshot()[Outcome::Forwarded],
        u64::from(PACKETS)
    );
    elapsed as f64 / f64::from(PACKETS)
}

fn main() {
    for addresses in [1, 1000, 1_000_000] {
        let rounds = [(); ROUNDS].map(|()| [false, true].map(|on| nanos_per_packet(addresses, on)));
        let [off, on] = [0, 1].map(|side| {
            let mut times = rounds.map(|round| round[side]);
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("{addresses} addresses: {off:.0} ns without, {on:.0} ns with");
    }
}
