//! Adding up what consecutive intervals observed.

use std::borrow::Borrow;
use std::collections::BTreeMap;

/// Folds a later observation into an earlier one.
pub trait Merge {
    fn merge_from(&mut self, later: &Self);

    /// All of them, folded in their order.
    fn merged(all: impl IntoIterator<Item = impl Borrow<Self>>) -> Self
    where
        Self: Default,
    {
        let mut sum = Self::default();
        all.into_iter().for_each(|each| sum.merge_from(each.borrow()));
        sum
    }
}

/// Counts by name. A missing key is unknown or never happened; the owner says which.
pub type Tally<K> = BTreeMap<K, u64>;

impl Merge for u64 {
    #[inline]
    fn merge_from(&mut self, later: &Self) {
        *self = self.saturating_add(*later);
    }
}

impl<T: Merge + Clone> Merge for Option<T> {
    fn merge_from(&mut self, later: &Self) {
        match (self.as_mut(), later) {
            (Some(earlier), Some(later)) => earlier.merge_from(later),
            (None, _) => self.clone_from(later),
            (_, None) => {}
        }
    }
}

impl<K: Ord + Clone, V: Merge + Clone> Merge for BTreeMap<K, V> {
    fn merge_from(&mut self, later: &Self) {
        for (key, value) in later {
            if let Some(earlier) = self.get_mut(key) {
                earlier.merge_from(value);
            } else {
                self.insert(key.clone(), value.clone());
            }
        }
    }
}
