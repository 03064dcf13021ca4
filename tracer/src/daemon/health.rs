//! What is wrong with the daemon's own parts.

use std::sync::Mutex;

use nvmelag_core::model::{Moment, Nanos, Source, Sources};
use nvmelag_core::text;
use nvmelag_linux::threads::lock;

use crate::alert::Losses;

/// How long a dropped event is shown. One burst then outlasts the wait of the rule `NvmelagBlind`.
const LOSS_SHOWN: Nanos = Nanos::secs(15 * 60);

#[derive(Default)]
struct State {
    sources: Sources,
    is_ready: bool,
    reload_failed: bool,
}

/// Each part reports here, and each problem is logged once, with its end.
#[derive(Default)]
pub struct Health(Mutex<State>);

impl State {
    fn set(&mut self, source: Source, problem: Option<String>) {
        let was_failing = matches!(self.sources.get(&source), Some(Some(_)));
        match &problem {
            Some(new) if !self.sources.values().any(|known| *known == problem) => log::warn!("{new}"),
            None if was_failing && source == Source::Selectors => log::info!("every selector matches now"),
            None if was_failing => log::info!("{source} works again"),
            _ => {}
        }
        self.sources.insert(source, problem);
    }
}

impl Health {
    pub fn set(&self, source: Source, problem: Option<String>) {
        lock(&self.0).set(source, problem);
    }

    /// For a source that is late with its first report.
    pub fn set_unless_known(&self, source: Source, problem: String) {
        let mut state = lock(&self.0);
        if !state.sources.contains_key(&source) {
            state.set(source, Some(problem));
        }
    }

    /// Replaces the sources of the observing thread, which come and go with the host's devices.
    pub fn set_observed(&self, sources: Sources) {
        let mut state = lock(&self.0);
        let is_observed = |source: Source| {
            source.is_probe()
                || matches!(source, Source::Counters | Source::RequestCounts | Source::Selectors)
        };
        state.sources.retain(|&source, _| !is_observed(source) || sources.contains_key(&source));
        for (source, problem) in sources {
            state.set(source, problem);
        }
    }

    pub fn sources(&self) -> Sources {
        lock(&self.0).sources.clone()
    }

    pub fn set_ready(&self) {
        lock(&self.0).is_ready = true;
    }

    pub fn is_ready(&self) -> bool {
        lock(&self.0).is_ready
    }

    pub fn set_reload_failed(&self, failed: bool) {
        lock(&self.0).reload_failed = failed;
    }

    pub fn reload_failed(&self) -> bool {
        lock(&self.0).reload_failed
    }
}

/// The problem to show where a driver or the kernel counts otherwise than assumed, with its `consequence`.
pub fn failed_assumption(cases: &[String], consequence: &str) -> Option<String> {
    let first = cases.first()?;
    let others = match cases.len() - 1 {
        0 => String::new(),
        more => format!(" (and likewise on {more} more)"),
    };
    Some(format!(
        "{first}{others}; {consequence}. Please report this, with the file that `nvmelag bundle` writes"
    ))
}

/// Names the queues that have dropped events lately, if any has.
pub fn recent_losses(losses: &[(String, Losses)], now: Moment) -> Option<String> {
    let mut sentences = Vec::new();
    for (name, losses) in losses {
        if let Some((when, kind)) = losses.latest
            && now - when < LOSS_SHOWN
        {
            let count = text::counted(losses.count, "event");
            sentences.push(format!("{name} could not keep up: {count} dropped so far, the last a {kind}"));
        }
    }
    (!sentences.is_empty()).then(|| sentences.join("; "))
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::EventKind;

    use super::*;

    #[test]
    fn one_burst_of_drops_is_shown_for_a_quarter_of_an_hour() {
        let burst = Losses { count: 33, latest: Some((Moment(0), EventKind::StormStarted)) };
        let losses = [("hook:0".to_owned(), burst), ("stdout".to_owned(), Losses::default())];
        assert_eq!(
            recent_losses(&losses, Moment(0) + Nanos::secs(899)).unwrap(),
            "hook:0 could not keep up: 33 events dropped so far, the last a storm_started"
        );
        assert_eq!(recent_losses(&losses, Moment(0) + Nanos::secs(900)), None);
    }
}
