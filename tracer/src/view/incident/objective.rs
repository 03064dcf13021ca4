//! A missed objective in words.

use nvmelag_core::model::ObjectiveMiss;

use super::names;

/// `p99.9 of reads of inference on nvme0n1 was 5.10 ms, over its objective (read p99.9 <= 2ms for 30s)`.
pub fn missed(miss: &ObjectiveMiss, device: &str) -> String {
    let ObjectiveMiss { objective, tenant, value } = miss;
    let requests = objective.op.map(|op| format!(" of {}", names::requests(op))).unwrap_or_default();
    let tenant = tenant.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    format!(
        "{}{requests}{tenant} on {device} was {value}, over its objective ({objective})",
        objective.percentile
    )
}
