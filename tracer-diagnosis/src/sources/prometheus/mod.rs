//! A fleet, from what Prometheus holds of it. Each host has judged itself, and exports its verdicts.
//!
//! `queries` makes a number of queries that does not depend on the size of the fleet, and `snapshot` turns
//! their answers into clusters. `outliers` finds the hosts that are unlike their peers.

mod cluster;
mod matchers;
mod outliers;
mod queries;
mod series;
mod snapshot;
mod storms;
mod switches;
#[cfg(test)]
mod tests;
mod verdicts;

pub use self::cluster::{Cluster, DataWarning};
pub use self::matchers::{LabelName, Matchers};
pub use self::outliers::{OddSetting, SlowOutlier, odd_settings, slow_outliers};
pub use self::queries::{Answers, Query, QueryKind, Scope};
pub use self::series::{TimeSeries, window};
pub use self::snapshot::FleetSnapshot;
