//! The words for what the kernel and a drive publish: timeouts, links, ANA, heat and the OCP logs.

use nvmelag_core::model::{Cause, Counter, Degradation, Device, Transport};
use nvmelag_core::text::counted;
use nvmelag_diagnosis::finding::Evidence;

/// Fewer correctable errors than this cost a link no time that could be noticed.
const MANY_CORRECTED: u64 = 100;

fn counter_line(counter: Counter, count: u64, device: &Device) -> Option<(&'static str, String)> {
    let some = |noun| counted(count, noun);
    let pcie =
        if device.transport == Transport::Pcie { "the drive's PCIe link" } else { "the NIC's PCIe link" };
    let port = format!("Fibre Channel port {}", device.fc_host.as_deref().unwrap_or_default());
    Some(match counter {
        Counter::TimeoutResets => {
            ("timeout_resets", format!("the driver reset the controller {} after a timeout", some("time")))
        }
        Counter::IoTimeouts => ("io_timeouts", format!("{} timed out", some("I/O command"))),
        Counter::AdminTimeouts if device.transport.is_fabric() => {
            ("admin_timeouts", format!("{} timed out, such as a keep-alive", some("admin command")))
        }
        Counter::AdminTimeouts => ("admin_timeouts", format!("{} timed out", some("admin command"))),
        Counter::PcieCorrectableErrors => {
            ("pcie_correctable_errors", format!("{pcie} had {}", some("correctable error")))
        }
        Counter::PcieUncorrectableErrors => {
            ("pcie_uncorrectable_errors", format!("{pcie} had {}", some("uncorrectable error")))
        }
        Counter::PcieRetrainings => ("pcie_retrainings", format!("{pcie} was retrained {}", some("time"))),
        Counter::XorRecoveries => {
            ("xor_recoveries", format!("the drive rebuilt data from its parity {}", some("time")))
        }
        Counter::SlowCommands => {
            ("slow_commands", format!("the drive's own latency monitor counted {}", some("slow command")))
        }
        Counter::LinkDowns => ("fc_link_downs", format!("{port} lost its link {}", some("time"))),
        Counter::CrcErrors => ("fc_crc_errors", format!("{port} received {}", some("damaged frame"))),
        Counter::SymbolErrors => ("fc_invalid_words", format!("{port} received {}", some("invalid word"))),
        _ => return None,
    })
}

/// Its kind, its figure and its text.
pub fn line(evidence: &Evidence, device: &Device) -> Option<(&'static str, Option<f64>, String)> {
    Some(match *evidence {
        Evidence::Degraded(ref degradation) => (degradation.kind(), None, degradation.describe(device)),
        Evidence::Counted(counter, count) => {
            let (kind, text) = counter_line(counter, count, device)?;
            (kind, Some(count as f64), text)
        }
        Evidence::GivenUpAtTimeout(timeout) => (
            "timeout_ns",
            Some(timeout.0 as f64),
            format!("a request was taken from the controller after its timeout of {timeout} had run out"),
        ),
        Evidence::WriteAmplification(ratio) => (
            "write_amplification",
            Some(ratio),
            format!("the drive wrote {ratio:.1} times as much to its media as it was sent"),
        ),
        Evidence::PowerSaving(power) => (
            "power_saving_ns",
            power.apst_max_latency_ns.map(|most| most.0 as f64),
            format!("when the drive is idle, {}", power.describe()),
        ),
        _ => return None,
    })
}

/// The clause of a summary that names the cause.
pub fn clause(cause: Cause, evidence: &Evidence) -> Option<String> {
    let clause = match (cause, evidence) {
        (
            Cause::ControllerReset,
            Evidence::Counted(Counter::TimeoutResets, _) | Evidence::GivenUpAtTimeout(_),
        ) => "and the driver reset the controller because a command timed out",
        (_, Evidence::Degraded(Degradation::NoOptimizedPath)) if may_be_beyond_this_host(cause) => {
            "while no path was ANA optimized"
        }
        _ => return None,
    };
    Some(clause.into())
}

fn may_be_beyond_this_host(cause: Cause) -> bool {
    matches!(cause, Cause::Fabric | Cause::Target | Cause::FabricOrTarget | Cause::Unknown)
}

/// The step for a `controller_reset`.
pub fn after_reset(device: &Device) -> String {
    match (&device.controller, device.transport) {
        (Some(controller), Transport::Pcie) => format!(
            "Look at dmesg, `nvme error-log /dev/{controller}` and `nvme smart-log /dev/{controller}`, and make sure that \
             the drive's data has another copy. The drive left a command unanswered. If that happens again, look for \
             newer firmware."
        ),
        _ => "Look at the target's log and at the disks behind the namespace. The target left a command unanswered until \
              its timeout, and nothing shows a fault of the wire."
            .into(),
    }
}

