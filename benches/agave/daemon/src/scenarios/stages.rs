//! What each stage costs a packet.
//!
//! The daemon's own stages run here, on real sockets. One thread plays both sides and
//! moves between two CPUs: it queues a window of packets on one, and times the stages
//! that drain them on the other.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_ed25519::{Backend, Item, Verifier};
use sigverify_host::{EventFd, pin};
use sigverify_pipeline::{
    Arrival, Clock, Config, Intake, Ledger, Listeners, Outlet, Pipeline, Policy, Route, Transport,
    Verify, Worker,
};
use sigverify_udp::{Io, Listener, Receiver, SendOptions, SendStatus, Sender};

use super::{AGAVE, Bench, Rows, require_uring};
use crate::load::{self, Sink};
use crate::report::Row;
use crate::workload::{self, Workload};

/// Packets in one turn of the stages.
const BATCH: usize = 256;
/// Packets in one trial, of which the first quarter is not timed.
const PACKETS: usize = 64_000;

/// A row's name, its traffic, and how that is received and sent.
struct Variant<'a>(&'a str, &'a Workload, Io, SendOptions);

/// Around a verifier that accepts everything, in each mode of receiving and sending.
pub fn stages(bench: &Bench) -> Rows {
    require_uring()?;
    let [small, mixed] = [workload::small_hot(), workload::mixed_hot()]
        .map(|profile| bench.sized_workload(&profile));
    let (small, mixed) = (small?, mixed?);
    let gso = |gso| SendOptions {
        gso,
        ..SendOptions::default()
    };
    let variants = [
        Variant("stages/small-uring", &small, Io::Uring, gso(true)),
        Variant("stages/small-mmsg", &small, Io::Mmsg, gso(true)),
        Variant("stages/small-no-gso", &small, Io::Uring, gso(false)),
        Variant("stages/mixed-uring", &mixed, Io::Uring, gso(true)),
        Variant("stages/mixed-mmsg", &mixed, Io::Mmsg, gso(true)),
        Variant("stages/mixed-no-gso", &mixed, Io::Uring, gso(false)),
    ];
    rows(bench, &variants, "accept-all", || AcceptAll)
}

/// Around the real verifier, in the modes that the daemon would choose.
pub fn path(bench: &Bench) -> Rows {
    let io = require_uring().map_or(Io::Mmsg, |()| Io::Uring);
    let small = bench.sized_workload(&workload::small_hot())?;
    let mixed = bench.sized_workload(&workload::mixed_hot())?;
    let new = bench.sized_workload(&workload::small_new())?;
    let variants = [
        ("path/small-hot", &small),
        ("path/mixed-hot", &mixed),
        ("path/small-new", &new),
    ]
    .map(|(name, workload)| Variant(name, workload, io, SendOptions::default()));
    rows(bench, &variants, Backend::best().name(), || {
        Verifier::new(Default::default())
    })
}

fn rows<V: Verify>(
    bench: &Bench,
    variants: &[Variant],
    backend: &str,
    verifier: impl Fn() -> V,
) -> Rows {
    let rounds = bench.repeat(|| {
        let trials = variants
            .iter()
            .map(|variant| bench.beside_agave(variant.1, || measure(bench, variant, verifier())));
        trials.collect::<anyhow::Result<Vec<_>>>()
    })?;

    let rows = variants
        .iter()
        .enumerate()
        .map(|(index, Variant(name, ..))| {
            let trials = || rounds.iter().map(|round| &round[index]);
            let nanos = |stage: fn(&Costs) -> Duration| {
                trials().map(move |(costs, _)| 1e9 * costs.per_packet(stage(costs)))
            };
            let ratios = trials().map(|(costs, agave)| agave / costs.per_packet(costs.total()));
            Row::new(name, AGAVE, ratios)
                .fact("backend", backend)
                .figure("receive_ns", nanos(|costs| costs.receive))
                .figure("intake_ns", nanos(|costs| costs.intake))
                .figure("verify_ns", nanos(|costs| costs.verify))
                .figure("worker_ns", nanos(|costs| costs.worker))
                .figure("send_ns", nanos(|costs| costs.send))
                .figure("total_ns", nanos(Costs::total))
        });
    Ok(rows.collect())
}

#[derive(Default)]
struct Costs {
    packets: usize,
    receive: Duration,
    /// Parsing, the repeat table, the fair queue and batching.
    intake: Duration,
    verify: Duration,
    /// All that a worker and the destination's owner do but verifying and sending.
    worker: Duration,
    send: Duration,
}

impl Costs {
    fn total(&self) -> Duration {
        self.receive + self.intake + self.verify + self.worker + self.send
    }

    fn per_packet(&self, time: Duration) -> f64 {
        time.as_secs_f64() / self.packets as f64
    }
}

