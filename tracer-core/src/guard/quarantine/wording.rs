//! The events that tell of quarantines.

use super::policy::{Origin, Request, Skip};
use super::record::Held;
use crate::model::{Detail, Direction, Ending, Event, Lane, Nanos, Now, PauseEnd, Place, Priority, Reason};
use crate::text;

fn sent(interface: &str, priority: Priority) -> Place {
    Place::new(interface, Lane { priority: Some(priority), direction: Direction::Tx })
}

fn about(held: &Held, detail: Detail, message: String, now: Now) -> Event {
    Event { id: Some(held.id.clone()), ..Event::new(now.time, detail, message) }
}

pub fn skipped(request: &Request, skip: &Skip, now: Now) -> Event {
    let Request { interface, priority, origin } = request;
    let direction = if let Origin::Storm(direction) = *origin { direction } else { Direction::Tx };
    let message = format!("Priority {priority} on {interface} was not quarantined: {}.", skip.why);
    let place = Place::new(interface, Lane { priority: Some(*priority), direction });
    Event::new(now.time, Detail::QuarantineSkipped { place, reason: skip.reason }, message)
}

pub fn not_applied(request: &Request, why: &str, now: Now) -> Event {
    let Request { interface, priority, .. } = request;
    let message = format!("Priority {priority} on {interface} could not be quarantined: {why}.");
    Event::new(now.time, Detail::QuarantineFailed(sent(interface, *priority)), message)
}

pub(super) fn applied(held: &Held, now: Now) -> Event {
    let Held { port, priority, hold_ns, .. } = held;
    let message = format!(
        "Priority {priority} on {} is quarantined for {hold_ns}: its PFC is off, so its packets can be dropped.",
        port.interface
    );
    let place = sent(&port.interface, *priority);
    about(held, Detail::QuarantineApplied { place, duration_seconds: hold_ns.seconds() }, message, now)
}

pub(super) fn extended(held: &Held, left: Nanos, now: Now) -> Event {
    let Held { port, priority, .. } = held;
    let message = format!(
        "Priority {priority} on {} stays quarantined for {left} from now. The NIC was not changed.",
        port.interface
    );
    let place = sent(&port.interface, *priority);
    about(held, Detail::QuarantineApplied { place, duration_seconds: left.seconds() }, message, now)
}

pub(super) fn not_restored(held: &Held, why: &str, now: Now) -> Event {
    let Held { port, priority, .. } = held;
    let by_hand = format!("dcb pfc set dev {} prio-pfc {priority}:on", text::shell_word(&port.interface));
    let message = format!(
        "Priority {priority} on {} is still without PFC: {why}. To restore it by hand: {by_hand}",
        port.interface
    );
    about(held, Detail::QuarantineFailed(sent(&port.interface, *priority)), message, now)
}

/// How a quarantine came to its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Released(Reason),
    Undone,
    Reloaded,
    Rebooted,
    Replaced,
    Gone,
}

pub(super) fn ended(held: &Held, end: End, lasted: Nanos, now: Now) -> Event {
    let reason = match end {
        End::Released(reason) => reason,
        End::Undone => Reason::ChangedByOthers,
        End::Reloaded | End::Rebooted | End::Replaced | End::Gone => Reason::StaleRecord,
    };
    let how = match end {
        End::Released(Reason::Restart) => "was left by an earlier run, and is released: its PFC is on again",
        End::Released(_) => "is released: its PFC is on again",
        End::Undone => "was undone by something else, such as lldpad, and nvmelag leaves the port alone",
        End::Reloaded => "has ended with a reload of the driver: its PFC is on again",
        End::Rebooted => "is forgotten: the host has rebooted, so nothing was changed",
        End::Replaced => "is forgotten: another NIC has taken its place, so nothing was changed",
        End::Gone => "is forgotten: the NIC has not come back within an hour, so nothing was changed",
    };
    let Held { port, priority, .. } = held;
    let ending = Ending { reason, duration_seconds: lasted.seconds() };
    let detail = Detail::QuarantineReleased(PauseEnd { place: sent(&port.interface, *priority), ending });
    about(held, detail, format!("The quarantine of priority {priority} on {} {how}.", port.interface), now)
}
