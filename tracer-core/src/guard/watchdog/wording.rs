//! The events of the watchdog, in words.

use super::step::Step;
use crate::model::{Detail, Direction, Event, Lane, Nanos, Now, PauseStart, PauseState, Place, Reason};
use crate::text;

fn subject(state: PauseState) -> &'static str {
    match state {
        PauseState::Storm => "Pause storm",
        PauseState::Suspect => "Suspected pause storm",
        _ => "Congestion",
    }
}

fn start(
    interface: &str,
    lane: Lane,
    state: PauseState,
    evidence: &Step,
    now: Now,
    message: String,
) -> Event {
    let start = PauseStart { place: Place::new(interface, lane), evidence: Some(evidence.evidence()) };
    let detail = match state {
        PauseState::Storm => Detail::StormStarted(start),
        PauseState::Suspect => Detail::StormSuspected(start),
        _ => Detail::CongestionStarted(start),
    };
    Event::new(now.time, detail, message).identified(&format!("{interface}-{lane}"))
}

/// Tells whoever reads of a start that its evidence is weak.
pub fn add_doubt(event: &mut Event, doubt: &str) {
    if event.is_start() {
        event.message = format!("{} This is in doubt, since {doubt}.", event.message);
    }
}

pub fn began(interface: &str, lane: Lane, state: PauseState, evidence: &Step, now: Now) -> Event {
    let (role, pause, moved) = match lane.direction {
        Direction::Tx => ("the source", "sent", "received"),
        Direction::Rx => ("a victim", "received", "sent"),
    };
    let length = evidence.length();
    let amount = match evidence.pause.ratio() {
        Some(ratio) if ratio > 0.0 => format!("pause for {} of {length}", text::percent(ratio)),
        _ => format!("{} in {length}", text::counted(evidence.pause.frames.unwrap_or(0), "pause frame")),
    };
    let only = if state == PauseState::Congested { "" } else { "only " };
    let traffic = match evidence.pause.packets {
        Some(0) => format!("{moved} no packets"),
        Some(packets) => format!("{moved} {only}{}", text::counted(packets, "packet")),
        None => "has no traffic counter".into(),
    };
    let what = subject(state);
    let place = lane.priority_phrase();
    let message =
        format!("{what} on {interface}, {place}. This host is {role}: it {pause} {amount} and {traffic}.");
    start(interface, lane, state, evidence, now, message)
}

/// A NIC's own storm counter names no priority.
fn stalled_priority(lane: Lane) -> String {
    if lane.priority.is_some() { lane.priority_phrase() } else { "priority unknown".into() }
}

pub fn nic_stalled(interface: &str, lane: Lane, evidence: &Step, now: Now) -> Event {
    let place = stalled_priority(lane);
    let message = format!(
        "Pause storm on {interface}, {place}. This host is the source: its NIC stalled until its own timeout \
         stopped the pause, and discards what arrives while the stall lasts."
    );
    start(interface, lane, PauseState::Storm, evidence, now, message)
}

pub fn silent_since_stall(interface: &str, lane: Lane, evidence: &Step, now: Now) -> Event {
    let place = stalled_priority(lane);
    let message = format!(
        "Suspected pause storm on {interface}, {place}. This host is the source: its NIC has stopped \
         pausing and discarding, but has received no packet since, so it may still be stalled."
    );
    start(interface, lane, PauseState::Suspect, evidence, now, message)
}

pub fn ended(start: &Event, state: PauseState, lasted: Nanos, reason: Reason, now: Now) -> Option<Event> {
    let how = match reason {
        Reason::Recovered => "has ended",
        Reason::Eased => "has eased, but has not yet recovered",
        Reason::Escalated => "has become worse",
        Reason::Quarantined => {
            "can no longer be seen: nvmelag has turned its PFC off, so it may not have recovered"
        }
        Reason::LinkDown => "can no longer be seen: the link went down",
        Reason::Shutdown => "is no longer watched: nvmelag is stopping",
        _ => "can no longer be seen: its counters are gone, so it may not have recovered",
    };
    let place = start.detail.place()?;
    let message = format!(
        "{} on {}, {}, {how} ({lasted} after the alert).",
        subject(state),
        place.interface,
        place.lane().priority_phrase()
    );
    start.end(now.time, lasted, reason, message)
}
