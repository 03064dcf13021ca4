//! Results as people see them. Views only format: they decide nothing and read nothing.

pub mod boot_unit;
mod calls;
pub mod check;
pub mod compare;
pub mod document;
pub mod fleet;
pub mod hlog;
mod html;
pub mod incident;
pub mod incident_list;
pub mod joint;
mod layers;
pub mod names;
mod overview;
pub mod page;
pub mod pfc;
pub mod report;
pub mod severity;
pub mod status;
mod subsystems;
pub mod sweep;
mod table;
#[cfg(test)]
pub mod testing;
mod text;
pub mod top;
mod verdict;
pub mod words;
