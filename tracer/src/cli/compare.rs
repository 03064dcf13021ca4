//! The command line of `compare`.

use std::path::PathBuf;

use clap::Args;
use nvmelag_core::analysis::compare::{LatencyLimit, Mapping, Percentile, Share};
use nvmelag_core::model::{Nanos, Op};

use super::one_of;

/// The arguments of `compare`.
#[derive(Args)]
pub struct Compare {
    /// The recording from before the change
    pub before: PathBuf,
    /// The recording from after the change
    pub after: PathBuf,
    /// More recordings. Three or more are shown as a sweep of rising load
    pub more: Vec<PathBuf>,
    /// A percentile has regressed if it rose by more than this
    #[arg(long, value_name = "PERCENT", default_value = "10%")]
    pub max_regression: Share,
    /// A percentile must also have risen by at least this much
    #[arg(long, value_name = "T", default_value = "50us")]
    pub min_delta: Nanos,
    /// A percentile of the total and of the wait to judge. May be repeated
    #[arg(long = "percentile", value_name = "P", default_values = ["50", "99"])]
    pub percentiles: Vec<Percentile>,
    /// Fail if a percentile of AFTER, with its wait, is over this, as in p99=2ms. May be repeated
    #[arg(long, value_name = "P=T")]
    pub max_latency: Vec<LatencyLimit>,
    /// Fail if a device's IOPS fell by more than this
    #[arg(long, value_name = "PERCENT")]
    pub max_iops_drop: Option<Share>,
    /// Judge only this operation: read, write, flush, discard or other
    #[arg(long, value_parser = one_of::<Op>)]
    pub op: Option<Op>,
    /// Leave out this much at the start of each recording
    #[arg(long, value_name = "T")]
    pub warm_up: Option<Nanos>,
    /// Compare device A of BEFORE with B of AFTER, and no others. May be repeated
    #[arg(long = "map", value_name = "A=B")]
    pub mappings: Vec<Mapping>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
