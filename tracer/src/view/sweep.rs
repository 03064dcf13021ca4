//! A sweep as text.

use nvmelag_core::analysis::compare::{Step, Sweep, SweptDevice, WaitCoverage};
use nvmelag_core::text::{bytes, counted, grouped, join};

use super::page::{Page, or_dash};

fn iops(step: &Step) -> String {
    grouped(step.iops.round() as u64)
}

fn row(step: &Step, has_waits: bool) -> Vec<String> {
    let bandwidth =
        (step.bytes_per_second > 0.0).then(|| format!("{}/s", bytes(step.bytes_per_second as u64)));
    let mut row =
        vec![step.recording.clone(), format!("{:.1}", step.offered_depth()), iops(step), or_dash(bandwidth)];
    row.extend(step.latency.iter().map(|each| or_dash(each.latency_ns)));
    if has_waits {
        row.extend(step.latency.iter().map(|each| or_dash(each.wait_ns)));
    }
    let marks = [
        step.knee.then(|| "knee".into()),
        (step.within_limits == Some(false)).then(|| "not within the limit".into()),
        (step.wait_coverage == Some(WaitCoverage::Sampled)).then(|| "wait sampled".into()),
        (step.errors > 0).then(|| counted(step.errors, "error")),
    ];
    row.push(join(marks.into_iter().flatten(), ", "));
    row
}

fn conclusion(device: &SweptDevice) -> String {
    let knee = match device.steps.iter().find(|step| step.knee) {
        Some(knee) => format!(
            "The knee is at a depth of {:.1}, with {} IOPS. Deeper queues add latency, and hardly any throughput.",
            knee.offered_depth(),
            iops(knee)
        ),
        None => "No knee: throughput still rose at the deepest step.".into(),
    };
    if device.steps.iter().all(|step| step.within_limits.is_none()) {
        return knee;
    }
    let within = device.steps.iter().filter(|step| step.within_limits == Some(true));
    match within.max_by(|a, b| a.iops.total_cmp(&b.iops)) {
        Some(best) => {
            format!("{knee} The most within the limit is {} IOPS, in {}.", iops(best), best.recording)
        }
        None => format!("{knee} No step is within the limit."),
    }
}

pub fn render(sweep: &Sweep) -> String {
    let mut page = Page::default();
    for device in &sweep.sweep {
        let has_waits = device.steps.iter().flat_map(|step| &step.latency).any(|each| each.wait_ns.is_some());
        let named = |lead: &'static str| {
            device.steps[0].latency.iter().map(move |each| format!("{lead}p{}", each.percentile.0))
        };
        let percentiles: Vec<String> = named("").chain(named("wait ").filter(|_| has_waits)).collect();
        let header = ["recording", "depth", "IOPS", "bandwidth"]
            .into_iter()
            .chain(percentiles.iter().map(String::as_str));
        page.heading(&device.device);
        page.table(1, header.chain([""]), device.steps.iter().map(|step| row(step, has_waits)));
        page.paragraph("", conclusion(device));
    }
    page.list("Notes", sweep.notes.iter().cloned());
    page.finish()
}
