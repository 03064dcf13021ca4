//! Compares each device with its baseline, and finds episodes, storms and faults of switches.

mod admin;
mod detector;
mod episode;
mod faults;
mod harm;
mod judged;
mod objectives;
mod queues;
mod recovery;
mod saturation;
mod step;
mod storms;
mod switches;
mod tenant_slowdown;
mod tracker;
mod wake_ups;
mod warm_up;

pub use self::detector::leeway;
pub use self::episode::{DegradedSeries, Episode, Presence};
pub use self::faults::errors;
pub use self::objectives::Objectives;
pub use self::queues::QueueSums;
pub use self::storms::{Storm, Storms};
pub use self::switches::{SwitchCounters, SwitchFault, SwitchFinding, SwitchLane};
pub use self::tracker::Tracker;
pub use self::wake_ups::is_of_idle_drive;
pub use self::warm_up::look_ahead;
