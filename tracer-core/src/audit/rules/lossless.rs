//! Whether the port has a lossless priority, and all that one needs.
#![expect(clippy::unnecessary_wraps, reason = "all rules have the signature of `PortRule`")]

use super::{Link, NO_DCB, PortRule, Ruling, failure, ok, unknown, warning};
use crate::audit::CheckId;
use crate::audit::fix::{Change, Family, ets};
use crate::model::{DcbxOwner, Nanos, PriorityMask};
use crate::text::{self, join};

pub const PFC_RULE: PortRule = (CheckId::PfcPriority, pfc_priority);
pub const RULES: [PortRule; 8] = [
    (CheckId::GlobalPause, global_pause),
    (CheckId::EtsBandwidth, ets_bandwidth),
    (CheckId::ReceiveBuffer, receive_buffer),
    (CheckId::DcbxOwner, dcbx_owner),
    (CheckId::PeerPfc, peer_pfc),
    (CheckId::RoceVersion, roce_version),
    (CheckId::Mtu, mtu),
    (CheckId::StallTimeout, stall_timeout),
];

const DROPS: &str = "Its packets are dropped under congestion, and each drop stalls a queue pair.";
/// RoCE's largest packet, with its headers.
const FULL_ROCE_MTU: u32 = 4200;
/// The priority that RoCE has by convention.
const USUAL_PRIORITY: PriorityMask = PriorityMask(1 << 3);

/// Nothing says which priorities are meant. The switch knows best, then a good host, then RoCE's own mark.
fn pfc_is_off(link: &Link) -> Ruling {
    if link.port.roce.is_none() {
        return ok("PFC is off, and the port has no RoCE.");
    }
    let ruling = warning(format!(
        "PFC is off, so RoCE is lossy here. {DROPS} If that is meant, expect `priorities = []`."
    ));
    let peer = link.port.settings.peer_pfc;
    if peer.is_some_and(PriorityMask::is_empty) {
        return ruling.by_hand("turn PFC on at the switch first, which announces none.");
    }
    let good = link.good.and_then(|good| good.settings.pfc).filter(|pfc| !pfc.is_empty());
    let marked =
        link.roce_dscp().and_then(|dscp| link.priority_of(dscp)).filter(|priority| priority.index() > 0);
    let marked = marked.map(|priority| PriorityMask::from_iter([priority]));
    ruling.change([Change::Pfc(peer.or(good).or(marked).unwrap_or(USUAL_PRIORITY))])
}

fn pfc_priority(link: &Link) -> Option<Ruling> {
    let Some(pfc) = link.port.settings.pfc else { return Some(unknown(NO_DCB)) };
    Some(match (link.expect.priorities, link.stray_traffic(pfc)) {
        (Some(wanted), _) if wanted.0 & !pfc.0 != 0 => {
            failure(format!("PFC is on for {pfc}, but is expected for {wanted}. {DROPS}")).change([Change::Pfc(wanted)])
        }
        (Some(wanted), _) if wanted != pfc => warning(format!(
            "PFC is on for {pfc}, but is expected only for {wanted}. Each lossless priority can spread a storm."
        ))
        .change([Change::Pfc(wanted)]),
        (Some(_), _) if pfc.is_empty() => ok("PFC is off, as expected."),
        (None, _) if pfc.is_empty() => pfc_is_off(link),
        (_, Some(stray)) => {
            let ruling = failure(format!("PFC is on for {pfc}, but the RDMA traffic is on priority {stray}. {DROPS}"));
            match link.tos_change() {
                Some(change) => ruling.change([change]),
                None => ruling.by_hand("once roce-tos passes, reconnect what uses RDMA, without a ToS of its own."),
            }
        }
        _ => ok(format!("PFC is on for {pfc}.")),
    })
}

fn global_pause(link: &Link) -> Option<Ruling> {
    let Some(is_on) = link.port.settings.global_pause else { return Some(unknown(NO_DCB)) };
    if !is_on {
        return Some(ok("Global pause is off."));
    }
    let message = "Global pause is on. It stops all priorities at once, and on many NICs it turns PFC off.";
    let ruling = if link.lossless().is_empty() { warning(message) } else { failure(message) };
    let has_pfc = link.port.settings.pfc.is_some_and(|pfc| !pfc.is_empty());
    let may_be_lossy = link.port.roce.is_none() || link.expect.priorities.is_some_and(PriorityMask::is_empty);
    Some(if has_pfc || may_be_lossy {
        ruling.change([Change::PauseOff])
    } else {
        ruling.by_hand("turn it off only with PFC on, as the fix of pfc-priority does. Until then it is all that keeps RoCE lossless.")
    })
}

fn ets_bandwidth(link: &Link) -> Option<Ruling> {
    let lossless = link.lossless();
    let first = lossless.iter().next()?;
    let Some(classes) = link.port.settings.ets else { return Some(unknown(NO_DCB)) };
    let needs_own_tag = link.family() == Family::Ice
        && link.port.roce.is_some()
        && link.trusts_pcp()
        && !link.port.is_tagged
        && first.index() > 0
        && link.intended_dscp().is_some_and(|dscp| link.is_lossless(dscp));
    if needs_own_tag && ets::is_one_class(&classes) {
        let message = "The port has one traffic class, so irdma adds no tag and RoCE lands on priority 0.";
        return Some(failure(message).change([Change::OwnClass(lossless)]));
    }
    let starved = ets::starved(&classes, lossless);
    if starved.is_empty() {
        return Some(ok("No lossless priority is in a class without bandwidth."));
    }
    let ruling = failure(format!(
        "Traffic class {} has 0% of the bandwidth, so storage starves when the link is busy.",
        join(&starved, " and ")
    ));
    Some(ruling.change([Change::Bandwidth(lossless)]))
}

