//! `sigverifyd gen`: synthetic traffic, to a file.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use sigverify_traffic::{Fate, Format, Generated, Generator, Profile, Signers, Sizes, Writer};
use sigverify_transaction::Version;

use super::output::{self, Recording, counted, delivered, note};
use super::progress::Progress;
use crate::config::count;
use crate::config::options::{choice_parser, format_parser};

const BATCH: usize = 16 * 1024;
/// A capture starts on 1 January 2026, so that a seed always gives the same file.
const START: Duration = Duration::from_secs(1_767_225_600);
/// 198.18.0.0/15 is reserved for benchmarks.
const FIRST_SENDER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const SENDER_PORT: u16 = 40_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many packets
    #[arg(long, short = 'n', value_name = "N", default_value = "10k", value_parser = count::parse::<u64>)]
    count: u64,

    /// Where to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write [default: by the file's extension, or else base64]
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,

    /// The same seed and options give the same file
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Leave out the first N packets, to get fresh traffic from the same signers
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = count::parse::<u64>)]
    skip: u64,

    #[command(flatten, next_help_heading = "Traffic")]
    traffic: TrafficArgs,

    #[command(flatten, next_help_heading = "Captures")]
    capture: CaptureArgs,
}

#[derive(clap::Args)]
struct TrafficArgs {
    /// How many keys sign, or `new` for keys that never sign twice
    #[arg(long, value_name = "N|new", value_parser = parse_signers, default_value = "198")]
    signers: Signers,

    /// How much the busiest signers dominate: a Zipf exponent, 0 for not at all
    #[arg(long, value_name = "EXPONENT", default_value_t = Signers::MAINNET_SKEW)]
    skew: f64,

    /// Bytes in a transaction, from 174 to 4096: `215`, `300-1232` or `mainnet`
    #[arg(long, value_name = "SIZE", value_parser = parse_sizes, default_value = "mainnet")]
    size: Sizes,

    /// Signatures on a transaction: `2` or `1-12` [default: one, and two on 3%]
    #[arg(long, value_name = "COUNT", value_parser = parse_range)]
    signatures: Option<RangeInclusive<usize>>,

    /// Formats, in equal shares; above 1232 bytes it is always v1
    /// [default: 85% v0, 14% legacy, 1% v1]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = choice_parser([Version::Legacy, Version::V0, Version::V1], version_name))]
    versions: Vec<Version>,

    /// The share of packets with a bad signature: `0.1` or `10%`
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value = "0")]
    forged: f64,

    /// The share that is cut short, too long or random
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value = "0")]
    malformed: f64,

    /// The share that copies a recent valid packet
    #[arg(long, value_name = "SHARE", value_parser = parse_share, default_value = "0")]
    repeated: f64,
}

#[derive(clap::Args)]
struct CaptureArgs {
    /// Packets a second, by their timestamps
    #[arg(long, value_name = "N", default_value = "100k", value_parser = count::parse::<NonZero<u32>>)]
    rate: NonZero<u32>,

    /// Source addresses, which take turns
    #[arg(long, value_name = "N", default_value = "16", value_parser = count::parse::<NonZero<u16>>)]
    senders: NonZero<u16>,

    /// The destination port
    #[arg(long, default_value_t = 9001)]
    port: u16,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let generator = Generator::new(&args.traffic.profile(args.seed))?;
    let end = args
        .skip
        .checked_add(args.count)
        .context("--skip and --count are too large")?;
    let path = output::file(args.output.as_deref());
    let extension = path.and_then(Path::extension).unwrap_or_default();
    ensure!(
        args.format.is_some() || extension != "gz" && extension != "zst",
        "gen does not compress; pipe its output through gzip or zstd"
    );
    let to_terminal = path.is_none() && io::stdout().is_terminal();
    ensure!(
        !to_terminal || matches!(args.format, None | Some(Format::Text(_))),
        "a capture is binary; name a file with --output, or pipe it"
    );
    let Recording {
        mut writer,
        format,
        name,
    } = output::recording(path, args.format)?;

