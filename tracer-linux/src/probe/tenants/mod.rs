//! Tenants and waits: from the probes' cells to each disk's activity.

pub mod accounts;
pub mod cells;
pub mod layout;
mod paths;
mod pending;

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use nvmelag_common::tenant::Hold;
use nvmelag_core::model::{Cgroup, DeviceActivity, DiskId, Tally, TraceDetail};
use nvmelag_core::text;

use self::accounts::{Accounts, Waits};
use self::paths::Paths;
use super::shared::Shared;
use super::take_map;

/// Why a host has no tenants to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NoTenants {
    #[strum(to_string = "this kernel was built without CONFIG_BLK_CGROUP")]
    NotBuilt,
    #[strum(to_string = "this host does not use cgroup v2")]
    NoVersion2,
    #[strum(to_string = "the io controller is bound to cgroup v1 (blkio), not to cgroup v2")]
    BoundToVersion1,
}

impl NoTenants {
    /// From `/proc/self/cgroup`, which lists all of the host's hierarchies, also inside a container.
    fn judge(hierarchies: &str) -> Option<Self> {
        if !hierarchies.lines().any(|line| line.starts_with("0::")) {
            return Some(Self::NoVersion2);
        }
        let lists = hierarchies.lines().filter_map(|line| line.split(':').nth(1));
        lists.flat_map(|list| list.split(',')).any(|name| name == "blkio").then_some(Self::BoundToVersion1)
    }

    fn now() -> Option<Self> {
        Self::judge(&String::from_utf8_lossy(&fs::read("/proc/self/cgroup").unwrap_or_default()))
    }
}

/// Bios that `io.max` held back.
pub struct Held {
    pub cgroup: Cgroup,
    /// The name of the disk, multipath head or volume that has the limit.
    pub disk: String,
    pub bios: u64,
}

/// The maps of tenants and waits.
pub struct Tenants {
    accounts: Accounts,
    paths: Paths,
    holds: HashMap<MapData, [u8; size_of::<Hold>()], u64>,
    /// `holds`, as it was when last read.
    held: Tally<[u8; size_of::<Hold>()]>,
    absent: Option<NoTenants>,
    /// Whether the probes can follow a page to its job.
    follows_pages: bool,
}

impl Tenants {
    pub fn new(ebpf: &mut Ebpf, is_built: bool) -> Result<Self> {
        Ok(Self {
            accounts: Accounts::new(Shared::named(ebpf, "CELLS")?),
            paths: Paths::new(take_map(ebpf, "PATHS")?),
            holds: take_map(ebpf, "HELD")?,
            held: Tally::new(),
            absent: if is_built { NoTenants::now() } else { Some(NoTenants::NotBuilt) },
            follows_pages: false,
        })
    }

    /// Has the probe of dirtied pages attached, unless there are no tenants to tell apart. `attach` says whether it is.
    pub fn follow_pages(&mut self, attach: impl FnOnce() -> bool) {
        self.follows_pages = self.absent.is_none() && attach();
    }

    /// Which tenants cannot be told apart on this host, if any.
    pub fn note(&self, detail: TraceDetail) -> Option<String> {
        let what = match (self.absent, self.follows_pages, detail) {
            (Some(why), ..) => return Some(format!("tenants cannot be seen: {why}")),
            (None, false, TraceDetail::Full) => {
                "on this kernel, the write-back of a cgroup without the io controller"
            }
            (None, false, _) => "on this kernel and at this detail, a cgroup without the io controller",
            (None, true, TraceDetail::Totals) => {
                "with only totals traced, a read or direct write of a cgroup without the io or the memory controller"
            }
            (None, true, _) => return None,
        };
        Some(format!("{what} counts as the nearest above it that has it"))
    }

    /// Of a request that has just ended, if tenants can be seen.
    pub fn cgroup(&mut self, id: u32) -> Option<Cgroup> {
        self.absent.is_none().then(|| self.paths.of(id))
    }

    /// Of a task. That needs no `io` controller.
    pub fn path(&mut self, id: u32) -> Cgroup {
        self.paths.of(id)
    }

    pub fn drain_waits(&self) -> Waits {
        self.accounts.drain_waits()
    }

    /// See [`Accounts::drain_into`].
    pub fn drain_into(&mut self, devices: &mut BTreeMap<DiskId, DeviceActivity>, waits: Waits) {
        if self.absent != Some(NoTenants::NotBuilt) {
            // Hierarchies can be mounted at any time.
            self.absent = NoTenants::now();
        }
        self.accounts.drain_into(devices, waits, |id| self.absent.is_none().then(|| self.paths.of(id)));
        self.paths.forget_idle();
    }

    /// What was held back since the last call. A count that has stopped moving is forgotten.
    pub fn drain_held(&mut self) -> Vec<Held> {
        let totals: Tally<_> = self.holds.iter().map_while(Result::ok).collect();
        let mut held = Vec::new();
        for (key, total) in totals {
            let bios = total.saturating_sub(self.held.insert(key, total).unwrap_or(0));
            let hold: Hold = bytemuck::cast(key);
            if bios == 0 {
                if self.holds.remove(&key).is_ok() {
                    self.held.remove(&key);
                }
            } else if let Some(cgroup) = self.cgroup(hold.cgroup) {
                held.push(Held { cgroup, disk: text::from_c(&hold.disk), bios });
            }
        }
        held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_need_the_io_controller_on_version_2() {
        assert_eq!(NoTenants::judge("0::/\n"), None);
        assert_eq!(NoTenants::judge("1:net_cls:/blkio\n0::/a:blkio\n"), None);
        assert_eq!(NoTenants::judge("7:cpu,blkio:/\n0::/\n"), Some(NoTenants::BoundToVersion1));
        assert_eq!(NoTenants::judge("7:blkio:/\n"), Some(NoTenants::NoVersion2));
        assert_eq!(NoTenants::judge(""), Some(NoTenants::NoVersion2));
    }
}
