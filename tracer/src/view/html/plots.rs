//! What is drawn inside the charts. Coordinates are whole numbers, which keeps the page small.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use maud::html;
use nvmelag_common::bucket;

use super::axis::{Axis, Column, Span};
use super::frame::{Level, Plot};
use nvmelag_core::analysis::controllers::TargetId;
use nvmelag_core::analysis::report::{Slice, SliceFigures};
use nvmelag_core::model::{DiskId, Lane, Merge, Nanos, Pause, PauseState};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text;

const LATENCY_HEIGHT: f64 = 140.0;
const PAUSE_HEIGHT: f64 = 50.0;
const RATE_HEIGHT: f64 = 40.0;
/// A cell of the heatmap is this many buckets high, or a multiple of it where the scale is long.
const BUCKETS_PER_CELL: usize = 4;
const SHADES: f64 = 8.0;
/// A request in flight is drawn from this age on.
const OLD_REQUEST: Nanos = Nanos::millis(100);
/// A wait is drawn from this length on. Shorter ones would only stretch the scale.
const LEAST_WAIT: Nanos = Nanos::micros(10);
/// A rate is over at least this long, so that the stub of a last interval is no peak.
const SHORTEST_SECONDS: f64 = 0.1;

fn rectangle(path: &mut String, span: Span, top: f64, bottom: f64) {
    let left = span.left.round();
    let width = span.right.round() - left;
    let height = (bottom.round() - top.round()).max(1.0);
    let _ = write!(path, "M{left} {}h{width}v{height}h-{width}z", top.round());
}

/// One disk or subsystem in one column of the axis.
#[derive(Default)]
pub struct Sample {
    pub figures: SliceFigures,
    /// Where there is no histogram.
    pub mean: Option<Nanos>,
    /// `None` if nothing was recorded, as is the next.
    pub iops: Option<f64>,
    pub bytes_per_second: Option<f64>,
}

impl Sample {
    /// `own` gives its figures in one slice.
    fn of<'a, F: IntoIterator<Item = &'a SliceFigures>>(
        column: &Column<'a>,
        own: impl Fn(&'a Slice) -> F,
    ) -> Self {
        let figures = SliceFigures::merged(column.slices.iter().flat_map(own));
        let observed: f64 = column.slices.iter().map(|slice| slice.observed.seconds()).sum();
        let per_second = |amount: u64| (observed >= SHORTEST_SECONDS).then(|| amount as f64 / observed);
        let bytes_per_second = figures.bytes.or(figures.total.is_empty().then_some(0)).and_then(per_second);
        let mean = figures.total.mean().filter(|_| figures.total.has_only_means());
        Self { mean, iops: per_second(figures.total.count()), bytes_per_second, figures }
    }

    /// The age of a request in flight, where it is older than any that ended.
    fn stuck(&self) -> Option<Nanos> {
        self.figures.oldest.filter(|&age| age >= OLD_REQUEST && Some(age) > self.figures.total.slowest(1))
    }
}

/// The lines of a chart of latency: each one's class, its label and its value.
type Line = (&'static str, &'static str, fn(&Sample) -> Option<Nanos>);
const LINES: [Line; 7] = [
    ("p50", "mean", |sample| sample.mean),
    ("p50", "p50", |sample| sample.figures.total.quantile(0.5)),
    ("p99", "p99", |sample| sample.figures.total.quantile(0.99)),
    ("max", "max", |sample| sample.figures.total.quantile(1.0)),
    ("oldest", "still in flight", Sample::stuck),
    ("wait", "wait p99", |sample| sample.figures.wait_p99.filter(|&wait| wait >= LEAST_WAIT)),
    ("wire", "wire round trip p99", |sample| sample.figures.wire_p99),
];

/// A disk's or a subsystem's latencies over time, on a logarithmic scale between two powers of ten of nanoseconds.
pub struct Latencies<'a> {
    samples: Vec<(&'a Column<'a>, Sample)>,
    lowest_power: u32,
    highest_power: u32,
}

impl<'a> Latencies<'a> {
    pub fn of(axis: &'a Axis, disk: DiskId) -> Self {
        Self::new(axis, |column| Sample::of(column, |slice| slice.disks.get(&disk)))
    }

    /// The service times of some of the target's controllers together.
    pub fn of_controllers(axis: &'a Axis, controllers: &[TargetId]) -> Self {
        Self::new(axis, |column| {
            Sample::of(column, |slice| controllers.iter().filter_map(|id| slice.served.get(id)))
        })
    }

