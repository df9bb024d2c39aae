//! Numbers in at most seven columns.

const UNKNOWN: &str = "-";

/// Three significant digits, for a value from 1 to 999.
fn digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// Takes the first of `units`, each a thousand times the last, that fits.
fn scaled(mut value: f64, units: &[&str]) -> String {
    for unit in units {
        if value < 999.5 {
            return digits(value) + unit;
        }
        value /= 1000.0;
    }
    "over".into()
}

pub(crate) fn count(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => UNKNOWN.into(),
        // A trickle must not look like nothing.
        Some(value) if 0.0 < value && value < 1.0 => "<1".into(),
        Some(value) if value < 9999.5 => format!("{value:.0}"),
        Some(value) => scaled(value / 1000.0, &["k", "M", "G", "T", "P"]),
    }
}

pub(crate) fn time(seconds: Option<f64>) -> String {
    seconds.map_or(UNKNOWN.into(), |seconds| {
        scaled(seconds.max(0.0) * 1e6, &[" µs", " ms", " s"])
    })
}

pub(crate) fn percent(share: Option<f64>) -> String {
    share.map_or(UNKNOWN.into(), |share| {
        format!("{:.0}%", 100.0 * share.clamp(0.0, 1.0))
    })
}

/// A percentage with enough decimals for the smallest stake that counts.
pub(crate) fn small_percent(share: Option<f64>) -> String {
    share.map_or(UNKNOWN.into(), |share| {
        match 100.0 * share.clamp(0.0, 1.0) {
            percent if percent < 1.0 => format!("{percent:.3}%"),
            percent => digits(percent) + "%",
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_round_into_the_next_unit() {
        let counts = [0.0, 0.2, 9999.4, 9999.6, 99_960.0, 999_600.0, 1e30].map(count);
        assert_eq!(
            counts,
            ["0", "<1", "9999", "10.0k", "100k", "1.00M", "over"]
        );
        let times = [5e-7, 0.000_999_6, 0.0123, f64::INFINITY].map(|value| time(Some(value)));
        assert_eq!(times, ["0.50 µs", "1.00 ms", "12.3 ms", "over"]);
    }
}
