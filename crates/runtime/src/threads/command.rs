//! What a running thread can be told to do between batches.

use std::sync::Arc;

use crossbeam_channel::Sender;
use sigverify_ed25519::{HotKey, Verifier};
use sigverify_pipeline::{Outlet, RejectObserver};

use crate::transport::Egress;

/// Tables built in one idle moment: one vector's worth, so that packets hardly wait.
const PRELOAD_STEP: usize = 8;

/// A thread ignores a command for a role that it doesn't have.
pub(crate) enum Command {
    /// Until this, a thread leaves its sockets and the batches alone.
    Start,
    SetRejectObserver(Option<Arc<dyn RejectObserver>>),
    /// Makes the thread a destination's owner.
    Own(Box<Outlet>, Egress),
    /// The reply is how many of the keys have a table.
    Preload(Arc<[[u8; 32]]>, Sender<usize>),
    ReportHotKeys(Sender<Vec<HotKey>>),
    /// The thread drops the sender, which shows that the earlier commands are in force.
    Barrier(Sender<()>),
}

/// A [`Command::Preload`] that is under way.
pub(super) struct Preload {
    keys: Arc<[[u8; 32]]>,
    done: usize,
    built: usize,
    reply: Sender<usize>,
}

impl Preload {
    pub(crate) fn new(keys: Arc<[[u8; 32]]>, reply: Sender<usize>) -> Self {
        Self {
            keys,
            done: 0,
            built: 0,
            reply,
        }
    }

    /// Builds a few tables, and says whether there is more to do.
    #[cold]
    pub(crate) fn step(&mut self, verifier: &mut Verifier) -> bool {
        let Some(keys) = self.keys[self.done..].chunks(PRELOAD_STEP).next() else {
            // The asker may have given up.
            let _ = self.reply.send(self.built);
            return false;
        };
        self.built += verifier.preload(keys);
        self.done += keys.len();
        true
    }
}
