//! PCIe and Fibre Channel links, and the power states of drives.

use super::{Ruling, ok, unknown, warning};
use crate::audit::description::{Host, PcieDevice};
use crate::audit::fix::Caution;
use crate::audit::{Check, CheckId};
use crate::model::{Counter, Nanos, PowerSaving, Tally};
use crate::text::{counted, grouped};

/// Plugging a link in gives a few errors, so fewer than this since boot say nothing.
const SOME_ERRORS: u64 = 100;
/// A sound PCIe link corrects an error now and then. One in this time, on average since boot, is too many.
const BETWEEN_ERRORS: Nanos = Nanos::secs(60);
/// The kernel's default for APST. A drive that keeps to it is as its maker and the kernel mean it to be.
const DEFAULT_APST_LATENCY: Nanos = Nanos::millis(100);

fn pcie_link(device: &PcieDevice) -> Ruling {
    let Some(link) = &device.link else {
        return unknown("Its PCIe link cannot be read: it is virtual, or suspended to save power.");
    };
    let found = format!("Its PCIe link {}.", link.describe());
    match link.remedy() {
        Some(remedy) => warning(found).by_hand(remedy),
        None if link.may_be_saving_power() => {
            unknown(format!("{found} An idle link may slow down to save power, so check it under load."))
        }
        None if link.slot_max.is_none() && link.current != link.device_max => {
            unknown(format!("{found} What its slot can do cannot be read."))
        }
        None => ok(found),
    }
}

fn pcie_errors(errors: &Tally<Counter>, uptime: Nanos) -> Ruling {
    let [Some(&corrected), Some(&uncorrected)] =
        [Counter::PcieCorrectableErrors, Counter::PcieUncorrectableErrors]
            .map(|counter| errors.get(&counter))
    else {
        return unknown(
            "The kernel counts no PCIe errors for it: it has no AER, or the firmware handles them.",
        );
    };
    let found = format!(
        "Since boot, its PCIe link has had {} and {}.",
        counted(corrected, "correctable error"),
        counted(uncorrected, "uncorrectable error")
    );
    if uncorrected > 0 || corrected >= SOME_ERRORS.max(uptime.0 / BETWEEN_ERRORS.0) {
        warning(found).by_hand("Look for AER in dmesg. Reseat the device, and check its riser or cable.")
    } else {
        ok(found)
    }
}

fn power_saving(controller: &str, power: PowerSaving) -> Ruling {
    let Some(command) = power.command_to_turn_off(controller) else {
        return ok("It does not sleep when it is idle.");
    };
    let found = format!("When it is idle, {}.", power.describe());
    if power.runtime_suspend || power.apst_max_latency_ns.is_none_or(|most| most > DEFAULT_APST_LATENCY) {
        warning(format!("{found} The first request after a pause waits for that."))
            .fix(command, Caution::LOST_AT_REBOOT)
    } else {
        ok(format!("{found} That is within the kernel's default."))
    }
}

/// A link that comes up counts invalid words, and one that is replugged a failure. Neither damages frames.
fn fc_errors(errors: &Tally<Counter>) -> Ruling {
    match errors.get(&Counter::CrcErrors) {
        None => unknown("Its driver does not count damaged frames."),
        Some(&frames) => {
            let found =
                format!("Frames with a CRC error since its counters were reset: {}.", grouped(frames));
            if frames < SOME_ERRORS {
                return ok(found);
            }
            warning(format!("{found} Each costs a command its timeout.")).by_hand(
                "Clean or replace its cable and optics, and compare the counters of the switch port.",
            )
        }
    }
}

pub fn judge(host: &Host) -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, device) in &host.pcie {
        checks.push(pcie_link(device).about(CheckId::PcieLink, name));
        checks.push(pcie_errors(&device.errors, host.uptime_ns).about(CheckId::PcieErrors, name));
    }
    for name in host.drives.keys() {
        let mut own = host.paths.iter().filter(|path| path.device.controller.as_ref() == Some(name));
        if let Some(power) = own.find_map(|path| path.device.power_saving) {
            checks.push(power_saving(name, power).about(CheckId::PowerSaving, name));
        }
    }
    for (name, errors) in &host.fc_hosts {
        checks.push(fc_errors(errors).about(CheckId::FcErrors, name));
    }
    checks
}
