//! Who takes part.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fmt, io};

use anyhow::{Context, Result, ensure};
use sigverify_ed25519::Backend;

/// How the contender's binary was compiled; see the `build` script.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Build {
    Ordinary,
    Native,
    Instruments,
    /// Native too, but from the package `others`.
    Others,
}

impl Build {
    fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary",
            Self::Native => "native",
            Self::Instruments => "instruments",
            Self::Others => "others",
        }
    }

    fn path(self) -> io::Result<PathBuf> {
        Ok(env::current_exe()?.with_file_name(format!("contender-{}", self.name())))
    }

    /// `build --quick` leaves out the instruments and the other peers.
    pub fn exists(self) -> bool {
        self.path().is_ok_and(|path| path.exists())
    }

    /// `arguments` are a verifier's name and any settings, with spaces between them.
    pub fn of(self, arguments: impl Into<String>) -> Contender {
        Contender {
            arguments: arguments.into(),
            build: self,
        }
    }
}

/// One verifier in one build.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contender {
    arguments: String,
    build: Build,
}

/// Our verifier as users get it.
pub fn ours() -> Contender {
    Build::Ordinary.of(Backend::best().name())
}

/// ed25519-simd without its cache and with it, if this CPU can run it.
pub fn simd() -> Vec<Contender> {
    let both = ["ed25519-simd", "ed25519-simd-cached"].map(|name| Build::Native.of(name));
    Backend::avx512().map_or(Vec::new(), |_| both.into())
}

impl Contender {
    fn is_any(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|name| self.arguments.starts_with(name))
    }

    /// Whether warming it up would change anything.
    pub fn may_cache(&self) -> bool {
        self.is_any(&["avx", "portable", "model", "ed25519-simd-cached"])
    }

    /// Whether it verifies several signatures at once, which makes it several times faster.
    pub fn has_lanes(&self) -> bool {
        self.is_any(&["avx", "ed25519-simd", "commonware-batch"])
    }

    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(self.build.path()?);
        command.args(self.arguments.split(' '));
        Ok(command)
    }

    /// Runs one of the binary's queries, which prints numbers.
    pub fn query<const N: usize>(&self) -> Result<[f64; N]> {
        let output = self.command()?.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| self.missing())?;
        ensure!(output.status.success(), "{self} failed");
        let words = str::from_utf8(&output.stdout)?.split_whitespace();
        let numbers: Vec<f64> = words.map(str::parse).collect::<Result<_, _>>()?;
        numbers.first_chunk().copied().context("a short answer")
    }

    pub fn missing(&self) -> String {
        format!("cannot start {self}; run benches/verifier/build")
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let build = match self.build {
            Build::Others => Build::Native,
            build => build,
        };
        write!(formatter, "{} ({})", self.arguments, build.name())
    }
}
