//! The sustained rate of other signature schemes, beside Ed25519, with a thread for each CPU.
//!
//! Prints a table on standard error and JSON on standard output. A wrong verdict is an error.
//! `docs/reference/performance.md` describes the method.

mod schemes;

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use rows::{Report, Row};
use serde_json::json;

use schemes::{SCHEMES, Scheme, Signed, Verify, sha256};

/// As in the verifier's benchmark.
const MESSAGE_LEN: usize = 110;
const BATCH: usize = 64;

/// A scheme, ready to be timed.
struct Contender {
    pool: Vec<Signed>,
    /// One for each thread.
    verifiers: Vec<Verify>,
}

fn main() -> Result<()> {
    let (rounds, turn) = match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => (9, Duration::from_millis(400)),
        [flag] if flag == "--quick" => (3, Duration::from_millis(100)),
        _ => bail!("usage: benches/schemes/measure [--quick]"),
    };
    let threads = thread::available_parallelism()?.get();
    let prepare = |scheme| Contender::new(scheme, threads).context(scheme.name);
    let mut contenders = SCHEMES.iter().map(prepare).collect::<Result<Vec<_>>>()?;

    // The schemes take turns, and a ratio is taken within a round, because a CPU's speed drifts.
    let mut rates = SCHEMES.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((scheme, contender), rates) in SCHEMES.iter().zip(&mut contenders).zip(&mut rates) {
            rates.push(contender.rate(turn).context(scheme.name)?);
        }
    }

    let mut report = Report::new("schemes");
    for (scheme, measured) in SCHEMES.iter().zip(&rates) {
        let pairs = measured.iter().zip(&rates[0]);
        let pairs: Vec<_> = pairs.map(|(&rate, &baseline)| [rate, baseline]).collect();
        let row = Row::of_rates(scheme.name, SCHEMES[0].package, &pairs).with_quartiles();
        let row = row.fact("crate", scheme.package);
        report.add(row.fact("version", rows::version(scheme.package)));
    }
    report.finish(json!({ "threads": threads }));
    Ok(())
}

impl Contender {
    /// Signs the pool, and checks that each verifier rejects all of it once the messages differ.
    fn new(scheme: &Scheme, threads: usize) -> Result<Self> {
        let sign = |number: usize| {
            let seed = sha256(&number.to_le_bytes());
            let message: Vec<_> = sha256(&seed)
                .into_iter()
                .cycle()
                .take(MESSAGE_LEN)
                .collect();
            let [key, signature] = (scheme.sign)(&seed, &message)?;
            Ok(Signed {
                key,
                signature,
                message,
            })
        };
        let pool = (0..scheme.pool).map(sign).collect::<Result<Vec<_>>>()?;
        let mut verifiers: Vec<_> = (0..threads).map(|_| (scheme.verifier)(&pool)).collect();

        let mut forged = pool.clone();
        forged.iter_mut().for_each(|signed| signed.message[0] ^= 1);
        for verify in &mut verifiers {
            ensure!(verify(&forged) == 0, "it accepted a forgery");
        }
        Ok(Self { pool, verifiers })
    }

    /// Signatures a second, over all threads.
    fn rate(&mut self, turn: Duration) -> Result<f64> {
        let pool = &self.pool;
        let work = |verify: &mut Verify| {
            let (start, mut done) = (Instant::now(), 0);
            for batch in pool
                .chunks(BATCH)
                .cycle()
                .take_while(|_| start.elapsed() < turn)
            {
                ensure!(
                    verify(batch) == batch.len(),
                    "it rejected a valid signature"
                );
                done += batch.len();
            }
            Ok(done as f64 / start.elapsed().as_secs_f64())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = self
                .verifiers
                .iter_mut()
                .map(|verify| scope.spawn(move || work(verify)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no verifier panics"))
                .sum()
        })
    }
}
