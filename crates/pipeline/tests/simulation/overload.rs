//! Who is served, wherever the bottleneck is.

use fastrand::Rng;
use sigverify_pipeline::{Config, Outcome};

use crate::rig::{MILLISECOND, sweep};
use crate::scenario::*;

#[test]
fn a_light_sender_loses_nothing_at_a_slow_destination() {
    for bottleneck in [Bottleneck::Destination(200), Bottleneck::Cap(200)] {
        for (workers, sender) in [(1, udp as fn(_) -> _), (4, udp), (1, quic), (4, quic)] {
            let mut scenario = Scenario::new(bottleneck, [sender(3000), sender(50)]);
            scenario.config.workers = workers;
            let (tallies, _) = scenario.run();
            let [heavy, light] = tallies[..] else {
                unreachable!()
            };
            assert_eq!(light.delivered, light.offered, "{scenario:?}");
            assert!(heavy.steady > 290, "{heavy:?} in {scenario:?}");
        }
    }
}

#[test]
fn stake_never_buys_less_than_no_stake() {
    let staked = |rate, stake| Sender {
        stake: Some(stake),
        ..udp(rate)
    };
    let senders = [
        staked(8000, 30_000),
        staked(100, 30),
        staked(100, 100),
        udp(100),
    ];
    for bottleneck in [Bottleneck::Workers, Bottleneck::Cap(2000)] {
        let mut scenario = Scenario::new(bottleneck, senders);
        scenario.config.queue_memory = Config::MIN_QUEUE_MEMORY;
        scenario.duration = 2 * SECOND;
        let (tallies, _) = scenario.run();
        assert!(tallies[0].delivered < tallies[0].offered * 3 / 4);
        assert!(
            tallies[1..].iter().all(|t| t.delivered == t.offered),
            "{tallies:?}"
        );
    }
}

#[test]
fn forgeries_from_ever_new_addresses_shut_out_nobody() {
    // The small pool sheds because it is full, and the large one because packets expire.
    for (times, queue_memory) in [(3, 1 << 20), (3, 8 << 20), (10, 1 << 20), (10, 8 << 20)] {
        let start = SECOND / 10;
        let flood = Sender {
            forges: true,
            spoofs: true,
            start,
            ..udp(times * WORKER_RATE)
        };
        let newcomer = Sender {
            size: 1200,
            signatures: 2,
            start: SECOND,
            ..udp(100)
        };
        let strangers = Sender {
            size: 1200,
            spoofs: true,
            start: SECOND,
            // A multiple of the rate of batches would always meet them in one phase.
            ..udp(437)
        };
        let senders = [flood, udp(200), newcomer, strangers];
        let mut scenario = Scenario::new(Bottleneck::Workers, senders);
        (scenario.config.queue_memory, scenario.duration) = (queue_memory, 3 * SECOND);
        let (tallies, _) = scenario.run();
        let [flood, established, newcomer, strangers] = tallies[..] else {
            unreachable!()
        };
        let context = format!("{times} times, {queue_memory} bytes: {tallies:?}");
        assert_eq!(established.delivered, established.offered, "{context}");
        assert!(established.worst_delay < 20 * MILLISECOND, "{context}");
        let floods_fraction = flood.verified as f64 / flood.offered as f64;
        for tally in [newcomer, strangers] {
            let fraction = tally.delivered as f64 / tally.offered as f64;
            assert!(fraction > floods_fraction / 2.0, "{context}");
        }
    }
}

#[test]
fn a_sender_of_large_packets_cannot_fill_the_queue_against_small_ones() {
    let large = Sender {
        size: 4096,
        ..udp(3000)
    };
    let small = Sender {
        stake: Some(1),
        ..udp(300)
    };
    let mut scenario = Scenario::new(Bottleneck::Cap(500), [large, small]);
    scenario.config.destination_memory = Config::MIN_QUEUE_MEMORY;
    let (tallies, totals) = scenario.run();
    assert!(totals[Outcome::SendFailed] > 0);
    assert_eq!(tallies[1].delivered, tallies[1].offered);
}

/// What a packet costs at the bottleneck, in short packets.
fn cost(sender: &Sender, bottleneck: Bottleneck) -> f64 {
    match bottleneck {
        Bottleneck::Workers => (sender.signatures * (4096 + sender.size)) as f64 / 4311.0,
        _ => 1.0,
    }
}

/// The fraction of the service that a sender is owed even if all others flood. Each intake has
/// a fair queue of its own for the workers, and all have one for the destination.
fn guaranteed_share(sender: &Sender, all: &[Sender], scenario: &Scenario) -> f64 {
    let Bottleneck::Workers = scenario.bottleneck else {
        return share_of_queue(sender, all);
    };
    let neighbours = all.iter().filter(|other| other.intake == sender.intake);
    let neighbours: Vec<_> = neighbours.copied().collect();
    share_of_queue(sender, &neighbours) / scenario.config.intakes as f64
}

