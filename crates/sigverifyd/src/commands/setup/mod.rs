//! `sigverifyd setup`: writes the daemon's configuration and the guard's flags for a running
//! validator.
//!
//! On one host it writes both files. With two, each host gets the file that it uses.

mod args;
mod cpus;
mod daemon_config;
mod files;
mod guard_flags;
mod overrides;
mod validator;

use std::io::{self, Write};
use std::process::ExitCode;

use super::output::{delivered, note};
pub(crate) use args::Args;
use files::NewFile;
use validator::Validator;

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.check_addresses()?;
    let validator = Validator::find(args)?;
    let (mut files, mut units) = (Vec::new(), Vec::new());
    if args.runs_daemon() {
        let copy = validator
            .overrides
            .as_ref()
            .and_then(|overrides| overrides.copy.clone());
        files.extend(copy.map(|text| NewFile {
            path: args.overrides_copy(),
            text,
            has_settings: |_| false,
            is_secret: false,
        }));
        files.push(NewFile {
            is_secret: daemon_config::may_hold_token(&validator.rpc_url),
            path: args.config_file(),
            text: daemon_config::text(args, &validator)?,
            has_settings: daemon_config::has_settings,
        });
        units.push("sigverifyd");
    }
    if let Some(ledger) = &args.ledger {
        files.push(NewFile {
            path: args.config_dir.join("guard.env"),
            text: guard_flags::text(args, ledger, &validator)?,
            has_settings: guard_flags::has_settings,
            is_secret: false,
        });
        units.push("sigverifyd-guard");
    }

    let output = if args.print {
        let shown = |file: &NewFile| format!("# {:?}\n{}", file.path, file.text);
        files.iter().map(shown).collect::<Vec<_>>().join("\n")
    } else {
        let [tpu, forwards] = validator.addresses;
        format!(
            "validator {}: TPU {tpu}, forwards {forwards}\n{}\n{}",
            validator.identity,
            files::write(&files, args.replace)?,
            next_steps(args, &validator, &units.join(" "))
        )
    };
    delivered(io::stdout().write_all(output.as_bytes()), "standard output")?;
    Ok(ExitCode::SUCCESS)
}

fn next_steps(args: &Args, validator: &Validator, units: &str) -> String {
    let mut text = String::from("Next:\n");
    if args.runs_daemon() && !args.is_one_host() {
        let [tpu, forwards] = args.daemon_ports();
        text = format!("Allow UDP to ports {tpu} and {forwards} in this host's firewall. Then:\n");
    }
    text += &format!("  sudo systemctl enable --now {units}    # or restart, if running\n");
    if args.runs_daemon() {
        if args.advertise.is_some() {
            text += "Set up and start the guard on the validator's host. Then, here:\n";
        }
        // `check --live` takes the RPC node for the validator, unless `--validator` names another.
        let flag = if args.rpc.is_some() && (args.validator.is_some() || args.ledger.is_some()) {
            format!(" --validator {}", validator.identity)
        } else {
            String::new()
        };
        let config = args.config_file();
        text += &format!("  sudo sigverifyd check --live --config {config:?}{flag}\n");
    }
    text
}

fn warn(text: impl std::fmt::Display) {
    note(format_args!("warning: {text}"));
}
