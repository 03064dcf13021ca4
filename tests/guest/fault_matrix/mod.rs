//! The fault matrix: recipes for real faults and harmless changes under fio, each with its right verdict.
//!
//! The tests here are ignored, since they only record into `target/fault-matrix`. `cargo xtask bench diagnosis`
//! runs them and scores the recordings, and `tests/host/faults` replays some. The verdicts are model-labelled.

mod between_hosts;
mod commit;
pub mod fabric;
pub mod harmless;
mod layers;
pub mod local;
pub mod tenants;
mod trial;

use std::fs;

use nvmelag_tests::{ROOT, device, json, number};

pub use self::trial::{Outcome, Pace};

/// A target on this host, behind one wire. A guest that waits for a CPU of a busy machine really is slow,
/// and beside a 10 ms disk that wait is small.
const TCP: &str = "wire 1; target t $(null_disk a 10000000); connect tcp 1 t";
const RDMA: &str = "pfc_nics; pfc_knob pfc0 traffic_prio 3; wire 1 pfc0 pfc1; soft_roce pfc0 pfc1
    target r $(null_disk a 10000000); connect rdma 1 r --keep-alive-tmo=120";

fn record(kind: &str, recipe: fn(Pace) -> Outcome) {
    let outcome = recipe(Pace::MEASURED);
    assert!(number(&device(&outcome.report, &outcome.disk)["total"]["count"]) > 0.0, "the load was not seen");
    let folder = format!("{ROOT}/target/fault-matrix");
    let stem = format!("{folder}/{kind}-{}", outcome.start.strftime("%Y%m%dT%H%M%S"));
    let label = json!({"kind": kind, "start": outcome.start.to_string(), "end": outcome.end.to_string(), "faults": outcome.faults, "witness": outcome.witness});
    fs::create_dir_all(folder).unwrap();
    fs::write(format!("{stem}.nvmelag"), outcome.recording).unwrap();
    if let Some(recording) = outcome.target_recording {
        fs::write(format!("{stem}.target.nvmelag"), recording).unwrap();
    }
    fs::write(format!("{stem}.label.json"), format!("{label:#}\n")).unwrap();
}

macro_rules! recorded {
    ($($module:ident :: $kind:ident),* $(,)?) => {$(
        #[test]
        #[ignore = "records for `cargo xtask bench diagnosis`"]
        fn $kind() {
            record(stringify!($kind), $module::$kind);
        }
    )*};
}

/// Gives every recipe that `auto` and `full` can trace at once, as `module::name`, to a macro that makes tests of them.
macro_rules! for_each_recipe {
    ($make_tests:ident) => {
        $make_tests![
            fabric::storm,
            fabric::congestion,
            fabric::wire_delay,
            fabric::wire_delay_over_rdma,
            fabric::wire_delay_beside_a_storm,
            fabric::shared_link_delay,
            fabric::packet_loss,
            fabric::packet_loss_over_rdma,
            fabric::few_retransmits_over_rdma,
            fabric::slow_target_disk,
            fabric::hung_target,
            fabric::slow_discards,
            fabric::io_errors,
            fabric::dropped_path,
            fabric::deleted_path,
            fabric::outage,
            fabric::always_slow_path,
            local::slow_local_nvme,
            local::saturated_queue,
            local::flooded_queue,
            local::lost_interrupt,
            local::checkpoint,
            tenants::checkpoint_of_a_tenant,
            tenants::slow_drive_under_two_tenants,
            tenants::limit_and_wait_for_tags,
            tenants::greedy_initiator,
            harmless::healthy_tcp,
            harmless::healthy_rdma,
            harmless::healthy_pcie,
            harmless::harmless_writes_and_fsyncs_over_tcp,
            harmless::harmless_larger_reads_over_rdma,
            harmless::harmless_start_from_idle_over_pcie,
            harmless::harmless_deeper_queue_over_pcie,
            harmless::harmless_pause_on_another_port,
        ];
    };
}
pub(crate) use for_each_recipe;

for_each_recipe!(recorded);
recorded![
    between_hosts::five_faults_over_rdma,
    between_hosts::five_faults_over_tcp,
    between_hosts::busy_cpu,
    layers::full_thin_pool,
    layers::slow_volume,
    layers::array_check,
    layers::harmless_job_at_its_cpu_limit,
    layers::slurm_checkpoint,
];
