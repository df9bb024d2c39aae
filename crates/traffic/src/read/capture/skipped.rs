//! Why a frame gave no packet, with its protocol if that is the reason.

use std::collections::BTreeMap;

use etherparse::IpNumber;

use crate::read::{Problem, Skip};

/// The hint names this many protocols, and counts the rest together.
const MAX_NAMED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skipped {
    Because(Skip),
    EtherType(u16),
    Protocol(IpNumber),
    /// The header of a BSD loopback frame names something other than IP.
    AddressFamily,
}

impl From<Skip> for Skipped {
    fn from(reason: Skip) -> Self {
        Self::Because(reason)
    }
}

impl Skipped {
    fn protocol_name(self) -> String {
        match self {
            Self::EtherType(0x0806) => "ARP".into(),
            Self::EtherType(0x8809) => "LACP".into(),
            Self::EtherType(0x8847 | 0x8848) => "MPLS".into(),
            Self::EtherType(0x88cc) => "LLDP".into(),
            // A number this low is the length of an IEEE 802.3 frame, as in the frames of the spanning tree protocol.
            Self::EtherType(..=1500) => "IEEE 802.2".into(),
            Self::EtherType(number) => format!("of EtherType {number:#06x}"),
            Self::Protocol(number) => match number.keyword_str() {
                Some(name) => name.into(),
                None => format!("of IP protocol {}", number.0),
            },
            Self::AddressFamily | Self::Because(_) => "not IP".into(),
        }
    }
}

/// Counts the frames of each protocol other than UDP.
#[derive(Default)]
pub(super) struct Protocols(BTreeMap<Skipped, u64>);

impl Protocols {
    /// Returns the reason for the summary.
    pub(super) fn count(&mut self, skipped: Skipped) -> Skip {
        if let Skipped::Because(reason) = skipped {
            return reason;
        }
        *self.0.entry(skipped).or_default() += 1;
        Skip::NotUdp
    }

    pub(super) fn hint(&self) -> Option<Problem> {
        let mut by_name = BTreeMap::<_, u64>::new();
        for (skipped, count) in &self.0 {
            *by_name.entry(skipped.protocol_name()).or_default() += count;
        }
        let mut counts: Vec<_> = by_name.into_iter().collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        if counts.len() > MAX_NAMED {
            let rest = counts.drain(MAX_NAMED..).map(|(_, count)| count).sum();
            counts.push(("of other protocols".into(), rest));
        }
        let list: Vec<_> = counts
            .iter()
            .map(|(name, count)| format!("{count} {name}"))
            .collect();
        let list = list.join(", ");
        (!list.is_empty()).then(|| Problem::new(format!("skipped as not UDP: {list}")))
    }
}
