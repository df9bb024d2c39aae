//! The patched stage against the stock one: the same batches must leave, with the same marks, and
//! Agave's counters must agree.

mod hard_cases;

use std::env;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use sigverify_agave_stage::{Build, Options, Port, Stage, only_batch, packet, watched_packet};
use sigverify_drafts::random;
use sigverify_testkit::{DEADLINE, public_data, wait_for};
use sigverify_traffic::{Generator, Profile, ReadOptions, Reader, Sizes};
use sigverify_transaction::Transaction;
use solana_perf::packet::{BytesPacket, PacketBatch, PacketFlags};

/// Each packet's position in the input, and its flags.
type Marks = Vec<(u16, PacketFlags)>;

/// What came of the batches sent to one port.
#[derive(Debug, PartialEq)]
struct Outcome {
    to_banking: Vec<Marks>,
    forwarded: Vec<Marks>,
    counts: [usize; 5],
}

impl Outcome {
    fn count(&self, flags: PacketFlags) -> usize {
        let marks = self.to_banking.iter().flatten();
        marks.filter(|(_, found)| *found == flags).count()
    }

    /// The packets that came to be verified, and were not valid.
    fn rejected(&self) -> usize {
        let [_, packets, repeats, below_floor, valid] = self.counts;
        packets - repeats - below_floor - valid
    }
}

const VALID: PacketFlags = PacketFlags::empty();

fn marks(batch: &PacketBatch) -> Marks {
    batch
        .iter()
        .map(|packet| (packet.meta().port, packet.meta().flags))
        .collect()
}

fn queue(batches: &[PacketBatch]) -> (Sender<PacketBatch>, Receiver<PacketBatch>) {
    let (sender, receiver) = unbounded();
    batches
        .iter()
        .for_each(|batch| sender.send(batch.clone()).unwrap());
    (sender, receiver)
}

/// Runs the stage until it has taken the batches for the ordinary port and for the vote port.
fn run(build: Build, options: Options, inputs: [&[PacketBatch]; 2]) -> [Outcome; 2] {
    let ports = inputs.map(|batches| {
        let ((input, waiting), (sender, output)) = (queue(batches), unbounded());
        let port = Port::new(waiting, move |sent| sender.send(marks(sent)).unwrap());
        (input, port, output)
    });
    let options = Options {
        forward_non_votes: true,
        ..options
    };
    let stage = Stage::start(build, options, [&ports[0].1, &ports[1].1]);
    wait_for("the stage", || {
        ports
            .iter()
            .all(|(input, ..)| input.is_empty())
            .then_some(())
    });
    let forwarded = stage.forwarded.clone();
    drop(stage);
    let forwarded = Vec::from_iter(forwarded);
    assert!(ports[0].1.counters.verify_micros.load(Relaxed) > 0);

    [false, true].map(|is_vote| {
        let (_, port, output) = &ports[usize::from(is_vote)];
        let forwarded = forwarded.iter().filter(|(_, from)| *from == is_vote);
        let mut outcome = Outcome {
            to_banking: output.try_iter().collect(),
            forwarded: forwarded.map(|(sent, _)| marks(only_batch(sent))).collect(),
            counts: port.counters.counts(),
        };
        if options.workers > 1 {
            for batches in [&mut outcome.to_banking, &mut outcome.forwarded] {
                batches.sort_by_key(|marks| marks.first().map(|&(position, _)| position));
            }
        }
        outcome
    })
}

/// Returns what both made of the ordinary port's batches.
#[track_caller]
fn compare(options: Options, inputs: [&[PacketBatch]; 2]) -> Outcome {
    let [stock, patched] = [Build::Stock, Build::Patched].map(|build| run(build, options, inputs));
    for (stock, patched) in stock.iter().zip(&patched) {
        for (stock, patched) in stock.to_banking.iter().zip(&patched.to_banking) {
            assert_eq!(stock, patched, "{options:?}");
        }
        assert_eq!(stock.counts, patched.counts, "{options:?}");
        assert!(stock == patched, "other batches left, with {options:?}");
    }
    let [ordinary, _] = stock;
    ordinary
}

/// Packets whose port is their position, by which they are known when they leave.
fn numbered(packets: impl Iterator<Item = BytesPacket>) -> Vec<BytesPacket> {
    let number = |(position, mut packet): (usize, BytesPacket)| {
        packet.meta_mut().port = position.try_into().unwrap();
        packet
    };
    packets.enumerate().map(number).collect()
}

