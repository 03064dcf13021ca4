//! Which physical port carries a path.

use nvmelag_tests::{Daemon, Value, items, json, run, sh};

use crate::{Lab, NO_TRACE};

/// A lab with the bridge `br0`, which the fixtures do not remove.
struct Bridged(#[expect(dead_code, reason = "it is dropped after the bridge")] Lab);

impl Drop for Bridged {
    fn drop(&mut self) {
        run("set +e; disconnect_all; ip link delete br0");
    }
}

/// `port ID TRANSPORT FAMILY ADDRESS` makes a listener, and `join NQN ID ARGUMENTS` connects to a new disk on it.
const HELPERS: &str = r#"
join() {
    target "$1" "$(null_disk "$1" 0)"; ln -s "$NVMET/subsystems/$1" "$NVMET/ports/$2/subsystems/"
    nvme connect -n "$1" -s 4420 -k 600 -i 1 "${@:3}" >&2; wait_for disk_of "$1"
}
port() {
    modprobe -a "nvmet-$2" "nvme-$2"; mkdir "$NVMET/ports/$1"; cd "$NVMET/ports/$1"
    echo "$2" >addr_trtype; echo "$3" >addr_adrfam; echo "$4" >addr_traddr; echo 4420 >addr_trsvcid; cd /
}
"#;

/// By NQN: the interface and the ports of each fabric path.
fn places() -> Value {
    let audit = run("nvmelag check --json --skip tracing-stages -i lo").json();
    let devices = items(&audit["host"]["paths"]).iter().map(|path| &path["device"]);
    let place = |device: &Value| {
        (device["nqn"].as_str().unwrap().to_owned(), json!([device["interface"], device["ports"]]))
    };
    devices.filter(|device| device["transport"] != "pcie").map(place).collect()
}

/// pfc0 and host2 are in one subnet, and new connections would take host2.
#[test]
fn two_ports_in_one_subnet_are_told_apart_by_source_binding_and_policy() {
    let _lab = Lab::with(&format!(
        "{HELPERS} pfc_nics; wire 1 pfc0 pfc1; wire 2; soft_roce pfc0 pfc1; port 1 rdma ipv4 10.0.1.2; port 2 tcp ipv4 10.0.1.2
         ip rule add pref 10 iif lo from 0.0.0.0/32 to 10.0.1.2 lookup 111
         join unbound 1 -t rdma -a 10.0.1.2
         ip rule del pref 10 iif lo from 0.0.0.0/32 to 10.0.1.2 lookup 111
         ip addr add 10.0.1.3/24 dev host2; ip route add 10.0.1.2 dev host2 src 10.0.1.3 table 121
         ip rule add pref 10 iif lo from 0.0.0.0/32 to 10.0.1.2 lookup 121
         ip rule add pref 10 iif lo from 10.0.1.3 to 10.0.1.2 ipproto tcp dport 4420 lookup 121
         join by-policy 2 -t tcp -a 10.0.1.2 -w 10.0.1.3
         join by-source 2 -t tcp -a 10.0.1.2 -w 10.0.1.1
         ip link property add dev pfc0 altname rail0
         join by-name 2 -t tcp -a 10.0.1.2 -w 10.0.1.1 -f rail0
         join bound 1 -t rdma -a 10.0.1.2 -w 10.0.1.1"
    ));
    assert!(sh("ip route get 10.0.1.2").contains("dev host2"));
    let (first, second) = (json!(["pfc0", ["pfc0"]]), json!(["host2", ["host2"]]));
    assert_eq!(
        places(),
        json!({"unbound": first, "bound": first, "by-name": first, "by-source": first, "by-policy": second})
    );
}

#[test]
fn vlans_macvlans_bonds_bridges_and_ipv6_resolve_to_the_port_that_carries_them() {
    let _lab = Bridged(Lab::with(&format!(
        "{HELPERS} pfc_nics; modprobe -a 8021q macvlan bridge; modprobe bonding max_bonds=0
         ip link add host2 type veth peer name target2; ip link add host3 type veth peer name target3
         ip link add bond1 type bond mode active-backup; ip link add br0 type bridge
         ip link set pfc0 master bond1; ip link set host2 master bond1; ip link set bond1 master br0; ip link set host3 master br0
         ip link add link br0 name br0.5 type vlan id 5; ip link add link pfc1 name pfc1.5 type vlan id 5
         ip link add link br0.5 name mac0 type macvlan
         for i in pfc1 target2 target3 host3 bond1 br0 br0.5 pfc1.5; do ip link set $i up; done
         wire 1 mac0 pfc1.5; port 1 tcp ipv4 10.0.1.2; echo 1 | tee /proc/sys/net/ipv4/conf/{{br0.5,br0}}/arp_ignore >/dev/null
         join stacked 1 -t tcp -a 10.0.1.2 -w 10.0.1.1
         ip addr add fe80::1/64 dev br0 nodad; ip addr add fe80::2/64 dev pfc1 nodad; port 2 tcp ipv6 fe80::2%pfc1
         join link-local 2 -t tcp -a fe80::2%br0"
    )));
    assert_eq!(places(), json!({"stacked": ["mac0", ["pfc0"]], "link-local": ["br0", ["pfc0"]]}));

    // With the standby up, the bond outlives pfc0. The bridge's other member is no way to the target.
    let daemon = Daemon::start(NO_TRACE);
    daemon.ask("quarantine pfc0 3 --dry-run").exits(0);
    sh("ip link set host2 down");
    daemon.ask("quarantine pfc0 3 --dry-run").refuses("last live path");

    sh("ip link set host2 up; wait_for ip link set bond1 type bond active_slave host2");
    assert_eq!(places(), json!({"stacked": ["mac0", ["host2"]], "link-local": ["br0", ["host2"]]}));
    sh("ip link set bond1 type bond active_slave pfc0");
}

#[test]
fn a_port_that_has_a_link_and_could_never_be_read_is_a_problem() {
    const IS_UP: &str = "nvmelag_source_up{source=\"ports\"}";
    let _lab =
        Lab::with("pfc_nics; ip link set pfc0 up; pfc_knob pfc0 read_errno 5; pfc_knob pfc1 read_errno 5");
    let daemon = Daemon::start(NO_TRACE);
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 0.0);
    let problem = &daemon.ask("status --json").json()["sources"]["ports"];
    assert_eq!(problem, "the counters of pfc0 cannot be read: Input/output error (os error 5)");
    sh("pfc_knob pfc0 read_errno 0");
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 1.0);
}
