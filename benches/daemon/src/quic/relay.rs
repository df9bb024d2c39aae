//! A daemon on one core, between a QUIC sender and a destination that share another.

use std::path::Path;

use anyhow::ensure;
use sigverify_agave_quic::Streamer;
use sigverify_harness::{Daemon, Launch};
use sigverify_host::EventFd;
use sigverify_udp::{Io, Listener, Receiver};

use super::{Bench, CONNECTIONS, DAEMON, Sender};
use crate::workload::Workload;

/// How the daemon forwards.
#[derive(Clone, Copy)]
pub enum Forward {
    Udp,
    /// Into solana-streamer.
    Quic,
}

enum Sink {
    Udp(Box<Receiver>),
    Quic(Streamer),
}

pub struct Relay<'a> {
    pub daemon: Daemon,
    sender: Sender,
    sink: Sink,
    workload: &'a Workload,
    seen: Vec<bool>,
}

impl<'a> Relay<'a> {
    pub fn start(
        bench: &Bench,
        binary: &Path,
        forward: Forward,
        workload: &'a Workload,
    ) -> anyhow::Result<Self> {
        let (url, sink) = match forward {
            Forward::Udp => {
                let socket = Listener::bind(([127, 0, 0, 1], 0).into(), &Default::default())?;
                let url = socket.local_addr().to_string();
                let receiver = Receiver::new(&[socket], Io::Mmsg, EventFd::new()?)?;
                (url, Sink::Udp(receiver.into()))
            }
            Forward::Quic => {
                let streamer = bench.streamer(bench.cpus.load(), DAEMON)?;
                (format!("quic://{}", streamer.address), Sink::Quic(streamer))
            }
        };
        let daemon = bench.daemon(Launch::with_defaults().binary(binary), &url)?;
        Ok(Self {
            sender: bench.sender(bench.cpus.load(), daemon.listener(0), CONNECTIONS)?,
            daemon,
            sink,
            workload,
            seen: vec![false; workload.packets.len()],
        })
    }

    /// Returns the seconds until each has arrived, which it must do exactly once.
    pub fn deliver(&mut self, packets: &[Vec<u8>]) -> anyhow::Result<f64> {
        self.sender.deliver(packets, || {
            let (mut count, mut wrong) = (0, false);
            let mut check = |bytes: &[u8]| {
                let position = self.workload.position(bytes);
                wrong |= position.is_none_or(|at| std::mem::replace(&mut self.seen[at], true));
                count += 1;
            };
            match &mut self.sink {
                Sink::Udp(receiver) => drop(receiver.receive(1024, |each| check(each.bytes))?),
                Sink::Quic(streamer) => {
                    for batch in streamer.batches.try_iter() {
                        batch
                            .iter()
                            .for_each(|each| check(each.data(..).unwrap_or_default()));
                    }
                }
            }
            ensure!(
                !wrong,
                "the daemon forwarded something that it should not have"
            );
            Ok(count)
        })
    }
}
