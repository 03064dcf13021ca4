//! A comparison as text.

use super::page::{Page, or_dash};
use nvmelag_core::analysis::compare::{
    Change, Comparison, Excerpt, Figures, Pair, Part, Verdict, WaitCoverage,
};
use nvmelag_core::model::{Nanos, Transport};
use nvmelag_core::text::{grouped, percent};

/// The rise from one figure to the next, in percent, or as a factor from a hundredfold up.
fn rise(before: Option<f64>, after: Option<f64>) -> String {
    or_dash(match (before, after) {
        (Some(before), Some(after)) if before > 0.0 && after >= 100.0 * before => {
            Some(format!("×{}", grouped((after / before) as u64)))
        }
        (Some(before), Some(after)) if before > 0.0 => {
            Some(format!("{:+.0}%", (after / before - 1.0) * 100.0))
        }
        _ => None,
    })
}

fn latency_row(change: &Change, transport: Transport) -> Vec<String> {
    let name = match change.stage {
        None => "total".into(),
        Some(Part::Wait) => "wait".into(),
        Some(Part::Stage(stage)) => format!("  {}", stage.label(transport)),
    };
    let has_both = change.before_ns.is_some() && change.after_ns.is_some();
    let mark = match change.result {
        Verdict::Regression => "worse",
        Verdict::TooFewSamples if has_both => "few samples",
        Verdict::Inconclusive => "may be worse",
        Verdict::NotJudged => "not judged",
        _ => "",
    };
    vec![
        format!("{name} p{}", change.percentile.0),
        or_dash(change.before_ns),
        or_dash(change.after_ns),
        rise(change.before_ns.map(Nanos::seconds), change.after_ns.map(Nanos::seconds)),
        mark.into(),
    ]
}

fn rows(pair: &Pair, old: &Figures, new: &Figures) -> Vec<Vec<String>> {
    let transport =
        if old.device.transport.is_fabric() { old.device.transport } else { new.device.transport };
    let row = |name: &str, show: &dyn Fn(&Figures) -> String| vec![name.into(), show(old), show(new)];
    let mut rows: Vec<_> = pair.latency.iter().map(|change| latency_row(change, transport)).collect();
    let mut mean = |name, of: fn(&Figures) -> Option<Nanos>| {
        if of(old).or(of(new)).is_some() {
            let change = rise(of(old).map(Nanos::seconds), of(new).map(Nanos::seconds));
            rows.push([row(name, &|side| or_dash(of(side))), vec![change]].concat());
        }
    };
    mean("total mean", |side| side.mean_ns);
    mean("wait mean", |side| side.wait_mean_ns);
    if [old, new].iter().any(|side| side.wait_coverage == Some(WaitCoverage::Sampled)) {
        let coverage = |side: &Figures| match side.wait_coverage {
            Some(WaitCoverage::All) => "all",
            Some(WaitCoverage::Sampled) => "a sample",
            Some(WaitCoverage::Absent) | None => "none",
        };
        rows.push(row("waits seen", &|side| coverage(side).into()));
    }
    let mut iops = row("IOPS", &|side| grouped(side.iops.round() as u64));
    iops.push(rise(Some(old.iops), Some(new.iops)));
    rows.push(iops);
    rows.push(row("requests", &|side| grouped(side.count)));
    rows.push(row("errors", &|side| grouped(side.errors)));
    if transport != Transport::Other {
        rows.push(row("failovers", &|side| grouped(side.failovers)));
        rows.push(row("port paused", &|side| or_dash(side.paused_ratio.map(percent))));
    }
    rows
}

/// A disk's name, with both names and both transports where they differ.
fn name(pair: &Pair) -> String {
    let devices = || pair.before.iter().chain(&pair.after).map(|side| &side.device);
    let mut names: Vec<&str> = devices().map(|device| device.name.as_str()).collect();
    names.dedup();
    let mut transports: Vec<Transport> = devices().map(|device| device.transport).collect();
    transports.dedup();
    match transports[..] {
        [before, after] => format!("{} ({before} → {after})", names.join(" → ")),
        _ => names.join(" → "),
    }
}

fn conclusion(comparison: &Comparison) -> String {
    let gate = &comparison.gate;
    let limits = format!("both {} and {}", percent(gate.max_regression.0), gate.min_delta_ns);
    let has_more_limits = !gate.max_latency.is_empty() || gate.max_iops_drop.is_some();
    let passed = || comparison.devices.iter().filter(|pair| pair.result == Verdict::Pass);
    let coverages = || {
        passed().flat_map(|pair| pair.before.iter().chain(&pair.after)).filter_map(|side| side.wait_coverage)
    };
    let (judged, unjudged) = if coverages().any(|coverage| coverage != WaitCoverage::All) {
        ("total", " The wait could not be judged: see the notes.")
    } else if coverages().next().is_some() {
        ("total or wait", "")
    } else {
        ("total", "")
    };
    match comparison.result {
        Verdict::Pass if has_more_limits => {
            format!("Pass: no {judged} rose by {limits}, and the other limits hold.{unjudged}")
        }
        Verdict::Pass => format!("Pass: no {judged} rose by {limits}.{unjudged}"),
        Verdict::Regression => "Regression: the reasons are above.".into(),
        Verdict::Inconclusive => {
            "No verdict: a recording lacks a figure that could show a regression.".into()
        }
        Verdict::Vanished => "Fail: a device or target has vanished.".into(),
        Verdict::Incomplete => "No verdict: a recording is incomplete.".into(),
        Verdict::TooFewSamples | Verdict::NotJudged => {
            "No verdict: there are too few requests to judge by.".into()
        }
    }
}

/// `target nqn.a`, or `target nqn.a, initiator nqn.b` for one host's part of it.
fn target_name(pair: &Pair) -> String {
    let side = pair.before.as_ref().or(pair.after.as_ref());
    match side.and_then(|side| side.device.hostnqn.as_ref()) {
        Some(hostnqn) => format!("target {}, initiator {hostnqn}", name(pair)),
        None => format!("target {}", name(pair)),
    }
}

/// A table for each disk and target that was judged, and then the verdict.
pub fn render(comparison: &Comparison) -> String {
    let mut page = Page::default();
    let Excerpt { op, warm_up_ns } = comparison.gate.excerpt;
    if let Some(op) = op {
        page.line(format!("Only the operation {op} is judged."));
    }
    if warm_up_ns > Nanos::ZERO {
        page.line(format!("The first {warm_up_ns} of each recording are left out."));
    }
    let mut not_judged = Vec::new();
    let disks = comparison.devices.iter().map(|pair| (name(pair), pair));
    for (name, pair) in disks.chain(comparison.targets.iter().map(|pair| (target_name(pair), pair))) {
        if pair.result == Verdict::NotJudged {
            not_judged.push(name);
            continue;
        }
        page.heading(format!("{name}: {}", pair.result.to_string().replace('_', " ")));
        for reason in &pair.reasons {
            page.paragraph("  - ", reason);
        }
        if let (Some(old), Some(new)) = (&pair.before, &pair.after) {
            page.table(1, ["", "before", "after", "change", ""], rows(pair, old, new));
        }
    }
    if !not_judged.is_empty() {
        page.heading(format!("Not judged, because they are new or nearly idle: {}.", not_judged.join(", ")));
    }
    page.list("Notes", comparison.notes.iter().cloned());
    page.heading(conclusion(comparison));
    page.finish()
}
