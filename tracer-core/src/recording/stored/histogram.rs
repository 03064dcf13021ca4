//! A stored histogram: `{sum, first, counts}`. These are most of a recording's bytes.

use std::fmt;

use memchr::memmem::Finder;
use nvmelag_common::{bucket, lists};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Shape, UnknownFields};
use crate::model;

const TOO_WIDE: &str = "a histogram has buckets beyond the last";
const NOT_COUNTS: &str = "a histogram's counts are not a list of whole numbers";

/// The counts of consecutive buckets, from number `first`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Histogram {
    sum: u128,
    first: usize,
    counts: Vec<u64>,
    #[serde(skip_serializing_if = "super::is_default")]
    only_means: bool,
}

#[derive(Deserialize)]
struct Unchecked {
    sum: u128,
    first: usize,
    #[serde(deserialize_with = "counts")]
    counts: Vec<u64>,
    #[serde(default)]
    only_means: bool,
}

impl TryFrom<Unchecked> for Histogram {
    type Error = &'static str;

    fn try_from(Unchecked { sum, first, counts, only_means }: Unchecked) -> Result<Self, Self::Error> {
        if first.saturating_add(counts.len()) > bucket::COUNT {
            return Err(TOO_WIDE);
        }
        Ok(Self { sum, first, counts, only_means })
    }
}

/// Turns each `"counts":[1,2]` of a record into `"counts":"1,2"`. Most of a recording is these lists, and serde passes
/// over a string far more quickly. A list that has anything but digits and commas is left to serde.
pub fn quote_counts(record: &mut [u8]) {
    const OPENING: &[u8] = br#""counts":["#;
    let (finder, mut rest) = (Finder::new(OPENING), record);
    while let Some(offset) = finder.find(rest) {
        rest = &mut rest[offset + OPENING.len() - 1..];
        let Some(end) = memchr::memchr(b']', rest) else { return };
        if lists::has_only_digits_and_commas(&rest[1..end]) {
            (rest[0], rest[end]) = (b'"', b'"');
        }
        rest = &mut rest[end..];
    }
}

fn counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
    struct Counts;

    impl<'de> Visitor<'de> for Counts {
        type Value = Vec<u64>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of counts")
        }

        fn visit_str<E: Error>(self, quoted: &str) -> Result<Vec<u64>, E> {
            parse_counts(quoted.as_bytes()).map_err(E::custom)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<u64>, A::Error> {
            let mut counts = Vec::new();
            while let Some(count) = list.next_element()? {
                if counts.len() == bucket::COUNT {
                    return Err(Error::custom(TOO_WIDE));
                }
                counts.push(count);
            }
            Ok(counts)
        }
    }

    deserializer.deserialize_any(Counts)
}

fn parse_counts(quoted: &[u8]) -> Result<Vec<u64>, &'static str> {
    let mut counts = Vec::with_capacity(quoted.len().div_ceil(2).min(bucket::COUNT));
    let mut count = None;
    for &byte in quoted {
        match byte {
            b'0'..=b'9' => {
                let tens = count.unwrap_or(0_u64).checked_mul(10);
                count = Some(tens.and_then(|tens| tens.checked_add((byte - b'0').into())).ok_or(NOT_COUNTS)?);
            }
            b',' if counts.len() == bucket::COUNT => return Err(TOO_WIDE),
            b',' => counts.push(count.take().ok_or(NOT_COUNTS)?),
            _ => return Err(NOT_COUNTS),
        }
    }
    if !quoted.is_empty() {
        counts.push(count.ok_or(NOT_COUNTS)?);
    }
    Ok(counts)
}

impl Shape for Histogram {
    type Model = model::Histogram;

    fn store(model: model::Histogram) -> Self {
        let only_means = model.has_only_means();
        let (first, counts, sum) = model.into_parts();
        Self { sum, first, counts, only_means }
    }

    fn load(self, _: &mut UnknownFields) -> model::Histogram {
        model::Histogram::from_parts(self.first, self.counts, self.sum).with_only_means(self.only_means)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(list: &str) -> Option<Vec<u64>> {
        let mut json = format!(r#"{{"sum":1,"first":0,"counts":{list}}}"#).into_bytes();
        quote_counts(&mut json);
        serde_json::from_slice::<Histogram>(&json).ok().map(|histogram| histogram.counts)
    }

    #[test]
    fn counts_are_read_as_serde_reads_them_and_nothing_else_is_taken_for_a_count() {
        for list in ["[]", "[0]", "[7,0,18446744073709551615]", "[ 7,\n 0 ]"] {
            assert_eq!(read(list), Some(serde_json::from_str(list).unwrap()), "{list}");
        }
        let others = "7 [-1] [1.5] [1e3] [[1]] [\"1\"] [null] [18446744073709551616] [1,] [,1] [1,,2] [1";
        for list in others.split(' ') {
            assert_eq!(read(list), None, "{list}");
        }
    }

    #[test]
    fn quoting_leaves_a_name_as_it_is() {
        let json = serde_json::to_vec(&[r#""counts":[1,2]"#]).unwrap();
        let mut quoted = json.clone();
        quote_counts(&mut quoted);
        assert_eq!(quoted, json);
    }
}
