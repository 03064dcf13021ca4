//! The command line. These names are a promise to users' scripts.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::Timestamp;

use crate::model::{LinkSpeed, Nanos};

/// Why did this I/O take so long, and was it the fabric?
///
/// Times NVMe and NVMe-oF requests by stage and queue, watches PFC pause counters, and names the cause.
#[derive(Parser)]
#[command(name = "nvmelag", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Cli {
    /// The configuration file [default: /etc/nvmelag/config.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
    /// Log more, including why the kernel refused a probe
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_CODES: &str = "Exit status: 0 done, nothing wrong; 1 found something; 2 could not do the job.";

#[derive(Subcommand)]
pub enum Command {
    /// Time requests until Ctrl-C, --duration or the end of COMMAND, then report
    Trace(Trace),
    /// Show each priority's pause state, now or from saved `ethtool -S` text
    Pfc(Pfc),
}

fn positive(text: &str) -> Result<Nanos, String> {
    text.parse()
        .and_then(|time| if time == Nanos::ZERO { Err("it must be more than 0".into()) } else { Ok(time) })
}

#[derive(Args)]
pub struct Devices {
    /// Only this disk, partition, NVMe namespace, path or controller. May be repeated
    #[arg(short = 'd', long = "device", value_name = "DEV")]
    pub names: Vec<String>,
}

#[derive(Args)]
pub struct Interfaces {
    /// Only this interface; for a bond or VLAN, the ports under it. May be repeated
    #[arg(short = 'i', long = "interface", value_name = "IF")]
    pub names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum By {
    /// Add a row for each hardware queue
    Queue,
}

#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    pub devices: Devices,
    /// Stop after this long, such as 10s or 5m
    #[arg(long, value_name = "T", value_parser = positive)]
    pub duration: Option<Nanos>,
    /// Split the tables further
    #[arg(long)]
    pub by: Option<By>,
    /// Print each request that takes at least this long, on stderr
    #[arg(long, value_name = "T", value_parser = positive)]
    pub slow: Option<Nanos>,
    /// Trace only completions: cheaper, but with no stages and no stalls
    #[arg(long)]
    pub totals_only: bool,
    /// Also record to this file, for `report` and `compare`
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Run this once the probes are attached, and stop when it ends. Its stdout goes to stderr
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// A time, or how long before the end of a recording.
#[derive(Clone, Copy)]
pub enum When {
    At(Timestamp),
    Ago(Nanos),
}

impl FromStr for When {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let when = text.parse().map(Self::At).ok().or_else(|| text.parse().map(Self::Ago).ok());
        when.ok_or("expected a duration such as 10m, or a time such as 2026-01-31T14:02:00Z")
    }
}

#[derive(Args)]
pub struct Pfc {
    #[command(flatten)]
    pub interfaces: Interfaces,
    /// How long to watch [default: 1s, longer if the counters need it; with --watch, until Ctrl-C]
    #[arg(long, value_name = "T", value_parser = positive, conflicts_with = "before")]
    pub duration: Option<Nanos>,
    /// Show each second as it passes
    #[arg(long, conflicts_with = "before")]
    pub watch: bool,
    /// Saved `ethtool -S` text. Alone, it gives the totals
    #[arg(long, value_name = "FILE")]
    pub before: Option<PathBuf>,
    /// A later reading of the same port
    #[arg(long, value_name = "FILE", requires_all = ["before", "interval"])]
    pub after: Option<PathBuf>,
    /// The time between the two readings
    #[arg(long, value_name = "T", value_parser = positive, requires = "after")]
    pub interval: Option<Nanos>,
    /// The link's speed, such as 100G. It lets frame counts prove a storm
    #[arg(long, value_name = "SPEED", requires = "before")]
    pub link_speed: Option<LinkSpeed>,
    /// Print JSON; with --watch, one object a line
    #[arg(long)]
    pub json: bool,
}
