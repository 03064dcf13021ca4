//! The acceptance gate between two recordings. No I/O.

mod faults;
mod pairing;
mod run;
mod sums;
mod sweep;
mod targets;
#[cfg(test)]
mod tests;
mod times;
mod values;
mod wait;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use strum::{Display, IntoEnumIterator};

pub use self::run::{Figures, Run};
pub use self::sums::{Excerpt, Sums};
pub use self::sweep::{Step, Sweep, SweptDevice};
use self::times::RequestTimes;
pub use self::times::WaitCoverage;
pub use self::values::{LatencyLimit, Mapping, Percentile, Share};
use crate::model::{DeviceActivity, Histogram, Nanos, Op, Sampled, Stage};
use crate::recording::Coverage;
use crate::text;

/// What counts as a regression. A percentile must rise by both limits.
#[derive(Serialize)]
pub struct Gate {
    pub max_regression: Share,
    pub min_delta_ns: Nanos,
    pub percentiles: Vec<Percentile>,
    /// Of the second recording, whatever the first was like.
    pub max_latency: Vec<LatencyLimit>,
    pub max_iops_drop: Option<Share>,
    #[serde(flatten)]
    pub excerpt: Excerpt,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// Only in the second recording, or nearly idle in both.
    NotJudged,
    Pass,
    /// It may be worse, and a recording lacks the figure that would tell.
    Inconclusive,
    TooFewSamples,
    Vanished,
    Regression,
    /// A recording is cut short or has a gap, and what is missing could turn the verdict either way.
    Incomplete,
}

/// A part of the time that an application waits for a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// It comes before the total.
    Wait,
    #[serde(untagged)]
    Stage(Stage),
}

/// One percentile of one disk, in both recordings.
#[derive(Serialize)]
pub struct Change {
    /// `None` is the total. It and the wait decide, and the stages do not.
    pub stage: Option<Part>,
    pub percentile: Percentile,
    pub before_ns: Option<Nanos>,
    pub after_ns: Option<Nanos>,
    pub result: Verdict,
}

/// One disk or served subsystem in both recordings, or in only one.
#[derive(Serialize)]
pub struct Pair {
    pub result: Verdict,
    pub reasons: Vec<String>,
    pub before: Option<Figures>,
    pub after: Option<Figures>,
    pub latency: Vec<Change>,
}

/// What each recording lacks.
#[derive(Serialize)]
pub struct Coverages {
    pub before: Coverage,
    pub after: Coverage,
}

/// All that `compare` says, in the shape of its JSON.
#[derive(Serialize)]
pub struct Comparison {
    pub version: u32,
    pub result: Verdict,
    pub gate: Gate,
    pub devices: Vec<Pair>,
    /// Each is a device whose name is its NQN. One with a `hostnqn` is that initiator's part.
    pub targets: Vec<Pair>,
    pub coverage: Coverages,
    pub notes: Vec<String>,
}

/// A disk, and the run that it is from.
#[derive(Clone, Copy)]
struct Side<'a> {
    run: &'a Run<'a>,
    disk: &'a DeviceActivity,
    /// It did so little that too few samples are no objection.
    is_negligible: bool,
}

impl Side<'_> {
    fn figures(self) -> Figures {
        self.run.figures(self.disk)
    }

    fn times(self, only: Option<Op>) -> RequestTimes {
        self.run.times(self.disk, only)
    }
}

/// A verdict on a disk other than a pass, and why.
#[derive(Clone, PartialEq)]
struct Objection(Verdict, String);

fn regression(reason: String) -> Objection {
    Objection(Verdict::Regression, reason)
}

impl Gate {
    fn has_risen(&self, old: Nanos, new: Nanos) -> bool {
        new > old.times(1.0 + self.max_regression.0) && new - old >= self.min_delta_ns
    }

    fn change(
        &self,
        stage: Option<Part>,
        percentile: Percentile,
        before: &Histogram,
        after: &Histogram,
    ) -> Change {
        let is_enough = |side: &Histogram| percentile.can_be_judged_by(side.count());
        let before_ns = before.quantile(percentile.quantile());
        let after_ns = after.quantile(percentile.quantile());
        let result =
            match (before_ns, after_ns) {
                (Some(old), Some(new)) if is_enough(before) && is_enough(after) => {
                    if self.has_risen(old, new) { Verdict::Regression } else { Verdict::Pass }
                }
                _ => Verdict::TooFewSamples,
            };
        Change { stage, percentile, before_ns, after_ns, result }
    }

