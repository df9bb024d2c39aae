//! Times pinned threads that verify side by side.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use anyhow::{Context, Result, ensure};
use sigverify_ed25519::{Backend, Config, Verifier};

use super::workload::{Signatures, Traffic};

pub(crate) const PASSES: usize = 3;
const BATCH: usize = 64;
/// Enough to start a thread, even on a slow machine.
const START_UP: Duration = Duration::from_micros(500);

#[derive(Debug)]
pub(crate) struct WrongVerdict;

impl fmt::Display for WrongVerdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            "the verifier gave a wrong verdict; don't use this backend on this machine, \
             and please report it with the CPU's model",
        )
    }
}

impl Error for WrongVerdict {}

/// How long it takes until a thread on each of `cpus` has verified all of the
/// traffic. Each pass has new verifiers, so none sees a signature twice.
pub(crate) fn median_pass(backend: Backend, traffic: &Traffic, cpus: &[usize]) -> Result<Duration> {
    let warm_up = Signatures::of(&traffic.warm_up)?;
    let timed = Signatures::of(&traffic.timed)?;
    let mut times = [Duration::ZERO; PASSES];
    for time in &mut times {
        let verifiers = on_each(cpus, vec![backend; cpus.len()], |backend| {
            let mut verifier = Verifier::new(Config::default().with_backend(backend));
            verify(&mut verifier, &warm_up)?;
            Ok(verifier)
        })?;
        let start = Instant::now() + START_UP * (10 + cpus.len() as u32);
        let ends = on_each(cpus, verifiers, |mut verifier| {
            while Instant::now() < start {
                hint::spin_loop();
            }
            verify(&mut verifier, &timed)?;
            // Freeing it now would disturb the threads that are still timed.
            Ok((start.elapsed(), verifier))
        })?;
        *time = ends.iter().map(|end| end.0).max().unwrap_or_default();
    }
    times.sort_unstable();
    Ok(times[PASSES / 2])
}

fn verify(verifier: &mut Verifier, signatures: &Signatures) -> Result<()> {
    let Signatures { items, expected } = signatures;
    for (items, expected) in items.chunks(BATCH).zip(expected.chunks(BATCH)) {
        let verdicts = &mut [false; BATCH][..items.len()];
        verifier.verify(items, verdicts);
        ensure!(verdicts == expected, WrongVerdict);
    }
    Ok(())
}

/// Runs `work` on each input at once, in a thread pinned to the matching CPU.
fn on_each<I: Send, O: Send>(
    cpus: &[usize],
    inputs: Vec<I>,
    work: impl Fn(I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    let work = &work;
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (&cpu, input) in cpus.iter().zip(inputs) {
            let thread = thread::Builder::new().spawn_scoped(scope, move || {
                sigverify_host::pin(cpu)?;
                work(input)
            });
            threads.push(thread.context("cannot start a thread; lower --threads")?);
        }
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.expect("a benchmark thread panicked"))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::super::workload::WORKLOADS;
    use super::*;

    #[test]
    fn a_wrong_verdict_stops_the_benchmark() {
        let new_keys = WORKLOADS.iter().find(|workload| workload.name == "new");
        let mut traffic = new_keys.unwrap().generate(70).unwrap();
        let cpu = sigverify_host::affinity().unwrap().iter().next().unwrap();
        median_pass(Backend::best(), &traffic, &[cpu]).unwrap();

        traffic.timed[69].fate = sigverify_traffic::Fate::Forged;
        let error = median_pass(Backend::best(), &traffic, &[cpu]).unwrap_err();
        assert!(error.is::<WrongVerdict>());
    }
}
