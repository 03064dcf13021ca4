//! The messages of stall and path events.

use crate::guard::namespace::Namespace;
use crate::model::{Detail, Device, Nanos, Op, PendingCommand, Reason, Target, UNACKNOWLEDGED, Waiting};
use crate::text;

/// As in `a read request`.
fn one(op: Option<Op>, noun: &str) -> String {
    match op {
        None | Some(Op::Other) => format!("a {noun}"),
        Some(op) => format!("a {op} {noun}"),
    }
}

pub fn stalled(device: &Device, waiting: Waiting) -> String {
    let Waiting { age, queue, issued, op, acknowledged, oldest_unacknowledged, .. } = waiting;
    let request = one(op, "request");
    let what = match queue {
        None => format!("requests from before tracing began have waited at least {age}"),
        Some(queue) if issued => format!("{request} on queue {} has had no answer for {age}", queue.0),
        Some(queue) => format!("{request} on queue {} has waited {age} to be sent to the device", queue.0),
    };
    let wire = match acknowledged {
        Some(true) if oldest_unacknowledged.is_some_and(|age| age >= UNACKNOWLEDGED) => {
            " The target's NIC has acknowledged it, but not a later command, so the wire may have stopped since."
        }
        Some(true) => " The target's NIC has acknowledged it, so it reached the target.",
        Some(false) => " The target's NIC has not acknowledged it.",
        None => "",
    };
    format!("I/O on {} is stalled: {what}.{wire}", device.name)
}

fn initiator(target: &Target) -> String {
    match (&target.initiator.hostnqn, target.initiator.host_address) {
        (Some(name), Some(address)) => format!("{name} at {address}"),
        (Some(name), None) => name.clone(),
        (None, Some(address)) => address.to_string(),
        (None, None) => format!("controller {}", target.controller),
    }
}

/// As in ` for namespace 1 on /dev/vg/a (nvme0n1, nvme1n1)`, or nothing.
fn namespace(target: &Target, command: PendingCommand) -> String {
    let Some(nsid) = command.nsid else { return String::new() };
    let backing = match target.namespaces.get(&nsid).and_then(|served| served.backing.as_deref()) {
        None => String::new(),
        Some(backing) if backing.disks.iter().all(|disk| backing.path == format!("/dev/{disk}")) => {
            format!(" on {}", backing.path)
        }
        Some(backing) => format!(" on {} ({})", backing.path, backing.disks.join(", ")),
    };
    format!(" for namespace {}{backing}", nsid.0)
}

/// `others` is how many more of the subsystem's controllers have waited long.
pub fn unanswered(target: &Target, command: PendingCommand, others: usize) -> String {
    if let Some(spdk) = &target.spdk {
        let what = if spdk.is_stopped {
            "SPDK has not run".into()
        } else {
            format!("no command{} has ended", namespace(target, command))
        };
        return format!("I/O on {} is stalled at this target: {what} for {}.", target.nqn, command.age);
    }
    let others = match others {
        0 => String::new(),
        count => format!(" Commands wait on {} too.", text::counted(count as u64, "other controller")),
    };
    format!(
        "I/O on {} is stalled at this target: {} from {}{} has waited {}.{others}",
        target.nqn,
        one(command.op, "command"),
        initiator(target),
        namespace(target, command),
        command.age
    )
}

pub fn pathless(namespace: &Namespace, lasted: Nanos) -> String {
    format!(
        "{} has had no usable path for {lasted}, so its I/O waits ({}).",
        namespace.name,
        namespace.unusable_paths()
    )
}

/// For the end of what `start` began.
pub fn ended(start: &Detail, lasted: Nanos, reason: Reason) -> String {
    let name = start.device().unwrap_or_default();
    match (reason, start) {
        (Reason::Recovered, Detail::IoStalled { .. }) => format!("I/O on {name} has resumed after {lasted}."),
        (Reason::Recovered, _) => format!("Path {name} is back after {lasted}."),
        (Reason::Idle, _) => format!(
            "It is not known whether {name} is healthy: after a stall of {lasted}, its last requests failed or \
             were slow, and none like them has come since."
        ),
        (Reason::Shutdown, _) => format!("{name} had not recovered after {lasted}, when nvmelag stopped."),
        _ => format!("{name} has gone after {lasted}, without recovering."),
    }
}
