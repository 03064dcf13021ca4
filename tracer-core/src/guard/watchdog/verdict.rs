//! What a run of steps shows.

use super::step::{CLOCK_SLACK, CounterSemantics, Step};
use super::trickle::Trickle;
use crate::model::{Merge, Nanos, PauseState};

/// A lane is held when it is paused for this share of the time: brief gaps do not hide a storm.
pub const HELD: f64 = 0.75;
/// A lane that moves packets is congested from this share up.
const CONGESTED: f64 = 0.2;
/// Congestion is judged over at least this long.
const CONGESTION_WINDOW: Nanos = Nanos::SECOND;
/// A state lasts on this much of the pause that began it, so that one at the edge does not flap.
const PAUSE_TO_LAST: f64 = 0.5;
/// For the same reason, a storm outlasts this many times its trickle.
const TRICKLE_TO_LAST: f64 = 1.5;

/// What one lane is judged by.
#[derive(Clone, Copy, Debug)]
pub struct Criteria {
    pub semantics: CounterSemantics,
    pub detect: Nanos,
    pub trickle: Trickle,
}

/// The sums of the last step, the last two, and so on, each with the step before it.
fn windows(steps: &[Step]) -> impl Iterator<Item = (Step, Option<&Step>)> {
    (0..steps.len()).rev().scan(Step::default(), |sum, index| {
        sum.merge_from(&steps[index]);
        Some((*sum, steps[..index].last()))
    })
}

/// Frames do not say when in a step they came. So only the steps between two others that have
/// frames prove how long the pause went on, and a burst cannot pass for more than it was.
fn windows_between_frames(steps: &[Step]) -> impl Iterator<Item = Step> {
    let all_but_newest = &steps[..steps.len().saturating_sub(1)];
    windows(all_but_newest)
        .filter(|(_, before)| before.is_some_and(Step::has_pause))
        .map(|(window, _)| window)
}

/// Frames give only an upper bound on paused time, so they must be able to hold the link.
fn congestion_share(step: &Step) -> f64 {
    if step.pause.paused.is_some() { CONGESTED } else { HELD }
}

pub fn is_much_paused(step: &Step) -> bool {
    step.held_share() >= congestion_share(step)
}

/// Whether no paused time is counted, yet frames come fast enough to hold the link.
pub fn may_be_held(step: &Step) -> bool {
    step.uncounted_share() >= HELD
}

/// Whether the pause under way keeps to the clock, which it does not in too small a unit. The step in which
/// it began cannot tell, since the time before its onset makes up for the excess.
pub fn keeps_to_the_clock(steps: &[Step], cache: Nanos) -> bool {
    let [.., before_newest, _] = steps else { return false };
    let outruns = |window: Step| window.held() > window.length().times(CLOCK_SLACK) + cache;
    before_newest.held_share() >= HELD * PAUSE_TO_LAST && !windows(steps).any(|(window, _)| outruns(window))
}

/// Whether there were at least two frames, and on average one in each `detect`.
pub fn keep_coming(frames: u64, length: Nanos, detect: Nanos) -> bool {
    frames as f64 >= length.share_of(detect).max(2.0)
}

impl Criteria {
    fn has_progress(&self, step: &Step) -> bool {
        self.trickle.is_exceeded_by(step, self.detect)
    }

    fn is_held(&self, window: &Step) -> bool {
        window.held() >= self.detect && window.held_share() >= HELD && !self.has_progress(window)
    }

    /// Whether a storm would follow if the lane went on like this step.
    pub fn is_stopped(&self, step: &Step) -> bool {
        step.held_share() >= HELD && !self.has_progress(step)
    }

    fn held(&self, steps: &[Step]) -> Option<Step> {
        if steps.last()?.pause.paused.is_some() {
            windows(steps).map(|(window, _)| window).find(|window| self.is_held(window))
        } else {
            windows_between_frames(steps).find(|window| self.is_held(window))
        }
    }

    /// Frames that are enough to hold the link, beside a trickle at most.
    fn possibly_held(&self, steps: &[Step]) -> Option<Step> {
        if !may_be_held(steps.last()?) {
            return None;
        }
        windows_between_frames(steps).find(|window| {
            window.length() >= self.detect && may_be_held(window) && !self.has_progress(window)
        })
    }

