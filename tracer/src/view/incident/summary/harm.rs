//! Puts the worst harm that was measured into a sentence whose own figure is a lesser one.

use nvmelag_core::model::Nanos;
use nvmelag_core::text::counted;
use nvmelag_diagnosis::finding::{Evidence, HostFinding, Percentile, Rise};

use crate::view::incident::names;

/// The slowest request is worth telling from this many times the sentence's own figure.
const WORSE: f64 = 3.0;
/// It comes first from this many times that figure, if it is also long enough for a person to notice.
const FAR_WORSE: f64 = 10.0;
const NOTICEABLE: Nanos = Nanos::millis(100);
/// Beside such a request, a percentile that has not even doubled is left to the evidence.
const DOUBLED: f64 = 2.0;

fn longest(affected: &HostFinding) -> Nanos {
    let longest = affected.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Longest(longest) => Some(*longest),
        _ => None,
    });
    longest.unwrap_or_default()
}

/// `, with requests of up to 1.70 s`, or nothing. Without a `figure`, they must be long in themselves.
pub fn slowest(affected: &HostFinding, figure: Option<Nanos>) -> String {
    let longest = longest(affected);
    let is_worse = longest >= figure.map_or(NOTICEABLE, |figure| figure.times(WORSE));
    if is_worse { format!(", with requests of up to {longest}") } else { String::new() }
}

/// `, and 3 requests failed`, or nothing.
pub fn failures(affected: &HostFinding) -> String {
    let failed = affected.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Errors { errors: errors @ 1.., .. } => {
            Some(format!(", and {} failed", counted(*errors, "request")))
        }
        _ => None,
    });
    failed.unwrap_or_default()
}

pub fn slower(affected: &HostFinding, rise: Rise, name: &str, when: &str) -> String {
    let Rise { series, percentile, value, normal } = rise;
    let (requests, longest) = (names::requests(series.op), longest(affected));
    if longest < value.times(FAR_WORSE).max(NOTICEABLE) {
        let slowest = slowest(affected, Some(value));
        let figure =
            if percentile == Percentile::Mean { "The mean latency".into() } else { percentile.to_string() };
        return format!("{figure} of {requests} on {name} rose from {normal} to {value}{when}{slowest}");
    }
    let first = format!("Requests on {name} took up to {longest}{when}");
    if value < normal.times(DOUBLED) {
        return first;
    }
    format!("{first}, and {percentile} of {requests} rose from {normal} to {value}")
}
