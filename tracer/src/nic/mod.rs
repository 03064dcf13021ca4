//! NICs: their pause counters through ethtool, and their PFC settings through dcbnl.

pub mod dcb;
pub mod dialect;
pub mod ethtool;
mod pace;
mod poller;
mod port;
pub mod saved;
pub mod settings;
pub mod traffic;
mod watch;

pub use poller::chosen_ports;
pub use watch::{Purpose, Watch};
