//! A verifier in a process of its own, which the coordinator times over pipes.

use std::io::{self, BufRead, Read, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use borsh::{BorshDeserialize, BorshSerialize};
pub use sigverify_ed25519::Item;

/// Sets one verdict for each item. It starts from raw bytes, so it pays for decoding its keys.
pub type Verify = Box<dyn FnMut(&[Item], &mut [bool])>;

#[derive(BorshSerialize, BorshDeserialize, Clone)]
pub struct Signed {
    pub public_key: [u8; 32],
    pub signature: [u8; 64],
    pub message: Vec<u8>,
}

/// One more byte follows a request and starts the work, so that several contenders can start together.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Request {
    pub signatures: Vec<Signed>,
    /// How many come before the clock starts. They refill the CPU's caches,
    /// which the other contenders have used since the last round.
    pub lead_in: usize,
    /// How many go into each call of the verifier.
    pub batch: usize,
    /// The timed ones are verified again and again until this time has passed.
    pub repeat_seconds: u64,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Reply {
    /// One for every signature, those of the lead-in too.
    pub verdicts: Vec<bool>,
    /// The nanoseconds that each call after the lead-in took.
    pub calls: Vec<f64>,
}

pub fn one_by_one(verify: impl Fn(&Item) -> bool + 'static) -> Verify {
    Box::new(move |items, verdicts| {
        for (item, verdict) in items.iter().zip(verdicts) {
            *verdict = verify(item);
        }
    })
}

/// Answers requests on standard input until it closes.
pub fn serve(mut verify: Verify) -> Result<()> {
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    while !input.fill_buf()?.is_empty() {
        let request = Request::deserialize_reader(&mut input)?;
        input.read_exact(&mut [0])?;
        output.write_all(&borsh::to_vec(&answer(&mut verify, &request)?)?)?;
        output.flush()?;
    }
    Ok(())
}

fn answer(verify: &mut Verify, request: &Request) -> Result<Reply> {
    let items = request.signatures.iter().map(|signed| Item {
        public_key: &signed.public_key,
        signature: &signed.signature,
        message: &signed.message,
    });
    let (items, batch) = (items.collect::<Vec<_>>(), request.batch);
    let mut pass = |items: &[Item], calls: &mut Vec<f64>| {
        let mut verdicts = vec![false; items.len()];
        calls.reserve(items.len().div_ceil(batch));
        let mut start = Instant::now();
        for (items, verdicts) in items.chunks(batch).zip(verdicts.chunks_mut(batch)) {
            verify(items, verdicts);
            let end = Instant::now();
            calls.push((end - start).as_nanos() as f64);
            start = end;
        }
        verdicts
    };
    let (lead_in, timed) = items.split_at(request.lead_in);
    let mut verdicts = pass(lead_in, &mut Vec::new());
    let (start, mut calls) = (Instant::now(), Vec::new());
    let first = pass(timed, &mut calls);
    while start.elapsed().as_secs() < request.repeat_seconds {
        ensure!(pass(timed, &mut calls) == first, "a verdict changed");
    }
    verdicts.extend(first);
    Ok(Reply { verdicts, calls })
}
