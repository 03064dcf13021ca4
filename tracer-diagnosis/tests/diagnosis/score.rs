//! Matches the incidents that were told with the faults that were there, and counts the outcome.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence};

use crate::label::{Fault, Told};

/// An incident's edge may be off by this many seconds, or by this share of the fault's length.
const SLACK_SECONDS: f64 = 3.0;
const SLACK_SHARE: f64 = 0.1;

/// The share of its verdicts that must be right at each confidence.
pub fn promised(level: Confidence) -> f64 {
    match level {
        Confidence::Proven => 0.99,
        Confidence::Likely => 0.9,
        Confidence::Possible => 0.6,
    }
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64()
}

/// The share of their joint span that both cover, if they are about the same thing at all.
fn overlap(fault: &Fault, told: &Told) -> Option<f64> {
    let is_same_place = if fault.devices.is_empty() {
        told.devices.is_empty()
    } else {
        !fault.devices.is_disjoint(&told.devices)
    };
    let shared = seconds(fault.start.max(told.start), fault.end.min(told.end));
    let joint = seconds(fault.start.min(told.start), fault.end.max(told.end));
    (is_same_place && shared > -SLACK_SECONDS).then_some(shared / joint.max(1.0))
}

fn is_a_cause(fault: &Fault, cause: Cause) -> bool {
    fault.cause == cause || fault.alternatives.contains(&cause) || fault.second_cause == Some(cause)
}

/// True, but less than could be known.
fn is_vague(fault: &Fault, cause: Cause) -> bool {
    use Cause::{Fabric, FabricLoss, FabricOrTarget, PfcCongestion, PfcStorm, Target, Unknown};
    matches!(
        (cause, fault.cause),
        (Unknown, _)
            | (FabricOrTarget, Fabric | Target)
            | (FabricOrTarget | Fabric, FabricLoss | PfcCongestion | PfcStorm)
    )
}

fn has_right_span(fault: &Fault, told: &Told) -> bool {
    let slack = SLACK_SECONDS.max(SLACK_SHARE * seconds(fault.start, fault.end));
    let lateness = seconds(fault.start, told.start);
    lateness >= -slack
        && (lateness <= slack || fault.is_gradual)
        && seconds(fault.end, told.end).abs() <= slack
}

/// A verdict gives this host no name.
fn has_right_culprit(fault: &Fault, told: &Told) -> bool {
    let Some(named) = &told.culprit else { return false };
    fault.culprits.iter().any(|right| {
        right == named || right.kind == named.kind && named.kind == CulpritKind::Host && named.name.is_empty()
    })
}

/// How many of some were right.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ratio {
    pub part: u32,
    pub whole: u32,
}

impl Ratio {
    pub fn count(&mut self, is_part: bool) {
        self.part += u32::from(is_part);
        self.whole += 1;
    }

    pub fn share(self) -> Option<f64> {
        (self.whole > 0).then(|| f64::from(self.part) / f64::from(self.whole))
    }

    pub fn plus(self, other: Self) -> Self {
        Self { part: self.part + other.part, whole: self.whole + other.whole }
    }
}

#[derive(Default)]
pub struct CauseScore {
    /// Of the incidents that named this cause, those that were right.
    pub precision: Ratio,
    /// Of the faults labelled with this cause, those that were found and rightly named.
    pub recall: Ratio,
}

#[derive(Default)]
pub struct KindScore {
    pub cases: u32,
    pub found: Ratio,
    /// Of the faults that were found.
    pub culprit: Ratio,
    pub devices: Ratio,
    pub span: Ratio,
    /// Of all incidents but duplicates, those that are `likely` or `proven`, and wrong or false.
    pub confidently_wrong: Ratio,
    pub vague: u32,
    pub wrong: u32,
    /// Incidents where there was no fault.
    pub false_incidents: u32,
    /// Further incidents, with the right cause, for a fault that already has one.
    pub duplicates: u32,
}

#[derive(Default)]
pub struct Score {
    pub causes: BTreeMap<Cause, CauseScore>,
    pub kinds: BTreeMap<String, KindScore>,
    /// Of the incidents that name one cause with this confidence, those that were right. `unknown` and
    /// `fabric_or_target` are left out, since they are true too easily.
    pub levels: BTreeMap<Confidence, Ratio>,
    /// Of the cases without a fault.
    pub healthy_device_seconds: f64,
    pub false_while_healthy: u32,
    /// The seconds in which `auto` had the stage probes attached, on each of the hosts that were healthy for hours.
    pub attached_while_healthy: Vec<Ratio>,
}

