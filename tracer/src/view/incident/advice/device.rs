//! The steps that depend on what kind of device it is. A command is given only where it works on that kind.

use nvmelag_core::model::{Confidence, Device, Op, Transport};
use nvmelag_core::text::{self, shell_word};
use nvmelag_diagnosis::finding::{Evidence, HostFinding, Symptom};

use super::Case;

/// Parts of the model names that clouds and hypervisors give to their NVMe volumes.
const VIRTUAL_MODELS: [&str; 5] =
    ["Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator", "QEMU", "VMware"];

fn is_virtual(device: &Device) -> bool {
    let has_virtual_model = |model: &String| VIRTUAL_MODELS.iter().any(|part| model.contains(part));
    ["vd", "xvd"].iter().any(|prefix| device.name.starts_with(prefix))
        || device.model.as_ref().is_some_and(has_virtual_model)
}

/// The file that nvme-cli takes, if it is a local NVMe drive. A fleet's metrics give only the name.
fn nvme_file(device: &Device) -> Option<String> {
    let is_drive = match device.transport {
        Transport::Pcie => true,
        Transport::Other => {
            device.nqn.is_none() && device.name.starts_with("nvme") && !device.name.contains('c')
        }
        _ => false,
    };
    let name = device.controller.as_ref().unwrap_or(&device.namespace);
    is_drive.then(|| shell_word(&format!("/dev/{name}")))
}

/// A command that prints the present and the greatest width and speed of a PCIe link.
pub fn link_command(class: &str, name: &str) -> String {
    format!("`head /sys/class/{class}/{}/device/*_link_*`", shell_word(name))
}

fn drive_link(device: &Device) -> Option<String> {
    let controller = device.controller.as_ref().filter(|_| device.transport == Transport::Pcie)?;
    (!is_virtual(device)).then(|| link_command("nvme", controller))
}

/// What follows "Look at", for a disk that is slow or fails.
pub fn health(device: &Device) -> String {
    let name = &device.name;
    match nvme_file(device) {
        Some(file) if is_virtual(device) => {
            format!("the rate cap and the health of the virtual drive {name} (`nvme smart-log {file}`)")
        }
        Some(file) => format!("the health of {name} (`nvme smart-log {file}`)"),
        None if is_virtual(device) => format!("the limits and the storage behind the virtual disk {name}"),
        None if name.starts_with("loop") => {
            format!("the file behind {name} (`losetup {}`)", shell_word(&format!("/dev/{name}")))
        }
        None => format!("the drive or the array behind {name}"),
    }
}

