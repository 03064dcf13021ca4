//! What a report's figures leave out, in words.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Activity, Blindness, DeviceActivity, IoCount, Sampled, Setup};
use crate::order::IntoOrdered;
use crate::text::{self, counted, grouped};

/// A note names this many disks or tenants, and counts the rest.
const NAMED: usize = 4;

/// `pathless` are the namespaces that were at some time [`without_a_path`].
pub fn of(setup: &Setup, totals: &Activity, pathless: &BTreeSet<String>) -> Vec<String> {
    let mut notes = setup.notes.clone();
    if setup.totals_only {
        notes.push(
            "only completions were traced, so stages, stalls, retries and unmeasured requests are unknown"
                .into(),
        );
    }
    notes.extend(sampling(setup, totals));
    let why_untimed = if setup.sampled.contains(&Sampled::Stages) {
        "the kernel keeps no start time for passthrough commands, or with queue/iostats off; while such \
         reads or writes come, all requests are traced in full"
    } else {
        "the kernel keeps no start time for passthrough commands, or with queue/iostats off"
    };
    for activity in totals.devices.values() {
        let untimed = activity.count(IoCount::Untimed);
        if untimed > 0 {
            notes.push(format!(
                "{} on {} could not be timed: {why_untimed}",
                counted(untimed, "request"),
                activity.device.name
            ));
        }
    }
    if !totals.devices.values().all(queues_add_up) {
        notes.push(
            "queues are recorded up to a minute at a time, so their figures do not cover exactly this window"
                .into(),
        );
    }
    // A recording without waits and tenants keeps the notes that it had.
    if totals.devices.values().any(|disk| !disk.waits.is_empty() || !disk.tenants.0.is_empty()) {
        notes.extend(unseen_waits(totals));
        notes.extend(held_by_limits(totals));
        notes.extend(waited_for_a_path(totals, pathless));
        notes.extend(charged_by_submitter(totals));
    }
    for (&what, &count) in &totals.blindness {
        if count > 0 {
            notes.push(blind_spot(what, count));
        }
    }
    notes
}

/// Which figures are samples, and of how much.
fn sampling(setup: &Setup, totals: &Activity) -> Option<String> {
    let is_shown = |figure: &Sampled| match figure {
        Sampled::WireRoundTrip | Sampled::Rdma => !totals.rdma.is_empty(),
        _ => true,
    };
    let note = Sampled::note(setup.sampled.iter().copied().filter(is_shown))?;
    let latencies = || totals.devices.values().flat_map(|disk| disk.ops.values());
    let all: f64 = latencies().map(|latency| latency.total.count() as f64).sum();
    let staged: f64 = latencies().map(|latency| latency.staged() as f64).sum();
    if all == 0.0 {
        return Some(note);
    }
    let share = text::percent((staged / all).min(1.0));
    Some(format!("{note}, here for {share} of the requests; counts, totals and stalls are of all"))
}

/// `None` if there are none.
fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names: BTreeSet<&str> = names.into_set();
    let named = text::join(names.iter().take(NAMED), ", ");
    match names.len() {
        0 => None,
        1..=NAMED => Some(named),
        all => Some(format!("{named} and {} more", grouped((all - NAMED) as u64))),
    }
}

fn unseen_waits(totals: &Activity) -> Option<String> {
    // A flush has no bio, and a dm-multipath device has the wait of its members.
    let could_wait = |disk: &&DeviceActivity| {
        disk.device.member_of.is_none() && disk.ops.values().any(|latency| latency.bytes > 0)
    };
    let unseen = totals.devices.values().filter(could_wait).filter(|disk| disk.wait().is_empty());
    let names = some_of(unseen.map(|disk| &*disk.device.name))?;
    Some(format!(
        "the wait before a request starts was not seen on {names}, so applications may have waited longer"
    ))
}

fn charged_by_submitter(totals: &Activity) -> Option<String> {
    let tenants = totals.devices.values().flat_map(|disk| &disk.tenants.0);
    let charged = tenants.filter(|(_, tenant)| tenant.by_submitter);
    let names = some_of(charged.map(|(cgroup, _)| cgroup.as_str()))?;
    Some(format!(
        "the io controller is off for {names}: I/O is charged to the cgroup that asked for it, and the \
         write-back of a file that several have dirtied to the nearest cgroup that holds them all"
    ))
}

fn held_by_limits(totals: &Activity) -> Option<String> {
    let tenants = totals.devices.values().flat_map(|disk| &disk.tenants.0);
    let held = tenants.filter(|(_, tenant)| tenant.held_by_limit.is_some_and(|bios| bios > 0));
    let names = some_of(held.map(|(cgroup, _)| cgroup.as_str()))?;
    Some(format!("io.max held back I/O of {names}; that time is in neither the wait nor the total"))
}

/// The namespaces of which no path could take I/O in this interval.
pub fn without_a_path(activity: &Activity) -> impl Iterator<Item = &str> {
    let mut has_path = BTreeMap::<&str, bool>::new();
    for disk in activity.devices.values().filter(|disk| disk.device.is_multipath()) {
        *has_path.entry(&disk.device.namespace).or_default() |= disk.unusable.is_none();
    }
    has_path.into_iter().filter(|&(_, has_path)| !has_path).map(|(namespace, _)| namespace)
}

fn waited_for_a_path(totals: &Activity, pathless: &BTreeSet<String>) -> Option<String> {
    let shown = totals.devices.values().map(|disk| disk.device.namespace.as_str());
    let names = some_of(shown.filter(|&namespace| pathless.contains(namespace)))?;
    Some(format!(
        "no traced path to {names} was usable for a time; waiting for one is in neither the wait nor the total"
    ))
}

fn queues_add_up(activity: &DeviceActivity) -> bool {
    let by_queue = activity.queues.values().map(|queue| queue.latency.total.count());
    by_queue.fold(0, u64::saturating_add) == activity.total().count()
}

fn blind_spot(what: Blindness, count: u64) -> String {
    match what {
        Blindness::InflightTableFull => {
            format!("the table of requests in flight was full {}", counted(count, "time"))
        }
        Blindness::HistogramsFull => format!("{} found no free histogram", counted(count, "sample")),
        Blindness::CountersFull => {
            format!("{} found no free counter", counted(count, "error or other rare event"))
        }
        Blindness::SlowRequestsDropped => {
            format!("{} went unlisted; the histograms have them all", counted(count, "slow request"))
        }
        Blindness::RecursionMisses => {
            format!("the kernel skipped a probe {} because it interrupted itself", counted(count, "time"))
        }
    }
}
