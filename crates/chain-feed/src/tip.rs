//! Following the chain's tip, and judging whether the node can be believed.

use std::time::Duration;

use sigverify_chain::Snapshot;

use crate::history::History;
use crate::leader::LeaderSchedule;
use crate::node::{FINALIZED, Node, PROCESSED, RecentHashes, base58};
use crate::{Cause, Problem, Settings, nanos};

/// Three absent leaders in a row leave the slot standing for almost this long.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// The slots that pass in that time.
pub(crate) const MAX_LAG: u64 = 12;

/// One reply from far ahead, as from a balancer's wrong node, counts against the others this long.
const HIGHEST_LIFETIME: Duration = Duration::from_secs(60);

const SLOT_TIME: Duration = Duration::from_millis(400);

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
const SETTINGS_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Tip {
    genesis_hash: Option<[u8; 32]>,
    reference: Option<Node>,
    leader: Option<LeaderSchedule>,
    history: History,
    /// The highest slot so far, and when it was first seen.
    highest: Option<(u64, Duration)>,
    has_full_api: bool,
    /// Whether it serves its latest shred's slot. `getHealth` alone allows 128 slots of lag.
    shows_lag: bool,
    rent_minimum: u64,
    /// A failure leaves these in the past, so the next poll checks again.
    health_due: Duration,
    settings_due: Duration,
}

impl Tip {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            genesis_hash: settings.genesis_hash,
            reference: settings.reference.clone().map(Node::new),
            leader: settings.leader.map(LeaderSchedule::new),
            history: History::default(),
            highest: None,
            has_full_api: true,
            shows_lag: false,
            rent_minimum: 0,
            health_due: Duration::ZERO,
            settings_due: Duration::ZERO,
        }
    }

    pub(crate) fn read(&mut self, node: &Node, now: Duration) -> Result<Snapshot, Problem> {
        let (checks_health, reads_settings) = (now >= self.health_due, now >= self.settings_due);
        let mut shred_slot = None;
        if checks_health {
            self.check_cluster(node)?;
            node.check_health()?;
            // It is read before the slot, so that a slow reply does not look like lag.
            shred_slot = node.latest_shred_slot();
            self.shows_lag = shred_slot.is_some();
        }
        let (slot, processed) = self.read_processed(node, reads_settings)?;
        let advanced_at = self.check_progress(slot, shred_slot, now)?;
        if checks_health {
            if self.has_full_api
                && let Some((_, finalized)) = node.blockhashes(FINALIZED)?
            {
                self.history.extend(&finalized);
            }
            self.health_due = now + HEALTH_INTERVAL;
        }
        if reads_settings {
            self.rent_minimum = node.rent_minimum()?.unwrap_or(0);
            if let Some(leader) = &mut self.leader {
                // Without a schedule only the leader rule is off, which its metric shows.
                let _ = leader.update(node, slot);
            }
            self.settings_due = now + SETTINGS_INTERVAL;
        }

        let skipped = now.saturating_sub(advanced_at).div_duration_f32(SLOT_TIME) as u64;
        let mut snapshot = Snapshot::default();
        snapshot.valid_until = nanos(advanced_at + STALE_AFTER);
        snapshot.blockhashes = processed.map(|hashes| self.history.blockhashes(&hashes));
        snapshot.rent_minimum = self.rent_minimum;
        snapshot.is_leader_slot_near = (self.leader.as_ref())
            // A node that lags unseen would throttle the validator just while it leads.
            .filter(|leader| self.shows_lag || leader.is_own)
            .and_then(|leader| leader.is_near(slot, slot.saturating_add(skipped)));
        Ok(snapshot)
    }

    /// The node's slot, with its blockhashes if it serves them.
    fn read_processed(
        &mut self,
        node: &Node,
        retries_full_api: bool,
    ) -> Result<(u64, Option<RecentHashes>), Problem> {
        let full = match self.has_full_api || retries_full_api {
            true => node.blockhashes(PROCESSED)?,
            false => None,
        };
        self.has_full_api = full.is_some();
        match full {
            Some((slot, hashes)) => Ok((slot, Some(hashes))),
            None => Ok((node.slot()?, None)),
        }
    }

    fn check_cluster(&mut self, node: &Node) -> Result<(), Problem> {
        if let (None, Some(reference)) = (self.genesis_hash, &self.reference) {
            self.genesis_hash = reference.genesis_hash().map_err(|problem| {
                let text = format!("the node to compare its cluster with failed: {problem}");
                Problem::new(problem.cause(), text)
            })?;
            self.reference = None;
        }
        let Some(actual) = node.genesis_hash()? else {
            let text = "it does not serve getGenesisHash, so its cluster is unknown";
            let unknown = |_| Err(Problem::new(Cause::Failing, text));
            return self.genesis_hash.map_or(Ok(()), unknown);
        };
        match *self.genesis_hash.get_or_insert(actual) {
            expected if expected == actual => Ok(()),
            expected => {
                // The other cluster's slots say nothing of this one's.
                self.highest = None;
                let [actual, expected] = [&actual, &expected].map(base58);
                let text = format!("its genesis hash is {actual}, and not {expected}");
                Err(Problem::new(Cause::OtherCluster, text))
            }
        }
    }

    /// Returns when the slot last advanced.
    fn check_progress(
        &mut self,
        slot: u64,
        shred_slot: Option<u64>,
        now: Duration,
    ) -> Result<Duration, Problem> {
        self.highest.take_if(|&mut (highest, seen)| {
            slot > highest || (highest - slot > MAX_LAG && now > seen + HIGHEST_LIFETIME)
        });
        let (highest, advanced_at) = *self.highest.get_or_insert((slot, now));
        if highest.max(shred_slot.unwrap_or(0)) - slot > MAX_LAG {
            let text = format!("it is over {MAX_LAG} slots behind");
            Err(Problem::new(Cause::Lagging, text))
        } else if now >= advanced_at + STALE_AFTER {
            let text = format!("its slot has not advanced for {STALE_AFTER:?}");
            Err(Problem::new(Cause::Stale, text))
        } else {
            Ok(advanced_at)
        }
    }
}
