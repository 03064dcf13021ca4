//! What to do next about an incident.

use nvmelag_core::analysis::diagnose::{Evidence, Incident, Layer, Symptom, User};
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Direction, Op, Transport};
use nvmelag_core::text;

use super::names;

const SETTLE: &str =
    "If nvmelag runs on both hosts, `nvmelag report --host INITIATOR --host TARGET` settles it.";

/// The facts of an incident that its advice depends on.
struct Case<'a> {
    incident: &'a Incident,
    symptom: Option<&'a Symptom>,
    /// The incident's own, and then its worst device's.
    evidence: Vec<&'a Evidence>,
}

impl Case<'_> {
    fn has(&self, is_it: impl Fn(&Evidence) -> bool) -> bool {
        self.evidence.iter().any(|evidence| is_it(evidence))
    }

    /// The paused port or else the path's, and whether this host sent the pause.
    fn port(&self) -> (&str, bool) {
        let paused = self.evidence.iter().find_map(|evidence| match evidence {
            Evidence::Pause { port, lane, .. } => Some((&**port, lane.direction == Direction::Tx)),
            _ => None,
        });
        let of_path = self.incident.affected.first().and_then(|worst| worst.device.ports.first());
        paused.unwrap_or((of_path.map_or("the port", String::as_str), false))
    }

    fn pause(&self) -> String {
        let (port, is_source) = self.port();
        let is_storm = self.incident.cause == Cause::PfcStorm;
        match (is_storm, is_source) {
            (true, true) if self.incident.quarantined => format!(
                "This host is the source, and nvmelag has quarantined the priority on {port}, so it can drop packets until the \
                 release. Drain the host, and look for NIC, PCIe or firmware errors in dmesg."
            ),
            (true, true) => format!(
                "This host is the source: {port} has stopped taking packets, and its pause spreads through the fabric. Look for \
                 NIC, PCIe or firmware errors in dmesg, and drain the host. `nvmelag quarantine` stops the pause, but interrupts the port."
            ),
            (true, false) => format!(
                "This host is a victim, so changing {port} will not help. Find the host that sends pause (its storm has role \
                 \"source\"), or follow the pause counters from this port's switch."
            ),
            (false, true) => format!(
                "{port} cannot take packets as fast as they come. Check its PCIe link, NUMA placement and CPU load with `nvmelag check`."
            ),
            (false, false) => format!(
                "The fabric is holding {port} back. Look for an oversubscribed link or a slow receiver beyond its switch."
            ),
        }
    }

    fn fabric(&self) -> String {
        let (port, _) = self.port();
        match &self.incident.culprit {
            Some(culprit) if culprit.kind == CulpritKind::Target => {
                format!("The time is spent on the way to {}. Look at that port of the target, and at its link and switch port.", culprit.name)
            }
            Some(_) => format!("The time is spent between this host and the target. Look at {port}, its switch's queues, and the links on to the target's port."),
            None => "The time is spent between this host and its targets, through several ports. Look at the switches that they share.".into(),
        }
    }

    fn is_served(&self) -> bool {
        self.incident.affected.iter().any(|each| each.is_target)
    }

    fn fabric_or_target(&self) -> String {
        let doubt = if self.has(|evidence| *evidence == Evidence::FetchesData) {
            "A target fetches a write's data within its service time, so the wire or the initiator may be what is slow."
        } else if self.has(|evidence| *evidence == Evidence::OnlyDataInDoubt) {
            "Commands reached the target in time, but congestion can delay the data alone."
        } else {
            "Nothing here tells the wire from the target."
        };
        let otherwise = if self.is_served() {
            ""
        } else {
            " Otherwise ask the target for its service time: if that is normal, it is the fabric."
        };
        format!("{doubt} {SETTLE}{otherwise}")
    }

    fn interference(&self) -> String {
        let all = self.incident.affected.iter().flat_map(|each| &each.evidence);
        let named = self.incident.culprit.as_ref().map(|culprit| culprit.name.clone());
        match all.filter_map(Evidence::greedy).find(|user| user.id() == named) {
            Some(User::Tenant(cgroup)) => format!(
                "The I/O of {cgroup} is in the way, and nothing shows a fault of the device. Give that cgroup an io.max or a lower \
                 io.weight, or move its I/O to another disk or time."
            ),
            Some(initiator) => format!(
                "The I/O of {} is in the way, and nothing shows a fault of the target. Find the job on that host with \
                 `nvmelag trace --by cgroup` and limit it, or move its namespace to other disks.",
                names::user(initiator)
            ),
            None => "Other I/O is in the way, and nothing shows a fault of the device. Limit or move that I/O: a cgroup's io.max, smaller requests, or another disk.".into(),
        }
    }

    fn throttled(&self) -> String {
        match self.symptom.and_then(Symptom::limited) {
            Some(owner) => format!(
                "The device is not the limit. If this one is not meant, raise it in the io.max of {}, or in whatever sets that: \
                 the unit, the container runtime or the job scheduler.",
                names::user(owner)
            ),
            None => "The kernel holds I/O back before the device sees it. Look at queue/wbt_lat_usec, and at io.cost.qos in the root \
                     cgroup. One long wait is a frozen queue: look at dmesg for a reset, a rescan or a change of scheduler.".into(),
        }
    }

    fn target(&self) -> String {
        if let Some((backing, layer)) = self.incident.affected.iter().find_map(|each| each.backing()) {
            let path = &backing.path;
            return match layer {
                Layer::Disk(disk) => format!(
                    "The target waits for its disk {}. Look at that disk's health (`nvme smart-log`) and at dmesg.",
                    disk.name
                ),
                Layer::AboveDisks => format!(
                    "The disks are quick, and the time is spent above them, in {path}. Look at its device-mapper, md or file system \
                     layers (`lsblk -s`, `dmsetup info`, /proc/mdstat), and then at this host's CPU."
                ),
                Layer::NotDisks => format!(
                    "{path} is quick, so the target itself is slow. Look at this host's CPU load and interrupts."
                ),
                Layer::Unknown => format!(
                    "The target is slow to serve {path}. Trace without `-d`, so that the disks under it are timed too."
                ),
            };
        }
        let is_here = self.has(|evidence| matches!(evidence, Evidence::TargetTime(_)))
            || self.incident.affected.iter().any(|each| each.is_target);
        if is_here {
            "The target on this host is slow to serve. Look at its backing device, which `nvmelag trace` lists under its own name.".into()
        } else {
            "Look at that target: its backing disks and its CPU, and then its own link. If it runs Linux, `nvmelag trace` there gives its service time.".into()
        }
    }

    fn local_device(&self) -> &'static str {
        match self.symptom {
            _ if self.has(|evidence| matches!(evidence, Evidence::Heat { is_throttled: true, .. })) => {
                "The drive throttled itself because of heat. Check its cooling."
            }
            Some(Symptom::Stall { op: Some(Op::Discard), .. }) => {
                "The device is slow to discard. Trim in a quiet hour instead of mounting with `discard`, or lower queue/discard_max_bytes."
            }
            Some(Symptom::SlowerThanPeers { .. }) => {
                "Compare its firmware, PCIe link, wear and temperature (`nvme smart-log`) with its peers'. A drive can stay like this for months without failing."
            }
            Some(Symptom::PathDown { .. } | Symptom::Outage) => {
                "The controller was reset. Look at dmesg for why, and at the drive's health (`nvme smart-log`)."
            }
            _ => {
                "The device itself is slow. Look at its health (`nvme smart-log`) and at dmesg; a virtual disk may be rate-limited."
            }
        }
    }

    /// `None` unless an admin command may be all that there is to it.
    fn admin_command(&self) -> Option<&'static str> {
        let is_open = matches!(self.incident.cause, Cause::LocalDevice | Cause::Unknown)
            && self.incident.confidence == Confidence::Possible;
        self.evidence.iter().filter(|_| is_open).find_map(|evidence| match evidence {
            Evidence::AdminCommand { is_own: true } => Some(
                "nvmelag's own read of the drive's health may have caused this, so do not replace the drive for it. If it \
                 happens after each read, set `trace.drive_health = false`, and ask the vendor for newer firmware.",
            ),
            Evidence::AdminCommand { is_own: false } => Some(
                "The admin command may have caused this, so do not replace the drive for it. Find what sent it (smartd, \
                 nvme-cli, a monitoring agent, or a read of the drive's hwmon temperature), and see whether the spikes stop without it.",
            ),
            _ => None,
        })
    }

    fn failover(&self) -> String {
        let (port, _) = self.port();
        match self.symptom {
            Some(Symptom::PathDown { is_gone: true, .. }) => format!(
                "The namespace has one path fewer, and this one will not come back by itself. Repair the link of {port} or the target's \
                 port, and run `nvme connect` again; `--ctrl-loss-tmo=-1` keeps a path trying."
            ),
            _ if self.has(|evidence| {
                matches!(evidence, Evidence::Reconnects(2..) | Evidence::Recurrence { .. })
            }) =>
            {
                format!(
                    "The path is flapping. Look at dmesg, at the link of {port} and at the target, and disconnect the path until it is stable."
                )
            }
            _ => format!(
                "Look at dmesg and `nvme list-subsys` for why the path failed, then at the link of {port} and the target's port."
            ),
        }
    }

    fn first_step(&self) -> String {
        if let Some(step) = self.admin_command() {
            return step.into();
        }
        let is_local =
            self.incident.affected.first().is_some_and(|worst| worst.device.transport == Transport::Pcie);
        match self.incident.cause {
            Cause::LocalDevice | Cause::FabricOrTarget if matches!(self.symptom, Some(Symptom::SlowQueue { .. })) => {
                "Look at the interrupt and the CPUs of that queue with `nvmelag check`; on a fabric, its connection may take a route of its own.".into()
            }
            Cause::PfcStorm | Cause::PfcCongestion => self.pause(),
            Cause::FabricLoss => format!("Packets are being lost. Look for errors and discards on {} and its switch ports, and run `nvmelag check`.", self.port().0),
            Cause::Fabric | Cause::FabricOrTarget if self.is_served() => self.fabric_or_target(),
            Cause::Fabric => self.fabric(),
            Cause::Target => self.target(),
            Cause::FabricOrTarget => self.fabric_or_target(),
            Cause::LocalDevice => self.local_device().into(),
            Cause::HostQueueing => "Requests wait behind one another, and once a queue is full, senders also wait for a tag, before \
                                    the total begins. Lower the depth, spread the work over more CPUs or devices, or check the I/O scheduler.".into(),
            Cause::HostDriver => "The driver is slow to hand requests over. Look at IOMMU mapping costs and at CPU contention.".into(),
            Cause::HostCompletion => "Completions wait for a CPU. Check interrupt placement with `nvmelag check`, and look at softirq load and CPU steal.".into(),
            Cause::PathFailover => self.failover(),
            Cause::IoErrors if is_local => "Look at dmesg and at the drive's `nvme error-log` and `nvme smart-log`, and make sure that its data has another copy.".into(),
            Cause::IoErrors => "Look at dmesg for the failed requests, and then at the log of what serves this device.".into(),
            Cause::Throttled => self.throttled(),
            Cause::Interference => self.interference(),
            Cause::LostInterrupt => "The drive had answered, but its interrupt did not arrive. Look for \"completion polled\" in dmesg, and at MSI-X, \
                                     interrupt remapping and the firmware of the drive and the board.".into(),
            Cause::Unknown => "Nothing that was traced explains it. Record a longer trace with all stages, and compare the queues with `--by queue`.".into(),
        }
    }
}

pub fn of(incident: &Incident) -> String {
    let worst = incident.affected.first();
    let evidence =
        incident.evidence.iter().chain(worst.into_iter().flat_map(|worst| &worst.evidence)).collect();
    let case = Case { incident, symptom: worst.map(|worst| &worst.symptom), evidence };
    let mut steps = vec![case.first_step()];
    let is_open = matches!(incident.cause, Cause::Fabric | Cause::Target)
        && incident.confidence == Confidence::Possible;
    if is_open && !case.is_served() {
        steps.push(format!("The other side is not ruled out. {SETTLE}"));
    }
    for evidence in &case.evidence {
        if let Evidence::Marking(marking) = evidence
            && matches!(incident.cause, Cause::PfcCongestion | Cause::FabricLoss)
            && !steps.iter().any(|step| step == marking.advice())
        {
            steps.push(marking.advice().into());
        }
        if let Evidence::SwitchPort { port, neighbour } = evidence {
            steps.push(format!("{port} is connected to {}.", names::switch_port(neighbour)));
        }
    }
    text::join(steps, " ")
}
