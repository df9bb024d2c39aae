//! What happened between two readings.

use crate::commands::remote::scrape::Scrape;

pub struct Window<'a> {
    pub now: &'a Scrape,
    /// How much each counter rose. It is empty until there are two readings.
    pub increase: &'a Scrape,
}

impl Window<'_> {
    /// Goes by the daemon's own clock, so a slow answer doesn't distort it.
    pub fn rate(&self, increase: f64) -> Option<f64> {
        ratio(increase, self.increase.sum("uptime_seconds"))
    }

    pub fn stage_rate(&self, stage: &str) -> Option<f64> {
        self.rate(self.increase.by("stage_packets_total", "stage").of(stage))
    }

    /// In seconds, interpolated within its bucket as Prometheus does. It is
    /// infinite beyond the last bound, and `None` if no packet left the stage.
    pub fn latency(&self, stage: &str, quantile: f64) -> Option<f64> {
        let buckets =
            (self.increase).by_where("stage_latency_seconds_bucket", "le", &[("stage", stage)]);
        let parse = |(bound, count): (&str, f64)| Some((bound.parse::<f64>().ok()?, count));
        let mut buckets = Vec::from_iter(buckets.0.into_iter().filter_map(parse));
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let rank = quantile * buckets.last().filter(|(_, all)| *all > 0.0)?.1;
        let (mut floor, mut below) = (0.0, 0.0);
        for (bound, count) in buckets {
            if count >= rank {
                return Some(floor + (bound - floor) * (rank - below) / (count - below));
            }
            (floor, below) = (bound, count);
        }
        None
    }
}

pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(uptime: u32, counts: [u32; 3]) -> Scrape {
        let mut text = format!("sigverify_uptime_seconds {uptime}\n");
        for (bound, count) in ["2.0", "10.0", "+Inf"].into_iter().zip(counts) {
            let labels = format!("le=\"{bound}\",stage=\"total\"");
            text += &format!("sigverify_stage_latency_seconds_bucket{{{labels}}} {count}\n");
        }
        Scrape::parse(&text).unwrap()
    }

    #[test]
    fn percentiles_are_of_the_window_alone() {
        let now = &page(3, [1040, 1080, 1100]);
        let increase = &now.since(&page(1, [1000; 3]));
        let window = Window { now, increase };
        assert_eq!(window.rate(100.0), Some(50.0));
        assert_eq!(window.latency("total", 0.2), Some(1.0));
        assert_eq!(window.latency("total", 0.5), Some(4.0));
        assert_eq!(window.latency("total", 0.99), Some(f64::INFINITY));
        assert_eq!(window.latency("verify", 0.5), None);
        let increase = &now.since(now);
        assert_eq!(Window { now, increase }.latency("total", 0.5), None);
    }
}
