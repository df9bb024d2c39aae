//! Man pages and shell completions, made from the definitions behind `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::commands::output::delivered;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write the man pages, one for each command
    Man {
        /// The folder to put them in, such as ~/.local/share/man/man1
        #[arg(value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    pub(crate) fn run(self, mut cli: clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Man { folder } => {
                let mut cli = cli.disable_help_subcommand(true);
                cli.build();
                fs::create_dir_all(&folder)
                    .and_then(|()| write_pages(&cli, &folder))
                    .with_context(|| format!("cannot write the man pages in {folder:?}"))?;
            }
            Self::Completions { shell } => {
                // The script goes to memory first, because the generator would panic on a closed
                // pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut cli, env!("CARGO_BIN_NAME"), &mut script);
                delivered(io::stdout().write_all(&script), "standard output")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    Man::new(command.clone())
        .title(name.to_uppercase())
        // The date is a space, since an empty one would be left out, and the fields after it would
        // move up.
        .date(" ")
        .source(concat!("sigverifyd ", env!("CARGO_PKG_VERSION")))
        .manual("sigverifyd manual")
        .generate_to(folder)?;
    command
        .get_subcommands()
        .try_for_each(|command| write_pages(command, folder))
}
