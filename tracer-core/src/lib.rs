//! All that nvmelag decides. Nothing here reads a clock, opens a file or a socket, or starts a thread:
//! values and times come in as arguments, so each rule can be tested without a kernel.
//!
//! This crate serves the `nvmelag` program only. It offers no Rust API, and any release may change it.
#![forbid(unsafe_code)]

pub mod analysis;
pub mod audit;
pub mod guard;
pub mod model;
pub mod order;
pub mod recording;
pub mod settings;
pub mod spdk;
pub mod status;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
