//! The charts of several hosts, on one time axis.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};

use super::axis::Axis;
use super::charts::{columns, key, latency_and_rates, pause_chart};
use super::frame::Frame;
use super::marks;
use super::plots::Latencies;
use crate::view::joint::{FABRIC_PATHS, Member, OWN_DISKS, SERVED};
use crate::view::verdict::IncidentText;
use nvmelag_core::analysis::report::{Slice, Timeline};
use nvmelag_core::model::{Interval, Merge, Nanos, PauseState};

/// Under one host, so many of its paused lanes are drawn, the worst.
const LANES_PER_HOST: usize = 2;

/// Empty slices over all the time that some host has, at most about `columns` of them. Time that no host
/// has takes no room.
fn grid(members: &[Member], columns: usize) -> Vec<Slice> {
    let mut spans: Vec<(Timestamp, Timestamp)> = members.iter().map(Member::span).collect();
    spans.sort_unstable();
    let mut stretches: Vec<(Timestamp, Timestamp)> = Vec::new();
    for (start, end) in spans {
        match stretches.last_mut() {
            Some((_, reached)) if start <= *reached => *reached = end.max(*reached),
            _ => stretches.push((start, end)),
        }
    }
    let all = stretches.iter().fold(Nanos::ZERO, |sum, &(start, end)| sum + Nanos::between(start, end));
    // A column that is narrower than a host's slices would leave holes in its lines.
    let firsts = members.iter().filter_map(|member| member.report.slices.first());
    let widest = firsts.map(|slice| slice.length).fold(all.times(1.0 / columns as f64), Nanos::max);
    let step = Nanos::secs((widest.seconds().round() as u64).max(1));
    let mut timeline = Timeline::default();
    for (mut start, end) in stretches {
        while start < end {
            let length = step.min(Nanos::between(start, end));
            timeline.add(&Interval { start, length, ..Interval::default() }, &[]);
            start = length.after(start);
        }
    }
    timeline.slices
}

/// A host's figures, each in the slices of `grid` whose middles it holds, or else in the one that holds its
/// own. The hosts' intervals begin at different moments, and that must leave no hole in a line.
fn on_grid(member: &Member, grid: &[Slice]) -> Vec<Slice> {
    let middle = |start, length: Nanos| length.times(0.5).after(start);
    let first_from = |time| grid.partition_point(|slice| middle(slice.start, slice.length) < time);
    let mut slices = grid.to_vec();
    slices.iter_mut().for_each(|slice| slice.observed = Nanos::ZERO);
    for own in &member.report.slices {
        let start = member.clock.common(own.start);
        let mut covered = first_from(start)..first_from(own.length.after(start));
        if covered.is_empty() {
            let past = grid.partition_point(|slice| slice.start <= middle(start, own.length));
            covered = past.saturating_sub(1)..past;
        }
        for index in covered {
            slices[index].merge_from(own);
            slices[index].length = grid[index].length;
        }
    }
    slices
}

/// Draws several hosts on one time axis.
pub struct HostCharts(Vec<Slice>);

impl HostCharts {
    pub fn new(members: &[Member]) -> Self {
        Self(grid(members, columns(members.len())))
    }

    /// Every incident on one axis.
    pub fn timeline(&self, incidents: &[IncidentText]) -> Markup {
        let axis = Axis::new(&self.0, self.0.len().max(1));
        let marks = marks::incidents(&axis, incidents);
        let frame = Frame { axis: &axis, incidents: marks.iter().collect(), quarantines: Vec::new() };
        html! { h3 { "When" (key("incident", "incident")) } (frame.timeline()) }
    }

    /// `incidents` are those that the host took part in. At a glance, it has only its first kind of requests.
    pub fn of_host(&self, member: &Member, incidents: &[IncidentText], is_glance: bool) -> Markup {
        let slices = on_grid(member, &self.0);
        let axis = Axis::new(&slices, slices.len().max(1));
        let mut events = member.report.events.clone();
        for event in &mut events {
            event.time = member.clock.common(event.time);
        }
        let (marks, quarantines) = (marks::incidents(&axis, incidents), marks::quarantines(&axis, &events));
        let frame = Frame {
            axis: &axis,
            incidents: marks.iter().collect(),
            quarantines: quarantines.iter().collect(),
        };
        let kinds = [
            (FABRIC_PATHS, "Requests over the fabric"),
            (SERVED, "Commands served as a target"),
            (OWN_DISKS, "Requests to its own disks"),
        ];
        let mut kinds = kinds.into_iter().filter_map(|(kind, title)| {
            let latencies = Latencies::of(&axis, kind);
            (member.times(kind).count() > 0 || latencies.has_stuck_request()).then_some((title, latencies))
        });
        if is_glance {
            let first = kinds.next().map(|(title, latencies)| {
                latency_and_rates(&format!("{}: {title}", member.label), &frame, &latencies)
            });
            return first.unwrap_or_default();
        }
        let mut worst = BTreeMap::new();
        for (lane, pause) in slices.iter().flat_map(|slice| &slice.pause) {
            let state: &mut Option<PauseState> = worst.entry(lane).or_default();
            *state = pause.state.max(*state);
        }
        let mut lanes: Vec<_> = worst.into_iter().collect();
        lanes.sort_by_key(|&(_, state)| Reverse(state));
        html! {
            @for (title, latencies) in kinds { (latency_and_rates(title, &frame, &latencies)) }
            @for (lane, _) in lanes.into_iter().take(LANES_PER_HOST) { (pause_chart(&frame, lane)) }
        }
    }
}
