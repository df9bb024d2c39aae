//! A longest-prefix match from addresses to values.

use std::collections::BTreeMap;
use std::iter::successors;
use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug)]
pub(crate) struct RangeMap<T> {
    /// The addresses at which the value changes, ascending. IPv4 sorts before IPv6.
    boundaries: Vec<(IpAddr, Option<T>)>,
}

impl<T: Copy> RangeMap<T> {
    /// The value of the most specific range that contains `address`.
    #[inline]
    pub(crate) fn get(&self, address: IpAddr) -> Option<T> {
        let after = self
            .boundaries
            .partition_point(|&(start, _)| start <= address);
        self.boundaries[..after].last()?.1
    }

    /// Disjoint ranges that together cover the addresses whose value is `wanted`.
    pub(crate) fn ranges_of(&self, wanted: T) -> Vec<IpNet>
    where
        T: PartialEq,
    {
        let mut ranges = Vec::new();
        for (index, &(start, value)) in self.boundaries.iter().enumerate() {
            let end = self.boundaries.get(index + 1).map(|&(end, _)| end);
            let mut next = Some(start).filter(|_| value == Some(wanted));
            while let Some(start) = next.filter(|&start| Some(start) != end) {
                let fits = |range: &IpNet| {
                    range.network() == start && end.is_none_or(|end| range.broadcast() < end)
                };
                let wider = successors(Some(IpNet::from(start)), IpNet::supernet);
                let widest = wider.take_while(fits).last().unwrap_or(start.into());
                ranges.push(widest);
                next = successor(widest.broadcast());
            }
        }
        ranges
    }
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        let boundaries = Vec::new();
        Self { boundaries }
    }
}

impl<T: Copy> FromIterator<(IpNet, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (IpNet, T)>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        // Any two ranges are nested or disjoint. So if the widest are inserted first, each range
        // falls between two neighbouring boundaries.
        ranges.sort_by_key(|(range, _)| range.prefix_len());
        let mut boundaries = BTreeMap::new();
        for (range, value) in ranges {
            let around = boundaries.range(..=range.network()).next_back();
            let around = around.and_then(|(_, &value)| value);
            if let Some(end) = successor(range.broadcast()) {
                boundaries.entry(end).or_insert(around);
            }
            boundaries.insert(range.network(), Some(value));
        }
        Self {
            boundaries: boundaries.into_iter().collect(),
        }
    }
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => match address.to_bits().checked_add(1) {
            Some(next) => IpAddr::V4(next.into()),
            None => IpAddr::V6(0.into()),
        },
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().checked_add(1)?.into()),
    })
}
