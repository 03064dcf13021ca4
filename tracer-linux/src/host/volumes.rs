//! What dm and md devices did, from the kernel's counters. Nothing here waits for a disk or costs a request anything.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::mounts::Mounts;
use super::{disks, stack, sysfs};
use crate::probe::Probes;
use nvmelag_core::model::{
    Moment, Nanos, Op, VolumeActivity, VolumeDescription, VolumeIo, VolumeState, Volumes,
};
use nvmelag_core::order::IntoOrdered;

/// Names, members and mounts seldom change. With many volumes they are read less often.
const DESCRIPTION_LASTS: Nanos = Nanos::secs(10);
const DESCRIBED_IN_THAT_TIME: usize = 64;
/// Each operation's first column in `/proc/diskstats`, after the name: requests, merges, sectors, milliseconds.
const COLUMNS: [(Op, usize); 3] = [(Op::Read, 0), (Op::Write, 4), (Op::Discard, 11)];
const IN_FLIGHT: usize = 8;

/// What only dm knows of one of its devices.
pub struct DmState<'a> {
    pub kind: &'a str,
    /// It may have another table than at the last look.
    pub has_changed: bool,
    pub states: BTreeSet<VolumeState>,
    pub holds_io: bool,
}

/// One line of `/proc/diskstats`, if it is a dm or md device's. A partition, such as `md0p1`, is none.
fn parse_line(line: &str) -> Option<(&str, [u64; 15])> {
    let mut words = line.split_ascii_whitespace().skip(2);
    let name = words.next()?;
    let number = name.strip_prefix("dm-").or(name.strip_prefix("md"))?;
    let is_whole = number.bytes().all(|byte| byte.is_ascii_digit()) || number.starts_with('_');
    let counters: Vec<u64> = words.map_while(|word| word.parse().ok()).collect();
    is_whole.then_some((name, *counters.first_chunk()?))
}

/// `None` if the counters have started again. The milliseconds wrap at 32 bits.
fn increases(before: &[u64; 15], now: &[u64; 15]) -> Option<BTreeMap<Op, VolumeIo>> {
    let mut ops = BTreeMap::new();
    for (op, first) in COLUMNS {
        let count = now[first].checked_sub(before[first])?;
        let bytes = now[first + 2].checked_sub(before[first + 2])?.saturating_mul(512);
        let millis = (now[first + 3] as u32).wrapping_sub(before[first + 3] as u32);
        if count > 0 || millis > 0 {
            ops.insert(op, VolumeIo { count, bytes, time: Nanos::millis(millis.into()) });
        }
    }
    Some(ops)
}

/// The states of an md array.
pub fn array_states(name: &str) -> BTreeSet<VolumeState> {
    let folder = disks::folder(name).join("md");
    let work = match sysfs::text(folder.join("sync_action")).as_deref() {
        Some("check" | "repair") => VolumeState::Checking,
        Some("resync") => VolumeState::Resyncing,
        Some("recover") => VolumeState::Rebuilding,
        Some("reshape") => VolumeState::Reshaping,
        _ => VolumeState::Active,
    };
    // md also names work that it only means to begin, or has put off.
    let is_running = || sysfs::text(folder.join("sync_completed")).is_some_and(|done| done.contains('/'));
    let work = if work == VolumeState::Active || is_running() { work } else { VolumeState::Active };
    let degraded = (sysfs::parse::<u32>(folder.join("degraded")) > Some(0)).then_some(VolumeState::Degraded);
    [work].into_iter().chain(degraded).into_set()
}

/// `None` for dm-multipath on requests, which is traced as a disk.
fn describe(
    name: &str,
    kind: Option<&str>,
    mounts: &BTreeMap<String, Vec<String>>,
) -> Option<VolumeDescription> {
    let folder = disks::folder(name);
    let volume = stack::volume(name).filter(|_| !folder.join("mq").exists())?;
    let mut disks = stack::lowest(stack::downwards(name));
    disks.retain(|disk| stack::volume(disk).is_none());
    Some(VolumeDescription {
        volume,
        kind: kind.map(String::from).or_else(|| sysfs::text(folder.join("md/level"))),
        mounts: mounts.get(name).cloned().unwrap_or_default(),
        members: stack::members(name),
        disks,
    })
}

