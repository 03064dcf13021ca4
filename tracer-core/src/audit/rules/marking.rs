//! The chain from RoCE's ToS, through a DSCP map or a VLAN tag, to a lossless priority.

use super::{Link, NO_DCB, PortRule, Ruling, failure, ok, unknown, warning};
use crate::audit::CheckId;
use crate::audit::fix::{Change, Family};
use crate::model::{Dscp, Priority, PriorityMask, kernel_priority_of};
use crate::text::join;

pub const RULES: [PortRule; 3] =
    [(CheckId::RoceTos, roce_tos), (CheckId::DscpMap, dscp_map), (CheckId::Trust, trust)];

/// Less traffic than this in the window says nothing of where it goes.
const TELLING_BYTES: u64 = 100_000;

impl Link<'_> {
    /// Where the NIC puts RoCE with a code point.
    pub(super) fn priority_of(&self, dscp: Dscp) -> Option<Priority> {
        let map = self.port.settings.dscp_map.as_ref()?;
        if let Some(&(_, priority)) = map.iter().rfind(|(listed, _)| *listed == dscp) {
            return Some(priority);
        }
        if !map.is_empty() {
            let is_usual = match self.family() {
                // Broadcom's firmware is not known to have the usual map.
                Family::Bnxt => dscp == Dscp::of_tos(0),
                // A code point whose entry was deleted has priority 0, and looks like one that never had an entry.
                Family::Mlx5 => dscp.usual_priority().index() == 0,
                _ => true,
            };
            return is_usual.then(|| dscp.usual_priority());
        }
        if self.family() == Family::Bnxt && self.port.details.roce_priority.is_some() {
            return self.port.details.roce_priority;
        }
        let own = kernel_priority_of(dscp.tos());
        if self.port.is_tagged {
            self.port.details.vlan.as_ref()?.egress.get(&own).copied().or(Priority::all().next())
        } else if self.family().is_intel() {
            Priority::try_from(i64::from(own)).ok()
        } else {
            Priority::all().next()
        }
    }

    /// The code point that NVMe/RDMA connections get, unless they ask for another.
    pub(super) fn roce_dscp(&self) -> Option<Dscp> {
        self.port.roce.as_ref()?.tos.map(Dscp::of_tos)
    }

    pub(super) fn is_lossless(&self, dscp: Dscp) -> bool {
        self.priority_of(dscp).is_some_and(|priority| self.lossless().contains(priority))
    }

    pub(super) fn trusts_pcp(&self) -> bool {
        self.port.settings.dscp_map.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether the port goes by VLAN tags, and nothing gives its traffic one.
    fn lacks_tags(&self) -> bool {
        let tags_roce = self.family() == Family::Bnxt && self.port.details.roce_priority.is_some();
        self.trusts_pcp() && !self.port.is_tagged && !self.family().is_intel() && !tags_roce
    }

    /// The code point that a fix gives to RoCE: the expected one, or else one that is lossless already,
    /// or else the good host's, or else the conventional one of the first lossless priority, as 26 is of 3.
    pub(super) fn intended_dscp(&self) -> Option<Dscp> {
        if !self.expect.dscp.is_empty() {
            let present = self.roce_dscp().filter(|dscp| self.expect.dscp.contains(dscp));
            return present.or(self.expect.dscp.first().copied());
        }
        let first = self.lossless().iter().next()?;
        let conventional = Dscp::all().nth(first.index() * 8 + 2)?;
        let good =
            self.good.and_then(|good| good.roce.as_ref()?.tos).filter(|&tos| tos > 0).map(Dscp::of_tos);
        let listed = self.port.settings.dscp_map.iter().flatten().map(|&(dscp, _)| dscp);
        // Where the tag decides, the switch does not look at the code point, and any will do.
        let any = Dscp::all().filter(|_| self.trusts_pcp());
        let mut candidates =
            self.roce_dscp().into_iter().chain(good).chain([conventional]).chain(listed).chain(any);
        candidates.find(|&dscp| self.is_lossless(dscp)).or(good).or(Some(conventional))
    }

    /// The busiest priority, if most of the window's RDMA traffic cannot have been on `pfc`.
    pub(super) fn stray_traffic(&self, pfc: PriorityMask) -> Option<Priority> {
        self.port.roce.as_ref()?;
        let window = &self.port.window;
        let (rx, tx) = window.rx_bytes.zip(window.tx_bytes)?;
        let bytes = |priority: Priority| rx[priority.index()].saturating_add(tx[priority.index()]);
        let rdma = window.rdma_bytes.or(window.storage_bytes).filter(|&bytes| bytes >= TELLING_BYTES)?;
        let busiest = Priority::all()
            .filter(|&priority| !pfc.contains(priority))
            .max_by_key(|&priority| bytes(priority))?;
        let lossless = pfc.iter().map(bytes).fold(0, u64::saturating_add);
        (lossless < rdma / 2 && bytes(busiest) >= rdma / 2).then_some(busiest)
    }

    /// What gives RoCE its intended code point, unless it has that.
    pub(super) fn tos_change(&self) -> Option<Change> {
        let dscp = self.intended_dscp()?;
        match self.roce_dscp() {
            Some(present) => (present != dscp).then_some(Change::Tos(dscp)),
            None if self.expect.dscp.is_empty() => Some(Change::TosIfUnset(dscp)),
            None => Some(Change::Tos(dscp)),
        }
    }

    fn map_change(&self, dscps: Vec<Dscp>) -> Option<Change> {
        Some(Change::Map(dscps, self.lossless().iter().next()?))
    }
}

