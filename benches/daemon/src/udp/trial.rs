//! A throughput trial, run in slices so that its baseline can take turns with it.
//! A shared host changes speed within seconds, and both must feel that alike.

use std::ops::Range;

use anyhow::ensure;
use sigverify_harness::Daemon;
use sigverify_udp::Sender;

use super::Bench;
use super::load::{self, Saturated, Sink};
use crate::cpus::Placement;
use crate::workload::Workload;

const SLICES: usize = 8;

/// A throughput counts only if less than this share was lost.
const MAX_LOSS: f64 = 0.001;

/// The first third of a workload is not timed.
pub fn warm_up_end(workload: &Workload) -> usize {
    workload.packets.len() / 3
}

/// The positions of the packets that are timed.
pub fn slices(workload: &Workload) -> impl Iterator<Item = Range<usize>> {
    let first = warm_up_end(workload);
    let length = (workload.packets.len() - first) / SLICES;
    (0..SLICES).map(move |slice| first + slice * length..first + (slice + 1) * length)
}

pub struct Trial<'a> {
    pub daemon: Daemon,
    placement: &'a Placement,
    sender: Sender,
    sink: Sink<'a>,
    total: Saturated,
}

impl<'a> Trial<'a> {
    pub fn warm_up(
        bench: &Bench,
        workload: &'a Workload,
        placement: &'a Placement,
        flags: &str,
    ) -> anyhow::Result<Self> {
        let mut sink = Sink::new(workload)?;
        let daemon = bench.start(placement, &sink, flags)?;
        let mut sender = load::sender(2, daemon.listener(0))?;
        sink.saturate(
            &mut sender,
            0..warm_up_end(workload),
            &mut Saturated::default(),
        )?;
        Ok(Self {
            daemon,
            placement,
            sender,
            sink,
            total: Saturated::default(),
        })
    }

    pub fn run(&mut self, slice: Range<usize>) -> anyhow::Result<()> {
        sigverify_host::confine(&self.placement.load)?;
        self.sink.saturate(&mut self.sender, slice, &mut self.total)
    }

    pub fn finish(mut self) -> anyhow::Result<Saturated> {
        let lost = self.total.lost_share();
        ensure!(
            lost < MAX_LOSS,
            "{:.2}% of the packets were lost",
            100.0 * lost
        );
        self.daemon.stop();
        Ok(self.total)
    }
}
