//! An operator's own limit on latency, and what is known of whether it is kept.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use strum::Display;

use super::{Cgroup, Histogram, Nanos, Op, Selection, Selector, TenantActivity};
use crate::settings::duration;
use crate::text;

/// Which percentile: 99.9 for p99.9.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct PercentileRank(f64);

impl TryFrom<f64> for PercentileRank {
    type Error = String;

    /// A value below 1 is more likely a quantile, such as 0.99, than meant.
    fn try_from(percent: f64) -> Result<Self, String> {
        let is_valid = (1.0..100.0).contains(&percent);
        is_valid
            .then_some(Self(percent))
            .ok_or_else(|| format!("must be at least 1 and less than 100, such as 99.9, and not {percent}"))
    }
}

impl Default for PercentileRank {
    fn default() -> Self {
        Self(99.0)
    }
}

impl PercentileRank {
    pub fn of(self, times: &Histogram) -> Option<Nanos> {
        times.quantile(self.0 / 100.0)
    }

    /// The share of the requests that may be slower.
    pub fn tail(self) -> f64 {
        1.0 - self.0 / 100.0
    }
}

impl fmt::Display for PercentileRank {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Nanos, D::Error> {
    let length = Some(duration(deserializer)?).filter(|&length| length > Nanos::ZERO);
    length.ok_or_else(|| serde::de::Error::custom("must be more than 0"))
}

fn two_seconds() -> Nanos {
    Nanos::secs(2)
}

/// An `[[objective]]` table. It holds for each of its devices, and for each of its tenants on those, by itself.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Objective {
    #[serde(default)]
    pub devices: Selection,
    /// `None` is all operations together.
    pub op: Option<Op>,
    /// With none, it is about all of a device's requests.
    #[serde(default)]
    pub tenants: Selection,
    #[serde(default)]
    pub percentile: PercentileRank,
    #[serde(deserialize_with = "positive")]
    pub latency: Nanos,
    /// It is missed once it has been exceeded for this long.
    #[serde(rename = "for", default = "two_seconds", deserialize_with = "duration")]
    pub duration: Nanos,
}

impl Objective {
    /// What `trace.p99_objective` stands for.
    pub fn p99(latency: Nanos) -> Self {
        Self {
            devices: Selection::default(),
            op: None,
            tenants: Selection::default(),
            percentile: PercentileRank::default(),
            latency,
            duration: two_seconds(),
        }
    }

    pub fn covers(&self, op: Op) -> bool {
        self.op.is_none_or(|own| own == op)
    }
}

impl Selector {
    /// Whether it fits a tenant's name, its cgroup, or a cgroup above that.
    pub fn names_tenant(&self, cgroup: &Cgroup, activity: &TenantActivity) -> bool {
        let mut paths = std::iter::successors(Some(cgroup.as_str()), |path| Some(path.rsplit_once('/')?.0));
        !cgroup.is_other() && (self.fits(activity.name(cgroup)) || paths.any(|path| self.fits(path)))
    }
}

/// Its name in incidents, `status` and the metrics: `read p99.9 <= 2ms for 30s on /srv/kv by *inference*`.
impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exactly = |length: Nanos| {
            let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
            let (size, unit) =
                units.into_iter().find(|&(size, _)| length.0.is_multiple_of(size)).unwrap_or((1, "ns"));
            format!("{}{unit}", length.0 / size)
        };
        if let Some(op) = self.op {
            write!(f, "{op} ")?;
        }
        write!(f, "{} <= {} for {}", self.percentile, exactly(self.latency), exactly(self.duration))?;
        for (lead, words) in [("on", &self.devices), ("by", &self.tenants)] {
            if !words.is_everything() {
                write!(f, " {lead} {}", text::join(words.selectors().iter().map(Selector::given), ","))?;
            }
        }
        Ok(())
    }
}

impl PartialEq for Objective {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

/// How far a device, or a tenant on it, is over an objective.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectiveMiss {
    pub objective: Arc<Objective>,
    /// As people call it.
    pub tenant: Option<String>,
    /// The objective's percentile, since it was first exceeded.
    pub value: Nanos,
}

impl ObjectiveMiss {
    /// Of two, the one that is further over its limit.
    pub fn worse(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        let excess = |miss: &Self| miss.value.share_of(miss.objective.latency);
        a.into_iter().chain(b).max_by(|a, b| excess(a).total_cmp(&excess(b)))
    }
}

/// From least to most important.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ObjectiveState {
    /// There are too few requests to judge its percentile.
    Unknown,
    Met,
    /// It is exceeded, but not yet for long enough.
    Pending,
    Missed,
}

/// One objective on one device, in the shape of `status --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectiveStatus {
    pub objective: String,
    /// `None` if the objective applies to nothing just now.
    pub device: Option<String>,
    /// Of an objective for tenants, the one that fares worst.
    pub tenant: Option<String>,
    pub state: ObjectiveState,
    pub value_ns: Option<Nanos>,
    /// Since the daemon began to judge it.
    pub missed_seconds: f64,
}
