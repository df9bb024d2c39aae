//! The sustained rate of other signature schemes, beside Ed25519, with a thread for each CPU.
//!
//! Prints a table on standard error and JSON on standard output. A wrong verdict is an error.
//! `docs/reference/performance.md` describes the method.

mod schemes;

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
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

    let mut rows = Vec::new();
    for ((scheme, contender), measured) in SCHEMES.iter().zip(&contenders).zip(&rates) {
        let [low, ratio, high] = quartiles(
            measured
                .iter()
                .zip(&rates[0])
                .map(|(rate, baseline)| rate / baseline),
        );
        let [_, per_second, _] = quartiles(measured.iter().copied());
        eprintln!(
            "{:<20} {per_second:>10.0} a second {ratio:>8} times the first",
            scheme.name
        );
        rows.push(json!({
            "name": format!("schemes/{}", scheme.name),
            "ratio": ratio,
            "spread": [low, high],
            "baseline": SCHEMES[0].package,
            "per_second": per_second.round(),
            "threads": threads,
            "crate": scheme.package,
            "version": version(scheme.package),
            "key_bytes": contender.pool[0].key.len(),
            "signature_bytes": contender.pool[0].signature.len(),
        }));
    }
    println!("{:#}", json!(rows));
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

/// The lower quartile, the median and the upper quartile, to four significant digits.
fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| {
        let value = sorted[quarter * sorted.len() / 4];
        format!("{value:.3e}").parse().unwrap_or(value)
    })
}

fn version(package: &str) -> Option<&'static str> {
    let heading = format!("name = \"{package}\"\nversion = \"");
    let (_, rest) = include_str!("../../Cargo.lock").split_once(&heading)?;
    Some(rest.split_once('"')?.0)
}