    pub fn new(axis: &'a Axis, sample: impl Fn(&Column<'a>) -> Sample) -> Self {
        let samples: Vec<_> = axis.columns.iter().map(|column| (column, sample(column))).collect();
        let times = samples.iter().flat_map(|(_, sample)| {
            LINES
                .iter()
                .map(|(.., value)| value(sample))
                .chain([sample.figures.total.quantile(0.0)])
                .flatten()
        });
        let powers: BTreeSet<u32> = times.map(|time| time.0.max(1).ilog10()).into_set();
        let lowest_power = powers.first().copied().unwrap_or(4);
        Self { samples, lowest_power, highest_power: powers.last().unwrap_or(&lowest_power) + 1 }
    }

    fn y(&self, nanoseconds: u64) -> f64 {
        let above_lowest = (nanoseconds.max(1) as f64).log10() - f64::from(self.lowest_power);
        let share = above_lowest / f64::from(self.highest_power - self.lowest_power);
        LATENCY_HEIGHT * (1.0 - share.clamp(0.0, 1.0))
    }

    fn levels(&self) -> Vec<Level> {
        let levels = (self.lowest_power..=self.highest_power).map(|power| {
            let time = 10_u64.saturating_pow(power);
            Level { y: self.y(time), label: Nanos(time).to_string().replace(".00", "").replace(".0", "") }
        });
        levels.collect()
    }

    /// How many requests took how long, when. Shades follow the logarithm of the rate.
    pub fn heatmap(&self) -> Plot {
        let cell_buckets = BUCKETS_PER_CELL * (self.highest_power - self.lowest_power).div_ceil(3) as usize;
        let mut cells = Vec::new();
        let mut hottest = f64::EPSILON;
        for (column, sample) in &self.samples {
            let mut counts = BTreeMap::<usize, f64>::new();
            for (index, count) in sample.figures.total.buckets().filter(|_| sample.mean.is_none()) {
                *counts.entry(index / cell_buckets).or_default() += count as f64;
            }
            for (row, count) in counts {
                let heat = (count / column.length.seconds().max(SHORTEST_SECONDS)).ln_1p();
                hottest = hottest.max(heat);
                cells.push((column.span, row, heat));
            }
        }
        let edge = |row: usize| self.y(bucket::low((row * cell_buckets).min(bucket::COUNT)));
        let mut paths = BTreeMap::<u8, String>::new();
        for (span, row, heat) in cells {
            let shade = (heat / hottest * SHADES).ceil() as u8;
            rectangle(paths.entry(shade).or_default(), span, edge(row + 1), edge(row));
        }
        let drawing = html! {
            @for (shade, path) in paths {
                path.heat d=(path) opacity=(format!("{:.2}", 0.15 + 0.85 * f64::from(shade) / SHADES)) {}
            }
        };
        Plot { name: "Latency heatmap", height: LATENCY_HEIGHT, levels: self.levels(), drawing }
    }

    /// A line through the samples that have a value. One that stands alone is a dot.
    fn line(&self, height: impl Fn(&Sample) -> Option<f64>) -> String {
        let mut path = String::new();
        let mut is_joined = false;
        for (column, sample) in &self.samples {
            let y = height(sample).map(f64::round);
            if let Some(y) = y {
                let x = f64::midpoint(column.span.left, column.span.right).round();
                let _ = if is_joined { write!(path, "L{x} {y}") } else { write!(path, "M{x} {y}h0") };
            }
            is_joined = y.is_some();
        }
        path
    }

    /// A rate over time, from zero to its peak. `None` if it is zero or unknown throughout.
    fn rate(
        &self,
        name: &'static str,
        class: &str,
        value: fn(&Sample) -> Option<f64>,
        label: fn(u64) -> String,
    ) -> Option<Plot> {
        let peak = self
            .samples
            .iter()
            .filter_map(|(_, sample)| value(sample))
            .reduce(f64::max)
            .filter(|&peak| peak > 0.0)?;
        let line = self.line(|sample| Some(RATE_HEIGHT * (1.0 - value(sample)? / peak)));
        let levels = vec![
            Level { y: 0.0, label: label(peak.ceil() as u64) },
            Level { y: RATE_HEIGHT, label: "0".into() },
        ];
        Some(Plot { name, height: RATE_HEIGHT, levels, drawing: html! { path.line.(class) d=(line) {} } })
    }

    pub fn rates(&self) -> impl Iterator<Item = Plot> {
        let iops = self.rate("IOPS", "iops", |sample| sample.iops, text::grouped);
        iops.into_iter().chain(self.rate(
            "Throughput, in bytes a second",
            "bytes",
            |sample| sample.bytes_per_second,
            text::bytes,
        ))
    }

    /// The lines that have a value anywhere.
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = Line> {
        LINES.into_iter().filter(|(.., value)| self.samples.iter().any(|(_, sample)| value(sample).is_some()))
    }

    pub fn percentiles(&self) -> Plot {
        let drawing = html! {
            @for (class, _, value) in self.lines().rev() {
                path.line.(class) d=(self.line(|sample| Some(self.y(value(sample)?.0)))) {}
            }
        };
        Plot { name: "Percentiles over time", height: LATENCY_HEIGHT, levels: self.levels(), drawing }
    }
}

/// The share of the time for which a port's lane was paused. A driver that counts no time gets its frames
/// instead, against their peak.
pub fn pause(axis: &Axis, lane: &(String, Lane)) -> Plot {
    let mut samples = Vec::new();
    for column in &axis.columns {
        let mut paused = column.slices.iter().filter_map(|slice| slice.pause.get(lane)).peekable();
        if paused.peek().is_some() {
            samples.push((column, Pause::merged(paused)));
        }
    }
    let frame_rate = |pause: &Pause, length: Nanos| {
        pause.frames.unwrap_or(0) as f64 / length.seconds().max(SHORTEST_SECONDS)
    };
    let peak = samples.iter().map(|(column, pause)| frame_rate(pause, column.length)).fold(1.0, f64::max);
    let mut paths = BTreeMap::<PauseState, String>::new();
    for (column, pause) in &samples {
        let share = match pause.paused {
            Some(paused) => paused.share_of(pause.observed.max(column.length)),
            None => frame_rate(pause, column.length) / peak,
        };
        let path = paths.entry(pause.state.unwrap_or(PauseState::Unknown)).or_default();
        rectangle(path, column.span, PAUSE_HEIGHT * (1.0 - share.clamp(0.02, 1.0)), PAUSE_HEIGHT);
    }
    let is_timed = samples.iter().any(|(_, pause)| pause.paused.is_some());
    let top = if is_timed { "100%".into() } else { format!("{peak:.0}/s") };
    Plot {
        name: "Pause over time",
        height: PAUSE_HEIGHT,
        levels: vec![Level { y: 0.0, label: top }, Level { y: PAUSE_HEIGHT, label: "0".into() }],
        drawing: html! { @for (state, path) in paths { path.solid.(state) d=(path) {} } },
    }
}
