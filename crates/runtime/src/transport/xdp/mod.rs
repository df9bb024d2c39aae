//! AF_XDP: the UDP listeners' datagrams, taken ahead of the kernel's network stack.

mod ingress;

use std::mem;
use std::sync::Mutex;

use anyhow::Context;
use sigverify_pipeline::{Outcome, Policy};
use sigverify_xdp::{Attachment, Queue, Refusals, Refused};

use crate::{OpenListener, Scheme, Spec, Warning, lock};
pub(super) use ingress::XdpIngress;

/// The programs on the interfaces, and what their threads share.
pub(crate) struct Xdp {
    pub attachments: Vec<Attachment>,
    /// The numbers of the UDP listeners, in the order that the programs count them.
    listeners: Vec<usize>,
    /// Each ingest thread's queues, until it takes them.
    queues: Mutex<Vec<Vec<Queue>>>,
    /// The refused ranges. No packet thread takes this lock.
    refusals: Mutex<Refusals>,
}

impl Xdp {
    pub(crate) fn open(
        spec: &Spec,
        listeners: &[OpenListener],
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Self> {
        let numbers: Vec<_> = spec.listeners_of(Scheme::Udp).collect();
        let addresses: Vec<_> = numbers
            .iter()
            .map(|&n| listeners[n].endpoint().address)
            .collect();
        let threads = spec.layout.ingest_threads(Scheme::Udp);
        anyhow::ensure!(threads > 0, "XDP needs a UDP listener");
        let refusals = Refusals::new().context("cannot use XDP")?;

        let (mut attachments, mut all) = (Vec::new(), Vec::new());
        for interface in &spec.xdp {
            let opened = Attachment::open(interface, &addresses, &refusals, spec.xdp_options);
            let (attachment, queues) =
                opened.with_context(|| format!("cannot use XDP on {}", interface.name()))?;
            warnings.extend(attachment.mode_warning());
            warnings.extend(spec.xdp_options.queue_warning(interface));
            attachments.push(attachment);
            all.extend(queues);
        }
        let mut queues: Vec<_> = (0..threads).map(|_| Vec::new()).collect();
        for (position, queue) in all.into_iter().enumerate() {
            queues[position % threads].push(queue);
        }
        Ok(Self {
            attachments,
            listeners: numbers,
            queues: Mutex::new(queues),
            refusals: Mutex::new(refusals),
        })
    }

    pub(crate) fn take_queues(&self, thread: usize) -> Vec<Queue> {
        mem::take(&mut lock(&self.queues)[thread])
    }

    /// Makes the programs drop what the policy refuses, unless its observer wants to see those
    /// packets.
    pub(crate) fn follow(&self, policy: &Policy) -> anyhow::Result<()> {
        let ranges = match &policy.observer {
            Some(observer) if observer.wants(Outcome::Refused) => Vec::new(),
            _ => policy.rules.refused_ranges(),
        };
        let changed = lock(&self.refusals).set(&ranges);
        changed.context("cannot change the XDP program's refused ranges")
    }

    /// What each program has dropped for each listener, with the listener's number.
    pub(crate) fn refused(&self) -> impl Iterator<Item = (usize, Refused)> {
        let refused = self
            .attachments
            .iter()
            .map(|attachment| attachment.stats().refused);
        refused.flat_map(|counts| self.listeners.iter().copied().zip(counts))
    }

    /// The datagrams that were lost to a full ring or a bad checksum, which a socket would have
    /// dropped too.
    pub(crate) fn drops(&self) -> u64 {
        let stats = self.attachments.iter().map(Attachment::stats);
        stats.map(|stats| stats.ring_full + stats.invalid).sum()
    }
}
