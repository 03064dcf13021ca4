//! The message of an event that ends a latency spike. Its start has the summary of its incident.

use nvmelag_core::model::{Nanos, Reason};
use nvmelag_core::text;

pub fn ended(device: &str, reason: Reason, lasted: Nanos, since_last_seen: Nanos) -> String {
    match reason {
        Reason::Recovered => format!("{device} is back to normal after {lasted}."),
        Reason::NewNormal => {
            format!("{device} has not recovered, but after a day its latency is taken for the new normal.")
        }
        Reason::Operator => {
            format!("After {lasted}, an operator has accepted the latency of {device} as normal.")
        }
        Reason::Idle => format!(
            "It is not known whether {device} is healthy: its requests were slow or failed for {lasted}, and too \
             few like them have come in the {} since.",
            text::length(since_last_seen)
        ),
        Reason::Escalated => format!("After {lasted}, the trouble of {device} goes on as another incident."),
        Reason::Shutdown => format!("{device} had not recovered after {lasted}, when nvmelag stopped."),
        _ => format!("{device} has gone after {lasted}, without recovering."),
    }
}
