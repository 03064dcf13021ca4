//! Verdicts on recordings of real faults in emulated guests, which `tests/guest/fault_matrix` made.
//! The verdicts are model-labelled.

mod between_hosts;
mod jobs;
mod layers;
mod tenants;

use nvmelag_tests::incidents::assert_named_first;
use nvmelag_tests::{ROOT, Value, items, run};

fn file(name: &str) -> String {
    format!("{ROOT}/tests/host/faults/recordings/{name}")
}

/// What the recipe did and when, and what fio saw.
fn label(recipe: &str) -> Value {
    serde_json::from_slice(&std::fs::read(file(&format!("{recipe}.label.json"))).unwrap()).unwrap()
}

fn report_of(files: &str) -> Value {
    run(format!("nvmelag report --json {files}")).exits(0).json()
}

fn report(recipe: &str) -> Value {
    report_of(&file(&format!("{recipe}.nvmelag")))
}

macro_rules! named_first {
    ($($recipe:ident),* $(,)?) => {
        mod is_named_first {$(
            #[test]
            fn $recipe() {
                let recipe = stringify!($recipe);
                super::assert_named_first(&super::report(recipe), &super::label(recipe)["faults"][0]);
            }
        )*}
    };
}

named_first![
    packet_loss,
    packet_loss_over_rdma,
    few_retransmits_over_rdma,
    slow_target_disk,
    slow_local_nvme,
    flooded_queue,
    dropped_path,
    io_errors,
    lost_interrupt,
    checkpoint,
];

#[test]
fn wire_delay_is_the_fabric_even_while_an_unrelated_port_storms() {
    let report = report("wire_delay_beside_a_storm");
    assert_named_first(&report, &label("wire_delay_beside_a_storm")["faults"][0]);
    let findings = items(&report["findings"]);
    assert!(findings.iter().all(|finding| !finding["cause"].as_str().unwrap().starts_with("pfc")));
}

#[test]
fn a_healthy_run_has_no_finding_and_no_stall() {
    let report = report("healthy_tcp");
    assert!(items(&report["findings"]).is_empty(), "{:#}", report["findings"]);
    assert!(items(&report["incidents"]).is_empty(), "{:#}", report["incidents"]);
    assert!(items(&report["not_judged"]).is_empty(), "{:#}", report["not_judged"]);
    assert!(items(&report["events"]).iter().all(|event| event["event"] != "io_stalled"));
}
