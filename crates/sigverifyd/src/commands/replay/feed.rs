//! The packets to replay, pass after pass, without ever blocking for long.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::ensure;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use sigverify_traffic::{Packet, ReadError, Reader, Summary};

use crate::commands::input::InputArgs;

const STREAM_BACKLOG: usize = 256;

pub(crate) enum Next {
    Packet(Packet),
    /// The input starts over.
    Rewound,
    /// A pipe has nothing for now.
    Pending,
    End,
}

pub(crate) enum Feed<'a> {
    Files(Box<Files<'a>>),
    /// A pipe is read on a thread of its own, so that a blocked read delays neither
    /// the packets already read nor a signal.
    Stream {
        packets: Receiver<Result<Packet, ReadError>>,
        reading: JoinHandle<Summary>,
        ended: bool,
    },
}

pub(crate) struct Files<'a> {
    input: &'a InputArgs,
    reader: Reader,
    passes_left: u64,
    first_pass: Option<Summary>,
}

impl<'a> Feed<'a> {
    pub(crate) fn open(input: &'a InputArgs, passes: u64) -> anyhow::Result<Self> {
        let mut reader = input.open()?;
        if reader.size().is_some() {
            return Ok(Self::Files(Box::new(Files {
                input,
                reader,
                passes_left: passes - 1,
                first_pass: None,
            })));
        }
        ensure!(
            passes == 1,
            "--loop reads its input again, which a pipe does not allow; save it to a file first"
        );
        let (sender, packets) = crossbeam_channel::bounded(STREAM_BACKLOG);
        let reading = thread::Builder::new().name("read".into()).spawn(move || {
            let _ = reader
                .by_ref()
                .try_for_each(|packet| sender.send(packet).map_err(drop));
            reader.summary()
        })?;
        Ok(Self::Stream {
            packets,
            reading,
            ended: false,
        })
    }

    /// Waits at most `timeout` for a pipe.
    pub(crate) fn next(&mut self, timeout: Duration) -> anyhow::Result<Next> {
        match self {
            Self::Files(files) => files.next(),
            Self::Stream { packets, ended, .. } => match packets.recv_timeout(timeout) {
                Ok(packet) => Ok(Next::Packet(packet?)),
                Err(RecvTimeoutError::Timeout) => Ok(Next::Pending),
                Err(RecvTimeoutError::Disconnected) => {
                    *ended = true;
                    Ok(Next::End)
                }
            },
        }
    }

    /// Bytes read in this pass, and bytes in all, where both are known.
    pub(crate) fn extent(&self) -> Option<(u64, u64)> {
        match self {
            Self::Files(files) => Some((files.reader.position(), files.reader.size()?)),
            Self::Stream { .. } => None,
        }
    }

    /// The reader's summary of the first pass. A pipe that is still open has none.
    pub(crate) fn summary(self) -> Option<Summary> {
        match self {
            Self::Files(files) => files.first_pass.or_else(|| Some(files.reader.summary())),
            Self::Stream { reading, ended, .. } => ended.then(|| reading.join().ok())?,
        }
    }
}

impl Files<'_> {
    fn next(&mut self) -> anyhow::Result<Next> {
        if let Some(packet) = self.reader.next() {
            return Ok(Next::Packet(packet?));
        }
        let summary = self.reader.summary();
        if self.passes_left == 0 || summary.packets == 0 {
            return Ok(Next::End);
        }
        self.first_pass.get_or_insert(summary);
        self.passes_left -= 1;
        self.reader = self.input.open()?;
        Ok(Next::Rewound)
    }
}
