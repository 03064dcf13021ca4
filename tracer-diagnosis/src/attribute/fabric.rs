//! Rules about the wire and the far end. A signal counts only if it is on the path's own port and
//! priority, began with the trouble, and is large enough to account for it.

use nvmelag_core::audit::congestion::Feedback;
use nvmelag_core::model::{Cause, Confidence, Nanos, Pause, PauseState, Stage};

use super::acknowledgements;
use super::against_baseline::AgainstBaseline;
use super::case::Case;
use super::contrary::Reach;
use super::hypothesis::{ALL_STAGES, Basis, Hypothesis};
use crate::detect::Presence;
use crate::finding::{Change, Evidence};
use crate::measure::{Metric, PortLane};
use crate::params::attribute::{
    DELAY_PER_PAUSED, FRAMES_RISE, HARMLESSLY_HELD, HELD_IN_DEVICE, LEAST_FRAMES_PER_SECOND, LEAST_LOSS,
    LOSS_RISE, REQUESTS_HIT_PER_PAUSED, REQUESTS_PER_LOSS, SOME_MARKS, SOME_PAUSE, TAIL_SHARE, THROUGHOUT,
    UNUSED_PRIORITY,
};

fn timeliness(against: &AgainstBaseline, presence: Presence) -> f64 {
    (against.episode.coverage(presence) / THROUGHOUT).min(1.0)
}

/// Whether the packet counters of the calm time show that the path uses another priority of the port.
fn is_unused(against: &AgainstBaseline, place: PortLane) -> bool {
    let Some(loss) = against.losses.first() else { return false };
    let rate = loss.degraded.normal.load.rate.exp();
    let usual = &against.episode.usual;
    let is_busy_sibling = |(metric, packets): (Metric, f64)| {
        let Metric::Packets(other) = metric else { return false };
        other.port == place.port
            && other.lane.direction == place.lane.direction
            && other.lane.priority.is_some()
            && packets >= rate / 2.0
    };
    let own = usual.get(Metric::Packets(place)).unwrap_or(0.0);
    place.lane.priority.is_some() && own < rate * UNUSED_PRIORITY && usual.iter().any(is_busy_sibling)
}

/// The lanes that were paused and that the path may use.
fn lanes<'a>(against: &'a AgainstBaseline) -> impl Iterator<Item = (PortLane, &'a Pause)> {
    let all = against.window.pause.iter().map(|(&place, pause)| (place, pause));
    all.filter(|&(place, pause)| pause.happened() && !is_unused(against, place))
}

fn port_name(against: &AgainstBaseline, place: PortLane) -> String {
    against.window.device.ports.get(place.port).cloned().unwrap_or_default()
}

fn pause_evidence(against: &AgainstBaseline, place: PortLane, pause: &Pause) -> Evidence {
    Evidence::Pause {
        port: port_name(against, place),
        lane: place.lane,
        pause: *pause,
        share: against.metric(Metric::Paused(place)).filter(|_| pause.paused.is_some()),
    }
}

fn marking_evidence(against: &AgainstBaseline) -> impl Iterator<Item = Evidence> + use<> {
    let window = against.window;
    let paused = lanes(against).filter_map(|(_, pause)| window.paused_share(pause)).reduce(f64::max);
    Feedback { counters: &window.counters, paused, load: None }.faults().map(Evidence::Marking)
}

/// The pause of the most paused lane, for an episode that pause does not explain.
pub fn notable_pause(against: &AgainstBaseline) -> Option<Evidence> {
    let congested =
        lanes(against).filter(|(_, pause)| pause.state.is_some_and(|state| state >= PauseState::Congested));
    let (place, pause) = congested.max_by_key(|(_, pause)| (pause.state, pause.paused))?;
    Some(pause_evidence(against, place, pause))
}

