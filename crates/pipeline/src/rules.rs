//! The operator's rules for sources: weights, refusals and rates.

use std::net::IpAddr;
use std::num::NonZeroU32;

use foldhash::HashMap;
use ipnet::IpNet;
use sigverify_base::Rate;

use crate::range_map::RangeMap;

/// What a range's packets get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Under overload, each source gets this many times the ordinary share.
    Weight(u32),
    /// They are dropped unverified.
    Refuse,
}

const ORDINARY: Treatment = Treatment::Weight(1);

/// The treatment of every address, and the rate of every sender.
///
/// The most specific range decides, and an address in none has weight 1. Rates
/// are in transactions a second, with a burst of a third of a second's worth,
/// and `None` means no limit. An identity's rate overrides a range's, which
/// overrides the listener's.
#[derive(Clone, Debug, Default)]
pub struct SourceRules {
    treatments: RangeMap<Treatment>,
    range_rates: RangeMap<Option<Rate>>,
    identity_rates: HashMap<[u8; 32], Option<Rate>>,
}

impl SourceRules {
    /// Limits each source in these ranges, on all listeners together.
    pub fn with_range_rates(
        mut self,
        rates: impl IntoIterator<Item = (IpNet, Option<NonZeroU32>)>,
    ) -> Self {
        self.range_rates = rates.into_iter().map(with_burst).collect();
        self
    }

    /// Limits the senders with these public keys, staked or not, on all listeners together.
    pub fn with_identity_rates(
        mut self,
        rates: impl IntoIterator<Item = ([u8; 32], Option<NonZeroU32>)>,
    ) -> Self {
        self.identity_rates = rates.into_iter().map(with_burst).collect();
        self
    }

    /// The refused addresses, as ranges that no more specific rule cuts into.
    pub fn refused_ranges(&self) -> Vec<IpNet> {
        self.treatments.ranges_of(Treatment::Refuse)
    }

    #[inline]
    pub(crate) fn treatment(&self, address: IpAddr) -> Treatment {
        self.treatments.get(address).unwrap_or(ORDINARY)
    }

    /// `None` if no rule names the key, and `Some(None)` if one lifts its limit.
    #[inline]
    pub(crate) fn identity_rate(&self, key: &[u8; 32]) -> Option<Option<Rate>> {
        self.identity_rates.get(key).copied()
    }

    /// `None` if no rule covers the address, and `Some(None)` if one lifts its limit.
    #[inline]
    pub(crate) fn range_rate(&self, address: IpAddr) -> Option<Option<Rate>> {
        self.range_rates.get(address)
    }
}

/// A rate whose burst is a third of a second's worth. The burst is also the most credit that a
/// connection may hold. A third of a second covers a long round trip, and a sender who saves up on
/// Agave's eight connections still gains only 30% in ten seconds.
pub(crate) fn rate(per_second: NonZeroU32) -> Rate {
    Rate::per_second(per_second.get(), per_second.get() / 3)
}

fn with_burst<K>((key, per_second): (K, Option<NonZeroU32>)) -> (K, Option<Rate>) {
    (key, per_second.map(rate))
}

impl FromIterator<(IpNet, Treatment)> for SourceRules {
    fn from_iter<I: IntoIterator<Item = (IpNet, Treatment)>>(rules: I) -> Self {
        Self {
            treatments: rules.into_iter().collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Treatment::{Refuse, Weight};
    use super::*;

    #[test]
    fn the_most_specific_range_decides() {
        let rules = [
            ("10.1.2.3/32", Refuse),
            ("10.0.0.0/8", Weight(2)),
            ("0.0.0.0/0", Refuse),
            ("10.1.0.0/16", Weight(3)),
            ("10.0.0.0/16", Weight(4)),
            ("2001:db8::/32", Weight(5)),
            ("ffff::/16", Refuse),
        ];
        let rules = SourceRules::from_iter(rules.map(|(range, to)| (range.parse().unwrap(), to)));
        for (address, expected) in [
            ("9.255.255.255", Refuse),
            ("10.0.255.255", Weight(4)),
            ("10.1.0.0", Weight(3)),
            ("10.1.2.3", Refuse),
            ("10.1.2.4", Weight(3)),
            ("10.2.0.0", Weight(2)),
            ("255.255.255.255", Refuse),
            ("::", ORDINARY),
            ("2001:db8:ffff::1", Weight(5)),
            ("2001:db9::", ORDINARY),
            ("ffff::1", Refuse),
        ] {
            let address: IpAddr = address.parse().unwrap();
            assert_eq!(rules.treatment(address), expected, "{address}");
            let refused = rules.refused_ranges();
            let covering = refused.iter().filter(|range| range.contains(&address));
            assert_eq!(covering.count(), (expected == Refuse).into(), "{address}");
        }
    }

    #[test]
    fn refused_ranges_leave_out_what_a_more_specific_rule_allows() {
        let range = |text: &str| text.parse::<IpNet>().unwrap();
        let rules = [
            ("0.0.0.0/0", Refuse),
            ("64.0.0.0/3", Weight(1)),
            ("::/0", Refuse),
        ];
        let rules = SourceRules::from_iter(rules.map(|(text, to)| (range(text), to)));
        let expected = ["0.0.0.0/2", "96.0.0.0/3", "128.0.0.0/1", "::/0"];
        assert_eq!(rules.refused_ranges(), expected.map(range));
    }
}
