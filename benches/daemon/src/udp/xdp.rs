//! AF_XDP against io_uring over one veth pair, by the daemon's CPU time for each packet.
//!
//! An attached program changes how veth treats all traffic, so the two daemons take turns
//! by whole trials. The kernel does a packet's work up to the socket or the ring inside the
//! sender's system call, so that is left out.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_ed25519::Backend;
use sigverify_harness::{Daemon, Launch};
use sigverify_host::pin;
use sigverify_testkit::across_a_link;
use sigverify_traffic::Profile;
use sigverify_udp::Sender;

use super::load::{self, Saturated, Sink};
use super::trial::{slices, warm_up_end};
use super::{AGAVE, Bench, Rows, Unmeasurable, require_uring};
use crate::agave::seconds_per_packet;
use crate::cpus::Cpus;
use crate::process::cpu_micros;
use crate::workload::{self, Workload};
use rows::{Row, median};

/// At the near end of the link.
const LISTENER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(10, 9, 0, 1), 9000));

const MODES: [&str; 2] = ["--io=xdp", "--io=uring"];

/// Nothing of a flood comes back, so a valid packet follows each block, and shows that the
/// daemon has got that far. Its cost counts as the flood's.
const BLOCK: usize = 1024;
/// Enough for a backlog, and too few to fill a ring.
const BLOCKS_UNDER_WAY: usize = 3;
/// The flood must end within the daemon's window for repeats.
const BLOCKS: usize = 400;
/// The packets that a flood cycles through.
const FLOOD_CYCLE: usize = 16 * BLOCK;

pub fn flood(bench: &Bench) -> Rows {
    let workload = bench.sized_workload(&workload::small_hot())?;
    let malformed = Profile {
        malformed: 1.0,
        ..workload::small_hot()
    };
    let malformed = bench.generate(&malformed, FLOOD_CYCLE)?.packets;
    // Packets of one length make GSO batches, without which the sender would be too slow.
    let junk = malformed.iter().filter(|packet| packet.len() == 215);
    let (known, fresh) = workload.packets.split_at(warm_up_end(workload));
    let pairs = known.iter().rev().zip(junk.cycle()).take(FLOOD_CYCLE);
    // A bit of the signature chooses, so that the branch predictor learns no pattern.
    let flood = pairs.map(|(repeat, junk)| [repeat, junk][usize::from(repeat[1] & 1)].clone());
    let flood = Vec::from_iter(flood);

    let rounds = in_both_modes(bench, workload, |trial| trial.flood(&flood, fresh))?;
    let row = against_uring("xdp-flood", &rounds);
    Ok(vec![row.target(2.5, Some(4.0))])
}

pub fn small_hot(bench: &Bench) -> Rows {
    let (row, rounds) = valid(bench, "xdp-small-hot", &workload::small_hot())?;
    let ratios = |mode: usize| {
        let costs = rounds.iter().map(move |round| &round[mode]);
        costs.map(|costs| costs.agave / costs.daemon)
    };
    let best = usize::from(median(ratios(1)) > median(ratios(0)));
    let agave = Row::new("xdp-small-hot/best-mode", AGAVE, ratios(best));
    Ok(match Backend::best().name() {
        "avx512" => vec![row.target(1.2, Some(1.4)), agave.target(15.0, Some(20.0))],
        "avx2" => vec![row, agave.target(6.5, Some(9.0))],
        _ => vec![row, agave],
    })
}

pub fn mixed_hot(bench: &Bench) -> Rows {
    Ok(vec![
        valid(bench, "xdp-mixed-hot", &workload::mixed_hot())?.0,
    ])
}

pub fn small_new(bench: &Bench) -> Rows {
    Ok(vec![
        valid(bench, "xdp-small-new", &workload::small_new())?.0,
    ])
}

fn valid(bench: &Bench, name: &str, profile: &Profile) -> anyhow::Result<(Row, Vec<Round>)> {
    let workload = bench.sized_workload(profile)?;
    let rounds = in_both_modes(bench, workload, |trial| trial.forward(workload))?;
    Ok((against_uring(name, &rounds), rounds))
}

fn against_uring(name: &str, rounds: &[Round]) -> Row {
    let times = |round: &Round| round.each_ref().map(|costs| 1e9 * costs.daemon);
    let times: Vec<_> = rounds.iter().map(times).collect();
    Row::of_times(
        name,
        "the daemon's CPU time with io_uring",
        "cpu_ns",
        &times,
    )
}

/// Seconds for each packet.
struct Costs {
    /// The CPU time of all its threads.
    daemon: f64,
    /// NaN for a flood.
    agave: f64,
}

/// In the order of [`MODES`].
type Round = [Costs; 2];

