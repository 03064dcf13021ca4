//! Causes with their shares of the lost time.

use nvmelag_core::model::{Cause, Confidence};
use nvmelag_core::order::OrderBy;

use crate::params::finding::{DOUBT, LEAST_SHARE, LIKELY_PART, PROVEN_PART};

/// A cause, and the share of the lost time that it explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CauseShare {
    pub cause: Cause,
    pub share: f64,
    pub confidence: Confidence,
}

impl CauseShare {
    /// A cause that explains all of the time.
    pub fn whole(cause: Cause, confidence: Confidence) -> Self {
        Self { cause, share: 1.0, confidence }
    }
}

/// Shares that are being added up. A cause has a part for each confidence.
#[derive(Default)]
pub struct Shares(Vec<CauseShare>);

impl Shares {
    pub fn add(&mut self, cause: Cause, share: f64, confidence: Confidence) {
        match self.0.iter_mut().find(|known| (known.cause, known.confidence) == (cause, confidence)) {
            Some(known) => known.share += share,
            None => self.0.push(CauseShare { cause, share, confidence }),
        }
    }

    /// Adds `own`, or else `instead` in its place. A replacement that is only possible leaves `own` a part.
    pub fn add_or_replace(&mut self, own: CauseShare, instead: Option<(Cause, Confidence)>) {
        let Some((cause, confidence)) = instead else {
            return self.add(own.cause, own.share, own.confidence);
        };
        let doubt = if confidence == Confidence::Possible { DOUBT } else { 0.0 };
        self.add(cause, own.share * (1.0 - doubt), confidence);
        self.add(own.cause, own.share * doubt, Confidence::Possible);
    }

    /// `causes`, with `instead` in the place of those that `replaces` picks.
    pub fn replaced(
        causes: &[CauseShare],
        replaces: impl Fn(Cause) -> bool,
        instead: (Cause, Confidence),
    ) -> Vec<CauseShare> {
        let mut shares = Self::default();
        for &own in causes {
            shares.add_or_replace(own, replaces(own.cause).then_some(instead));
        }
        shares.ranked()
    }

    pub fn at_most(&mut self, cause: Cause, confidence: Confidence) {
        for known in self.0.iter_mut().filter(|known| known.cause == cause) {
            known.confidence = known.confidence.min(confidence);
        }
    }

    /// All the parts of a cause. A measured part does not prove one that was inferred.
    fn total(&self, cause: Cause) -> CauseShare {
        let at_least = |confidence| {
            let parts = self.0.iter().filter(|part| part.cause == cause && part.confidence >= confidence);
            parts.map(|part| part.share).sum::<f64>()
        };
        let share = at_least(Confidence::Possible);
        let levels = [(Confidence::Proven, PROVEN_PART), (Confidence::Likely, LIKELY_PART)];
        let reached = levels.into_iter().find(|&(level, least)| at_least(level) > least * share);
        CauseShare { cause, share, confidence: reached.map_or(Confidence::Possible, |(level, _)| level) }
    }

    /// The greatest first, and never none. Failed requests matter however little time they took.
    pub fn ranked(self) -> Vec<CauseShare> {
        let mut totals: Vec<CauseShare> = Vec::new();
        for part in &self.0 {
            if totals.iter().all(|total| total.cause != part.cause) {
                totals.push(self.total(part.cause));
            }
        }
        totals.order_by(|a, b| b.share.total_cmp(&a.share));
        let mut ranked: Vec<CauseShare> = Vec::new();
        for each in totals {
            if ranked.is_empty() || each.share >= LEAST_SHARE || each.cause == Cause::IoErrors {
                ranked.push(CauseShare { share: (each.share * 1000.0).round() / 1000.0, ..each });
            }
        }
        if ranked.is_empty() {
            ranked.push(CauseShare::whole(Cause::Unknown, Confidence::Possible));
        }
        ranked
    }
}
