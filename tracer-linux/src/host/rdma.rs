//! RDMA ports, and their counters under each driver's names.

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use super::sysfs;
use crate::nic::stack::Stack;
use nvmelag_core::model::Counter;

/// The files in `hw_counters` that add up to each counter: those of mlx5, bnxt_re, irdma, hns, mlx4
/// and soft-RoCE, in that order.
const COUNTERS: [(Counter, &[&str]); 7] = [
    (Counter::CnpSent, &["np_cnp_sent", "tx_cnp_pkts", "cnpSent", "tx_cnp_pkt"]),
    (
        Counter::CnpReceived,
        &["rp_cnp_handled", "rp_cnp_ignored", "rx_cnp_pkts", "cnpHandled", "cnpIgnored", "rx_cnp_pkt"],
    ),
    (Counter::EcnMarked, &["np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd", "ecn_doorbell"]),
    (Counter::OutOfBuffer, &["out_of_buffer", "rx_out_of_buffer", "rq_num_rnr", "send_rnr_err"]),
    (Counter::ReceiverNotReady, &["rnr_nak_retry_err", "rnr_naks_rcvd", "sq_num_rnr", "rcvd_rnr_err"]),
    (
        Counter::SequenceErrors,
        &[
            "out_of_sequence",
            "packet_seq_err",
            "implied_nak_seq_err",
            "duplicate_request",
            "oos_drop_count",
            "seq_err_naks_rcvd",
            "dup_req",
            "rq_num_oos",
            "sq_num_oos",
            "rq_num_dup",
            "out_of_seq_request",
            "rcvd_seq_err",
        ],
    ),
    (
        Counter::Retransmits,
        &[
            "local_ack_timeout_err",
            "roce_adp_retrans",
            "req_transport_retries_exceeded",
            "to_retransmits",
            "max_retry_exceeded",
            "sq_num_to",
            "sq_num_tree",
            "completer_retry_err",
            "retry_exceeded_err",
        ],
    ),
];

/// A port's first GIDs are its default ones, of each version of RoCE that it has.
const GIDS_READ: usize = 8;

/// Where sysfs lists the RDMA devices.
pub const CLASS: &str = "/sys/class/infiniband";

/// One port of an RDMA device.
#[derive(PartialEq)]
pub struct SysfsPort {
    pub device: String,
    pub number: String,
    pub folder: PathBuf,
}

/// The ports of all devices in `class`.
pub fn ports(class: &Path) -> Vec<SysfsPort> {
    let mut ports = Vec::new();
    for device in sysfs::list(class) {
        let folder = class.join(&device).join("ports");
        let port = |number| SysfsPort { device: device.clone(), folder: folder.join(&number), number };
        ports.extend(sysfs::list(&folder).into_iter().map(port));
    }
    ports
}

/// The interface to which RDMA has bound one of this host's addresses. It reads every port's whole table.
pub fn interface_with(address: IpAddr) -> Option<String> {
    let wanted = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    ports(Path::new(CLASS)).iter().find_map(|port| {
        let gids = port.folder.join("gids");
        let is_it = |index: &String| sysfs::parse::<Ipv6Addr>(gids.join(index)) == Some(wanted);
        let index = sysfs::list(&gids).into_iter().find(is_it)?;
        sysfs::text(port.folder.join("gid_attrs/ndevs").join(index))
    })
}

/// The RDMA port that a path on `interface` uses: that interface's own, or the nearest under it. A VF has its own.
pub fn port_under(interface: &str) -> Option<SysfsPort> {
    let stack = Stack::of_this_host();
    let mut ports = ports(Path::new(CLASS));
    let interfaces: Vec<Option<String>> = ports.iter().map(SysfsPort::interface).collect();
    let layers = stack.layers(interface);
    let place = layers
        .iter()
        .filter(|name| !stack.is_standby(name))
        .find_map(|name| interfaces.iter().position(|own| own.as_ref() == Some(name)))?;
    Some(ports.swap_remove(place))
}

/// Whether an RDMA path on `interface` is on iWARP or, if its port is unknown, could be. There a send ends when TCP
/// has taken it, which says nothing about the wire.
pub fn may_be_iwarp(interface: Option<&str>) -> bool {
    let own = interface.and_then(port_under);
    own.map_or_else(|| ports(Path::new(CLASS)).iter().any(SysfsPort::is_iwarp), |port| port.is_iwarp())
}

