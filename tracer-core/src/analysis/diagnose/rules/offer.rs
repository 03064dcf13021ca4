//! What a rule says, and how the rules' shares of the lost time add up.

use crate::analysis::diagnose::evidence::Evidence;
use crate::analysis::report::CauseShare;
use crate::model::{Cause, Confidence};

/// A rule that accounts for this much takes all: the rest is within the error of its arithmetic.
const ENOUGH: f64 = 0.6;
/// A cause with less than this share is not worth naming as a runner-up.
const LEAST_SHARE: f64 = 0.1;

/// One rule's explanation.
pub struct Offer {
    pub cause: Cause,
    /// How much of what it was asked about it is large enough, and timely enough, to account for.
    pub explains: f64,
    pub confidence: Confidence,
    pub evidence: Vec<Evidence>,
}

impl Offer {
    /// An inference. It is only possible if it cannot account for most of the time.
    pub fn inferred(cause: Cause, explains: f64, evidence: Vec<Evidence>) -> Self {
        if explains >= ENOUGH {
            Self { cause, explains: 1.0, confidence: Confidence::Likely, evidence }
        } else {
            Self { cause, explains, confidence: Confidence::Possible, evidence }
        }
    }

    pub fn at_most(self, confidence: Confidence) -> Self {
        Self { confidence: self.confidence.min(confidence), ..self }
    }
}

/// Causes with their shares of the lost time.
#[derive(Default)]
pub struct Shares(Vec<CauseShare>);

impl Shares {
    /// A cause that is added again keeps the confidence of its greater part.
    pub fn add(&mut self, cause: Cause, share: f64, confidence: Confidence) {
        match self.0.iter_mut().find(|known| known.cause == cause) {
            Some(known) => {
                if share > known.share {
                    known.confidence = confidence;
                }
                known.share += share;
            }
            None => self.0.push(CauseShare { cause, share, confidence }),
        }
    }

    pub fn at_most(&mut self, cause: Cause, confidence: Confidence) {
        for known in self.0.iter_mut().filter(|known| known.cause == cause) {
            known.confidence = known.confidence.min(confidence);
        }
    }

    /// The greatest first, and never none. Failed requests matter however little time they took.
    pub fn ranked(mut self) -> Vec<CauseShare> {
        self.0.sort_by(|a, b| b.share.total_cmp(&a.share));
        let mut ranked: Vec<CauseShare> = Vec::new();
        for each in self.0 {
            if ranked.is_empty() || each.share >= LEAST_SHARE || each.cause == Cause::IoErrors {
                ranked.push(CauseShare { share: (each.share * 1000.0).round() / 1000.0, ..each });
            }
        }
        if ranked.is_empty() {
            ranked.push(CauseShare { cause: Cause::Unknown, share: 1.0, confidence: Confidence::Possible });
        }
        ranked
    }
}
