//! The results for a reader, on standard error.

use std::io::{self, Write, stderr};

use crate::comparison::Row;
use crate::profile::Profile;
use crate::sweeps::Point;

pub fn heading(name: &str, description: &str) -> io::Result<()> {
    writeln!(stderr(), "\n{name}: {description}")
}

pub fn point(point: &Point) -> io::Result<()> {
    let (series, x, rate, [low, high]) = (&point.series, point.x, point.per_second, point.spread);
    let details = point.details.iter();
    let details: String = details
        .map(|(name, value)| format!(" {name}={value}"))
        .collect();
    writeln!(
        stderr(),
        "  {series:38}{x:8}{rate:10} a second ({low} to {high}){details}"
    )
}

pub fn row(row: &Row) -> io::Result<()> {
    let [low, high] = row.spread;
    let outcome = match row.target {
        None => String::new(),
        Some(target) if row.ratio >= target => format!("  reaches {target}"),
        Some(target) if high >= target => format!("  below {target}, within the spread"),
        Some(target) => format!("  MISSES {target}"),
    };
    writeln!(
        stderr(),
        "  {:30}{:6.2}x ({low:.2} to {high:.2}) {:7.2} us against {:6.2}{outcome}",
        label(&row.name),
        row.ratio,
        row.microseconds,
        row.baseline_microseconds,
    )
}

pub fn not_measured(name: &str, reason: &str) -> io::Result<()> {
    writeln!(stderr(), "  {:30}not measured: {reason}", label(name))
}

pub fn profile(profile: &Profile) -> io::Result<()> {
    let mut out = stderr();
    let time = format!("{} us", profile.backend);
    write!(out, "  {:12}{time:>12}{:>14}", "a signature", "avx512 IFMA")?;
    if let Some(rate) = profile.ifma_per_nanosecond {
        write!(out, "  of the limit, {rate:.2} a nanosecond")?;
    }
    for cost in &profile.phases {
        let (phase, time, ifma) = (&cost.phase, cost.microseconds, cost.avx512_ifma);
        write!(out, "\n  {phase:12}{time:12.3}{ifma:14.0}")?;
        if let Some(share) = cost.share_of_ifma_limit {
            write!(out, "{:13.0}%", 100.0 * share)?;
        }
    }
    writeln!(out)
}

fn label(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, label)| label)
}
