//! A stored histogram: `{sum, first, counts}`. These are most of a recording's bytes.

use std::fmt;

use nvmelag_common::bucket;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Shape, UnknownFields};
use crate::model;

const TOO_WIDE: &str = "a histogram has buckets beyond the last";

/// The counts of consecutive buckets, from number `first`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Histogram {
    sum: u128,
    first: usize,
    counts: Vec<u64>,
}

#[derive(Deserialize)]
struct Unchecked {
    sum: u128,
    first: usize,
    #[serde(deserialize_with = "counts")]
    counts: Vec<u64>,
}

impl TryFrom<Unchecked> for Histogram {
    type Error = &'static str;

    fn try_from(Unchecked { sum, first, counts }: Unchecked) -> Result<Self, Self::Error> {
        if first.saturating_add(counts.len()) > bucket::COUNT {
            return Err(TOO_WIDE);
        }
        Ok(Self { sum, first, counts })
    }
}

/// Allocates once, and stops at the first count too many.
fn counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
    struct CountsVisitor;

    impl<'de> Visitor<'de> for CountsVisitor {
        type Value = Vec<u64>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of counts")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<u64>, A::Error> {
            let mut counts = [0; bucket::COUNT];
            let mut length = 0;
            while let Some(count) = list.next_element()? {
                *counts.get_mut(length).ok_or_else(|| A::Error::custom(TOO_WIDE))? = count;
                length += 1;
            }
            Ok(counts[..length].to_vec())
        }
    }

    deserializer.deserialize_seq(CountsVisitor)
}

impl Shape for Histogram {
    type Model = model::Histogram;

    fn store(model: model::Histogram) -> Self {
        let (first, counts, sum) = model.into_parts();
        Self { sum, first, counts }
    }

    fn load(self, _: &mut UnknownFields) -> model::Histogram {
        model::Histogram::from_parts(self.first, self.counts, self.sum)
    }
}
