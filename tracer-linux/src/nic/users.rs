//! The processes and jobs that have RDMA queue pairs on each port.

use std::collections::BTreeMap;
use std::path::Path;

use nvmelag_core::model::{Cgroup, Egress, PodNames, PortUser, Priority, Tenant};
use nvmelag_core::order::IntoOrdered;

use super::{connections, dcb};
use crate::host::tenants::LOG_FOLDERS;
use crate::host::{net, rdma, sysfs};
use crate::spdk::Process;

/// The priority that the NIC forces on all connections, and that of rdma_cm's default.
fn priorities(rdma: &rdma::SysfsPort, port: &str) -> [Option<Priority>; 2] {
    // Under a VLAN's map alone, the priority depends on the VLAN that each connection uses.
    let settings =
        dcb::get(port).ok().filter(|dcb| !dcb.dscp_map.is_empty() && !rdma.has_traffic_class_rules());
    let Some(egress) = settings.map(|dcb| Egress { dscp_map: dcb.dscp_map, vlan_map: None }) else {
        return [None; 2];
    };
    let forced = rdma.forced_tos();
    let default = rdma.default_tos().filter(|_| forced.is_none() && rdma.connects_with_roce_v2());
    [forced, default].map(|tos| egress.priority(tos?, None))
}

fn describe(pid: u32, pods: &mut Option<PodNames>) -> PortUser {
    let cgroups = sysfs::text(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    // A container sees the cgroups beside its own as paths that begin with `/..`.
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
    let cgroup = path.map(|path| Cgroup::new(&path.replace("/..", "")));
    if path.is_some_and(|path| path.contains("pod")) && pods.is_none() {
        let [folders, links] = LOG_FOLDERS.map(sysfs::list);
        pods.insert(PodNames::default()).learn(&folders, &links);
    }
    let tenant =
        cgroup.as_ref().and_then(|cgroup| Tenant::of(cgroup, pods.as_ref().unwrap_or(&PodNames::default())));
    PortUser {
        pid,
        comm: sysfs::text(format!("/proc/{pid}/comm")),
        cgroup,
        name: tenant.map(|tenant| tenant.name),
        is_storage: Process(pid).is_spdk(),
        ..PortUser::default()
    }
}

/// For each of `ports` that has RDMA. It may wait for a NIC's firmware.
pub fn of(ports: &[String]) -> BTreeMap<String, Vec<PortUser>> {
    let mut carried = Vec::new();
    for rdma in rdma::ports(Path::new(rdma::CLASS)) {
        let below = rdma.interface().map(|interface| net::ports_under(&interface)).unwrap_or_default();
        for port in below.into_iter().filter(|port| ports.contains(port)) {
            carried.push((rdma.name(), priorities(&rdma, &port), port));
        }
    }
    let queue_pairs = if carried.is_empty() { Vec::new() } else { connections::queue_pairs() };
    let (mut users, mut pods) = (BTreeMap::<String, BTreeMap<u32, PortUser>>::new(), None);
    for (name, [priority, default], port) in carried {
        let own = users.entry(port).or_default();
        for pair in queue_pairs.iter().filter(|pair| pair.port == name) {
            let new = || PortUser { priority, default_priority: default, ..describe(pair.pid, &mut pods) };
            let user = own.entry(pair.pid).or_insert_with(new);
            user.queue_pairs += 1;
            user.priority.take_if(|own| Some(*own) != priority);
            user.default_priority.take_if(|own| !pair.is_managed || Some(*own) != default);
        }
    }
    users.into_iter().map(|(port, users)| (port, users.into_values().collect())).into_map()
}
