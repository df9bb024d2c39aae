//! `contender VERIFIER [SETTING...]` answers requests on standard input until it closes.
//! `contender ifma-rate` prints the core's IFMA instructions a nanosecond.
//! `contender comb SHAPE` prints the bytes, additions and columns of a comb.

#[cfg(feature = "instruments")]
mod combs;
#[cfg(target_feature = "avx512ifma")]
mod ifma;
mod verifiers;

use std::env;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .as_slice()
    {
        #[cfg(target_feature = "avx512ifma")]
        ["ifma-rate"] => println!("{}", ifma::issue_rate()),
        #[cfg(feature = "instruments")]
        ["comb", shape] => println!("{}", combs::describe(shape)?),
        [name, settings @ ..] => contender::serve(verifiers::by_name(name, settings)?)?,
        [] => bail!("usage: contender VERIFIER [SETTING...]"),
    }
    Ok(())
}
