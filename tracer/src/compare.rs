//! The acceptance gate between two recordings. No I/O.

use std::cmp::Reverse;
use std::str::FromStr;

use anyhow::Result;
use serde::Serialize;
use strum::{Display, IntoEnumIterator};

use crate::host::select;
use crate::model::{Absorb, Activity, Device, DeviceActivity, Histogram, IoCount, Nanos, Stage};

/// A percentile is judged only if this many requests lie on each side of it.
const LEAST_BEYOND: f64 = 10.0;
/// A disk with too few requests to judge is passed over only if it has less than this share of all.
const NEGLIGIBLE: f64 = 0.01;
const STALL: Nanos = Nanos::SECOND;

/// Above 0 and below 100.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentile(pub f64);

impl FromStr for Percentile {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim_start_matches('p');
        let value = if digits == "999" { Some(99.9) } else { digits.parse().ok() };
        value
            .filter(|&value| value > 0.0 && value < 100.0)
            .map(Self)
            .ok_or("expected a percentile such as 50, 99 or 99.9")
    }
}

/// A part of a whole: 0.1 is written `10%`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
        value
            .filter(|value| (0.0..=1e6).contains(value))
            .map(|value| Self(value / 100.0))
            .ok_or("expected a percentage such as 10%")
    }
}

/// A name in the first recording, and one in the second.
#[derive(Clone, Debug)]
pub struct Mapping(String, String);

impl FromStr for Mapping {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = |name: &str| name.trim_start_matches("/dev/").to_owned();
        text.split_once('=')
            .map(|(a, b)| Self(name(a), name(b)))
            .ok_or("expected two device names, as in nvme0n1=nvme1n1")
    }
}

#[derive(Serialize)]
pub struct Gate {
    pub max_regression: Share,
    pub min_delta_ns: Nanos,
    pub percentiles: Vec<Percentile>,
}

/// The totals of one recording.
pub struct Run<'a> {
    pub totals: &'a Activity,
    pub length: Nanos,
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
}

#[derive(Serialize)]
pub struct Change {
    /// `None` is the total, which alone decides.
    pub stage: Option<Stage>,
    pub percentile: Percentile,
    pub before_ns: Option<Nanos>,
    pub after_ns: Option<Nanos>,
    pub result: Verdict,
}

#[derive(Serialize)]
pub struct Figures {
    pub device: Device,
    pub count: u64,
    pub iops: f64,
    pub errors: u64,
    pub failovers: u64,
    pub oldest_inflight_ns: Option<Nanos>,
    /// The share of the time for which the worst priority of its ports was paused.
    pub paused_ratio: Option<f64>,
}

#[derive(Serialize)]
pub struct Pair {
    pub result: Verdict,
    pub reasons: Vec<String>,
    pub before: Option<Figures>,
    pub after: Option<Figures>,
    pub latency: Vec<Change>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub version: u32,
    pub result: Verdict,
    pub gate: Gate,
    pub devices: Vec<Pair>,
}

impl Run<'_> {
    fn figures(&self, activity: &DeviceActivity) -> Figures {
        let lanes = activity
            .device
            .ports
            .iter()
            .filter_map(|port| self.totals.pause.get(port))
            .flat_map(|lanes| lanes.values());
        let count = activity.total().count();
        Figures {
            device: (*activity.device).clone(),
            count,
            iops: count as f64 / self.length.seconds().max(1e-9),
            errors: activity.count(IoCount::Errors),
            failovers: activity.count(IoCount::Failovers),
            oldest_inflight_ns: activity.oldest.map(|waiting| waiting.age),
            paused_ratio: lanes.filter_map(crate::model::Pause::ratio).reduce(f64::max),
        }
    }

    fn is_negligible(&self, activity: Option<&DeviceActivity>) -> bool {
        let all: f64 = self.totals.devices.values().map(|each| each.total().count() as f64).sum();
        activity.is_none_or(|activity| activity.total().count() as f64 <= all * NEGLIGIBLE)
    }

    /// All that `name` selects, together: a namespace is the sum of its paths.
    fn named(&self, name: &str) -> Result<DeviceActivity> {
        select::require(name, name, self.totals.devices.values().map(|activity| &*activity.device))?;
        let mut sum = DeviceActivity::default();
        self.totals
            .devices
            .values()
            .filter(|each| each.device.names().any(|own| own == name))
            .for_each(|each| sum.absorb(each));
        sum.device = Device { name: name.to_owned(), ..(*sum.device).clone() }.into();
        Ok(sum)
    }

    /// One entry for each disk, also if it went and came back under another name. Busiest first.
    fn disks(&self) -> Vec<DeviceActivity> {
        let mut disks: Vec<DeviceActivity> = Vec::new();
        for each in self.totals.devices.values() {
            match disks.iter_mut().find(|known| likeness(&known.device, &each.device) == Some(true)) {
                Some(known) => known.absorb(each),
                None => disks.push(each.clone()),
            }
        }
        disks.sort_by_cached_key(|disk| Reverse(disk.total().count()));
        disks
    }
}

