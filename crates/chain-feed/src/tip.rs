//! Following the chain's tip, and judging whether the node can be believed.

use std::time::Duration;

use sigverify_chain::{Chain, Snapshot};

use crate::history::History;
use crate::leader::LeaderSchedule;
use crate::node::{FINALIZED, Node, PROCESSED, RecentHashes, base58};
use crate::progress::Progress;
use crate::{Cause, Problem, Settings, nanos};

/// A node whose slot has not advanced for this long is stale. Three absent leaders in a row leave
/// the slot standing for almost as long.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// A node whose replay is more than this many slots behind its own shreds is reported as lagging.
const MAX_LAG: u64 = 12;

/// A slot's time until it has been measured, and the bounds of a believable measurement.
const DEFAULT_SLOT_TIME: Duration = Duration::from_millis(400);
const MIN_SLOT_TIME: Duration = Duration::from_millis(100);
const MAX_SLOT_TIME: Duration = Duration::from_secs(1);

/// What changes slowly is checked this often, and whenever the slot has risen by this many.
/// Such a leap may lead to another cluster, or out of reach of the last finalized list.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CHECK_SLOTS: u64 = 100;

#[derive(Default)]
pub(crate) struct Tip {
    genesis_hash: Option<[u8; 32]>,
    reference: Option<Node>,
    leader: LeaderSchedule,
    history: History,
    processed: Progress,
    shreds: Progress,
    /// Whether the node lacks the full API, and whether it hides its shreds. A method that is not
    /// served is tried again only at each [`CHECK_INTERVAL`].
    pub is_minimal: bool,
    hides_shreds: bool,
    /// What `getHealth` last complained of. By default it allows 128 slots of lag.
    ill_health: Option<Problem>,
    rent_minimum: u64,
    checks_due: Duration,
    checked_slot: u64,
    valid_until: Duration,
}

