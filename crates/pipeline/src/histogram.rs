//! Latency histograms with two buckets to each doubling: 1, 2, 3, 4, 6, 8, 12 µs and so on.

use std::array;
use std::time::Duration;

use sigverify_base::{Counter, Nanos};

/// The buckets go up to 2.1 s, and the last one holds everything above that.
const BUCKETS: usize = 43;

fn bucket(latency: Nanos) -> usize {
    let micros = latency.saturating_sub(1) / 1000;
    if micros < 2 {
        return micros as usize;
    }
    let octave = micros.ilog2() as usize;
    let half = (micros >> (octave - 1)) as usize & 1;
    (2 * octave + half).min(BUCKETS - 1)
}

fn upper_bound(bucket: usize) -> Option<Duration> {
    let micros = match bucket {
        0 => 1,
        _ if bucket == BUCKETS - 1 => return None,
        _ => ((3 + bucket as u64 % 2) << (bucket / 2)) / 2,
    };
    Some(Duration::from_micros(micros))
}

/// A histogram that one thread writes and any may read.
#[derive(Debug)]
pub(crate) struct Histogram {
    counts: [Counter; BUCKETS],
    /// The sum of the latencies in seconds, as the bits of an `f64`. A sum of nanoseconds would
    /// overflow within a day of flood.
    sum: Counter,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: array::from_fn(|_| Counter::default()),
            sum: Counter::default(),
        }
    }
}

impl Histogram {
    pub(crate) fn record(&self, latency: Nanos, packets: u64) {
        self.counts[bucket(latency)].add(packets);
        let sum = f64::from_bits(self.sum.get()) + latency.saturating_mul(packets) as f64 * 1e-9;
        self.sum.set(sum.to_bits());
    }
}

/// How long packets took.
#[derive(Clone, Debug)]
pub struct Latencies {
    pub(crate) counts: [u64; BUCKETS],
    sum: f64,
}

impl Latencies {
    pub(crate) fn add(&mut self, histogram: &Histogram) {
        add_each(
            &mut self.counts,
            &histogram.counts.each_ref().map(Counter::get),
        );
        self.sum += f64::from_bits(histogram.sum.get());
    }

    /// The number of packets.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The time that they took in all.
    pub fn sum_seconds(&self) -> f64 {
        self.sum
    }

    /// Each bucket's inclusive upper bound and own count. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        (0..).map(upper_bound).zip(self.counts)
    }

    /// A time within which at least `share` of the packets were done; `None` if
    /// there were none, or if it is beyond the last bound.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let wanted = (self.count() as f64 * share).max(1.0);
        let mut seen = 0;
        let (bound, _) = self.buckets().find(|(_, count)| {
            seen += count;
            seen as f64 >= wanted
        })?;
        bound
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            counts: [0; BUCKETS],
            sum: 0.0,
        }
    }
}

pub(crate) fn add_each(sums: &mut [u64], terms: &[u64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sigverify_base::nanos;

    #[test]
    fn each_bound_is_the_last_value_of_its_bucket() {
        for index in 0..BUCKETS - 1 {
            let bound = nanos(upper_bound(index).unwrap());
            assert_eq!((bucket(bound), bucket(bound + 1)), (index, index + 1));
        }
        assert_eq!((bucket(0), bucket(Nanos::MAX)), (0, BUCKETS - 1));
    }

    #[test]
    fn quantiles_are_bucket_bounds() {
        let (histogram, mut latencies) = (Histogram::default(), Latencies::default());
        assert_eq!(latencies.quantile(0.5), None);
        histogram.record(5_000, 98);
        histogram.record(100_000, 2);
        latencies.add(&histogram);
        assert_eq!(latencies.quantile(0.5), Some(Duration::from_micros(6)));
        assert_eq!(latencies.quantile(0.99), Some(Duration::from_micros(128)));
        assert!((latencies.sum_seconds() - 690e-6).abs() < 1e-12);
    }
}
