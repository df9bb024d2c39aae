//! When each packet is due.

use std::str::FromStr;
use std::time::Duration;

use crate::config::count;

/// The rate of packets that have no recorded time. A daemon keeps up with it on any CPU.
pub(crate) const UNTIMED_RATE: u32 = 5_000;

/// How far back a recorded time may lie and still be taken for packets that were
/// captured out of order, not for the start of another recording.
const MAX_REORDERING: Duration = Duration::from_secs(1);

/// The value of `--rate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    Recorded,
    PerSecond(f64),
    Max,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (&*text.to_ascii_lowercase(), count::parse(text)) {
            ("recorded", _) => Ok(Self::Recorded),
            ("max", _) => Ok(Self::Max),
            (_, Ok(rate)) if (0.001..=1e9).contains(&rate) => Ok(Self::PerSecond(rate)),
            _ => Err("give packets a second (such as 500, 50k or 1.5M), `recorded` or `max`"),
        }
    }
}

/// Turns the packets' recorded times into times since the start of the replay.
pub(crate) struct Schedule {
    rate: Rate,
    max_pause: Duration,
    /// When the last packet was due, in seconds. Rounding to nanoseconds would distort a high rate.
    last_due: Option<f64>,
    latest_recorded: Option<Duration>,
    /// Whether a packet had no recorded time.
    pub saw_untimed: bool,
    /// How many pauses were cut to the longest allowed.
    pub pauses_cut: u64,
}

impl Schedule {
    pub(crate) fn new(rate: Rate, max_pause: Duration) -> Self {
        Self {
            rate,
            max_pause,
            last_due: None,
            latest_recorded: None,
            saw_untimed: false,
            pauses_cut: 0,
        }
    }

    /// When the next packet is due, given its recorded time.
    pub(crate) fn next(&mut self, recorded: Option<Duration>) -> Duration {
        let pause = match (self.rate, recorded) {
            (Rate::Max, _) => return Duration::ZERO,
            (Rate::PerSecond(rate), _) => rate.recip(),
            (Rate::Recorded, Some(time)) => self.recorded_pause(time).as_secs_f64(),
            (Rate::Recorded, None) => {
                self.saw_untimed = true;
                f64::from(UNTIMED_RATE).recip()
            }
        };
        let due = self.last_due.map_or(0.0, |last| last + pause);
        self.last_due = Some(due);
        Duration::try_from_secs_f64(due).unwrap_or(Duration::MAX)
    }

    /// Makes the next recorded time follow on at once, whatever it is.
    pub(crate) fn rewind(&mut self) {
        self.latest_recorded = None;
    }

    /// Moves all later packets back, so that lost time is not made up in a burst.
    pub(crate) fn postpone(&mut self, delay: Duration) {
        if let Some(due) = &mut self.last_due {
            *due += delay.as_secs_f64();
        }
    }

    fn recorded_pause(&mut self, time: Duration) -> Duration {
        let pause = match self.latest_recorded {
            Some(latest) if time >= latest => time - latest,
            Some(latest) if latest - time < MAX_REORDERING => return Duration::ZERO,
            _ => Duration::from_secs(1) / UNTIMED_RATE,
        };
        self.latest_recorded = Some(time);
        self.pauses_cut += u64::from(pause > self.max_pause);
        pause.min(self.max_pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_millis(schedule: &mut Schedule, recorded: &[u64]) -> Vec<u64> {
        let due = |&time| schedule.next(Some(Duration::from_millis(time)));
        let millis = |due: Duration| (due.as_secs_f64() * 1e3).round() as u64;
        recorded.iter().map(due).map(millis).collect()
    }

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (text, rate) in [("500", 500.0), ("50k", 5e4), ("1.5M/s", 1.5e6)] {
            assert_eq!(text.parse(), Ok(Rate::PerSecond(rate)));
        }
        for text in ["", "0", "-1", "k", "nan", "inf", "fast"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn recorded_pauses_survive_reordering_and_jumps() {
        let mut schedule = Schedule::new(Rate::Recorded, Duration::from_secs(10));
        let recorded = [5_000, 5_030, 5_020, 5_040, 900_000, 1_000, 1_007];
        let due = [0, 30, 30, 40, 10_040, 10_040, 10_047];
        assert_eq!(due_millis(&mut schedule, &recorded), due);
        assert_eq!(schedule.pauses_cut, 1);

        schedule.rewind();
        assert_eq!(due_millis(&mut schedule, &[1_000, 1_007]), [10_047, 10_054]);
    }

    #[test]
    fn a_fixed_rate_neither_drifts_nor_makes_up_for_a_stall() {
        let mut schedule = Schedule::new(Rate::PerSecond(3e5), Duration::ZERO);
        assert_eq!(due_millis(&mut schedule, &[0; 300_001]).pop(), Some(1_000));
        schedule.postpone(Duration::from_secs(2));
        assert_eq!(due_millis(&mut schedule, &[0]), [3_000]);
    }
}