impl Tip {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            genesis_hash: settings.genesis_hash,
            reference: settings.reference.clone().map(Node::new),
            leader: LeaderSchedule::new(settings.leader),
            ..Self::default()
        }
    }

    /// The slot of the last snapshot.
    pub(crate) fn slot(&self) -> u64 {
        self.processed.highest().map_or(0, |(slot, _)| slot)
    }

    /// The first slot of the leader window in which the next block is being made.
    pub(crate) fn leader_window(&self) -> Option<u64> {
        self.leader.window(self.slot().saturating_add(1))
    }

    /// Reads the tip and publishes a snapshot. After a failure or a stale reply, the last snapshot
    /// stays until it lapses.
    pub(crate) fn poll(
        &mut self,
        node: &Node,
        chain: &Chain,
        now: Duration,
    ) -> Result<(), Problem> {
        let result = self.read(node, now).map(|snapshot| {
            if let Some(snapshot) = snapshot {
                chain.publish(snapshot);
            }
        });
        if now >= self.valid_until {
            chain.publish(self.without_rules());
            let text = format!("its slot has not advanced for {STALE_AFTER:?}");
            return result.and(Err(Problem::new(Cause::Stale, text)));
        }
        result?;
        self.lag().map_or(Ok(()), Err)
    }

    /// Reads a snapshot from the node, or returns `None` if the reply is stale.
    fn read(&mut self, node: &Node, now: Duration) -> Result<Option<Snapshot>, Problem> {
        let checks = now >= self.checks_due;
        if checks {
            self.check_cluster(node)?;
        }
        // The shred slot is read before the processed slot, so that a slow reply does not look like
        // lag.
        let shred_slot = self.read_shred_slot(node, checks);
        let (slot, hashes) = self.read_processed(node, checks)?;
        if checks {
            self.read_slow_state(node, slot);
            (self.checks_due, self.checked_slot) = (now + CHECK_INTERVAL, slot.max(self.slot()));
        } else if slot.saturating_sub(self.checked_slot) >= CHECK_SLOTS {
            self.checks_due = now;
            return self.read(node, now);
        }
        if let Some(shred_slot) = shred_slot {
            // A leader receives no shreds for its own slots, and nobody is ahead of it then. So the
            // processed slot counts as received too.
            self.shreds.note(shred_slot.max(slot), now);
        }
        if !self.processed.note(slot, now) {
            return Ok(None);
        }
        self.valid_until = self.processed.time_of(slot).unwrap_or(now) + STALE_AFTER;

        let mut snapshot = self.without_rules();
        snapshot.valid_until = nanos(self.valid_until);
        snapshot.blockhashes = hashes.map(|hashes| self.history.blockhashes(&hashes));
        snapshot.rent_minimum = self.rent_minimum;
        snapshot.is_leader_slot_near = self.is_leader_slot_near(shred_slot.is_some());
        // If the node has not yet replayed any of the shred slots that we have seen, it counts as
        // caught up only with time zero.
        let caught_up = self.shreds.time_of(slot).unwrap_or_default();
        let has_shreds = !self.hides_shreds && self.shreds.highest().is_some();
        snapshot.caught_up = has_shreds.then(|| nanos(caught_up));
        Ok(Some(snapshot))
    }

    fn without_rules(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.is_minimal = self.is_minimal;
        snapshot.slot_time = nanos(self.slot_time());
        snapshot
    }

    /// How long a slot takes. Replay may be slower than the cluster, and not every node shows its
    /// shreds, so this is the shorter of the two measurements.
    fn slot_time(&self) -> Duration {
        let measured = [&self.processed, &self.shreds].map(Progress::slot_time);
        let shortest = measured.into_iter().flatten().min();
        shortest.map_or(DEFAULT_SLOT_TIME, |time| {
            time.clamp(MIN_SLOT_TIME, MAX_SLOT_TIME)
        })
    }

    /// The answer must hold until the snapshot lapses, since no later poll may succeed.
    fn is_leader_slot_near(&self, shows_lag: bool) -> Option<bool> {
        // If the node lagged without our knowing, the rule would throttle the validator just while
        // it leads. So the rule is off unless the node shows its lag or is the leader itself.
        if !(shows_lag || self.leader.is_own()) || self.lag().is_some() {
            return None;
        }
        let [replayed, received] = [&self.processed, &self.shreds]
            .map(|progress| progress.slot_at(self.valid_until, self.slot_time()));
        self.leader.is_near(self.slot(), replayed.max(received)?)
    }

    fn lag(&self) -> Option<Problem> {
        let received = self.shreds.highest().map_or(0, |(slot, _)| slot);
        let behind = received.saturating_sub(self.slot());
        let problem = || Problem::new(Cause::Lagging, format!("it is {behind} slots behind"));
        (behind > MAX_LAG).then(problem).or(self.ill_health.clone())
    }

    /// Reads the health, the finalized blockhashes, the rent minimum and the leader schedule.
    /// Without them the rules only let more pass, so a failure here does not fail the poll.
    fn read_slow_state(&mut self, node: &Node, slot: u64) {
        let health = node.check_health().err();
        self.ill_health = health.filter(|problem| problem.cause() == Cause::Lagging);
        // Agave can answer that the sysvar does not exist. When its own root is ahead of the
        // cluster's finalized block, it may already have discarded that block's version.
        if !self.is_minimal
            && let Ok(Some((_, finalized))) = node.blockhashes(FINALIZED)
        {
            self.history.extend(&finalized);
        }
        if let Ok(minimum) = node.rent_minimum() {
            self.rent_minimum = minimum.unwrap_or(0);
        }
        let _ = self.leader.update(node, slot);
    }

    fn read_shred_slot(&mut self, node: &Node, retries: bool) -> Option<u64> {
        if self.hides_shreds && !retries {
            return None;
        }
        let slot = node.latest_shred_slot().ok()?;
        self.hides_shreds = slot.is_none();
        slot
    }

    /// The node's slot, with its blockhashes if it serves them.
    fn read_processed(
        &mut self,
        node: &Node,
        retries_full_api: bool,
    ) -> Result<(u64, Option<RecentHashes>), Problem> {
        if (!self.is_minimal || retries_full_api)
            && let Some((slot, hashes)) = node.blockhashes(PROCESSED)?
        {
            self.is_minimal = false;
            return Ok((slot, Some(hashes)));
        }
        // The node counts as minimal only once `getSlot` works, since an endpoint that is given a
        // wrong token may bar every method.
        let slot = node.slot()?;
        self.is_minimal = true;
        Ok((slot, None))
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
                // The slots that we have seen may be the other cluster's, so they are forgotten.
                (self.processed, self.shreds, self.valid_until) = Default::default();
                let [actual, expected] = [&actual, &expected].map(base58);
                let text = format!("its genesis hash is {actual}, and not {expected}");
                Err(Problem::new(Cause::OtherCluster, text))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sigverify_testkit::Node as Mock;

    use super::*;
    use crate::Feed;

    fn start() -> (Mock, Node, Tip) {
        let mock = Mock::start();
        let settings = Settings::new(mock.url()).unwrap();
        (mock, Node::new(settings.rpc.clone()), Tip::new(&settings))
    }

    #[test]
    fn a_node_has_caught_up_with_the_time_at_which_its_replayed_shreds_were_new() {
        let (mock, node, mut tip) = start();
        let mut second = 0;
        let mut caught_up = |replayed, behind| {
            second += 1;
            mock.state().add_blocks(0, replayed);
            mock.state().slots_behind = behind;
            let snapshot = tip.read(&node, Duration::from_secs(second)).unwrap();
            snapshot.unwrap().caught_up.map(|time| time / 1_000_000_000)
        };
        assert_eq!(caught_up(0, 2), Some(0), "it starts behind");
        assert_eq!(caught_up(3, 0), Some(2));
        assert_eq!(caught_up(0, 0), Some(2), "it is cut off");
        assert_eq!(caught_up(0, 10), Some(2), "its replay stalls");
        assert_eq!(caught_up(9, 5), Some(2));
        assert_eq!(caught_up(1, 8), Some(4));
        assert_eq!(caught_up(20, 0), Some(7));
        mock.state().forbidden = Some("getMaxShredInsertSlot");
        assert_eq!(caught_up(1, 0), None);
    }

    #[test]
    fn the_time_of_a_slot_is_measured_within_bounds() {
        for (actual, expected) in [(200, 200), (450, 450), (50, 100), (3000, 1000)] {
            let (mock, node, mut tip) = start();
            let times: Vec<_> = (0..=60)
                .map(|poll| {
                    let now = Feed::POLL_INTERVAL * poll;
                    mock.state().slot = 1000 + now.as_millis() as u64 / actual;
                    tip.read(&node, now).unwrap().unwrap().slot_time / 1_000_000
                })
                .collect();
            assert_eq!(times[..10], [400; 10]);
            assert!(times[60].abs_diff(expected) <= 1, "{actual}: {times:?}");
        }
    }

    #[test]
    fn a_node_is_minimal_only_once_it_has_shown_that_and_stays_so_while_it_fails() {
        let (mock, node, mut tip) = start();
        let mut is_minimal = |status| {
            mock.state().status = status;
            assert_eq!(tip.read(&node, Duration::ZERO).is_ok(), status.is_none());
            tip.without_rules().is_minimal
        };
        assert!(!is_minimal(Some(403)) && !is_minimal(None) && !is_minimal(Some(503)));
        mock.state().is_minimal = true;
        assert!(is_minimal(None) && is_minimal(Some(503)));
    }
}
