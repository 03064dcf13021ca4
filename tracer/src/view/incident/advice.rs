//! What to do next about an incident. The first sentence is the step to take, and is short enough to be
//! pasted into a chat. Reasons and further steps follow it.

mod device;
mod other_io;
#[cfg(test)]
mod tests;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Direction, Stage, Transport};
use nvmelag_core::text::{self, shell_word};
use nvmelag_diagnosis::finding::{
    BackingLayer, Caveat, Evidence, SwitchFault, Symptom, TargetSignal, Unjoined,
};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::topology::HostId;

use super::summary::may_be_this_host;
use super::{Wording, hardware, names, switch_advice, volume, worker};

const SETTLE: &str = "Run `nvmelag report --host INITIATOR --host TARGET`, if nvmelag runs on both hosts.";

/// The facts of an incident that its advice depends on.
struct Case<'a> {
    wording: Wording<'a>,
    incident: &'a Incident,
    /// The part of the host that knows the most.
    lead: &'a Incident,
    symptom: Option<&'a Symptom>,
    /// The incident's, the lead's, and that of the lead's worst device.
    evidence: Vec<&'a Evidence>,
}

impl Case<'_> {
    fn has(&self, is_it: impl Fn(&Evidence) -> bool) -> bool {
        self.evidence.iter().any(|evidence| is_it(evidence))
    }

    fn blames(&self, kind: CulpritKind) -> bool {
        self.incident.culprit.as_ref().is_some_and(|culprit| culprit.kind == kind)
    }

    /// Says on which host to take a step, if there are several.
    fn on(&self, host: HostId, step: &str) -> String {
        if self.wording.names_hosts() {
            format!("On host {}: {step}", self.wording.name(host))
        } else {
            step.into()
        }
    }

    fn here(&self, step: &str) -> String {
        self.on(self.lead.host(), step)
    }

    fn port(&self) -> &str {
        self.lead.ports().first().copied().unwrap_or("the port")
    }

    /// `eth0 of host a`, or `the port of host a` if it is unknown.
    fn ports_of(&self, host: HostId, ports: &[String]) -> String {
        let ports = if ports.is_empty() { "the port".into() } else { names::list(ports.to_vec()) };
        format!("{ports} of host {}", self.wording.name(host))
    }

    fn storm(&self) -> String {
        let port = self.port();
        match self.incident.storm_source() {
            Some(source) => {
                let port = &source.port;
                let more = match source.lane.priority {
                    _ if self.lead.storms.iter().any(|storm| storm.quarantined) => {
                        " nvmelag has quarantined the priority, so the port can drop packets until the release.".into()
                    }
                    Some(priority) if source.ongoing => {
                        format!(" `nvmelag quarantine {} {priority}` stops the pause, but interrupts the port.", shell_word(port))
                    }
                    // A quarantine is of one priority, and does nothing for a storm that is over.
                    _ => String::new(),
                };
                let step = format!("Drain this host, and look for NIC, PCIe or firmware errors in dmesg. It is the source: {port} has stopped taking packets, and its pause spreads through the fabric.{more}");
                self.on(source.host, &step)
            }
            None if self.has(|each| matches!(each, Evidence::PausedSwitchPort { .. })) => {
                "Find what is plugged into that switch port, and shut the port if the storm goes on.".into()
            }
            None if self.has(|each| matches!(each, Evidence::NoStormSource { .. })) => {
                "Look at the hosts that are down, and follow the pause counters from the victims' switches. With `[switches]`, `fleet` does that. Changing the victims will not help.".into()
            }
            None if self.wording.names_hosts() => format!(
                "Follow the pause counters from the switch of {}. None of these hosts sent the pause at that time, so changing them will not help.",
                self.ports_of(self.lead.host(), &[port.into()])
            ),
            None => format!(
                "Find the host that sends pause (its storm has role \"source\"), or follow the pause counters from this port's switch. This host is a victim, so changing {port} will not help."
            ),
        }
    }

    fn congestion(&self) -> String {
        let culprit = self.incident.culprit.as_ref().filter(|culprit| culprit.kind == CulpritKind::Port);
        let host = culprit.and_then(|culprit| culprit.host).unwrap_or(self.lead.host());
        let port = culprit.map_or(self.port(), |culprit| &culprit.name);
        let has_sent =
            self.has(|each| matches!(each, Evidence::Pause { lane, .. } if lane.direction == Direction::Tx));
        if has_sent || host != self.lead.host() {
            let link = device::link_command("net", port);
            self.on(host, &format!("Compare the PCIe link of {port} with its maximum ({link}), and run `nvmelag check`. The port cannot take packets as fast as they come, so look at the CPU load too."))
        } else {
            self.here(&format!("Look for an oversubscribed link or a slow receiver beyond the switch of {port}. The fabric is holding that port back."))
        }
    }

    fn wire(&self) -> String {
        let (look, what) = if self.incident.cause() == Cause::FabricLoss {
            ("Run `nvmelag check`, and look for errors and discards on", "Packets are being lost")
        } else {
            ("Look at the queues and links of", "The time is spent")
        };
        let what = match (self.incident.cause(), self.incident.confidence()) {
            (Cause::Fabric, Confidence::Possible) => "The time may be spent",
            (Cause::Fabric, _) if self.untimed_host().is_some() => "The time is probably spent",
            _ => what,
        };
        let culprit = self.incident.culprit.as_ref();
        let is_at_target = culprit.is_some_and(|culprit| {
            culprit.kind == CulpritKind::Target || culprit.host.is_some_and(|host| host != self.lead.host())
        });
        match (culprit, self.lead.measurement()) {
            (Some(culprit), _) if is_at_target => {
                format!("{look} {} and its switch. {what} on the way to the target.", self.wording.culprit_text(culprit))
            }
            (_, Some((path, endpoint))) => format!(
                "{look} {}, {} and the switches between them. {what} between the hosts.",
                self.ports_of(path.host, &path.device.ports),
                self.ports_of(endpoint.host, &endpoint.ports)
            ),
            (Some(culprit), _) if culprit.kind != CulpritKind::Host => {
                self.here(&format!("{look} {}, its switch, and the way on to the target's port. {what} between this host and the target.", self.port()))
            }
            _ => self.here(&format!("{look} this host's ports, and the switches that they share. {what} between it and its targets, through several ports.")),
        }
    }

    fn is_all_proven(&self) -> bool {
        self.incident.causes.len() == 1 && self.incident.confidence() == Confidence::Proven
    }

    fn is_served(&self) -> bool {
        self.lead.affected.iter().any(|each| each.is_target)
    }

    fn fabric_or_target(&self) -> String {
        match self.lead.affected.iter().find_map(|each| each.far_end.as_ref()?.as_ref().err()) {
            Some(Unjoined::Clocks(_)) => return "Bring the two hosts' clocks into step, and record both ends again. These recordings do not tell the wire from the target.".into(),
            Some(Unjoined::NoTarget) | None => {}
            Some(_) => return "Record both ends at the same time, with this release. These recordings do not tell the wire from the target.".into(),
        }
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
            " Otherwise ask the target for its service time: if that is normal, it is not the target's disks."
        };
        format!("{SETTLE}{otherwise} {doubt}")
    }

    fn throttled(&self) -> String {
        match self.incident.culprit.as_ref().filter(|culprit| culprit.kind == CulpritKind::Tenant) {
            Some(owner) => format!(
                "If the limit is not meant, raise it in the io.max of {}. The unit, the container runtime or the job scheduler may set that. The device is not the limit.",
                if owner.name.is_empty() { "the tenant that `nvmelag report` names" } else { &owner.name }
            ),
            None => "Look at queue/wbt_lat_usec, and at io.cost.qos in the root cgroup. The kernel holds I/O back before the device sees it. One long wait is a frozen queue: look at dmesg for a reset, a rescan or a change of scheduler.".into(),
        }
    }

    fn target(&self) -> String {
        let measured = self.lead.measurement().map(|(_, endpoint)| endpoint);
        if let Some((host, Some(TargetSignal::WorkerWait { cpu, .. }))) =
            measured.map(|each| (each.host, &each.signal))
        {
            return self.on(host, &worker::step_for(*cpu));
        }
        let backing = measured.and_then(|endpoint| endpoint.backing.as_ref());
        let backing = backing.map_or("the namespace's backing device", |backing| &backing.path);
        if let Some(endpoint) = measured.filter(|endpoint| endpoint.split.caveat == Some(Caveat::Fetching)) {
            return self.on(endpoint.host, &format!("Look at {backing} first, and then at the wire. Some reads on this path would tell the two apart."));
        }
        if let Some(endpoint) = measured
            && let Some(Caveat::Spdk(limit)) = endpoint.split.caveat
        {
            return self.on(endpoint.host, super::spdk::advice(limit));
        }
        let own = self.incident.affected.iter().find_map(|each| each.backing());
        let culprit = self.incident.culprit.as_ref();
        let inside = culprit.and_then(|culprit| {
            culprit
                .part
                .as_ref()
                .map(|(_, name)| name)
                .or((culprit.kind == CulpritKind::Device).then_some(&culprit.name))
        });
        let step = match (own.map(|(backing, layer)| (&backing.path, layer)), inside) {
            (Some((_, BackingLayer::Disk(disk))), _) => {
                format!("Look at {}, and at dmesg. The target waits for that disk.", device::health(disk))
            }
            (Some((path, BackingLayer::AboveDisks)), _) => format!(
                "Look at the layers under {path} (`{} {}`), and then at the CPUs. The disks are quick, and the time is spent above them.",
                if path.starts_with("/dev/") { "lsblk -s" } else { "findmnt -T" },
                shell_word(path)
            ),
            (Some((path, BackingLayer::NotDisks)), _) => format!(
                "Look at this host's CPU load and interrupts. {path} is quick, so the target itself is slow."
            ),
            (Some((path, BackingLayer::Unknown)), _) => format!(
                "Trace without `-d`, so that the disks under {path} are timed too. The target is slow to serve it."
            ),
            (Some((path, BackingLayer::Bdev)), _) => {
                format!(
                    "Look at SPDK's bdev {path}: its rate limits, and what lies under it (`rpc.py bdev_get_bdevs -b {}`).",
                    shell_word(path)
                )
            }
            (Some((_, BackingLayer::Spdk(limit))), _) => super::spdk::advice(*limit).into(),
            (None, Some(name)) => format!("Look at {name}, which the target itself blames, and at dmesg."),
            (None, None) => format!("Look at {backing}, the layers above it and the CPUs."),
        };
        match culprit.and_then(|culprit| culprit.host) {
            Some(host) if measured.is_some() && self.is_all_proven() => self.on(host, &format!("{step} The fabric is not at fault.")),
            Some(host) => self.on(host, &step),
            None => "Look at that target: its backing disks and its CPU, and then its own link. If it runs Linux, `nvmelag trace` there gives its service time.".into(),
        }
    }

    fn late_completion(&self) -> &'static str {
        let is_timed = |each: &Evidence| {
            matches!(each, Evidence::Wakeup(_) | Evidence::Stage { stage: Stage::Completion, .. })
        };
        if self.has(|each| matches!(each, Evidence::Steal(_))) {
            "Give this virtual machine CPUs of its own, or move it. The hypervisor takes them away, so completions wait."
        } else if self.has(is_timed) || self.symptom == Some(&Symptom::Reported) {
            "Check interrupt placement with `nvmelag check`, and look at softirq load and CPU steal. Completions wait for a CPU."
        } else {
            "Look at this host's CPU load, and check interrupt placement with `nvmelag check`. Unrelated disks slowed at once, which points to the host."
        }
    }

    /// The step that tells this host's own wait for a CPU from the wire, where nothing has timed it.
    fn untimed_host(&self) -> Option<String> {
        let device =
            &self.lead.affected.first().filter(|worst| may_be_this_host(self.incident, worst))?.device;
        let round_trip = device.target_ip().filter(|_| device.transport == Transport::Tcp).map(|target| {
            let target = if target.is_ipv6() { format!("'[{target}]'") } else { target.to_string() };
            format!(" A normal rtt in `ss -ti dst {target}` suggests that the wire is not at fault.")
        });
        Some(self.here(&format!(
            "Look in `top` for a busy CPU or a real-time task, which would hold up this host's {}.{}",
            names::host_layer(device.transport),
            round_trip.unwrap_or_default()
        )))
    }

    /// `None` unless an admin command may be all that there is to it.
    fn admin_command(&self) -> Option<&'static str> {
        let is_open = matches!(self.incident.cause(), Cause::LocalDevice | Cause::Unknown)
            && self.incident.confidence() == Confidence::Possible;
        self.evidence.iter().filter(|_| is_open).find_map(|evidence| match evidence {
            Evidence::AdminCommand { is_own: true } => Some(
                "If this happens after each read of the drive's health, set `trace.drive_health = false`, and ask the vendor for newer firmware. \
                 nvmelag's own read may have caused it, so do not replace the drive for it.",
            ),
            Evidence::AdminCommand { is_own: false } => Some(
                "Find what sent the admin command (smartd, nvme-cli, a monitoring agent, or a read of the drive's hwmon temperature), and see \
                 whether the spikes stop without it. It may have caused this, so do not replace the drive for it.",
            ),
            _ => None,
        })
    }

    fn first_step(&self) -> String {
        // A subsystem that the host serves is no device of its own.
        let worst = self.lead.affected.iter().find(|each| !each.is_target).or(self.lead.affected.first());
        let device = &*worst.map(|worst| worst.device.clone()).unwrap_or_default();
        if let Some(step) = self.admin_command() {
            return self.here(step);
        }
        if matches!(self.incident.cause(), Cause::Volume | Cause::Target)
            && let Some(step) = volume::advice(&self.evidence)
        {
            return self.here(&step);
        }
        match self.incident.cause() {
            _ if self.blames(CulpritKind::Switch) => "Look at that switch's uplinks, errors and buffers.".into(),
            _ if self.blames(CulpritKind::Rail) => "Look at what joins that rail's switches: its spines and their links.".into(),
            Cause::LocalDevice | Cause::FabricOrTarget if matches!(self.symptom, Some(Symptom::SlowQueue { .. })) => {
                self.here("Look at the interrupt and the CPUs of that queue with `nvmelag check`. On a fabric, its connection may take a route of its own.")
            }
            Cause::PfcStorm => self.storm(),
            Cause::PfcCongestion => self.congestion(),
            Cause::Fabric if self.is_served() => self.fabric_or_target(),
            Cause::Fabric | Cause::FabricLoss => self.wire(),
            Cause::Target => self.target(),
            Cause::FabricOrTarget => self.fabric_or_target(),
            Cause::LocalDevice => self.here(&self.local_device(device)),
            Cause::HostQueueing => self.here(&Self::queueing(device)),
            Cause::HostDriver => self.here(Self::driver(device)),
            Cause::HostCompletion => self.here(self.late_completion()),
            Cause::HostCpu => self.here(&worker::step(&self.evidence)),
            Cause::PathFailover => self.here(&self.failover(device)),
            Cause::ControllerReset => self.here(&self.lead.affected.first().map(|worst| hardware::after_reset(&worst.device)).unwrap_or_default()),
            Cause::IoErrors => self.here(&Self::io_errors(device)),
            Cause::Throttled => self.here(&self.throttled()),
            Cause::Interference => self.interference(device),
            Cause::LostInterrupt => self.here(
                "Look for \"completion polled\" in dmesg, and at MSI-X, interrupt remapping and the firmware of the drive and the board. \
                 The drive had answered, but its interrupt did not arrive.",
            ),
            Cause::Saturated => self.here(&self.saturated(device)),
            Cause::PowerState => self.here(&Self::power_state(device)),
            Cause::Volume => self.here("Run `nvmelag report`, which has the state of the volume and the next step."),
            Cause::Filesystem => self.here(&super::file_system::advice(self.symptom, self.incident.ongoing)),
            Cause::Unknown => self.here(&format!(
                "Run `nvmelag trace -d {} --detail full` until it comes again. Nothing that was timed shows where the time went.",
                shell_word(&device.name)
            )),
        }
    }
}