    let mut fates = [0; Fate::ALL.len()];
    let progress = (!to_terminal).then(|| Progress::packets(Some(args.count)));
    let mut position = 0;
    let written = for_each_batch(&generator, args.skip..end, |batch| {
        for packet in batch {
            args.capture.write(&mut writer, position, &packet.bytes)?;
            fates[packet.fate as usize] += 1_u64;
            position += 1;
        }
        progress.iter().for_each(|progress| progress.set(position));
        Ok(())
    });
    drop(progress);

    if delivered(written.and_then(|()| writer.flush()), &name)? {
        let fates = Fate::ALL.map(|fate| format!("{} {}", fates[fate as usize], fate.label()));
        note(format_args!(
            "wrote {} to {name} as {}: {}",
            counted(args.count, "packet"),
            format.name(),
            fates.join(", ")
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes the next batch while `write` takes the last, so that signing never waits for the disk.
fn for_each_batch(
    generator: &Generator,
    indexes: Range<u64>,
    write: impl FnMut(Vec<Generated>) -> io::Result<()>,
) -> io::Result<()> {
    let (sender, batches) = mpsc::sync_channel(0);
    let end = indexes.end;
    let make = |start: u64| generator.batch(start..start.saturating_add(BATCH as u64).min(end));
    thread::scope(|scope| {
        scope.spawn(move || {
            indexes
                .step_by(BATCH)
                .try_for_each(|start| sender.send(make(start)))
        });
        batches.into_iter().try_for_each(write)
    })
}

impl TrafficArgs {
    fn profile(&self, seed: u64) -> Profile {
        Profile {
            seed,
            signers: match self.signers {
                Signers::Pool { count, .. } => Signers::Pool {
                    count,
                    skew: self.skew,
                },
                Signers::AlwaysNew => Signers::AlwaysNew,
            },
            sizes: self.size.clone(),
            signatures: self.signatures.clone(),
            versions: self.versions.clone(),
            forged: self.forged,
            malformed: self.malformed,
            repeated: self.repeated,
        }
    }
}

impl CaptureArgs {
    fn write(
        &self,
        writer: &mut Writer<impl Write>,
        position: u64,
        packet: &[u8],
    ) -> io::Result<()> {
        let time = START + Duration::from_secs(position) / self.rate.get();
        let sender = (position % u64::from(self.senders.get())) as u32;
        let source = SocketAddr::from((
            Ipv4Addr::from_bits(FIRST_SENDER.to_bits() + sender),
            SENDER_PORT,
        ));
        writer.write(
            time,
            source,
            (Ipv4Addr::LOCALHOST, self.port).into(),
            packet,
        )
    }
}

fn version_name(version: Version) -> &'static str {
    match version {
        Version::Legacy => "legacy",
        Version::V0 => "v0",
        Version::V1 => "v1",
    }
}

fn parse_signers(text: &str) -> Result<Signers, &'static str> {
    if text.eq_ignore_ascii_case("new") {
        return Ok(Signers::AlwaysNew);
    }
    let count = count::parse(text).map_err(|_| "expected a number such as 200 or 50k, or `new`")?;
    Ok(Signers::Pool { count, skew: 0.0 })
}

fn parse_sizes(text: &str) -> Result<Sizes, &'static str> {
    match &*text.to_ascii_lowercase() {
        "mainnet" => Ok(Sizes::Mainnet),
        _ => parse_range(text).map(Sizes::Uniform),
    }
}

fn parse_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let ends = text.split_once('-').or_else(|| text.split_once(".."));
    let (least, most) = ends.unwrap_or((text, text));
    match (least.trim().parse(), most.trim().parse()) {
        (Ok(least), Ok(most)) if least <= most => Ok(least..=most),
        _ => Err("expected a number, or a range LEAST-MOST"),
    }
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |number| (number, 100.0));
    let share = number
        .trim()
        .parse::<f64>()
        .map(|number| number / whole)
        .ok();
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("expected a share from 0 to 1, or a percentage such as 10%")
}
