//! The paths of each namespace at one moment: the input of stall and redundancy tracking.

use std::collections::BTreeMap;

use crate::model::{Device, Unusable, Waiting};
use crate::text;

/// One disk at one moment. A disk without multipath is the only path of its namespace.
#[derive(Clone, Copy, Debug)]
pub struct PathState<'a> {
    pub device: &'a Device,
    pub unusable: Option<&'a Unusable>,
    /// Its oldest request in flight, unless that only waits for its turn in a queue that moves.
    pub waiting: Option<Waiting>,
    /// A path that is not traced raises no event of its own, but still keeps its namespace alive.
    pub is_traced: bool,
}

/// All the paths of one namespace, of which at least one is traced.
pub(super) struct Namespace<'a> {
    pub name: &'a str,
    pub paths: Vec<PathState<'a>>,
    /// The dm-multipath device over `paths`. Its requests wait on one of them, or for one to come back.
    pub dm_device: Option<PathState<'a>>,
}

impl<'a> Namespace<'a> {
    pub fn group(paths: &[PathState<'a>]) -> Vec<Self> {
        let mut by_name: BTreeMap<&str, Self> = BTreeMap::new();
        for &path in paths {
            let name = path.device.head();
            let namespace = by_name.entry(name).or_insert(Self { name, paths: Vec::new(), dm_device: None });
            if path.device.is_dm_multipath() {
                namespace.dm_device = Some(path);
            } else {
                namespace.paths.push(path);
            }
        }
        by_name
            .into_values()
            .filter(|each| each.paths.iter().chain(&each.dm_device).any(|path| path.is_traced))
            .collect()
    }

    /// Whether multipath, NVMe's own or dm's, stands between it and its paths.
    pub fn is_multipath(&self) -> bool {
        self.dm_device.is_some() || self.paths.iter().any(|path| path.device.name != self.name)
    }

    /// A dm device may be left with no path at all. Its own requests then show whether anything waits.
    pub fn has_usable_path(&self) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|path| path.unusable.is_none())
    }

    /// Each path that takes no I/O and why, as in `nvme1c2n1: controller connecting`.
    pub fn unusable_paths(&self) -> String {
        let describe = |path: &PathState| Some(format!("{}: {}", path.device.name, path.unusable?));
        text::join(self.paths.iter().filter_map(describe), "; ")
    }
}