/// The step that a piece of evidence calls for, if it can bring about `cause`. It comes before the cause's own.
pub fn step(cause: Cause, evidence: &Evidence, device: &Device) -> Option<String> {
    let is_drives = matches!(cause, Cause::LocalDevice | Cause::Saturated | Cause::Unknown);
    let is_failure = matches!(cause, Cause::ControllerReset | Cause::IoErrors | Cause::PathFailover);
    let is_links = is_drives
        || matches!(cause, Cause::Fabric | Cause::FabricOrTarget | Cause::FabricLoss | Cause::PfcCongestion);
    match evidence {
        Evidence::Degraded(degradation) => {
            let fits = match degradation {
                Degradation::NoOptimizedPath => may_be_beyond_this_host(cause),
                Degradation::PcieLink(_) => is_links,
                Degradation::HeatAlarm => is_drives || is_failure,
            };
            fits.then(|| degradation.remedy())
        }
        Evidence::Counted(Counter::PcieUncorrectableErrors | Counter::PcieRetrainings, _)
        | Evidence::Counted(Counter::PcieCorrectableErrors, MANY_CORRECTED..)
            if is_links || is_failure =>
        {
            let what = if device.transport == Transport::Pcie { "drive" } else { "NIC" };
            Some(format!("Look for AER in dmesg, reseat the {what}, and check its riser or cable."))
        }
        Evidence::Counted(Counter::LinkDowns | Counter::CrcErrors | Counter::SymbolErrors, _)
            if is_links || is_failure || cause == Cause::Target =>
        {
            let port = device.fc_host.as_ref()?;
            Some(format!("Check the cable, the optics and the switch port of Fibre Channel port {port}."))
        }
        Evidence::PowerSaving(power) => {
            let command = power.command_to_turn_off(device.controller.as_ref()?)?;
            Some(format!("To keep the drive awake until the next boot, run `{command}`."))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::{Controller, Interval, Nanos, PcieLink, Selection, Setup};
    use nvmelag_core::testing::{interval, path, pcie_link, requests};
    use nvmelag_diagnosis::sources::host::Analysis;

    use super::*;

    /// A synthetic run that is slow for its last 20 s, in which `change` acts. Gives the kinds of evidence and the advice.
    fn told(before: &Device, during: &Device, change: impl Fn(&mut Interval)) -> (Vec<String>, String) {
        let mut analysis = Analysis::new(Setup::default(), Selection::default());
        for second in 0..80 {
            let (device, count, micros) = if second < 60 { (before, 2000, 100) } else { (during, 100, 2100) };
            let mut interval = interval(second, device, requests(&[(count, [3, 1, micros, 2])]));
            if second >= 60 {
                change(&mut interval);
            }
            analysis.observe(&interval, true);
        }
        let incident = crate::view::incident::verdict(&analysis, &analysis.conclusion()).incidents.remove(0);
        (incident.evidence.into_iter().map(|each| each.kind).collect(), incident.advice)
    }

    #[track_caller]
    fn assert_leads((kinds, advice): (Vec<String>, String), kind: &str, step: &str) {
        assert!(kinds.iter().any(|each| each == kind) && advice.starts_with(step), "{kinds:?} {advice}");
    }

    fn drive_with(controller: &Controller) -> (Vec<String>, String) {
        let drive = path("nvme1n1", Transport::Pcie);
        told(&drive, &drive, |interval| {
            interval.activity.context.controllers.insert("nvme1".into(), controller.clone());
        })
    }

    fn counting(counts: &[(Counter, u64)]) -> Controller {
        Controller { counters: counts.iter().copied().collect(), ..Controller::default() }
    }

    #[test]
    fn what_is_wrong_with_a_path_is_evidence_and_gives_the_first_step() {
        let tcp = path("nvme1c1n1", Transport::Tcp);
        let detour = Device { lacks_optimized_path: true, ..tcp.clone() };
        assert_leads(told(&tcp, &detour, |_| {}), "no_optimized_path", "Connect a path");
        let slot = PcieLink { port_speed_mbps: Some(100_000), ..pcie_link((8000, 8), (8000, 16), (8000, 8)) };
        let narrow = Device { pcie_link: Some(slot), ..tcp };
        assert_leads(told(&narrow, &narrow, |_| {}), "pcie_link", "Move PCI device");
        let fc =
            Device { fc_host: Some("host3".into()), ports: Vec::new(), ..path("nvme1c1n1", Transport::Fc) };
        let damaged = told(&fc, &fc, |interval| {
            interval.activity.context.fc_hosts.insert("host3".into(), [(Counter::CrcErrors, 4)].into());
        });
        assert_leads(damaged, "fc_crc_errors", "Check the cable");
    }

    #[test]
    fn what_is_wrong_with_a_drive_is_evidence_and_gives_the_first_step() {
        let hot = Controller { heat_alarm: Some(true), ..Controller::default() };
        assert_leads(drive_with(&hot), "heat_alarm", "Check the drive's cooling");
        let noisy = counting(&[(Counter::PcieCorrectableErrors, 50)]);
        assert_leads(drive_with(&noisy), "pcie_correctable_errors", "Look for AER");
        let collecting =
            counting(&[(Counter::HostBytesWritten, 1 << 30), (Counter::MediaBytesWritten, 9 << 30)]);
        assert_leads(drive_with(&collecting), "write_amplification", "");
    }

    #[test]
    fn what_is_as_it_should_be_is_no_evidence() {
        let plain = path("nvme1n1", Transport::Pcie);
        let power = nvmelag_core::model::PowerSaving {
            has_apst: true,
            apst_max_latency_ns: Some(Nanos::millis(100)),
            runtime_suspend: false,
        };
        let link = pcie_link((8000, 4), (16_000, 4), (8000, 16));
        let drive = Device { pcie_link: Some(link), power_saving: Some(power), ..plain.clone() };
        let counts = counting(&[(Counter::PcieCorrectableErrors, 0), (Counter::Refreshes, 9)]);
        let well = Controller { heat_alarm: Some(false), ..counts };
        let with_facts = told(&drive, &drive, |interval| {
            interval.activity.context.controllers.insert("nvme1".into(), well.clone());
        });
        assert_eq!(with_facts, told(&plain, &plain, |_| {}));
    }
}
