//! The demo's tables.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanCount;
use sigverify_pipeline::{Outcome, Stage};
use sigverify_runtime::Daemon;
use sigverify_traffic::Generated;

use super::Args;
use super::trial::expected;

pub(crate) fn report(
    out: &mut impl Write,
    daemon: &Daemon,
    packets: &[Generated],
    elapsed: Duration,
    args: &Args,
) -> io::Result<()> {
    let (spec, totals) = (daemon.spec(), daemon.monitor().totals());
    let number = |count: u64| HumanCount(count).to_string();
    writeln!(
        out,
        "backend {}, io {}, rule {}",
        spec.backend.name(),
        daemon.monitor().io(),
        spec.rule.name()
    )?;
    writeln!(out, "threads {}", spec.layout)?;
    writeln!(
        out,
        "{} mainnet-like packets over {} in {:.2} s",
        number(args.count),
        if args.quic { "QUIC" } else { "UDP" },
        elapsed.as_secs_f64()
    )?;

    writeln!(
        out,
        "\n{:<14}{:>12}{:>12}",
        "outcome", "expected", "counted"
    )?;
    for outcome in Outcome::ALL {
        let (expected, counted) = (number(expected(packets, outcome)), number(totals[outcome]));
        writeln!(out, "{:<14}{expected:>12}{counted:>12}", outcome.label())?;
    }

    writeln!(
        out,
        "\n{:<14}{:>12}{:>12}{:>12}{:>12}",
        "stage", "packets", "TPS", "p50 ≤", "p99 ≤"
    )?;
    for stage in Stage::ALL {
        let latencies = totals.stage(stage);
        let tps = number((latencies.count() as f64 / elapsed.as_secs_f64()) as u64);
        let [p50, p99] = [0.5, 0.99].map(|share| match latencies.quantile(share) {
            Some(bound) => format!("{} µs", number(bound.as_micros() as u64)),
            None => "-".into(),
        });
        let packets = number(latencies.count());
        writeln!(
            out,
            "{:<14}{packets:>12}{tps:>12}{p50:>12}{p99:>12}",
            stage.label()
        )?;
    }
    writeln!(
        out,
        "\nThe sender and the receiver shared these CPUs with the daemon."
    )?;
    if args.rate.is_none() {
        writeln!(
            out,
            "At full load packets queue; `demo --rate 5000 --count 20000` shows the latency without that."
        )?;
    }
    writeln!(out)
}
