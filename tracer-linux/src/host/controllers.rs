//! The state of each NVMe controller, and what has happened to it between two looks.

use std::collections::BTreeMap;
use std::path::Path;

use super::kernel_log::KernelLog;
use super::sysfs;
use nvmelag_core::model::{Activity, Controller, Counter, DeviceActivity, STALL, Transport};

pub const CLASS: &str = "/sys/class/nvme";

/// Whether a name is that of a local controller that takes commands.
pub fn is_live_drive(name: &str) -> bool {
    let is =
        |file, value| sysfs::text(Path::new(CLASS).join(name).join(file)).is_some_and(|text| text == value);
    sysfs::list(CLASS).iter().any(|known| known == name)
        && is("transport", "pcie")
        && is("state", Controller::LIVE)
}

fn may_have_timed_out(disk: &DeviceActivity) -> bool {
    let slowest = disk.ops.values().filter_map(|latency| latency.total.slowest(1));
    let has_stalled = slowest.chain(disk.oldest.map(|waiting| waiting.age)).any(|time| time >= STALL);
    disk.device.controller.is_some() && (has_stalled || !disk.counts.is_empty())
}

/// Follows the controllers. Looking never waits for a device.
pub struct Controllers {
    /// Of the controllers that have been live: whether they were at the last look.
    was_live: BTreeMap<String, bool>,
    log: Option<KernelLog>,
}

impl Controllers {
    pub fn follow() -> Self {
        Self { was_live: BTreeMap::new(), log: KernelLog::open() }
    }

    /// Each controller by name, with its reconnects, timeouts and lost interrupts since the last look.
    /// `activity` is what the disks have done meanwhile.
    pub fn look(&mut self, activity: &Activity) -> BTreeMap<String, Controller> {
        let before = std::mem::take(&mut self.was_live);
        let is_urgent = activity.devices.values().any(may_have_timed_out);
        let mut logged = self.log.as_mut().and_then(|log| log.counts(is_urgent));
        let mut controllers = BTreeMap::new();
        for name in sysfs::list(CLASS) {
            let folder = Path::new(CLASS).join(&name);
            let Some(state) = sysfs::text(folder.join("state")) else { continue };
            let is_live = state == Controller::LIVE;
            let was_live = before.get(&name).copied();
            if is_live || was_live.is_some() {
                self.was_live.insert(name.clone(), is_live);
            }
            let mut controller = Controller {
                transport: sysfs::parse(folder.join("transport")).unwrap_or_default(),
                state: Some(state),
                counters: [(Counter::Reconnects, u64::from(is_live && was_live == Some(false)))].into(),
                ..Controller::default()
            };
            if let Some(logged) = &mut logged {
                let of_pcie = (controller.transport == Transport::Pcie).then_some(Counter::LostInterrupts);
                let known = [Counter::IoTimeouts, Counter::AdminTimeouts, Counter::TimeoutResets];
                controller.counters.extend(known.into_iter().chain(of_pcie).map(|counter| (counter, 0)));
                controller.counters.extend(logged.remove(&name).unwrap_or_default());
            }
            controllers.insert(name, controller);
        }
        controllers
    }
}