    /// Of the total, and then of each stage and of the wait, where either side has them.
    fn changes(&self, before: Side, after: Side) -> Vec<Change> {
        let (old, new) = (before.disk.latency(), after.disk.latency());
        let mut changes = Vec::new();
        let mut add = |stage, old: &Histogram, new: &Histogram| {
            changes
                .extend(self.percentiles.iter().map(|&percentile| self.change(stage, percentile, old, new)));
        };
        add(None, &old.total, &new.total);
        for stage in Stage::iter() {
            if !old.stages[stage].is_empty() || !new.stages[stage].is_empty() {
                add(Some(Part::Stage(stage)), &old.stages[stage], &new.stages[stage]);
            }
        }
        let (old, new) = (before.times(None), after.times(None));
        if !old.wait.is_empty() || !new.wait.is_empty() {
            changes
                .extend(self.percentiles.iter().map(|&percentile| self.wait_change(percentile, &old, &new)));
        }
        changes
    }

    /// The limits that a disk of the second recording is over, or cannot be held against.
    fn over_limits(&self, after: Side) -> Vec<Objection> {
        let times = after.times(None);
        let objection = |&LatencyLimit { percentile, limit_ns }: &LatencyLimit| {
            let name = format!("p{}", percentile.0);
            let Some(total) = times.total_at(percentile) else {
                if times.total.has_only_means() {
                    return Some(Objection(
                        Verdict::Inconclusive,
                        format!("{name} is unknown without SPDK's histograms"),
                    ));
                }
                let reason =
                    format!("the limit on {name} takes {:.0} requests", percentile.requests_needed());
                return (!after.is_negligible).then_some(Objection(Verdict::TooFewSamples, reason));
            };
            if total > limit_ns {
                return Some(regression(format!("{name} is {total}, over the limit of {limit_ns}")));
            }
            let wait = times.wait_at(percentile).filter(|&wait| total + wait > limit_ns)?;
            let (verdict, kind) = if times.has_every_wait() {
                (Verdict::Regression, "wait")
            } else {
                (Verdict::Inconclusive, "sampled wait")
            };
            Some(Objection(
                verdict,
                format!("{name} is {total} after a {kind} of {wait}, over the limit of {limit_ns}"),
            ))
        };
        self.max_latency.iter().filter_map(objection).collect()
    }

    fn iops_drop(&self, old: &Figures, new: &Figures) -> Option<Objection> {
        let drop = 1.0 - new.iops / old.iops;
        let reason = format!("IOPS fell by {}, from {:.0} to {:.0}", text::percent(drop), old.iops, new.iops);
        (drop > self.max_iops_drop?.0).then_some(Objection(Verdict::Regression, reason))
    }

    /// A disk that only the second recording has.
    fn newcomer(&self, after: Side) -> Pair {
        let mut objections = self.over_limits(after);
        if !after.is_negligible || after.disk.device.nqn.is_some() {
            objections.extend(after.own_faults().into_iter().map(regression));
        }
        let result =
            objections.iter().map(|Objection(verdict, _)| *verdict).fold(Verdict::NotJudged, Verdict::max);
        let mut reasons = vec!["it is only in the second recording".into()];
        reasons.extend(objections.into_iter().map(|Objection(_, reason)| reason));
        Pair { result, reasons, before: None, after: Some(after.figures()), latency: Vec::new() }
    }

