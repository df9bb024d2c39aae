//! The verifier's tables.

use super::Section;
use crate::markdown::table;
use crate::numbers::{figure, whole};
use crate::results::{BACKENDS, Record, Results};

const WORKLOADS: [(&str, &str); 11] = [
    ("hot-256", "256 hot keys"),
    ("hot-4096", "4,096 hot keys"),
    ("hot-256-long", "256 hot keys, 1,024-byte messages"),
    ("mixed", "Three quarters hot, the rest new"),
    ("new", "Every key new"),
    ("forged", "Every key new, every signature forged"),
    ("thrice", "Every key signs three times"),
    ("admitted", "Every key signs six times"),
    ("ground", "Forgeries with a ground hash"),
    (
        "ground-eighth",
        "Forgeries, every eighth with a ground hash",
    ),
    ("mainnet", "Mainnet's signers and sizes"),
];

/// A peer's name and version.
fn peer(results: &Results, name: &str) -> String {
    let version = (results.part("verifier")).map(|part| part.get("versions").text(name));
    format!("{name} {}", version.unwrap_or_default())
}

/// A ratio with its spread, or nothing if it was not measured.
fn cell(results: &Results, workload: &str, comparison: &str) -> String {
    let row = results.row(&format!("verifier/{workload}/{comparison}"));
    row.map(Record::ratio).unwrap_or_default()
}

pub fn simd(results: &Results) -> Option<Section> {
    let rows = WORKLOADS.into_iter().filter_map(|(workload, name)| {
        let row = results.verifier(workload, "vs-ed25519-simd")?;
        let [ours, theirs] = ["microseconds", "baseline_microseconds"].map(|key| row.figure(key));
        Some([name.to_owned(), ours, theirs, row.ratio()])
    });
    let simd = peer(results, "ed25519-simd");
    table(&format!("Workload | Ours, µs | {simd}, µs | Ratio"), rows).map(Section::text)
}

pub fn peers(results: &Results) -> Option<Section> {
    let rows = WORKLOADS.into_iter().filter_map(|(workload, name)| {
        let portable = results.row(&format!("verifier/{workload}/portable-vs-ed25519-dalek"))?;
        let best = results.verifier(workload, "vs-ed25519-dalek")?;
        Some([
            name.to_owned(),
            best.figure("microseconds"),
            best.ratio(),
            results.verifier(workload, "vs-solana-ed25519")?.ratio(),
            portable.figure("microseconds"),
            cell(results, workload, "portable-vs-ed25519-dalek"),
            cell(results, workload, "portable-vs-solana-ed25519"),
        ])
    });
    let (dalek, solana) = (
        peer(results, "ed25519-dalek"),
        peer(results, "solana-ed25519"),
    );
    let heading = format!(
        "Workload | {}, µs | × {dalek} | × {solana} | Portable, µs | × ed25519-dalek | × solana-ed25519",
        results.backend()
    );
    table(&heading, rows).map(Section::text)
}

pub fn builds(results: &Results) -> Option<Section> {
    let mut rows = Vec::new();
    for (backend, label) in BACKENDS {
        for (workload, name) in WORKLOADS {
            let [native, rule] = ["ordinary-vs-native", "simd0376-vs-strict"]
                .map(|comparison| cell(results, workload, &format!("{backend}-{comparison}")));
            if !native.is_empty() {
                rows.push([label.to_owned(), name.to_owned(), native, rule]);
            }
        }
    }
    let heading = "Backend | Workload | Ordinary build, × native | `simd0376`, × `strict`";
    table(heading, rows).map(Section::text)
}

fn phase_name(phase: &str) -> &str {
    match phase {
        "Sort" => "Byte checks, cache and grouping",
        "Hash" => "SHA-512 and reduction",
        "Decompress" => "Two square roots",
        "Halve" => "Half-size scalars",
        "PairTable" => "The joint table",
        "Recode" => "Scalars to lookups",
        "Multiply" => "Additions and doublings",
        "Compare" => "Comparison with R",
        "Learn" => "Counting keys",
        "Total" => "All, without the clock",
        other => other,
    }
}

