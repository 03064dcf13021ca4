//! What a host measures as a target: its initiators, its namespaces, and commands that are stuck.

use nvmelag_tests::{
    Background, Daemon, Signal, Tracer, Value, fio, items, json, number, run, sh, wait_for, wait_until,
};

use crate::Lab;
use crate::sampling::ClosedGate;

/// `add_namespace NQN NSID DEVICE`
const ADD_NAMESPACE: &str = "add_namespace() {
    local n=$NVMET/subsystems/$1/namespaces/$2
    mkdir $n; echo -n $3 >$n/device_path; echo 1 >$n/enable
}";

/// Options for `nvme connect` that make it the host called `name`.
fn as_host(name: &str, number: u32) -> String {
    format!(
        "-q nqn.2026-01.test:{name} -I 00000000-0000-4000-8000-0000000001{number:02} --keep-alive-tmo=600 -i 1"
    )
}

#[track_caller]
fn controller_of<'a>(report: &'a Value, name: &str) -> &'a Value {
    let hostnqn = format!("nqn.2026-01.test:{name}");
    let found: Vec<_> =
        items(&report["targets"]).iter().filter(|target| target["hostnqn"] == hostnqn).collect();
    assert_eq!(found.len(), 1, "{name} in {:#}", report["targets"]);
    found[0]
}

/// Some fields of an object, as a list.
fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|&key| object[key].clone()).collect()
}

#[test]
fn initiators_and_namespaces_are_named_and_counted_as_fio_counts_them() {
    let _lab = Lab::with(&format!(
        "{ADD_NAMESPACE}
         unload nvmet_tcp nvmet_rdma
         wire 1; wire 2; soft_roce host2 target2; modprobe dm-mod
         a=$(null_disk a 20000000); b=$(null_disk b 0); c=$(null_disk c 0)
         printf '0 8192 linear %s 0\\n8192 8192 linear %s 0\\n' $b $c | dmsetup --noudevsync create both
         ln -sf /dev/dm-0 /run/volume; truncate -s 8M /run/image
         target t $a; add_namespace t 2 /run/volume; target file /run/image; target local $b"
    ));
    // The transports load only now, after the target's probes.
    let mut tracer = Tracer::start("");
    let first = sh(format!("connect tcp 1 t {}", as_host("first", 1)));
    let second_namespace = sh("wait_for disk_of t 2");
    let cntlid = || sh("for c in /sys/class/nvme/*; do [[ $(<$c/subsysnqn) != t ]] || cat $c/cntlid; done");
    let first_cntlid = cntlid();
    // The kernel reads a new disk's partition table, so only writes are fio's alone.
    let small = fio(&first, "--rw=randwrite --number_ios=20");
    let large = fio(&second_namespace, "--rw=write --bs=64k --number_ios=30");
    tracer.wait_for_intervals(1);
    sh("nvme disconnect -n t");
    // The target frees the number a little after the initiator has left.
    let next = wait_for("the number to be given out again", || {
        let disk = sh(format!(
            "nvme connect -t tcp -w 10.0.1.1 -a 10.0.1.2 -s 4420 -n t {} >&2; wait_for disk_of t",
            as_host("next", 2)
        ));
        let is_reused = cntlid() == first_cntlid;
        if !is_reused {
            sh("nvme disconnect -n t");
        }
        is_reused.then_some(disk)
    });
    fio(&next, "--rw=randwrite --number_ios=7");
    let over_rdma = sh(format!("connect rdma 2 file {}", as_host("roce", 3)));
    fio(&over_rdma, "--rw=write --bs=32k --number_ios=9");
    // Debian's 6.1 has no loop transport.
    let has_loop = run("modprobe nvme-loop").code == Some(0);
    if has_loop {
        let looped = sh(format!(
            "p=$NVMET/ports/9; mkdir $p; echo loop >$p/addr_trtype; ln -s $NVMET/subsystems/local $p/subsystems/
             nvme connect -t loop -n local {} >&2; wait_for disk_of local",
            as_host("self", 4)
        ));
        fio(&looped, "--rw=randwrite --number_ios=5");
    }
    let report = tracer.stop();

    let ends = ["nqn", "transport", "host_address", "address", "interface", "ports"];
    let backing = ["nsid", "backing_device", "backing_disks"];
    let first = controller_of(&report, "first");
    assert_eq!(pick(first, &ends), json!(["t", "tcp", "10.0.1.1", "10.0.1.2:4420", "target1", ["target1"]]));
    let namespaces = items(&first["namespaces"]);
    assert_eq!(pick(&namespaces[0], &backing), json!([1, "/dev/a", ["a"]]));
    assert_eq!(pick(&namespaces[1], &backing), json!([2, "/run/volume", ["b", "c"]]));
    for (namespace, witness) in namespaces.iter().zip([&small, &large]) {
        let (writes, witness) = (&namespace["ops"]["write"], &witness["write"]);
        assert_eq!(pick(writes, &["count", "bytes"]), pick(witness, &["total_ios", "io_bytes"]));
        assert!(number(&writes["total"]["mean_ns"]) <= number(&witness["lat_ns"]["mean"]), "{writes:#}");
    }
    assert!(number(&namespaces[0]["ops"]["write"]["total"]["mean_ns"]) >= 20e6, "{first:#}");
    assert_eq!(number(&first["count"]), namespaces.iter().map(|each| number(&each["count"])).sum::<f64>());

    let writes_of = |target: &Value| target["namespaces"][0]["ops"]["write"]["count"].as_u64().unwrap_or(0);
    let is_successor = |target: &&Value| {
        target["controller"] == first["controller"] && target["hostnqn"] != first["hostnqn"]
    };
    assert_eq!(items(&report["targets"]).iter().filter(is_successor).map(writes_of).collect::<Vec<_>>(), [7]);

    let roce = controller_of(&report, "roce");
    assert_eq!(
        pick(roce, &ends),
        json!(["file", "rdma", "10.0.2.1", "10.0.2.2:4420", "target2", ["target2"]])
    );
    assert_eq!(pick(&roce["namespaces"][0], &backing), json!([1, "/run/image", []]));
    assert_eq!(writes_of(roce), 9);
    if has_loop {
        let looped = controller_of(&report, "self");
        assert_eq!(pick(looped, &ends), json!(["local", "loop", null, null, null, []]));
        assert_eq!(writes_of(looped), 5);
    }
    sh("rm /run/volume /run/image");
}

