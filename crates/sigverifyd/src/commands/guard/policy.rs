//! When the daemon has its stake, and when traffic goes through it. There is no I/O and no
//! clock here.

use std::time::{Duration, Instant};

/// Agave reads its overrides every 5 s, so by this time it has seen new ones.
const STAKE_DELAY: Duration = Duration::from_secs(7);

/// The daemon must forward for this long, without a break, before it gets traffic.
const PROVING_TIME: Duration = Duration::from_secs(3);

/// A daemon that has stake for this long and still gets no traffic loses it again, because
/// the override shrinks the share of every staked peer that connects directly.
const TRIAL_TIME: Duration = Duration::from_secs(30);

/// An outage of this length is waited out. It covers a restart by systemd, and ends before
/// a QUIC client sends its Initial packet for the third time, 3 s after the first.
const OUTAGE_GRACE: Duration = Duration::from_millis(2250);

/// A daemon that doesn't answer gets longer, since a flood can delay its HTTP thread.
const SILENCE_GRACE: Duration = Duration::from_secs(4);

/// The time that the daemon has to connect once a validator has started.
const STARTUP_GRACE: Duration = Duration::from_secs(3);

/// After a failure the daemon is left out for a time that doubles between these bounds. That
/// time starts afresh once the daemon has carried traffic for the longer one.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

/// What the daemon reports, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It is dead, stopping or stalled, or is not the daemon that the flags describe.
    Down,
    /// It didn't answer in time.
    Silent,
    /// It is ready, but has no connection to the validator.
    Ready,
    /// It has a connection, but some listener has no working destination. The validator's
    /// forwards port stays closed to it until it has stake.
    Connected,
    /// Every listener has a working destination.
    Forwarding,
}

/// What one round of questions has shown.
#[derive(Clone, Copy)]
pub struct Observation {
    pub daemon: Health,
    /// The validator answers, and says that it has not finished starting.
    pub validator_starting: bool,
    /// The validator has accepted overrides that list the daemon.
    pub staked: bool,
}

/// What the validator's host should be set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// As if there were no daemon.
    Direct,
    /// The daemon has stake, but no traffic.
    Staked,
    /// The daemon has stake and traffic.
    Diverted,
}

#[derive(Clone, Copy)]
enum State {
    Direct {
        until: Instant,
    },
    Staked {
        since: Instant,
        last_bad: Instant,
        last_connected: Instant,
    },
    Diverted {
        since: Instant,
        last_good: Instant,
    },
}

pub struct Policy {
    state: State,
    backoff: Duration,
}

impl Policy {
    pub fn new(now: Instant) -> Self {
        Self {
            state: State::Direct { until: now },
            backoff: FIRST_BACKOFF,
        }
    }

    /// Takes over from a guard that died while traffic went through the daemon.
    pub fn resume(now: Instant) -> Self {
        Self {
            state: State::Diverted {
                since: now,
                last_good: now,
            },
            ..Self::new(now)
        }
    }

    /// Leaves the daemon out at once, for the current backoff.
    pub fn fail(&mut self, now: Instant) {
        match self.state {
            State::Direct { .. } => return,
            State::Diverted { since, .. } if now - since >= LONGEST_BACKOFF => {
                self.backoff = FIRST_BACKOFF;
            }
            _ => {}
        }
        self.state = State::Direct {
            until: now + self.backoff,
        };
        self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
    }