struct AcceptAll;

impl Verify for AcceptAll {
    fn verify(&mut self, _: &[Item], verdicts: &mut [bool]) {
        verdicts.fill(true);
    }
}

/// Adds the time spent in `inner` to `spent`.
struct Timed<T> {
    inner: T,
    spent: Rc<Cell<Duration>>,
}

impl<V: Verify> Verify for Timed<V> {
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        let start = Instant::now();
        self.inner.verify(items, verdicts);
        self.spent.set(self.spent.get() + start.elapsed());
    }
}

impl Transport for Timed<Sender> {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let start = Instant::now();
        let sent = self.inner.send(packets.iter().copied());
        statuses.copy_from_slice(sent);
        self.spent.set(self.spent.get() + start.elapsed());
    }
}

struct Stages<V> {
    receiver: Receiver,
    /// Received packets wait here, so that receiving can be timed on its own.
    received: Vec<Vec<u8>>,
    intake: Intake,
    worker: Worker<Timed<V>>,
    verifying: Rc<Cell<Duration>>,
    outlet: Outlet,
    ledger: std::sync::Arc<Ledger>,
    sender: Timed<Sender>,
    clock: Instant,
}

impl<V: Verify> Stages<V> {
    /// Takes a batch through every stage, and returns its size.
    fn turn(&mut self, costs: &mut Costs) -> anyhow::Result<usize> {
        let start = Instant::now();
        let mut slots = self.received.iter_mut();
        let count = self.receiver.receive(BATCH, |datagram| {
            datagram
                .bytes
                .clone_into(slots.next().expect("a slot for each"));
        })?;
        costs.receive += start.elapsed();
        costs.packets += count;

        let (mut start, now) = (Instant::now(), self.clock.now());
        for bytes in &self.received[..count] {
            let arrival = Arrival {
                bytes,
                oversized: false,
                address: Ipv4Addr::LOCALHOST.into(),
                port: 0,
                identity: None,
                listener: 0,
            };
            self.intake.accept(&arrival, now);
        }
        loop {
            self.intake.dispatch(&self.clock);
            let dispatched = Instant::now();
            costs.intake += dispatched - start;
            if !self.worker.step(&self.clock) {
                return Ok(count);
            }
            self.outlet
                .step(&mut self.sender, &self.ledger, &self.clock);
            start = Instant::now();
            let (verifying, sending) = (self.verifying.take(), self.sender.spent.take());
            costs.worker += start - dispatched - verifying - sending;
            costs.verify += verifying;
            costs.send += sending;
        }
    }
}

fn measure(bench: &Bench, variant: &Variant, verifier: impl Verify) -> anyhow::Result<Costs> {
    let Variant(_, workload, io, options) = variant;
    let mut sink = Sink::new(workload)?;
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
    let mut sender = load::sender(2, listener.local_addr())?;
    let verifying = Rc::default();
    let (pipeline, mut control) = Pipeline::new(&Config::default(), 1, None);
    let waker = || Waker::noop().clone();
    let outlet = control.open("sink", waker());
    let route = Route {
        destination: outlet.destination().clone(),
        listeners: Listeners::ALL,
        rate: None,
    };
    control.set_policy(Policy {
        routes: vec![route],
        ..Policy::default()
    });
    let verifier = Timed {
        inner: verifier,
        spent: Rc::clone(&verifying),
    };
    let mut stages = Stages {
        receiver: Receiver::new(&[listener], *io, EventFd::new()?)?,
        received: vec![Vec::new(); BATCH],
        intake: Intake::new(&pipeline, waker()),
        worker: Worker::new(&pipeline, 0, verifier, waker()),
        verifying,
        outlet,
        ledger: pipeline.owners_ledger(1, 1),
        sender: Timed {
            inner: Sender::connect(sink.address(), options)?,
            spent: Rc::default(),
        },
        clock: Instant::now(),
    };

    let packets = &workload.packets[..PACKETS.min(workload.packets.len())];
    let (warm_up, timed) = packets.split_at(packets.len() / 4);
    let mut run = |packets: &[Vec<u8>]| {
        let (mut costs, mut arrived) = (Costs::default(), 0);
        pin(bench.cpus.load())?;
        for window in packets.chunks(sink.window) {
            (window.chunks(load::BURST)).try_for_each(|burst| load::send(&mut sender, burst))?;
            pin(bench.cpus.daemon())?;
            while stages.turn(&mut costs)? > 0 {}
            pin(bench.cpus.load())?;
            sink.take(usize::MAX, |_| arrived += 1)?;
        }
        let total = packets.len();
        ensure!(arrived == total, "only {arrived} of {total} arrived");
        Ok(costs)
    };
    run(warm_up)?;
    run(timed)
}
