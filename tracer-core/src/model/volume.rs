//! What is stacked on a disk, and what it did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Merge, Nanos, Op};

/// The kinds that only change a request's address, and so cannot hold it.
const ONLY_REMAPPING: [&str; 3] = ["linear", "striped", "raid0"];

/// A dm or md device: a multipath device, a logical volume, an encrypted one or an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    /// The kernel's name, such as `dm-3` or `md0`.
    pub name: String,
    /// Its name in `/dev/mapper` or `/dev/md`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// `vg/lv` for `vg-lv`. LVM doubles the hyphens within each of the two names.
fn as_logical_volume(label: &str) -> Option<String> {
    let marked = label.replace("--", "\0");
    let (group, volume) = marked.split_once('-')?;
    Some(format!("{group}/{volume}").replace('\0', "-"))
}

impl Volume {
    /// All that users call it, without `/dev/`.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![self.name.clone()];
        if let Some(label) = &self.label {
            names.push(label.clone());
            if self.name.starts_with("md") {
                names.push(format!("md/{label}"));
            } else {
                names.push(format!("mapper/{label}"));
                names.extend(as_logical_volume(label));
            }
        }
        names
    }

    /// `vg-db (dm-3)`, or `md0`.
    pub fn title(&self) -> String {
        self.label.as_ref().map_or_else(|| self.name.clone(), |label| format!("{label} ({})", self.name))
    }
}

/// What a volume is doing or suffers from, from the least to the most serious.
///
/// These names are a promise to users' scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VolumeState {
    /// None of the others.
    Active,
    Checking,
    Resyncing,
    Reshaping,
    Degraded,
    Rebuilding,
    Suspended,
    /// This and the rest are a thin pool's. Its thin volumes have them too.
    ReadOnly,
    OutOfDataSpace,
    OutOfMetadataSpace,
    Failed,
}

impl VolumeState {
    /// Whether the kernel sends I/O of its own to the members.
    pub fn is_background_work(self) -> bool {
        matches!(self, Self::Checking | Self::Resyncing | Self::Reshaping | Self::Rebuilding)
    }

    /// Whether some requests wait or fail for as long as it lasts.
    pub fn stops_io(self) -> bool {
        self >= Self::Suspended
    }

    /// What follows "is" or "was".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Checking => "running a check",
            Self::Resyncing => "resyncing",
            Self::Reshaping => "reshaping",
            Self::Degraded => "degraded",
            Self::Rebuilding => "rebuilding",
            Self::Suspended => "suspended",
            Self::ReadOnly => "read-only",
            Self::OutOfDataSpace => "out of data space",
            Self::OutOfMetadataSpace => "out of metadata space",
            Self::Failed => "in a failed state",
        }
    }
}

/// What a volume is, and what it lies on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeDescription {
    pub volume: Volume,
    /// Its dm target or its RAID level, such as `crypt`, `thin-pool` or `raid1`. `None` if dm's tables cannot
    /// be read. The state of a thin pool or of LVM's RAID is then unknown too.
    pub kind: Option<String>,
    pub mounts: Vec<String>,
    /// The volumes and disks directly under it.
    pub members: Vec<String>,
    /// The disks under it, at any depth. Under NVMe multipath, their namespaces.
    pub disks: Vec<String>,
}

impl VolumeDescription {
    pub const THIN: &str = "thin";
    pub const THIN_POOL: &str = "thin-pool";

    /// Whether requests can spend time in this layer while it is active.
    pub fn can_delay(&self) -> bool {
        self.kind.as_deref().is_none_or(|kind| !ONLY_REMAPPING.contains(&kind))
    }

    /// `thin pool vg-pool (dm-2)`, `array md0` or `volume dm-3`.
    pub fn title(&self) -> String {
        let noun = match self.kind.as_deref() {
            Some(Self::THIN_POOL) => "thin pool",
            Some(kind) if kind.starts_with("raid") => "array",
            _ => "volume",
        };
        format!("{noun} {}", self.volume.title())
    }
}

/// The requests of one operation that ended, as the kernel counts them. A flush counts as a write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VolumeIo {
    pub count: u64,
    pub bytes: u64,
    /// Of all of them together. The kernel measures each in clock ticks of 1 to 10 ms.
    pub time: Nanos,
}

impl VolumeIo {
    pub fn mean(self) -> Option<Nanos> {
        self.time.0.checked_div(self.count).map(Nanos)
    }
}

impl Merge for VolumeIo {
    fn merge_from(&mut self, later: &Self) {
        self.count.merge_from(&later.count);
        self.bytes.merge_from(&later.bytes);
        self.time.merge_from(&later.time);
    }
}

/// What one volume did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeActivity {
    pub description: Arc<VolumeDescription>,
    pub ops: BTreeMap<Op, VolumeIo>,
    /// At the end. dm-crypt, dm-delay and dm-thin count a request only once they have passed it on. `None`
    /// where the disks' own requests in flight are unknown, since those could be the same.
    pub in_flight: Option<u64>,
    /// At the end, requests waited for it to be resumed or for its pool to grow. No counter has those.
    pub holds_io: bool,
    /// A request has waited at least this long in this layer, and not in one below.
    pub longest_wait: Option<Nanos>,
    /// All that it was seen in. Empty if that is unknown.
    pub states: BTreeSet<VolumeState>,
}

impl VolumeActivity {
    /// All operations together.
    pub fn total(&self) -> VolumeIo {
        let mut all = VolumeIo::default();
        self.ops.values().for_each(|io| all.merge_from(io));
        all
    }

    /// The most serious.
    pub fn state(&self) -> Option<VolumeState> {
        self.states.last().copied()
    }

    /// Whether there is nothing to tell of it.
    pub fn is_idle(&self) -> bool {
        let is_busy = !self.ops.is_empty() || self.holds_io || self.in_flight > Some(0);
        !is_busy && self.state() <= Some(VolumeState::Active)
    }
}

impl Merge for VolumeActivity {
    fn merge_from(&mut self, later: &Self) {
        self.description.clone_from(&later.description);
        self.ops.merge_from(&later.ops);
        (self.in_flight, self.holds_io) = (later.in_flight, later.holds_io);
        self.longest_wait = self.longest_wait.max(later.longest_wait);
        self.states.extend(&later.states);
    }
}

/// By the kernel's name.
pub type Volumes = BTreeMap<String, VolumeActivity>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_has_each_name_that_it_has_in_dev() {
        let names = |name: &str, label: &str| Volume { name: name.into(), label: Some(label.into()) }.names();
        assert_eq!(
            names("dm-3", "my--vg-db--1"),
            ["dm-3", "my--vg-db--1", "mapper/my--vg-db--1", "my-vg/db-1"]
        );
        assert_eq!(names("dm-0", "mpatha"), ["dm-0", "mpatha", "mapper/mpatha"]);
        assert_eq!(names("md127", "raid-a"), ["md127", "raid-a", "md/raid-a"]);
    }
}
