//! The state of dm devices, from the kernel's memory.
//!
//! dm's status needs `CAP_SYS_ADMIN`, can wait for a pool's lock, and does not say whether a request is held.
//! Reading memory takes no lock and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nvmelag_core::model::{VolumeDescription, VolumeState};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text;

use super::kernel_memory::{self, KernelMemory, ReadWords, WORD_BYTES};
use crate::host::disks;
use crate::host::volumes::DmState;
use crate::memory;
use crate::probe::btf::{Btf, with_btf};
use crate::probe::hooks::Hooks;
use crate::probe::shared::Shared;

/// `DMF_SUSPENDED`, which is a macro and so not in BTF.
const SUSPENDED: u64 = 1 << 1;
/// Only so many of a table's targets are looked at.
const MOST_TARGETS: usize = 256;

/// Where `dm_mod` keeps what is read.
struct CoreLayout {
    to_files: [u32; 3],
    /// From an open folder of sysfs to its `kobject`.
    to_kobject: [u32; 3],
    device_kobject: u32,
    /// From a device through its disk, and back to it.
    to_itself: [u32; 2],
    device_table: u32,
    device_flags: u32,
    device_deferred: u32,
    table_targets: u32,
    table_length: u32,
    target_size: u32,
    target_type: u32,
    target_private: u32,
    type_name: u32,
}

impl CoreLayout {
    fn read(btf: &Btf) -> Result<Self> {
        let at = |structure, field| btf.offset(structure, field);
        Ok(Self {
            to_files: [at("task_struct", "files")?, at("files_struct", "fdt")?, at("fdtable", "fd")?],
            to_kobject: [at("file", "f_inode")?, at("inode", "i_private")?, at("kernfs_node", "priv")?],
            device_kobject: at("mapped_device", "kobj_holder")?,
            to_itself: [at("mapped_device", "disk")?, at("gendisk", "private_data")?],
            device_table: at("mapped_device", "map")?,
            device_flags: at("mapped_device", "flags")?,
            device_deferred: at("mapped_device", "deferred")?,
            table_targets: at("dm_table", "targets")?,
            table_length: at("dm_table", "num_targets")?,
            target_size: btf.size("dm_target")?,
            target_type: at("dm_target", "type")?,
            target_private: at("dm_target", "private")?,
            type_name: at("target_type", "name")?,
        })
    }

    /// The address of a dm device, by way of its folder in sysfs.
    fn find(&self, memory: &KernelMemory, name: &str) -> Option<u64> {
        let folder = File::open(disks::folder(name).join("dm")).ok()?;
        let files = memory.follow(memory.task(), &self.to_files);
        let file = memory.field(files, folder.as_raw_fd() as u32 * WORD_BYTES as u32);
        let device = memory.follow(file, &self.to_kobject).wrapping_sub(self.device_kobject.into());
        (memory.follow(device, &self.to_itself) == device).then_some(device)
    }

    /// A table stands for its first target that does more than remap.
    fn describe(&self, memory: &KernelMemory, device: u64) -> Known {
        let table = memory.field(device, self.device_table);
        let targets = memory.field(table, self.table_targets);
        let count = (memory.field(table, self.table_length) as u32 as usize).min(MOST_TARGETS);
        let of_each =
            |field: u32| memory.words(targets.wrapping_add(field.into()), self.target_size.into(), count);
        let mut all: Vec<_> =
            of_each(self.target_type).into_iter().zip(of_each(self.target_private)).collect();
        all.dedup_by_key(|(kind, _)| *kind);
        let named = all.into_iter().map(|(kind, private)| {
            let name = memory.words(memory.field(kind, self.type_name), WORD_BYTES, 2);
            (text::from_c(bytemuck::cast_slice(&name)), private)
        });
        let (kind, private) = named.min_by_key(|(kind, _)| kind == "linear").unwrap_or_default();
        Known { device, table, kind, private }
    }
}

/// Where `dm_thin_pool` keeps what is read.
struct ThinLayout {
    pool_of_pool: u32,
    pool_of_thin: u32,
    thin_held: u32,
    pool_mode: u32,
    modes: BTreeMap<u32, VolumeState>,
}

impl ThinLayout {
    fn read(btf: &Btf) -> Result<Self> {
        let modes = [
            ("PM_WRITE", VolumeState::Active),
            ("PM_OUT_OF_DATA_SPACE", VolumeState::OutOfDataSpace),
            ("PM_OUT_OF_METADATA_SPACE", VolumeState::OutOfMetadataSpace),
            ("PM_READ_ONLY", VolumeState::ReadOnly),
            ("PM_FAIL", VolumeState::Failed),
        ];
        let numbered = |(name, state)| Some((btf.constant("pool_mode", name)?, state));
        Ok(Self {
            pool_of_pool: btf.offset("pool_c", "pool")?,
            pool_of_thin: btf.offset("thin_c", "pool")?,
            thin_held: btf.offset("thin_c", "retry_on_resume_list")?,
            pool_mode: btf.offset("pool", "pf")? + btf.offset("pool_features", "mode")?,
            modes: modes.into_iter().filter_map(numbered).into_map(),
        })
    }

