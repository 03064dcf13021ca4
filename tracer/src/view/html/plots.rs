//! What is drawn inside the charts. Coordinates are whole numbers, which keeps the page small.

use std::collections::BTreeMap;
use std::fmt::Write;

use maud::html;
use nvmelag_common::bucket;

use super::axis::{Axis, Span};
use super::frame::{Level, Plot};
use nvmelag_core::analysis::controllers::TargetId;
use nvmelag_core::analysis::report::Slice;
use nvmelag_core::model::{DiskId, Histogram, Lane, Merge, Nanos, Pause, PauseState};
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
struct Sample {
    span: Span,
    seconds: f64,
    total: Histogram,
    /// `None` if nothing was recorded, as is the next.
    iops: Option<f64>,
    bytes_per_second: Option<f64>,
    /// The age of a request in flight, where it is older than any that ended.
    stuck: Option<Nanos>,
    wait_p99: Option<Nanos>,
    wire_p99: Option<Nanos>,
}

/// What some slices hold of one disk or subsystem.
#[derive(Default)]
struct ColumnSums {
    total: Histogram,
    bytes: Option<u64>,
    oldest: Option<Nanos>,
    wait_p99: Option<Nanos>,
    wire_p99: Option<Nanos>,
}

/// A disk's or a subsystem's latencies over time, on a logarithmic scale between two powers of ten of nanoseconds.
pub struct Latencies {
    samples: Vec<Sample>,
    lowest_power: u32,
    highest_power: u32,
}

impl Latencies {
    pub fn of(axis: &Axis, disk: DiskId) -> Self {
        Self::new(axis, |slices| {
            let mut total = Histogram::default();
            for histogram in slices.iter().filter_map(|slice| slice.totals.get(&disk)) {
                total.merge_from(histogram);
            }
            let longest = |times: fn(&Slice) -> &BTreeMap<DiskId, Nanos>| {
                slices.iter().filter_map(|slice| times(slice).get(&disk).copied()).max()
            };
            ColumnSums {
                total,
                bytes: slices
                    .iter()
                    .filter_map(|slice| slice.moved.get(&disk).copied())
                    .reduce(u64::saturating_add),
                oldest: longest(|slice| &slice.oldest),
                wait_p99: longest(|slice| &slice.wait_p99).filter(|&wait| wait >= LEAST_WAIT),
                wire_p99: longest(|slice| &slice.wire_p99),
            }
        })
    }

    /// The service times of some of the target's controllers together.
    pub fn of_controllers(axis: &Axis, controllers: &[TargetId]) -> Self {
        Self::new(axis, |slices| {
            let mut seen = ColumnSums::default();
            for slice in slices {
                for histogram in controllers.iter().filter_map(|id| slice.served.get(id)) {
                    seen.total.merge_from(histogram);
                }
                let moved = controllers.iter().filter_map(|id| slice.moved_by_target.get(id).copied());
                seen.bytes = moved.chain(seen.bytes).reduce(u64::saturating_add);
                let ages = controllers.iter().filter_map(|id| slice.unanswered.get(id).copied());
                seen.oldest = ages.chain(seen.oldest).max();
            }
            seen
        })
    }

    fn new(axis: &Axis, seen_in: impl Fn(&[Slice]) -> ColumnSums) -> Self {
        let mut samples = Vec::new();
        let mut powers = Vec::new();
        for column in &axis.columns {
            let ColumnSums { total, bytes, oldest, wait_p99, wire_p99 } = seen_in(column.slices);
            let slowest = total.slowest(1);
            let stuck = oldest.filter(|&age| age >= OLD_REQUEST && age > slowest.unwrap_or_default());
            for time in [total.quantile(0.0), slowest, stuck, wait_p99, wire_p99].into_iter().flatten() {
                powers.push(time.0.max(1).ilog10());
            }
            let seconds = column.length.seconds().max(SHORTEST_SECONDS);
            let observed: f64 = column.slices.iter().map(|slice| slice.observed.seconds()).sum();
            let per_second = |amount: u64| (observed >= SHORTEST_SECONDS).then(|| amount as f64 / observed);
            let (iops, bytes_per_second) =
                (per_second(total.count()), bytes.or(total.is_empty().then_some(0)).and_then(per_second));
            samples.push(Sample {
                span: column.span,
                seconds,
                iops,
                bytes_per_second,
                total,
                stuck,
                wait_p99,
                wire_p99,
            });
        }
        let lowest_power = powers.iter().copied().min().unwrap_or(4);
        let highest_power = powers.iter().copied().max().unwrap_or(lowest_power) + 1;
        Self { samples, lowest_power, highest_power }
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
        for sample in &self.samples {
            let mut counts = BTreeMap::<usize, f64>::new();
            for (index, count) in sample.total.buckets() {
                *counts.entry(index / cell_buckets).or_default() += count as f64;
            }
            for (row, count) in counts {
                let heat = (count / sample.seconds).ln_1p();
                hottest = hottest.max(heat);
                cells.push((sample.span, row, heat));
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
    fn line(&self, value: impl Fn(&Sample) -> Option<Nanos>) -> String {
        self.line_at(|sample| Some(self.y(value(sample)?.0)))
    }

    fn line_at(&self, height: impl Fn(&Sample) -> Option<f64>) -> String {
        let mut path = String::new();
        let mut is_joined = false;
        for sample in &self.samples {
            let y = height(sample).map(f64::round);
            if let Some(y) = y {
                let x = f64::midpoint(sample.span.left, sample.span.right).round();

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
        let peak = self.samples.iter().filter_map(value).reduce(f64::max).filter(|&peak| peak > 0.0)?;
        let line = self.line_at(|sample| Some(RATE_HEIGHT * (1.0 - value(sample)? / peak)));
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

    pub fn has_stuck_request(&self) -> bool {
        self.samples.iter().any(|sample| sample.stuck.is_some())
    }

    /// The class and the label of each line that [`Self::percentiles`] draws.
    pub fn legend(&self) -> Vec<(&'static str, &'static str)> {
        let mut legend = vec![("p50", "p50"), ("p99", "p99"), ("max", "max")];
        if self.has_stuck_request() {
            legend.push(("oldest", "still in flight"));
        }
        if self.samples.iter().any(|sample| sample.wait_p99.is_some()) {
            legend.push(("wait", "wait p99"));
        }
        if self.samples.iter().any(|sample| sample.wire_p99.is_some()) {
            legend.push(("wire", "wire round trip p99"));
        }
        legend
    }

    pub fn percentiles(&self) -> Plot {
        let drawing = html! {
            path.line.oldest d=(self.line(|sample| sample.stuck)) {}
            @for (class, quantile) in [("max", 1.0), ("p99", 0.99), ("p50", 0.5)] {
                path.line.(class) d=(self.line(|sample| sample.total.quantile(quantile))) {}
            }
            path.line.wait d=(self.line(|sample| sample.wait_p99)) {}
            path.line.wire d=(self.line(|sample| sample.wire_p99)) {}
        };
        Plot { name: "Percentiles over time", height: LATENCY_HEIGHT, levels: self.levels(), drawing }
    }
}

/// The share of the time for which a port's lane was paused. A driver that counts no time gets its frames
/// instead, against their peak.
pub fn pause(axis: &Axis, lane: &(String, Lane)) -> Plot {
    let mut samples = Vec::new();
    for column in &axis.columns {
        let paused = column.slices.iter().filter_map(|slice| slice.pause.get(lane).copied());
        let merged = paused.reduce(|mut sum, later| {
            sum.merge_from(&later);
            sum
        });
        if let Some(pause) = merged {
            samples.push((column, pause));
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
