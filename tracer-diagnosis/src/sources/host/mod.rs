//! One host, live or recorded. `Analysis` serves `trace`, `top` and `report`, and `Monitor` the daemon.

mod analysis;
mod diagnosis;
mod monitor;
mod spikes;
#[cfg(test)]
mod tests;

pub use self::analysis::{Analysis, Conclusion};
pub(super) use self::diagnosis::HostObservations;
pub use self::diagnosis::{Diagnosis, EpisodeEnd};
pub use self::monitor::{Monitor, RememberedIncidents};
pub use self::spikes::SpikeChange;
