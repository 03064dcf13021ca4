//! The acceptance gate between two recordings. No I/O.

mod pairing;
mod run;
mod sums;
mod sweep;
mod targets;
#[cfg(test)]
mod tests;
mod values;

use anyhow::{Context, Result};
use serde::Serialize;
use strum::{Display, IntoEnumIterator};

pub use self::run::{Figures, Run};
pub use self::sums::{Excerpt, Sums};
pub use self::sweep::{Step, Sweep, SweptDevice};
pub use self::values::{LatencyLimit, Mapping, Percentile, Share};
use crate::model::{DeviceActivity, Histogram, Nanos, STALL, Stage};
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
    TooFewSamples,
    Vanished,
    Regression,
    /// A recording is cut short or has a gap, and what is missing could turn the verdict either way.
    Incomplete,
}

/// One percentile of one disk, in both recordings.
#[derive(Serialize)]
pub struct Change {
    /// `None` is the total, which alone decides.
    pub stage: Option<Stage>,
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
}

/// A verdict on a disk other than a pass, and why.
#[derive(PartialEq)]
struct Objection(Verdict, String);

impl Gate {
    fn change(
        &self,
        stage: Option<Stage>,
        percentile: Percentile,
        before: &Histogram,
        after: &Histogram,
    ) -> Change {
        let is_enough = |side: &Histogram| percentile.can_be_judged_by(side.count());
        let before_ns = before.quantile(percentile.quantile());
        let after_ns = after.quantile(percentile.quantile());
        let result = match (before_ns, after_ns) {
            (Some(old), Some(new)) if is_enough(before) && is_enough(after) => {
                let has_risen =
                    new > old.times(1.0 + self.max_regression.0) && new - old >= self.min_delta_ns;
                if has_risen { Verdict::Regression } else { Verdict::Pass }
            }
            _ => Verdict::TooFewSamples,
        };
        Change { stage, percentile, before_ns, after_ns, result }
    }

    /// Of the total, and then of each stage that either side has.
    fn changes(&self, before: &DeviceActivity, after: &DeviceActivity) -> Vec<Change> {
        let before = before.latency();
        let after = after.latency();
        let mut changes = Vec::new();
        let mut add = |stage, old: &Histogram, new: &Histogram| {
            changes
                .extend(self.percentiles.iter().map(|&percentile| self.change(stage, percentile, old, new)));
        };
        add(None, &before.total, &after.total);
        for stage in Stage::iter() {
            if !before.stages[stage].is_empty() || !after.stages[stage].is_empty() {
                add(Some(stage), &before.stages[stage], &after.stages[stage]);
            }
        }
        changes
    }

    /// What the histograms of successes cannot show.
    fn faults(&self, old: &Figures, new: &Figures) -> Vec<String> {
        let rate = |count: u64, side: &Figures| count as f64 / (side.count as f64 + count as f64).max(1.0);
        let mut faults = Vec::new();
        for (what, before, after) in
            [("errors", old.errors, new.errors), ("failovers", old.failovers, new.failovers)]
        {
            if after > before && rate(after, new) > rate(before, old) * (1.0 + self.max_regression.0) {
                faults.push(format!("{what} went from {before} to {after}"));
            }
        }
        let stall = |side: &Figures| side.oldest_inflight_ns.filter(|&age| age >= STALL);
        if let (None, Some(age)) = (stall(old), stall(new)) {
            faults.push(format!("a request stalled for {age}"));
        }
        faults
    }