/// For each fault, the incident that tells of it best with a right cause. No incident serves two.
fn pair(faults: &[Fault], told: &[Told]) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (fault_index, fault) in faults.iter().enumerate() {
        for (told_index, incident) in told.iter().enumerate() {
            if let Some(overlap) = overlap(fault, incident).filter(|_| is_a_cause(fault, incident.cause)) {
                candidates.push((overlap, fault_index, told_index));
            }
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut pairs = vec![None; faults.len()];
    for (_, fault, incident) in candidates {
        if pairs[fault].is_none() && !pairs.contains(&Some(incident)) {
            pairs[fault] = Some(incident);
        }
    }
    pairs
}

impl Score {
    /// Scores one case, and names each way in which its verdict fell short.
    pub fn add(
        &mut self,
        kind: &str,
        device_seconds: f64,
        faults: &[Fault],
        told: &[Told],
    ) -> Vec<&'static str> {
        self.kinds.entry(kind.into()).or_default().cases += 1;
        if faults.is_empty() {
            self.healthy_device_seconds += device_seconds;
            self.false_while_healthy += told.len() as u32;
        }
        let pairs = pair(faults, told);
        let mut flaws = Vec::new();
        for (fault, paired) in faults.iter().zip(&pairs).filter(|(fault, _)| !fault.is_optional) {
            flaws.extend(self.add_fault(kind, fault, paired.map(|index| &told[index])));
        }
        for (index, incident) in told.iter().enumerate() {
            flaws.extend(self.add_incident(kind, faults, incident, pairs.contains(&Some(index))));
        }
        flaws.dedup();
        flaws
    }

    fn add_fault(&mut self, kind: &str, fault: &Fault, told: Option<&Told>) -> Vec<&'static str> {
        let kind = self.kinds.entry(kind.into()).or_default();
        let names_both = |told: &&Told| {
            fault
                .second_cause
                .is_none_or(|second| told.causes.contains(&second) && told.causes.contains(&fault.cause))
        };
        let told = told.filter(names_both);
        kind.found.count(told.is_some());
        self.causes.entry(fault.cause).or_default().recall.count(told.is_some());
        let Some(told) = told else { return vec!["missed"] };
        let mut flaws = Vec::new();
        let mut check = |flaw, ratio: &mut Ratio, is_right| {
            ratio.count(is_right);
            if !is_right {
                flaws.push(flaw);
            }
        };
        check("devices", &mut kind.devices, told.devices == fault.devices);
        check("span", &mut kind.span, has_right_span(fault, told));
        // Where the label also accepts doubt about the side, that verdict has nobody to name.
        let is_doubt = told.cause == Cause::FabricOrTarget && told.cause != fault.cause;
        if !fault.culprits.is_empty() && !is_doubt {
            check("culprit", &mut kind.culprit, has_right_culprit(fault, told));
        }
        flaws
    }

    fn add_incident(
        &mut self,
        kind: &str,
        faults: &[Fault],
        told: &Told,
        is_paired: bool,
    ) -> Option<&'static str> {
        let kind = self.kinds.entry(kind.into()).or_default();
        let near: Vec<&Fault> = faults.iter().filter(|fault| overlap(fault, told).is_some()).collect();
        let has_right_cause = near.iter().any(|fault| is_a_cause(fault, told.cause));
        let is_vague = near.iter().any(|fault| is_vague(fault, told.cause));
        if !matches!(told.cause, Cause::Unknown | Cause::FabricOrTarget) {
            self.levels.entry(told.confidence).or_default().count(has_right_cause || is_vague);
        }
        if !is_paired && has_right_cause {
            kind.duplicates += 1;
            return Some("duplicate");
        }
        self.causes.entry(told.cause).or_default().precision.count(is_paired);
        let is_confidently_wrong = !is_paired && !is_vague && told.confidence >= Confidence::Likely;
        kind.confidently_wrong.count(is_confidently_wrong);
        if is_paired {
            None
        } else if near.is_empty() {
            kind.false_incidents += 1;
            Some("false")
        } else if is_vague {
            kind.vague += 1;
            Some("vague")
        } else {
            kind.wrong += 1;
            Some(if is_confidently_wrong { "confidently-wrong" } else { "wrong" })
        }
    }

    /// One ratio, over all kinds.
    pub fn overall(&self, ratio: impl Fn(&KindScore) -> Ratio) -> Ratio {
        self.kinds.values().map(ratio).fold(Ratio::default(), Ratio::plus)
    }

    pub fn healthy_device_days(&self) -> f64 {
        self.healthy_device_seconds / 86_400.0
    }

    /// The bars that were not reached.
    pub fn shortfalls(&self) -> Vec<String> {
        const LEAST_RIGHT: f64 = 0.9;
        const MOST_CONFIDENTLY_WRONG: f64 = 0.01;
        const MOST_FALSE_A_DAY: f64 = 0.1;
        let mut shortfalls = Vec::new();
        // `unknown` names no cause. It counts against the recall of the cause that it should have named.
        for (cause, score) in self.causes.iter().filter(|(cause, _)| **cause != Cause::Unknown) {
            for (name, ratio) in [("precision", score.precision), ("recall", score.recall)] {
                if ratio.share().is_some_and(|share| share < LEAST_RIGHT) {
                    shortfalls.push(format!("{name} of {cause} is {ratio}"));
                }
            }
        }
        for (level, ratio) in &self.levels {
            if ratio.share().is_some_and(|share| share < promised(*level)) {
                shortfalls.push(format!("{level} is right in {ratio}"));
            }
        }
        for (name, kind) in &self.kinds {
            if kind.culprit.share().is_some_and(|share| share < LEAST_RIGHT) {
                shortfalls.push(format!("the culprit of {name} is right in {}", kind.culprit));
            }
        }
        let wrong = self.overall(|kind| kind.confidently_wrong);
        if wrong.share().is_some_and(|share| share >= MOST_CONFIDENTLY_WRONG) {
            shortfalls.push(format!("confidently wrong: {wrong}"));
        }
        let days = self.healthy_device_days();
        if self.false_while_healthy > 0 && f64::from(self.false_while_healthy) >= MOST_FALSE_A_DAY * days {
            shortfalls.push(format!(
                "{} false incidents in {days:.2} healthy device-days",
                self.false_while_healthy
            ));
        }
        shortfalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn fault(cause: Cause) -> Fault {
        Fault::new(cause, at(100), at(110), ["a".into()].into())
    }

    fn told(cause: Cause, start: i64, end: i64) -> Told {
        Told {
            cause,
            confidence: Confidence::Likely,
            causes: vec![cause],
            start: at(start),
            end: at(end),
            devices: ["a".into()].into(),
            culprit: None,
        }
    }

    fn flaws(faults: &[Fault], told: &[Told]) -> String {
        Score::default().add("kind", 1.0, faults, told).join(" ")
    }

    #[test]
    fn each_way_of_falling_short_is_told_apart() {
        let target = [fault(Cause::Target)];
        let right = told(Cause::Target, 101, 110);
        assert_eq!(flaws(&target, std::slice::from_ref(&right)), "");
        assert_eq!(flaws(&target, &[]), "missed");
        assert_eq!(flaws(&target, &[told(Cause::Target, 100, 104)]), "span");
        assert_eq!(flaws(&target, &[told(Cause::Target, 108, 110), right]), "duplicate");
        assert_eq!(flaws(&target, &[told(Cause::FabricOrTarget, 100, 110)]), "missed vague");
        assert_eq!(flaws(&target, &[told(Cause::Fabric, 100, 110)]), "missed confidently-wrong");
        assert_eq!(flaws(&target, &[told(Cause::Target, 10, 20)]), "missed false");
    }

    #[test]
    fn each_confidence_is_held_to_its_own_rate() {
        let falls_short = |confidence: Confidence, wrong: usize| {
            let mut score = Score::default();
            for case in 0..20 {
                let cause = if case < wrong { Cause::Fabric } else { Cause::Target };
                score.add(
                    "kind",
                    1.0,
                    &[fault(Cause::Target)],
                    &[Told { confidence, ..told(cause, 100, 110) }],
                );
            }
            score.shortfalls().iter().any(|each| each.starts_with(&confidence.to_string()))
        };
        for (level, allowed) in [(Confidence::Proven, 0), (Confidence::Likely, 2), (Confidence::Possible, 8)]
        {
            assert_eq!(
                [falls_short(level, allowed), falls_short(level, allowed + 1)],
                [false, true],
                "{level}"
            );
        }
    }

    #[test]
    fn a_storm_that_hurt_no_disk_may_not_name_one() {
        let storm = Fault { devices: [].into(), ..fault(Cause::PfcStorm) };
        assert_eq!(flaws(&[storm], &[told(Cause::PfcStorm, 100, 110)]), "missed false");
    }

    #[test]
    fn an_optional_fault_may_be_told_or_not() {
        let full = [Fault { is_optional: true, ..fault(Cause::HostQueueing) }];
        assert_eq!(flaws(&full, &[]), "");
        assert_eq!(flaws(&full, &[told(Cause::HostQueueing, 100, 110)]), "");
    }

    #[test]
    fn two_causes_are_found_only_together() {
        let both = [Fault { second_cause: Some(Cause::HostQueueing), ..fault(Cause::LocalDevice) }];
        let mut incident = told(Cause::HostQueueing, 100, 110);
        assert_eq!(flaws(&both, std::slice::from_ref(&incident)), "missed");
        incident.causes.push(Cause::LocalDevice);
        assert_eq!(flaws(&both, &[incident]), "");
    }

    #[test]
    fn one_false_incident_is_allowed_only_in_over_ten_healthy_days() {
        let possible = Told { confidence: Confidence::Possible, ..told(Cause::Unknown, 0, 1) };
        for (days, shortfalls) in [(9.0, 1), (11.0, 0)] {
            let mut score = Score::default();
            score.add("kind", days * 86_400.0, &[], std::slice::from_ref(&possible));
            assert_eq!(score.shortfalls().len(), shortfalls);
        }
    }
}