/// A storm that began with the trouble explains all of it, the reconnects that it causes included.
pub fn storm(case: &Case) -> Option<Hypothesis> {
    let (against, episode) = (&case.against, case.against.episode);
    let explains = |place: PortLane| {
        let presence = episode.raised(Metric::Storm(place));
        let was_held = episode.usual.get(Metric::Storm(place)).is_some_and(|usual| usual >= HARMLESSLY_HELD);
        if was_held {
            0.0
        } else if presence.is_from_onset {
            1.0
        } else {
            timeliness(against, presence)
        }
    };
    let storms = lanes(against).filter(|(_, pause)| pause.state == Some(PauseState::Storm));
    let (share, place, pause) =
        storms.map(|(place, pause)| (explains(place), place, pause)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut hypothesis = Hypothesis::inferred(
        Cause::PfcStorm,
        Basis::StoppedLink,
        share,
        vec![pause_evidence(against, place, pause)],
    )
    .reaching(Reach::Lane(port_name(against, place), place.lane));
    if hypothesis.confidence == Confidence::Likely && (against.is_stalled() || against.is_cut_off()) {
        hypothesis.confidence = Confidence::Proven;
    }
    // A storm that stops the device also backs requests up before it, and may take the path down.
    let is_held = case.shares()[Stage::Device] >= HELD_IN_DEVICE || against.window.has_lost_its_path();
    Some(if is_held { hypothesis.in_stages(ALL_STAGES) } else { hypothesis })
}

/// How much of the slowness the added pause of one lane accounts for.
fn explained_by_pause(against: &AgainstBaseline, place: PortLane, pause: &Pause) -> f64 {
    if pause.paused.is_none() {
        let Some(frames) = against.metric(Metric::PauseFrames(place)) else { return 0.0 };
        let is_flood =
            frames.value >= LEAST_FRAMES_PER_SECOND.max(FRAMES_RISE * frames.normal.unwrap_or(0.0));
        return if is_flood {
            timeliness(against, against.episode.raised(Metric::PauseFrames(place)))
        } else {
            0.0
        };
    }
    let added = against.increase(Metric::Paused(place));
    let enough_hit = REQUESTS_HIT_PER_PAUSED * added / against.slow_share().max(1e-6);
    let enough_long = DELAY_PER_PAUSED * added / against.delay().min(Nanos::SECOND).seconds().max(1e-9);
    enough_hit.min(enough_long).min(1.0) * timeliness(against, against.episode.raised(Metric::Paused(place)))
}

pub fn congestion(case: &Case) -> Option<Hypothesis> {
    let against = case.may_be_the_wire().then_some(&case.against)?;
    let each = lanes(against).map(|(place, pause)| (explained_by_pause(against, place, pause), place, pause));
    let (share, place, pause) = each.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > 0.0)?;
    let evidence = std::iter::once(pause_evidence(against, place, pause)).chain(marking_evidence(against));
    let hypothesis = Hypothesis::inferred(Cause::PfcCongestion, Basis::Pause, share, evidence.collect())
        .reaching(Reach::Lane(port_name(against, place), place.lane));
    // Frames alone do not say how long the link stood still, and with no past there is no increase.
    let is_alarmed = pause.state.is_some_and(|state| state >= PauseState::Congested);
    let is_measured =
        (pause.paused.is_some() || is_alarmed) && against.episode.usual.get(Metric::Paused(place)).is_some();
    Some(if is_measured { hypothesis } else { hypothesis.at_most(Confidence::Possible) })
}

/// Whether pause, ECN marks or loss have grown, however little that can explain.
pub fn shows_congestion(against: &AgainstBaseline) -> bool {
    let has_grown = |metric: Metric, least: f64| {
        let usual = against.episode.usual.get(metric).unwrap_or(0.0);
        against.increase(metric) >= least.max(usual)
    };
    let is_paused = lanes(against).any(|(place, pause)| match pause.paused {
        Some(_) => has_grown(Metric::Paused(place), SOME_PAUSE),
        None => has_grown(Metric::PauseFrames(place), LEAST_FRAMES_PER_SECOND),
    });
    is_paused || has_grown(Metric::Marks, SOME_MARKS) || loss(against).is_some()
}

/// A sudden delay also makes a few timers fire, so a few retransmits cannot explain many slow requests.
/// They explain what as many of the slowest requests lost. And while they are too few to have met
/// every request, they cannot explain a delay that no request escaped.
fn loss(against: &AgainstBaseline) -> Option<Hypothesis> {
    let seconds = against.window.seconds();
    let rate = against.metric(Metric::Loss)?;
    let added = against.increase(Metric::Loss) * seconds;
    if added < LEAST_LOSS || rate.value < LOSS_RISE * rate.normal.unwrap_or(0.0) {
        return None;
    }
    let presence = against.episode.raised(Metric::Loss);
    let goes_on = presence.intervals >= 3 && against.episode.coverage(presence) >= THROUGHOUT;
    let (least, most) = REQUESTS_PER_LOSS;
    let depth = against
        .losses
        .first()
        .map_or(1.0, |loss| against.window.series[&loss.series].sum_seconds() / seconds)
        .min(against.window.peak_queue_depth);
    let per_loss = if goes_on { (least * depth).clamp(least, most) } else { least };
    let slow = against.slow_requests();
    let events = Change { value: rate.value * seconds, normal: rate.normal.map(|normal| normal * seconds) };
    let evidence = std::iter::once(Evidence::Loss { events, slow_requests: slow as u64 })
        .chain(marking_evidence(against));
    let mut explains = against.share_of_slowest(per_loss * added);
    if added * depth.max(1.0) < slow {
        explains = explains.min(1.0 - against.share_common_to_all());
    }
    // A few lost packets may all fall on one connection.
    let is_heavy = against.slow_share() >= TAIL_SHARE && !against.is_stalled();
    let reach = if is_heavy { Reach::Controller } else { Reach::Device };
    Some(
        Hypothesis::inferred(Cause::FabricLoss, Basis::Counter, explains, evidence.collect()).reaching(reach),
    )
}

pub fn loss_evidence(against: &AgainstBaseline) -> Vec<Evidence> {
    loss(against).map(|hypothesis| hypothesis.evidence).unwrap_or_default()
}

/// Whatever stops all acknowledgements makes the timers fire: a storm, a dead link, a frozen target. So
/// retransmits beside one standstill explain nothing. A send that the target refused is sent again too.
pub fn packet_loss(case: &Case) -> Option<Hypothesis> {
    let against = &case.against;
    let has_other_reason =
        against.episode.is_one_standstill() || acknowledgements::refusals(against).is_some();
    loss(against).filter(|_| case.may_be_the_wire() && !has_other_reason)
}
