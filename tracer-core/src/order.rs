//! Sorting, and collecting into ordered maps and sets, with little code for each caller.
//!
//! The standard library compiles about 7 KiB of sorting code for each call of `sort_by`, `sort_by_key` and
//! `collect::<BTreeMap<_, _>>`. For nvmelag's 300 calls that is 2 MiB to optimize in each build, and for the daemon
//! to lock in RAM. Use those only for thousands of items in a loop that is measured.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

pub trait IntoOrdered: Iterator + Sized {
    /// Of items with the same key, the last one's value is kept.
    fn into_map<K: Ord, V>(self) -> BTreeMap<K, V>
    where
        Self: Iterator<Item = (K, V)>,
    {
        let mut map = BTreeMap::new();
        map.extend(self);
        map
    }

    fn into_set(self) -> BTreeSet<Self::Item>
    where
        Self::Item: Ord,
    {
        let mut set = BTreeSet::new();
        set.extend(self);
        set
    }
}

impl<I: Iterator> IntoOrdered for I {}

/// Stable sorts: items that compare as equal keep their order.
pub trait OrderBy<T> {
    fn order_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);
    /// Computes each item's key once.
    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);
}

impl<T> OrderBy<T> for [T] {
    fn order_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let swaps = swaps_that_sort(self.len(), &mut |a, b| compare(&self[a], &self[b]));
        swaps.into_iter().enumerate().for_each(|(place, other)| self.swap(place, other));
    }

    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys: Vec<K> = self.iter().map(key).collect();
        let swaps = swaps_that_sort(keys.len(), &mut |a, b| keys[a].cmp(&keys[b]));
        swaps.into_iter().enumerate().for_each(|(place, other)| self.swap(place, other));
    }
}

/// For each place in turn, the place to swap it with. It is not generic, so it is compiled once.
#[inline(never)]
fn swaps_that_sort(count: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources: Vec<usize> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    for place in 0..count {
        // An item that began before this place has been swapped away, perhaps more than once.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn results_are_those_of_the_standard_library(pairs in prop::collection::vec((0..20_u8, any::<u16>()), 0..200)) {
            let (mut expected, mut compared, mut keyed) = (pairs.clone(), pairs.clone(), pairs.clone());
            expected.sort_by_key(|pair| pair.0);
            compared.order_by(|a, b| a.0.cmp(&b.0));
            keyed.order_by_key(|pair| pair.0);
            prop_assert_eq!(&compared, &expected);
            prop_assert_eq!(&keyed, &expected);
            prop_assert_eq!(pairs.iter().copied().into_map(), pairs.iter().copied().collect());
            prop_assert_eq!(pairs.iter().into_set(), pairs.iter().collect());
        }
    }
}
