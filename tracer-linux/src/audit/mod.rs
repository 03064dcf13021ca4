//! Describes this host for `check`. The rules that judge the description are in the core.

mod gather;
mod links;
mod ports;
mod volumes;
mod window;

pub use gather::{Scope, gather};
