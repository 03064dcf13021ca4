//! The command line of `trace`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use nvmelag_core::model::{Nanos, TraceDetail};

use super::{Devices, positive};
use crate::view::document::Layout;

/// What `--by` can split a report by.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum By {
    /// Add a row for each hardware queue
    Queue,
    /// Add a row for each tenant: a pod, container, job, unit or other cgroup
    Cgroup,
    /// Add a table of calls by process. In `trace` it implies --calls
    Process,
    /// Add a table of calls by file. In `trace` it implies --calls
    File,
}

/// The options that choose the tables of a report's text.
#[derive(Args)]
#[group(skip)]
pub struct Tables {
    /// Split the tables further. May be repeated, or a list
    #[arg(long, value_delimiter = ',')]
    pub by: Vec<By>,
    /// Print every device's tables, and every incident and event. Otherwise a large host shows tables
    /// only for its troubled devices
    #[arg(long)]
    pub all: bool,
}

impl Tables {
    pub fn layout(&self, devices: &Devices) -> Layout {
        Layout {
            by_queue: self.by.contains(&By::Queue),
            by_cgroup: self.by.contains(&By::Cgroup),
            by_process: self.by.contains(&By::Process),
            by_file: self.by.contains(&By::File),
            all: self.all,
            is_chosen: !devices.names.is_empty(),
            is_html: false,
        }
    }
}

/// The option that chooses how closely requests are traced.
#[derive(Args)]
#[group(skip)]
pub struct Detail {
    /// full times every stage of every request. auto costs far less: it times every request, but stages only now
    /// and then, and in trouble. totals has no stages and no stalls [default: trace.detail, or full]
    #[arg(long = "detail", value_name = "full|auto|totals", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(["full", "auto", "totals"]).try_map(|name| name.parse::<TraceDetail>()))]
    pub level: Option<TraceDetail>,
}

/// The options that choose whose calls are timed.
#[derive(Args)]
#[group(skip)]
pub struct CallOptions {
    /// Also time reads, writes, fsyncs and major page faults on ext4 and XFS: those of COMMAND and its children, or
    /// else of all processes
    #[arg(long = "calls")]
    pub is_on: bool,
    /// Time the calls of this process, with all its threads
    #[arg(short, long, value_name = "PID", conflicts_with = "cgroup")]
    pub pid: Option<u32>,
    /// Time the calls of this job: a cgroup's path, or its name in a report
    #[arg(long, value_name = "PATH|NAME")]
    pub cgroup: Option<String>,
}

/// The arguments of `top`.
#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub devices: Devices,
    /// Open on the tenants, as the key c does, or on the worst device's queues
    #[arg(long, hide_possible_values = true, value_name = "cgroup|queue")]
    #[arg(value_parser = PossibleValuesParser::new(["cgroup", "queue"]).try_map(|name| By::from_str(&name, false)))]
    pub by: Option<By>,
    #[command(flatten)]
    pub detail: Detail,
}

/// The arguments of `trace`.
#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    pub devices: Devices,
    /// Stop after this long, such as 10s or 5m
    #[arg(long, value_name = "T", value_parser = positive)]
    pub duration: Option<Nanos>,
    #[command(flatten)]
    pub tables: Tables,
    /// Print each request that takes at least this long, on stderr
    #[arg(long, value_name = "T", value_parser = positive)]
    pub slow: Option<Nanos>,
    #[command(flatten)]
    pub detail: Detail,
    /// The same as --detail totals
    #[arg(long, conflicts_with = "level")]
    pub totals_only: bool,
    #[command(flatten)]
    pub calls: CallOptions,
    /// Also record to this file, for `report` and `compare`. With -, the recording goes to stdout and the
    /// report to stderr
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Run this once the probes are attached, and stop when it ends. Its stdout goes to stderr
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