/// Batches of one packet, as Agave's QUIC server makes them.
fn singly(packets: &[Vec<u8>]) -> Vec<PacketBatch> {
    let packets = numbered(packets.iter().map(|bytes| packet(bytes)));
    packets.into_iter().map(PacketBatch::Single).collect()
}

/// Batches of each kind, from empty to larger than a turn. A few packets come discarded already,
/// or claim more bytes than their buffer has.
fn in_any_batches(packets: &[Vec<u8>], random: &mut StdRng) -> Vec<PacketBatch> {
    let mut singles = numbered(packets.iter().map(|bytes| packet(bytes))).into_iter();
    let mut batches = Vec::new();
    while singles.len() > 0 {
        let most = if random.random_ratio(1, 50) { 150 } else { 5 };
        let mut packets = Vec::new();
        for mut packet in singles.by_ref().take(random.random_range(0..most)) {
            packet.meta_mut().set_discard(random.random_ratio(1, 50));
            packets.push(packet);
        }
        batches.push(if random.random() {
            PacketBatch::from(packets)
        } else {
            pinned(packets)
        });
    }
    batches
}

#[cfg(not(agave = "4.5"))]
fn pinned(packets: Vec<BytesPacket>) -> PacketBatch {
    use solana_perf::packet::{Packet, RecycledPacketBatch};

    let copy = |original: &BytesPacket| {
        let mut packet = Packet::default();
        for (to, from) in packet.buffer_mut().iter_mut().zip(original.buffer()) {
            *to = *from;
        }
        *packet.meta_mut() = original.meta().clone();
        packet
    };
    RecycledPacketBatch::new(packets.iter().map(copy).collect()).into()
}

/// Agave 4.5 has no pinned batches.
#[cfg(agave = "4.5")]
fn pinned(packets: Vec<BytesPacket>) -> PacketBatch {
    packets.into()
}

/// Every format, with up to twelve signatures, among forgeries, junk and perhaps repeats.
fn generated(count: u64, repeated: f64) -> Vec<Vec<u8>> {
    let ordinary = Profile {
        forged: 0.3,
        malformed: 0.05,
        repeated,
        ..Profile::default()
    };
    let cosigned = Profile {
        seed: 1,
        signatures: Some(1..=12),
        sizes: Sizes::Uniform(215..=2000),
        ..ordinary.clone()
    };
    let packets = [(ordinary, count), (cosigned, count / 4)]
        .into_iter()
        .flat_map(|(profile, count)| Generator::new(&profile).unwrap().batch(0..count));
    let mut packets = Vec::from_iter(packets.map(|packet| packet.bytes));
    packets.shuffle(&mut StdRng::seed_from_u64(1));
    packets
}

#[test]
fn mainnet_among_damaged_copies() {
    let Some(folder) = public_data("mainnet") else {
        return;
    };
    let files = [
        "block-361774429.b64",
        "block-133447493.b64",
        "v1-slot-449509982.b64",
    ];
    let reader = Reader::open(
        &files.map(|file| folder.join(file)),
        &ReadOptions::default(),
    );
    let real = Vec::from_iter(reader.unwrap().map(|packet| packet.unwrap().bytes));
    let mut random = StdRng::seed_from_u64(2);
    let mut packets = real.clone();
    for mut bytes in real.iter().step_by(2).cloned() {
        let position = random.random_range(0..bytes.len());
        bytes[position] ^= 1 << random.random_range(0..8);
        packets.push(bytes);
    }
    packets.shuffle(&mut random);

    let outcome = compare(
        Options::default(),
        [&singly(&packets), &singly(&packets[..300])],
    );
    let votes = outcome.count(PacketFlags::SIMPLE_VOTE_TX);
    let others = outcome.count(VALID);
    assert!(votes > 1000 && others > 755, "{votes} and {others}");
    assert_eq!(votes + others, real.len());
    compare(
        Options::default(),
        [&in_any_batches(&packets, &mut random), &[]],
    );
}

#[test]
fn hard_cases_and_forgeries() {
    let mut random = StdRng::seed_from_u64(3);
    let mut packets = hard_cases::signatures(&mut random, 3000);
    assert!(
        packets
            .iter()
            .all(|bytes| Transaction::parse(bytes).is_ok())
    );
    packets.extend(generated(400, 0.05));
    for batches in [singly(&packets), in_any_batches(&packets, &mut random)] {
        let outcome = compare(Options::default(), [&batches, &[]]);
        assert!(outcome.count(VALID) > 400 && outcome.rejected() > 2000);
    }
}