/// Of a daemon that traces no initiator's disk, as on a host that only exports storage.
fn only_a_hung_disk_is_a_stall_of_the_target(transport: &str) {
    let lab = Lab::with(&format!(
        "modprobe dm-mod; dmsetup --noudevsync create gate --table \"0 2097152 linear $(null_disk a 0) 0\"
         wire 1; soft_roce host1 target1; target t /dev/dm-0; connect {transport} 1 t -c 1 {}
         echo 600000 | tee /sys/block/nvme*c*n1/queue/io_timeout >/dev/null",
        as_host("db", 1)
    ));
    let mut daemon = Daemon::start("trace = { exclude = ['nvme*'], stall = '2s' }");
    let recorded = |daemon: &Daemon| number(&daemon.ask("status --json").json()["recorded_seconds"]);
    let outlast_the_limit_since = |daemon: &Daemon, before: f64| {
        wait_until("intervals", || recorded(daemon) >= before + 3.0);
    };

    // The target asks for a write's data in vain, and then drops the write with its connection.
    sh("hold target1");
    let before = recorded(&daemon);
    let mut write =
        Background::start(format!("dd if=/dev/zero of={} oflag=direct bs=64k count=1", lab.disks[0]));
    // This one is to find the write in the target's queue.
    let mut late = Tracer::start("");
    late.wait_for_intervals(2);
    outlast_the_limit_since(&daemon, before);
    assert!(!late.process.stop(Signal::INT).stderr.contains("stalled at this target"));
    sh("drop_path 1 t; release target1; ln -s $NVMET/subsystems/t $NVMET/ports/1/subsystems/");
    write.wait();
    outlast_the_limit_since(&daemon, recorded(&daemon));
    assert_eq!(daemon.count("io_stalled"), 0, "{:?}", daemon.events());

    let mut gate = ClosedGate::with_a_read_of(&lab.disks[0]);
    let stalled = daemon.next_of("io_stalled", "t");
    let status = daemon.ask("status --json");
    let message = "a read command from nqn.2026-01.test:db at 10.0.1.1 for namespace 1 on /dev/dm-0 (a)";
    // One that starts now has never seen the command, and no disk holds it.
    let late = Tracer::start("");
    late.process.wait_for_log(message);
    let witnessed = number(&gate.open()["read"]["lat_ns"]["max"]);
    assert!(stalled["message"].to_string().contains(message), "{stalled}");
    let active = &status.exits(1).json()["active"];
    assert!(items(active).iter().any(|event| event["id"] == stalled["id"]), "{active:#}");
    let resumed = daemon.end_of("io_resumed", &stalled);
    late.process.wait_for_log("I/O on t has resumed");
    assert_eq!(resumed["reason"], "recovered", "{resumed}");
    let report = daemon.ask("report --json").json();
    let ages = items(&report["targets"]).iter().filter_map(|target| target["oldest_inflight_ns"].as_f64());
    let oldest = ages.fold(0.0, f64::max);
    assert!((2e9..=witnessed).contains(&oldest), "fio waited {witnessed} ns: {:#}", report["targets"]);
}

#[test]
fn over_tcp_a_hung_disk_is_a_stall_of_the_target_and_a_silent_initiator_is_none() {
    only_a_hung_disk_is_a_stall_of_the_target("tcp");
}

#[test]
fn over_rdma_a_hung_disk_is_a_stall_of_the_target_and_a_silent_initiator_is_none() {
    only_a_hung_disk_is_a_stall_of_the_target("rdma");
}