/// The most transactions a second that a window of 128 streams carries. A slot is away for a
/// round trip, and waits for its grant and for an eighth of the others.
fn window_rate(sender: &Sender) -> f64 {
    let rate = |rtt| 112.0 * SECOND as f64 / (rtt + 2 * GRANT_INTERVAL) as f64;
    sender.rtt.map_or(f64::INFINITY, |rtt| {
        rate(rtt) * (rtt as f64 / (50 * MILLISECOND) as f64).max(1.0)
    })
}

fn share_of_queue(sender: &Sender, all: &[Sender]) -> f64 {
    let stakes: u32 = all.iter().filter_map(|sender| sender.stake).sum();
    let weights: u32 = all.iter().map(|sender| sender.weight).sum();
    let unstaked = if stakes > 0 { 0.2 } else { 1.0 };
    let by_weight = unstaked * f64::from(sender.weight) / f64::from(weights);
    let by_stake = sender
        .stake
        .map(|stake| 0.8 * f64::from(stake) / f64::from(stakes));
    by_weight.max(by_stake.unwrap_or(0.0))
}

fn random_mix(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (intakes, workers) = (random.usize(1..=3), random.usize(1..=3));
    let rate = random.u32(500..1000);
    let bottleneck = [
        Bottleneck::Workers,
        Bottleneck::Destination(rate),
        Bottleneck::Cap(rate),
    ];
    let bottleneck = bottleneck[seed as usize % 3];
    let mut senders: Vec<_> = (0..random.usize(3..10))
        .map(|_| {
            let signatures = if random.u8(..4) == 0 { 3 } else { 1 };
            Sender {
                signatures,
                size: [215, 600, 1232, 4096][random.usize(..4)].max(150 * signatures),
                weight: [1, 1, 2, 5][random.usize(..4)],
                stake: random.bool().then(|| 1 << random.u8(..20)),
                rtt: random.bool().then(|| random.u64(1..200) * MILLISECOND),
                intake: random.usize(..intakes),
                ..udp(0)
            }
        })
        .collect();
    // A short packet takes the simulated verifier longest for its cost.
    let capacity = match bottleneck {
        Bottleneck::Workers => f64::from(WORKER_RATE) * workers as f64,
        _ => f64::from(rate),
    };
    let mut scenario = Scenario::new(bottleneck, []);
    (scenario.config.intakes, scenario.config.workers) = (intakes, workers);
    scenario.config.queue_memory = Config::default().queue_memory;
    let owed = |sender: &Sender| {
        let share = guaranteed_share(sender, &senders, &scenario) * capacity;
        (share / cost(sender, bottleneck)).min(window_rate(sender))
    };
    let owed: Vec<_> = senders.iter().map(owed).collect();
    // Every other sender is light, and the rest together offer ten times the capacity.
    let heavy_rate = (10.0 * capacity) as usize / senders.len().div_ceil(2);
    for (index, sender) in senders.iter_mut().enumerate() {
        sender.rate = match (index % 2, bottleneck) {
            (0, Bottleneck::Workers) => heavy_rate as u32 / 4,
            (0, _) => heavy_rate as u32,
            _ => (owed[index] / 2.0).ceil() as u32,
        };
    }
    (scenario.senders, scenario.seed) = (senders, seed);
    scenario.duration = 3 * SECOND;
    let (tallies, _) = scenario.run();

    for (index, (tally, sender)) in tallies.iter().zip(&scenario.senders).enumerate() {
        let context = format!(
            "sender {index}, owed {}: {tally:?} in {scenario:?}",
            owed[index]
        );
        if index % 2 == 1 {
            assert_eq!(tally.delivered, tally.sent, "{context}");
            assert!(
                tally.worst_delay < SECOND / 2 && tally.sent > 0,
                "{context}"
            );
        } else {
            // Floods for a slow destination can keep the workers busy too.
            let mut at_workers = scenario.clone();
            at_workers.bottleneck = Bottleneck::Workers;
            let share = guaranteed_share(sender, &scenario.senders, &at_workers);
            let verified =
                share * f64::from(WORKER_RATE) * workers as f64 / cost(sender, Bottleneck::Workers);
            let expected = owed[index].min(verified).min(sender.rate.into()) * 1.5;
            assert!(tally.steady as f64 > 0.85 * expected - 2.0, "{context}");
        }
    }
}

#[test]
fn in_random_mixes_every_sender_gets_its_share_and_one_under_it_loses_nothing() {
    sweep(21, random_mix);
}
