//! Arrays, thin pools and suspended volumes.

use super::{Ruling, failure, ok, warning};
use crate::audit::description::VolumeCondition;
use crate::audit::{Check, CheckId};
use crate::model::VolumeState;
use crate::text::percent;

/// LVM's own monitor begins to warn of a thin pool at this share.
const NEARLY_FULL: f64 = 0.8;

fn state(state: VolumeState) -> Ruling {
    let is = format!("It is {}", state.phrase());
    match state {
        VolumeState::Active => ok(format!("{is}.")),
        // Distributions check their arrays each month.
        VolumeState::Checking | VolumeState::Resyncing | VolumeState::Reshaping => {
            ok(format!("{is}, so its disks are slower until that ends."))
        }
        VolumeState::Rebuilding => {
            warning(format!("{is}, so it is slower and lacks redundancy until that ends."))
        }
        VolumeState::Degraded => warning(format!("{is}: a member is missing or has failed."))
            .by_hand("Find that member in /proc/mdstat or with `lvs -a`, and replace it."),
        VolumeState::Suspended => warning(format!("{is}, so all its I/O waits."))
            .by_hand("Find what suspended it. If that has ended, run `dmsetup resume` for it."),
        VolumeState::OutOfDataSpace => failure(format!("{is}, so writes to new blocks wait and then fail."))
            .by_hand("Grow the pool with `lvextend`, or delete some of its volumes or snapshots."),
        VolumeState::OutOfMetadataSpace => failure(format!("{is}, so writes to new blocks fail."))
            .by_hand("Grow its metadata with `lvextend --poolmetadatasize`."),
        VolumeState::ReadOnly | VolumeState::Failed => failure(format!("{is}, so writes fail."))
            .by_hand("Look in dmesg for the error of its metadata, and see lvmthin(7) for the repair."),
    }
}

fn space(data: f64, metadata: f64) -> Ruling {
    let used = format!(
        "{} of its data space and {} of its metadata space are used",
        percent(data),
        percent(metadata)
    );
    if data.max(metadata) < NEARLY_FULL {
        return ok(format!("{used}."));
    }
    warning(format!("{used}. When either is full, writes wait or fail."))
        .by_hand("Grow the pool with `lvextend`, or set thin_pool_autoextend_threshold in lvm.conf.")
}

pub fn judge(volumes: &[VolumeCondition]) -> Vec<Check> {
    let mut checks = Vec::new();
    for each in volumes {
        let subject = each.label.as_ref().unwrap_or(&each.name);
        checks.extend(each.state.map(|found| state(found).about(CheckId::VolumeState, subject)));
        let used = each.data_used_ratio.zip(each.metadata_used_ratio);
        checks.extend(
            used.map(|(data, metadata)| space(data, metadata).about(CheckId::ThinPoolSpace, subject)),
        );
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::Verdict::{self, Failure, Ok, Warning};

    fn results(state: VolumeState, used: Option<f64>) -> Vec<Verdict> {
        let volume = VolumeCondition {
            state: Some(state),
            data_used_ratio: used,
            metadata_used_ratio: Some(0.1),
            ..VolumeCondition::default()
        };
        judge(&[volume]).iter().map(|check| check.result).collect()
    }

    #[test]
    fn a_pool_warns_before_it_is_full_and_an_array_only_when_it_lacks_a_member() {
        assert_eq!(results(VolumeState::Active, Some(0.5)), [Ok, Ok]);
        assert_eq!(results(VolumeState::Active, Some(0.9)), [Ok, Warning]);
        assert_eq!(results(VolumeState::OutOfDataSpace, Some(1.0)), [Failure, Warning]);
        assert_eq!(results(VolumeState::Checking, None), [Ok]);
        assert_eq!(results(VolumeState::Degraded, None), [Warning]);
    }
}
