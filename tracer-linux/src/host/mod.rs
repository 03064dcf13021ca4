//! What sysfs, procfs and netlink say about this host's disks, paths and counters.

mod connections;
pub mod controllers;
mod counters;
pub mod disks;
pub mod drives;
pub mod exports;
pub mod failed_paths;
pub mod fibre_channel;
pub mod file_systems;
pub mod hardware_id;
pub mod jobs;
mod kernel_log;
pub mod links;
pub mod log_service;
mod marking;
mod mounts;
pub mod neighbours;
pub mod net;
pub mod pcie;
mod pressure;
pub mod rdma;
pub mod sampler;
pub mod select;
pub mod smart;
mod sockets;
pub mod stack;
pub mod sysfs;
mod tcp_waits;
pub mod tenants;
mod udev;
pub mod volumes;
mod workers;

/// The host name.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The release, as `uname -r` prints it.
pub fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// The random id that the kernel has drawn for this boot.
pub fn boot_id() -> Option<String> {
    sysfs::text("/proc/sys/kernel/random/boot_id")
}
