//! The admin commands that a drive has had lately. Some drives are slow for seconds after one.

use std::collections::VecDeque;

use jiff::Timestamp;
use nvmelag_core::model::{Counter, Nanos};

use crate::measure::DeviceWindow;
use crate::params::detect::{NEAR, REMEMBERED, ROUTINE, ROUTINE_WITHIN};

/// An admin command with which an episode began.
#[derive(Clone, Copy, Debug)]
pub struct AdminCommand {
    /// It was nvmelag's read of the drive's health.
    pub is_own: bool,
    /// The end of the interval in which it was counted.
    counted_at: Timestamp,
}

/// One for each interval that had any, oldest first.
#[derive(Clone, Default)]
pub struct AdminCommands {
    commands: VecDeque<AdminCommand>,
    /// Those up to this time came during an episode, as nvmelag's read for it does.
    ignored_until: Option<Timestamp>,
}

impl AdminCommands {
    /// `episode` is the command with which the episode under way began. Whose it was may be learned only now.
    pub fn observe(&mut self, window: &DeviceWindow, episode: Option<&mut AdminCommand>) {
        let all = window.counter(Counter::AdminCommands);
        let mut own = window.counter(Counter::HealthReads);
        // nvmelag's reads may be counted an interval after their commands.
        if let Some(last) = self.commands.back_mut()
            && own > all
            && !last.is_own
            && Nanos::between(last.counted_at, window.start) < window.length.times(0.5)
        {
            last.is_own = true;
            own = if all > 0 { own - 1 } else { 0 };
            if let Some(command) = episode.filter(|command| command.counted_at == last.counted_at) {
                command.is_own = true;
            }
        }
        if all > 0 || own > 0 {
            self.commands.push_back(AdminCommand { is_own: own > 0, counted_at: window.end });
        }
        self.commands.retain(|command| Nanos::between(command.counted_at, window.end) < REMEMBERED);
    }

    pub fn ignore_until(&mut self, time: Timestamp) {
        self.ignored_until = Some(time);
    }

    /// Call this in the interval that proves an episode, so that a read made because of it is not yet among them.
    pub fn at_onset(&self, start: Timestamp) -> Option<AdminCommand> {
        // Half an interval, because their ends do not fall on whole seconds.
        let margin = Nanos::millis(500);
        let (from, to) = ((NEAR - margin).before(start), (NEAR + margin).after(start));
        let within =
            |from, to| self.commands.iter().filter(move |each| (from..to).contains(&each.counted_at));
        if within(ROUTINE_WITHIN.before(from), from).count() >= ROUTINE {
            return None;
        }
        within(from, to).find(|command| Some(command.counted_at) > self.ignored_until).copied()
    }
}
