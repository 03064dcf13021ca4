//! Tells automation about events. Each receiver has a thread and a bounded queue of its own, so a
//! dead one delays neither detection nor the others.

mod alerts;
mod delivery_stats;
mod filter;
mod held;
mod hook;
mod next_step;
mod notice;
mod pagerduty;
mod queue;
mod receivers;
mod retry;
mod slack;
mod stdout;

pub use self::delivery_stats::DeliveryStats;
pub use self::notice::{Delivery, Notice};
pub use self::queue::{Losses, Queue};
pub use self::receivers::{Prepared, Receivers, prepare};
pub use self::stdout::Printer;
