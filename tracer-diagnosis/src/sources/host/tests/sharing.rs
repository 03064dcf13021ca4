//! Synthetic runs of what shares a disk or a port: paths, tenants and switches.

use super::*;
use nvmelag_core::model::{Cgroup, Merge, Neighbour, TenantActivity, Usage};

/// dm-0 with two members that each take half of its requests. `bad` changes a second of the fault.
fn dm_multipath(bad: impl Fn(&mut [DeviceActivity; 3])) -> Analysis {
    let member = |number: u32| Device {
        namespace: format!("path{number}"),
        controller: Some(format!("nvme{number}")),
        address: Some(format!("traddr=10.0.{number}.2")),
        ports: vec![format!("eth{number}")],
        member_of: Some("dm-0".into()),
        ..path(&format!("path{number}"), Transport::Tcp)
    };
    let devices = [Device::named("dm-0"), member(1), member(2)];
    let intervals = (0..20).map(|second| {
        let mut all = devices.each_ref().map(|device| disk(&mut interval(second, device, normal())).clone());
        if BAD_SECONDS.contains(&second) {
            bad(&mut all);
        }
        let mut both = all[1].ops.clone();
        both.merge_from(&all[2].ops);
        all[0].ops = both;
        let mut interval = interval(second, &devices[0], Latency::default());
        interval.activity.devices = (1..).map(DiskId).zip(all).collect();
        interval
    });
    analyse(Setup::default(), intervals)
}

#[test]
fn a_dm_multipath_device_and_its_members_are_one_incident() {
    let told = |analysis: Analysis| {
        let conclusion = analysis.conclusion();
        assert_eq!(conclusion.not_judged, [""; 0]);
        conclusion.incidents.into_iter().map(|each| (each.cause(), each.culprit.unwrap())).collect::<Vec<_>>()
    };
    let first = Culprit::new(CulpritKind::Path, "path1", Some(HostId(0)));
    let slow = dm_multipath(|all| all[1].ops = [(Op::Read, slow_in(2))].into());
    assert_eq!(told(slow), [(Cause::Fabric, first.clone())]);
    let failing = dm_multipath(|all| {
        all[0].counts.insert(IoCount::Retries, 5);
        all[1].counts.insert(IoCount::Failovers, 5);
    });
    assert_eq!(told(failing), [(Cause::PathFailover, first)]);
}

#[test]
fn the_switch_port_is_named_only_where_the_wire_may_be_to_blame() {
    let neighbour = Neighbour { switch: "leaf1".into(), port: "Ethernet12".into() };
    let named = |stage| {
        let setup = Setup { neighbours: [("eth0".into(), neighbour.clone())].into(), ..Setup::default() };
        let latency = |second| if BAD_SECONDS.contains(&second) { slow_in(stage) } else { normal() };
        let intervals =
            (0..20).map(|second| interval(second, &path("disk", Transport::Tcp), latency(second)));
        let evidence = Evidence::SwitchPort { port: "eth0".into(), neighbour: neighbour.clone() };
        analyse(setup, intervals).incidents()[0].evidence.contains(&evidence)
    };
    assert_eq!([named(2), named(0)], [true, false]);
}

/// 500 tenants that read alike. In the bad seconds all are slow, and `writer` begins to write.
fn crowd(writer: Option<&Cgroup>) -> Incident {
    let tenant = |op, latency: Latency| {
        let usage = Usage { bytes: latency.bytes, total: latency.total, ..Usage::default() };
        TenantActivity { ops: [(op, usage)].into(), ..TenantActivity::default() }
    };
    let slow = [3, 1, 3000, 2];
    let mut found = run(Transport::Pcie, &requests(&[(2000, slow)]), |interval, is_bad| {
        let disk = disk(interval);
        let each = tenant(Op::Read, requests(&[(4, if is_bad { slow } else { NORMAL })]));
        disk.tenants.0 = (0..500).map(|job| (Cgroup::new(&format!("/jobs/{job}")), each.clone())).collect();
        if let Some(writer) = writer.filter(|_| is_bad).cloned() {
            let writes = Latency { bytes: 1000 << 20, ..requests(&[(1000, slow)]) };
            disk.ops.insert(Op::Write, writes.clone());
            disk.tenants.0.insert(writer, tenant(Op::Write, writes));
        }
    });
    assert_eq!(found.len(), 1);
    found.remove(0)
}

#[test]
fn among_500_like_tenants_only_a_newcomer_with_a_name_is_blamed() {
    let told = |writer: Option<Cgroup>| {
        let incident = crowd(writer.as_ref());
        let is_sufferer = |evidence: &&Evidence| matches!(evidence, Evidence::AffectedUser { .. });
        assert_eq!(incident.affected[0].evidence.iter().filter(is_sufferer).count(), 5);
        (incident.cause(), incident.culprit.unwrap())
    };
    let the_disk = Culprit::new(CulpritKind::Device, "disk", Some(HostId(0)));
    assert_eq!(
        told(Some(Cgroup::new("/save"))),
        (Cause::Interference, Culprit::new(CulpritKind::Tenant, "/save", Some(HostId(0))))
    );
    assert_eq!(told(Some(Cgroup::other())), (Cause::Interference, the_disk.clone()));
    assert_eq!(told(None), (Cause::LocalDevice, the_disk));
}
