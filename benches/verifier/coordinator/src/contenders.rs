//! Who takes part.

use std::process::Command;
use std::{env, fmt, io};

use sigverify_ed25519::Backend;

/// How the contender's binary was compiled; see the `build` script.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Build {
    Ordinary,
    Native,
    /// Native too, but from the package `others`.
    Others,
}

impl Build {
    fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary",
            Self::Native => "native",
            Self::Others => "others",
        }
    }

    /// `arguments` are a verifier's name and perhaps its cache's bytes, with a space between them.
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

/// A peer's ordinary build and its native one, of which the faster counts.
pub fn both_builds(name: &str) -> Vec<Contender> {
    vec![Build::Ordinary.of(name), Build::Native.of(name)]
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
        self.is_any(&["avx", "portable", "ed25519-simd-cached"])
    }

    /// Whether it verifies several signatures at once, which makes it several times faster.
    pub fn has_lanes(&self) -> bool {
        self.is_any(&["avx", "ed25519-simd", "commonware-batch"])
    }

    pub fn command(&self) -> io::Result<Command> {
        let file = format!("contender-{}", self.build.name());
        let mut command = Command::new(env::current_exe()?.with_file_name(file));
        command.args(self.arguments.split(' '));
        Ok(command)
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
