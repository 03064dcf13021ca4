//! Finds incidents and names their causes, for one host, several hosts or a fleet. Like `nvmelag-core`, this
//! crate reads no clock, file or socket.
//!
//! Each module imports only the modules above it. `tests/layers.rs` checks that.
//!
//! | Module | Job |
//! |---|---|
//! | `params` | The thresholds, each with its unit and its reason |
//! | `time`, `topology` | Spans of time. Hosts, paths, and the components that a path goes through |
//! | `measure` | Cuts an interval into a window for each device |
//! | `baseline`, `detect` | Learns what is normal, and finds the episodes and storms that are not |
//! | `finding` | What one device went through, with the evidence |
//! | `attribute` | Divides a finding's lost time among causes |
//! | `localize` | Scores components by the affected and the healthy paths through them |
//! | `incident` | Groups findings into incidents, names the culprits, and ranks them |
//! | `sources` | Supplies the findings: from one host, from several recordings, or from Prometheus |
//!
//! This crate serves the `nvmelag` program only. It offers no Rust API, and any release may change it.
#![forbid(unsafe_code)]

mod attribute;
mod baseline;
mod detect;
pub mod finding;
pub mod incident;
mod localize;
mod measure;
mod params;
pub mod sources;
pub mod time;
pub mod topology;

pub use baseline::Baselines;
