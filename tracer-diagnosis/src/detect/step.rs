//! Finds a new fault on top of a mild episode, such as garbage collection or saturation. The episode is cut
//! where it becomes clearly worse, and again where it falls back, so that the fault has its own start and cause.

use super::episode::{Episode, TroubledInterval};
use crate::params::detect::{LEVEL_MEMORY, MILD, SETTLED, STEP, STEP_SECONDS};

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Up,
    Down,
    /// The device has become saturated, or is slow without being so any more.
    Saturation,
}

/// What may turn out to be a step.
#[derive(Clone)]
struct Candidate {
    step: Step,
    before: Episode,
    since: Vec<TroubledInterval>,
}

/// Follows the episodes of one device that come without a break.
#[derive(Clone, Default)]
pub struct StepFinder {
    /// The logarithm of the mild episode's recent slowdown, and the seconds that it rests on.
    level: f64,
    seconds: f64,
    /// The present episode began with a step up from that level.
    is_above: bool,
    candidate: Option<Candidate>,
}

impl StepFinder {
    fn step_at(&self, episode: &Episode, newest: &TroubledInterval) -> Option<Step> {
        let rise = if newest.has_fault() { f64::INFINITY } else { newest.slowdown.of_all - self.level };
        if self.is_above {
            return (rise < STEP / 2.0).then_some(Step::Down);
        }
        if self.seconds < SETTLED || self.level >= MILD || episode.is_harmful || episode.has_faults {
            return None;
        }
        let is_rising = self.candidate.as_ref().is_some_and(|candidate| candidate.step == Step::Up);
        if rise >= if is_rising { STEP / 2.0 } else { STEP } {
            return Some(Step::Up);
        }
        (episode.saturated_series().is_some() != newest.saturated.is_some()).then_some(Step::Saturation)
    }

    /// Call this before `newest` is added to `episode`. At a step, it gives the episode up to the step and the
    /// one that follows, which has `newest` too.
    pub fn observe(&mut self, episode: &Episode, newest: &TroubledInterval) -> Option<(Episode, Episode)> {
        let step = self.step_at(episode, newest);
        self.candidate.take_if(|candidate| Some(candidate.step) != step);
        let slowdown = newest.slowdown;
        if !self.is_above && step != Some(Step::Up) && slowdown.seconds > 0.0 {
            self.seconds += slowdown.seconds;
            let weight = (slowdown.seconds / self.seconds.min(LEVEL_MEMORY)).min(1.0);
            self.level += weight * (slowdown.of_all - self.level);
        }
        let step = step?;
        let candidate = self.candidate.get_or_insert_with(|| Candidate {
            step,
            before: episode.clone(),
            since: Vec::new(),
        });
        candidate.since.push(newest.clone());
        let seconds: f64 = candidate.since.iter().map(|each| each.slowdown.seconds.max(1.0)).sum();
        let needed = if step == Step::Saturation { SETTLED } else { STEP_SECONDS };
        let is_sure = newest.has_fault() || candidate.since.len() > 1 && seconds >= needed;
        let Candidate { before, since, .. } = self.candidate.take_if(|_| is_sure)?;
        self.is_above = step == Step::Up;
        let mut after = before.followed_by(&since[0].window, self.is_above);
        since.iter().for_each(|each| after.add_troubled(each));
        after.is_harmful &= step != Step::Down;
        Some((before, after))
    }
}
