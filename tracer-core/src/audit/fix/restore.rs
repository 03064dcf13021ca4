//! The commands that take a port from what its driver sets at boot to what it has now.

use super::{Caution, Change, Family, Plan, Step, ets};
use crate::audit::description::PortDescription;
use crate::model::{DcbxOwner, Ets, Nanos, NicSettings, PriorityMask};
use crate::text::{join, shell_word};

const USUAL_MTU: u32 = 1500;

impl Plan {
    /// A priority in quarantine gets its PFC back. The driver has taken these settings once, so one that is not known
    /// here gets the standard commands.
    pub fn restoring(name: &str, port: &PortDescription) -> Vec<Step> {
        // Nothing that is there at boot has to be put back after a step.
        let settings = NicSettings { mtu: Some(USUAL_MTU), ..NicSettings::default() };
        let fresh = PortDescription { settings, ..port.clone() };
        let mut plan =
            Self { steps: Vec::new(), port: fresh, word: shell_word(name), family: Family::of(port) };
        plan.restore_mtu(port);
        // bnxt_en keeps its owner in NVRAM, and for other drivers no command is known.
        if port.settings.dcbx_owner == Some(DcbxOwner::Host) {
            plan.take_dcbx().unwrap_or_default();
        }
        if port.settings.global_pause == Some(false) {
            plan.run(format!("ethtool -A {} rx off tx off", plan.word), Caution::INTERRUPTS);
        }
        // Firmware that owns DCBX takes these from the switch. Only mlx5 lets the host set them even so.
        if port.settings.dcbx_owner != Some(DcbxOwner::Firmware) || plan.family == Family::Mlx5 {
            plan.restore_dcb(&port.settings, port.details.quarantined);
        }
        if let Some(timeout) = port.settings.stall_timeout_ns.filter(|&timeout| timeout > Nanos::ZERO) {
            plan.write_stall_timeout(timeout);
        }
        plan.restore_roce(port);
        plan.steps
    }

    fn restore_mtu(&mut self, port: &PortDescription) {
        let lowest = port.details.bond.clone().map_or_else(|| self.word.clone(), |bond| shell_word(&bond));
        let above = port.details.layers.iter().map(|(name, mtu)| (shell_word(name), *mtu));
        let mut all: Vec<_> = port.settings.mtu.map(|mtu| (lowest, mtu)).into_iter().chain(above).collect();
        all.dedup();
        for (word, mtu) in all.into_iter().filter(|&(_, mtu)| mtu != USUAL_MTU) {
            self.write_mtu(&word, mtu);
        }
    }

    /// The DSCP map comes first, since ice rewrites its classes for it. PFC needs its class and its buffer.
    fn restore_dcb(&mut self, settings: &NicSettings, quarantined: PriorityMask) {
        if let Some(map) = settings.dscp_map.as_ref().filter(|map| !map.is_empty()) {
            self.edit_dscp_map("replace", map, &[]);
        }
        if let Some(classes) = settings.ets.filter(|classes| *classes != Ets::default()) {
            // `dcb` has no name for some algorithms, which only a driver sets.
            self.set_ets(classes).unwrap_or_default();
        }
        if let Some(buffers) = settings.buffers.filter(|buffers| buffers.bytes != [0; 8]) {
            let (used, sizes) = (ets::pairs(buffers.buffer_of_priority), ets::pairs(buffers.bytes));
            self.dcb(
                "buffer set",
                &format!("prio-buffer {used} buffer-size {sizes}"),
                &[],
                Caution::INTERRUPTS,
            );
        }
        if let Some(pfc) = settings.pfc {
            self.write_pfc(PriorityMask(pfc.0 | quarantined.0));
        }
    }

    fn restore_roce(&mut self, port: &PortDescription) {
        if let Some(vlan) = port.details.vlan.as_ref().filter(|vlan| !vlan.egress.is_empty()) {
            let pairs = join(vlan.egress.iter().map(|(key, priority)| format!("{key}:{priority}")), " ");
            self.write_egress_map(&vlan.name, &pairs);
        }
        let Some(roce) = &port.roce else { return };
        if let Some(tos) = roce.tos.filter(|&tos| tos > 0) {
            self.write_tos(tos, false).unwrap_or_default();
        }
        let dcqcn = roce.dcqcn_priorities.filter(|mask| !mask.is_empty()).map(Change::Dcqcn);
        for change in (roce.prefers_v2 == Some(true)).then_some(Change::RoceV2).into_iter().chain(dcqcn) {
            // Where no command is known, the driver has chosen this by itself.
            self.make(&change).unwrap_or_default();
        }
    }
}