fn in_both_modes(
    bench: &Bench,
    workload: &Workload,
    measure: impl Fn(Trial) -> anyhow::Result<Costs> + Sync,
) -> anyhow::Result<Vec<Round>> {
    require_uring()?;
    let (binary, cpus, rounds) = (&bench.binary, &bench.cpus, bench.rounds);
    let at_the_near_end = |mut sender: Sender| {
        let mut trial = |mode| measure(Trial::warm_up(binary, cpus, workload, &mut sender, mode)?);
        let round = |number: usize| {
            // Each mode goes first in every other round.
            let first = number % 2;
            let mut round = [trial(MODES[first])?, trial(MODES[1 - first])?];
            round.rotate_left(first);
            Ok(round)
        };
        (0..rounds).map(round).collect()
    };
    let mut result = None;
    across_a_link(
        || Sender::connect(LISTENER, &Default::default()),
        |sender| result = Some(sender.map(|sender| at_the_near_end(sender.keeping_order()))),
    );
    result.ok_or(Unmeasurable("a veth pair takes root, ip and tc".into()))??
}

/// The CPU time so far of a daemon that has nothing left to do.
fn cpu_seconds(daemon: &Daemon) -> anyhow::Result<f64> {
    // The kernel's figure for a thread lags until that thread sleeps.
    thread::sleep(Duration::from_millis(3));
    Ok(cpu_micros(daemon.pid(), "")? / 1e6)
}

/// A new daemon that has forwarded the start of the workload to a sink on its own loopback.
struct Trial<'a> {
    daemon: Daemon,
    cpus: &'a Cpus,
    sender: &'a mut Sender,
    sink: Sink<'a>,
    /// The daemon's CPU time after the warm-up.
    cpu_before: f64,
}

impl<'a> Trial<'a> {
    fn warm_up(
        binary: &Path,
        cpus: &'a Cpus,
        workload: &'a Workload,
        sender: &'a mut Sender,
        mode: &str,
    ) -> anyhow::Result<Self> {
        let mut sink = Sink::new(workload)?;
        let flags = format!("{mode} --listen={LISTENER} --forward={}", sink.address());
        // The veth has one queue, which the daemon would otherwise leave for a validator.
        let launch = Launch::with_defaults().set("udp.xdp_reserved_queues = 0");
        pin(cpus.daemon())?;
        let daemon = launch.binary(binary).args(&flags).start();
        pin(cpus.load())?;
        sink.saturate(sender, 0..warm_up_end(workload), &mut Saturated::default())?;
        Ok(Self {
            cpu_before: cpu_seconds(&daemon)?,
            daemon,
            cpus,
            sender,
            sink,
        })
    }

    fn forward(mut self, workload: &Workload) -> anyhow::Result<Costs> {
        let (mut run, mut agave, mut count) = (Saturated::default(), Vec::new(), 0.0);
        for slice in slices(workload) {
            count += slice.len() as f64;
            pin(self.cpus.load())?;
            self.sink.saturate(self.sender, slice.clone(), &mut run)?;
            let packets = &workload.packets[slice];
            agave.push(seconds_per_packet(self.cpus.daemon(), packets, 1)?);
        }
        ensure!(run.lost_share() == 0.0, "packets were lost");
        let costs = Costs {
            daemon: (cpu_seconds(&self.daemon)? - self.cpu_before) / count,
            agave: agave.iter().sum::<f64>() / agave.len() as f64,
        };
        self.daemon.stop();
        Ok(costs)
    }

    fn flood(mut self, flood: &[Vec<u8>], fresh: &[Vec<u8>]) -> anyhow::Result<Costs> {
        let start = Instant::now();
        let mut blocks = flood.chunks_exact(BLOCK).cycle().zip(fresh.chunks(1));
        let (mut sent, mut passed) = (0, 0);
        while passed < BLOCKS {
            ensure!(start.elapsed().as_secs() < 10, "packets were lost");
            let has_room = sent < BLOCKS.min(passed + BLOCKS_UNDER_WAY);
            if let Some((block, valid)) = has_room.then(|| blocks.next()).flatten() {
                let mut bursts = block.chunks(load::BURST).chain([valid]);
                bursts.try_for_each(|burst| load::send(self.sender, burst))?;
                sent += 1;
            } else {
                thread::sleep(Duration::from_micros(100));
            }
            self.sink.take(load::BURST, |_| passed += 1)?;
        }
        let count = (BLOCKS * BLOCK) as f64;
        let costs = Costs {
            daemon: (cpu_seconds(&self.daemon)? - self.cpu_before) / count,
            agave: f64::NAN,
        };
        let metrics = self.daemon.metrics();
        let turned_away = metrics.outcome("malformed") + metrics.outcome("duplicate");
        ensure!(
            (turned_away as f64 / count - 1.0).abs() < 0.001,
            "the daemon turned away {turned_away} of {count}"
        );
        self.daemon.stop();
        Ok(costs)
    }
}
