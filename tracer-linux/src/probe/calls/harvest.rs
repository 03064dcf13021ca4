//! Turns what the call probes gathered into the model. It reads only their maps.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmelag_common::bucket;
use nvmelag_common::calls::{Busy, Caller, Row, kind};
use nvmelag_core::analysis::call_layers::Stretch;
use nvmelag_core::model::{AsyncIo, Call, DiskId, FileSystem, Histogram, Moment, Nanos, Process};
use nvmelag_core::text;

use crate::probe::shared::{self, Shared};

/// A timed call, or else I/O that is not.
pub fn call(caller: &Caller) -> Result<Call, AsyncIo> {
    match caller.kind {
        kind::READ => Ok(Call::Read),
        kind::WRITE => Ok(Call::Write),
        kind::FSYNC => Ok(Call::Fsync),
        kind::FAULT => Ok(Call::Fault),
        kind::IO_URING => Err(AsyncIo::IoUring),
        _ => Err(AsyncIo::Aio),
    }
}

pub fn process(caller: &Caller) -> Process {
    Process { pid: caller.process, comm: text::from_c(&caller.command) }
}

/// Its path from the mount point, or else `DEVICE:/path`. An ellipsis stands for what did not fit.
pub fn file(caller: &Caller, file_system: &FileSystem) -> Option<String> {
    let names = caller.names.get(..caller.length as usize)?.split(|&byte| byte == 0);
    let names: Vec<_> = names.rev().filter(|name| !name.is_empty()).map(String::from_utf8_lossy).collect();
    let root = match &file_system.mount {
        Some(mount) => mount.trim_end_matches('/').to_owned(),
        None => format!("{}:", file_system.device),
    };
    let gap = if caller.is_whole == 0 { "/…" } else { "" };
    (!names.is_empty()).then(|| format!("{root}{gap}/{}", names.join("/")))
}

/// Takes what a row has gained, and frees it if that is nothing.
pub fn drain_row(row: &[AtomicU64]) -> Option<(Caller, Histogram)> {
    let at = |offset: usize| &row[offset / 8..];
    let (key, caller) = (&at(offset_of!(Row, key))[0], at(offset_of!(Row, caller)));
    // The first word of a caller has its kind, which a probe writes last.
    if key.load(Ordering::Acquire) == 0 || caller[0].load(Ordering::Acquire) as u32 == 0 {
        return None;
    }
    let sum = shared::take(&at(offset_of!(Row, sum))[0]);
    let pairs = at(offset_of!(Row, counts))[..bucket::COUNT / 2].iter().map(shared::take);
    let counts = pairs.flat_map(|pair| [pair & u64::from(u32::MAX), pair >> 32]).collect();
    let times = Histogram::from_parts(0, counts, sum.into());
    if sum == 0 && times.is_empty() {
        caller[0].store(0, Ordering::Release);
        key.store(0, Ordering::Release);
        return None;
    }
    Some((shared::snapshot(caller), times))
}

/// When a disk or volume had requests of about `shortest` or more in flight, of those that ended during `call`.
pub fn in_flight(busy: &Shared, disk: DiskId, (start, end): Stretch, shortest: Nanos) -> Vec<Stretch> {
    let first_class = shortest.0.max(1).ilog2().clamp(Busy::CLASSES.start, Busy::CLASSES.end - 1);
    let mut stretches = Vec::new();
    for class in first_class..Busy::CLASSES.end {
        for tick in (start.0 >> class..=end.0 >> class).rev().take(Busy::PER_CLASS) {
            let place = Busy::place(disk.0, class, tick << class) as usize;
            let entry: Busy = shared::snapshot(&busy.words()[place * size_of::<Busy>() / 8..]);
            if entry.disk == u64::from(disk.0) && entry.end >> class == tick {
                stretches.push((Moment(entry.end.saturating_sub(entry.length)), Moment(entry.end)));
            }
        }
    }
    stretches
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_path_begins_at_its_mount_point_and_shows_what_it_lacks() {
        let path = |names: &[u8], is_whole, mount: Option<&str>| {
            let mut caller = Caller { length: names.len() as u32, is_whole, ..Caller::zeroed() };
            caller.names[..names.len()].copy_from_slice(names);
            file(
                &caller,
                &FileSystem { device: "sda1".into(), mount: mount.map(Into::into), below: Vec::new() },
            )
        };
        assert_eq!(path(b"a b\0wal\0", 1, Some("/db")).unwrap(), "/db/wal/a b");
        assert_eq!(path(b"\xff\0", 1, Some("/")).unwrap(), "/\u{fffd}");
        assert_eq!(path(b"a\0", 0, None).unwrap(), "sda1:/…/a");
        assert_eq!(path(b"", 0, Some("/db")), None);
    }

    #[test]
    fn only_the_long_requests_of_the_right_disk_and_time_are_found() {
        const MS: u64 = 1_000_000;
        let busy = Shared::anonymous(Busy::ENTRIES * size_of::<Busy>());
        for (disk, start, end) in [(7, 100, 140), (7, 105, 150), (7, 160, 161), (8, 150, 190), (7, 900, 940)]
        {
            let ended = Busy { disk, end: end * MS, length: (end - start) * MS };
            let class = Busy::class(bucket::index(ended.length));
            let place =
                &busy.words()[Busy::place(disk as u32, class, ended.end) as usize * size_of::<Busy>() / 8..];
            shared::put(place, &shared::snapshot::<Busy>(place).with(ended, class));
        }
        let found = in_flight(&busy, DiskId(7), (Moment(90 * MS), Moment(200 * MS)), Nanos(8 * MS));
        assert_eq!(found, [(Moment(100 * MS), Moment(150 * MS))]);
    }
}
