//! Results as people see them. Views only format: they decide nothing and read nothing.

pub mod page;
pub mod pfc;
pub mod report;
