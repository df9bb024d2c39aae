//! When the daemon has its stake, and when new senders go to it. There is no I/O and no
//! clock here.

use std::time::{Duration, Instant};

/// A daemon that has lost its connection to the validator keeps its traffic for this long. It
/// acknowledges nothing meanwhile, so senders lose nothing.
const RECONNECTION_TIME: Duration = Duration::from_millis(500);

/// A daemon that is away keeps its stake for this long, so that after a restart its first
/// connection is staked.
const ABSENCE: Duration = Duration::from_secs(10);

/// A daemon that has stake for this long and still gets no traffic loses it again.
const TRIAL_TIME: Duration = Duration::from_secs(30);

/// After a failure the daemon gets no traffic for a time that doubles between these bounds. That
/// time starts afresh once the daemon has carried traffic for the longer one.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

/// A daemon that is waiting out its backoff gets its stake back this long before the end, so that
/// the stake counts when traffic returns.
const STAKE_LEAD: Duration = Duration::from_secs(10);

/// How the daemon is, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    /// It is dead or frozen, so it cannot close its connections.
    Gone,
    /// It runs, but senders would fare worse with it than without.
    Unfit,
    /// It waits to be bypassed before it stops.
    Stopping,
    /// It has no connection to the validator.
    Ready,
    /// It reaches the TPU port, but not the forwards port, which admits it only with stake.
    Connected,
    /// It reaches every port, but may not be treating each sender as the validator would yet.
    Forwarding,
    /// It reaches every port, over connections that are staked.
    Proven,
}

/// What the validator's host should be set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// As if there were no daemon.
    Direct,
    /// The daemon has stake, but no traffic.
    Staked,
    /// The daemon has stake and traffic.
    Diverted,
}

pub(crate) struct Policy {
    diverted_since: Option<Instant>,
    /// Since when the daemon has had stake, and could have had traffic if it had been ready.
    trial_since: Instant,
    last_forwarding: Instant,
    last_connected: Option<Instant>,
    /// The daemon gets no traffic before this time.
    not_before: Instant,
    backoff: Duration,
}

