//! Verdicts that name a job or a busy CPU.

use std::collections::BTreeSet;

use nvmelag_tests::incidents::figure;
use nvmelag_tests::{Value, items, json};

use super::{file, report, report_of};

fn incidents<'a>(report: &'a Value, cause: &'a str) -> Vec<&'a Value> {
    items(&report["incidents"]).iter().filter(|incident| incident["cause"] == cause).collect()
}

fn text<'a>(incident: &'a Value, key: &str) -> &'a str {
    incident[key].as_str().unwrap()
}

/// Under `--detail auto`, job 4711 reads with fio while job 4712 writes through the page cache. Neither has the `io` controller.
#[test]
fn a_slurm_jobs_buffered_checkpoint_and_its_victim_are_both_named() {
    let report = report("slurm_checkpoint");
    let spike = incidents(&report, "interference")[0];
    let writer = "/t/slurmstepd.scope/job_4712/step_0/user/task_0";
    assert_eq!(json!([spike["culprit"]["kind"], spike["culprit"]["name"]]), json!(["tenant", writer]));
    assert!(["job 4711", "job 4712"].iter().all(|job| text(spike, "summary").contains(job)), "{spike:#}");
}

/// A real-time poller holds the worker's CPU on the initiator, and later on the target. Then the wire is
/// slow while an ordinary process keeps the initiator's CPU busy.
#[test]
fn a_starved_worker_is_named_on_either_host_and_a_slow_wire_beside_a_busy_cpu_is_not() {
    let joint = report_of(&format!("{} {}", file("busy_cpu.nvmelag"), file("busy_cpu.target.nvmelag")));
    for report in [&report("busy_cpu"), &joint] {
        let [starved] = incidents(report, "host_cpu")[..] else { panic!("{:#}", report["incidents"]) };
        assert!(figure(starved, "worker_wait_ns") >= 1e7, "{starved:#}");
        assert!(text(starved, "summary").contains("CPU 0") && text(starved, "advice").contains("taskset"));
    }
    let at_target = incidents(&joint, "target")[0];
    assert_eq!(at_target["culprit"]["host"], "target");
    assert!(figure(at_target, "worker_wait_ns") >= 1e7 && text(at_target, "advice").contains("taskset"));
    assert_eq!(incidents(&joint, "fabric").len(), 1, "{:#}", joint["incidents"]);
    // The initiator took the last two for one.
    let ids: BTreeSet<&str> = items(&joint["incidents"]).iter().map(|each| text(each, "id")).collect();
    assert_eq!(ids.len(), 3);
}
