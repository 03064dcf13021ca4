//! A real SPDK target in another guest, with fio as the witness. `cargo xtask test spdk` builds it.

use jiff::{SignedDuration, Timestamp};
use nvmelag_tests::incidents::{During, named_among_others};
use nvmelag_tests::spdk::{NQN, call};
use nvmelag_tests::{
    Background, Daemon, Fio, Host, Signal, Tracer, Value, items, json, number, run, sh, wait_for_held_reads,
    wait_for_reads,
};

use crate::Lab;

const SOCKET: &str = "/run/spdk.sock";
const USUAL_MICROS: u64 = 10_000;
const SLOW_MICROS: u64 = 350_000;

struct Target {
    host: Host,
    process: Background,
}

impl Target {
    fn start(transport: &str) -> Self {
        let (host, program) = (Host::named("target"), std::env::var("NVMF_TGT").unwrap());
        host.sh(format!("rm -f {SOCKET}"));
        let process = Background::start_on(host, format!("nice {program} -m 2 -s 512 --no-pci -r {SOCKET}"));
        host.sh(format!("wait_for test -S {SOCKET}"));
        let target = Self { host, process };
        let latencies = ["avg_read", "p99_read", "avg_write", "p99_write"]
            .map(|kind| (format!("{kind}_latency"), json!(USUAL_MICROS)));
        let names = [("name", "Delay0"), ("base_bdev_name", "Null0")]
            .map(|(key, name)| (key.to_owned(), json!(name)));
        let address =
            json!({"trtype": transport, "adrfam": "IPv4", "traddr": host.address(), "trsvcid": "4420"});
        for (method, params) in [
            (
                "nvmf_create_transport",
                json!({"trtype": transport, "num_shared_buffers": 256, "max_queue_depth": 32, "no_srq": true}),
            ),
            ("bdev_null_create", json!({"name": "Null0", "num_blocks": 262_144, "block_size": 4096})),
            ("bdev_delay_create", latencies.into_iter().chain(names).collect()),
            ("nvmf_create_subsystem", json!({"nqn": NQN, "allow_any_host": true})),
            ("nvmf_subsystem_add_ns", json!({"nqn": NQN, "namespace": {"bdev_name": "Delay0"}})),
            ("nvmf_subsystem_add_listener", json!({"nqn": NQN, "listen_address": address})),
        ] {
            let answer = target.call(method, &params);
            assert!(answer.contains("\"result\""), "{method}: {answer}");
        }
        target
    }

    fn call(&self, method: &str, params: &Value) -> String {
        self.host.sh(call(SOCKET, method, params))
    }

    fn delay(&self, micros: u64) {
        for kind in ["avg_read", "p99_read"] {
            self.call(
                "bdev_delay_update_latency",
                &json!({"delay_bdev_name": "Delay0", "latency_type": kind, "latency_us": micros}),
            );
        }
    }
}

fn both_ends_name_each_fault(transport: &str, prepare: &str, histograms: bool) {
    let _lab =
        Lab::with(&format!("add_hosts target; join_segment; {prepare}; on target 'join_segment; {prepare}'"));
    let target = Target::start(transport);
    let disk = sh(format!("connect_to target {transport} {NQN} --keep-alive-tmo=120 -i 1"));
    let path = sh(format!("basename $(ls -d /sys/block/nvme*c*n1 2>/dev/null || echo {disk})"));
    let folder = target.host.scratch();
    let config = folder.write("config.toml", format!("spdk.histograms = {histograms}"));
    let mut tracers = [Tracer::start(""), Tracer::start_on(target.host, &format!("--config {config}"))];
    let mut daemon = Daemon::start_on(target.host, "quarantine = { mode = 'on', priorities = [3] }");

    let load = Fio::start(&disk, &path, "");
    let calm = || {
        wait_for_reads(&path, 200);
        tracers[1].wait_for_intervals(8);
    };
    let fault = |begin: &dyn Fn(), wait: &dyn Fn(), mend: &dyn Fn()| {
        calm();
        begin();
        let start = Timestamp::now();
        wait();
        let during = During { start, end: Timestamp::now() };
        mend();
        during
    };
    let (slow_reads, held) = (|| wait_for_reads(&path, 20), SignedDuration::from_secs(6));
    let bdev = fault(&|| target.delay(SLOW_MICROS), &slow_reads, &|| target.delay(USUAL_MICROS));
    let wire = fault(&|| drop(sh("delay pfc0 350ms")), &slow_reads, &|| drop(sh("delay pfc0 0")));
    let signal = |signal| target.process.signal(signal);
    let stop =
        fault(&|| signal(Signal::STOP), &|| wait_for_held_reads(&path, held, held), &|| signal(Signal::CONT));
    calm();
    let witness = load.stop();
    let [_, served] = tracers.each_mut().map(Tracer::stop);
    let count: f64 = items(&served["targets"]).iter().map(|each| number(&each["count"])).sum();
    assert_eq!(count, number(&witness["read"]["total_ios"]));
    assert_eq!(served["targets"][0]["total"]["p99_ns"].is_u64(), histograms, "{:#}", served["targets"]);
    assert!(target.call("bdev_get_histogram", &json!({"name": "Delay0"})).contains("\"error\""));

    let recordings = tracers.each_ref().map(Tracer::recording).join(" ");
    println!("{}", run(format!("nvmelag report {recordings}")).stdout);
    let joint = run(format!("nvmelag report --json {recordings}")).exits(0).json();
    for during in [bdev, stop] {
        assert_eq!(named_among_others(&joint, during, &path, "target")["culprit"]["host"], "target");
    }
    assert_ne!(named_among_others(&joint, wire, &path, "fabric")["culprit"]["kind"], "target");
    assert!(
        daemon.count_where("io_stalled", |event| event["message"].to_string().contains("SPDK has not run"))
            > 0
    );

    signal(Signal::STOP);
    target.host.sh("pfc_knob pfc0 traffic_prio 8; storm pfc0 tx");
    let skipped = daemon.next("quarantine_skipped");
    signal(Signal::CONT);
    assert!(skipped["message"].to_string().contains("user-space target"), "{skipped}");
    sh("disconnect_all");
}

#[test]
#[ignore = "it needs SPDK"]
fn over_tcp_on_defaults_counts_are_exact_each_fault_is_named_and_the_last_path_is_spared() {
    both_ends_name_each_fault("tcp", "true", false);
}

#[test]
#[ignore = "it needs SPDK"]
fn over_rdma_with_histograms_the_same_holds() {
    both_ends_name_each_fault("rdma", "soft_roce pfc0; modprobe -a rdma_ucm ib_uverbs", true);
}
