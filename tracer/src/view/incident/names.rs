//! What the things in an incident are called.

use nvmelag_core::model::{Backing, Device, Neighbour, Op, SizeClass, Transport};
use nvmelag_core::text::{self, grouped};
use nvmelag_diagnosis::finding::{HostFinding, Limit, LimitUnit, Party, PeerGroup, Series, User, WaitFor};

use crate::view::names::DiskName;

/// More names than this are counted instead.
const MOST_NAMED: usize = 3;

pub fn device(device: &Device) -> String {
    DiskName::from(device).full()
}

pub fn subject(affected: &HostFinding) -> String {
    let name = &affected.device.name;
    match affected.device.nsid {
        _ if !affected.is_target => device(&affected.device),
        Some(nsid) => format!("namespace {nsid} of target {name}"),
        None => format!("target {name}"),
    }
}

/// The part of a fabric path's device stage that runs on the initiator's CPUs.
pub fn host_layer(transport: Transport) -> &'static str {
    if transport == Transport::Tcp { "nvme-tcp worker" } else { "poll for completions" }
}

/// `/jobs/a`, or `nqn.2014-08.org.example:gpu7 at 10.0.0.7`.
pub fn user(user: &User) -> String {
    match user {
        User::Initiator { hostnqn: Some(hostnqn), address: Some(address) } => {
            format!("{hostnqn} at {address}")
        }
        _ => user.id().unwrap_or("one of unknown name".into()),
    }
}

/// `tenant ml/trainer`, or `initiator nqn.2014-08.org.example:gpu7 at 10.0.0.7`.
pub fn party(party: &Party) -> String {
    match (&party.user, &party.tenant) {
        (User::Initiator { .. }, _) => format!("initiator {}", user(&party.user)),
        (User::Tenant(cgroup), _) if cgroup.is_root() => "the kernel or a process in the root cgroup".into(),
        (User::Tenant(cgroup), Some(tenant)) if cgroup.is_group() => {
            format!("one or more jobs under {}", tenant.name)
        }
        (User::Tenant(_), Some(tenant)) => format!("tenant {}", tenant.name),
        (User::Tenant(cgroup), None) => format!("tenant {cgroup}"),
    }
}

/// `nvme0n1`, or `the slowest of 8 disks`.
pub fn disks(backing: &Backing) -> String {
    match &backing.disks[..] {
        [disk] => disk.clone(),
        disks => format!("the slowest of {} disks", disks.len()),
    }
}

/// `100 reads a second`, or `10.0 MiB of writes a second`.
pub fn rate(limit: Limit, per_second: f64) -> String {
    let amount = per_second.round() as u64;
    match limit.unit {
        LimitUnit::Requests => format!("{} {} a second", grouped(amount), requests(limit.op)),
        LimitUnit::Bytes => format!("{} of {} a second", text::bytes(amount), requests(limit.op)),
    }
}

/// `riops=100`, as `io.max` has it.
pub fn setting(limit: Limit) -> String {
    let direction = if limit.op == Op::Read { "r" } else { "w" };
    let unit = if limit.unit == LimitUnit::Bytes { "bps" } else { "iops" };
    format!("{direction}{unit}={}", limit.per_second)
}

/// What follows "wait".
pub fn wait_for(reason: WaitFor, op: Op) -> &'static str {
    match (reason, op) {
        (WaitFor::Tag, _) => "for a tag",
        (WaitFor::Throttle, Op::Read) => "for iocost or a frozen queue",
        (WaitFor::Throttle, _) => "for write-back throttling, iocost or a frozen queue",
        (WaitFor::Either, _) => "for throttling or a tag",
    }
}

/// `port Ethernet12 of switch leaf1`.
pub fn switch_port(neighbour: &Neighbour) -> String {
    format!("port {} of switch {}", neighbour.port, neighbour.switch)
}

/// `a`, `a and b`, or `a, b, c and 9 more`.
pub fn list(mut names: Vec<String>) -> String {
    if names.len() > MOST_NAMED + 1 {
        let more = names.split_off(MOST_NAMED).len();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// In the plural.
pub fn requests(op: Op) -> &'static str {
    match op {
        Op::Read => "reads",
        Op::Write => "writes",
        Op::Flush => "flushes",
        Op::Discard => "discards",
        Op::Other => "commands",
    }
}

/// `reads of up to 4 KiB`.
pub fn series(series: Series) -> String {
    let size = match series.size {
        _ if !matches!(series.op, Op::Read | Op::Write) => "",
        SizeClass::UpTo4K => " of up to 4 KiB",
        SizeClass::UpTo32K => " of 4 to 32 KiB",
        SizeClass::UpTo128K => " of 32 to 128 KiB",
        SizeClass::Larger => " of over 128 KiB",
    };
    format!("{}{size}", requests(series.op))
}

pub fn peers(group: PeerGroup) -> &'static str {
    match group {
        PeerGroup::PathsOfNamespace => "the namespace's other paths",
        PeerGroup::DrivesOfModel => "the other drives of its model",
        PeerGroup::NamespacesOfController => "the other namespaces of its controller",
    }
}

/// What happened, as a clause. `is_own` says whether nvmelag sent the command.
pub fn admin_command(is_own: bool) -> &'static str {
    if is_own { "nvmelag read the drive's health" } else { "the drive got an admin command" }
}
