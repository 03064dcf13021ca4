//! The charts of several hosts on one time axis, and that of one disk of a fleet.

use jiff::Timestamp;
use maud::{Markup, html};

use super::axis::{Axis, Column};
use super::charts::{Charts, columns, latency_and_rates, timeline};
use super::frame::Frame;
use super::marks;
use super::plots::{Latencies, Sample};
use crate::view::joint::{FABRIC_PATHS, Member, OWN_DISKS, SERVED};
use crate::view::verdict::IncidentText;
use nvmelag_core::analysis::report::{Slice, Timeline};
use nvmelag_core::model::{Interval, Merge, Nanos};
use nvmelag_diagnosis::sources::prometheus::{Query, TimeSeries};

/// Empty slices of one length over some stretches of time.
fn empty_slices(stretches: Vec<(Timestamp, Timestamp)>, step: Nanos) -> Vec<Slice> {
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

/// Draws on slices that are of no one host, and so have no quarantines.
fn draw(slices: &[Slice], incidents: &[IncidentText], chart: impl FnOnce(&Frame) -> Markup) -> Markup {
    let axis = Axis::new(slices, slices.len().max(1));
    let marks = marks::incidents(&axis, incidents);
    chart(&Frame { axis: &axis, incidents: marks.iter().collect(), quarantines: Vec::new() })
}

/// One disk of a fleet, from the answer to its chart's query. `None` if that has no latency.
pub fn of_prometheus(
    title: &str,
    query: &Query,
    answer: &[TimeSeries],
    incidents: &[IncidentText],
) -> Option<Markup> {
    let figure = |name| answer.iter().find(|series| series.label("figure") == name);
    let (first, step) = query.range.filter(|_| figure("mean").is_some())?;
    let sample = |column: &Column| {
        // Thanos moves the points to multiples of the step.
        let start = column.slices[0].start;
        let value = |name| {
            let point =
                figure(name)?.points.iter().find(|&&(time, _)| start < time && time <= step.after(start));
            Some(point?.1)
        };
        let mean = value("mean").map(|seconds| Nanos::SECOND.times(seconds));
        Sample { mean, iops: value("iops"), bytes_per_second: value("bytes"), ..Sample::default() }
    };
    let slices = empty_slices(vec![(step.before(first), query.end)], step);
    Some(draw(&slices, incidents, |frame| {
        latency_and_rates(title, frame, &Latencies::new(frame.axis, sample))
    }))
}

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
    empty_slices(stretches, Nanos::secs((widest.seconds().round() as u64).max(1)))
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
        draw(&self.0, incidents, timeline)
    }

    /// `incidents` are those that the host took part in. At a glance, it has only its first kind of requests.
    pub fn of_host(&self, member: &Member, incidents: &[IncidentText], is_glance: bool) -> Markup {
        let slices = on_grid(member, &self.0);
        let mut events = member.report.events.clone();
        for event in &mut events {
            event.time = member.clock.common(event.time);
        }
        let charts = Charts::on(&member.report, &slices, &events, incidents, slices.len().max(1));
        let frame = charts.frame(|_| true, |_| true);
        let kinds = [
            (FABRIC_PATHS, "Requests over the fabric"),
            (SERVED, "Commands served as a target"),
            (OWN_DISKS, "Requests to its own disks"),
        ];
        let kinds = kinds.into_iter().map(|(kind, title)| (title, Latencies::of(frame.axis, kind)));
        let mut kinds = kinds.filter(|(_, latencies)| latencies.lines().next().is_some());
        html! {
            @if !is_glance {
                @for (title, latencies) in kinds { (latency_and_rates(title, &frame, &latencies)) }
                (charts.worst_lanes(&frame, |_| true))
            } @else if let Some((title, latencies)) = kinds.next() {
                (latency_and_rates(&format!("{}: {title}", member.label), &frame, &latencies))
            }
        }
    }
}
