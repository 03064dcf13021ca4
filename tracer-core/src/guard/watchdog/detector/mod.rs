//! The state machine of one priority and direction.

use super::step::{CounterDelta, CounterSemantics, Counters, Difference, Step};
use super::trickle::{Trickle, UsualTraffic};
use super::verdict::{self, Criteria};
use crate::model::{LinkSpeed, Merge, Moment, Nanos, Pause, PauseState, Reason};

/// Steps are kept for twice `detect`, and for at least this long.
const HISTORY: Nanos = Nanos::secs(2);
/// However slow the reads, enough steps are kept to have one between two that have frames.
const LEAST_STEPS: usize = 4;
/// Healthy ports pause a little all the time. From this share up, a lane is read more often.
const NOTABLE_SHARE: f64 = 0.1;
/// It goes on being read more often for this many steps.
const NOTABLE_STEPS: usize = 3;
/// A NIC's stall timeout is at least 80 ms, so the priority that tripped it paused for longer than this.
pub const LEAST_STALL: Nanos = Nanos::millis(50);

/// How patient the watchdog is.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Held for this long: a storm.
    pub detect: Nanos,
    /// Quiet for this long: it has ended.
    pub restore: Nanos,
}

/// The start or the end of an episode. A start comes with the steps that show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    Began(PauseState, Step),
    /// A storm has begun, on the word of the NIC's own storm counter.
    NicStalled(Step),
    /// A suspicion has begun: since its stall, the NIC has neither discarded nor received.
    SilentSinceStall(Step),
    Ended(Reason),
}

/// A time in a state that is worse than healthy.
struct Episode {
    state: PauseState,
    /// How long it has been without support, and over how many steps.
    unsupported: Nanos,
    unsupported_steps: usize,
    /// The pause counters have shown this state.
    is_shown_by_pause: bool,
    /// The NIC has counted a storm of its own, after which it discards instead of pausing.
    is_nic_stall: bool,
    /// A packet has moved since it last had support.
    has_moved: bool,
}

impl Episode {
    fn new(state: PauseState) -> Self {
        Self {
            state,
            unsupported: Nanos::ZERO,
            unsupported_steps: 0,
            is_shown_by_pause: false,
            is_nic_stall: false,
            has_moved: false,
        }
    }

    fn support(&mut self) {
        self.unsupported = Nanos::ZERO;
        self.unsupported_steps = 0;
        self.has_moved = false;
    }

    /// A stalled NIC to which nothing is sent looks like an idle one. Only a packet tells them apart.
    fn may_still_be_stalled(&self) -> bool {
        self.is_nic_stall && !self.has_moved
    }
}

/// Turns one lane's readings into episodes.
#[derive(Default)]
pub struct StormDetector {
    delta: CounterDelta,
    speed: Option<LinkSpeed>,
    usual: UsualTraffic,
    /// What the newest step was judged by.
    criteria: Option<Criteria>,
    /// Oldest first.
    steps: Vec<Step>,
    episode: Option<Episode>,
    blind_since: Option<Moment>,
    /// Readings are missing from the step under way. Counters that were reset meanwhile may have climbed
    /// back past their old values, so that step may show too little pause, or too few packets.
    has_gap: bool,
    /// When the newest step ended, if it shows a storm.
    storm_seen_at: Option<Moment>,
    /// Its PFC has been turned off by nvmelag, or is about to be.
    pub is_quarantined: bool,
    /// What has happened since this was last taken.
    pub unreported: Pause,
}

impl StormDetector {
    /// `None` until two readings have been compared.
    pub fn state(&self) -> Option<PauseState> {
        if let Some(episode) = &self.episode {
            Some(episode.state)
        } else if self.blind_since.is_some() {
            Some(PauseState::Unknown)
        } else {
            self.steps.last().map(|_| PauseState::Ok)
        }
    }

    pub fn storm_seen_at(&self) -> Option<Moment> {
        self.storm_seen_at
    }

    pub fn blind_since(&self) -> Option<Moment> {
        self.blind_since
    }