#[test]
fn signed_transactions_at_the_limits_of_each_format() {
    let outcome = compare(
        Options::default(),
        [&singly(&hard_cases::formats(20_000)), &[]],
    );
    let counts = [outcome.count(VALID), outcome.rejected()];
    assert!(counts.iter().all(|&count| count > 3000), "{counts:?}");
}

/// A turn of one or two signatures takes a path of its own through the verifier.
#[test]
fn hard_cases_in_short_turns() {
    let mut packets = hard_cases::signatures(&mut StdRng::seed_from_u64(5), 1000);
    packets.extend(generated(200, 0.05));
    let [stock, _] = run(Build::Stock, Options::default(), [&singly(&packets), &[]]);
    for backlog in [1, 2, 3, 5] {
        let ((input, waiting), (hold_back, held_back)) = (unbounded(), unbounded());
        let ((sender, output), (count, departures)) = (unbounded(), unbounded());
        let (feed, next) = (input.clone(), held_back.clone());
        // Each packet that leaves lets one more in.
        let on_leaving = move || {
            if let Ok(batch) = next.try_recv() {
                feed.send(batch).unwrap();
            }
            count.send(()).unwrap();
        };
        let watched = |bytes: &Vec<u8>| watched_packet(bytes, on_leaving.clone());
        for packet in numbered(packets.iter().map(watched)) {
            hold_back.send(PacketBatch::Single(packet)).unwrap();
        }
        for batch in held_back.try_iter().take(backlog) {
            input.send(batch).unwrap();
        }
        let port = Port::new(waiting, move |sent| sender.send(marks(sent)).unwrap());
        let _stage = Stage::start(Build::Patched, Options::default(), [&port, &Port::idle()]);
        for _ in &packets {
            departures.recv_timeout(DEADLINE).unwrap();
        }
        assert_eq!(output.try_iter().collect::<Vec<_>>(), stock.to_banking);
    }
}

/// The stage reads its settings from the environment, so each needs a process of its own.
#[test]
fn hard_cases_and_forgeries_under_other_settings() {
    for (name, value) in [
        ("SIGVERIFY_TPU", "off"),
        ("SIGVERIFY_TPU", "portable"),
        ("SIGVERIFY_TPU_SAMPLE", "3"),
    ] {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", "hard_cases_and_forgeries"])
            .env(name, value);
        let report = String::from_utf8(test.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{name}={value}: {report}");
    }
}

#[test]
fn repeats_the_priority_floor_and_v1_turned_off() {
    let (packets, mut random) = (generated(800, 0.2), StdRng::seed_from_u64(4));
    let options = Options {
        priority_floor: 5,
        enable_tx_v1: false,
        ..Options::default()
    };
    for batches in [singly(&packets), in_any_batches(&packets, &mut random)] {
        let counts = compare(options, [&batches, &batches[..50]]).counts;
        assert!(counts.iter().all(|&count| count > 10), "{counts:?}");
    }
}

/// Without repeats, since it is a race which copy counts as the first.
#[test]
fn many_workers() {
    let options = Options {
        workers: 8,
        ..Options::default()
    };
    let outcome = compare(options, [&singly(&generated(2000, 0.0)), &[]]);
    assert!(outcome.count(VALID) > 1000);
}

#[test]
fn only_the_patched_stage_takes_what_is_waiting_and_never_votes() {
    let generator = Generator::new(&Profile {
        signatures: Some(1..=1),
        ..Profile::default()
    });
    let packets = generator.unwrap().batch(0..100);
    for (build, port, expected) in [
        (Build::Stock, 0, 1),
        (Build::Patched, 0, 64),
        (Build::Patched, 1, 1),
    ] {
        let ((input, waiting), (sender, left)) = (unbounded(), bounded(1));
        // The first packet to be passed on or freed reports how many are still waiting.
        let channel = input.clone();
        let report = move || _ = sender.try_send(channel.len());
        for generated in &packets {
            let packet = watched_packet(&generated.bytes, report.clone());
            input.send(PacketBatch::Single(packet)).unwrap();
        }
        let mut ports = [Port::idle(), Port::idle()];
        ports[port] = Port::new(waiting, move |_| report());
        let _stage = Stage::start(build, Options::default(), ports.each_ref());
        assert_eq!(left.recv_timeout(DEADLINE), Ok(100 - expected), "{build:?}");
    }
}
