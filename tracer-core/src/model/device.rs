//! What a traced disk is.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Nanos, PcieLink, Priority, Volume};
use crate::order::IntoOrdered;
use crate::text;

/// The kernel's sequence number for a disk. Unlike a name, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DiskId(pub u32);

/// What a disk is known by under any name: a digest of its serial number or WWID, which are themselves not kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HardwareId(pub String);

/// How an NVMe controller is attached. Any other disk has `Other`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Transport {
    Pcie,
    Rdma,
    Tcp,
    Fc,
    /// NVMe's loopback transport, not a loop device.
    Loop,
    #[default]
    Other,
}

impl Transport {
    /// Whether the device stage is a wire and a target.
    pub fn is_fabric(self) -> bool {
        matches!(self, Self::Rdma | Self::Tcp | Self::Fc)
    }
}

/// How well a path reaches its namespace, as the target says and in the kernel's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AnaState {
    Optimized,
    NonOptimized,
    Inaccessible,
    PersistentLoss,
    Change,
}

/// How a local NVMe drive may sleep when it is idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PowerSaving {
    /// Whether the drive can change its power state by itself.
    pub has_apst: bool,
    /// The most that such a state may add to a request. Zero turns APST off, and `None` sets no limit.
    pub apst_max_latency_ns: Option<Nanos>,
    /// Whether the kernel suspends the idle device.
    pub runtime_suspend: bool,
}

impl PowerSaving {
    fn uses_apst(&self) -> bool {
        self.has_apst && self.apst_max_latency_ns != Some(Nanos::ZERO)
    }

    pub fn may_sleep(&self) -> bool {
        self.uses_apst() || self.runtime_suspend
    }

    /// A clause for a drive that may sleep.
    pub fn describe(&self) -> String {
        let time = self.apst_max_latency_ns.map_or("any time".into(), |most| format!("up to {most}"));
        let apst = self.uses_apst().then(|| format!("APST lets it enter states that take {time} to leave"));
        text::join(
            apst.into_iter().chain(self.runtime_suspend.then(|| "the kernel suspends it".into())),
            ", and ",
        )
    }

    /// `None` unless it may sleep.
    pub fn command_to_turn_off(&self, controller: &str) -> Option<String> {
        let write = |value, file| {
            format!("echo {value} > {}", text::shell_word(&format!("/sys/class/nvme/{controller}/{file}")))
        };
        let apst = self.uses_apst().then(|| write("0", "power/pm_qos_latency_tolerance_us"));
        let runtime = self.runtime_suspend.then(|| write("on", "device/power/control"));
        self.may_sleep().then(|| text::join(apst.into_iter().chain(runtime), " && "))
    }
}

/// Why a path takes no I/O, with the state in the kernel's words.
#[derive(Clone, Debug, PartialEq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unusable {
    #[strum(to_string = "controller {0}")]
    Controller(String),
    /// Normal for the standby path of an array.
    #[strum(to_string = "ANA {0}")]
    Ana(String),
    /// A path of a dm-multipath device that SCSI or dm has failed.
    #[strum(to_string = "{0}")]
    Failed(String),
}

impl Unusable {
    /// Whether the path is connected, and could serve at the array's word.
    pub fn may_be_standby(&self) -> bool {
        matches!(self, Self::Ana(state) if state != "persistent-loss")
    }
}