    /// The next reading comes late.
    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }

    /// Whether the lane is worth reading more often.
    pub fn is_paused(&self) -> bool {
        let is_notable = |step: &Step| {
            step.has_pause()
                && (!step.has_packets() || step.held_share() > NOTABLE_SHARE || verdict::may_be_held(step))
        };
        self.blind_since.is_none() && self.steps.iter().rev().take(NOTABLE_STEPS).any(is_notable)
    }

    /// Whether the lane has stopped, and only `detect` has yet to pass.
    pub fn is_confirming(&self) -> bool {
        let Some((criteria, newest)) = self.criteria.zip(self.steps.last()) else { return false };
        let awaits_alert = match &self.episode {
            Some(episode) => episode.is_nic_stall && episode.state < PauseState::Storm,
            None => self.blind_since.is_none(),
        };
        awaits_alert && criteria.is_stopped(newest)
    }

    /// The last two steps together, since a stall may fall on both sides of a read.
    fn last_two_steps(&self) -> Step {
        Step::merged(self.steps.iter().rev().take(2))
    }

    /// Whether this lane has just paused for long enough to trip the NIC's stall timeout.
    pub fn may_have_stalled(&self) -> bool {
        self.blind_since.is_none() && self.last_two_steps().held() >= LEAST_STALL
    }

    fn note_state(&mut self) {
        self.unreported.merge_from(&Pause { state: self.state(), ..Pause::default() });
    }

    pub fn observe(
        &mut self,
        now: Moment,
        counters: Counters,
        semantics: CounterSemantics,
        speed: Option<LinkSpeed>,
        timing: Timing,
    ) -> Vec<Transition> {
        // Across a change of speed, the faster one gives the shorter pause.
        let step_speed = self.speed.zip(speed).map(|(before, now)| before.max(now));
        self.speed = speed;
        let step = match self.delta.next(now, counters, semantics.cache) {
            Difference::Pending => return Vec::new(),
            Difference::Blind => None,
            Difference::Known(pause) => Step::new(pause, semantics, step_speed),
        };
        let Some(step) = step else { return self.blind(now, timing).into_iter().collect() };
        let mut transitions = Vec::new();
        // Zeroes that are believed only because they have lasted do not show that a storm is over.
        if self.blind_since.is_some() && counters.has_never_paused() && !step.has_packets() {
            let is_lost = self.episode.as_ref().is_some_and(|episode| episode.is_shown_by_pause);
            if is_lost {
                transitions.extend(self.end(Reason::CountersGone));
            }
        }
        self.blind_since = None;
        self.unreported.merge_from(&step.pause);
        self.steps.push(step);
        self.forget_old_steps(timing.detect.times(2.0).max(HISTORY));

        let is_healthy = self.episode.is_none() && !step.has_pause();
        let trickle = if is_healthy { Trickle::of_link(speed) } else { self.usual.trickle(speed) };
        let criteria = Criteria { semantics, detect: timing.detect, trickle };
        self.criteria = Some(criteria);
        if self.episode.is_none() && !verdict::is_much_paused(&step) && !verdict::may_be_held(&step) {
            self.usual.note(&step);
        }

        transitions.extend(self.wind_down(&step, &criteria, timing.restore));
        transitions.extend(self.escalate(&criteria));
        let is_storm_seen = self.episode.as_ref().is_some_and(|episode| {
            episode.state == PauseState::Storm
                && episode.is_shown_by_pause
                && criteria.sustains(PauseState::Storm, &self.steps)
        });
        // A step across a gap, or whose paused time is unproven, is enough for an alert but not for a change of the NIC.
        let is_sure =
            is_storm_seen && !self.has_gap && verdict::keeps_to_the_clock(&self.steps, semantics.cache);
        self.storm_seen_at = is_sure.then_some(now);
        self.has_gap = false;
        self.note_state();
        transitions
    }

    /// Keeps the steps that reach into the last `span`.
    fn forget_old_steps(&mut self, span: Nanos) {
        let mut covered = Nanos::ZERO;
        let mut needed = 0;
        for step in self.steps.iter().rev() {
            if covered >= span {
                break;
            }
            covered = covered + step.length();
            needed += 1;
        }
        self.keep_last(needed.max(LEAST_STEPS));
    }

    fn keep_last(&mut self, count: usize) {
        self.steps.drain(..self.steps.len().saturating_sub(count));
    }

    /// Ends an episode that has been without support for `restore`, with the reason that fits what is left.
    fn wind_down(&mut self, step: &Step, criteria: &Criteria, restore: Nanos) -> Vec<Transition> {
        let Some(episode) = &mut self.episode else { return Vec::new() };
        episode.has_moved |= step.has_packets();
        let is_in_doubt = episode.may_still_be_stalled() && !self.is_quarantined;
        let stays_suspect = is_in_doubt && episode.state == PauseState::Suspect;
        if stays_suspect || criteria.sustains(episode.state, &self.steps) {
            episode.support();
            return Vec::new();
        }
        episode.unsupported_steps += 1;
        if self.has_gap {
            return Vec::new();
        }
        episode.unsupported = episode.unsupported + step.length();
        // This read's discards are yet to be told, and may show that the stall goes on.
        let awaits_discards = episode.is_nic_stall && episode.unsupported_steps == 1;
        if episode.unsupported < restore || awaits_discards {
            return Vec::new();
        }
        // The first of those steps may hold the episode's own tail, which says nothing of what is left.
        let since_tail = episode.unsupported_steps - 1;
        let remaining = criteria.remaining(&self.steps[self.steps.len().saturating_sub(since_tail)..]);
        let reason = match remaining {
            Some((state, _)) if state < episode.state => Reason::Eased,
            Some(_) => return Vec::new(),
            // The next step will tell.
            None if verdict::is_much_paused(step) || criteria.sustains(episode.state, &[*step]) => {
                return Vec::new();
            }
            None if is_in_doubt => Reason::Eased,
            None => Reason::Recovered,
        };
        // What has just ended is no evidence for what comes next.
        self.keep_last(since_tail.max(1));
        let mut transitions = Vec::from_iter(self.end(reason));
        if let Some((state, evidence)) = remaining {
            self.episode = Some(Episode { is_nic_stall: is_in_doubt, ..Episode::new(state) });
            transitions.push(Transition::Began(state, evidence));
        } else if is_in_doubt {
            self.episode = Some(Episode { is_nic_stall: true, ..Episode::new(PauseState::Suspect) });
            transitions.push(Transition::SilentSinceStall(self.last_two_steps()));
        }
        transitions
    }

    /// Begins an episode if the steps show something worse than the present state.
    fn escalate(&mut self, criteria: &Criteria) -> Vec<Transition> {
        let Some((state, evidence)) = criteria.onset(&self.steps) else { return Vec::new() };
        if let Some(episode) = &mut self.episode
            && episode.state >= state
        {
            episode.is_shown_by_pause |= episode.state == state;
            return Vec::new();
        }
        let mut transitions = Vec::from_iter(self.end(Reason::Escalated));
        transitions.push(Transition::Began(state, evidence));
        self.episode = Some(Episode { is_shown_by_pause: true, ..Episode::new(state) });
        transitions
    }

    /// The NIC has counted a storm of its own, and this lane is to tell of it.
    pub fn nic_stalled(&mut self) -> Vec<Transition> {
        let mut transitions = Vec::new();
        if self.state() != Some(PauseState::Storm) {
            transitions.extend(self.end(Reason::Escalated));
            transitions.push(Transition::NicStalled(self.last_two_steps()));
        }
        let episode = self.episode.get_or_insert(Episode::new(PauseState::Storm));
        episode.is_nic_stall = true;
        episode.support();
        self.note_state();
        transitions
    }

    /// The NIC has discarded packets. After a stall, and with no progress, that means it is still stalled.
    pub fn nic_discarded(&mut self) {
        let has_moved = self.criteria.is_some_and(|criteria| criteria.has_moved_lately(&self.steps));
        if let Some(episode) = &mut self.episode
            && episode.is_nic_stall
            && !has_moved
        {
            episode.support();
        }
    }

    /// Under a quarantine, a lane that falls silent or vanishes does so because of it.
    pub fn end(&mut self, reason: Reason) -> Option<Transition> {
        self.storm_seen_at = None;
        self.episode.take()?;
        let is_hidden = matches!(reason, Reason::Recovered | Reason::LinkDown | Reason::CountersGone);
        Some(Transition::Ended(if is_hidden && self.is_quarantined { Reason::Quarantined } else { reason }))
    }

    /// A reading that says nothing. An episode outlasts brief blindness, and never recovers by it.
    pub fn blind(&mut self, now: Moment, timing: Timing) -> Option<Transition> {
        self.storm_seen_at = None;
        self.has_gap = true;
        let lasted = now - *self.blind_since.get_or_insert(now);
        if lasted >= timing.detect {
            self.steps.clear();
        }
        let ended = if lasted >= timing.restore { self.end(Reason::CountersGone) } else { None };
        self.note_state();
        ended
    }

    /// The counters are not there, and may be different ones when they return.
    pub fn absent(&mut self, now: Moment, timing: Timing) -> Option<Transition> {
        self.delta = CounterDelta::default();
        let mut quarantined = None;
        if self.is_quarantined {
            // The release is a trial, which the storm from before it must not decide.
            self.steps.clear();
            quarantined = self.end(Reason::Quarantined);
        }
        quarantined.or(self.blind(now, timing))
    }

    pub fn link_down(&mut self, now: Moment, timing: Timing) -> Option<Transition> {
        self.steps.clear();
        let ended = self.end(Reason::LinkDown);
        self.absent(now, timing);
        ended
    }
}

#[cfg(test)]
mod tests;
