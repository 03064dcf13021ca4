//! What guards a host while it runs: readings and their times in, events and actions out.

pub mod assumptions;
pub mod backlog;
pub mod call_timing;
pub mod drive_health;
pub mod namespace;
pub mod quarantine;
pub mod redundancy;
pub mod sampling;
pub mod selectors;
pub mod silence;
#[cfg(test)]
mod simulation;
pub mod stall;
pub mod watchdog;
