//! `verify`, which keeps no verifier, against the strict call of solana-ed25519.

use anyhow::Result;
use sigverify_ed25519::Backend;

use super::{Bench, Findings};
use crate::comparison::Row;
use crate::contenders::Build::{Native, Ordinary};
use crate::contenders::Contender;
use crate::process::Team;
use crate::rounds::Heat;
use crate::traffic::Traffic;
use crate::workload::NEW;

/// The most that a process's first call may take.
const FIRST_CALL_NANOS: f64 = 2e6;

pub fn measure(bench: &Bench) -> Result<Findings> {
    let mut subjects = vec![(Backend::best().name(), Ordinary.of("one-call"))];
    if Backend::avx512().is_some() {
        subjects.push(("avx2", Ordinary.of("one-call-avx2")));
    }
    let peers = [Ordinary, Native].map(|build| build.of("solana-ed25519"));
    let contenders = subjects.iter().map(|(_, subject)| subject).chain(&peers);
    let heat = Heat {
        batch: 1,
        ..Heat::new(NEW, contenders.cloned())
    };
    let rounds = bench.run(&[heat])?.remove(0);
    let peer = rounds.fastest(&peers);

    let mut findings = Findings::default();
    for (backend, subject) in subjects {
        let name = format!("verifier/one-call/{backend}-vs-solana-ed25519");
        let mut row = Row::new(&name, &rounds.nanos(&subject), peer, &rounds.nanos(peer));
        row.target = match backend {
            "avx512" => Some(1.6),
            "avx2" => Some(1.2),
            _ => None,
        };
        findings.rows.push(row);

        let name = format!("verifier/one-call/{backend}-first-call");
        let limits = vec![FIRST_CALL_NANOS; bench.rounds];
        let mut row = Row::new(&name, &first_calls(bench, &subject)?, "2 ms", &limits);
        row.target = Some(1.0);
        findings.rows.push(row);
    }
    Ok(findings)
}

/// The nanoseconds of the first call in a new process, for each round.
fn first_calls(bench: &Bench, subject: &Contender) -> Result<Vec<f64>> {
    let mut traffic = Traffic::new(NEW);
    (0..bench.rounds)
        .map(|_| {
            let request = traffic.request(1, 1, true).prefix(0, 1);
            let replies = Team::start(subject, &bench.cpus[..1])?.ask(&request, true)?;
            Ok(replies[0].calls[0].as_nanos() as f64)
        })
        .collect()
}
