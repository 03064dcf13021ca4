//! Several faults in one run between two guests, as they might come on a bad day, traced at both ends.

use jiff::Timestamp;
use nvmelag_tests::incidents::During;
use nvmelag_tests::{Background, Host, Tracer, json};

use super::trial::{Label, Outcome, Pace};
use crate::between_hosts::faults::{DELAY_MS, Hosts, NQN, Reader, Transport, WrongClock};

/// Each fault sets its own pace, by the reads that it has hurt.
fn traced(hosts: &Hosts, inject: impl FnOnce(&Reader) -> Vec<(Label, During)>) -> Outcome {
    let mut tracers = [Host::Local, hosts.target].map(|host| Tracer::start_on(host, ""));
    let start = Timestamp::now();
    let reader = hosts.read();
    reader.calm();
    reader.calm();
    let faults = inject(&reader);
    let witness = reader.stop();
    let end = Timestamp::now();
    let [report, _] = tracers.each_mut().map(Tracer::stop);
    let [recording, target_recording] =
        tracers.each_ref().map(|each| std::fs::read(each.recording()).unwrap());
    let longest_ns: Vec<_> = faults.iter().map(|&(_, during)| witness.longest(during)).collect();
    Outcome {
        disk: hosts.path.clone(),
        start,
        end,
        report,
        auto_report: None,
        recording,
        target_recording: Some(target_recording),
        faults: faults.into_iter().map(|(label, during)| label.lasting(during.start, during.end)).collect(),
        witness: json!({"count": witness.count(), "longest_ns": longest_ns, "delay_ns": DELAY_MS * 1_000_000}),
    }
}

fn five_faults(hosts: &Hosts) -> Outcome {
    let label = |cause| Label::new(cause, &hosts.path);
    traced(hosts, |reader| {
        vec![
            (label("target"), reader.slow_disk()),
            (label("fabric"), reader.slow_wire()),
            (label("target").blaming("target", NQN), reader.hung_target()),
            (label("fabric_loss"), reader.loss()),
            (label("pfc_storm").blaming("port", "pfc0"), reader.storming_target()),
        ]
    })
}

/// A real-time poller holds the CPU of the initiator's nvme-tcp worker, and later that of the target's. Then the
/// wire is slow while an ordinary process keeps the initiator's CPU busy.
pub fn busy_cpu(_: Pace) -> Outcome {
    let hosts = Hosts::with_one_tcp_queue();
    let label = |cause| Label::new(cause, &hosts.path);
    traced(&hosts, |reader| {
        let starved = [Host::Local, hosts.target].map(|host| reader.starved_worker(host));
        let _busy = Background::start("taskset -c 0 bash -c 'while :; do :; done'");
        vec![
            (label("host_cpu"), starved[0]),
            (label("target"), starved[1]),
            (label("fabric"), reader.slow_wire()),
        ]
    })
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