pub fn phases(results: &Results) -> Option<Section> {
    let mut profiles = results.part("verifier")?.list("profiles");
    let (hot, new) = (profiles.next()?, profiles.next()?);
    let cells = |profile: Record, phase| {
        let cost = profile
            .list("phases")
            .find(|cost| cost.text("phase") == phase);
        cost.map_or_else(Default::default, |cost| {
            let (ifma, share) = (
                cost.number("avx512_ifma"),
                cost.number("share_of_ifma_limit"),
            );
            let ifma = match (ifma >= 1.0, share.is_finite()) {
                (false, _) => String::new(),
                (true, false) => whole(ifma),
                (true, true) => format!("{ifma:.0} ({:.0}%)", 100.0 * share),
            };
            [format!("{:.2}", cost.number("microseconds")), ifma]
        })
    };
    // A new key goes through every phase.
    let rows = new.list("phases").map(|cost| {
        let phase = cost.text("phase");
        let ([a, b], [c, d]) = (cells(hot, phase), cells(new, phase));
        [phase_name(phase).to_owned(), a, b, c, d]
    });
    let rate = hot.number("ifma_per_nanosecond");
    if rate.is_nan() {
        let times = rows.map(|[phase, hot, _, new, _]| [phase, hot, new]);
        return table("Phase | Hot key, µs | New key, µs", times).map(Section::text);
    }
    let text = table("Phase | Hot key, µs | IFMA | New key, µs | IFMA", rows)?;
    Some(Section::text(format!(
        "{text}\n\nThe measured core's issue rate is {} IFMA a nanosecond.",
        figure(rate)
    )))
}

pub fn one_call(results: &Results) -> Option<Section> {
    let rows = BACKENDS.into_iter().filter_map(|(backend, name)| {
        let row = |label| results.row(&format!("verifier/one-call/{backend}-{label}"));
        let (usual, first) = (row("vs-solana-ed25519")?, row("first-call")?);
        Some([
            name.to_owned(),
            usual.figure("microseconds"),
            usual.ratio(),
            first.figure("microseconds"),
        ])
    });
    let heading =
        "`verify`, with no `Verifier` | µs | Against solana-ed25519 | A process's first call, µs";
    table(heading, rows).map(Section::text)
}

pub fn single(results: &Results) -> Option<Section> {
    let (ours, peer) = (|name: &str| name.to_owned(), |name| peer(results, name));
    let verifiers = [
        ("ours", ours("Ours"), "strict"),
        ("ours-avx2", ours("Ours, AVX2"), "strict"),
        ("ours-portable", ours("Ours, portable"), "strict"),
        ("ed25519-simd", peer("ed25519-simd"), "strict"),
        ("ed25519-dalek", peer("ed25519-dalek"), "strict"),
        ("solana-ed25519", peer("solana-ed25519"), "strict"),
        (
            "solana-ed25519-simd0376",
            peer("solana-ed25519"),
            "SIMD-0376",
        ),
        (
            "commonware",
            peer("commonware-cryptography-curve25519"),
            "ZIP 215",
        ),
        ("aws-lc", peer("aws-lc-rs"), "its own"),
    ];
    let points = results.sweep("single")?;
    let cell = |workload: &str, series: &str| {
        let point = results.point("single", &format!("{workload}/{series}"), 1.0)?;
        let rate = point.number("per_second");
        let mut rivals = points
            .iter()
            .filter(|other| other.text("series").starts_with(workload));
        let beaten = rivals.any(|other| other.number("per_second") > rate);
        let emphasis = if beaten { "" } else { "**" };
        let [slow, fast] = point.spread().map(|rate| figure(1e6 / rate));
        Some(format!(
            "{emphasis}{}{emphasis} ({fast} to {slow})",
            figure(1e6 / rate)
        ))
    };
    let rows = verifiers.into_iter().filter_map(|(series, name, rule)| {
        Some([
            name,
            rule.to_owned(),
            cell("hot-256", series)?,
            cell("new", series)?,
        ])
    });
    table(
        "One signature a call | Rule | Hot key, µs | New key, µs",
        rows,
    )
    .map(Section::text)
}