    /// The limits that a disk of the second recording is over, or cannot be held against.
    fn over_limits(&self, after: Side) -> Vec<Objection> {
        let total = after.disk.total();
        let objection = |&LatencyLimit { percentile, limit_ns }: &LatencyLimit| {
            let name = format!("p{}", percentile.0);
            if !percentile.can_be_judged_by(total.count()) {
                let reason =
                    format!("the limit on {name} takes {:.0} requests", percentile.requests_needed());
                return (!after.is_negligible).then_some(Objection(Verdict::TooFewSamples, reason));
            }
            let latency = total.quantile(percentile.quantile()).filter(|&latency| latency > limit_ns)?;
            Some(Objection(Verdict::Regression, format!("{name} is {latency}, over the limit of {limit_ns}")))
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
        let objections = self.over_limits(after);
        let result =
            objections.iter().map(|Objection(verdict, _)| *verdict).fold(Verdict::NotJudged, Verdict::max);
        let mut reasons = vec!["it is only in the second recording".into()];
        reasons.extend(objections.into_iter().map(|Objection(_, reason)| reason));
        Pair { result, reasons, before: None, after: Some(after.figures()), latency: Vec::new() }
    }

    fn pair(&self, before: Side, after: Side) -> Pair {
        let latency = self.changes(before.disk, after.disk);
        let is_negligible = before.is_negligible && after.is_negligible;
        let totals = || latency.iter().filter(|change| change.stage.is_none());
        let old = before.figures();
        let new = after.figures();
        let mut objections: Vec<Objection> =
            totals().filter_map(|change| objection(change, is_negligible)).collect();
        objections
            .extend(self.faults(&old, &new).into_iter().map(|fault| Objection(Verdict::Regression, fault)));
        objections.extend(self.over_limits(after));
        if !before.is_negligible {
            objections.extend(self.iops_drop(&old, &new));
        }
        objections.dedup();
        let has_pass = totals().any(|change| change.result == Verdict::Pass);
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
            // What was asked for by name is never passed over.
            if added[0].result == Verdict::NotJudged {
                added[0].result = Verdict::TooFewSamples;
            }
            pairs.append(&mut added);
        }
        Ok([devices, targets])
    }

    fn unmapped_pairs(&self, before: &Run, after: &Run) -> [Vec<Pair>; 2] {
        let devices = self.all_pairs(before, after);
        let mut targets = self.all_target_pairs(before, after);
        // Release 0.1.0 judged by disks alone, and its recordings keep the verdict that they had.
        let has_verdict = devices.iter().any(|pair| pair.result != Verdict::NotJudged);
        if has_verdict && (before.has_old_targets || after.has_old_targets) {
            for pair in &mut targets {
                pair.result = Verdict::NotJudged;
                pair.reasons = vec!["a target that release 0.1.0 recorded is judged only with --map".into()];
            }
        }
        [devices, targets]
    }

    fn all_pairs(&self, before: &Run, after: &Run) -> Vec<Pair> {
        let old_disks = pairing::disks(before.totals);
        let new_disks = pairing::disks(after.totals);
        let mut is_added = vec![true; new_disks.len()];
        let mut pairs = Vec::new();
        for (disk, partner) in old_disks.iter().zip(pairing::partners(&old_disks, &new_disks)) {
            let old = before.side(disk);
            if let Some(index) = partner {
                is_added[index] = false;
                pairs.push(self.pair(old, after.side(&new_disks[index])));
            } else {
                pairs.push(gone(old));
            }
        }
        for (disk, _) in new_disks.iter().zip(is_added).filter(|&(_, is_added)| is_added) {
            pairs.push(self.newcomer(after.side(disk)));
        }
        pairs
    }

    /// With mappings, only those are compared.
    pub fn compare(self, before: &Run, after: &Run, mappings: &[Mapping]) -> Result<Comparison> {
        let [mut devices, mut targets] = if mappings.is_empty() {
            self.unmapped_pairs(before, after)
        } else {
            self.mapped_pairs(before, after, mappings)?
        };
        let mut result = match devices.iter().chain(&targets).map(|pair| pair.result).max() {
            None | Some(Verdict::NotJudged) => Verdict::TooFewSamples,
            Some(worst) => worst,
        };
        if !before.coverage.complete || !after.coverage.complete {
            result = Verdict::Incomplete;
            for pair in devices.iter_mut().chain(&mut targets).filter(|pair| pair.result == Verdict::Pass) {
                pair.result = Verdict::Incomplete;
                pair.reasons.push("what was recorded is no worse, but a part is missing".into());
            }
        }
        let mut notes = Vec::new();
        for (side, run) in [("before", before), ("after", after)] {
            notes.extend(run.coverage.notes().iter().map(|note| format!("{side}: {note}")));
            if run.is_sampled {
                notes.push(format!(
                    "{side}: stages are sampled (detail auto); the totals, which decide, are of all requests"
                ));
            }
        }
        let coverage = Coverages { before: before.coverage.clone(), after: after.coverage.clone() };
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

/// A disk that only the first recording has. Loop devices and the like come and go; NVMe should not.
fn gone(old: Side) -> Pair {
    let Objection(result, reason) = if old.is_negligible && old.disk.device.nqn.is_none() {
        Objection(Verdict::NotJudged, "it was nearly idle, and has gone".into())
    } else {
        Objection(Verdict::Vanished, "it is not in the second recording; --map can name its successor".into())
    };
    Pair { result, reasons: vec![reason], before: Some(old.figures()), after: None, latency: Vec::new() }
}
