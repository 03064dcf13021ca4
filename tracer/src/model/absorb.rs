//! Adding up what consecutive intervals observed.

use std::collections::BTreeMap;

/// Folds a later observation into an earlier one.
pub trait Absorb {
    fn absorb(&mut self, later: &Self);
}

/// Counts by name. A missing key is unknown or never happened; the owner says which.
pub type Tally<K> = BTreeMap<K, u64>;

impl Absorb for u64 {
    fn absorb(&mut self, later: &Self) {
        *self = self.saturating_add(*later);
    }
}

impl<T: Absorb + Clone> Absorb for Option<T> {
    fn absorb(&mut self, later: &Self) {
        match (self.as_mut(), later) {
            (Some(earlier), Some(later)) => earlier.absorb(later),
            (None, _) => self.clone_from(later),
            (_, None) => {}
        }
    }
}

impl<K: Ord + Clone, V: Absorb + Clone> Absorb for BTreeMap<K, V> {
    fn absorb(&mut self, later: &Self) {
        for (key, value) in later {
            match self.get_mut(key) {
                Some(earlier) => earlier.absorb(value),
                None => drop(self.insert(key.clone(), value.clone())),
            }
        }
    }
}
