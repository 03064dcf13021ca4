//! The command line of `check`.

use std::path::PathBuf;

use clap::Args;
use nvmelag_core::audit::CheckId;

use super::{Interfaces, one_of};

/// The arguments of `check`.
#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Check {
    #[command(flatten)]
    pub interfaces: Interfaces,
    /// Leave out this check. May be repeated
    #[arg(long, value_name = "ID", value_parser = one_of::<CheckId>)]
    pub skip: Vec<CheckId>,
    /// Also list the settings that differ from another host's saved `check --json`
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// Exit 1 also for a warning, not only for a failure
    #[arg(long)]
    pub strict: bool,
    /// Print JSON, with a description of the host
    #[arg(long)]
    pub json: bool,
    /// Say why each unknown check is unknown
    #[arg(long)]
    pub all: bool,
    /// Print the fixes as one ordered shell script, and run nothing
    #[arg(long, conflicts_with_all = ["json", "strict", "all"])]
    pub fix_script: bool,
    /// Print a systemd unit that restores the ports' present RoCE settings at boot, and run nothing
    #[arg(long, conflicts_with_all = ["json", "strict", "all", "fix_script", "against"])]
    pub persist: bool,
}
