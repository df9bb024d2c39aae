//! Sending the demo's packets, and checking what became of each.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_pipeline::{Outcome, Snapshot};
use sigverify_runtime::Daemon;
use sigverify_traffic::{Fate, Generated};

use super::TIMEOUT;
use super::sender::Sender;
use crate::commands::ports::Ports;

const POLL_TIME: Duration = Duration::from_micros(100);

/// The outcome that a generated packet must have.
fn outcome(fate: Fate) -> Outcome {
    match fate {
        Fate::Valid => Outcome::Forwarded,
        Fate::Forged => Outcome::BadSignature,
        Fate::Malformed => Outcome::Malformed,
        Fate::Repeat => Outcome::Duplicate,
    }
}

pub(crate) fn expected(packets: &[Generated], wanted: Outcome) -> u64 {
    packets
        .iter()
        .filter(|packet| outcome(packet.fate) == wanted)
        .count() as u64
}

/// Both ends of the exchange with the daemon.
pub(crate) struct Trial<'a> {
    packets: &'a [Generated],
    sender: Sender,
    validator: Ports,
    window: usize,
    awaited: HashSet<&'a [u8]>,
    arrived: usize,
    unwanted: usize,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(
        packets: &'a [Generated],
        sender: Sender,
        validator: Ports,
        window: usize,
    ) -> Self {
        let valid = packets.iter().filter(|packet| packet.fate == Fate::Valid);
        Self {
            packets,
            sender,
            validator,
            window,
            awaited: valid.map(|packet| &packet.bytes[..]).collect(),
            arrived: 0,
            unwanted: 0,
        }
    }

    pub(crate) fn run(&mut self, daemon: &Daemon, rate: Option<NonZeroU32>) -> anyhow::Result<()> {
        let start = Instant::now();
        let (mut sent, mut done, mut last_progress) = (0, 0, start);
        while done < self.packets.len() {
            let due = rate.map_or(usize::MAX, |rate| {
                1 + (start.elapsed().as_secs_f64() * f64::from(rate.get())) as usize
            });
            let next =
                &self.packets[sent..due.min(done + self.window).clamp(sent, self.packets.len())];
            sent += self.sender.send(next)?;
            self.receive()?;
            let totals = daemon.monitor().totals();
            let now_done = (totals.ended() - totals[Outcome::Forwarded]) as usize + self.arrived;
            if now_done > std::mem::replace(&mut done, now_done) {
                last_progress = Instant::now();
            }
            ensure!(
                last_progress.elapsed() < TIMEOUT,
                "{} packets went missing",
                sent - done
            );
        }
        Ok(())
    }

    /// Takes what has arrived, and returns how many. If that is nothing, it waits a moment.
    fn receive(&mut self) -> anyhow::Result<usize> {
        let count = self.validator.receive(self.window, |packet| {
            self.unwanted += usize::from(!self.awaited.remove(packet.bytes));
        })?;
        if count == 0 {
            self.validator.wait(POLL_TIME)?;
        }
        self.arrived += count;
        Ok(count)
    }

    /// Checks that every packet had its expected outcome. Call this once the daemon has stopped.
    pub(crate) fn check(&mut self, totals: &Snapshot) -> anyhow::Result<()> {
        while self.receive()? > 0 {}
        ensure!(
            self.unwanted == 0,
            "{} packets arrived that should not have",
            self.unwanted
        );
        ensure!(
            self.awaited.is_empty(),
            "{} valid transactions did not arrive",
            self.awaited.len()
        );
        let agrees = |&outcome: &Outcome| totals[outcome] == expected(self.packets, outcome);
        ensure!(
            Outcome::ALL.iter().all(agrees),
            "the daemon's counts are not the expected ones"
        );
        Ok(())
    }
}
