//! What happened between two readings.

use std::time::Duration;

use crate::observe::figures::Figures;

pub(crate) struct Window<'a> {
    pub now: &'a Figures,
    /// `None` until there are two readings in a row.
    pub before: Option<&'a Figures>,
}

impl Window<'_> {
    /// How much a counter rose.
    pub(crate) fn increase(&self, counter: impl Fn(&Figures) -> f64) -> f64 {
        let increase = |before| (counter(self.now) - counter(before)).max(0.0);
        self.before.map_or(0.0, increase)
    }

    /// A counter's rise in each second. This goes by the daemon's own clock, so a slow answer
    /// doesn't distort it.
    pub(crate) fn rate(&self, counter: impl Fn(&Figures) -> f64) -> Option<f64> {
        self.share(counter, |figures| figures.uptime.as_secs_f64())
    }

    /// How much one counter rose, as a part of another's rise.
    pub(crate) fn share(
        &self,
        part: impl Fn(&Figures) -> f64,
        whole: impl Fn(&Figures) -> f64,
    ) -> Option<f64> {
        ratio(self.increase(part), self.increase(whole))
    }

    pub(crate) fn stage_rate(&self, stage: &str) -> Option<f64> {
        self.rate(|figures| sum(buckets(figures, stage).iter().map(|bucket| bucket.1)))
    }

    /// A quantile of a stage's latency in seconds, interpolated within its bucket as Prometheus
    /// does. It is infinite beyond the last bound, and `None` if no packet left the stage.
    pub(crate) fn latency(&self, stage: &str, quantile: f64) -> Option<f64> {
        let count = |index: usize| {
            self.increase(|figures| sum(buckets(figures, stage).get(index).map(|bucket| bucket.1)))
        };
        let buckets = buckets(self.now, stage);
        let rank = quantile * (0..buckets.len()).map(count).sum::<f64>();
        let (mut floor, mut below) = (0.0, 0.0);
        for (index, (bound, _)) in buckets.iter().enumerate() {
            let (bound, count) = (
                bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64()),
                count(index),
            );
            if count > 0.0 && below + count >= rank {
                return Some(floor + (bound - floor) * (rank - below) / count);
            }
            (floor, below) = (bound, below + count);
        }
        None
    }
}

fn buckets<'a>(figures: &'a Figures, stage: &str) -> &'a [(Option<Duration>, u64)] {
    figures.stages.get(stage).map_or(&[], Vec::as_slice)
}

/// Sums counts as floats. They come from outside, so a sum of integers could overflow.
pub(crate) fn sum(counts: impl IntoIterator<Item = u64>) -> f64 {
    // `Iterator::sum` would give -0.0 for no counts, which prints with its sign.
    counts
        .into_iter()
        .fold(0.0, |sum, count| sum + count as f64)
}

pub(crate) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(uptime: u64, counts: [u64; 3]) -> Figures {
        let bounds = [Some(2), Some(10), None].map(|bound| bound.map(Duration::from_secs));
        Figures {
            uptime: Duration::from_secs(uptime),
            stages: [("total".into(), bounds.into_iter().zip(counts).collect())].into(),
            ..Figures::default()
        }
    }

    #[test]
    fn percentiles_are_of_the_window_alone() {
        let (now, before) = (&reading(3, [1040, 1040, 1020]), &reading(1, [1000; 3]));
        let window = Window {
            now,
            before: Some(before),
        };
        assert_eq!(window.stage_rate("total"), Some(50.0));
        assert_eq!(window.latency("total", 0.2), Some(1.0));
        assert_eq!(window.latency("total", 0.5), Some(4.0));
        assert_eq!(window.latency("total", 0.99), Some(f64::INFINITY));
        assert_eq!(window.latency("verify", 0.5), None);
        assert_eq!(
            Window {
                now,
                before: Some(now)
            }
            .latency("total", 0.5),
            None
        );
    }
}
