//! One module for each command: each wires sources to decisions and views.

mod pfc;
mod session;
mod trace;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Cli, Command};
use crate::config;

/// 1 if the command found something, and otherwise 0.
fn found(something: bool) -> ExitCode {
    ExitCode::from(u8::from(something))
}

pub fn run(cli: Cli) -> Result<ExitCode> {
    let config = config::load(cli.config.as_deref())?;
    match cli.command {
        Command::Trace(options) => trace::run(&options, config),
        Command::Pfc(options) => pfc::run(&options, config),
    }
}
