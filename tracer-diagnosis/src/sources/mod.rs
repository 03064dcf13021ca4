//! Where findings come from. Each source supplies a topology, findings and storms to [`crate::incident::diagnose`].

pub mod host;
pub mod prometheus;
pub mod recordings;
