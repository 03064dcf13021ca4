//! The starts that one receiver is not told of yet: those under a silence, and those that only follow from a storm.
//!
//! One that is still under way when its time comes is told then. One that ends first is never told, nor is its end.

use std::collections::BTreeMap;

use nvmelag_core::model::{Event, Moment, Nanos};

use super::Notice;

/// One storm has hundreds of victims, and a chat or a pager takes a message or two a second. So they leave the way
/// free for its source. They do tell in the end, since the source may be a switch, or a host without nvmelag.
const VICTIMS_WAIT: Nanos = Nanos::secs(60);

/// By [`Event::pair_key`], each with the earliest time at which it is told.
#[derive(Default)]
pub struct Held(BTreeMap<String, (Notice, Moment)>);

impl Held {
    /// Says whether the notice is kept from the receiver for now. `is_told` is whether its start has gone there.
    pub fn keeps(&mut self, notice: &Notice, is_silenced: bool, may_wait: bool, is_told: bool) -> bool {
        let event = &notice.event;
        let Some(key) = event.pair_key().filter(|_| !event.test) else { return is_silenced };
        if event.is_end() {
            return self.0.remove(&key).is_some();
        }
        let waits = may_wait && notice.follows_from_storm && !is_told;
        let wait = if waits { VICTIMS_WAIT.times(1.0 + fastrand::f64()) } else { Nanos::ZERO };
        let earlier = self.0.remove(&key).map(|(_, due)| due);
        let due = earlier.unwrap_or(notice.made_at + wait);
        let is_kept = is_silenced || due > notice.made_at;
        self.0.extend(is_kept.then(|| (key, (notice.clone(), due))));
        is_kept
    }

    pub fn has(&self, event: &Event) -> bool {
        event.pair_key().is_some_and(|key| self.0.contains_key(&key))
    }

    /// Gives those whose time has come.
    pub fn take_due(&mut self, now: Moment, is_silenced: impl Fn(&Event) -> bool) -> Vec<Notice> {
        let due = self.0.extract_if(.., |_, (notice, due)| *due <= now && !is_silenced(&notice.event));
        due.map(|(_, (notice, _))| notice).collect()
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::Reason;
    use nvmelag_core::testing::storm;

    use super::*;
    use crate::config::Config;

    fn notices(follows_from_storm: bool) -> [Notice; 2] {
        let start = storm("eth0", "3-rx");
        let end = start.end(start.time, Nanos::SECOND, Reason::Recovered, String::new()).unwrap();
        [start, end].map(|event| Notice { follows_from_storm, ..Notice::new(event, &Config::default()) })
    }

    #[test]
    fn a_victim_tells_only_of_a_storm_that_lasts() {
        let ([start, end], mut held) = (notices(true), Held::default());
        let after = |seconds| start.made_at + Nanos::secs(seconds);
        assert!(held.keeps(&start, false, true, false) && held.keeps(&end, false, true, false));
        assert!(held.take_due(after(999), |_| false).is_empty());
        assert!(held.keeps(&start, false, true, false) && held.take_due(after(59), |_| false).is_empty());
        assert_eq!(held.take_due(after(121), |_| false).len(), 1);
        assert!(!held.keeps(&end, false, true, true));
        assert!(!held.keeps(&start, false, false, false), "this receiver has asked for victims");
    }

    #[test]
    fn trouble_that_outlasts_its_silence_is_told_and_an_end_follows_a_start_that_was() {
        let ([start, end], mut held) = (notices(false), Held::default());
        assert!(held.keeps(&start, true, true, false) && held.take_due(start.made_at, |_| true).is_empty());
        assert_eq!(held.take_due(start.made_at, |_| false).len(), 1);
        assert!(!held.keeps(&end, true, true, true));
    }
}