/// `None` for different disks, and otherwise whether this host's end of the path is the same too.
/// NVMe names change at reboot, so they are used only for disks that have nothing better.
fn likeness(a: &Device, b: &Device) -> Option<bool> {
    if a.nqn.is_none() || b.nqn.is_none() {
        return (a.nqn == b.nqn && a.name == b.name).then_some(true);
    }
    let same_part = |key| a.address_part(key) == b.address_part(key);
    let is_same = (&a.nqn, a.nsid, a.transport) == (&b.nqn, b.nsid, b.transport)
        && same_part("traddr")
        && same_part("trsvcid");
    is_same.then(|| a.address == b.address)
}

impl Gate {
    fn change(&self, stage: Option<Stage>, percentile: Percentile, sides: [&Histogram; 2]) -> Change {
        let quantile = percentile.0 / 100.0;
        let is_enough = sides
            .iter()
            .all(|side| (side.count() as f64 * quantile.min(1.0 - quantile)).round() >= LEAST_BEYOND);
        let [before_ns, after_ns] = sides.map(|side| side.quantile(quantile));
        let result = match before_ns.zip(after_ns).filter(|_| is_enough) {
            None => Verdict::TooFewSamples,
            Some((before, after))
                if after > before.times(1.0 + self.max_regression.0)
                    && after - before >= self.min_delta_ns =>
            {
                Verdict::Regression
            }
            Some(_) => Verdict::Pass,
        };
        Change { stage, percentile, before_ns, after_ns, result }
    }

    fn pair(&self, runs: [&Run; 2], before: Option<&DeviceActivity>, after: Option<&DeviceActivity>) -> Pair {
        let is_negligible = runs[0].is_negligible(before) && runs[1].is_negligible(after);
        let (old, new) = (before.map(|each| runs[0].figures(each)), after.map(|each| runs[1].figures(each)));
        let (mut findings, mut latency) = (Vec::new(), Vec::new());
        if let Some((before, after)) = before.zip(after) {
            let (before, after) = (before.latency(), after.latency());
            let stages =
                Stage::iter().map(|stage| (Some(stage), [&before.stages[stage], &after.stages[stage]]));
            for (stage, sides) in [(None, [&before.total, &after.total])]
                .into_iter()
                .chain(stages.filter(|(_, s)| !s[0].is_empty() || !s[1].is_empty()))
            {
                latency
                    .extend(self.percentiles.iter().map(|&percentile| self.change(stage, percentile, sides)));
            }
        }
        for change in latency.iter().filter(|change| change.stage.is_none()) {
            let name = format!("p{}", change.percentile.0);
            findings.push(match (change.result, change.before_ns.zip(change.after_ns)) {
                (Verdict::Regression, Some((before, after))) => {
                    (Verdict::Regression, format!("{name} rose from {before} to {after}"))
                }
                (Verdict::TooFewSamples, _) if is_negligible => {
                    (Verdict::NotJudged, "it was nearly idle in both".into())
                }
                (Verdict::TooFewSamples, _) => {
                    let needed = LEAST_BEYOND * 100.0 / change.percentile.0.min(100.0 - change.percentile.0);
                    (Verdict::TooFewSamples, format!("{name} takes {needed:.0} requests in each recording"))
                }
                (result, _) => (result, String::new()),
            });
        }
        match (&old, &new) {
            (Some(old), Some(new)) => {
                findings
                    .extend(self.faults(old, new).into_iter().map(|reason| (Verdict::Regression, reason)));
            }
            (Some(old), None) if is_negligible && old.device.nqn.is_none() => {
                findings.push((Verdict::NotJudged, "it was nearly idle, and has gone".into()));
            }
            (Some(_), None) => findings.push((
                Verdict::Vanished,
                "it is not in the second recording; --map can name its successor".into(),
            )),
            _ => findings.push((Verdict::NotJudged, "it is only in the second recording".into())),
        }
        findings.dedup();
        let result = findings.iter().map(|(verdict, _)| *verdict).max().unwrap_or(Verdict::NotJudged);
        let reasons = findings.into_iter().filter(|(verdict, reason)| {
            !reason.is_empty() && (*verdict > Verdict::Pass || *verdict == result)
        });
        Pair {
            result,
            reasons: reasons.map(|(_, reason)| reason).collect(),
            before: old,
            after: new,
            latency,
        }
    }

    /// What the histograms of successes cannot show.
    fn faults(&self, old: &Figures, new: &Figures) -> Vec<String> {
        let rate =
            |count: u64, figures: &Figures| count as f64 / (figures.count as f64 + count as f64).max(1.0);
        let counts = [("errors", old.errors, new.errors), ("failovers", old.failovers, new.failovers)];
        let worse = counts
            .into_iter()
            .filter(|&(_, a, b)| b > a && rate(b, new) > rate(a, old) * (1.0 + self.max_regression.0));
        let stall =
            new.oldest_inflight_ns.filter(|&age| age >= STALL && old.oldest_inflight_ns < Some(STALL));
        worse
            .map(|(what, a, b)| format!("{what} went from {a} to {b}"))
            .chain(stall.map(|age| format!("a request stalled for {age}")))
            .collect()
    }

