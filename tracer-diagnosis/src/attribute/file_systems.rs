//! Applications that wait for a file system itself: for a freeze, its journal, or room for dirty pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{CallLayer, Cause, Confidence, Device, FileSystem, Interval, Nanos, Severity};

use crate::finding::{CauseShare, Evidence, FileSystemWait, HostFinding, Symptom};
use crate::params::file_system::{FROZEN_STALL, LEAST_PER_INTERVAL, LEAST_SHARE_OF_CALL, QUIET};
use crate::time::TimeSpan;

const WAITS: [(CallLayer, FileSystemWait); 3] = [
    (CallLayer::Frozen, FileSystemWait::Frozen),
    (CallLayer::Journal, FileSystemWait::Journal),
    (CallLayer::DirtyThrottle, FileSystemWait::DirtyThrottle),
];

/// One kind of wait, on the file systems of one disk. The one with the longest wait stands for them all.
#[derive(Clone)]
struct Waiting {
    disk: Arc<Device>,
    file_system: Arc<FileSystem>,
    span: TimeSpan,
    longest: Nanos,
    /// In seconds.
    lost_time: f64,
    waiters: Option<Evidence>,
    /// The end of the first interval at which a freeze held a thread.
    held_since: Option<Timestamp>,
}

impl Waiting {
    fn add(&mut self, file_system: &FileSystem, waited: Nanos, lost_time: f64) {
        self.lost_time += lost_time;
        if waited > self.longest {
            (self.longest, self.file_system) = (waited, file_system.clone().into());
        }
    }

    fn is_stall(&self, wait: FileSystemWait) -> bool {
        wait == FileSystemWait::Frozen && self.longest >= FROZEN_STALL
    }

    fn finding(&self, wait: FileSystemWait, ongoing: bool) -> HostFinding {
        let symptom =
            Symptom::FileSystem { file_system: self.file_system.clone(), wait, longest: self.longest };
        let causes = vec![CauseShare::whole(Cause::Filesystem, Confidence::Proven)];
        HostFinding {
            ongoing,
            severity: if self.is_stall(wait) { Severity::Critical } else { Severity::Info },
            evidence: Vec::from_iter(self.waiters.clone()),
            lost_time: self.lost_time,
            ..HostFinding::new(self.disk.clone(), (self.span.start, self.span.end), symptom, causes)
        }
    }
}

/// The first traced disk under a file system, or else its own device.
fn disk_of(file_system: &FileSystem, interval: &Interval) -> Arc<Device> {
    let mut disks = interval.activity.devices.values().map(|activity| &activity.device);
    let own =
        || Device { mounts: Vec::from_iter(file_system.mount.clone()), ..Device::named(&file_system.device) };
    disks.find(|disk| file_system.lies_on(&disk.name)).cloned().unwrap_or_else(|| own().into())
}

/// The waits that are under way, by the name of the disk.
#[derive(Clone, Default)]
pub struct FileSystemWaits(BTreeMap<(String, FileSystemWait), Waiting>);

impl FileSystemWaits {
    fn extend(
        &mut self,
        wait: FileSystemWait,
        file_system: &FileSystem,
        interval: &Interval,
        period: TimeSpan,
    ) -> &mut Waiting {
        let disk = disk_of(file_system, interval);
        let waiting = self.0.entry((disk.name.clone(), wait)).or_insert_with(|| Waiting {
            disk,
            file_system: file_system.clone().into(),
            span: period,
            longest: Nanos::ZERO,
            lost_time: 0.0,
            waiters: None,
            held_since: None,
        });
        waiting.span.end = period.end;
        waiting
    }

    /// Gives those that have ended.
    pub fn observe(&mut self, interval: &Interval, period: TimeSpan) -> Vec<HostFinding> {
        let calls = &interval.activity.calls;
        for freeze in calls.freezes.iter().flatten().filter(|freeze| freeze.threads > 0) {
            let waiting = self.extend(FileSystemWait::Frozen, &freeze.file_system, interval, period);
            let held = Nanos::between(*waiting.held_since.get_or_insert(period.end), period.end);
            waiting.add(&freeze.file_system, held, f64::from(freeze.threads) * interval.length.seconds());
            waiting.waiters = Some(Evidence::Frozen(freeze.clone().into()));
        }
        for (layer, wait) in WAITS {
            let held = calls
                .slowest
                .iter()
                .filter(|call| call.layers[layer] >= call.total.times(LEAST_SHARE_OF_CALL));
            if held.clone().fold(Nanos::ZERO, |sum, call| sum + call.layers[layer]) < LEAST_PER_INTERVAL {
                continue;
            }
            for call in held {
                let waiting = self.extend(wait, &call.file_system, interval, period);
                let age = Nanos::between(call.start(), interval.end());
                waiting.span.start = waiting.span.start.min(age.before(period.end));
                // The readings of a freeze have counted this time already.
                let lost_time = if waiting.waiters.is_some() { 0.0 } else { call.layers[layer].seconds() };
                waiting.add(&call.file_system, call.layers[layer], lost_time);
            }
        }
        let is_over = |(_, wait): &(String, FileSystemWait), waiting: &mut Waiting| {
            let is_thawed = calls.freezes.as_ref().is_some_and(|freezes| {
                !freezes
                    .iter()
                    .any(|freeze| freeze.threads > 0 && freeze.file_system.lies_on(&waiting.disk.name))
            });
            *wait == FileSystemWait::Frozen && is_thawed
                || Nanos::between(waiting.span.end, period.end) >= QUIET
        };
        // A freeze that only one reading saw may have lasted a millisecond, as for a snapshot.
        let ended = self.0.extract_if(.., is_over).filter(|(_, waiting)| waiting.longest > Nanos::ZERO);
        ended.map(|((_, wait), waiting)| waiting.finding(wait, false)).collect()
    }

    /// The disks on which a freeze has become a stall, each with when it began.
    pub fn stalls(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let stalls = self.0.iter().filter(|((_, wait), waiting)| waiting.is_stall(*wait));
        stalls.map(|((disk, _), waiting)| (disk.as_str(), waiting.span.start))
    }

    pub fn ongoing(&self) -> impl Iterator<Item = HostFinding> {
        self.0.iter().map(|(&(_, wait), waiting)| waiting.finding(wait, true))
    }
}

/// A journal or dirty pages that wait while something below them is in trouble belong to that incident.
pub fn drop_waits_above_trouble(all: &mut Vec<HostFinding>) {
    let is_own_trouble =
        |each: &HostFinding| each.cause() != Cause::Filesystem && !each.symptom.is_standing();
    let below: Vec<_> = all
        .iter()
        .filter(|each| is_own_trouble(each))
        .map(|each| (each.device.clone(), each.span()))
        .collect();
    all.retain(|each| match &each.symptom {
        Symptom::FileSystem { file_system, wait, .. } if *wait != FileSystemWait::Frozen => !below
            .iter()
            .any(|(device, span)| file_system.lies_on(&device.name) && span.overlaps(each.span())),
        _ => true,
    });
}
