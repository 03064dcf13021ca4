//! Metrics of how near each disk is to its limits: the operator's objectives, and its own learned maximum.

use std::collections::BTreeMap;

use nvmelag_core::model::{ObjectiveState, ObjectiveStatus};

use super::family::{Families, labels};

pub fn add(out: &mut Families, objectives: &[ObjectiveStatus], utilization: &BTreeMap<String, f64>) {
    let rows = || {
        objectives
            .iter()
            .filter_map(|row| Some((labels!(objective = row.objective, device = row.device.as_ref()?), row)))
    };
    let known = || rows().filter(|(_, row)| row.state != ObjectiveState::Unknown);
    out.gauge(
        "objective_missed",
        "1 while an objective is missed, 0 while it is not, and absent with too few requests to judge",
        known().map(|(labels, row)| (labels, u8::from(row.state == ObjectiveState::Missed))),
    );
    out.amount(
        "objective_missed_seconds",
        "Time that was over the limit while an objective was missed",
        rows().map(|(labels, row)| (labels, row.missed_seconds)),
    );
    out.gauge(
        "device_utilization_ratio",
        "The share of its learned maximum that a disk delivered in the last second",
        utilization.iter().map(|(device, &share)| (labels!(device = device), share)),
    );
}
