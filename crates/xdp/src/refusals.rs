//! The address ranges whose datagrams the XDP programs drop.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::attachment::explain_bpf;
use crate::sys::bpf::{Map, MapKind};

/// A set of ranges in the kernel, which the programs of several interfaces can share.
pub struct Refusals {
    pub(crate) ipv4: Map,
    pub(crate) ipv6: Map,
    ranges: HashSet<IpNet>,
}

impl Refusals {
    /// The most ranges that it holds.
    pub const MAX: usize = 1 << 16;

    /// Makes an empty set.
    pub fn new() -> anyhow::Result<Self> {
        let trie = |address_size: usize| {
            Map::new(MapKind::LpmTrie, 4 + address_size, 1, Self::MAX).map_err(explain_bpf)
        };
        Ok(Self {
            ipv4: trie(4)?,
            ipv6: trie(16)?,
            ranges: HashSet::new(),
        })
    }

    /// Replaces the ranges while frames flow. During the change, the set holds nothing but old and
    /// new ranges.
    ///
    /// Ranges beyond [`Self::MAX`], or that the kernel has no memory for, are left out. So the
    /// caller must still refuse what reaches it, as it must for fragments.
    pub fn set(&mut self, ranges: &[IpNet]) -> io::Result<()> {
        let wanted: HashSet<_> = ranges.iter().take(Self::MAX).copied().collect();
        for range in &self.ranges - &wanted {
            let (trie, key) = self.locate(range);
            trie.delete(&key)?;
            self.ranges.remove(&range);
        }
        for range in &wanted - &self.ranges {
            let (trie, key) = self.locate(range);
            if trie.update(&key, &[1]).is_ok() {
                self.ranges.insert(range);
            }
        }
        Ok(())
    }

    /// The range's trie, and its `bpf_lpm_trie_key`.
    fn locate(&self, range: IpNet) -> (&Map, Vec<u8>) {
        let length = u32::from(range.prefix_len()).to_ne_bytes();
        match range.network() {
            IpAddr::V4(network) => (&self.ipv4, [&length[..], &network.octets()].concat()),
            IpAddr::V6(network) => (&self.ipv6, [&length[..], &network.octets()].concat()),
        }
    }
}
