//! Metrics of the watchdog and of quarantines.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::family::{Families, Labels, labels};
use nvmelag_core::guard::watchdog::{LaneSnapshot, PortSnapshot};
use nvmelag_core::model::{Moment, Nanos, PauseState, Priority};
use nvmelag_core::status::Holding;

pub fn add(out: &mut Families, ports: &[PortSnapshot], holding: &[Holding], now: Moment) {
    add_lanes(out, ports);
    add_quarantines(out, ports, holding);
    add_ports(out, ports, now);
    add_discards(out, ports);
}

/// A sample for each lane that has the value.
fn each_lane<T>(ports: &[PortSnapshot], value: impl Fn(&LaneSnapshot) -> Option<T>) -> Vec<(Labels, T)> {
    let mut samples = Vec::new();
    for port in ports {
        for lane in &port.lanes {
            let priority = Priority::label(lane.lane.priority);
            let labels =
                labels!(interface = port.interface, priority = priority, direction = lane.lane.direction);
            samples.extend(value(lane).map(|value| (labels, value)));
        }
    }
    samples
}

/// A sample for each port that has the value.
fn each_port<T>(ports: &[PortSnapshot], value: impl Fn(&PortSnapshot) -> Option<T>) -> Vec<(Labels, T)> {
    ports.iter().filter_map(|port| Some((labels!(interface = port.interface), value(port)?))).collect()
}

fn add_lanes(out: &mut Families, ports: &[PortSnapshot]) {
    let frames = each_lane(ports, |lane| lane.totals.frames);
    out.counter("pfc_pause_frames", "Pause frames sent (tx) or received (rx)", frames);
    let paused = each_lane(ports, |lane| lane.totals.paused.map(Nanos::seconds));
    out.amount("pfc_paused_seconds", "Time paused, where the driver counts it", paused);
    let packets = each_lane(ports, |lane| lane.totals.packets);
    out.counter("pfc_packets", "Packets that the pause would stop: received ones for tx", packets);
    out.counter("pfc_storms", "Storms that have started", each_lane(ports, |lane| Some(lane.storms)));

    let mut states = Vec::new();
    for (labels, current) in each_lane(ports, |lane| Some(lane.state)) {
        for state in PauseState::iter() {
            states.push(([labels.clone(), labels!(state = state)].concat(), state == current));
        }
    }
    out.gauge("pfc_state", "1 for the state that a priority is in", states);
}

fn add_discards(out: &mut Families, ports: &[PortSnapshot]) {
    let mut samples = Vec::new();
    for port in ports {
        for priority in Priority::all().map(Some).chain([None]) {
            let label = priority.map_or("unknown".into(), |priority| priority.to_string());
            let packets = port.losses.discarded(|discards| discards.priority == priority);
            samples.extend(
                packets.map(|packets| (labels!(interface = port.interface, priority = label), packets)),
            );
        }
    }
    out.counter("pfc_discards", "Received packets that the port had no buffer for", samples);
}

fn add_quarantines(out: &mut Families, ports: &[PortSnapshot], holding: &[Holding]) {
    let mut quarantined = BTreeMap::new();
    for port in ports {
        for priority in port.lanes.iter().filter_map(|lane| lane.lane.priority) {
            quarantined.insert((&port.interface, priority), false);
        }
    }
    for held in holding {
        quarantined.insert((&held.interface, held.priority), true);
    }
    let samples = quarantined
        .into_iter()
        .map(|((name, priority), is_held)| (labels!(interface = name, priority = priority), is_held));
    out.gauge("pfc_quarantined", "1 while nvmelag has turned a priority's PFC off", samples);
}

fn add_ports(out: &mut Families, ports: &[PortSnapshot], now: Moment) {
    let storms = each_port(ports, |port| port.nic_storms);
    out.counter("pfc_nic_storms", "Times that a stalled NIC stopped pausing by its own timeout", storms);
    let bounds = each_port(ports, |port| port.detection_bound().map(Nanos::seconds));
    out.gauge(
        "pfc_detection_bound_seconds",
        "The longest from a storm's onset to its alert on this port",
        bounds,
    );
    let ages = each_port(ports, |port| Some((now - port.last_read).seconds()));
    out.gauge("pfc_read_age_seconds", "Time since the port's counters were last read", ages);
    let read_times = each_port(ports, |port| Some(port.read_time.seconds()));
    out.amount("pfc_read_seconds", "Time spent reading them, mostly under the RTNL lock", read_times);
    let timeouts = each_port(ports, |port| port.stall_timeout.map(Nanos::seconds));
    out.gauge("pfc_stall_timeout_seconds", "The NIC's own stall timeout; 0 is off", timeouts);
    let dialects = ports
        .iter()
        .filter_map(|port| Some((labels!(interface = port.interface, dialect = port.dialect?), 1)));
    out.gauge("pfc_port_info", "Which driver's counter names a port has", dialects);
}
