//! The charts of a device, a served subsystem or a port, each with the incidents and quarantines that concern it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use strum::IntoEnumIterator;

use super::axis::Axis;
use super::frame::Frame;
use super::marks::{self, IncidentMark, QuarantineMark};
use super::plots::{self, Latencies};
use crate::view::overview::{DeviceRow, Involvement};
use crate::view::subsystems::Subsystem;
use crate::view::verdict::IncidentText;
use nvmelag_core::analysis::report::{CulpritKind, DeviceReport, Report, Slice};
use nvmelag_core::model::{Cause, Event, Lane, PauseState, Priority, Sampled, Stage};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::text::{self, printable};

/// Up to this many devices, targets or hosts, each has an open section, and charts are finest.
pub const SMALL_HOST: usize = 8;
const FINE_COLUMNS: usize = 300;
const COARSE_COLUMNS: usize = 150;
/// Under one device or host, so many of its ports' paused lanes are drawn, the worst.
const LANES_PER_DEVICE: usize = 2;
/// In the section on pause, so many.
const LANES: usize = 16;

/// How many columns the charts of so many devices, targets or hosts have.
pub(super) fn columns(count: usize) -> usize {
    if count <= SMALL_HOST { FINE_COLUMNS } else { COARSE_COLUMNS }
}

/// Latency, with IOPS and throughput under it on the same time axis.
pub(super) fn latency_and_rates(title: &str, frame: &Frame, latencies: &Latencies) -> Markup {
    html! {
        h3 { (printable(title)) @for (class, label, _) in latencies.lines() { (key(class, label)) } (quarantine_key(frame)) }
        (frame.around(&latencies.percentiles()))
        @for plot in latencies.rates() { h3 { (plot.name) } (frame.under(&plot)) }
    }
}

/// Every incident and quarantine on one axis. Nothing, if there are none.
pub(super) fn timeline(frame: &Frame) -> Markup {
    html! {
        @if !frame.incidents.is_empty() || !frame.quarantines.is_empty() {
            h3 { "When" @if !frame.incidents.is_empty() { (key("incident", "incident")) } (quarantine_key(frame)) }
            (frame.timeline())
        }
    }
}

/// What all of a report's charts share.
pub struct Charts<'a> {
    report: &'a Report,
    axis: Axis<'a>,
    incidents: Vec<IncidentMark<'a>>,
    quarantines: Vec<QuarantineMark>,
    /// Each port's lanes that were ever paused, worst first.
    paused: Vec<&'a (String, Lane)>,
}

impl<'a> Charts<'a> {
    /// `count` is the number of devices or targets.
    pub fn new(report: &'a Report, incidents: &'a [IncidentText<'a>], count: usize) -> Self {
        Self::on(report, &report.slices, &report.events, incidents, columns(count))
    }

    /// The same with the report's slices and events moved to another clock.
    pub(super) fn on(
        report: &'a Report,
        slices: &'a [Slice],
        events: &[Event],
        incidents: &'a [IncidentText<'a>],
        columns: usize,
    ) -> Self {
        let axis = Axis::new(slices, columns);
        let mut worst = BTreeMap::new();
        for (lane, pause) in slices.iter().flat_map(|slice| &slice.pause) {
            let state = worst.entry(lane).or_insert(PauseState::Ok);
            *state = pause.state.unwrap_or(PauseState::Unknown).max(*state);
        }
        let mut paused: Vec<_> = worst.keys().copied().collect();
        paused.order_by_key(|lane| Reverse(worst[lane]));
        Self {
            report,
            incidents: marks::incidents(&axis, incidents),
            quarantines: marks::quarantines(&axis, events),
            axis,
            paused,
        }
    }

