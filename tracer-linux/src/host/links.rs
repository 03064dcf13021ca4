//! Follows the PCIe and Fibre Channel links of the traced disks, on a thread of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::counters::Totals;
use super::pcie::PciPath;
use super::{controllers, fibre_channel, net, sysfs};
use crate::clock;
use crate::timed_task::TimedWorker;
use nvmelag_core::model::{
    Context, Counter, Device, Interval, Merge, Moment, Nanos, PcieLink, Tally, Transport,
};

/// A link that is bad enough to slow I/O stays so for longer than this.
const PERIOD: Nanos = Nanos::secs(5);

/// What has a link.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adapter {
    Drive(String),
    Nic(String),
    FcHost(String),
}

impl Adapter {
    /// Those that carry a disk's requests.
    pub fn of(device: &Device) -> impl Iterator<Item = Self> {
        let drive = device.controller.iter().filter(|_| device.transport == Transport::Pcie);
        (drive.cloned().map(Self::Drive))
            .chain(device.ports.iter().cloned().map(Self::Nic))
            .chain(device.fc_host.clone().map(Self::FcHost))
    }

    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Drive(name) => Path::new(controllers::CLASS).join(name),
            Self::Nic(name) => net::folder(name),
            Self::FcHost(name) => Path::new(fibre_channel::CLASS).join(name),
        }
    }

    /// A NIC's line speed. Reading it takes the RTNL lock.
    pub fn port_speed(&self) -> Option<u32> {
        sysfs::parse(self.folder().join("speed"))
    }
}

/// Requests a second in the last interval.
type Loads = BTreeMap<Adapter, f64>;

#[derive(Default)]
struct Readings {
    links: BTreeMap<Adapter, PcieLink>,
    /// Increases since the last readings.
    errors: BTreeMap<Adapter, Tally<Counter>>,
}

#[derive(Default)]
struct Reader {
    totals: Totals<(Adapter, Counter)>,
    /// `None` for a device that was looked at and has none.
    links: BTreeMap<Adapter, Option<PcieLink>>,
}

impl Reader {
    fn read(&mut self, loads: &Loads, folder_of: impl Fn(&Adapter) -> PathBuf) -> Readings {
        let mut readings = Readings::default();
        self.links.retain(|adapter, _| loads.contains_key(adapter));
        for (adapter, &load) in loads {
            let folder = folder_of(adapter);
            let totals = if matches!(adapter, Adapter::FcHost(_)) {
                fibre_channel::errors(&folder)
            } else {
                let Some(path) = PciPath::of(&folder) else { continue };
                readings.links.extend(self.link(adapter, &path, load).map(|link| (adapter.clone(), link)));
                path.errors()
            };
            for (counter, total) in totals {
                let increases = readings.errors.entry(adapter.clone()).or_default();
                self.totals.add(increases, counter, (adapter.clone(), counter), total);
            }
        }
        self.totals.settle();
        readings
    }

    /// Reading a link wakes it from its own sleep state. So that of an idle device is read only once.
    fn link(&mut self, adapter: &Adapter, path: &PciPath, load: f64) -> Option<PcieLink> {
        let earlier = self.links.get(adapter);
        if let Some(earlier) = earlier.filter(|_| load == 0.0) {
            return earlier.clone();
        }
        let mut link = path.link(load >= PcieLink::BUSY_RATE, || adapter.port_speed());
        if let (Some(link), Some(Some(earlier))) = (&mut link, earlier) {
            link.under_load |= earlier.under_load && earlier.current == link.current;
        }
        self.links.insert(adapter.clone(), link.clone());
        link
    }
}

fn add_errors(errors: BTreeMap<Adapter, Tally<Counter>>, context: &mut Context) {
    for (adapter, increases) in errors {
        let counters = match adapter {
            Adapter::Drive(name) => context.controllers.get_mut(&name).map(|each| &mut each.counters),
            Adapter::Nic(name) => Some(context.interfaces.entry(name).or_default()),
            Adapter::FcHost(name) => Some(context.fc_hosts.entry(name).or_default()),
        };
        if let Some(counters) = counters {
            counters.merge_from(&increases);
        }
    }
}

/// None of its methods waits for a device for longer than a [`TimedWorker`] does.
pub struct Links {
    reader: TimedWorker<Loads, Readings>,
    latest: BTreeMap<Adapter, PcieLink>,
    due: Moment,
}

impl Links {
    pub fn start() -> Self {
        let mut reader = Reader::default();
        Self {
            reader: TimedWorker::start("links", move |loads| reader.read(loads, Adapter::folder)),
            latest: BTreeMap::new(),
            due: Moment::default(),
        }
    }

    /// Adds the links and their errors to an interval that has its disks and controllers.
    pub fn describe(&mut self, interval: &mut Interval) {
        let activity = &mut interval.activity;
        if clock::moment() >= self.due {
            self.due = clock::moment() + PERIOD;
            let mut loads = Loads::new();
            for disk in activity.devices.values() {
                let load = disk.total().count() as f64 / interval.length.max(Nanos::SECOND).seconds();
                Adapter::of(&disk.device).for_each(|adapter| *loads.entry(adapter).or_default() += load);
            }
            self.reader.ask(&loads);
        }
        if let Some(Readings { links, errors }) = self.reader.answer() {
            self.latest = links;
            add_errors(errors, &mut activity.context);
        }
        for disk in activity.devices.values_mut().filter(|_| !self.latest.is_empty()) {
            let own = Adapter::of(&disk.device).filter_map(|adapter| self.latest.get(&adapter));
            if let Some(worst) = own.min_by_key(|link| link.fault().is_none()) {
                Arc::make_mut(&mut disk.device).pcie_link = Some(worst.clone());
            }
        }
    }

    /// Whether a read has been waiting for longer than `limit`.
    pub fn is_stuck(&self, limit: Duration) -> bool {
        self.reader.is_stuck(limit)
    }
}

/// On a synthetic sysfs.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_link_is_read_once_and_errors_count_from_the_first_read() {
        let root = tempfile::tempdir().unwrap();
        let (drive, port) = (Adapter::Drive("nvme0".into()), Adapter::FcHost("host3".into()));
        let mut reader = Reader::default();
        let mut read = |load: f64, speed: &str, crc_errors: &str| {
            let files = [
                ("device/max_link_speed", "16.0 GT/s PCIe"),
                ("device/max_link_width", "4"),
                ("device/current_link_speed", speed),
                ("device/current_link_width", "4"),
                ("statistics/invalid_crc_count", crc_errors),
            ];
            sysfs::write_all(root.path(), &files);
            let readings =
                reader.read(&[(drive.clone(), load), (port.clone(), load)].into(), |_| root.path().into());
            let mut context = Context::default();
            add_errors(readings.errors, &mut context);
            let link = &readings.links[&drive];
            (link.current.speed_mts, link.under_load, context.fc_hosts["host3"][&Counter::CrcErrors])
        };
        assert_eq!(read(0.0, "2.5 GT/s PCIe", "0x10"), (2500, false, 0));
        assert_eq!(read(0.0, "8.0 GT/s PCIe", "0x13"), (2500, false, 3));
        assert_eq!(read(500.0, "8.0 GT/s PCIe", "0x13"), (8000, true, 0));
        assert_eq!(read(1.0, "8.0 GT/s PCIe", "0x13"), (8000, true, 0));
        assert_eq!(read(1.0, "2.5 GT/s PCIe", "0x13"), (2500, false, 0));
    }
}
