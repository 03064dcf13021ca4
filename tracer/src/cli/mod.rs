//! The command line. These names are a promise to users' scripts.

mod check;
mod compare;
mod fleet;
#[cfg(test)]
mod manual;
mod report;
mod trace;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use strum::IntoEnumIterator;

use nvmelag_core::model::{EventKind, LinkSpeed, Nanos, Priority, Role};
use nvmelag_core::recording::When;
use nvmelag_core::text;

pub use self::check::Check;
pub use self::compare::Compare;
pub use self::fleet::Fleet;
pub use self::report::Report;
pub use self::trace::{By, CallOptions, Top, Trace};

/// Finds out why I/O was slow on NVMe and NVMe-oF, and watches for PFC pause storms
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

const EXIT_CODES: &str =
    "The exit status is 0 if all is well, 1 if a command found something, and 2 if it could not do its job.";

/// A subcommand and its arguments.
#[derive(Subcommand)]
pub enum Command {
    /// Time requests until Ctrl-C, --duration or the end of COMMAND, then report
    Trace(Trace),
    /// Show incidents, devices, stages, queues and pause, live and worst first
    Top(Top),
    /// Report on a recording, or on what the daemon has just seen
    Report(Report),
    /// Find what the affected hosts have in common, from a Prometheus that scrapes them
    Fleet(Box<Fleet>),
    /// Judge whether latency has regressed between two recordings, or find the best depth among several
    Compare(Compare),
    /// Export metrics, watch for pause storms and keep a flight recorder; events go to stdout
    Daemon(Daemon),
    /// Show the daemon's incidents, what it is not watching, and its saved recordings
    Status(Status),
    /// List the daemon's incidents, newest first, across restarts
    Incidents(Incidents),
    /// Save what the daemon has seen as a recording
    Snapshot(Snapshot),
    /// Send no notifications about some disks or ports for a while. They are still traced and recorded
    Silence(Silence),
    /// End one silence, or all
    Unsilence {
        /// The selector that `silence` was given [default: all]
        selector: Option<String>,
    },
    /// Take the present latency of some disks as their normal
    Accept {
        /// The disks, named as for `trace -d`
        selector: String,
    },
    /// Send a test event through the daemon. Hooks really run, with NVMELAG_TEST=true
    TestEvent(TestEvent),
    /// Turn PFC off for one priority of a port, for a while. This interrupts the port on most NICs
    Quarantine(Quarantine),
    /// End one quarantine, or all. Works without the daemon too
    Release(Release),
    /// Show each priority's pause state, now or from saved `ethtool -S` text
    Pfc(Pfc),
    /// Audit this host's RoCE and NVMe set-up, and whether tracing can work. Changes nothing
    Check(Check),
    /// Write one archive for a vendor or a bug report, without URLs or tokens. Changes nothing
    Bundle(Bundle),
    /// For `bundle`: print one of its parts
    #[command(hide = true, subcommand)]
    Gather(Gather),
    /// For `nvmelag-health@.service`: read drives' log pages for the daemon, which asks on stdin
    #[command(hide = true)]
    ServeDriveLogs,
    /// For packaging: write the man pages and shell completions
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}

fn positive(text: &str) -> Result<Nanos, String> {
    let time = text.parse()?;
    if time == Nanos::ZERO {
        return Err("it must be more than 0".into());
    }
    Ok(time)
}

fn one_of<T: IntoEnumIterator + std::fmt::Display>(given: &str) -> Result<T, String> {
    let found = T::iter().find(|each| each.to_string() == given);
    found.ok_or_else(|| format!("expected one of {}", text::join(T::iter(), ", ")))
}

/// The `-d` option.
#[derive(Args)]
#[group(skip)]
pub struct Devices {
    /// Only these disks: a name (disk, partition, NVMe namespace, path or controller), NQN, target
    /// address, interface, mount point, or a glob such as 'nvme1*'. May be repeated
    #[arg(short = 'd', long = "device", id = "device", value_name = "DEV")]
    pub names: Vec<String>,
}