    /// Any pause that keeps coming, with no silence as long as `detect` and not one packet. A trickle
    /// will not do here: that is how a healthy link with little to carry looks.
    fn persistent(&self, steps: &[Step]) -> Option<Step> {
        let mut silence = Nanos::ZERO;
        let mut first = steps.len();
        for step in steps.iter().rev() {
            silence = if step.has_pause() { Nanos::ZERO } else { silence + step.length() };
            if silence >= self.detect || step.has_packets() {
                break;
            }
            first -= 1;
        }
        windows_between_frames(&steps[first..]).find(|window| window.length() >= self.detect)
    }

    /// What has happened since traffic last moved is left out: it may yet turn out to be a storm.
    fn congested(&self, steps: &[Step]) -> Option<Step> {
        let last_moving = steps.iter().rposition(|step| {
            let is_trickle = !self.trickle.is_exceeded_by(step, Nanos::ZERO);
            step.has_packets() && !(is_trickle && step.held_share() >= HELD)
        })?;
        windows(&steps[..=last_moving]).map(|(window, _)| window).find(|window| {
            window.length() >= CONGESTION_WINDOW && window.held() >= self.detect && is_much_paused(window)
        })
    }

    /// The state that begins with the newest step, if any, and the steps that show it.
    pub fn onset(&self, steps: &[Step]) -> Option<(PauseState, Step)> {
        let newest = steps.last().filter(|newest| newest.has_pause())?;
        if !self.has_progress(newest) {
            if let Some(window) = self.held(steps) {
                let can_prove = self.semantics.sees_all_traffic && newest.pause.packets.is_some();
                return Some((if can_prove { PauseState::Storm } else { PauseState::Suspect }, window));
            }
            if let Some(window) = self.possibly_held(steps).or_else(|| self.persistent(steps)) {
                return Some((PauseState::Suspect, window));
            }
        }
        self.congested(steps).map(|window| (PauseState::Congested, window))
    }

    /// The state that is left after a worse one. It need not last as long as one that begins afresh.
    pub fn remaining(&self, steps: &[Step]) -> Option<(PauseState, Step)> {
        let (all, _) = windows(steps).last()?;
        let state = if all.has_packets() { PauseState::Congested } else { PauseState::Suspect };
        self.onset(steps).or(is_much_paused(&all).then_some((state, all)))
    }

    /// Whether traffic has moved over the last `detect`. One step alone may fall between two bursts.
    pub fn has_moved_lately(&self, steps: &[Step]) -> bool {
        let mut lately = Step::default();
        for step in steps.iter().rev() {
            lately.merge_from(step);
            if lately.length() >= self.detect {
                break;
            }
        }
        self.trickle.times(TRICKLE_TO_LAST).is_exceeded_by(&lately, self.detect)
    }

    /// Whether the newest step keeps `state` going.
    pub fn sustains(&self, state: PauseState, steps: &[Step]) -> bool {
        let Some(newest) = steps.last() else { return false };
        let enough = HELD * PAUSE_TO_LAST;
        match state {
            PauseState::Storm => newest.held_share() >= enough && !self.has_moved_lately(steps),
            PauseState::Suspect => {
                let may_be_held = newest.held_share().max(newest.uncounted_share()) >= enough;
                let is_silent = newest.has_pause() && !newest.has_packets();
                (is_silent || may_be_held) && !self.has_moved_lately(steps)
            }
            _ => newest.held_share() >= congestion_share(newest) * PAUSE_TO_LAST,
        }
    }

    /// The state of one long step: two saved readings.
    pub fn of_one(&self, step: &Step) -> PauseState {
        if step.pause.frames.is_none() && step.pause.paused.is_none() {
            return PauseState::Unknown;
        }
        let keeps_coming = keep_coming(step.pause.frames.unwrap_or(0), step.length(), self.detect);
        let has_paused_time = step.pause.paused.or(step.at_most).is_some();
        let is_doubtful = step.held_share() >= HELD || may_be_held(step);
        let is_suspect = match step.pause.packets {
            Some(_) if self.semantics.sees_all_traffic && self.is_held(step) => return PauseState::Storm,
            Some(0) => is_doubtful || is_much_paused(step) || keeps_coming || step.held() >= self.detect,
            Some(_) => is_doubtful && !self.has_progress(step),
            // With no traffic counter, only a short paused time shows that all is well.
            None => is_doubtful || is_much_paused(step) || (keeps_coming && !has_paused_time),
        };
        if is_suspect {
            PauseState::Suspect
        } else if is_much_paused(step) || (self.semantics.xoff_only && may_be_held(step)) {
            PauseState::Congested
        } else {
            PauseState::Ok
        }
    }
}
