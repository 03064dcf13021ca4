//! The eBPF programs of nvmelag. `cargo xtask ebpf` builds them; for the host this crate is empty.
//!
//! Nothing here may be able to panic, and every index passes through [`bpf::masked`]: the verifier
//! refuses the program otherwise.
//!
//! The verifier walks a private function anew for each state that reaches it, and an exported one only once.
//! So what has many branches is exported. Such a function takes numbers and pointers that may be null, and
//! must return a number.
#![cfg_attr(
    target_arch = "bpf",
    no_std,
    no_main,
    feature(asm_experimental_arch, core_intrinsics, stmt_expr_attributes)
)]
#![allow(internal_features, reason = "this target has atomic operations only as intrinsics")]
#![allow(clippy::inline_always, reason = "a call hides from the verifier what it knows of a pointer")]
#![allow(clippy::needless_pass_by_value, reason = "aya's macros fix the signatures")]

#[cfg(target_arch = "bpf")]
mod block;
#[cfg(target_arch = "bpf")]
mod bpf;
#[cfg(target_arch = "bpf")]
mod busy;
#[cfg(target_arch = "bpf")]
mod call_rows;
#[cfg(target_arch = "bpf")]
mod calls;
#[cfg(target_arch = "bpf")]
mod cells;
#[cfg(target_arch = "bpf")]
mod ended;
#[cfg(target_arch = "bpf")]
mod inflight;
#[cfg(target_arch = "bpf")]
mod kernel;
#[cfg(target_arch = "bpf")]
mod nvme;
#[cfg(target_arch = "bpf")]
mod owner;
#[cfg(target_arch = "bpf")]
mod plain;
#[cfg(target_arch = "bpf")]
mod rdma;
#[cfg(target_arch = "bpf")]
mod record;
#[cfg(target_arch = "bpf")]
mod request;
#[cfg(target_arch = "bpf")]
mod sampling;
#[cfg(target_arch = "bpf")]
mod settings;
#[cfg(target_arch = "bpf")]
mod tags;
#[cfg(target_arch = "bpf")]
mod target;
#[cfg(target_arch = "bpf")]
mod tenant;
#[cfg(target_arch = "bpf")]
mod trouble;
#[cfg(target_arch = "bpf")]
mod wait;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