fn receive_buffer(link: &Link) -> Option<Ruling> {
    if link.lossless().is_empty() {
        return None;
    }
    let Some(buffers) = link.port.settings.buffers else { return Some(unknown(NO_DCB)) };
    let priority =
        link.lossless().iter().min_by_key(|&priority| buffers.bytes[buffers.buffer_of(priority)])?;
    let buffer = buffers.buffer_of(priority);
    let found = format!("Priority {priority} has receive buffer {buffer}");
    Some(match buffers.bytes[buffer] {
        0 => failure(format!("{found}, whose size is 0. It has nowhere to hold packets while it pauses."))
            .change([Change::Buffers(link.lossless())]),
        size => ok(format!("{found}, of {}.", text::bytes(size.into()))),
    })
}

fn dcbx_owner(link: &Link) -> Option<Ruling> {
    Some(match link.port.settings.dcbx_owner {
        None => unknown(NO_DCB),
        Some(DcbxOwner::Host) => ok("The host owns DCBX."),
        Some(DcbxOwner::Firmware) => warning(
            "The NIC's firmware owns DCBX. The switch can override what is set here, and quarantine cannot work.",
        )
        .change([Change::TakeDcbx]),
    })
}

fn peer_pfc(link: &Link) -> Option<Ruling> {
    let Some((own, peer)) = link.port.settings.pfc.zip(link.port.settings.peer_pfc) else {
        return Some(unknown("The driver has no PFC setting from the switch."));
    };
    if own == peer {
        return Some(ok(format!("The switch also has PFC on for {peer}.")));
    }
    let found = format!(
        "PFC is on for {own} here, but for {peer} on the switch. Pause works only where both ends agree."
    );
    let is_switch_wrong = link.expect.priorities.map_or(peer.is_empty(), |wanted| wanted != peer);
    Some(if is_switch_wrong {
        failure(format!("{found} Change the switch."))
    } else {
        failure(found).change([Change::Pfc(peer)])
    })
}

fn roce_version(link: &Link) -> Option<Ruling> {
    const WHY: &str = "RoCE v1 has no IP header, so no DSCP, no ECN and no routing.";
    let roce = link.port.roce.as_ref()?;
    Some(match (roce.has_v2, roce.prefers_v2) {
        (Some(false), _) => failure(format!("{} offers only RoCE v1. {WHY}", roce.device)),
        (_, Some(false)) => failure(format!("Connections use RoCE v1. {WHY}")).change([Change::RoceV2]),
        (None, None) => unknown("The port has no GID, so its RoCE version is unknown."),
        _ => ok(format!("{} has RoCE v2.", roce.device)),
    })
}

fn mtu(link: &Link) -> Option<Ruling> {
    let Some(own) = link.port.settings.mtu else { return Some(unknown("The MTU cannot be read.")) };
    // A VLAN or VF does not follow when its port's MTU is raised.
    let layers = link.port.details.layers.iter();
    let (mtu, found) = match layers.filter(|(_, mtu)| *mtu < own).min_by_key(|(_, mtu)| *mtu) {
        Some((name, mtu)) => (*mtu, format!("The MTU of {name} is {mtu}")),
        None => (own, format!("The MTU is {own}")),
    };
    Some(match link.expect.mtu {
        Some(wanted) if wanted != mtu => failure(format!(
            "{found}, but {wanted} is expected. Ends that differ lose their largest packets."
        ))
        .change([Change::Mtu(wanted)]),
        None if mtu < FULL_ROCE_MTU && link.port.roce.is_some() => {
            let ruling = warning(format!(
                "{found}, so a 4 KiB block takes several RoCE packets. Raise it on the switch first."
            ));
            match link.good.and_then(|good| good.settings.mtu).filter(|&good| good >= FULL_ROCE_MTU) {
                Some(good) => ruling.change([Change::Mtu(good)]),
                None => ruling.change([Change::Mtu(own.max(FULL_ROCE_MTU))]).after_the_switch(),
            }
        }
        _ => ok(format!("{found}.")),
    })
}

fn stall_timeout(link: &Link) -> Option<Ruling> {
    if link.lossless().is_empty() {
        return None;
    }
    let found = match link.port.settings.stall_timeout_ns {
        None => return Some(unknown("The driver has no stall timeout to read.")),
        Some(Nanos::ZERO) => "off".into(),
        Some(timeout) if timeout > Nanos::SECOND => timeout.to_string(),
        Some(timeout) => return Some(ok(format!("A stalled NIC stops sending pause after {timeout}."))),
    };
    let ruling = warning(format!(
        "The NIC's stall timeout is {found}. It is the only guard that works when this host hangs, and a storm spreads in less."
    ));
    Some(ruling.change([Change::StallTimeout]))
}
