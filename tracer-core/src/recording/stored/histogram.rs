//! A stored histogram: `{sum, first, counts}`. These are most of a recording's bytes.

use nvmelag_common::bucket;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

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

/// Most of a recording is these lists. serde takes three times as long over them, since it asks of each count
/// whether it is an unknown field. So it only checks that the list is JSON.
fn counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
    let json = Box::<RawValue>::deserialize(deserializer)?;
    parse_counts(json.get().as_bytes()).map_err(D::Error::custom)
}

fn parse_counts(json: &[u8]) -> Result<Vec<u64>, &'static str> {
    let list = json.strip_prefix(b"[").ok_or(NOT_COUNTS)?;
    let mut counts = Vec::with_capacity((list.len() / 2).min(bucket::COUNT));
    let mut count = None;
    for &byte in list {
        match byte {
            b'0'..=b'9' => {
                let tens = count.unwrap_or(0_u64).checked_mul(10);
                count = Some(tens.and_then(|tens| tens.checked_add((byte - b'0').into())).ok_or(NOT_COUNTS)?);
            }
            b',' if counts.len() == bucket::COUNT => return Err(TOO_WIDE),
            b',' | b']' => counts.extend(count.take()),
            _ if byte.is_ascii_whitespace() => {}
            _ => return Err(NOT_COUNTS),
        }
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

    #[test]
    fn counts_are_read_as_serde_reads_them_and_nothing_else_is_taken_for_a_count() {
        for json in ["[]", "[0]", "[ 7,\n 0, 18446744073709551615 ]"] {
            assert_eq!(parse_counts(json.as_bytes()), Ok(serde_json::from_str::<Vec<u64>>(json).unwrap()));
        }
        for json in ["7", "[-1]", "[1.5]", "[1e3]", "[[1]]", "[\"1\"]", "[null]", "[18446744073709551616]"] {
            assert_eq!(parse_counts(json.as_bytes()), Err(NOT_COUNTS), "{json}");
        }
    }
}
