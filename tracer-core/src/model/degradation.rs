//! What the kernel or a drive says is wrong with a device that still works.

use super::{Controller, Device, PcieLink, Transport};

/// It is no incident by itself. A report and `status` list it, and an incident has it as evidence.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Degradation {
    NoOptimizedPath,
    /// Of a local drive, or of a path's NIC.
    PcieLink(PcieLink),
    HeatAlarm,
}

impl Degradation {
    /// `controller` is the device's own.
    pub fn of(device: &Device, controller: Option<&Controller>) -> impl Iterator<Item = Self> + use<> {
        let all = [
            device.lacks_optimized_path.then_some(Self::NoOptimizedPath),
            device.pcie_link.as_ref().filter(|link| link.fault().is_some()).cloned().map(Self::PcieLink),
            controller
                .is_some_and(|controller| controller.heat_alarm == Some(true))
                .then_some(Self::HeatAlarm),
        ];
        all.into_iter().flatten()
    }

    /// Its name in JSON and metrics.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The namespace, the controller or the ports that have it. Several disks may share those.
    pub fn subject(&self, device: &Device) -> String {
        match (self, &device.controller) {
            (Self::PcieLink(_), _) if device.transport != Transport::Pcie => device.ports.join(" or "),
            (Self::PcieLink(_) | Self::HeatAlarm, Some(controller)) => controller.clone(),
            _ => device.namespace.clone(),
        }
    }

    /// A clause, with no capital and no full stop.
    pub fn describe(&self, device: &Device) -> String {
        let subject = self.subject(device);
        match self {
            Self::NoOptimizedPath => format!("every usable path to {subject} is ANA non-optimized"),
            Self::PcieLink(link) => format!("the PCIe link of {subject} {}", link.describe()),
            Self::HeatAlarm => format!("the heat alarm of {subject} is on"),
        }
    }

    /// What to do about it.
    pub fn remedy(&self) -> String {
        match self {
            Self::NoOptimizedPath => {
                "Connect a path to the target's node that owns the namespace, or move the \
                 namespace back to a node that this host reaches."
                    .into()
            }
            Self::PcieLink(link) => link.remedy().unwrap_or_default(),
            Self::HeatAlarm => "Check the drive's cooling.".into(),
        }
    }
}
