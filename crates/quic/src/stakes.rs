//! Who has how much of the stake.

use std::collections::HashMap;

/// The weight of a peer that has all the stake.
pub(crate) const WHOLE: u32 = 1_000_000;

/// Each staked peer's share, in millionths. Collecting keys and their lamports
/// is [`Stakes::new`] without overrides.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stakes(HashMap<[u8; 32], u32>);

impl Stakes {
    /// With Agave's default flags, less than one part in this many of the stake counts as none.
    pub const DEFAULT_THRESHOLD: u32 = 50_000;

    /// Takes keys and their lamports. An override replaces the cluster's figure,
    /// and of two entries for one key the later counts. A key with less than one
    /// part in `threshold` of the stake counts as unstaked.
    ///
    /// Shares are of the cluster's stake, unless the overrides lower the total, and at
    /// most all of it. So a huge override, such as another daemon's, pushes nobody under
    /// the threshold. Only when the cluster has no stake are they shares of the overrides.
    pub fn new(
        cluster: impl IntoIterator<Item = ([u8; 32], u64)>,
        overrides: impl IntoIterator<Item = ([u8; 32], u64)>,
        threshold: u32,
    ) -> Self {
        let sum = |stakes: &HashMap<_, u64>| stakes.values().copied().map(u128::from).sum::<u128>();
        let mut stakes = HashMap::from_iter(cluster);
        let cluster_total = sum(&stakes);
        stakes.extend(overrides);
        let total = match cluster_total {
            0 => sum(&stakes),
            total => total.min(sum(&stakes)),
        };
        let total = total.max(1);
        stakes.retain(|_, stake| u128::from(*stake) * u128::from(threshold) >= total);
        let weight = |stake| (u128::from(stake).min(total) * u128::from(WHOLE) / total) as u32;
        let weights = stakes.into_iter();
        Self(
            weights
                .map(|(key, stake)| (key, weight(stake).max(1)))
                .collect(),
        )
    }

    /// `None` for a key that counts as unstaked.
    pub fn weight(&self, key: &[u8; 32]) -> Option<u32> {
        self.0.get(key).copied()
    }

    /// How many keys count as staked.
    pub fn peers(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<([u8; 32], u64)> for Stakes {
    fn from_iter<I: IntoIterator<Item = ([u8; 32], u64)>>(stakes: I) -> Self {
        Self::new(stakes, [], Self::DEFAULT_THRESHOLD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_override_changes_nobody_elses_share() {
        let keyed = |(key, stake)| ([key; 32], stake);
        let cluster = [(1, 899_970), (2, 30), (3, 100_000)].map(keyed);
        let overrides = [(3, 0), (4, 5_000_000_000_000_000_000), (5, 500)].map(keyed);
        let stakes = Stakes::new(cluster, overrides, Stakes::DEFAULT_THRESHOLD);
        let weights = [1, 2, 3, 4, 5].map(|key| stakes.weight(&[key; 32]));
        assert_eq!(
            weights,
            [Some(899_970), Some(30), None, Some(WHOLE), Some(500)]
        );
        let alone = Stakes::new([], [(1, 1), (2, 3)].map(keyed), Stakes::DEFAULT_THRESHOLD);
        assert_eq!(alone.weight(&[1; 32]), Some(250_000));
    }

    #[test]
    fn whoever_agave_counts_as_staked_is_staked() {
        let keyed = |(key, stake)| ([key; 32], stake);
        let cluster = [(1, 4_999_990), (2, 5_000_000), (3, 9), (4, 1)].map(keyed);
        let is_staked = |overrides: &[(u8, u64)], threshold| {
            let stakes = Stakes::new(cluster, overrides.iter().copied().map(keyed), threshold);
            [3, 4].map(|key| stakes.weight(&[key; 32]).is_some())
        };
        assert_eq!(is_staked(&[], 1_000_000), [false, false]);
        assert_eq!(is_staked(&[(2, 0)], 1_000_000), [true, false]);
        assert_eq!(is_staked(&[], 10_000_000), [true, true]);
    }

    #[test]
    fn shares_survive_huge_stakes_and_leave_out_dust() {
        let stakes = [(1, 5), (1, u64::MAX), (2, u64::MAX), (3, 1 << 40), (4, 0)];
        let stakes = Stakes::from_iter(stakes.map(|(key, stake)| ([key; 32], stake)));
        let weights = [1, 2, 3, 4].map(|key| stakes.weight(&[key; 32]));
        assert_eq!(weights, [Some(499_999), Some(499_999), None, None]);
        assert_eq!(Stakes::from_iter([([1; 32], 0)]).peers(), 0);
    }
}
