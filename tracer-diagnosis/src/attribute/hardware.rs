//! The evidence that the kernel and the drive publish. Only what is wrong, or rose during the trouble, counts.

use nvmelag_core::model::{Cause, Counter, Degradation, PowerSaving};

use crate::finding::{Evidence, HostFinding};
use crate::measure::DeviceWindow;
use crate::params::attribute::{LEAST_BYTES_WRITTEN, NOTABLE_AMPLIFICATION};

/// A healthy device counts none of these. It does count refreshes and soft ECC errors.
const FAULTS: [Counter; 7] = [
    Counter::IoTimeouts,
    Counter::AdminTimeouts,
    Counter::PcieUncorrectableErrors,
    Counter::PcieCorrectableErrors,
    Counter::PcieRetrainings,
    Counter::XorRecoveries,
    Counter::SlowCommands,
];
const FIBRE_CHANNEL_FAULTS: [Counter; 3] = [Counter::LinkDowns, Counter::CrcErrors, Counter::SymbolErrors];

/// Of an episode.
pub fn evidence(window: &DeviceWindow) -> Vec<Evidence> {
    let mut evidence: Vec<Evidence> = window.degraded.values().cloned().map(Evidence::Degraded).collect();
    let of_port = FIBRE_CHANNEL_FAULTS.into_iter().filter(|_| window.device.fc_host.is_some());
    let counted = FAULTS.into_iter().chain(of_port).map(|counter| (counter, window.counter(counter)));
    evidence.extend(
        counted.filter(|&(_, count)| count > 0).map(|(counter, count)| Evidence::Counted(counter, count)),
    );
    let written = window.counter(Counter::HostBytesWritten);
    let amplification = window.counter(Counter::MediaBytesWritten) as f64 / written.max(1) as f64;
    if written >= LEAST_BYTES_WRITTEN && amplification >= NOTABLE_AMPLIFICATION {
        evidence.push(Evidence::WriteAmplification(amplification));
    }
    evidence
}

/// Adds how the device is set up, to a finding about how it always is.
pub fn add_settings(finding: &mut HostFinding) {
    let device = &finding.device;
    if finding.cause() == Cause::PowerState {
        let power = device.power_saving.filter(PowerSaving::may_sleep);
        finding.evidence.extend(power.map(Evidence::PowerSaving));
    } else if finding.symptom.is_standing() {
        finding.evidence.extend(Degradation::of(device, None).map(Evidence::Degraded));
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::{Confidence, Device};

    use super::*;
    use crate::finding::{CauseShare, Symptom};

    #[test]
    fn power_settings_are_evidence_only_of_a_drive_that_was_slow_to_wake_and_may_sleep() {
        let evidence = |cause, has_apst| {
            let power_saving = Some(PowerSaving { has_apst, ..PowerSaving::default() });
            let device = Device { power_saving, ..Device::named("nvme0n1") };
            let causes = vec![CauseShare::whole(cause, Confidence::Likely)];
            let mut finding = HostFinding::new(device.into(), Default::default(), Symptom::Reported, causes);
            add_settings(&mut finding);
            finding.evidence.len()
        };
        let cases = [(Cause::PowerState, true), (Cause::PowerState, false), (Cause::LocalDevice, true)];
        assert_eq!(cases.map(|(cause, has_apst)| evidence(cause, has_apst)), [1, 0, 0]);
    }
}
