//! SPDK targets on this host: their processes and sockets from the kernel, and their figures from their JSON-RPC.

mod exports;
mod histograms;
mod process;
mod reader;
mod rpc;
mod socket;

use nvmelag_core::status::UntracedDrive;

pub use self::process::{Process, Processes};
pub use self::reader::{Reader, Reading, Request};
pub use self::socket::Socket;
use crate::host::sysfs;

const USER_SPACE_DRIVERS: [&str; 3] = ["vfio-pci", "uio_pci_generic", "igb_uio"];
const NVME_CLASS: &str = "0x010802";

/// The NVMe drives that SPDK or a virtual machine has taken from the kernel.
pub fn untraced_drives() -> Vec<UntracedDrive> {
    let bound = |driver: &'static str| {
        let folder = format!("/sys/bus/pci/drivers/{driver}");
        let addresses = sysfs::list(&folder).into_iter();
        let is_nvme = move |address: &String| {
            sysfs::text(format!("{folder}/{address}/class")).as_deref() == Some(NVME_CLASS)
        };
        addresses.filter(is_nvme).map(move |address| UntracedDrive { address, driver: driver.into() })
    };
    USER_SPACE_DRIVERS.into_iter().flat_map(bound).collect()
}