pub fn of(wording: Wording, incident: &Incident) -> String {
    let lead = &incident.by_host()[0];
    let worst = lead.affected.first();
    let evidence = incident
        .evidence
        .iter()
        .chain(&lead.evidence)
        .chain(worst.into_iter().flat_map(|worst| &worst.evidence));
    let case = Case {
        wording,
        incident,
        lead,
        symptom: worst.map(|worst| &worst.symptom),
        evidence: evidence.collect(),
    };
    let of_hardware = worst.and_then(|worst| {
        worst.evidence.iter().find_map(|each| hardware::step(incident.cause(), each, &worst.device))
    });
    let of_cause = case.first_step();
    let mut steps =
        Vec::from_iter(of_hardware.filter(|step| !of_cause.contains(step)).map(|step| case.here(&step)));
    steps.push(of_cause);
    let is_open = matches!(incident.cause(), Cause::Fabric | Cause::Target)
        && incident.confidence() == Confidence::Possible;
    let is_timed = lead.measurement().is_some() || case.has(|each| matches!(each, Evidence::TargetTime(_)));
    if is_open && !case.is_served() && !is_timed {
        steps.push(format!("The other side is not ruled out. {SETTLE}"));
    }
    steps.extend(case.untimed_host());
    let is_lead_at_fault = incident
        .culprit
        .as_ref()
        .is_none_or(|culprit| culprit.host == Some(lead.host()) || !wording.names_hosts());
    for evidence in &case.evidence {
        let step = match evidence {
            Evidence::Marking(marking)
                if matches!(incident.cause(), Cause::PfcCongestion | Cause::FabricLoss) =>
            {
                marking.advice().into()
            }
            Evidence::Switch(finding) if finding.fault != SwitchFault::Watchdog => {
                switch_advice(finding.fault).into()
            }
            Evidence::SwitchPort { port, neighbour } if is_lead_at_fault => {
                format!("{port} is connected to {}.", names::switch_port(neighbour))
            }
            _ => continue,
        };
        if !steps.contains(&step) {
            steps.push(step);
        }
    }
    text::join(steps, " ")
}
