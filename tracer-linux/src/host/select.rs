//! From what a user calls a disk or an interface to the names that the kernel uses.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::fs::{major, minor};

use super::mounts::{Mount, Mounts};
use super::stack::{self, disk_at};
use super::{disks, exports, net, udev};
use crate::timed_task::TimedTask;
use nvmelag_core::model::{Device, Selection, Selector};

/// A path that takes longer to look up is on a stalled disk. It leads where it last did, or else as written.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// What a word is on this host, beyond what the disks' descriptions say.
enum Found<'a> {
    /// A block device or an NVMe controller, by the kernel's name.
    Device(String),
    /// A file or folder.
    Within(&'a Mount),
    Nothing,
}

/// Where a path leads, and the name of the device there if it is one.
type Destination = (PathBuf, Option<String>);

fn follow(path: &Path) -> io::Result<Destination> {
    let real = path.canonicalize()?;
    let node = fs::metadata(&real)?;
    let device = if node.file_type().is_block_device() {
        disk_at(Path::new(&format!("/sys/dev/block/{}:{}", major(node.rdev()), minor(node.rdev()))))
    } else if node.file_type().is_char_device() {
        real.file_name().map(|name| name.to_string_lossy().into_owned())
    } else {
        None
    };
    Ok((real, device))
}

/// Follows paths, each on a thread of its own. A path that never answers costs one thread.
#[derive(Default)]
struct Lookups {
    tasks: BTreeMap<PathBuf, TimedTask>,
    last: BTreeMap<PathBuf, Destination>,
    /// Read when first needed.
    links: Option<udev::Links>,
}

impl Lookups {
    /// `None` if there is no such path.
    fn follow(&mut self, path: &Path) -> Option<Destination> {
        self.tasks.retain(|_, task| task.is_overdue());
        let to_follow = path.to_owned();
        match self.tasks.entry(path.into()).or_default().run(LOOKUP_TIMEOUT, move || follow(&to_follow)) {
            Some(Ok(destination)) => _ = self.last.insert(path.into(), destination),
            Some(Err(error)) => {
                // A file system that has failed is still on the disk that was meant.
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                    self.last.remove(path);
                }
                return self.last.get(path).cloned();
            }
            None => {}
        }
        Some(self.last.get(path).cloned().unwrap_or_else(|| (path.into(), None)))
    }
}

fn find<'a>(given: &str, mounts: &'a Mounts, lookups: &mut Lookups) -> Found<'a> {
    let is_path = given.contains('/') || given == "." || given == "..";
    let name = given.strip_prefix("/dev/").unwrap_or(given);
    if !name.is_empty()
        && !name.contains(['/', '.'])
        && let Some(disk) = disk_at(&Path::new("/sys/class/block").join(name))
    {
        return Found::Device(disk);
    }
    if given.starts_with("/dev/")
        && let Some(volume) = stack::volume_called(name)
    {
        return Found::Device(volume);
    }
    let Ok(path) = path::absolute(if is_path { given.into() } else { Path::new("/dev").join(given) }) else {
        return Found::Nothing;
    };
    let within = |path: &Path| mounts.holding(path).filter(|_| is_path).map_or(Found::Nothing, Found::Within);
    if mounts.holding(&path).is_some_and(|mount| Path::new(&mount.point) == path) {
        return within(&path);
    }
    match lookups.follow(&path) {
        Some((_, Some(device))) => Found::Device(device),
        Some((real, None)) => within(&real),
        None if given.starts_with("/dev/") && !given.contains('*') => lookups
            .links
            .get_or_insert_with(udev::Links::read)
            .disk(name)
            .map_or(Found::Nothing, Found::Device),
        None => Found::Nothing,
    }
}

impl Found<'_> {
    /// The devices that it lies on, at every level.
    fn disks(&self) -> Vec<String> {
        match self {
            Self::Device(name) => stack::downwards(name),
            Self::Within(mount) => mount.disks().into_iter().collect(),
            Self::Nothing => Vec::new(),
        }
    }

    fn selector(&self, given: &str) -> Selector {
        Selector::new(given).standing_for(self.disks())
    }

    /// Why something that exists cannot be traced.
    fn obstacle(&self, given: &str) -> Option<String> {
        match self {
            Self::Device(name) if disks::folder(name).join("queue").exists() => Some(format!(
                "{given} has no request queue of its own to time, and lies on no disk that has one"
            )),
            Self::Within(Mount { point, file_system, .. }) => Some(format!(
                "{given} is on the {file_system} file system at {point}, which lies on no disk that can be traced"
            )),
            _ => None,
        }
    }
}

/// What `-d` selects, with this host's links, partitions and paths followed to their disks.
pub fn resolve(given: &[String]) -> Selection {
    let (mounts, mut lookups) = (Mounts::read(), Lookups::default());
    given.iter().map(|given| find(given, &mounts, &mut lookups).selector(given)).collect()
}

/// What one word means on this host.
pub struct Resolved {
    /// It stands for its disks, or for those under the subsystems that it names or may use.
    pub selector: Selector,
    /// Whether it is nothing that is here now, and cannot be an initiator.
    pub is_unknown: bool,
    /// Why it cannot be traced, though it exists.
    pub obstacle: Option<String>,
}

/// Resolves the words of `-d` and of the configuration. It may wait for a stalled file system, but not for long.
#[derive(Default)]
pub struct Resolver(Lookups);

impl Resolver {
    /// `present` are all of the host's disks.
    pub fn resolve(&mut self, words: &[String], present: &[&Device]) -> Vec<Resolved> {
        self.0.links = None;
        let mounts = LazyCell::new(Mounts::read);
        let exported = LazyCell::new(exports::backings);
        let disks_under = |is_named: &dyn Fn(&str) -> bool| -> Vec<String> {
            let namespaces =
                exported.iter().filter(|(nqn, _)| is_named(nqn)).flat_map(|(_, each)| each.values());
            namespaces.flat_map(|backing| backing.disks.clone()).collect()
        };
        let known = |selector| Resolved { selector, is_unknown: false, obstacle: None };
        let resolve = |given: &String| {
            let found = find(given, &mounts, &mut self.0);
            let selector = found.selector(given);
            if present.iter().any(|device| selector.matches(device)) {
                known(selector)
            } else if exported.keys().any(|nqn| selector.fits(nqn)) {
                let disks = disks_under(&|nqn| selector.fits(nqn));
                known(selector.standing_for(disks).for_target())
            } else if selector.may_be_initiator() && !exported.is_empty() {
                // Which subsystems an initiator uses shows only in its commands.
                known(selector.standing_for(disks_under(&|_| true)).for_initiator())
            } else {
                Resolved { selector, is_unknown: true, obstacle: found.obstacle(given) }
            }
        };
        words.iter().map(resolve).collect()
    }
}

/// Fails unless each is a network interface of this host.
pub fn interfaces(given: &[String]) -> Result<()> {
    let known = net::interfaces();
    match given.iter().find(|name| !known.contains(name)) {
        Some(name) => bail!("unknown interface {name}: the known ones are {}", known.join(", ")),
        None => Ok(()),
    }
}