    pub fn step(&mut self, seen: Observation, now: Instant) -> Target {
        let forwarding = seen.daemon == Health::Forwarding;
        let connected = seen.daemon >= Health::Connected;
        let grace = match seen.daemon {
            Health::Silent => SILENCE_GRACE,
            _ => OUTAGE_GRACE,
        };
        match &mut self.state {
            // A validator that is starting takes no transactions, so nothing can be lost yet.
            // Acting now gives the daemon's first connection its stake, and keeps senders
            // from connecting to the validator first.
            _ if seen.validator_starting && seen.daemon >= Health::Ready => {
                self.state = State::Diverted {
                    since: now,
                    last_good: now + STARTUP_GRACE,
                };
            }
            State::Direct { until } if connected && now >= *until => {
                self.state = State::Staked {
                    since: now,
                    last_bad: now,
                    last_connected: now,
                };
            }
            State::Direct { .. } => {}
            State::Staked {
                since,
                last_bad,
                last_connected,
            } => {
                for (time, applies) in [
                    (&mut *since, !seen.staked),
                    (&mut *last_bad, !forwarding),
                    (&mut *last_connected, connected),
                ] {
                    if applies {
                        *time = now;
                    }
                }
                if now - *since >= STAKE_DELAY && now - *last_bad >= PROVING_TIME {
                    self.state = State::Diverted {
                        since: now,
                        last_good: now,
                    };
                } else if now - *since >= TRIAL_TIME || now - *last_connected >= grace {
                    self.fail(now);
                }
            }
            State::Diverted { last_good, .. } if forwarding && seen.staked => {
                *last_good = now.max(*last_good);
            }
            State::Diverted { last_good, .. } if now >= *last_good + grace => self.fail(now),
            State::Diverted { .. } => {}
        }
        match self.state {
            State::Direct { .. } => Target::Direct,
            State::Staked { .. } => Target::Staked,
            State::Diverted { .. } => Target::Diverted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::Target::*;
    use super::*;

    /// A policy that is asked four times a second, and whose targets take effect at once.
    struct Run {
        policy: Policy,
        now: Instant,
        target: Target,
        validator_starting: bool,
        admin_works: bool,
    }

    impl Run {
        fn new() -> Self {
            let now = Instant::now();
            let policy = Policy::new(now);
            Self {
                policy,
                now,
                target: Direct,
                validator_starting: false,
                admin_works: true,
            }
        }

        fn diverted() -> Self {
            let mut run = Self::new();
            assert_eq!(
                run.changes(Forwarding, 60),
                [(0.25, Staked), (7.25, Diverted)]
            );
            run
        }

        /// Each change of the target during the next `seconds`, with its time.
        fn changes(&mut self, daemon: Health, seconds: u32) -> Vec<(f64, Target)> {
            let (start, mut changes) = (self.now, Vec::new());
            for _ in 0..4 * seconds {
                self.now += Duration::from_millis(250);
                let seen = Observation {
                    daemon,
                    validator_starting: self.validator_starting,
                    staked: self.target >= Staked && self.admin_works,
                };
                let target = self.policy.step(seen, self.now);
                if std::mem::replace(&mut self.target, target) != target {
                    changes.push(((self.now - start).as_secs_f64(), target));
                }
            }
            changes
        }
    }

    #[test]
    fn a_short_outage_changes_nothing_and_a_long_one_undoes_everything() {
        for (health, limit) in [
            (Down, 2.25),
            (Ready, 2.25),
            (Connected, 2.25),
            (Silent, 4.0),
        ] {
            let mut run = Run::diverted();
            assert_eq!(run.changes(health, 2), []);
            assert_eq!(run.changes(Forwarding, 1), []);
            assert_eq!(run.changes(health, 6), [(limit, Direct)]);
        }
    }

    #[test]
    fn a_daemon_that_is_cut_off_gets_no_stake() {
        assert_eq!(Run::new().changes(Ready, 3600), []);
    }

    #[test]
    fn a_daemon_that_needs_stake_to_forward_gets_a_bounded_trial() {
        let mut run = Run::new();
        assert_eq!(
            run.changes(Connected, 32),
            [(0.25, Staked), (30.25, Direct)]
        );
        assert_eq!(run.changes(Connected, 20), [(3.25, Staked)]);
        assert_eq!(run.changes(Forwarding, 20), [(3.0, Diverted)]);
    }

    #[test]
    fn no_traffic_is_diverted_until_the_validator_has_accepted_the_stake() {
        let mut run = Run::new();
        run.admin_works = false;
        assert_eq!(run.changes(Forwarding, 100), [(0.25, Staked)]);
        run.admin_works = true;
        assert_eq!(run.changes(Forwarding, 100), [(7.0, Diverted)]);
    }

    #[test]
    fn a_daemon_that_keeps_failing_is_tried_ever_more_rarely_until_it_has_lasted() {
        let mut run = Run::diverted();
        let mut diversions_in_an_hour = || {
            let cycles = (0..120).flat_map(|_| [run.changes(Down, 5), run.changes(Forwarding, 25)]);
            cycles
                .flatten()
                .filter(|change| change.1 == Diverted)
                .count()
        };
        assert!(diversions_in_an_hour() <= 12);
        assert!((1..=6).contains(&diversions_in_an_hour()));
        run.changes(Forwarding, 1300);
        assert_eq!(run.changes(Down, 3), [(2.25, Direct)]);
        assert_eq!(
            run.changes(Forwarding, 20),
            [(4.25, Staked), (11.25, Diverted)]
        );
    }

    #[test]
    fn a_starting_validator_is_set_up_at_once_but_only_for_a_daemon_that_then_connects() {
        for (afterwards, expected) in [(Forwarding, &[][..]), (Ready, &[(5.25, Direct)])] {
            let mut run = Run::new();
            run.validator_starting = true;
            assert_eq!(run.changes(Down, 10), []);
            assert_eq!(run.changes(Ready, 100), [(0.25, Diverted)]);
            run.validator_starting = false;
            assert_eq!(run.changes(afterwards, 100), expected);
        }
    }
}
