//! Whether the fabric or the target took the time, from how long the target's NIC took to acknowledge.
//!
//! A late acknowledgement points to the way to the target. A prompt one clears only the command's way: data
//! may be held back by itself, and a wire may fail after it has delivered a command. No physical NIC has
//! confirmed any of this, so nothing here is `proven`.

use nvmelag_core::model::{
    Cause, Confidence, Counter, Nanos, Op, SizeClass, Transport, UNACKNOWLEDGED, Waiting,
};

use super::against_baseline::{AgainstBaseline, time_beyond};
use super::fabric;
use super::service_time::is_fetched;
use crate::finding::{Evidence, SideVerdict};
use crate::measure::Metric;
use crate::params::attribute::{
    ENOUGH_SAMPLES, KEEP_ALIVE_TIMEOUTS, LARGE_BYTES, MODERATION, MOSTLY_IN_FLIGHT, SOME_SAMPLES,
    SURELY_COUNTED, WIRE_BLAMED, WIRE_CLEARED,
};

/// What the acknowledgements say, with the evidence, which is worth telling even if they leave it open.
#[derive(Default)]
pub struct SideEvidence {
    pub side: Option<SideVerdict>,
    pub evidence: Vec<Evidence>,
}

impl SideEvidence {
    fn new(cause: Cause, confidence: Confidence, evidence: Evidence) -> Self {
        Self { side: Some((cause, confidence)), evidence: vec![evidence] }
    }
}

fn has_large_transfers(against: &AgainstBaseline) -> bool {
    let transfers = against.window.ops.iter().filter(|(op, _)| matches!(op, Op::Read | Op::Write));
    let bytes: f64 = transfers.map(|(_, latency)| latency.bytes as f64).sum();
    bytes > LARGE_BYTES * against.window.requests() as f64
}

/// The commands arrived in time. That points to the target, unless the data may have been late.
fn target(against: &AgainstBaseline, confidence: Confidence, evidence: Evidence) -> SideEvidence {
    let is_standstill = against.episode.is_one_standstill();
    let is_large = !is_standstill && has_large_transfers(against);
    let are_small_ones_slow = against.losses.iter().any(|loss| {
        loss.series.size <= SizeClass::UpTo32K || !matches!(loss.series.op, Op::Read | Op::Write)
    });
    if fabric::shows_congestion(against) || is_large && !are_small_ones_slow {
        return SideEvidence { side: None, evidence: vec![evidence, Evidence::OnlyDataInDoubt] };
    }
    // With nothing getting through, the wire may as well have failed after the acknowledgement.
    let most = if is_large || is_standstill { Confidence::Possible } else { Confidence::Likely };
    SideEvidence::new(Cause::Target, confidence.min(most), evidence)
}

/// A target with no receive buffers leaves commands unacknowledged too, but its NIC says so. The count is the
/// port's, so it must have risen with the trouble.
pub fn refusals(against: &AgainstBaseline) -> Option<Evidence> {
    let usual = against.episode.usual.get(Metric::Refusals).unwrap_or(0.0);
    let has_risen =
        against.increase(Metric::Refusals) > usual && against.episode.raised(Metric::Refusals).is_from_onset;
    has_risen.then(|| Evidence::Refused(against.window.counter(Counter::ReceiverNotReady)))
}

/// Acknowledgements were late. That points to the wire, unless the target refused the commands.
fn late(against: &AgainstBaseline, confidence: Confidence, evidence: Evidence) -> SideEvidence {
    match refusals(against) {
        Some(refused) => {
            SideEvidence { side: Some((Cause::Target, confidence)), evidence: vec![refused, evidence] }
        }
        None => SideEvidence::new(Cause::Fabric, confidence, evidence),
    }
}

/// What shows that the wire still worked while `oldest` was stuck.
fn sign_of_a_working_wire(against: &AgainstBaseline, oldest: Waiting) -> Option<Evidence> {
    let is_later = |newest: Nanos| oldest.age - newest >= UNACKNOWLEDGED;
    let is_outlasted = |timeout: &Nanos| oldest.age >= timeout.times(KEEP_ALIVE_TIMEOUTS);
    if oldest.newest_acknowledged.is_some_and(is_later) {
        return Some(Evidence::LaterAcknowledged);
    }
    let timeout = against.window.device.keep_alive_ns.filter(is_outlasted);
    timeout.filter(|_| !against.window.has_lost_its_path()).map(Evidence::KeptAlive)
}

fn of_stuck_request(against: &AgainstBaseline) -> Option<SideEvidence> {
    let window = against.window;
    let half = window.longest().times(0.5);
    let oldest = window.oldest.filter(|waiting| waiting.age >= half)?;
    // The oldest has often got through just before the wire stopped, and the later ones not.
    let is_any_unacknowledged = !oldest.acknowledged?
        || oldest.oldest_unacknowledged.is_some_and(|age| age >= UNACKNOWLEDGED)
        || window.round_trips.slowest(1).is_some_and(|slowest| slowest >= half);
    if is_any_unacknowledged {
        return Some(late(against, Confidence::Likely, Evidence::Acknowledged(false)));
    }
    let acknowledged = Evidence::Acknowledged(true);
    Some(match sign_of_a_working_wire(against, oldest) {
        Some(sign) if against.episode.is_one_standstill() && !fabric::shows_congestion(against) => {
            SideEvidence {
                side: Some((Cause::Target, Confidence::Likely)),
                evidence: vec![acknowledged, sign],
            }
        }
        // A program that waits for its requests sends no more, so a cut leaves only acknowledged commands.
        None if against.episode.is_one_standstill() && window.depth_before >= MOSTLY_IN_FLIGHT => {
            SideEvidence { side: None, evidence: vec![acknowledged, Evidence::NothingSentSince] }
        }
        _ => target(against, Confidence::Likely, acknowledged),
    })
}