/// The `-i` option.
#[derive(Args)]
pub struct Interfaces {
    /// Only this interface; for a bond or VLAN, the ports under it. May be repeated
    #[arg(short = 'i', long = "interface", value_name = "IF")]
    pub names: Vec<String>,
}

/// The arguments of `pfc`.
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

/// The arguments of `bundle`.
#[derive(Args)]
pub struct Bundle {
    /// The file to write, such as bundle.tar.gz; - is stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The time between the two readings of the counters, and without a daemon the length of the trace
    #[arg(long, value_name = "T", value_parser = positive, default_value = "5s")]
    pub duration: Nanos,
    /// Leave out a part that has not answered after this long
    #[arg(long, value_name = "T", value_parser = positive, default_value = "30s")]
    pub timeout: Nanos,
    /// Keep the names of processes and files, where the daemon has timed calls. Without a daemon, time calls too
    #[arg(long)]
    pub with_call_names: bool,
}

/// The parts of a bundle that no other command gives. They are no promise to scripts.
#[derive(Subcommand)]
pub enum Gather {
    Versions,
    Kernel,
    Nics { apart: Nanos },
    Rdma { apart: Nanos },
    Smart { controller: String },
}

/// The arguments of `daemon`.
#[derive(Args)]
pub struct Daemon {
    /// Where to serve /metrics [default: `listen` in the configuration, or 127.0.0.1:10420]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Check the configuration and the files that it names, and start nothing
    #[arg(long)]
    pub check_config: bool,
}

/// The arguments of `status`.
#[derive(Args)]
pub struct Status {
    /// Exit 1 also for an ongoing incident or lost redundancy, not only for a storm, stall or quarantine
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `incidents`.
#[derive(Args)]
pub struct Incidents {
    /// List only those of the last T (7d), or since a time: 10:12:35 in UTC, or RFC 3339
    #[arg(long, value_name = "T")]
    pub since: Option<When>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `snapshot`.
#[derive(Args)]
pub struct Snapshot {
    /// The file to write; - is stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Reach back this far (2h), or to a time, written as for `report` [default: recorder.keep, or 30m]
    #[arg(long, value_name = "T")]
    pub since: Option<When>,
    /// The end of the time that is wanted, written as for --since
    #[arg(long, value_name = "T")]
    pub until: Option<When>,
}

/// The arguments of `silence`.
#[derive(Args)]
pub struct Silence {
    /// A port, or disks named as for `trace -d`. A storm's source and a quarantine are never silenced
    pub selector: String,
    /// How long the silence lasts, such as 2h
    #[arg(long = "for", value_name = "T", value_parser = positive)]
    pub length: Nanos,
    /// A reason, which `status` shows
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

/// The arguments of `test-event`.
#[derive(Args)]
pub struct TestEvent {
    /// The event to imitate
    #[arg(long, default_value = "storm_started", value_parser = one_of::<EventKind>)]
    pub event: EventKind,
    /// This host's role in the event: source or victim
    #[arg(long, default_value = "source", value_parser = one_of::<Role>)]
    pub role: Role,
}

/// The arguments of `quarantine`.
#[derive(Args)]
pub struct Quarantine {
    /// A physical port
    #[arg(value_name = "IF")]
    pub interface: String,
    /// The priority, from 0 to 7
    pub priority: Priority,
    /// How long the quarantine lasts [default: `hold` in the configuration, or 60s]
    #[arg(long = "for", value_name = "T", value_parser = positive)]
    pub hold: Option<Nanos>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
    /// Go ahead even if the port carries a namespace's last live path
    #[arg(long)]
    pub even_last_path: bool,
}

/// The arguments of `release`.
#[derive(Args)]
pub struct Release {
    /// A physical port [default: all]
    #[arg(value_name = "IF", requires = "priority")]
    pub interface: Option<String>,
    /// The priority, from 0 to 7
    pub priority: Option<Priority>,
}
