//! What a rule says, and how the hypotheses of all rules divide the lost time.

use enum_map::EnumMap;
use nvmelag_core::model::{Cause, Confidence, Stage};
use nvmelag_core::order::OrderBy;

use super::contrary::Reach;
use crate::finding::{Evidence, Shares};
use crate::params::attribute::ENOUGH;
use crate::params::finding::LEAST_SHARE;

/// What a hypothesis rests on, from the most to the least direct. Each kind can bring about the signs of the
/// kinds below it, so those explain only the time that it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// A storm stops the link, and so takes paths down and makes timers fire.
    StoppedLink,
    /// A command that times out makes the driver take the path down.
    Timeout,
    /// A path that goes down makes requests fail.
    LostPath,
    /// The kernel recorded that requests failed or timed out.
    Failure,
    /// Pause holds back all traffic on a priority, whoever sent it.
    Pause,
    /// A surge of other I/O brings a few retransmits and late wake-ups of its own.
    OtherIo,
    /// A counter rose that is large enough to account for the delay.
    Counter,
    /// A worker waited for a CPU. Steal makes it wait too, and requests pile up behind it.
    WorkerWait,
    /// More was asked of the device.
    Load,
    /// A measured part of a stage.
    MeasuredPart,
}

pub const ALL_STAGES: &[Stage] = &[Stage::Submit, Stage::Driver, Stage::Device, Stage::Completion];

/// One rule's explanation.
#[derive(Clone)]
pub struct Hypothesis {
    pub cause: Cause,
    pub basis: Basis,
    /// The stages in which this cause can lose time.
    pub stages: &'static [Stage],
    /// How much of their time it is large enough, and timely enough, to account for.
    pub explains: f64,
    pub confidence: Confidence,
    pub evidence: Vec<Evidence>,
    pub reach: Reach,
}

impl Hypothesis {
    /// About the device stage.
    pub fn new(
        cause: Cause,
        basis: Basis,
        explains: f64,
        confidence: Confidence,
        evidence: Vec<Evidence>,
    ) -> Self {
        Self { cause, basis, stages: &[Stage::Device], explains, confidence, evidence, reach: Reach::Device }
    }

    /// An inference. It is only possible if it cannot account for most of the time.
    pub fn inferred(cause: Cause, basis: Basis, explains: f64, evidence: Vec<Evidence>) -> Self {
        if explains >= ENOUGH {
            Self::new(cause, basis, 1.0, Confidence::Likely, evidence)
        } else {
            Self::new(cause, basis, explains, Confidence::Possible, evidence)
        }
    }

    pub fn at_most(self, confidence: Confidence) -> Self {
        Self { confidence: self.confidence.min(confidence), ..self }
    }

    pub fn in_stages(self, stages: &'static [Stage]) -> Self {
        Self { stages, ..self }
    }

    pub fn reaching(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }
}

/// The lost time, divided among hypotheses.
pub struct Attribution {
    pub shares: Shares,
    /// Of the hypotheses that got a share worth naming, and of all failures.
    pub evidence: Vec<Evidence>,
    /// The share of each stage that no hypothesis explains.
    pub left: EnumMap<Stage, f64>,
}

impl Attribution {
    /// `lost` is each stage's share of the lost time. The order of `hypotheses` makes no difference: those
    /// with the same basis divide a stage in proportion if together they explain more than all of it.
    pub fn of(lost: EnumMap<Stage, f64>, mut hypotheses: Vec<Hypothesis>) -> Self {
        hypotheses.order_by_key(|each| (each.basis, each.cause));
        let mut attribution = Self { shares: Shares::default(), evidence: Vec::new(), left: lost };
        for alike in hypotheses.chunk_by(|a, b| a.basis == b.basis) {
            let claimed = EnumMap::from_fn(|stage: Stage| {
                alike
                    .iter()
                    .filter(|each| each.stages.contains(&stage))
                    .map(|each| each.explains)
                    .sum::<f64>()
            });
            for each in alike {
                let part = |&stage: &Stage| attribution.left[stage] * each.explains / claimed[stage].max(1.0);
                let share: f64 = each.stages.iter().map(part).sum();
                if share > 0.0 {
                    attribution.shares.add(each.cause, share, each.confidence);
                }
                if share >= LEAST_SHARE || share > 0.0 && each.basis <= Basis::Failure {
                    attribution.evidence.extend(each.evidence.iter().cloned());
                }
            }
            for (stage, left) in &mut attribution.left {
                *left *= 1.0 - claimed[stage].min(1.0);
            }
        }
        attribution
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use strum::IntoEnumIterator;

    use super::*;

    proptest! {
        #![proptest_config(nvmelag_core::testing::seeded())]

        #[test]
        fn the_order_of_the_rules_changes_no_share(
            drawn in prop::collection::vec((0..4_usize, 0.0..1.0, any::<bool>()), 2..8),
            seed: u64,
        ) {
            let bases = [Basis::Failure, Basis::Pause, Basis::Counter, Basis::Load];
            let hypotheses = Cause::iter().zip(drawn).map(|(cause, (basis, explains, is_wide))| {
                let each = Hypothesis::inferred(cause, bases[basis], explains, Vec::new());
                if is_wide { each.in_stages(ALL_STAGES) } else { each }
            });
            let mut hypotheses: Vec<_> = hypotheses.collect();
            let lost = EnumMap::from_array([0.2, 0.1, 0.6, 0.1]);
            let first = Attribution::of(lost, hypotheses.clone());
            fastrand::Rng::with_seed(seed).shuffle(&mut hypotheses);
            let shuffled = Attribution::of(lost, hypotheses);
            prop_assert_eq!(first.left, shuffled.left);
            prop_assert_eq!(first.shares.ranked(), shuffled.shares.ranked());
        }
    }
}
