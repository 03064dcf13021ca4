//! Whether congestion control works, from counters over a short window.

use std::collections::BTreeSet;

use super::{Link, PortRule, Ruling, failure, ok, unknown, warning};
use crate::audit::CheckId;
use crate::audit::congestion::{EARLY_MARKING, Feedback, LATE_MARKING, NO_NOTIFICATION};
use crate::audit::fix::Change;
use crate::model::{Counter, Priority, PriorityMask};
use crate::text::{self, counted, join, percent};

const JOBS_NAMED: usize = 4;

pub const RULES: [PortRule; 6] = [
    (CheckId::Dcqcn, dcqcn),
    (CheckId::EcnLate, |link| by_counters(link, Feedback::pauses_without_marks, LATE_MARKING)),
    (CheckId::EcnEarly, |link| by_counters(link, Feedback::marks_under_light_load, EARLY_MARKING)),
    (CheckId::EcnWithoutCnp, |link| by_counters(link, Feedback::marks_without_cnps, NO_NOTIFICATION)),
    (CheckId::LosslessDiscards, discards),
    (CheckId::SharedPriority, |link| shared_with_jobs(link).or_else(|| shared_priority(link))),
];

/// Other traffic below this in the window may be keep-alives and headers.
const TELLING_BYTES: u64 = 10_000_000;

fn dcqcn(link: &Link) -> Option<Ruling> {
    let roce = link.port.roce.as_ref()?;
    let Some(enabled) = roce.dcqcn_priorities else {
        let is_reacting = link.port.window.rdma_counters.get(&Counter::CnpSent).is_some_and(|&sent| sent > 0);
        return Some(if is_reacting {
            ok("The NIC sends congestion notifications.")
        } else {
            unknown("The driver does not show whether DCQCN is on.")
        });
    };
    let missing = PriorityMask(if link.lossless().is_empty() && enabled.is_empty() {
        u8::MAX
    } else {
        link.lossless().0 & !enabled.0
    });
    if missing.is_empty() {
        return Some(ok(format!("DCQCN is on for {enabled}.")));
    }
    let ruling = failure(format!(
        "DCQCN is off for {missing}. Nothing slows a sender before PFC stops the whole priority."
    ));
    Some(ruling.change([Change::Dcqcn(missing)]))
}

fn by_counters<'a>(link: &Link<'a>, rule: fn(&Feedback<'a>) -> Option<bool>, advice: &str) -> Option<Ruling> {
    link.port.roce.as_ref()?;
    let window = &link.port.window;
    let bits = window.rx_bytes.map(|bytes| bytes.iter().map(|&bytes| bytes as f64 * 8.0).sum::<f64>());
    let feedback = Feedback {
        counters: &window.rdma_counters,
        paused: window.paused_ns.map(|paused| paused.share_of(window.length_ns).min(1.0)),
        load: bits
            .zip(link.port.settings.speed_mbps)
            .map(|(bits, speed)| bits / speed.bits_per_second() / window.length_ns.seconds()),
    };
    let counts = [(Counter::EcnMarked, "ECN mark"), (Counter::CnpSent, "sent CNP")];
    let counts =
        counts.map(|(counter, noun)| window.rdma_counters.get(&counter).map(|&count| counted(count, noun)));
    let shares = [
        feedback.paused.map(|share| format!("{} paused", percent(share))),
        feedback.load.map(|share| format!("{} load", percent(share))),
    ];
    let found =
        format!("In {}: {}.", window.length_ns, join(counts.into_iter().chain(shares).flatten(), ", "));
    Some(match rule(&feedback) {
        None => unknown("The driver lacks the counters for this."),
        Some(false) => ok(found),
        Some(true) => warning(format!("{found} {advice}")),
    })
}

fn discards(link: &Link) -> Option<Ruling> {
    let pfc = link.port.settings.pfc.filter(|pfc| !pfc.is_empty())?;
    let window = &link.port.window;
    let Some(discards) = window.discards else {
        return Some(unknown("The driver counts no discards per priority."));
    };
    let worst = pfc.iter().max_by_key(|priority| discards[priority.index()])?;
    Some(match discards[worst.index()] {
        0 => ok(format!("No lossless packet was discarded in {}.", window.length_ns)),
        count => failure(format!(
            "Priority {worst} discarded {} in {}. Packets still arrive after a pause is sent: enlarge its receive buffer, \
             check the NIC's cable length setting, and make sure that the switch obeys pause.",
            counted(count, "packet"),
            window.length_ns
        )),
    })
}

/// The jobs whose RDMA connections are marked as storage's are. It needs no traffic.
fn shared_with_jobs(link: &Link) -> Option<Ruling> {
    let users = &link.port.details.users;
    let own = link
        .priority_of(link.roce_dscp()?)
        .filter(|_| link.has_rdma_paths || users.iter().any(|user| user.is_storage))?;
    let sharing =
        users.iter().filter(|user| !user.is_storage && user.priority.or(user.default_priority) == Some(own));
    let (jobs, is_forced): (BTreeSet<String>, Vec<bool>) =
        sharing.map(|user| (user.job(), user.priority.is_some())).unzip();
    let doubt = if is_forced.contains(&false) { ", unless one has chosen a ToS of its own" } else { "" };
    let jobs =
        join(jobs.iter().take(JOBS_NAMED), ", ") + if jobs.len() > JOBS_NAMED { " and others" } else { "" };
    (!jobs.is_empty()).then(|| {
        warning(format!(
            "Storage shares priority {own} with {jobs}{doubt}. Any pause that they cause stops storage too. Give storage its own."
        ))
    })
}

fn shared_priority(link: &Link) -> Option<Ruling> {
    link.port.roce.as_ref()?;
    let window = &link.port.window;
    let (Some(rx), Some(tx), Some(storage @ 1..)) = (window.rx_bytes, window.tx_bytes, window.storage_bytes)
    else {
        return Some(unknown(
            "This check needs NVMe/RDMA traffic from a host that is not a target, and byte counters per priority.",
        ));
    };
    let bytes = |priority: Priority| rx[priority.index()].saturating_add(tx[priority.index()]);
    // `nvme connect --tos` may have put it elsewhere, and then the default's priority is too quiet.
    let marked = link.roce_dscp().and_then(|dscp| link.priority_of(dscp));
    let marked = marked.filter(|&priority| bytes(priority) >= storage / 2);
    // Without a known mark, storage is on the quietest lossless priority that can hold its bytes.
    let own = marked.or_else(|| {
        link.lossless()
            .iter()
            .filter(|&priority| bytes(priority) >= storage / 2)
            .min_by_key(|&priority| bytes(priority))
    })?;
    let found = format!(
        "Priority {own} carried {}, and NVMe moved {}.",
        text::bytes(bytes(own)),
        text::bytes(storage)
    );
    let other = bytes(own).saturating_sub(storage);
    Some(if other > storage.max(TELLING_BYTES) {
        warning(format!(
            "{found} Other traffic shares the priority, and any pause that it causes stops storage too. Give storage its own."
        ))
    } else {
        ok(found)
    })
}
