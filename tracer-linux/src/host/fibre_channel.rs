//! Fibre Channel ports: which one a disk uses, and the errors of its link.

use std::path::Path;

use super::sysfs;
use nvmelag_core::model::{Counter, Device, Tally, Transport};
use nvmelag_core::order::IntoOrdered;

pub const CLASS: &str = "/sys/class/fc_host";

const FILES: [(Counter, &str); 3] = [
    (Counter::CrcErrors, "invalid_crc_count"),
    (Counter::SymbolErrors, "invalid_tx_word_count"),
    (Counter::LinkDowns, "link_failure_count"),
];

/// The port of an NVMe path or a SCSI disk, such as `host3`. `disk` is its folder in sysfs.
pub fn host_of(class: &Path, device: &Device, disk: &Path) -> Option<String> {
    if device.transport == Transport::Fc {
        let (_, name) = device.address_part("host_traddr")?.split_once(":pn-")?;
        let is_own = |host: &String| {
            sysfs::text(class.join(host).join("port_name")).is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        return sysfs::list(class).into_iter().find(is_own);
    }
    // A SCSI device is named by its host, channel, target and LUN.
    let scsi = device.name.starts_with("sd").then(|| sysfs::link_name(disk.join("device")))??;
    Some(format!("host{}", scsi.split_once(':')?.0)).filter(|host| class.join(host).exists())
}

/// The totals of a port. Each read asks the adapter's firmware, and may wait for it.
pub fn errors(host: &Path) -> Tally<Counter> {
    let total = |(counter, file): (Counter, &str)| {
        let text = sysfs::text(host.join("statistics").join(file))?;
        let total = u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()?;
        // A driver sets all bits of a counter that it lacks.
        (total != u64::MAX && total != u64::from(u32::MAX)).then_some((counter, total))
    };
    FILES.into_iter().filter_map(total).into_map()
}

/// On a synthetic sysfs.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_finds_its_port_and_a_counter_that_the_driver_lacks_is_absent() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let files = [
            ("host2/port_name", "0x100000109b000002"),
            ("host3/port_name", "0x100000109b000003"),
            ("host3/statistics/invalid_crc_count", "0x1f"),
            ("host3/statistics/invalid_tx_word_count", "0xffffffffffffffff"),
        ];
        sysfs::write_all(root, &files);
        let address =
            Some("traddr=nn-0x1:pn-0x2,host_traddr=nn-0x200000109b000003:pn-0x100000109B000003".into());
        let path = Device { transport: Transport::Fc, address, ..Device::named("nvme0c0n1") };
        assert_eq!(host_of(root, &path, root).as_deref(), Some("host3"));
        std::os::unix::fs::symlink("../../2:0:1:7", root.join("device")).unwrap();
        assert_eq!(host_of(root, &Device::named("sdb"), root).as_deref(), Some("host2"));
        assert_eq!(host_of(&root.join("none"), &Device::named("sdb"), root), None);
        assert_eq!(errors(&root.join("host3")), [(Counter::CrcErrors, 31)].into());
    }
}
