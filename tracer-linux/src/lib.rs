//! All that nvmelag reads from the kernel or changes in it. Each source gives the core's plain values,
//! and decides nothing.
//!
//! This crate serves the `nvmelag` program only. It offers no Rust API, and any release may change it.

pub mod audit;
pub mod clock;
pub mod host;
pub mod memory;
mod netlink;
pub mod nic;
pub mod probe;
pub mod program;
pub mod raw;
pub mod spdk;
pub mod subprocess;
pub mod threads;
pub mod timed_task;