    fn pair(&self, before: Side, after: Side) -> Pair {
        let latency = self.changes(before, after);
        let is_negligible = before.is_negligible && after.is_negligible;
        let totals = || latency.iter().filter(|change| change.stage.is_none());
        let old = before.figures();
        let new = after.figures();
        let by_means = self.by_means(before, after);
        let mut objections: Vec<Objection> = match &by_means {
            Some(objection) => vec![objection.clone()],
            None => totals().filter_map(|change| objection(change, is_negligible)).collect(),
        };
        let waits = latency.iter().filter(|change| change.stage == Some(Part::Wait));
        objections.extend(waits.filter_map(|change| wait::objection(change, &old, &new)));
        if !is_negligible && !objections.iter().any(|Objection(verdict, _)| *verdict == Verdict::Regression) {
            let rises = self.rises_by_op(before, after).into_iter().chain(self.mean_rises(before, after));
            objections.extend(rises.map(regression));
            objections.extend(self.unknown_wait(&old, &new, after));
        }
        objections.extend(self.faults((before, &old), (after, &new)).into_iter().map(regression));
        objections.extend(before.untimed("first").into_iter().chain(after.untimed("second")));
        objections.extend(self.over_limits(after));
        if !before.is_negligible {
            objections.extend(self.iops_drop(&old, &new));
        }
        objections.dedup();
        let has_pass = by_means.is_some() || totals().any(|change| change.result == Verdict::Pass);
        let best = if has_pass { Verdict::Pass } else { Verdict::NotJudged };
        let result = objections.iter().map(|Objection(verdict, _)| *verdict).fold(best, Verdict::max);
        // That a disk was nearly idle is worth saying only if nothing else could be said.
        objections.retain(|Objection(verdict, _)| *verdict > Verdict::Pass || *verdict == result);
        let reasons = objections.into_iter().map(|Objection(_, reason)| reason).collect();
        Pair { result, reasons, before: Some(old), after: Some(new), latency }
    }

    /// Those of disks, and those of targets.
    fn mapped_pairs(&self, before: &Run, after: &Run, mappings: &[Mapping]) -> Result<[Vec<Pair>; 2]> {
        let (mut devices, mut targets) = (Vec::new(), Vec::new());
        for Mapping(old, new) in mappings {
            let (pairs, mut added) = if let Some(old) = before.subsystems.get(old) {
                let served = after.subsystems.get(new);
                let new =
                    served.with_context(|| format!("the second recording served no subsystem {new}"))?;
                (&mut targets, self.subsystem_pairs((before, old), (after, new)))
            } else {
                let (old, new) = (before.named(old)?, after.named(new)?);
                (&mut devices, vec![self.pair(before.side(&old), after.side(&new))])
            };
            // What was asked for by name is never left unjudged.
            if added[0].result == Verdict::NotJudged {
                added[0].result = Verdict::TooFewSamples;
            }
            pairs.append(&mut added);
        }
        Ok([devices, targets])
    }

    /// The namespaces that got slower as a whole, as when their I/O has moved to a slower path or a new one.
    fn slower_namespaces(&self, before: &Run, after: &Run) -> Vec<Pair> {
        let new_namespaces = pairing::namespaces(&after.sums.totals);
        let mut pairs = Vec::new();
        for (identity, (old_paths, old)) in &pairing::namespaces(&before.sums.totals) {
            let Some((new_paths, new)) = new_namespaces.get(identity) else { continue };
            let (old, new) = (before.side(old), after.side(new));
            if old_paths.max(new_paths) > &1
                && !new.is_negligible
                && let Some(rise) = self.mean_rises(old, new).first()
            {
                pairs.push(Pair {
                    result: Verdict::Regression,
                    reasons: vec![format!("over all its paths, {rise}")],
                    before: Some(old.figures()),
                    after: Some(new.figures()),
                    latency: self.changes(old, new),
                });
            }
        }
        pairs
    }

    fn all_pairs(&self, before: &Run, after: &Run) -> Vec<Pair> {
        let old_disks = pairing::disks(&before.sums.totals);
        let new_disks = pairing::disks(&after.sums.totals);
        let mut is_added = vec![true; new_disks.len()];
        let mut pairs = Vec::new();
        for (disk, partner) in old_disks.iter().zip(pairing::partners(&old_disks, &new_disks)) {
            let old = before.side(disk);
            if let Some(index) = partner {
                is_added[index] = false;
                pairs.push(self.pair(old, after.side(&new_disks[index])));
            } else {
                // Loop devices and the like come and go; NVMe should not.
                let may_go = old.is_negligible && disk.device.nqn.is_none();
                pairs.push(gone(old, may_go.then_some("has gone"), "is not in the second recording"));
            }
        }
        for (disk, _) in new_disks.iter().zip(is_added).filter(|&(_, is_added)| is_added) {
            pairs.push(self.newcomer(after.side(disk)));
        }
        if pairs.iter().all(|pair| pair.result < Verdict::Vanished) {
            pairs.extend(self.slower_namespaces(before, after));
        }
        pairs
    }

