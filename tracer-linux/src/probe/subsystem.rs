//! The kernel's modules that have probes of their own.

use std::path::Path;

use strum::EnumIter;

use crate::host::{disks, sysfs};
use nvmelag_core::model::{Source, Transport};

/// Probes in a part of the kernel that is usually a module, which attach together or not at all. They keep
/// the module of their tracepoints from being unloaded, so they stay only while it has devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Subsystem {
    NvmeStatus,
    Nvme,
    Target,
    Rdma,
    /// It has no program of its own. [`Self::Rdma`] stamps acknowledgements once it has this one's layout.
    Wire,
    RdmaCm,
}

fn has_controller(fits: impl Fn(Transport) -> bool) -> bool {
    let folder = Path::new("/sys/class/nvme");
    let transport = |name: &String| sysfs::parse(folder.join(name).join("transport"));
    sysfs::list(folder).iter().any(|name| transport(name).is_some_and(&fits))
}

impl Subsystem {
    /// The modules whose structures its probes read.
    pub(super) fn needs_types_of(self) -> &'static [&'static str] {
        match self {
            Self::NvmeStatus => &["nvme_core"],
            Self::Target => &["nvmet"],
            Self::Rdma => &["ib_core"],
            Self::Wire => &["ib_core", "nvme_rdma"],
            Self::Nvme | Self::RdmaCm => &[],
        }
    }

    pub fn source(self) -> Source {
        match self {
            Self::NvmeStatus | Self::Nvme => Source::Nvme,
            Self::Target => Source::Target,
            Self::Rdma => Source::Rdma,
            Self::Wire => Source::Wire,
            Self::RdmaCm => Source::RdmaCm,
        }
    }

    /// What goes unseen without it.
    pub fn gives(self) -> &'static str {
        match self {
            Self::NvmeStatus => "NVMe's error statuses and retries",
            Self::Nvme => "NVMe's driver stage",
            Self::Target => "the NVMe target's commands",
            Self::Rdma => "RDMA wake-up delays",
            Self::Wire => "the wire's round trip",
            Self::RdmaCm => "RDMA connection events",
        }
    }

    pub fn has_devices(self) -> bool {
        let has = |path| !sysfs::list(Path::new(path)).is_empty();
        match self {
            Self::NvmeStatus | Self::Nvme => has("/sys/class/nvme"),
            // A container may have no configfs, and then a loaded transport is the only sign.
            Self::Target if !Path::new("/sys/kernel/config/nvmet").exists() => {
                has("/sys/module/nvmet/holders")
            }
            Self::Target => has("/sys/kernel/config/nvmet/subsystems"),
            Self::Rdma => has("/sys/class/infiniband"),
            Self::Wire => {
                Self::Rdma.has_devices() && has_controller(|transport| transport == Transport::Rdma)
            }
            Self::RdmaCm => Self::Rdma.has_devices() && Path::new("/sys/module/rdma_cm").exists(),
        }
    }

    /// Whether its hooks are worth their cost just now, given that it has devices.
    pub(super) fn is_needed(self, has_stages: bool) -> bool {
        match self {
            // Any status but a failover's is still there at the completion. A fabric may gain a path at any time.
            Self::NvmeStatus => {
                has_stages
                    && (has_controller(|transport| transport != Transport::Pcie) || disks::has_hidden_path())
            }
            Self::Nvme | Self::Rdma | Self::Wire => has_stages,
            // The kernel has no stamp of a target's commands, and healthy I/O passes no connection event.
            Self::Target | Self::RdmaCm => true,
        }
    }
}
