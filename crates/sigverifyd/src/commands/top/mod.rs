//! The `top` command: a live view of a daemon's `/status` and `/sources`.
//!
//! Two readings make a [`window::Window`], and that fills the [`panels`], which go to the
//! [`screen`] or out as plain text.

mod figures;
mod live;
mod panels;
mod screen;
mod senders;
mod table;
mod watch;
mod window;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use anyhow::ensure;

use crate::commands::output::{delivered, note};
use crate::commands::remote::scraper::Scraper;
use panels::{Detail, Panels};
use watch::{Reading, Watch, gain_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The daemon's metrics address, or the page's whole http:// URL
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9464")]
    metrics: String,

    /// The time between readings, which rates and percentiles are taken over
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,

    /// Print one report as plain text, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

fn parse_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let range = Duration::from_millis(100)..=Duration::from_secs(3600);
    ensure!(range.contains(&interval), "it must be from 100ms to 1h");
    Ok(interval)
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let scraper = Scraper::new(&args.metrics)?;
    let can_draw = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|t| t != "dumb");
    if can_draw && !args.once {
        live::show(scraper, args.interval)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut watch = Watch::new(scraper.name());
    watch.update(Reading::take(&scraper));
    if watch.window().is_some() {
        thread::sleep(args.interval);
        watch.update(Reading::take(&scraper));
    }
    if let Some(window) = watch.window() {
        let panels = Panels::new(&window, &watch.senders, Detail::ALL);
        let report = format!("{}\n{}\n{panels}", watch.headline(), gain_line(window.now));
        delivered(io::stdout().write_all(report.as_bytes()), "standard output")?;
    }
    Ok(match watch.trouble() {
        Some(trouble) => {
            note(format_args!("{trouble}"));
            ExitCode::FAILURE
        }
        None => ExitCode::SUCCESS,
    })
}
