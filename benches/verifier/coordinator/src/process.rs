//! A running contender.

use std::io::{BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};
use borsh::BorshDeserialize;
use contender::{Reply, Request};
use sigverify_host::pin;

use crate::contenders::Contender;

/// One process on each of some CPUs. They share nothing.
pub struct Team {
    pub contender: Contender,
    processes: Vec<Process>,
}

struct Process {
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    child: Child,
}

impl Team {
    /// Leaves this thread on the first of `cpus`.
    pub fn start(contender: &Contender, cpus: &[usize]) -> Result<Self> {
        let start = |&cpu| {
            // The process inherits this CPU.
            pin(cpu)?;
            let mut command = contender.command()?;
            let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            let mut child = child
                .with_context(|| format!("cannot start {contender}; run benches/verifier/build"))?;
            Ok(Process {
                requests: child.stdin.take().context("no pipe to the contender")?,
                replies: BufReader::new(child.stdout.take().context("no pipe from it")?),
                child,
            })
        };
        // The process that shares this thread's CPU is the last to be started on a request.
        Ok(Self {
            processes: cpus.iter().rev().map(start).collect::<Result<_>>()?,
            contender: contender.clone(),
        })
    }

    /// Has every process answer at once, and fails unless each verdict is `expected`. Returns the
    /// nanoseconds of each one's calls.
    pub fn ask(&mut self, request: &Request, expected: bool) -> Result<Vec<Vec<f64>>> {
        let failure = || format!("{} failed", self.contender);
        for bytes in [borsh::to_vec(request)?, vec![0]] {
            for process in &mut self.processes {
                process.requests.write_all(&bytes).with_context(failure)?;
            }
        }
        let (count, mut calls) = (request.signatures.len(), Vec::new());
        for process in self.processes.iter_mut().rev() {
            let reply = Reply::deserialize_reader(&mut process.replies).with_context(failure)?;
            let is_right = reply.verdicts == vec![expected; count];
            ensure!(is_right, "{} gave a wrong verdict", self.contender);
            calls.push(reply.calls);
        }
        Ok(calls)
    }

    /// Likewise, but returns the nanoseconds for a signature, until the last process was done.
    pub fn time(&mut self, request: &Request, expected: bool) -> Result<f64> {
        let calls = self.ask(request, expected)?;
        let times = calls.iter().map(|calls| calls.iter().sum());
        let signatures = (request.signatures.len() - request.lead_in) * calls.len();
        Ok(times.fold(0.0, f64::max) / signatures as f64)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
