//! What a query gives, and the window that is asked about.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::Offset;
use nvmelag_core::model::Nanos;
use nvmelag_core::recording::When;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::params::prometheus::LONGEST_WINDOW_DAYS;
use crate::time::TimeSpan;

/// One series of an answer. An instant query gives it one point.
#[derive(Clone, Debug, Default)]
pub struct TimeSeries {
    /// Names and values, in the order of the names. Series share the texts that they have in common.
    pub labels: Vec<(Arc<str>, Arc<str>)>,
    pub points: Vec<(Timestamp, f64)>,
}

impl TimeSeries {
    /// Empty if it has no such label, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|(each, _)| **each == *name).map_or("", |(_, value)| value)
    }

    /// `None` if it has no such label.
    pub fn known(&self, name: &str) -> Option<&str> {
        Some(self.label(name)).filter(|value| !value.is_empty())
    }

    /// A label's value as one of our own names. One that a later release has added is `None`.
    pub fn named<'a, T: Deserialize<'a>>(&'a self, label: &str) -> Option<T> {
        T::deserialize(StrDeserializer::<Error>::new(self.label(label))).ok()
    }

    pub fn last_value(&self) -> Option<f64> {
        self.points.last().map(|&(_, value)| value)
    }

    /// Adds the points of `later` that come after those of the same series in `all`.
    pub fn append(all: &mut Vec<Self>, later: Vec<Self>) {
        let places: BTreeMap<_, _> =
            all.iter().enumerate().map(|(place, each)| (each.labels.clone(), place)).collect();
        for series in later {
            let Some(&place) = places.get(&series.labels) else {
                all.push(series);
                continue;
            };
            let last = all[place].points.last().map(|&(time, _)| time);
            all[place].points.extend(series.points.into_iter().filter(|&(time, _)| Some(time) > last));
        }
    }

    /// The points of a range query. Each stands for the `step` before it.
    pub fn steps(&self, step: Nanos) -> impl Iterator<Item = (TimeSpan, f64)> {
        self.points.iter().map(move |&(end, value)| (TimeSpan { start: step.before(end), end }, value))
    }
}

/// The host in a label such as `instance`, or gnmic's `source`.
pub fn without_port(address: &str) -> &str {
    let host = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    host.map_or(address, |(host, _)| host.trim_matches(['[', ']']))
}

const DAY: Nanos = Nanos::secs(24 * 60 * 60);

/// In whole seconds, as Prometheus is asked. A time of day is its last occurrence.
fn resolve(when: When, now: Timestamp) -> Result<Timestamp> {
    let time = match when {
        When::At(time) => time,
        When::Ago(length) => length.before(now),
        When::TimeOfDay(time) => {
            let today = Offset::UTC.to_timestamp(Offset::UTC.to_datetime(now).date().to_datetime(time))?;
            if today > now { DAY.before(today) } else { today }
        }
    };
    Ok(Timestamp::from_second(time.min(now).as_second())?)
}

/// What `--since` and `--until` say.
pub fn window(since: When, until: Option<When>, now: Timestamp) -> Result<TimeSpan> {
    let end = resolve(until.unwrap_or(When::At(now)), now)?;
    // A duration beside a time counts back from that time.
    let from = if matches!((since, until), (When::Ago(_), Some(When::Ago(_)))) { now } else { end };
    let window = TimeSpan { start: resolve(since, from)?, end };
    ensure!(window.start < window.end, "--since must be before --until, and in the past");
    ensure!(
        window.length() <= Nanos(DAY.0 * LONGEST_WINDOW_DAYS),
        "the window is longer than the limit of {LONGEST_WINDOW_DAYS} days"
    );
    Ok(window)
}

/// A switch's name without its domain and its port number.
pub fn short_name(name: &str) -> &str {
    let name = without_port(name);
    if name.parse::<IpAddr>().is_ok() { name } else { name.split('.').next().unwrap_or(name) }
}
