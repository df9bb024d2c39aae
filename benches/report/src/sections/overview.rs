//! What draws on several parts.

use super::Section;
use crate::markdown::table;
use crate::numbers::{figure, whole};
use crate::results::{Record, Results};

pub fn headline(results: &Results) -> Option<Section> {
    let verifier =
        |peer| ["hot-256", "new", "mainnet"].map(|workload| results.verifier(workload, peer));
    let udp = ["daemon/small-hot", "daemon/small-new"].map(|name| results.row(name));
    let rows = [
        (
            "The verifier, against ed25519-simd",
            verifier("vs-ed25519-simd"),
        ),
        (
            "The verifier, against ed25519-dalek (Agave 4.2)",
            verifier("vs-ed25519-dalek"),
        ),
        (
            "The verifier, against solana-ed25519 0.3.0",
            verifier("vs-solana-ed25519"),
        ),
        (
            "The whole daemon over UDP, against Agave 4.2's verify stage alone",
            [udp[0], udp[1], None],
        ),
        (
            "The whole daemon over UDP, against solana-ed25519 alone",
            [udp[0], udp[1], None].map(|row| row?.child("vs_solana_ed25519")),
        ),
        (
            "The daemon with QUIC in, against Agave 4.2's server and verify stage",
            [results.row("quic/in"), None, None],
        ),
    ];
    let cell = |row: Record| {
        let verified = 1e6 / row.number("microseconds");
        let rate = Some(verified).filter(|rate| rate.is_finite());
        let rate = figure(rate.unwrap_or(row.number("per_second")));
        format!("**{}×**, {rate} a second", row.figure("ratio"))
    };
    let rows = Vec::from_iter(rows.into_iter().filter_map(|(name, [hot, new, mainnet])| {
        let [new, mainnet] = [new, mainnet].map(|row| row.map(cell).unwrap_or_default());
        Some([name.to_owned(), cell(hot?), new, mainnet])
    }));
    let cpu = |part| Some(cpu_name(results.part(part)?.text("cpu")));
    let mut cpus = Vec::from_iter(["verifier", "daemon", "quic"].into_iter().filter_map(cpu));
    cpus.dedup();
    let (cpus, backend) = (cpus.join(" or "), results.backend());
    let heading =
        format!("One core of {cpus}, {backend} backend | Frequent signers | Every signer new");
    let table = if rows.iter().all(|[.., mainnet]| mainnet.is_empty()) {
        table(
            &heading,
            rows.into_iter().map(|[name, hot, new, _]| [name, hot, new]),
        )?
    } else {
        table(&format!("{heading} | Mainnet's signers and sizes"), rows)?
    };
    Some(Section::text(table))
}

/// A virtual machine gives its CPU's model only as numbers.
fn cpu_name(cpu: &str) -> &str {
    match cpu.rsplit_once(" (") {
        Some((_, "family 25, model 17)")) => "a Zen 4 EPYC",
        Some((_, "family 25, model 1)")) => "a Zen 3 EPYC",
        Some((_, "family 6, model 106)")) => "an Ice Lake Xeon",
        Some((_, "family 6, model 85)")) => "a Skylake-class Xeon",
        _ => cpu,
    }
}

pub fn machine(results: &Results) -> Option<Section> {
    let row = |(name, part): (&str, Record)| {
        let versions = part.get("versions");
        Some([
            format!("`{name}`"),
            format!("{} × {}", part.number("cpus"), part.text("cpu")),
            results.backend().to_owned(),
            versions.text("kernel").split('-').next()?.to_owned(),
            versions.text("rustc").split(' ').nth(1)?.to_owned(),
            format!("`{}`", part.text("commit")),
            part.text("date").split('T').next()?.to_owned(),
        ])
    };
    let rows = results.parts().filter_map(row);
    table("Part | CPUs | Backend | Linux | Rust | Commit | Date", rows).map(Section::text)
}

/// What Eclipse Labs published: the hardware, its threads at work or cores, and the rate.
const ECLIPSE: [(&str, f64, f64); 3] = [
    (
        "One thread of a Ryzen 9950X; hot keys, 1 KiB messages",
        1.0,
        320e3,
    ),
    ("The 16 cores of a Ryzen 9950X", 16.0, 3.7e6),
    ("The 64 cores of an EPYC 9575F", 64.0, 9.0e6),
];

pub fn eclipse(results: &Results) -> Option<Section> {
    let row = |whose: &str, (what, cores, rate): (&str, f64, f64)| {
        [
            whose.to_owned(),
            what.to_owned(),
            figure(rate),
            figure(rate / cores),
        ]
    };
    let mut rows = ECLIPSE.map(|theirs| row("Eclipse Labs'", theirs)).to_vec();
    let long = results.verifier("hot-256-long", "vs-ed25519-dalek")?;
    let what = "One thread of the machine above; hot keys, 1 KiB messages";
    rows.push(row("Ours", (what, 1.0, 1e6 / long.number("microseconds"))));
    if let Some(sustained) = results.verifier("hot-256", "sustained-vs-short") {
        let cpus = results.part("verifier")?.number("cpus");
        let what = format!(
            "Its {} CPUs, sustained; hot keys, 110-byte messages",
            whole(cpus)
        );
        rows.push(row(
            "Ours",
            (&what, cpus, 1e6 / sustained.number("microseconds")),
        ));
    }
    let mut text = table("Whose | Measured on | A second | For each core", rows)?;
    text += "\n\nThey report a median latency of 0.11 ms.";
    if let Some(call) = results.point("latency", "hot-256/ours", 64.0) {
        let millis = figure(call.number("p50_us") / 1e3);
        text += &format!(" Our verifier's median for a batch of 64 with hot keys is {millis} ms.");
    }
    Some(Section::text(text))
}
