//! Interleaved timing: in each round, every contender verifies the same fresh
//! bytes in turn. A CPU's speed drifts, so ratios are taken within a round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use contender::Reply;
use fastrand::Rng;

use crate::contenders::{Build, Contender};
use crate::process::Team;
use crate::statistics::median;
use crate::traffic::Traffic;
use crate::workload::Workload;

/// Signatures in each call to a verifier, unless a sweep varies it.
pub const BATCH: usize = 64;

/// A contender without lanes gets this fraction of a round, so that it takes about as long.
const SERIAL_PART: usize = 8;

/// The most signatures in one request of a warm-up.
const WARM_UP_STEP: usize = 1 << 14;

/// Some contenders, and the conditions under which they meet.
pub struct Heat {
    pub workload: Workload,
    pub contenders: BTreeSet<Contender>,
    pub batch: usize,
    /// Timed in each round, on each thread.
    pub signatures: usize,
    pub threads: usize,
    /// Whether each round also measures how fast the core issues IFMA.
    pub probe_ifma: bool,
}

impl Heat {
    pub fn new(workload: Workload, contenders: impl IntoIterator<Item = Contender>) -> Self {
        Self {
            workload,
            contenders: contenders.into_iter().collect(),
            batch: BATCH,
            signatures: 4096,
            threads: 1,
            probe_ifma: false,
        }
    }

    /// The signatures of `contender`'s lead-in, and those that are timed.
    fn share(&self, contender: &Contender) -> (usize, usize) {
        let part = if contender.has_lanes() {
            1
        } else {
            SERIAL_PART
        };
        let timed = (self.signatures / part).next_multiple_of(self.batch);
        ((timed / 4).next_multiple_of(self.batch.min(BATCH)), timed)
    }

    /// Starts the contenders, and lets their caches learn the hot keys.
    pub fn warm_up(&self, cpus: &[usize]) -> Result<(Vec<Team>, Traffic)> {
        let start = |contender| Team::start(contender, &cpus[..self.threads]);
        let mut teams: Vec<_> = self.contenders.iter().map(start).collect::<Result<_>>()?;
        let mut traffic = Traffic::new(self.workload);
        let (total, valid) = (self.workload.warm_up().max(BATCH), !self.workload.forged);
        for done in (0..total).step_by(WARM_UP_STEP) {
            let request = traffic.request(WARM_UP_STEP.min(total - done), BATCH, valid);
            for team in teams.iter_mut().filter(|team| team.contender.may_cache()) {
                team.ask(&request, valid)?;
            }
        }
        Ok((teams, traffic))
    }
}

/// What the rounds of one heat measured.
pub struct Rounds {
    batch: usize,
    /// For each round, for each thread.
    replies: BTreeMap<Contender, Vec<Vec<Reply>>>,
    /// For each round, if the probe ran.
    pub ifma_rates: Vec<f64>,
}

struct Running<'a> {
    heat: &'a Heat,
    teams: Vec<Team>,
    traffic: Traffic,
    rounds: Rounds,
}

/// Runs `count` rounds. Each goes through all the heats, so that they too can be compared.
pub fn run(heats: &[Heat], count: usize, cpus: &[usize]) -> Result<Vec<Rounds>> {
    let start = |heat| Running::start(heat, cpus);
    let mut running = heats.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut rng = Rng::with_seed(0);
    for _ in 0..count {
        for heat in &mut running {
            heat.round(&mut rng)?;
        }
    }
    running.into_iter().map(Running::finish).collect()
}

impl<'a> Running<'a> {
    fn start(heat: &'a Heat, cpus: &[usize]) -> Result<Self> {
        let (teams, traffic) = heat.warm_up(cpus)?;
        Ok(Self {
            heat,
            teams,
            traffic,
            rounds: Rounds {
                batch: heat.batch,
                replies: BTreeMap::new(),
                ifma_rates: Vec::new(),
            },
        })
    }

    fn round(&mut self, rng: &mut Rng) -> Result<()> {
        let (heat, valid) = (self.heat, !self.heat.workload.forged);
        let shares = heat.contenders.iter().map(|each| heat.share(each));
        let most = shares.map(|(lead_in, timed)| lead_in + timed).max();
        let request = self.traffic.request(most.unwrap_or(0), heat.batch, valid);
        rng.shuffle(&mut self.teams);
        for team in &mut self.teams {
            let (lead_in, timed) = heat.share(&team.contender);
            let replies = team.ask(&request.prefix(lead_in, timed), valid)?;
            let earlier = self.rounds.replies.entry(team.contender.clone());
            earlier.or_default().push(replies);
        }
        if heat.probe_ifma {
            let rate = Build::Native.of("ifma-rate").query::<1>()?;
            self.rounds.ifma_rates.extend(rate);
        }
        Ok(())
    }

    /// All verdicts so far were alike. This makes sure that each contender can give the other.
    fn finish(mut self) -> Result<Rounds> {
        let valid = self.heat.workload.forged;
        let request = self.traffic.request(BATCH, self.heat.batch, valid);
        for team in &mut self.teams {
            team.ask(&request, valid)?;
        }
        Ok(self.rounds)
    }
}

impl Rounds {
    pub fn replies(&self, contender: &Contender) -> impl Iterator<Item = &Reply> {
        self.replies[contender].iter().flatten()
    }

    /// How many were timed for `reply`.
    pub fn signatures(&self, reply: &Reply) -> f64 {
        (reply.calls.len() * self.batch) as f64
    }

    /// Nanoseconds a signature in each round, until the last of the threads was done.
    pub fn nanos(&self, contender: &Contender) -> Vec<f64> {
        let round = |threads: &Vec<Reply>| {
            let times = threads.iter().map(|reply| reply.calls.iter().sum());
            let time: Duration = times.max().unwrap_or_default();
            let signatures: f64 = threads.iter().map(|reply| self.signatures(reply)).sum();
            time.as_nanos() as f64 / signatures
        };
        self.replies[contender].iter().map(round).collect()
    }

    pub fn fastest<'a>(&self, contenders: &'a [Contender]) -> &'a Contender {
        let typical = |contender| median(self.nanos(contender).into_iter());
        contenders
            .iter()
            .min_by(|a, b| typical(a).total_cmp(&typical(b)))
            .expect("there is a contender")
    }
}
