//! A PCI device's link and errors, and a drive's power settings. Nothing here sends a command to a drive.

use std::path::{Path, PathBuf};

use super::sysfs;
use nvmelag_core::model::{Counter, Nanos, PcieLink, PcieRate, PowerSaving, Tally};

/// Each file of AER, with its total and the part of that which is no fault of a link. Probing a device for
/// what it supports makes that part on many healthy hosts.
const AER_FILES: [(Counter, &str, &str, &str); 3] = [
    (Counter::PcieCorrectableErrors, "aer_dev_correctable", "TOTAL_ERR_COR", "NonFatalErr"),
    (Counter::PcieUncorrectableErrors, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL", "UnsupReq"),
    (Counter::PcieUncorrectableErrors, "aer_dev_fatal", "TOTAL_ERR_FATAL", "UnsupReq"),
];
const WIDEST: u8 = 32;

/// `which` is `current` or `max`. A link that is down or emulated has no speed, and a width of 0 or 255.
fn rate(folder: &Path, which: &str) -> Option<PcieRate> {
    let speed = sysfs::text(folder.join(format!("{which}_link_speed")))?;
    let gigatransfers: f64 = speed.split_once(" GT/s")?.0.parse().ok()?;
    let width = sysfs::parse(folder.join(format!("{which}_link_width")))?;
    (1..=WIDEST).contains(&width).then_some(PcieRate { speed_mts: (gigatransfers * 1000.0) as u32, width })
}

/// The folders of a drive or a NIC, of its slot, and then of each switch above it and that switch's slot.
pub struct PciPath(Vec<PathBuf>);

impl PciPath {
    /// `owner` is the folder of a controller or an interface. `None` unless that is a PCIe device.
    pub fn of(owner: &Path) -> Option<Self> {
        let device = owner.join("device");
        // A virtual function has no link of its own.
        let device = device.join("physfn").canonicalize().or_else(|_| device.canonicalize()).ok()?;
        let folders = device.ancestors().take_while(|folder| folder.join("max_link_width").exists());
        let folders: Vec<PathBuf> = folders.map(Path::to_owned).collect();
        (!folders.is_empty()).then_some(Self(folders))
    }

    /// The worst of its links. `port_speed` gives a NIC's line speed.
    pub fn link(&self, under_load: bool, port_speed: impl Fn() -> Option<u32>) -> Option<PcieLink> {
        // The kernel may resume a suspended device to read its link.
        if sysfs::text(self.0[0].join("power/runtime_status"))
            .is_some_and(|state| state.starts_with("suspend"))
        {
            return None;
        }
        let links = self.0.chunks(2).filter_map(|ends| {
            let (current, device_max) = (rate(&ends[0], "current")?, rate(&ends[0], "max")?);
            Some(PcieLink {
                address: ends[0].file_name()?.to_string_lossy().into_owned(),
                current,
                device_max,
                slot_max: ends.get(1).and_then(|slot| rate(slot, "max")),
                under_load,
                port_speed_mbps: if current == device_max { None } else { port_speed() },
            })
        });
        links.min_by_key(|link| (link.fault().is_none(), link.current.megabits()))
    }

    /// Since boot, at both ends of its links. The kernel keeps these counts in its own memory.
    pub fn errors(&self) -> Tally<Counter> {
        let mut errors = Tally::new();
        for folder in &self.0 {
            for (counter, file, total, harmless) in AER_FILES {
                let Some(text) = sysfs::text(folder.join(file)) else { break };
                let count = |name: &str| {
                    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
                };
                if let Some(total) = count(total) {
                    *errors.entry(counter).or_default() += total.saturating_sub(count(harmless).unwrap_or(0));
                }
            }
        }
        errors
    }
}

/// `controller` is the folder of a local NVMe controller.
pub fn power_saving(controller: &Path) -> PowerSaving {
    // The file is there only if the drive has APST. It may also say `auto` or `any`, which set no limit.
    let tolerance = sysfs::text(controller.join("power/pm_qos_latency_tolerance_us"));
    let power = controller.join("device/power");
    // Many hosts allow it for every device, and it happens only if the driver can do it.
    let runtime_suspend = sysfs::parse::<u64>(power.join("runtime_suspended_time"))
        .is_some_and(|time| time > 0)
        && sysfs::text(power.join("control")).is_some_and(|control| control == "auto");
    PowerSaving {
        has_apst: tolerance.is_some(),
        apst_max_latency_ns: tolerance.and_then(|text| text.parse().ok()).map(Nanos::micros),
        runtime_suspend,
    }
}

/// On a synthetic sysfs.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysfs::write_all;
    use nvmelag_core::model::PcieFault;

    const ROOT_PORT: &str = "pci0000:00/0000:00:01.0";
    const SWITCH: &str = "pci0000:00/0000:00:01.0/0000:01:00.0";
    const SLOT: &str = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0";
    const DRIVE: &str = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0";

    /// A drive behind a switch. The controller's folder is the root.
    fn host() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (folder, width) in [(ROOT_PORT, "16"), (SWITCH, "16"), (SLOT, "4"), (DRIVE, "4")] {
            let speeds = [("current_link_speed", "16.0 GT/s PCIe"), ("max_link_speed", "16.0 GT/s PCIe")];
            write_all(&root.path().join(folder), &speeds);
            write_all(&root.path().join(folder), &[("current_link_width", width), ("max_link_width", width)]);
        }
        std::os::unix::fs::symlink(DRIVE, root.path().join("device")).unwrap();
        root
    }

    #[test]
    fn the_worst_link_on_the_way_is_read_unless_the_device_is_suspended_or_emulated() {
        let root = host();
        let link_after = |folder: &str, file, text| {
            write_all(&root.path().join(folder), &[(file, text)]);
            let link = PciPath::of(root.path()).unwrap().link(false, || None)?;
            Some((link.fault(), link.address))
        };
        assert_eq!(link_after(DRIVE, "power/runtime_status", "active"), Some((None, "0000:03:00.0".into())));
        let narrow = Some((Some(PcieFault::Downgraded), "0000:01:00.0".into()));
        assert_eq!(link_after(SWITCH, "current_link_width", "8"), narrow);
        assert_eq!(link_after(DRIVE, "current_link_speed", "Unknown"), narrow);
        assert_eq!(link_after(DRIVE, "power/runtime_status", "suspended"), None);
    }

    #[test]
    fn errors_of_both_ends_add_up_without_those_of_probing() {
        let root = host();
        let errors = || PciPath::of(root.path()).unwrap().errors().into_values().collect::<Vec<_>>();
        assert!(errors().is_empty());
        for folder in [SLOT, DRIVE] {
            let files = [
                ("aer_dev_correctable", "RxErr 5\nNonFatalErr 2\nTOTAL_ERR_COR 7"),
                ("aer_dev_nonfatal", "UnsupReq 3\nTOTAL_ERR_NONFATAL 3"),
                ("aer_dev_fatal", "DLP 1\nUnsupReq 0\nTOTAL_ERR_FATAL 1"),
            ];
            write_all(&root.path().join(folder), &files);
        }
        assert_eq!(errors(), [10, 2]);
    }

    #[test]
    fn a_drive_sleeps_if_apst_allows_some_latency_or_it_has_been_suspended() {
        let root = host();
        let sleeps_after = |file, text| {
            write_all(root.path(), &[(file, text)]);
            power_saving(root.path()).may_sleep()
        };
        assert!(!sleeps_after("device/power/control", "auto"));
        for (tolerance, expected) in [("100000", true), ("any", true), ("0", false)] {
            assert_eq!(sleeps_after("power/pm_qos_latency_tolerance_us", tolerance), expected);
        }
        assert!(sleeps_after("device/power/runtime_suspended_time", "5"));
    }
}
