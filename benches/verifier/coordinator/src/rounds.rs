//! Interleaved timing: in each round, every contender verifies the same fresh
//! bytes in turn. A CPU's speed drifts, so ratios are taken within a round.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use contender::Request;
use fastrand::Rng;
use rows::{Row, median};

use crate::contenders::Contender;
use crate::process::Team;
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
}

impl Heat {
    pub fn new(workload: Workload, contenders: impl IntoIterator<Item = Contender>) -> Self {
        Self {
            workload,
            contenders: contenders.into_iter().collect(),
            batch: BATCH,
            signatures: 4096,
            threads: 1,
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
                team.time(&request, valid)?;
            }
        }
        Ok((teams, traffic))
    }

    fn round(&self, teams: &mut [Team], traffic: &mut Traffic, rounds: &mut Rounds) -> Result<()> {
        let shares = self.contenders.iter().map(|each| self.share(each));
        let most = shares.map(|(lead_in, timed)| lead_in + timed).max();
        let valid = !self.workload.forged;
        let all = traffic.request(most.unwrap_or(0), self.batch, valid);
        for team in teams {
            let (lead_in, timed) = self.share(&team.contender);
            let request = Request {
                signatures: all.signatures[..lead_in + timed].to_vec(),
                lead_in,
                ..all
            };
            let nanos = team.time(&request, valid)?;
            rounds
                .0
                .entry(team.contender.clone())
                .or_default()
                .push(nanos);
        }
        Ok(())
    }
}

/// Each contender's nanoseconds for a signature, in each round of one heat.
#[derive(Default)]
pub struct Rounds(BTreeMap<Contender, Vec<f64>>);

/// Runs `count` rounds. Each goes through all the heats, so that they too can be compared.
pub fn run(heats: &[Heat], count: usize, cpus: &[usize]) -> Result<Vec<Rounds>> {
    let (mut running, mut rng) = (Vec::new(), Rng::with_seed(0));
    for heat in heats {
        running.push((heat, heat.warm_up(cpus)?, Rounds::default()));
    }
    for _ in 0..count {
        for (heat, (teams, traffic), rounds) in &mut running {
            rng.shuffle(teams);
            heat.round(teams, traffic, rounds)?;
        }
    }
    // All verdicts so far were alike. This makes sure that each contender can give the other.
    for (heat, (teams, traffic), _) in &mut running {
        let request = traffic.request(BATCH, heat.batch, heat.workload.forged);
        for team in teams {
            team.time(&request, heat.workload.forged)?;
        }
    }
    Ok(running.into_iter().map(|(.., rounds)| rounds).collect())
}

impl Rounds {
    pub fn nanos(&self, contender: &Contender) -> &[f64] {
        &self.0[contender]
    }

    pub fn fastest<'a>(&self, contenders: &'a [Contender]) -> &'a Contender {
        let typical = |contender| median(self.nanos(contender).iter().copied());
        contenders
            .iter()
            .min_by(|a, b| typical(a).total_cmp(&typical(b)))
            .expect("there is a contender")
    }

    /// The ratio of `subject` to the fastest of its `rivals`.
    pub fn row(&self, name: &str, subject: &Contender, rivals: &[Contender]) -> Row {
        let baseline = self.fastest(rivals);
        let times = self.nanos(subject).iter().zip(self.nanos(baseline));
        let times: Vec<_> = times
            .map(|(ours, theirs)| [ours / 1e3, theirs / 1e3])
            .collect();
        Row::of_times(name, &baseline.to_string(), "microseconds", &times).with_quartiles()
    }
}
