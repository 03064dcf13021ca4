//! Several recordings at rising load, and the knee past which more depth only adds latency.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{LatencyLimit, Percentile, Run, Verdict, WaitCoverage};
use crate::model::{Device, DeviceActivity, IoCount, Nanos};
use crate::order::OrderBy;
use crate::text;

/// The knee is the shallowest step with this share of the most that any step moved.
const NEARLY_ALL: f64 = 0.9;
/// A step shows that more depth buys nothing only if it is this many times as deep as the knee.
const DEEPER: f64 = 1.25;

/// One percentile of one step. It is absent where there are too few requests for it.
#[derive(Serialize)]
pub struct StepTimes {
    pub percentile: Percentile,
    pub latency_ns: Option<Nanos>,
    /// It comes before `latency_ns`, and is absent where the recording lacks it.
    pub wait_ns: Option<Nanos>,
}

/// What one namespace did in one recording.
#[derive(Serialize)]
pub struct Step {
    pub recording: String,
    /// The mean number of requests in flight.
    pub mean_depth: f64,
    /// The mean number that waited to start. It is absent unless the recording has every wait.
    pub mean_waiting: Option<f64>,
    pub wait_coverage: Option<WaitCoverage>,
    pub iops: f64,
    pub bytes_per_second: f64,
    pub errors: u64,
    pub latency: Vec<StepTimes>,
    /// Whether it is known to be within every limit, with its wait and without errors, if any was given.
    pub within_limits: Option<bool>,
    pub knee: bool,
}

impl Step {
    /// The depth that the application kept. Beyond a queue's tags, more depth only waits.
    pub fn offered_depth(&self) -> f64 {
        self.mean_depth + self.mean_waiting.unwrap_or(0.0)
    }
}

/// One namespace with all its paths, or one other disk.
#[derive(Serialize)]
pub struct SweptDevice {
    pub device: String,
    /// The shallowest first. None is the knee if throughput was still rising at the deepest.
    pub steps: Vec<Step>,
}

/// All that `compare` says of three recordings or more, in the shape of its JSON.
#[derive(Serialize)]
pub struct Sweep {
    pub version: u32,
    /// `regression` if a device has no step within the limits.
    pub result: Verdict,
    pub sweep: Vec<SweptDevice>,
    pub notes: Vec<String>,
}

/// What a namespace is known by from one recording to the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Nvme(String, Option<u32>),
    Name(String),
}

impl Identity {
    fn of(device: &Device) -> Self {
        device
            .nqn
            .clone()
            .map_or_else(|| Self::Name(device.namespace.clone()), |nqn| Self::Nvme(nqn, device.nsid))
    }
}

/// The namespaces that did more than a little, and the subsystems that served as much.
fn namespaces(run: &Run) -> BTreeMap<Identity, DeviceActivity> {
    let mut namespaces: BTreeMap<_, DeviceActivity> = BTreeMap::new();
    for disk in run.sums.totals.devices.values() {
        namespaces.entry(Identity::of(&disk.device)).or_default().merge_without_queues(disk);
    }
    namespaces.retain(|_, disk| !run.side(disk).is_negligible);
    for (nqn, served) in
        run.subsystems.iter().filter(|(_, served)| !run.served_side(&served.whole).is_negligible)
    {
        namespaces.insert(Identity::Name(nqn.clone()), served.whole.clone());
    }
    namespaces
}

fn step(
    recording: &str,
    disk: &DeviceActivity,
    run: &Run,
    percentiles: &[Percentile],
    limits: &[LatencyLimit],
) -> Step {
    let times = run.times(disk, None);
    let at = |percentile: Percentile| {
        let latency_ns = times.total_at(percentile);
        StepTimes { percentile, latency_ns, wait_ns: latency_ns.and(times.wait_at(percentile)) }
    };
    let is_within = |limit: &LatencyLimit| {
        let StepTimes { latency_ns, wait_ns, .. } = at(limit.percentile);
        latency_ns.is_some_and(|total| total + wait_ns.unwrap_or_default() <= limit.limit_ns)
    };
    let errors = disk.count(IoCount::Errors);
    Step {
        recording: recording.into(),
        mean_depth: run.per_second(times.total.sum_seconds()),
        mean_waiting: times.has_every_wait().then(|| run.per_second(times.wait.sum_seconds())),
        wait_coverage: times.wait_coverage,
        iops: run.per_second(times.total.count() as f64),
        bytes_per_second: run.per_second(disk.latency().bytes as f64),
        errors,
        latency: percentiles.iter().copied().map(at).collect(),
        within_limits: (!limits.is_empty()).then(|| errors == 0 && limits.iter().all(is_within)),
        knee: false,
    }
}

/// Goes by bytes, which also suits a sweep of sizes, unless no bytes were counted.
fn mark_knee(steps: &mut [Step]) {
    let has_bytes = steps.iter().all(|step| step.bytes_per_second > 0.0);
    let moved = |step: &Step| if has_bytes { step.bytes_per_second } else { step.iops };
    let most = steps.iter().map(moved).fold(0.0, f64::max);
    let deepest = steps.last().map_or(0.0, Step::offered_depth);
    if let Some(knee) = steps.iter_mut().find(|step| moved(step) >= NEARLY_ALL * most) {
        knee.knee = deepest >= DEEPER * knee.offered_depth();
    }
}

impl Sweep {
    /// The recordings may come in any order, as a shell's glob gives them.
    pub fn new(runs: &[(&str, Run)], percentiles: &[Percentile], limits: &[LatencyLimit]) -> Self {
        let mut shown = percentiles.to_vec();
        shown.extend(limits.iter().map(|limit| limit.percentile));
        shown.order_by(|a, b| a.0.total_cmp(&b.0));
        shown.dedup();
        let mut devices: BTreeMap<Identity, SweptDevice> = BTreeMap::new();
        let mut notes = Vec::new();
        for (name, run) in runs {
            notes.extend(run.sums.coverage.notes().iter().map(|note| format!("{name}: {note}")));
            let namespaces = namespaces(run);
            if namespaces.is_empty() {
                notes.push(format!("{name}: it holds no such requests"));
            }
            for (identity, disk) in namespaces {
                let new = || SweptDevice { device: disk.device.namespace.clone(), steps: Vec::new() };
                devices
                    .entry(identity)
                    .or_insert_with(new)
                    .steps
                    .push(step(name, &disk, run, &shown, limits));
            }
        }
        let mut sweep: Vec<SweptDevice> = devices.into_values().collect();
        for device in &mut sweep {
            device.steps.order_by(|a, b| a.offered_depth().total_cmp(&b.offered_depth()));
            mark_knee(&mut device.steps);
            let unseen = device.steps.iter().filter(|step| step.wait_coverage == Some(WaitCoverage::Absent));
            let unseen = text::join(unseen.map(|step| &step.recording), ", ");
            if !unseen.is_empty() {
                notes.push(format!("the wait is not judged on {}: it is not in {unseen}", device.device));
            }
        }
        let is_never_within =
            |device: &SweptDevice| device.steps.iter().all(|step| step.within_limits == Some(false));
        let result = if runs.iter().any(|(_, run)| !run.sums.coverage.complete) {
            Verdict::Incomplete
        } else if sweep.is_empty() {
            Verdict::TooFewSamples
        } else if sweep.iter().any(is_never_within) {
            Verdict::Regression
        } else {
            Verdict::Pass
        };
        Self { version: 1, result, sweep, notes }
    }
}
