//! Choices that several commands and the configuration file share.

use anyhow::Context;
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};
use sigverify_ed25519::{Backend, Rule};
use sigverify_traffic::Format;

/// Which verifier backend to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BackendChoice {
    /// The fastest one that this CPU can run.
    #[default]
    Auto,
    /// Eight signatures at a time; needs AVX-512 IFMA.
    Avx512,
    /// Four signatures at a time; needs AVX2, FMA and BMI2.
    Avx2,
    /// Any CPU.
    Portable,
}

impl BackendChoice {
    pub(crate) fn resolve(self) -> anyhow::Result<Backend> {
        match self {
            Self::Auto => Ok(Backend::best()),
            Self::Portable => Ok(Backend::portable()),
            Self::Avx2 => Backend::avx2().context(
                "the backend avx2 needs a CPU with AVX2, FMA and BMI2 (AMD Zen, Intel Haswell or \
                 later), and this one lacks them; choose the backend auto or portable",
            ),
            Self::Avx512 => Backend::avx512().context(
                "the backend avx512 needs a CPU with AVX-512 IFMA (AMD Zen 4, Intel Ice Lake or \
                 later), and this one lacks it; choose the backend auto or portable",
            ),
        }
    }
}

/// Which signature rule to apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RuleChoice {
    /// What validators apply today.
    #[default]
    Strict,
    /// The cofactored rule of SIMD-0376, which is proposed but not active.
    Simd0376,
}

impl From<RuleChoice> for Rule {
    fn from(choice: RuleChoice) -> Self {
        match choice {
            RuleChoice::Strict => Self::Strict,
            RuleChoice::Simd0376 => Self::Simd0376,
        }
    }
}

/// Lets every flag of `command` and its subcommands take its named values in any case.
pub(crate) fn ignoring_case(command: clap::Command) -> clap::Command {
    let ignore = |arg: clap::Arg| {
        let takes_values = arg.get_action().takes_values();
        arg.ignore_case(takes_values)
    };
    command.mut_args(ignore).mut_subcommands(ignoring_case)
}

/// For a `--format` flag.
pub(crate) fn format_parser() -> impl TypedValueParser<Value = Format> {
    choice_parser(Format::ALL, Format::name)
}

/// For a flag that takes one of `choices`, by name.
pub(crate) fn choice_parser<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(name)).try_map(move |given| {
        let chosen = choices
            .into_iter()
            .find(|&choice| name(choice).eq_ignore_ascii_case(&given));
        chosen.ok_or("unknown choice")
    })
}