struct Known {
    sequence: Option<u64>,
    counters: [u64; 15],
    description: Option<Arc<VolumeDescription>>,
    described: Moment,
}

/// Follows every volume's counters.
#[derive(Default)]
pub struct VolumeReader {
    known: BTreeMap<String, Known>,
    has_read: bool,
}

impl VolumeReader {
    /// What each volume has done since the last call. `None` if the counters cannot be read.
    pub fn read(&mut self, now: Moment, probes: &mut Probes) -> Option<Volumes> {
        // Summing up the statistics of a large host's disks takes a while.
        let has_volumes =
            || sysfs::list("/sys/block").iter().any(|name| name.starts_with("dm-") || name.starts_with("md"));
        let text = if self.known.is_empty() && !has_volumes() {
            String::new()
        } else {
            sysfs::text("/proc/diskstats")?
        };
        let lasts = DESCRIPTION_LASTS.times((1 + self.known.len() / DESCRIBED_IN_THAT_TIME) as f64);
        let mounts = LazyCell::new(|| Mounts::read().by_disk());
        let mut before = std::mem::take(&mut self.known);
        let is_first = !std::mem::replace(&mut self.has_read, true);
        let mut volumes = Volumes::new();
        for (name, counters) in text.lines().filter_map(parse_line) {
            let known = before.remove(name);
            let ops = known.as_ref().and_then(|known| increases(&known.counters, &counters));
            let is_due = ops.is_none() || known.as_ref().is_none_or(|known| now - known.described >= lasts);
            let is_array = name.starts_with("md");
            let dm = if is_array { None } else { probes.dm_state(name, is_due) };
            let is_current = !is_due && dm.as_ref().is_none_or(|dm| !dm.has_changed);
            let earlier_sequence = known.as_ref().map(|known| known.sequence);
            let known = match known {
                Some(known) if is_current => Known { counters, ..known },
                _ => Known {
                    sequence: sysfs::parse(disks::folder(name).join("diskseq")),
                    counters,
                    description: describe(name, dm.as_ref().map(|dm| dm.kind), &mounts).map(Arc::new),
                    described: now,
                },
            };
            // A volume that has come since the last call counts from zero.
            let ops = ops.filter(|_| earlier_sequence == Some(known.sequence));
            let ops =
                ops.or_else(|| increases(&[0; 15], &counters).filter(|_| !is_first)).unwrap_or_default();
            if let Some(description) = known.description.clone() {
                let holds_io = dm.as_ref().is_some_and(|dm| dm.holds_io);
                let states =
                    if is_array { array_states(name) } else { dm.map(|dm| dm.states).unwrap_or_default() };
                let in_flight = Some(counters[IN_FLIGHT]);
                let activity =
                    VolumeActivity { description, ops, in_flight, holds_io, longest_wait: None, states };
                volumes.insert(name.into(), activity);
            }
            self.known.insert(name.into(), known);
        }
        Some(volumes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_volumes_count_and_their_time_may_wrap() {
        let line = |name: &str, reads: u64, millis: u64| {
            format!(" 254 3 {name} {reads} 0 {} {millis} 9 0 72 4 2 4 4 0 0 0 0 0 0", 8 * reads)
        };
        let counters =
            |name, reads, millis| parse_line(&line(name, reads, millis)).map(|(_, counters)| counters);
        assert_eq!(
            ["dm-3", "md0", "md0p1", "sda"].map(|name| counters(name, 1, 1).is_some()),
            [true, true, false, false]
        );
        let [before, now] = [(10, u64::from(u32::MAX)), (12, 7)]
            .map(|(reads, millis)| counters("dm-3", reads, millis).unwrap());
        let reads = VolumeIo { count: 2, bytes: 8192, time: Nanos::millis(8) };
        assert_eq!(increases(&before, &now), Some([(Op::Read, reads)].into()));
        assert_eq!(increases(&now, &before), None);
    }
}
