//! Cuts an interval into a window for each disk and each served namespace, with like requests together.

mod backing;
mod clock;
mod exports;
mod interval;
mod links;
mod series;
mod subject;
mod users;
mod waits;
mod window;

pub use self::backing::DiskTimes;
pub use self::clock::MonotonicClock;
pub use self::exports::Exports;
pub use self::interval::windows;
pub use self::series::is_full;
pub use self::series::{LOG_OF_BUCKET, Series, class_of_mean, is_stall, log_typical, work};
pub use self::subject::Subject;
pub use self::users::{Flow, Party, Use, User, Users};
pub use self::waits::{WaitFor, wait_for};
pub use self::window::{DeviceWindow, Metric, PortLane};