impl SysfsPort {
    /// As in `mlx5_0/1`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.number)
    }

    /// The interface of the port's default GID. InfiniBand has none.
    pub fn interface(&self) -> Option<String> {
        sysfs::text(self.folder.join("gid_attrs/ndevs/0"))
    }

    /// An iWARP NIC calls itself an RNIC.
    pub fn is_iwarp(&self) -> bool {
        sysfs::text(self.folder.join("../../node_type")).is_some_and(|kind| kind.ends_with(" RNIC"))
    }

    /// RoCE is InfiniBand's kind of node, a channel adapter, on Ethernet.
    pub fn is_roce(&self) -> bool {
        sysfs::text(self.folder.join("../../node_type")).is_some_and(|kind| kind.ends_with(" CA"))
            && sysfs::text(self.folder.join("link_layer")).as_deref() == Some("Ethernet")
    }

    /// Whether it offers RoCE v2, if its first addresses can be read.
    pub fn has_roce_v2(&self) -> Option<bool> {
        let kind_of = |index| sysfs::text(self.folder.join(format!("gid_attrs/types/{index}")));
        let kinds: Vec<String> = (0..GIDS_READ).filter_map(kind_of).collect();
        (!kinds.is_empty()).then(|| kinds.iter().any(|kind| kind.ends_with("v2")))
    }

    /// One of rdma_cm's defaults. They can be read only once someone has made the device's folder.
    fn default(&self, name: &str) -> Option<String> {
        sysfs::text(format!("/sys/kernel/config/rdma_cm/{}/ports/{}/{name}", self.device, self.number))
    }

    /// Whether rdma_cm chooses RoCE v2.
    pub fn prefers_roce_v2(&self) -> Option<bool> {
        self.default("default_roce_mode").map(|mode| mode.ends_with("v2"))
    }

    /// Whether its connections have an IP header, and so a ToS. The kernel chooses v2 where it can.
    pub fn connects_with_roce_v2(&self) -> bool {
        self.has_roce_v2() == Some(true) && self.prefers_roce_v2() != Some(false)
    }

    /// The ToS of a connection that asks for none.
    pub fn default_tos(&self) -> Option<u8> {
        self.default("default_roce_tos")?.parse().ok()
    }

    /// What Mellanox's own driver has been told to force on connections.
    fn traffic_classes(&self) -> String {
        sysfs::text(format!("{CLASS}/{}/tc/{}/traffic_class", self.device, self.number)).unwrap_or_default()
    }

    /// The ToS that every connection gets, whatever it asks for.
    pub fn forced_tos(&self) -> Option<u8> {
        self.traffic_classes().lines().find_map(|line| line.strip_prefix("Global tclass=")?.parse().ok())
    }

    /// Whether some addresses are forced to a ToS of their own.
    pub fn has_traffic_class_rules(&self) -> bool {
        self.traffic_classes().lines().any(|line| !line.starts_with("Global tclass="))
    }

    /// Each counter file that holds a number, with what it counts.
    pub fn counters(&self) -> Vec<(Counter, &'static str, u64)> {
        let folder = self.folder.join("hw_counters");
        let present = sysfs::list(&folder);
        let mut totals = Vec::new();
        for (counter, files) in COUNTERS {
            for &file in files {
                if present.iter().any(|name| name == file)
                    && let Some(total) = sysfs::parse(folder.join(file))
                {
                    totals.push((counter, file, total));
                }
            }
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn iwarp_and_infiniband_are_not_roce() {
        let class = crate::nic::stack::synthetic_sysfs(
            "e810/node_type 1: CA
             e810/ports/1/link_layer Ethernet
             ib/node_type 1: CA
             ib/ports/1/link_layer InfiniBand
             x722/node_type 4: RNIC
             x722/ports/1/link_layer Ethernet",
        );
        assert_eq!(
            ports(class.path()).iter().map(SysfsPort::is_roce).collect::<Vec<_>>(),
            [true, false, false]
        );
    }

    #[test]
    fn a_bad_file_or_another_vendor_costs_only_itself() {
        let class = tempfile::tempdir().unwrap();
        for (device, file, value) in [
            ("irdma0", "cnpSent", "N/A (no PMA)\n"),
            ("irdma0", "RxECNMrkd", "4\n"),
            ("mlx5_0", "np_cnp_sent", "7\n"),
            ("mlx5_0", "lifespan", "10\n"),
            ("mlx5_0", "packet_seq_err", ""),
        ] {
            let folder = class.path().join(device).join("ports/1/hw_counters");
            fs::create_dir_all(folder.join("out_of_buffer")).unwrap();
            fs::write(folder.join(file), value).unwrap();
        }
        let read: Vec<_> = ports(class.path()).iter().map(|port| (port.name(), port.counters())).collect();
        assert_eq!(
            read,
            [
                ("irdma0/1".into(), vec![(Counter::EcnMarked, "RxECNMrkd", 4)]),
                ("mlx5_0/1".into(), vec![(Counter::CnpSent, "np_cnp_sent", 7)])
            ]
        );
    }
}
