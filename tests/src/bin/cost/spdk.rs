//! What polling costs a real SPDK that has 100 bdevs and one reactor.

use std::time::Duration;

use nvmelag_tests::spdk::{NQN, ask};
use nvmelag_tests::{Background, Daemon, Scratch, Value, items, json, number, wait_until};

const BDEVS: u32 = 100;
const SECONDS: u64 = 20;

/// Its calls run on the thread `app_thread`. A reactor that is full loses that share of its throughput.
fn share_for_calls(socket: &str) -> f64 {
    let busy = || {
        let stats = ask(socket, "thread_get_stats", &Value::Null);
        let own = items(&stats["threads"]).iter().find(|thread| thread["name"] == "app_thread").unwrap();
        number(&own["busy"]) / number(&stats["tick_rate"])
    };
    let before = busy();
    std::thread::sleep(Duration::from_secs(SECONDS));
    (busy() - before) / SECONDS as f64
}

pub fn polling() {
    let folder = Scratch::default();
    let (socket, program) = (format!("{folder}/spdk.sock"), std::env::var("NVMF_TGT").unwrap());
    let _target = Background::start(format!("{program} -m 2 -s 512 --no-pci -r {socket}"));
    wait_until("SPDK", || std::path::Path::new(&socket).exists());
    for number in 0..BDEVS {
        let (name, nqn) = (format!("Null{number}"), format!("{NQN}{}", number / 10));
        ask(&socket, "bdev_null_create", &json!({"name": name, "num_blocks": 1024, "block_size": 4096}));
        if number % 10 == 0 {
            ask(&socket, "nvmf_create_subsystem", &json!({"nqn": nqn}));
        }
        ask(&socket, "nvmf_subsystem_add_ns", &json!({"nqn": nqn, "namespace": {"bdev_name": name}}));
    }
    let alone = share_for_calls(&socket);
    let daemon = Daemon::start(&format!("spdk.sockets = ['{socket}']"));
    wait_until("the subsystems", || items(&daemon.ask("status --json").json()["targets"]).len() == 10);
    println!(
        "Polling {BDEVS} bdevs takes {:.2}% of SPDK's first reactor",
        100.0 * (share_for_calls(&socket) - alone)
    );
    drop(daemon);

    let name = json!({"name": "Null0"});
    ask(&socket, "bdev_enable_histogram", &json!({"name": "Null0", "enable": true}));
    let reads = nvmelag_tests::spdk::call(&socket, "bdev_get_histogram", &name);
    let _reader = Background::start(format!(
        "bash -c {:?}",
        format!("for n in $(seq 100); do {reads}; done >/dev/null")
    ));
    let each = (share_for_calls(&socket) - alone) * SECONDS as f64 / 100.0;
    println!("The histogram of each busy bdev adds {:.3}%", 100.0 * each);
}
