//! A PCIe link, and whether it runs as it could.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The speed and the width of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieRate {
    /// Megatransfers a second on each lane: 8000 is 8 GT/s.
    pub speed_mts: u32,
    pub width: u8,
}

impl PcieRate {
    /// What is left after the line code. The headers of packets take about a tenth of that.
    pub fn megabits(self) -> u64 {
        let (data, line) = if self.speed_mts < 8000 { (8, 10) } else { (128, 130) };
        u64::from(self.speed_mts) * u64::from(self.width) * data / line
    }
}

impl fmt::Display for PcieRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} GT/s x{}", f64::from(self.speed_mts) / 1000.0, self.width)
    }
}

/// The link of a drive or a NIC. Behind a PCIe switch, it is the worst link on the way to the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieLink {
    /// The PCI address of the device or the switch that is plugged into the slot.
    pub address: String,
    pub current: PcieRate,
    pub device_max: PcieRate,
    /// A virtual machine may show no slot.
    pub slot_max: Option<PcieRate>,
    /// Whether `current` was seen while the device was busy. An idle link may lower its speed to save power.
    pub under_load: bool,
    /// A NIC's line speed. It is read only if the link is below `device_max`.
    pub port_speed_mbps: Option<u32>,
}

/// What is wrong with a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PcieFault {
    /// It has fewer lanes or, under load, a lower speed than both of its ends can do.
    Downgraded,
    /// The slot keeps a NIC below its line speed.
    SlotTooSmall,
}

impl PcieLink {
    /// A device that does this many requests or packets a second has no pause in which to save power.
    pub const BUSY_RATE: f64 = 100.0;

    /// What both ends can do.
    pub fn best(&self) -> Option<PcieRate> {
        let (device, slot) = (self.device_max, self.slot_max?);
        Some(PcieRate {
            speed_mts: device.speed_mts.min(slot.speed_mts),
            width: device.width.min(slot.width),
        })
    }

    /// Whether its speed is low, and it was not seen under load.
    pub fn may_be_saving_power(&self) -> bool {
        !self.under_load && self.current.speed_mts < self.best().unwrap_or(self.device_max).speed_mts
    }

    pub fn fault(&self) -> Option<PcieFault> {
        let mut awake = self.current;
        if self.may_be_saving_power() {
            awake.speed_mts = self.best().unwrap_or(self.device_max).speed_mts;
        }
        if self.best().is_some_and(|best| awake.width < best.width || awake.speed_mts < best.speed_mts) {
            return Some(PcieFault::Downgraded);
        }
        // An emulated NIC may claim any line speed, but its link is always all that it can do.
        let needed = u64::from(self.port_speed_mbps?).min(self.device_max.megabits());
        (awake.megabits() < needed).then_some(PcieFault::SlotTooSmall)
    }

    /// What follows "its PCIe link", as in `runs at 8 GT/s x2, though both ends can do 8 GT/s x4`.
    pub fn describe(&self) -> String {
        let Self { current, device_max, .. } = self;
        match (self.fault(), self.best()) {
            (Some(PcieFault::Downgraded), Some(best)) => {
                format!("runs at {current}, though both ends can do {best}")
            }
            (Some(_), best) => format!(
                "carries at most {} Gb/s ({}) for a port of {} Gb/s, though the NIC can do {device_max}",
                best.unwrap_or(*current).megabits() / 1000,
                best.unwrap_or(*current),
                f64::from(self.port_speed_mbps.unwrap_or_default()) / 1000.0
            ),
            (None, _) if current == device_max => format!("runs at {current}"),
            (None, Some(best)) if best == *current => {
                format!(
                    "runs at {current}, which is all that the slot can do; the device can do {device_max}"
                )
            }
            (None, _) => format!("runs at {current}, and the device can do {device_max}"),
        }
    }

    /// What to do about its fault.
    pub fn remedy(&self) -> Option<String> {
        let address = &self.address;
        Some(match self.fault()? {
            PcieFault::Downgraded => format!(
                "Reseat PCI device {address}, and check its riser or cable and the slot's settings in the BIOS."
            ),
            PcieFault::SlotTooSmall => {
                format!("Move PCI device {address} to a slot that can do {}.", self.device_max)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pcie_link;

    #[test]
    fn a_link_is_judged_by_both_of_its_ends_and_its_speed_only_under_load() {
        let (gen3, gen4) = ((8000, 4), (16_000, 4));
        for (current, slot, under_load, expected) in [
            (gen4, (32_000, 16), true, None),
            (gen3, gen3, true, None),
            ((16_000, 2), (16_000, 2), true, None),
            ((2500, 4), gen4, false, None),
            ((2500, 4), gen4, true, Some(PcieFault::Downgraded)),
            ((16_000, 2), gen4, false, Some(PcieFault::Downgraded)),
        ] {
            let link = PcieLink { under_load, ..pcie_link(current, gen4, slot) };
            assert_eq!(link.fault(), expected, "{link:?}");
        }
    }

    #[test]
    fn a_slot_is_too_small_only_for_a_nic_that_needs_and_could_use_more() {
        let nic = |current, device, slot, gigabits: u32| PcieLink {
            port_speed_mbps: Some(gigabits * 1000),
            ..pcie_link(current, device, slot)
        };
        let (x1, x8, x16) = ((2500, 1), (8000, 8), (8000, 16));
        assert_eq!(
            nic(x8, x16, x8, 100).describe(),
            "carries at most 63 Gb/s (8 GT/s x8) for a port of 100 Gb/s, though the NIC can do 8 GT/s x16"
        );
        assert_eq!(nic(x8, x16, x8, 25).fault(), None);
        assert_eq!(nic(x1, x1, x16, 10).fault(), None, "emulated");
        assert_eq!(nic((2500, 16), x16, x16, 100).fault(), None, "idle");
    }
}