    /// The pool's state, and whether a thin volume holds writes until the pool has grown.
    fn state(&self, memory: &KernelMemory, known: &Known) -> Option<(VolumeState, bool)> {
        let is_thin = known.kind == VolumeDescription::THIN;
        let pool = if is_thin { self.pool_of_thin } else { self.pool_of_pool };
        let state = *self.modes.get(&(memory.follow(known.private, &[pool, self.pool_mode]) as u32))?;
        Some((state, is_thin && state.stops_io() && memory.field(known.private, self.thin_held) != 0))
    }
}

/// Where `dm_raid` keeps its array, which LVM's RAID has no folder in sysfs for.
struct RaidLayout {
    degraded: u32,
    recovery: u32,
    running: u32,
    /// The first of these bits that is set tells the work.
    work: Vec<(u32, VolumeState)>,
}

impl RaidLayout {
    fn read(btf: &Btf) -> Result<Self> {
        let bit =
            |name| btf.constant("recovery_flags", name).with_context(|| format!("dm_raid has no {name}"));
        let array = btf.offset("raid_set", "md")?;
        Ok(Self {
            degraded: array + btf.offset("mddev", "degraded")?,
            recovery: array + btf.offset("mddev", "recovery")?,
            running: bit("MD_RECOVERY_RUNNING")?,
            work: vec![
                (bit("MD_RECOVERY_RESHAPE")?, VolumeState::Reshaping),
                (bit("MD_RECOVERY_REQUESTED")?, VolumeState::Checking),
                (bit("MD_RECOVERY_SYNC")?, VolumeState::Resyncing),
                (bit("MD_RECOVERY_RECOVER")?, VolumeState::Rebuilding),
            ],
        })
    }

    fn states(&self, memory: &KernelMemory, set: u64) -> impl Iterator<Item = VolumeState> {
        let flags = memory.field(set, self.recovery);
        let work = self.work.iter().find(|(bit, _)| flags >> self.running & flags >> bit & 1 == 1);
        let degraded = (memory.field(set, self.degraded) as u32 != 0).then_some(VolumeState::Degraded);
        work.map(|&(_, state)| state).into_iter().chain(degraded)
    }
}

/// A module's layout, which is read when the first device needs it.
struct Lazy<T>(Option<Result<T>>);

impl<T> Lazy<T> {
    fn get(&mut self, module: &str, read: fn(&Btf) -> Result<T>) -> Option<&T> {
        let layout = self.0.get_or_insert_with(|| {
            let layout = with_btf(Some(module), read);
            memory::give_back();
            layout.inspect_err(|error| log::debug!("the state of some volumes cannot be seen: {error:#}"))
        });
        layout.as_ref().ok()
    }
}

/// The addresses of one device, which hold until it gets another table.
struct Known {
    device: u64,
    table: u64,
    kind: String,
    private: u64,
}

/// Reads dm devices. It never waits.
pub struct DeviceMapper {
    copied: Shared,
    core: Lazy<CoreLayout>,
    thin: Lazy<ThinLayout>,
    raid: Lazy<RaidLayout>,
    known: BTreeMap<String, Known>,
}

impl DeviceMapper {
    pub(in crate::probe) fn new(copied: Shared) -> Self {
        Self { copied, core: Lazy(None), thin: Lazy(None), raid: Lazy(None), known: BTreeMap::new() }
    }

    /// `None` if the device has gone or has no table, or its module has no BTF. `is_new` says that the name may
    /// be another device's by now.
    pub(in crate::probe) fn state(
        &mut self,
        hooks: &mut Hooks,
        name: &str,
        is_new: bool,
    ) -> Option<DmState<'_>> {
        let core = self.core.get("dm_mod", CoreLayout::read)?;
        if self.known.is_empty() {
            hooks.load_raw(kernel_memory::PROGRAM).ok()?;
        }
        let memory = KernelMemory { copied: &self.copied, hooks };
        let is_current =
            |known: &Known| !is_new && memory.field(known.device, core.device_table) == known.table;
        let has_changed = !self.known.get(name).is_some_and(is_current);
        if has_changed {
            self.known.remove(name);
            self.known.insert(name.into(), core.describe(&memory, core.find(&memory, name)?));
        }
        let known = self.known.get(name).filter(|known| !known.kind.is_empty())?;
        let mut states = BTreeSet::from([VolumeState::Active]);
        states.extend(
            (memory.field(known.device, core.device_flags) & SUSPENDED != 0)
                .then_some(VolumeState::Suspended),
        );
        let mut holds_io = memory.field(known.device, core.device_deferred) != 0;
        match &*known.kind {
            VolumeDescription::THIN | VolumeDescription::THIN_POOL => {
                let (state, holds_writes) =
                    self.thin.get("dm_thin_pool", ThinLayout::read)?.state(&memory, known)?;
                states.insert(state);
                holds_io |= holds_writes;
            }
            "raid" => {
                states.extend(self.raid.get("dm_raid", RaidLayout::read)?.states(&memory, known.private));
            }
            _ => {}
        }
        // What was read after a table was freed means nothing.
        let is_valid = memory.field(known.device, core.device_table) == known.table;
        is_valid.then_some(DmState { kind: &known.kind, has_changed, states, holds_io })
    }
}