impl Case<'_> {
    pub(super) fn local_device(&self, device: &Device) -> String {
        let health = health(device);
        match (self.symptom, self.lead.recurrence().and_then(|recurrence| recurrence.period)) {
            _ if self.has(|evidence| matches!(evidence, Evidence::Heat { is_throttled: true, .. })) => {
                "Check the drive's cooling. It throttled itself because of heat.".into()
            }
            (Some(Symptom::Stall { op: Some(Op::Discard), .. }), _) => format!(
                "Trim in a quiet hour instead of mounting with `discard`, or lower /sys/block/{}/queue/discard_max_bytes. The device is slow to discard.",
                device.name
            ),
            (Some(Symptom::SlowerThanPeers { .. }), _) => {
                let link = drive_link(device).map(|command| format!(" {command} shows its PCIe link."));
                format!(
                    "Look at {health}, and compare its firmware and wear with its peers'.{} A drive can stay like this for months without failing.",
                    link.unwrap_or_default()
                )
            }
            (Some(Symptom::PathDown { .. } | Symptom::Outage), _) => {
                format!("Look at dmesg for why the controller went down, and at {health}.")
            }
            (_, Some(period)) => format!(
                "Look for a job or a timer that runs about every {}, and then at {health}. Without one, it may be the device's own background work.",
                text::length(period)
            ),
            _ => format!(
                "Look at {health}, and at dmesg. The time was lost after the driver had handed the requests over."
            ),
        }
    }

    pub(super) fn io_errors(device: &Device) -> String {
        match nvme_file(device) {
            Some(file) => format!(
                "Look at dmesg, `nvme error-log {file}` and `nvme smart-log {file}`, and make sure that the drive's data has another copy."
            ),
            None => "Look at dmesg for the failed requests, and then at the log of what serves this device."
                .into(),
        }
    }

    pub(super) fn saturated(&self, device: &Device) -> String {
        let is_sure = self.incident.confidence() > Confidence::Possible;
        let fault = if is_sure {
            "Nothing shows a fault."
        } else {
            "The load rose, but the device may have slowed too."
        };
        let limit = match drive_link(device) {
            Some(command) => format!("If the rate is below the drive's specification, {command} shows whether its PCIe link is narrow."),
            None if device.transport.is_fabric() => format!(
                "The limit may be a rate cap of the volume, the target's disks, or a full link: compare the rate with the speed of {}.",
                self.port()
            ),
            None if is_virtual(device) => "A virtual disk often has a rate cap: compare the rate with the limits of the disk and of the machine.".into(),
            None => "The limit may be the drive, a rate cap of an array, or a full link.".into(),
        };
        format!(
            "If the latency matters, send fewer requests at once, or spread them over more devices. {fault} {limit}"
        )
    }

    pub(super) fn power_state(device: &Device) -> String {
        let states = nvme_file(device)
            .map(|file| format!(" `nvme id-ctrl {file}` lists each state's time to wake as exlat."));
        format!(
            "If these requests matter, boot with nvme_core.default_ps_max_latency_us=0, which keeps all NVMe drives awake and uses more power. The drive is quick when it is busy.{}",
            states.unwrap_or_default()
        )
    }

    pub(super) fn queueing(device: &Device) -> String {
        let scheduler = device.scheduler.as_ref().filter(|name| *name != "none");
        let scheduler = scheduler
            .map(|name| format!(" The I/O scheduler of {}, {name}, also holds requests back.", device.name));
        format!(
            "Send fewer requests at once, or spread them over more CPUs or devices. Requests wait behind one another.{}",
            scheduler.unwrap_or_default()
        )
    }

    pub(super) fn driver(device: &Device) -> &'static str {
        if matches!(device.transport, Transport::Pcie | Transport::Rdma) {
            "Look at IOMMU mapping costs and at CPU contention. The driver is slow to hand requests over."
        } else {
            "Look for contention on the CPUs that submit the I/O. The driver is slow to hand requests over."
        }
    }

    /// Disconnecting a controller takes a path from each of its namespaces.
    fn may_disconnect(&self) -> bool {
        self.lead
            .affected
            .iter()
            .filter(|each| !each.device.is_dm_multipath())
            .all(HostFinding::has_healthy_other_path)
    }

    pub(super) fn failover(&self, device: &Device) -> String {
        if device.transport == Transport::Pcie {
            return self.local_device(device);
        }
        let link = self.lead.ports().first().map_or("its link".into(), |port| format!("the link of {port}"));
        let is_nvme = device.transport != Transport::Other || device.name.starts_with("nvme");
        let list = if is_nvme { "`nvme list-subsys`" } else { "`dmsetup status`" };
        let is_flapping =
            self.has(|each| matches!(each, Evidence::Reconnects(2..) | Evidence::Recurrence(_)));
        let has_no_path = self.lead.affected.iter().any(|each| each.symptom == Symptom::Outage);
        let first =
            format!("Look at dmesg and {list} for why the path failed, then at {link} and at the target.");
        match (self.symptom, &device.controller) {
            (Some(Symptom::PathDown { is_gone: true, .. }), _) if is_nvme => format!(
                "Repair {link} or the target's port, and connect the path again; --ctrl-loss-tmo=-1 keeps a path trying. \
                 The namespace has one path fewer, and this one will not come back by itself."
            ),
            _ if has_no_path => {
                format!("{first} No other path can take the I/O, so leave this one connected.")
            }
            (_, Some(controller)) if is_flapping && is_nvme && self.may_disconnect() => format!(
                "{first} It is flapping. While each of its namespaces has another live path, `nvme disconnect -d {}` keeps I/O off it.",
                shell_word(controller)
            ),
            _ if is_flapping => format!("{first} It is flapping."),
            _ => first,
        }
    }
}