    /// What the disks that passed were not judged by.
    fn unjudged(&self, devices: &[Pair]) -> Vec<String> {
        let mut notes = Vec::new();
        let mut lacks = BTreeMap::<&str, Vec<&str>>::new();
        for pair in devices.iter().filter(|pair| pair.result == Verdict::Pass) {
            let Some((old, new)) = pair.before.as_ref().zip(pair.after.as_ref()) else { continue };
            if let Some(lack) = wait::lack_of_waits(old, new) {
                lacks.entry(lack).or_default().push(&new.device.name);
            }
            if self.max_iops_drop.is_none() && new.iops < old.iops / 2.0 {
                notes.push(format!(
                    "the IOPS of {} fell by {}: if the load was the same, judge that with --max-iops-drop",
                    new.device.name,
                    text::percent(1.0 - new.iops / old.iops)
                ));
            }
        }
        for (lack, names) in lacks {
            notes.push(format!("the wait is not judged on {}: {lack}", names.join(", ")));
        }
        notes
    }

    /// With mappings, only those are compared.
    pub fn compare(self, before: &Run, after: &Run, mappings: &[Mapping]) -> Result<Comparison> {
        let [mut devices, mut targets] = if mappings.is_empty() {
            [self.all_pairs(before, after), self.all_target_pairs(before, after)]
        } else {
            self.mapped_pairs(before, after, mappings)?
        };
        let mut result = match devices.iter().chain(&targets).map(|pair| pair.result).max() {
            None | Some(Verdict::NotJudged) => Verdict::TooFewSamples,
            Some(worst) => worst,
        };
        if !before.sums.coverage.complete || !after.sums.coverage.complete {
            result = Verdict::Incomplete;
            for pair in devices.iter_mut().chain(&mut targets).filter(|pair| pair.result == Verdict::Pass) {
                pair.result = Verdict::Incomplete;
                pair.reasons.push("what was recorded is no worse, but a part is missing".into());
            }
        }
        let mut notes = Vec::new();
        for (side, run) in [("before", before), ("after", after)] {
            notes.extend(run.sums.coverage.notes().iter().map(|note| format!("{side}: {note}")));
            if run.sums.sampled.contains(&Sampled::Stages) {
                notes.push(format!(
                    "{side}: stages are sampled (detail auto); the totals are of all requests"
                ));
            }
        }
        notes.extend(self.unjudged(&devices));
        let coverage = Coverages { before: before.sums.coverage.clone(), after: after.sums.coverage.clone() };
        Ok(Comparison { version: 1, result, gate: self, devices, targets, coverage, notes })
    }
}

/// `None` if this percentile of the total passes.
fn objection(change: &Change, is_negligible: bool) -> Option<Objection> {
    let name = format!("p{}", change.percentile.0);
    match (change.result, change.before_ns, change.after_ns) {
        (Verdict::Regression, Some(before), Some(after)) => {
            Some(Objection(Verdict::Regression, format!("{name} rose from {before} to {after}")))
        }
        (Verdict::TooFewSamples, ..) if is_negligible => {
            Some(Objection(Verdict::NotJudged, "it was nearly idle in both".into()))
        }
        (Verdict::TooFewSamples, ..) => {
            let needed = change.percentile.requests_needed();
            Some(Objection(
                Verdict::TooFewSamples,
                format!("{name} takes {needed:.0} requests in each recording"),
            ))
        }
        _ => None,
    }
}

/// What only the first recording has. `excuse` says why that does not matter, and `loss` what is wrong otherwise.
fn gone(old: Side, excuse: Option<&str>, loss: &str) -> Pair {
    let (result, reason) = match excuse {
        Some(excuse) => (Verdict::NotJudged, format!("it was nearly idle, and {excuse}")),
        None => (Verdict::Vanished, format!("it {loss}; --map can name its successor")),
    };
    Pair { result, reasons: vec![reason], before: Some(old.figures()), after: None, latency: Vec::new() }
}
