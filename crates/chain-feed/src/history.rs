//! The finalized chain's blockhashes, joined from the overlapping lists that a node gives.

use std::collections::VecDeque;

use sigverify_chain::Blockhashes;

/// A blockhash is valid at ages 0 to 150, counted in blocks.
const VALID_AGES: usize = 151;

/// The finalized blockhashes, newest first and without gaps, so that a hash's index is its age.
#[derive(Default)]
pub(crate) struct History(VecDeque<[u8; 32]>);

impl History {
    /// Takes in a finalized block's list, newest first.
    pub(crate) fn extend(&mut self, list: &[[u8; 32]]) {
        let newer = match list.iter().position(|hash| Some(hash) == self.0.front()) {
            Some(count) => count,
            // An endpoint with several nodes behind it may give a list that is a little older than
            // the last, which adds nothing.
            None if list.first().is_some_and(|hash| self.0.contains(hash)) => 0,
            // The list does not overlap the history, so nothing shows which of them is newer. A
            // wrong guess would call live hashes expired, so start again.
            None => {
                self.0.clear();
                list.len()
            }
        };
        self.0
            .truncate(VALID_AGES + Blockhashes::MAX_EXPIRED - newer);
        list[..newer]
            .iter()
            .rev()
            .for_each(|&hash| self.0.push_front(hash));
    }

    /// Every later block descends from the finalized one, so a hash that is too old there has
    /// expired for good. The recent hashes come from the `processed` block's list, which may be on
    /// any fork.
    pub(crate) fn blockhashes(&self, processed: &[[u8; 32]]) -> Blockhashes {
        // The list stops at age 149, one short of the oldest valid hash, so that hash is taken from
        // the history.
        let oldest = processed.get(VALID_AGES - 2);
        let mut from_oldest = self.0.iter().skip_while(|&hash| Some(hash) != oldest);
        let recent = processed.iter().chain(from_oldest.nth(1));
        Blockhashes::new(recent, self.0.iter().skip(VALID_AGES))
    }
}
