//! nvmelag: why did this I/O take so long, and was it the fabric?
//!
//! Sources (`probe`, `host`, `nic`) give plain values (`model`). Pure code decides what they mean
//! (`watchdog`, `diagnose`, `report`, `compare`, `audit`). The rest shows or acts, and only
//! `commands` and `daemon` wire these together. `docs/architecture.md` has the map.

mod alert;
mod audit;
#[cfg(test)]
mod benchmarks;
mod cli;
mod clock;
mod commands;
mod compare;
mod config;
mod daemon;
mod diagnose;
mod host;
mod input;
mod logging;
mod memory;
mod metrics;
mod model;
mod netlink;
mod nic;
mod observe;
mod output;
mod probe;
mod quarantine;
mod recording;
mod report;
#[cfg(test)]
mod testing;
mod text;
mod threads;
mod view;
mod watchdog;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    memory::use_one_heap();
    let cli = cli::Cli::parse();
    logging::init(cli.verbose);
    commands::run(&cli).unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(2)
    })
}
