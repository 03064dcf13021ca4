//! Which file systems lie on which disks. It never touches a mount point, whose disk may be stalled.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::{stack, sysfs};
use nvmelag_core::order::{IntoOrdered, OrderBy};

/// A description keeps the shortest of a disk's mount points. A container host may have hundreds.
const MOST_FOR_A_DISK: usize = 16;

/// One line of `mountinfo`.
#[derive(Debug, PartialEq)]
pub struct Mount {
    pub point: String,
    pub file_system: String,
    /// The device number, as `major:minor`.
    number: String,
    source: String,
    /// It shows a whole file system or subvolume, not a folder that a sandbox or container has bound.
    is_whole: bool,
}

/// The kernel writes space, tab, newline and backslash in octal.
fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

fn parse_line(line: &str) -> Option<Mount> {
    let (own, of_file_system) = line.split_once(" - ")?;
    let [_, _, number, root, point, ..] = own.split(' ').collect::<Vec<_>>()[..] else { return None };
    let [file_system, source, options] = of_file_system.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_subvolume = options.split(',').any(|option| option.strip_prefix("subvol=") == Some(root));
    Some(Mount {
        point: unescape(point),
        file_system: file_system.into(),
        number: number.into(),
        source: unescape(source),
        is_whole: root == "/" || point == "/" || is_subvolume,
    })
}

/// Adds the disk at a folder of sysfs and all under it: a partition's disk, and the members of dm and md.
fn add_disks(folder: &Path, disks: &mut BTreeSet<String>) {
    disks.extend(stack::disk_at(folder).iter().flat_map(|name| stack::downwards(name)));
}

/// The folders of all members of the btrfs that was mounted from `source`.
fn btrfs_members(source: &str) -> Vec<PathBuf> {
    let is_source = |member: &PathBuf| match source.strip_prefix("/dev/mapper/") {
        Some(name) => sysfs::text(member.join("dm/name")).as_deref() == Some(name),
        None => member.file_name() == Path::new(source).file_name(),
    };
    let members_of = |id: String| -> Vec<PathBuf> {
        let folder = Path::new("/sys/fs/btrfs").join(id).join("devices");
        sysfs::list(&folder).iter().map(|name| folder.join(name)).collect()
    };
    let mut all = sysfs::list("/sys/fs/btrfs").into_iter().map(members_of);
    all.find(|members| members.iter().any(is_source)).unwrap_or_default()
}

impl Mount {
    /// The disks that it lies on, at every level. Under NVMe multipath, that ends at the namespace.
    pub fn disks(&self) -> BTreeSet<String> {
        let mut disks = BTreeSet::new();
        if self.file_system == "btrfs" {
            // Its device number is made up.
            for member in btrfs_members(&self.source) {
                add_disks(&member, &mut disks);
            }
        } else if !self.number.starts_with("0:") {
            add_disks(&Path::new("/sys/dev/block").join(&self.number), &mut disks);
        }
        disks
    }
}

/// The mounts that this process sees, by mount point.
pub struct Mounts(BTreeMap<String, Mount>);

impl Mounts {
    pub fn read() -> Self {
        Self::parse(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap_or_default()))
    }

    /// A later mount hides an earlier one at the same point.
    fn parse(mountinfo: &str) -> Self {
        Self(mountinfo.lines().filter_map(parse_line).map(|mount| (mount.point.clone(), mount)).into_map())
    }

    /// The mount that holds an absolute path without links.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|folder| self.0.get(&*folder.to_string_lossy()))
    }

    /// The mount of a whole file system with the shortest mount point. `number` is `major:minor`.
    pub fn of_device(&self, number: &str) -> Option<&Mount> {
        self.0
            .values()
            .filter(|mount| mount.is_whole && mount.number == number)
            .min_by_key(|mount| mount.point.len())
    }

    /// Where file systems of one type are mounted.
    pub fn points_of(&self, file_system: &str) -> impl Iterator<Item = &str> {
        self.0
            .values()
            .filter(move |mount| mount.file_system == file_system)
            .map(|mount| mount.point.as_str())
    }

    /// The mount points on each disk.
    pub fn by_disk(&self) -> BTreeMap<String, Vec<String>> {
        let mut disks_of = BTreeMap::new();
        let mut points: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for mount in self.0.values().filter(|mount| mount.is_whole) {
            for disk in disks_of.entry(&mount.number).or_insert_with(|| mount.disks()).iter() {
                points.entry(disk.clone()).or_default().push(mount.point.clone());
            }
        }
        for points in points.values_mut() {
            points.order_by_key(String::len);
            points.truncate(MOST_FOR_A_DISK);
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTINFO: &str = "\
20 1 259:2 / / rw shared:1 - ext4 /dev/nvme0n1p2 rw
21 20 259:2 /usr /usr ro shared:1 master:2 - ext4 /dev/nvme0n1p2 rw
22 20 0:40 /@db /srv/my\\040db rw - btrfs /dev/sda rw,subvolid=256,subvol=/@db
23 20 8:16 / /srv/logs rw - xfs /dev/sdb rw
24 23 0:41 / /srv/logs rw - tmpfs  rw
cut short";

    #[test]
    fn a_path_belongs_to_the_nearest_mount_above_it_that_is_not_hidden() {
        let mounts = Mounts::parse(MOUNTINFO);
        let kind = |path: &str| mounts.holding(Path::new(path)).unwrap().file_system.as_str();
        assert_eq!(["/srv/my db/a/b", "/srv/my dbx", "/srv/logs"].map(kind), ["btrfs", "ext4", "tmpfs"]);
    }

    #[test]
    fn a_bound_folder_is_not_where_a_disk_is_mounted_but_a_subvolume_is() {
        let mounts = Mounts::parse(MOUNTINFO);
        assert_eq!(["/", "/usr", "/srv/my db"].map(|point| mounts.0[point].is_whole), [true, false, true]);
    }
}