impl Policy {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            diverted_since: None,
            trial_since: now,
            last_forwarding: now,
            last_connected: None,
            not_before: now,
            backoff: FIRST_BACKOFF,
        }
    }

    /// The target for a round in which the daemon must have nothing, however well it is.
    pub(crate) fn withdraw(&mut self, now: Instant) -> Target {
        self.last_connected = None;
        self.step(Health::Unfit, false, now)
    }

    pub(crate) fn step(
        &mut self,
        daemon: Health,
        validator_is_starting: bool,
        now: Instant,
    ) -> Target {
        // Nobody can connect to a validator that is starting. Stake that is loaded then counts
        // for the daemon's first connection.
        if daemon >= Health::Connected || (daemon == Health::Ready && validator_is_starting) {
            self.last_connected = Some(now);
        }
        if daemon >= Health::Forwarding {
            self.last_forwarding = now;
        }

        if let Some(since) = self.diverted_since {
            self.trial_since = now;
            if daemon >= Health::Ready && now - self.last_forwarding < RECONNECTION_TIME {
                return Target::Diverted;
            }
            self.diverted_since = None;
            if now - since >= LONGEST_BACKOFF {
                self.backoff = FIRST_BACKOFF;
            }
            if daemon != Health::Stopping {
                self.leave_out(now);
            }
        } else if daemon == Health::Proven && !validator_is_starting && now >= self.not_before {
            self.diverted_since = Some(now);
            return Target::Diverted;
        } else if now - self.trial_since >= TRIAL_TIME {
            self.leave_out(now + STAKE_LEAD);
        }

        let is_present = self.last_connected.is_some_and(|time| now - time < ABSENCE);
        let has_stake = is_present && now + STAKE_LEAD >= self.not_before;
        if !has_stake || validator_is_starting {
            self.trial_since = now;
        }
        if has_stake {
            Target::Staked
        } else {
            Target::Direct
        }
    }

    fn leave_out(&mut self, from: Instant) {
        self.not_before = from + self.backoff;
        self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::Target::*;
    use super::*;

    /// A policy that is asked four times a second.
    struct Run {
        policy: Policy,
        now: Instant,
        target: Target,
        validator_is_starting: bool,
    }

    impl Run {
        fn new() -> Self {
            let now = Instant::now();
            Self {
                policy: Policy::new(now),
                now,
                target: Direct,
                validator_is_starting: false,
            }
        }

        fn diverted() -> Self {
            let mut run = Self::new();
            assert_eq!(run.changes(Forwarding, 6.0), [(0.25, Staked)]);
            assert_eq!(run.changes(Proven, 60.0), [(0.25, Diverted)]);
            run
        }

        /// Each change of the target during the next `seconds`, with its time.
        fn changes(&mut self, daemon: Health, seconds: f64) -> Vec<(f64, Target)> {
            let (start, mut changes) = (self.now, Vec::new());
            while (self.now - start).as_secs_f64() < seconds {
                self.now += Duration::from_millis(250);
                let target = self
                    .policy
                    .step(daemon, self.validator_is_starting, self.now);
                if std::mem::replace(&mut self.target, target) != target {
                    changes.push(((self.now - start).as_secs_f64(), target));
                }
            }
            changes
        }
    }

    #[test]
    fn a_daemon_that_fails_loses_its_traffic_at_once_and_its_stake_soon() {
        for health in [Gone, Unfit, Stopping] {
            let changes = Run::diverted().changes(health, 3600.0);
            assert_eq!(changes, [(0.25, Staked), (10.0, Direct)]);
        }
    }

    #[test]
    fn a_lost_connection_is_waited_for_only_briefly() {
        for health in [Ready, Connected] {
            let mut run = Run::diverted();
            assert_eq!(run.changes(health, 0.25), []);
            assert_eq!(run.changes(Forwarding, 100.0), []);
            assert_eq!(run.changes(health, 5.0), [(0.5, Staked)]);
        }
    }

    #[test]
    fn a_planned_restart_costs_no_backoff_and_a_crash_does() {
        let mut run = Run::diverted();
        for _ in 0..20 {
            run.changes(Stopping, 0.25);
            assert_eq!(run.changes(Gone, 1.0), []);
            assert_eq!(run.changes(Proven, 1.0), [(0.25, Diverted)]);
        }
        run.changes(Gone, 1.0);
        assert_eq!(run.changes(Proven, 10.0), [(4.25, Diverted)]);
    }

    #[test]
    fn a_daemon_that_is_cut_off_or_unfit_gets_no_stake() {
        for health in [Gone, Unfit, Ready] {
            assert_eq!(Run::new().changes(health, 3600.0), []);
        }
    }

    #[test]
    fn a_daemon_whose_connections_never_show_stake_gets_bounded_trials_and_no_traffic() {
        for health in [Connected, Forwarding] {
            let expected = [
                (0.25, Staked),
                (30.0, Direct),
                (35.0, Staked),
                (64.75, Direct),
            ];
            assert_eq!(Run::new().changes(health, 70.0), expected);
        }
    }

    #[test]
    fn a_daemon_that_keeps_failing_is_tried_ever_more_rarely_until_it_has_lasted() {
        let mut run = Run::diverted();
        let mut diversions_in_an_hour = || {
            let cycles = (0..120).flat_map(|_| [run.changes(Gone, 5.0), run.changes(Proven, 25.0)]);
            let changes = cycles.flatten();
            changes.filter(|change| change.1 == Diverted).count()
        };
        assert!(diversions_in_an_hour() <= 12);
        assert!((1..=6).contains(&diversions_in_an_hour()));
        run.changes(Proven, 1300.0);
        run.changes(Gone, 1.0);
        assert_eq!(run.changes(Proven, 20.0), [(4.25, Diverted)]);
    }

    #[test]
    fn a_starting_validator_gives_stake_at_once_and_traffic_only_afterwards() {
        let mut run = Run::new();
        run.validator_is_starting = true;
        assert_eq!(run.changes(Gone, 10.0), []);
        assert_eq!(run.changes(Ready, 100.0), [(0.25, Staked)]);
        assert_eq!(run.changes(Proven, 1.0), []);
        run.validator_is_starting = false;
        assert_eq!(run.changes(Proven, 100.0), [(0.25, Diverted)]);
    }
}