    /// With mappings, only those are compared.
    pub fn compare(self, before: &Run, after: &Run, mappings: &[Mapping]) -> Result<Comparison> {
        let mut devices = Vec::new();
        for Mapping(old, new) in mappings {
            let mut pair = self.pair([before, after], Some(&before.named(old)?), Some(&after.named(new)?));
            // What was asked for by name is never passed over.
            pair.result =
                if pair.result == Verdict::NotJudged { Verdict::TooFewSamples } else { pair.result };
            devices.push(pair);
        }
        if mappings.is_empty() {
            let (old, mut new) = (before.disks(), after.disks());
            let mut partners: Vec<Option<DeviceActivity>> = vec![None; old.len()];
            for exact in [true, false] {
                for (old, partner) in old.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
                    *partner = new
                        .iter()
                        .position(|new| likeness(&old.device, &new.device) == Some(exact))
                        .map(|place| new.remove(place));
                }
            }
            devices.extend(
                old.iter()
                    .zip(&partners)
                    .map(|(old, new)| self.pair([before, after], Some(old), new.as_ref())),
            );
            devices.extend(new.iter().map(|new| self.pair([before, after], None, Some(new))));
        }
        let worst = devices.iter().map(|pair| pair.result).max().filter(|&worst| worst != Verdict::NotJudged);
        Ok(Comparison { version: 1, result: worst.unwrap_or(Verdict::TooFewSamples), gate: self, devices })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DiskId, Transport, Waiting};
    use crate::testing::{interval, path, requests};

    /// Paths, each with its name, target address, requests and their microseconds.
    fn run(paths: &[(&str, &str, usize, u64)]) -> Activity {
        let disk = |&(name, address, count, micros): &(&str, &str, usize, u64)| {
            let device = Device { address: Some(format!("traddr={address}")), ..path(name, Transport::Tcp) };
            interval(0, &device, requests(&[(count, [0, 0, micros, 0])])).activity.devices[&DiskId(1)].clone()
        };
        Activity { devices: (1..).map(DiskId).zip(paths.iter().map(disk)).collect(), ..Activity::default() }
    }

    fn verdict(before: &Activity, after: &Activity, mappings: &[Mapping]) -> Verdict {
        let gate = Gate {
            max_regression: Share(0.1),
            min_delta_ns: Nanos::micros(50),
            percentiles: vec![Percentile(50.0), Percentile(99.0)],
        };
        let [before, after] = [before, after].map(|totals| Run { totals, length: Nanos::SECOND });
        gate.compare(&before, &after, mappings).unwrap().result
    }

    #[test]
    fn paths_are_matched_by_address_when_their_names_swap() {
        let (before, swapped) = (
            run(&[("a", "x", 2000, 100), ("b", "y", 2000, 900)]),
            run(&[("b", "x", 2000, 100), ("a", "y", 2000, 900)]),
        );
        assert_eq!(verdict(&before, &swapped, &[]), Verdict::Pass);
        assert_eq!(verdict(&before, &swapped, &["a=a".parse().unwrap()]), Verdict::Regression);
        assert_eq!(verdict(&before, &run(&[("a", "x", 2000, 100)]), &[]), Verdict::Vanished);
    }

    #[test]
    fn a_regression_must_pass_both_limits() {
        let verdicts = [(100, 140), (1000, 1060), (100, 170)]
            .map(|(a, b)| verdict(&run(&[("a", "x", 2000, a)]), &run(&[("a", "x", 2000, b)]), &[]));
        assert_eq!(verdicts, [Verdict::Pass, Verdict::Pass, Verdict::Regression]);
    }

    #[test]
    fn lack_of_evidence_never_passes() {
        let (busy, few, idle) =
            (run(&[("a", "x", 2000, 100)]), run(&[("a", "x", 900, 100)]), run(&[("a", "x", 0, 0)]));
        for (before, after) in [(&busy, &few), (&busy, &idle), (&idle, &idle), (&Activity::default(), &busy)]
        {
            assert_eq!(verdict(before, after, &[]), Verdict::TooFewSamples);
        }
        let with_background = run(&[("a", "x", 2000, 100), ("b", "y", 5, 100)]);
        assert_eq!(verdict(&with_background, &with_background, &[]), Verdict::Pass);
    }

    #[test]
    fn new_errors_or_a_stall_fail_however_fast_the_rest_is() {
        let before = run(&[("a", "x", 2000, 100)]);
        let (mut failing, mut stalled) = (before.clone(), before.clone());
        failing.devices.get_mut(&DiskId(1)).unwrap().counts.insert(IoCount::Errors, 1);
        stalled.devices.get_mut(&DiskId(1)).unwrap().oldest =
            Some(Waiting { age: Nanos::secs(5), queue: None, issued: true });
        assert_eq!(
            [verdict(&before, &failing, &[]), verdict(&before, &stalled, &[])],
            [Verdict::Regression; 2]
        );
    }
}
