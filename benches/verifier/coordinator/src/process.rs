//! A running contender.

use std::io::BufReader;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};
use contender::{Reply, Request};
use sigverify_host::pin;

use crate::contenders::Contender;

/// One process on each of some CPUs. They share nothing.
pub struct Team {
    pub contender: Contender,
    processes: Vec<Process>,
}

struct Process {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Team {
    /// Leaves this thread on the first of `cpus`.
    pub fn start(contender: &Contender, cpus: &[usize]) -> Result<Self> {
        let start = |&cpu| {
            // The process inherits it.
            pin(cpu)?;
            let mut command = contender.command()?;
            let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            let mut child = child.with_context(|| contender.missing())?;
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

    /// Has every process answer at once. Fails unless each verdict is `expected`.
    pub fn ask(&mut self, request: &Request, expected: bool) -> Result<Vec<Reply>> {
        let replies = self.exchange(request);
        let replies = replies.with_context(|| format!("{} failed", self.contender))?;
        let count = request.items().count();
        for Reply { verdicts, .. } in &replies {
            let right = verdicts.iter().filter(|&&valid| valid == expected).count();
            ensure!(
                right == count && verdicts.len() == count,
                "{} got only {right} of {count} verdicts right",
                self.contender
            );
        }
        Ok(replies)
    }

    fn exchange(&mut self, request: &Request) -> Result<Vec<Reply>> {
        for process in &mut self.processes {
            request.write(&mut process.requests)?;
        }
        for process in &mut self.processes {
            Request::start(&mut process.requests)?;
        }
        let processes = self.processes.iter_mut().rev();
        processes
            .map(|process| Reply::read(&mut process.replies))
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
