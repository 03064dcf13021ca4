//! NICs: their pause counters through ethtool, and their PFC settings through dcbnl.

pub mod dcb;
pub mod dialect;
pub mod ethtool;
mod pace;
mod port;
pub mod saved;
pub mod settings;
mod watch;

pub use watch::{Purpose, Watch, chosen_ports};
