//! What is normal for a device, learned from its own past.
//!
//! Each series has a normal for each load at which it has been seen. Only calm intervals are learned, so
//! an incident never becomes normal however long it lasts, and the long memory moves too slowly to follow
//! a creep. These types are stored, in recordings and in the daemon's state: a field keeps its name and
//! its meaning, and `formats/baselines-v1.json` keeps opening.

mod average;
mod capacity;
mod device;
mod distribution;
mod load;
mod normal;
mod pairs;
mod stored;
mod users;

pub use self::device::{Baseline, UsualMetrics};
pub use self::load::{Load, LoadChange};
pub use self::normal::{Reference, Sample};
pub use self::stored::{Baselines, Identity};
pub use self::users::{Surge, UsualUsers};