/// A blk-mq disk. Under NVMe multipath, one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Device {
    pub name: String,
    /// The name in `/dev`.
    pub namespace: String,
    pub controller: Option<String>,
    pub transport: Transport,
    /// As the kernel writes it: a PCI address, or `traddr=…,trsvcid=…` for a fabric.
    pub address: Option<String>,
    pub nqn: Option<String>,
    pub nsid: Option<u32>,
    /// The number that the target gave this controller. A reconnect may change it.
    pub cntlid: Option<u16>,
    /// The name by which the target knows this host.
    pub hostnqn: Option<String>,
    /// This host's end of an RDMA path whose `address` does not tell it.
    pub rdma_source: Option<IpAddr>,
    /// The interface by which a fabric path leaves this host.
    pub interface: Option<String>,
    /// The physical ports under `interface`.
    pub ports: Vec<String>,
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub scheduler: Option<String>,
    pub hardware_queues: Option<u32>,
    /// How many requests one queue holds before senders wait for a tag.
    pub queue_capacity: Option<u32>,
    /// The priority on which a fabric path's packets leave, where that can be known.
    pub priority: Option<Priority>,
    /// Where the file systems on its namespace are mounted.
    pub mounts: Vec<String>,
    /// The dm and md devices on its namespace, nearest first. A dm-multipath device lists itself too.
    pub volumes: Vec<Volume>,
    /// The dm-multipath device of which it is a path, such as `dm-0`.
    pub member_of: Option<String>,
    /// The paths of a dm-multipath device, by name. Each of its requests is also counted on one of them.
    pub members: Vec<String>,
    /// After this long the kernel gives up on a request, or looks for a lost interrupt.
    pub io_timeout_ns: Option<Nanos>,
    /// The driver resets a connection whose keep-alive has had no answer for this long.
    #[serde(skip)]
    pub keep_alive_ns: Option<Nanos>,
    /// `None` unless its controller reports ANA.
    pub ana_state: Option<AnaState>,
    /// It takes I/O, and no path of its namespace that does, traced or not, is optimized.
    pub lacks_optimized_path: bool,
    /// That of a local drive, or of a fabric path's NIC.
    pub pcie_link: Option<PcieLink>,
    pub power_saving: Option<PowerSaving>,
    /// This host's Fibre Channel port, such as `host3`.
    pub fc_host: Option<String>,
    /// Set by the daemon, whose baselines outlast a boot. A fabric path has none.
    #[serde(skip)]
    pub hardware_id: Option<HardwareId>,
}

impl Device {
    /// A disk of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), namespace: name.to_owned(), ..Self::default() }
    }

    /// The names of the disk, its namespace and its controller.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [Some(&self.name), Some(&self.namespace), self.controller.as_ref()]
            .into_iter()
            .flatten()
            .map(String::as_str)
    }

    /// Its interface, and the ports under that.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.interface.iter().chain(&self.ports).map(String::as_str)
    }

    /// Whether `name` is one of its [`Self::names`].
    pub fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Fails unless `name`, which the user has `given` in some form, selects one of `devices`.
    pub fn require<'a>(given: &str, name: &str, devices: impl Iterator<Item = &'a Self>) -> Result<()> {
        let known: BTreeSet<&str> = devices.flat_map(Self::names).into_set();
        ensure!(
            known.contains(name),
            "unknown device {given}: the known ones are {}",
            if known.is_empty() { "none".into() } else { text::join(known, ", ") }
        );
        Ok(())
    }

    /// Whether it is a hidden path under the kernel's own multipath, even the only one.
    pub fn is_multipath(&self) -> bool {
        self.name != self.namespace
    }

    /// Whether it is a dm-multipath device. No other dm device has requests of its own to trace.
    pub fn is_dm_multipath(&self) -> bool {
        self.name.starts_with("dm-")
    }

    /// What its I/O was sent to, and what its other paths share: its dm-multipath device, or else its namespace.
    pub fn head(&self) -> &str {
        self.member_of.as_deref().unwrap_or(&self.namespace)
    }

    /// One `key=value` part of a fabrics address.
    pub fn address_part(&self, key: &str) -> Option<&str> {
        self.address.as_deref()?.split(',').find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
    }

    /// A link-local address has its interface after a `%`.
    fn ip_part(&self, key: &str) -> Option<IpAddr> {
        self.address_part(key)?.split('%').next()?.parse().ok()
    }

    /// The address of a TCP or RDMA path's target.
    pub fn target_ip(&self) -> Option<IpAddr> {
        self.ip_part("traddr")
    }

    /// The same with its port.
    pub fn target_socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.target_ip()?, self.address_part("trsvcid")?.parse().ok()?))
    }

    /// This host's end of the path, if it is known.
    pub fn source_ip(&self) -> Option<IpAddr> {
        self.ip_part("src_addr").or_else(|| self.ip_part("host_traddr")).or(self.rdma_source)
    }
}
