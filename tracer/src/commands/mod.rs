//! The commands: each wires sources to decisions and views.

mod ask;
mod bundle;
mod check;
mod compare;
mod fleet;
mod interrupts;
mod manuals;
mod parallel;
mod past;
mod pfc;
mod quarantine;
pub mod report;
mod selection;
mod session;
mod test_event;
mod top;
mod trace;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nvmelag_linux::host::log_service;
use nvmelag_linux::memory;

use crate::alert;
use crate::cli::{Cli, Command};
use crate::config::{self, Config};
use crate::daemon;
use crate::files::output;

/// 1 if the command found something, and otherwise 0.
fn found(something: bool) -> ExitCode {
    ExitCode::from(u8::from(something))
}

/// The configuration for a command that any user may run. `None` if only others may read the default file,
/// as when it holds secrets. A file that the user has named must be readable.
fn config_if_permitted(path: Option<&Path>) -> Result<Option<Config>> {
    let is_denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
    match config::load(path) {
        Err(error) if path.is_none() && error.downcast_ref().is_some_and(is_denied) => {
            log::warn!(
                "{error:#}; the default settings are used. To use others, run as root or give --config"
            );
            Ok(None)
        }
        config => config.map(Some),
    }
}

pub fn run(cli: &Cli) -> Result<ExitCode> {
    // Only these run for long. `report` and `fleet` read on several threads, which would wait for each other.
    if matches!(cli.command, Command::Daemon(_) | Command::Trace(_) | Command::Top(_)) {
        memory::use_one_heap();
    }
    let path = cli.config.as_deref();
    let config = || config::load(path);
    let config_or_defaults = || config_if_permitted(path).map(Option::unwrap_or_default);
    match &cli.command {
        Command::Trace(options) => trace::run(options, config_or_defaults()?),
        Command::Top(options) => top::run(options, config_or_defaults()?),
        Command::Report(options) => report::run(options, config_or_defaults),
        Command::Fleet(options) => fleet::run(options, config_if_permitted(path)?),
        Command::Compare(options) => compare::run(options),
        Command::Daemon(options) if options.check_config => {
            let config = config()?;
            alert::prepare(&config)?;
            daemon::Access::read(&config)?;
            output::print("The configuration is valid.\n")?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Daemon(options) => daemon::run(config()?, path, options.listen).map(|()| ExitCode::SUCCESS),
        Command::Status(options) => ask::status(options, &config()?),
        Command::Incidents(options) => past::incidents(options, &config()?),
        Command::Snapshot(options) => past::snapshot(options, &config()?),
        Command::Silence(options) => ask::silence(options, &config()?),
        Command::Unsilence { selector } => ask::unsilence(selector.clone(), &config()?),
        Command::Accept { selector } => ask::accept(selector, &config()?),
        Command::TestEvent(options) => test_event::run(options, &config()?),
        Command::Quarantine(options) => quarantine::apply(options, &config()?),
        Command::Release(options) => quarantine::release(options, &config::load_leniently(path)?),
        Command::Pfc(options) => pfc::run(options, config_or_defaults()?),
        Command::Check(options) => check::run(options, config_if_permitted(path)?),
        Command::Bundle(options) => bundle::run(options, path),
        Command::Gather(what) => bundle::gather::run(what, &config()?),
        Command::ServeDriveLogs => {
            log_service::serve(io::stdin().lock(), io::stdout().lock())
                .context("cannot read a drive's log")?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Manuals { folder } => manuals::run(folder),
    }
}
