//! Was it the fabric? Five faults between two guests, named from one end and from both.

use nvmelag_tests::incidents::{During, assert_target_timed_the_hang, figure, incidents_at, named};
use nvmelag_tests::{Scratch, Value, device, items, number, sh};

use super::{file, label, report, report_of};

const NQN: &str = "nqn.2026-01.org.example:between";
/// Each run begins with at least this many calm intervals.
const CALM_INTERVALS: usize = 11;

/// One run: both ends' recordings, and its label.
struct Run {
    files: [String; 2],
    label: Value,
}

impl Run {
    fn of(recipe: &str) -> Self {
        let files = ["nvmelag", "target.nvmelag"].map(|ending| file(&format!("{recipe}.{ending}")));
        Self { files, label: label(recipe) }
    }

    /// The slow disk, the slow wire, the hang, the loss and the storm.
    fn faults(&self) -> [During; 5] {
        std::array::from_fn(|index| During::of(&self.label["faults"][index]))
    }

    fn assert_silent_before_the_first_fault(&self) {
        let folder = Scratch::default();
        for (name, file) in ["initiator", "target"].iter().zip(&self.files) {
            sh(format!("zcat {file} | sed -n 1,{}p > {folder}/{name}", 1 + CALM_INTERVALS));
        }
        let joint = report_of(&format!("{folder}/initiator {folder}/target"));
        for report in items(&joint["hosts"]).iter().chain([&joint]) {
            assert!(items(&report["incidents"]).is_empty(), "{:#}", report["incidents"]);
            assert!(items(&report["not_judged"]).is_empty(), "{:#}", report["not_judged"]);
        }
    }

    fn assert_named_from_both_ends(&self, joint: &Value) {
        assert_eq!([&joint["paths"][0]["target_host"], &joint["paths"][0]["joined_by"]], ["target", "keys"]);
        let initiator = joint["host"].as_str().unwrap();
        let path = self.label["faults"][0]["devices"][0].as_str().unwrap();
        let verdict = |during, cause, culprit_host: &str| {
            let incident = named(joint, during, cause);
            assert_eq!(incident["culprit"]["host"], culprit_host, "{incident:#}");
            assert_eq!(
                [&incident["affected"][0]["host"], &incident["affected"][0]["device"]],
                [initiator, path]
            );
            incident
        };
        let [slow_disk, slow_wire, hang, loss, storm] = self.faults();
        let slow_disk = verdict(slow_disk, "target", "target");
        verdict(slow_wire, "fabric", initiator);
        let hang = verdict(hang, "target", "target");
        verdict(loss, "fabric_loss", initiator);
        assert_eq!(verdict(storm, "pfc_storm", "target")["culprit"]["name"], "pfc0");
        assert_eq!([slow_disk, hang].map(|incident| &incident["confidence"]), ["proven"; 2]);
        assert_eq!(hang["culprit"]["name"], NQN);

        // Both ends counted what fio did, and the target's times lie within fio's.
        let fio = &self.label["witness"];
        let counts =
            [&device(joint, path)["ops"]["read"]["count"], &joint["hosts"][1]["targets"][0]["count"]];
        assert_eq!(counts.map(number), [number(&fio["count"]); 2]);
        let [in_slow_disk, in_slow_wire, in_hang] = [0, 1, 2].map(|index| number(&fio["longest_ns"][index]));
        assert!(in_slow_wire.min(in_slow_disk) >= number(&fio["delay_ns"]));
        assert!(figure(slow_disk, "target_mean_ns") <= in_slow_disk, "{slow_disk:#}");
        assert_target_timed_the_hang(hang, in_hang);
    }

    fn assert_the_target_knows_its_own(&self, joint: &Value) {
        let [slow_disk, slow_wire, _, loss, _] = self.faults();
        let (target, ahead) = (&joint["hosts"][1], number(&joint["sources"][1]["clock_ahead_seconds"]));
        let own = incidents_at(target, slow_disk, ahead);
        assert_eq!(own.len(), 1, "{:#}", target["incidents"]);
        assert_eq!([&own[0]["cause"], &own[0]["affected"][0]["device"]], ["target", NQN]);
        assert!(own[0].to_string().contains("dm-0"), "{:#}", own[0]);
        for wire in [slow_wire, loss] {
            let told = incidents_at(target, wire, ahead);
            assert!(told.iter().all(|each| each["cause"] != "target"), "{:#}", target["incidents"]);
        }
    }

    /// Gives the joint report.
    fn assert_right(&self) -> Value {
        self.assert_silent_before_the_first_fault();
        let joint = report_of(&self.files.join(" "));
        self.assert_named_from_both_ends(&joint);
        self.assert_the_target_knows_its_own(&joint);
        joint
    }
}

#[test]
fn over_rdma_each_fault_is_named_from_both_ends_and_a_slow_disk_or_wire_from_the_initiator_alone() {
    let run = Run::of("five_faults_over_rdma");
    let (alone, [slow_disk, slow_wire, ..]) = (report("five_faults_over_rdma"), run.faults());
    // The round trips measured the wire itself.
    assert_eq!(named(&run.assert_right(), slow_wire, "fabric")["confidence"], "proven");
    named(&alone, slow_disk, "target");
    named(&alone, slow_wire, "fabric");
}

#[test]
fn over_tcp_each_fault_is_named_though_the_targets_clock_is_seven_seconds_ahead() {
    let run = Run::of("five_faults_over_tcp");
    let joint = run.assert_right();
    assert_ne!(named(&joint, run.faults()[1], "fabric")["confidence"], "proven");
    // Each guest also sets its clock only to the second as it boots.
    assert!(
        (number(&joint["sources"][1]["clock_ahead_seconds"]) - 7.0).abs() <= 3.0,
        "{:#}",
        joint["sources"]
    );
}
