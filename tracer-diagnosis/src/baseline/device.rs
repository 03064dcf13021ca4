//! All that is normal for one device.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::average::Average;
use super::capacity::Capacity;
use super::load::LoadChange;
use super::normal::{Normal, Reference, Sample};
use super::users::UsualUsers;
use crate::measure::{DeviceWindow, Metric, Series};
use crate::params::baseline::{HELD_SHARE, HELD_TIMES, LIKE, MAX_NORMALS, PAUSE_MEMORY};
use nvmelag_core::order::IntoOrdered;

/// Whether a request that has not ended kept others from being made. Time counts only when a request ends,
/// so such an interval looks like a lighter load, which would get a normal of its own.
fn is_cut_short(window: &DeviceWindow) -> bool {
    window.oldest.is_some_and(|waiting| {
        waiting.age >= window.length.times(HELD_SHARE) && waiting.age >= window.slowest().times(HELD_TIMES)
    })
}

/// The usual value of a [`Metric`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Usual {
    average: Average,
    /// In the last two calm intervals.
    latest: [f64; 2],
}

impl Usual {
    fn add(&mut self, metric: Metric, value: f64) {
        if matches!(metric, Metric::Paused(_) | Metric::PauseFrames(_) | Metric::Storm(_)) {
            self.average.add_within(value, PAUSE_MEMORY);
        } else if metric == Metric::Loss {
            // Most lost packets are sent again at once. So loss can begin a second or two before it delays a
            // request, and those seconds must not count as usual.
            self.average.add(self.latest[1]);
        } else {
            self.average.add(value);
        }
        self.latest = [value, self.latest[0]];
    }

    /// What has just been there for two calm intervals did no harm, however new it is.
    fn value(&self) -> f64 {
        self.average.value().max(self.latest[0].min(self.latest[1]))
    }
}

/// The usual values of the metrics around a device, when an episode began.
#[derive(Clone, Debug, Default)]
pub struct UsualMetrics {
    values: BTreeMap<Metric, f64>,
    has_past: bool,
    pub users: UsualUsers,
}

impl UsualMetrics {
    /// Unknown if the device was never seen calm.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        let never_happened = (self.has_past && metric.is_amount()).then_some(0.0);
        self.values.get(&metric).copied().or(never_happened)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Metric, f64)> {
        self.values.iter().map(|(&metric, &value)| (metric, value))
    }
}

/// All that is normal for one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// The calm intervals in which it had requests.
    pub(super) busy_intervals: u64,
    /// For each series, the normal that was used last comes first.
    #[serde(with = "super::pairs")]
    series: BTreeMap<Series, Vec<Normal>>,
    /// What each series delivered while it was saturated.
    #[serde(with = "super::pairs", skip_serializing_if = "BTreeMap::is_empty")]
    saturated: BTreeMap<Series, Normal>,
    #[serde(with = "super::pairs")]
    metrics: BTreeMap<Metric, Usual>,
    /// When an operator said that the device is as it should be. It is then no longer held against its peers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Timestamp>,
    #[serde(skip)]
    pub users: UsualUsers,
}

impl Baseline {
    pub fn is_empty(&self) -> bool {
        self.series.is_empty() && self.accepted.is_none()
    }

    /// Forgets what it has learned.
    pub fn start_again(&mut self) {
        *self = Self { accepted: self.accepted, ..Self::default() };
    }

    /// The normal at like load or, failing that, at the nearest, and how the load differs from it.
    pub fn reference(&self, series: Series, sample: &Sample) -> Option<(Reference, LoadChange)> {
        self.nearest(series, sample, Normal::is_established)
    }

    /// The same among the normals that have a p99, or else a new load would have no tail to be held against.
    pub fn tail_reference(&self, series: Series, sample: &Sample) -> Option<(Reference, LoadChange)> {
        self.nearest(series, sample, Normal::has_p99)
    }