    pub(super) fn frame(
        &self,
        has_incident: impl Fn(&IncidentText) -> bool,
        has_port: impl Fn(&String) -> bool,
    ) -> Frame<'_> {
        Frame {
            axis: &self.axis,
            incidents: self.incidents.iter().filter(|mark| has_incident(mark.text)).collect(),
            quarantines: self.quarantines.iter().filter(|mark| has_port(&mark.interface)).collect(),
        }
    }

    pub fn timeline(&self) -> Markup {
        timeline(&self.frame(|_| true, |_| true))
    }

    /// The charts of what has these incidents, and whose traffic has this priority on these ports. With
    /// `glance`, which is its name, only the first of them.
    fn of_latencies(
        &self,
        latencies: &Latencies,
        involvements: &[Involvement],
        has_port: &dyn Fn(&String) -> bool,
        priority: Option<Priority>,
        glance: Option<&str>,
    ) -> Markup {
        let is_involved = |text: &IncidentText| involvements.iter().any(|each| each.incident == text.number);
        let frame = self.frame(is_involved, has_port);
        if let Some(name) = glance {
            return latency_and_rates(&format!("Latency of {name}"), &frame, latencies);
        }
        let is_used = |(port, lane): &(String, Lane)| {
            let is_other_priority =
                matches!((priority, lane.priority), (Some(own), Some(paused)) if own != paused);
            has_port(port) && !is_other_priority
        };
        html! {
            (latency_and_rates("Percentiles", &frame, latencies))
            h3 { "Requests by latency" (key("p50", "stronger is more")) }
            (frame.around(&latencies.heatmap()))
            (self.worst_lanes(&frame, is_used))
        }
    }

    pub(super) fn worst_lanes(&self, frame: &Frame, is_used: impl Fn(&(String, Lane)) -> bool) -> Markup {
        let lanes = self.paused.iter().filter(|lane| is_used(lane)).take(LANES_PER_DEVICE);
        html! { @for lane in lanes { (pause_chart(frame, lane)) } }
    }

    fn device(&self, row: &DeviceRow, glance: Option<&str>) -> Markup {
        let device = &row.report.device;
        let latencies = Latencies::of(&self.axis, row.report.id);
        self.of_latencies(
            &latencies,
            &row.involvements,
            &|port| device.ports.contains(port),
            device.priority,
            glance,
        )
    }

    pub fn of_device(&self, row: &DeviceRow) -> Markup {
        html! { (self.device(row, None)) (stage_bar(row.report)) }
    }

    pub fn device_at_a_glance(&self, row: &DeviceRow) -> Markup {
        self.device(row, Some(&row.name().full()))
    }

    pub fn of_subsystem(&self, subsystem: &Subsystem) -> Markup {
        self.subsystem(subsystem, None)
    }

    pub fn subsystem_at_a_glance(&self, subsystem: &Subsystem) -> Markup {
        self.subsystem(subsystem, Some(subsystem.nqn))
    }

    fn subsystem(&self, subsystem: &Subsystem, glance: Option<&str>) -> Markup {
        let ids: Vec<_> = subsystem.controllers.iter().map(|each| each.id).collect();
        let ports: BTreeSet<_> =
            subsystem.controllers.iter().flat_map(|each| &each.initiator.ports).into_set();
        let latencies = Latencies::of_controllers(&self.axis, &ids);
        self.of_latencies(&latencies, &subsystem.involvements, &|port| ports.contains(port), None, glance)
    }

    /// Whether an incident blames `port`, or is about pause and affected a disk behind it.
    fn is_on_port(&self, text: &IncidentText, port: &str) -> bool {
        let incident = text.incident;
        if let Some(culprit) = &incident.culprit
            && culprit.kind == CulpritKind::Port
        {
            return culprit.name == port;
        }
        let is_behind = |name: &str| {
            let mut devices = self.report.devices.iter().map(|each| &each.device);
            devices.any(|device| device.name == name && device.ports.iter().any(|own| own == port))
                || self
                    .report
                    .targets
                    .iter()
                    .any(|each| each.nqn == name && each.initiator.ports.iter().any(|own| own == port))
        };
        matches!(incident.cause, Cause::PfcStorm | Cause::PfcCongestion)
            && incident.affected.first().is_some_and(|worst| is_behind(&worst.device))
    }

    pub fn of_ports(&self) -> Markup {
        html! {
            @for lane in self.paused.iter().take(LANES) {
                @let frame = self.frame(|text| self.is_on_port(text, &lane.0), |port| *port == lane.0);
                (pause_chart(&frame, lane))
            }
            @if self.paused.len() > LANES { p.faint { "Only the " (LANES) " worst priorities are drawn." } }
        }
    }
}

/// One entry of a legend, in the colour of `class`.
fn key(class: &str, label: &str) -> Markup {
    html! { " " span.key.(class) { (label) } }
}

fn quarantine_key(frame: &Frame) -> Markup {
    html! { @if !frame.quarantines.is_empty() { (key("quarantine", "quarantine (PFC off)")) } }
}

fn pause_chart(frame: &Frame, paused: &(String, Lane)) -> Markup {
    let (port, lane) = paused;
    html! {
        h3 {
            "Pause on " (printable(port)) ", " (lane.priority_phrase()) ", as " (lane.direction.role())
            @for state in ["ok", "congested", "storm"] { (key(state, state)) }
            (quarantine_key(frame))
        }
        (frame.around(&plots::pause(frame.axis, paused)))
    }
}

/// The class, the label and the seconds of each part of a disk's time. Some requests may lack the wire's
/// round trip, so its part is its mean for every request.
fn time_parts(report: &DeviceReport) -> Vec<(String, String, f64)> {
    let mut parts = Vec::new();
    for stage in Stage::iter() {
        let times = &report.histograms.stages[stage];
        let seconds = times.sum_seconds();
        match report.wire_round_trip.filter(|_| stage == Stage::Device) {
            Some(wire) => {
                let on_wire = (wire.mean_ns.seconds() * times.count() as f64).min(seconds);
                parts.push(("wire".into(), "device: wire round trip".into(), on_wire));
                parts.push((stage.to_string(), "device: target and data".into(), seconds - on_wire));
            }
            None => parts.push((stage.to_string(), stage.label(report.device.transport), seconds)),
        }
    }
    parts.retain(|&(_, _, seconds)| seconds > 0.0);
    parts
}

/// The mean request, cut into its stages.
fn stage_bar(report: &DeviceReport) -> Markup {
    let parts = time_parts(report);
    let all: f64 = parts.iter().map(|(_, _, seconds)| seconds).sum();
    html! {
        @if !parts.is_empty() {
            h3 {
                "Where the time went"
                @if report.sampled.contains(&Sampled::Stages) { ", in a sample" }
                @for (class, label, seconds) in &parts {
                    (key(class, &format!("{label} {}", text::percent(seconds / all))))
                }
            }
            div.stages role="img" aria-label="Stage breakdown" {
                @for (class, _, seconds) in &parts {
                    span.(class) style=(format!("width:{:.1}%", 100.0 * seconds / all)) {}
                }
            }
        }
    }
}
