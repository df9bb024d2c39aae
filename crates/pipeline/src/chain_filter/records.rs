//! How each sender's recent doubts have turned out, judged from a random sample of them.

use foldhash::{HashMap, HashMapExt};
use sigverify_base::{Nanos, SECOND};
use sigverify_chain::{Doubt, Finding, Sample, View};

/// A record counts against its sender only with this many findings, nearly all of them bad. If half
/// of a sender's doubts are good, the chance of such a record is below one in half a million.
const FEWEST_FINDINGS: u32 = 24;

/// A record is bad if at most one finding in this many is not bad.
const NEARLY_ALL: u32 = 16;

/// A record is forgotten when its sender has raised no such doubt for this long.
const RECORD_LIFETIME: Nanos = 30 * SECOND;

/// Unclear findings are left out for this long after a clear one, or each skipped slot would let a
/// flood through. After that time they count as not bad, so that a node in trouble holds nobody
/// back.
const UNCLEAR_FOR: Nanos = 4 * SECOND;

const MAX_RECORDS: usize = 7168;

/// A record's count of doubts is halved this often.
const HALF_LIFE: Nanos = SECOND / 20;

/// A doubt is sampled with a chance of this number divided by the record's count of doubts. As the
/// count halves 20 times a second, that gives about 14 times this number of samples a second.
/// Samples are chosen at random, so that a sender cannot tell which transactions they are.
const SHARED_SAMPLING: u32 = 12;
const OWN_SAMPLING: u32 = 4;

/// The most unsettled samples for each kind of doubt. Some kinds take a minute to settle, and must
/// not crowd out the others.
const MAX_SAMPLES: usize = 2048;

const SETTLE_INTERVAL: Nanos = SECOND / 20;

/// One sample in this many does not rely on the node's claim to be current, and so tests it.
const TESTS_NODE: u32 = 16;

/// After the node has falsely claimed to be current, no sample relies on that claim for this long.
const DISTRUST: Nanos = 600 * SECOND;

/// Whose record it is: a source's key, or `None` for the one that all strangers share.
pub(super) type Owner = Option<u64>;

#[derive(Default)]
struct Record {
    /// One bit for each of the last findings, set if it was not bad.
    not_bad: u64,
    findings: u32,
    doubts: u32,
    /// The number of the [`HALF_LIFE`] period in which the last doubt came.
    period: u64,
    last_clear_finding: Nanos,
}

impl Record {
    fn is_bad(&self) -> bool {
        self.findings >= FEWEST_FINDINGS && self.not_bad.count_ones() * NEARLY_ALL <= self.findings
    }

    fn add(&mut self, finding: Finding, now: Nanos) {
        if finding != Finding::Unclear {
            self.last_clear_finding = now;
        } else if now < self.last_clear_finding + UNCLEAR_FOR {
            return;
        }
        self.not_bad = self.not_bad << 1 | u64::from(finding != Finding::Bad);
        self.findings = (self.findings + 1).min(u64::BITS);
    }
}

/// What a sender's record says about one more of its doubts.
#[derive(Default)]
pub(super) struct Judgement {
    pub is_suspect: bool,
    pub is_sample: bool,
}

/// One intake's records.
pub(super) struct Records {
    records: HashMap<(Owner, Doubt), Record>,
    /// The unsettled samples for each kind of doubt, each with its record's owner and its source's
    /// key.
    samples: [Vec<(Owner, u64, Sample)>; Doubt::COUNT],
    next_settling: Nanos,
    distrusts_node_until: Nanos,
    random: fastrand::Rng,
}

impl Records {
    /// The map has twice the capacity that it needs, so it can clear out removed entries without
    /// growing.
    pub(super) const MEMORY: usize =
        2 * MAX_RECORDS / 7 * 8 * (size_of::<((Owner, Doubt), Record)>() + 1)
            + Doubt::COUNT * MAX_SAMPLES * size_of::<(Owner, u64, Sample)>();

    /// `seed` decides which doubts are sampled, so it must be secret.
    pub(super) fn new(seed: u64) -> Self {
        Self {
            records: HashMap::with_capacity(2 * MAX_RECORDS),
            samples: std::array::from_fn(|_| Vec::with_capacity(MAX_SAMPLES)),
            next_settling: 0,
            distrusts_node_until: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Counts one more doubt, and judges it by the owner's record. A sender for whose record there
    /// is no room gets the benefit of the doubt.
    #[inline]
    pub(super) fn judge(&mut self, owner: Owner, doubt: Doubt, now: Nanos) -> Judgement {
        let is_full = self.records.len() + Doubt::COUNT >= MAX_RECORDS;
        if is_full && owner.is_some() && !self.records.contains_key(&(owner, doubt)) {
            return Judgement::default();
        }
        let record = self.records.entry((owner, doubt)).or_default();
        let halvings = (now / HALF_LIFE).saturating_sub(record.period);
        record.period += halvings;
        record.doubts = (record.doubts >> halvings.min(31)).saturating_add(1);
        let sampling = owner.map_or(SHARED_SAMPLING, |_| OWN_SAMPLING);
        Judgement {
            is_suspect: record.is_bad(),
            is_sample: self.random.u32(..record.doubts) < sampling,
        }
    }

    /// Follows the sample that `begin` makes. `begin` is told whether the sample must be patient,
    /// and is not called if there is no room.
    pub(super) fn follow(
        &mut self,
        owner: Owner,
        key: u64,
        doubt: Doubt,
        now: Nanos,
        begin: impl FnOnce(bool) -> Option<Sample>,
    ) {
        let samples = &mut self.samples[doubt as usize];
        if samples.len() < MAX_SAMPLES {
            let tests_node = doubt == Doubt::Blockhash && self.random.u32(..TESTS_NODE) == 0;
            let sample = begin(tests_node || now < self.distrusts_node_until);
            samples.extend(sample.map(|sample| (owner, key, sample)));
        }
    }

    pub(super) fn is_due(&self, now: Nanos) -> bool {
        now >= self.next_settling
    }

    /// Adds the samples that are settled to their records, and forgets idle records. `on_good` gets
    /// the source key of each stranger whose sample was good.
    pub(super) fn settle(&mut self, view: &View, now: Nanos, mut on_good: impl FnMut(u64)) {
        self.next_settling = now + SETTLE_INTERVAL;
        let (records, mut was_misled) = (&mut self.records, false);
        for samples in &mut self.samples {
            samples.retain_mut(|(owner, key, sample)| {
                let Some(finding) = sample.settle(view) else {
                    return true;
                };
                if finding == Finding::Good && owner.is_none() {
                    on_good(*key);
                }
                was_misled |= finding == Finding::NodeWasBehind;
                if let Some(record) = records.get_mut(&(*owner, sample.doubt())) {
                    record.add(finding, now);
                }
                false
            });
        }
        if was_misled {
            // The findings so far, and those under way, rest on the node's false claim to be
            // current, so they are discarded.
            if now >= self.distrusts_node_until {
                records.clear();
                self.samples.iter_mut().for_each(Vec::clear);
            }
            self.distrusts_node_until = now + DISTRUST;
        }
        records.retain(|_, record| now < record.period * HALF_LIFE + RECORD_LIFETIME);
    }
}
