//! What the reader of a notification should do first.

use nvmelag_core::model::{Event, EventKind, Role};
use nvmelag_core::text::shell_word;

/// `None` for an event that asks for nothing. `advice` is that of its incident, if that is known by now.
pub fn of(event: &Event, advice: Option<&str>) -> Option<String> {
    let report = match &event.incident {
        Some(id) => format!("`nvmelag report --incident {id}`"),
        None => "`nvmelag report --since 5m`".into(),
    };
    let port = event.detail.place().map(|place| shell_word(&place.interface)).unwrap_or_default();
    let is_source = event.detail.place().is_some_and(|place| place.role == Role::Source);
    Some(match event.kind() {
        EventKind::StormStarted if is_source => format!(
            "This host holds up the others. Move its work away or take {port} down, and save the evidence with \
             `nvmelag bundle -o storm.tar.gz`."
        ),
        EventKind::StormStarted => {
            "Do not restart this host. Find the one that sends the pause with `nvmelag fleet`, or on the switch.".into()
        }
        EventKind::StormSuspected | EventKind::CongestionStarted => {
            format!("Watch the port with `nvmelag pfc -i {port} --watch`.")
        }
        EventKind::QuarantineApplied => {
            "The priority can lose packets meanwhile. Find why the NIC paused; `nvmelag release` ends it early.".into()
        }
        EventKind::QuarantineFailed => format!("Check the port's PFC settings with `nvmelag check -i {port}`."),
        EventKind::PathLost | EventKind::RedundancyLost => {
            "See which paths are left with `nvme list-subsys`, and check the cable and the target of the lost one.".into()
        }
        EventKind::IoStalled | EventKind::LatencySpike => match advice {
            Some(advice) => format!("{advice} {report} has the evidence."),
            None => format!("Run {report} on this host to see where the time went."),
        },
        _ => return None,
    })
}
