//! The command line of `report`.

use std::path::PathBuf;

use clap::Args;
use nvmelag_core::model::Nanos;
use nvmelag_core::recording::When;

use super::trace::Tables;
use super::{Devices, positive};

/// The arguments of `report`.
#[derive(Args)]
pub struct Report {
    /// Recordings; - is stdin. Those of several hosts are joined into one report [default: ask the daemon]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Ask the daemons of these hosts, through remote.command (ssh). Give any FILE before it
    #[arg(long = "host", value_name = "NAME", num_args = 1..)]
    pub hosts: Vec<String>,
    /// Leave out a --host that has not answered in this time
    #[arg(long, value_name = "T", value_parser = positive, default_value = "30s", requires = "hosts")]
    pub timeout: Nanos,
    #[command(flatten)]
    pub devices: Devices,
    /// Show from this long before the end (10m), or from a time: as reports print it (10:12:35,
    /// '2026-12-25 10:12:35 UTC') or RFC 3339. The verdict still uses all that was recorded
    #[arg(long, value_name = "T")]
    pub since: Option<When>,
    /// Show up to this time, or to this long before the end; written as for --since
    #[arg(long, value_name = "T")]
    pub until: Option<When>,
    /// Show one incident and the time around it. Take its id from `status`, `incidents` or an event
    #[arg(long, value_name = "ID")]
    pub incident: Option<String>,
    #[command(flatten)]
    pub tables: Tables,
    /// Print JSON
    #[arg(long, group = "format")]
    pub json: bool,
    /// Write one self-contained HTML file, with charts; - is stdout
    #[arg(long, value_name = "OUT", group = "format")]
    pub html: Option<PathBuf>,
    /// Write an HdrHistogram interval log; - is stdout
    #[arg(long, value_name = "OUT", group = "format")]
    pub hlog: Option<PathBuf>,
}