    fn nearest(
        &self,
        series: Series,
        sample: &Sample,
        is_usable: fn(&Normal) -> bool,
    ) -> Option<(Reference, LoadChange)> {
        let usable = self.series.get(&series)?.iter().filter(|normal| is_usable(normal));
        let candidates = usable.map(|normal| (normal, sample.load.against(&normal.load(), sample.count)));
        // All like loads tie, and the first of them wins.
        let (normal, change) =
            candidates.min_by(|a, b| a.1.distance().max(1.0).total_cmp(&b.1.distance().max(1.0)))?;
        let mut reference = normal.reference();
        // Where stages are sampled, this load may have had no sample yet. Those of another are better than none.
        if !normal.has_stages()
            && let Some(other) = self.series[&series].iter().find(|other| other.has_stages())
        {
            reference.borrow_stages(&other.reference());
        }
        Some((reference, change))
    }

    pub fn capacity(&self, series: Series, sample: &Sample) -> Capacity {
        Capacity::of(self.series.get(&series).map_or(&[], Vec::as_slice), self.saturated.get(&series), sample)
    }

    pub fn has_been_saturated(&self) -> bool {
        self.saturated.values().any(Normal::is_established)
    }

    /// Takes an interval in which a series was saturated. Another size, mix or rate is another maximum.
    pub fn learn_saturated(&mut self, series: Series, sample: &Sample) {
        let known = self.saturated.entry(series).or_default();
        let is_like = sample.load.against(&known.load(), sample.count).is_like_but_for_demand();
        if !is_like || sample.load.rate > known.load().rate + LIKE {
            *known = Normal::default();
        }
        known.learn(sample);
    }

    /// For each series, the normal at which it has spent the most time.
    pub fn main_references(&self) -> impl Iterator<Item = (Series, Reference)> {
        self.series.iter().filter_map(|(&series, normals)| {
            let established = normals.iter().filter(|normal| normal.is_established());
            Some((series, established.max_by_key(|normal| normal.intervals())?.reference()))
        })
    }

    /// Zero if it has never been seen.
    pub fn usual(&self, metric: Metric) -> f64 {
        self.metrics.get(&metric).map_or(0.0, Usual::value)
    }

    pub fn usual_metrics(&self) -> UsualMetrics {
        let values = self.metrics.iter().map(|(&metric, usual)| (metric, usual.value())).into_map();
        UsualMetrics { values, has_past: self.busy_intervals > 0, users: self.users.clone() }
    }

    /// Takes a calm interval. An idle one says nothing about what does no harm.
    pub fn learn(&mut self, window: &DeviceWindow) {
        if window.series.is_empty() || is_cut_short(window) {
            return;
        }
        for &series in window.series.keys() {
            if let Some(sample) = Sample::of(window, series) {
                self.learn_sample(series, &sample);
            }
        }
        self.users.learn(&window.users, window.seconds());
        let metrics = window.metrics();
        for &metric in metrics.keys() {
            let zeroes = if metric.is_amount() { self.busy_intervals } else { 0 };
            self.metrics
                .entry(metric)
                .or_insert(Usual { average: Average::of_zeroes(zeroes), latest: [0.0; 2] });
        }
        for (metric, usual) in &mut self.metrics {
            match metrics.get(metric) {
                Some(&value) => usual.add(*metric, value),
                None if metric.is_amount() => usual.add(*metric, 0.0),
                None => {}
            }
        }
        self.busy_intervals = self.busy_intervals.saturating_add(1);
    }

    fn learn_sample(&mut self, series: Series, sample: &Sample) {
        let normals = self.series.entry(series).or_default();
        let is_like = |normal: &Normal| sample.load.against(&normal.load(), sample.count).is_like();
        // The one that the sample was judged against comes before one that has only just begun.
        let established = normals.iter().position(|normal| normal.is_established() && is_like(normal));
        if let Some(place) = established.or_else(|| normals.iter().position(is_like)) {
            normals[..=place].rotate_right(1);
        } else {
            if normals.len() >= MAX_NORMALS {
                let unproven = normals.iter().rposition(|normal| !normal.is_established());
                normals.remove(unproven.unwrap_or(normals.len() - 1));
            }
            normals.insert(0, Normal::default());
        }
        normals[0].learn(sample);
    }
}
