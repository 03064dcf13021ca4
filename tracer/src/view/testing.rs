//! Synthetic reports and incidents for the views' tests.

use nvmelag_core::analysis::report::{
    AffectedReport, Builder, CauseReport, CulpritKind, CulpritReport, EvidenceReport, IncidentReport, Report,
    Verdict,
};
use nvmelag_core::model::{
    Cause, Confidence, Device, DiskId, Interval, Nanos, Now, Nsid, ObjectiveState, ObjectiveStatus, Op,
    PendingCommand, Queue, Setup, Severity, Transport,
};
use nvmelag_core::testing::{interval, path, requests, tenant};

pub const HOST: &str = "db7";

pub fn path_name(disk: u32) -> String {
    format!("nvme{disk}c{disk}n1")
}

/// One path to a namespace that is mounted under a long name.
pub fn device(disk: u32) -> Device {
    Device {
        namespace: format!("nvme{disk}n1"),
        mounts: vec![format!("/var/lib/kubelet/pods/0a1b2c3d-4e5f-6071-8293/volumes/csi/data-{disk}")],
        ..path(&path_name(disk), Transport::Rdma)
    }
}

/// A second in which each of `disks` read, with latencies that spread over `octaves` powers of two.
pub fn second_of(disks: u32, second: u64, octaves: u32) -> Interval {
    let groups: Vec<_> = (0..4 * octaves)
        .map(|step| {
            let count = 1 + (u64::from(step) * 7 + second * 13) % 5;
            (count.pow(2) as usize, [2, 1, (100.0 * (f64::from(step) / 4.0).exp2()) as u64, 3])
        })
        .collect();
    let mut all = interval(second, &device(0), requests(&groups));
    let activity = all.activity.devices.remove(&DiskId(1)).unwrap();
    for disk in 0..disks {
        let mut activity = activity.clone();
        activity.device = device(disk).into();
        all.activity.devices.insert(DiskId(disk), activity);
    }
    all
}

/// A second in which two tenants, one with a hostile name, read from each of `disks`, and some had to wait.
pub fn shared_second(disks: u32, second: u64) -> Interval {
    let hostile = format!("/\x1b[2J<script>\n{}", "x".repeat(4000));
    let mut all = second_of(disks, second, 1);
    for disk in all.activity.devices.values_mut() {
        disk.ops.insert(Op::Read, requests(&[(10, [0, 0, 100, 0])]));
        disk.tenants.0.extend([tenant("/jobs/a", 7, 100), tenant(&hostile, 3, 100)]);
        disk.waits
            .insert(Op::Read, [0, 0, 0, 0, 0, 0, 10, 10, 10, 10].map(Nanos::millis).into_iter().collect());
        disk.wire_round_trip = [Nanos::micros(30)].into_iter().collect();
    }
    all
}

pub fn stuck_read() -> PendingCommand {
    PendingCommand { age: Nanos::secs(3), queue: Queue(0), nsid: Some(Nsid(1)), op: Some(Op::Read) }
}

pub fn report_from(intervals: impl IntoIterator<Item = Interval>) -> Report {
    let mut builder = Builder::new(Setup { host: HOST.into(), kernel: "6.12".into(), ..Setup::default() });
    for interval in intervals {
        builder.add(&interval);
    }
    builder.report(Verdict::default())
}

/// Like disks under similar load, with no incident.
pub fn report_of(disks: u32, seconds: u64) -> Report {
    report_from((0..seconds).map(|second| second_of(disks, second, 1)))
}

/// An ongoing incident from the 10th second to the 20th, as wordy as a real one gets.
pub fn incident(cause: Cause, disks: &[u32]) -> IncidentReport {
    let share = |cause, share, confidence| CauseReport { cause, share: Some(share), confidence };
    let evidence = (0..10).map(|line| EvidenceReport {
        kind: "note".into(),
        subject: String::new(),
        value: None,
        normal: None,
        text: format!("Fact {line}. {}", "It was measured. ".repeat(8)),
    });
    IncidentReport {
        id: format!("{cause}-{disks:?}"),
        severity: Severity::Warning,
        occurrences: 1,
        period_seconds: None,
        start: Now::at_millis(10_000).time,
        end: Now::at_millis(20_000).time,
        ongoing: true,
        idle: false,
        cause,
        confidence: Confidence::Likely,
        headline: "Reads took much longer than they did.".into(),
        summary: "Reads took much longer than they did. ".repeat(8),
        advice: "Look at the link, and then at the far end. ".repeat(3),
        culprit: disks.first().map(|&disk| CulpritReport {
            kind: CulpritKind::Path,
            name: path_name(disk),
            host: Some(HOST.into()),
            part: None,
        }),
        affected: disks
            .iter()
            .map(|&disk| AffectedReport { host: HOST.into(), device: path_name(disk) })
            .collect(),
        causes: vec![
            share(cause, 0.7, Confidence::Likely),
            share(Cause::HostDriver, 0.3, Confidence::Possible),
        ],
        evidence: evidence.collect(),
    }
}

pub fn objective(device: &str, state: ObjectiveState) -> ObjectiveStatus {
    ObjectiveStatus {
        objective: "p99 <= 1ms for 2s".into(),
        device: Some(device.into()),
        tenant: None,
        state,
        value_ns: (state != ObjectiveState::Unknown)
            .then_some(Nanos::micros(if state == ObjectiveState::Met { 500 } else { 5000 })),
        missed_seconds: 0.0,
    }
}

pub fn verdict_of(incidents: Vec<IncidentReport>) -> Verdict {
    Verdict { incidents, ..Verdict::default() }
}
