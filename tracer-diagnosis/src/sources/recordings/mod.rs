//! Several hosts' recordings. Each host supplies its own findings, and each slow path is measured at both ends.
//!
//! 1. `machines` and `clocks` say who is who, and put all times on one clock.
//! 2. `pairing` finds the target's end of a path, and `split` divides the lost time between the two ends.
//! 3. `observe` hands the result to the pipeline, and `overview` says how well the recordings fit together.
//!
//! `docs/explanation/diagnosis.md` has the reasoning.

mod clock_reading;
mod clocks;
mod far_end;
mod hosts;
mod machines;
mod observe;
mod overview;
mod pairing;
mod recorded_host;
mod split;
mod track;
mod traffic;
mod worker;

pub use self::clock_reading::ClockReading;
pub use self::clocks::ClockOffset;
pub use self::hosts::Recordings;
pub use self::overview::{JoinedPath, RecordingWarning};
pub use self::recorded_host::RecordedHost;
pub use self::traffic::TrafficHistory;
