//! NICs: their pause counters through ethtool, their PFC settings through dcbnl, and which paths they carry.

pub mod connections;
pub mod dcb;
pub mod ethtool;
pub mod identity;
pub mod port;
pub mod quarantine;
pub mod route;
pub mod settings;
pub mod stack;
mod topology;
pub mod traffic;
pub mod users;
