//! nvmelag: why did this I/O take so long, and was it the fabric?
//!
//! This crate wires and shows. `nvmelag-linux` reads and changes the kernel, and `nvmelag-core` and `nvmelag-diagnosis` decide
//! what its values mean. None of the three offers a Rust API. `docs/architecture.md` has the map.

mod alert;
#[cfg(test)]
mod benchmarks;
mod cli;
mod commands;
mod config;
mod daemon;
mod files;
mod history;
mod logging;
mod metrics;
mod pipeline;
mod quarantine;
mod view;
mod web;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    logging::init(cli.verbose);
    commands::run(&cli).unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(2)
    })
}
