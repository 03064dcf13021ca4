//! Five faults in one run between two guests, as they might come on a bad day, traced at both ends.

use jiff::Timestamp;
use nvmelag_tests::{Host, Tracer, json};

use super::trial::{Label, Outcome, Pace};
use crate::between_hosts::faults::{DELAY_MS, Hosts, NQN, Transport, WrongClock};

/// Each fault sets its own pace, by the reads that it has hurt.
fn five_faults(hosts: &Hosts) -> Outcome {
    let mut tracers = [Host::Local, hosts.target].map(|host| Tracer::start_on(host, ""));
    let start = Timestamp::now();
    let reader = hosts.read();
    reader.calm();
    reader.calm();
    let label = |cause| Label::new(cause, &hosts.path);
    let faults = [
        (label("target"), reader.slow_disk()),
        (label("fabric"), reader.slow_wire()),
        (label("target").blaming("target", NQN), reader.hung_target()),
        (label("fabric_loss"), reader.loss()),
        (label("pfc_storm").blaming("port", "pfc0"), reader.storming_target()),
    ];
    let witness = reader.stop();
    let end = Timestamp::now();
    let [report, _] = tracers.each_mut().map(Tracer::stop);
    let [recording, target_recording] =
        tracers.each_ref().map(|each| std::fs::read(each.recording()).unwrap());
    let longest_ns = faults.each_ref().map(|&(_, during)| witness.longest(during));
    Outcome {
        disk: hosts.path.clone(),
        start,
        end,
        report,
        auto_report: None,
        recording,
        target_recording: Some(target_recording),
        faults: faults.map(|(label, during)| label.lasting(during.start, during.end)).into(),
        witness: json!({"count": witness.count(), "longest_ns": longest_ns, "delay_ns": DELAY_MS * 1_000_000}),
    }
}

pub fn five_faults_over_rdma(_: Pace) -> Outcome {
    five_faults(&Hosts::over(Transport::Rdma))
}

/// The target's clock is ahead.
pub fn five_faults_over_tcp(_: Pace) -> Outcome {
    let hosts = Hosts::over(Transport::Tcp);
    let _clock = WrongClock::on(hosts.target);
    five_faults(&hosts)
}
