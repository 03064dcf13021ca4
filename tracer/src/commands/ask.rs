//! `status` and `snapshot`: questions to the daemon.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use crate::cli;
use crate::config::Config;
use crate::daemon::{Client, ControlRequest};
use crate::files::output;
use crate::view;
use nvmelag_core::status::Status;
use nvmelag_core::text;

pub fn status(options: &cli::Status, config: &Config) -> Result<ExitCode> {
    let status: Status = Client::connect(&config.runtime_dir)?.ask(&ControlRequest::Status)?;
    output::present(&status, options.json, |status| view::status::render(status, Timestamp::now()))?;
    Ok(super::found(if options.strict { status.is_strictly_alarming() } else { status.is_alarming() }))
}

pub fn snapshot(path: &Path, config: &Config) -> Result<ExitCode> {
    output::refuse_terminal(path, "a recording")?;
    let bytes = Client::connect(&config.runtime_dir)?.snapshot()?;
    output::write(path, bytes.as_slice())?;
    if !output::is_stdout(path) {
        log::info!("saved {} in {}", text::bytes(bytes.len() as u64), path.display());
    }
    Ok(ExitCode::SUCCESS)
}