/// Sets the ToS, and maps it unless that is for `dscp-map` or `trust` to do.
fn mark_roce(ruling: Ruling, link: &Link) -> Ruling {
    let is_ours = link.expect.dscp.is_empty() && !link.lacks_tags();
    let is_lossy = |&dscp: &Dscp| link.priority_of(dscp).is_some() && !link.is_lossless(dscp);
    // Only an entry of its own makes a code point's priority known on bnxt_en and mlx5.
    let is_unlisted = |&dscp: &Dscp| {
        link.port.settings.dscp_map.is_some() && !link.trusts_pcp() && link.priority_of(dscp).is_none()
    };
    let unmapped = link.intended_dscp().filter(|dscp| is_ours && (is_lossy(dscp) || is_unlisted(dscp)));
    ruling.change(unmapped.and_then(|dscp| link.map_change(vec![dscp])).into_iter().chain(link.tos_change()))
}

/// The default is wrong. The kernel does not tell whether a connection has asked for its own ToS.
fn wrong_default(found: &str, link: &Link) -> Ruling {
    let is_seen = link.port.settings.pfc.is_some_and(|pfc| link.stray_traffic(pfc).is_some());
    let ruling = if link.has_rdma_paths && !link.port.details.is_tos_forced && !is_seen {
        unknown(format!(
            "{found} This host's paths escape that only if `nvme connect --tos` gave them another."
        ))
    } else {
        failure(found)
    };
    mark_roce(ruling, link)
}

fn roce_tos(link: &Link) -> Option<Ruling> {
    if link.port.roce.is_none() || link.lossless().is_empty() {
        return None;
    }
    let Some(dscp) = link.roce_dscp() else {
        let message = "rdma_cm's ToS cannot be read without a write. Unless `nvme connect --tos` sets one, it is probably 0.";
        return Some(mark_roce(unknown(message), link));
    };
    let found = format!("RoCE connections get DSCP {dscp}");
    if !link.expect.dscp.is_empty() && !link.expect.dscp.contains(&dscp) {
        let expected = join(&link.expect.dscp, " or ");
        let found = format!("{found}, but {expected} is expected. Switches will not treat them as lossless.");
        return Some(wrong_default(&found, link));
    }
    Some(match link.priority_of(dscp) {
        Some(priority) if link.is_lossless(dscp) => ok(format!("{found}, which is priority {priority}.")),
        // No ToS would help, and `trust` says so.
        Some(_) if link.lacks_tags() => {
            let ruling = unknown(format!("{found}, which the port does not trust."));
            if dscp == Dscp::of_tos(0) { mark_roce(ruling, link) } else { ruling }
        }
        Some(priority) => wrong_default(
            &format!("{found}, which is priority {priority}. That has no PFC, so RoCE is lossy."),
            link,
        ),
        None => {
            let ruling = unknown(format!("{found}, and its priority cannot be read."));
            let lacks_entry = link.port.settings.dscp_map.is_some() && !link.trusts_pcp();
            if dscp == Dscp::of_tos(0) || lacks_entry && link.family() == Family::Mlx5 {
                mark_roce(ruling, link)
            } else if link.port.is_tagged && link.trusts_pcp() {
                ruling.by_hand(format!("make sure that the VLAN gives RoCE priority {}.", link.lossless()))
            } else {
                ruling
            }
        }
    })
}

fn dscp_map(link: &Link) -> Option<Ruling> {
    if link.expect.dscp.is_empty() || link.lossless().is_empty() {
        return None;
    }
    let stray: Vec<Dscp> = link.expect.dscp.iter().copied().filter(|&dscp| !link.is_lossless(dscp)).collect();
    let mapped: Option<Vec<_>> =
        link.expect.dscp.iter().map(|&dscp| Some((dscp, link.priority_of(dscp)?))).collect();
    let Some(mapped) = mapped else {
        let ruling = unknown("The priority of a code point cannot be read on this port.");
        let has_entries = link.port.settings.dscp_map.is_some() && !link.trusts_pcp();
        return Some(ruling.change(link.map_change(stray).filter(|_| has_entries)));
    };
    let found =
        join(mapped.iter().map(|(dscp, priority)| format!("DSCP {dscp} is priority {priority}")), ", ");
    if stray.is_empty() {
        return Some(ok(format!("{found}.")));
    }
    Some(
        failure(format!("{found}, but only {} is lossless.", link.lossless())).change(link.map_change(stray)),
    )
}

fn trust(link: &Link) -> Option<Ruling> {
    let first = link.lossless().iter().next().filter(|_| !link.port.details.is_iwarp)?;
    let Some(map) = &link.port.settings.dscp_map else { return Some(unknown(NO_DCB)) };
    if !map.is_empty() {
        return Some(ok("The port trusts DSCP."));
    }
    if link.port.is_tagged || first.index() == 0 {
        return Some(ok("The port trusts PCP, which suits VLAN-tagged traffic and priority 0."));
    }
    if !link.lacks_tags() {
        return Some(ok("The port trusts PCP, and its driver adds the tag that carries one."));
    }
    let message = "The port trusts PCP, but its traffic has no VLAN tag to carry one. It all lands on priority 0, without PFC.";
    // Broadcom's firmware may have a setting for RoCE that the driver does not show.
    let ruling = if link.family() == Family::Bnxt { warning(message) } else { failure(message) };
    // A ToS that someone has set stays in use.
    let present = link.roce_dscp().filter(|&dscp| dscp != Dscp::of_tos(0) && link.expect.dscp.is_empty());
    Some(ruling.change(link.map_change(vec![present.or(link.intended_dscp())?])))
}