/// `lost` is the device stage's, in seconds.
fn of_round_trips(against: &AgainstBaseline, lost: f64) -> Option<SideEvidence> {
    let window = against.window;
    let mean = against.metric(Metric::RoundTrip)?.in_nanos();
    let samples = window.round_trips.count() as f64;
    let usual = mean.normal.unwrap_or_default();
    // The mean wanders by more than a thin tail adds to it, so a tail is taken from where the totals' begins.
    let worst = against.losses.first();
    let limit = worst
        .filter(|loss| !loss.degraded.is_shifted)
        .map(|loss| usual + (loss.degraded.normal.p99 - loss.degraded.normal.p50));
    let added = match limit {
        Some(limit) => time_beyond(&window.round_trips, limit) / samples,
        None => against.increase(Metric::RoundTrip) / 1e9,
    };
    let degraded_ops = window.ops.iter().filter(|(op, _)| worst.is_none() || against.loss_of(**op).is_some());
    let requests: f64 = degraded_ops.map(|(_, latency)| latency.total.count() as f64).sum();
    let share = (added * requests / lost.max(1e-9)).min(1.0);
    let evidence = Evidence::RoundTrip { mean, share };

    if share > WIRE_CLEARED {
        if limit.is_none() && added <= MODERATION.seconds() {
            return Some(SideEvidence { side: None, evidence: vec![evidence, Evidence::WithinModeration] });
        }
        // A write that does not fit in its command takes a second round trip, and data takes its own time.
        let fetches = worst.is_some_and(|loss| is_fetched(loss.series));
        let is_all = share >= WIRE_BLAMED
            || fetches
            || has_large_transfers(against)
            || fabric::shows_congestion(against);
        let slow_samples = window.round_trips.count_above(limit.unwrap_or(usual)) as f64;
        let is_sure = is_all && (slow_samples >= SOME_SAMPLES || against.is_stalled());
        let confidence = if is_sure { Confidence::Likely } else { Confidence::Possible };
        return Some(if is_all || share >= 0.5 || against.is_stalled() {
            late(against, confidence, evidence)
        } else {
            SideEvidence::new(Cause::Target, confidence, evidence)
        });
    }
    let slow_in_sample = samples * against.slow_requests() / window.requests().max(1) as f64;
    let has_them_all = samples >= window.requests() as f64;
    if slow_in_sample >= ENOUGH_SAMPLES || has_them_all {
        Some(target(against, Confidence::Likely, evidence))
    } else {
        (slow_in_sample >= SOME_SAMPLES).then(|| target(against, Confidence::Possible, evidence))
    }
}

/// An acknowledgement may wait for the answer, so the counters hold only the waits that are longer than that.
/// They say nothing about a shorter delay.
fn of_tcp(against: &AgainstBaseline) -> Option<SideEvidence> {
    let window = against.window;
    let unacknowledged = Nanos::millis(*window.counters.get(&Counter::TcpUnacknowledgedMillis)?);
    // A lost answer makes a tail of which this end sees nothing.
    let are_all_late = against.episode.floor() >= SURELY_COUNTED;
    if !against.is_stalled() && !are_all_late {
        return None;
    }
    let half = window.longest().times(0.5);
    let shut = Nanos::millis(window.counter(Counter::TcpWindowLimitedMillis));
    if shut >= half {
        return Some(SideEvidence::new(Cause::Target, Confidence::Likely, Evidence::WindowLimited(shut)));
    }
    let evidence = Evidence::Unacknowledged(unacknowledged);
    if unacknowledged == Nanos::ZERO {
        // Nor is anything unacknowledged while this host's worker waits for a CPU, and sends nothing.
        let is_steady = are_all_late && !against.is_stalled();
        Some(target(against, if is_steady { Confidence::Likely } else { Confidence::Possible }, evidence))
    } else {
        // The target's whole kernel may stand still, or hold its own port paused.
        (unacknowledged >= half).then(|| SideEvidence::new(Cause::Fabric, Confidence::Possible, evidence))
    }
}

/// `lost` is the device stage's, in seconds.
pub fn of(against: &AgainstBaseline, lost: f64) -> SideEvidence {
    let verdict = match against.window.device.transport {
        Transport::Rdma if against.is_unfinished() => of_stuck_request(against),
        Transport::Rdma if against.is_stalled() => {
            of_stuck_request(against).or_else(|| of_round_trips(against, lost))
        }
        Transport::Rdma => of_round_trips(against, lost),
        Transport::Tcp => of_tcp(against),
        _ => None,
    };
    verdict.unwrap_or_default()
}
