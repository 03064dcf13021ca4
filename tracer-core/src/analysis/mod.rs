//! The figures of a run, and comparisons of two runs. `nvmelag-diagnosis` finds the incidents.

pub mod call_layers;
pub mod compare;
pub mod controllers;
pub mod report;
