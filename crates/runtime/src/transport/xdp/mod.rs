//! AF_XDP: the UDP listeners' datagrams, taken ahead of the kernel's network stack.

mod ingress;

use std::mem;
use std::sync::Mutex;

use anyhow::Context;
use sigverify_pipeline::SourceRules;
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
    filter: Mutex<Filter>,
}

struct Filter {
    refusals: Refusals,
    rules: SourceRules,
    /// Whether an observer wants refused packets, which must then get as far as an intake.
    is_observed: bool,
}

impl Xdp {
    pub(crate) fn open(
        spec: &Spec,
        listeners: &[OpenListener],
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Self> {
        let numbers = Vec::from_iter(spec.listeners_of(Scheme::Udp));
        let addresses = Vec::from_iter(numbers.iter().map(|&n| listeners[n].endpoint().address));
        let threads = spec.layout.ingest_threads(Scheme::Udp);
        anyhow::ensure!(threads > 0, "XDP needs a UDP listener");
        let refusals = Refusals::new().context("cannot use XDP")?;

        let (mut attachments, mut all) = (Vec::new(), Vec::new());
        for interface in &spec.xdp {
            let opened = Attachment::open(interface, &addresses, &refusals, spec.xdp_options());
            let (attachment, queues) =
                opened.with_context(|| format!("cannot use XDP on {}", interface.name()))?;
            warnings.extend(attachment.mode_warning());
            warnings.extend(spec.xdp_options().queue_warning(interface));
            attachments.push(attachment);
            all.extend(queues);
        }
        let mut queues = Vec::from_iter((0..threads).map(|_| Vec::new()));
        for (position, queue) in all.into_iter().enumerate() {
            queues[position % threads].push(queue);
        }
        Ok(Self {
            attachments,
            listeners: numbers,
            queues: Mutex::new(queues),
            filter: Mutex::new(Filter {
                refusals,
                rules: SourceRules::default(),
                is_observed: false,
            }),
        })
    }

    pub(crate) fn take_queues(&self, thread: usize) -> Vec<Queue> {
        mem::take(&mut lock(&self.queues)[thread])
    }

    /// Has the programs drop what `rules` refuse.
    pub(crate) fn set_rules(&self, rules: &SourceRules) -> anyhow::Result<()> {
        self.change_filter(|filter| filter.rules.clone_from(rules))
    }

    pub(crate) fn set_refusals_observed(&self, is_observed: bool) -> anyhow::Result<()> {
        self.change_filter(|filter| filter.is_observed = is_observed)
    }

    fn change_filter(&self, change: impl FnOnce(&mut Filter)) -> anyhow::Result<()> {
        let mut filter = lock(&self.filter);
        change(&mut filter);
        let ranges = match filter.is_observed {
            true => Vec::new(),
            false => filter.rules.refused_ranges(),
        };
        (filter.refusals.set(&ranges)).context("cannot change the XDP program's refused ranges")
    }

    /// What each program has dropped for each listener, with the listener's number.
    pub(crate) fn refused(&self) -> impl Iterator<Item = (usize, Refused)> {
        (self.attachments.iter())
            .flat_map(|own| self.listeners.iter().copied().zip(own.stats().refused))
    }

    /// The datagrams that were dropped for what would make a socket drop them.
    pub(crate) fn drops(&self) -> u64 {
        let stats = self.attachments.iter().map(Attachment::stats);
        stats.map(|stats| stats.ring_full + stats.invalid).sum()
    }
}
