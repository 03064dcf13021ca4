//! The events that a report lists. A flood of one kind must not push out the one that explains it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{Event, EventKind, Importance};
use crate::recording::UnknownEvent;
use crate::text::grouped;

const MAX_EVENTS: usize = 1000;
/// So many of the first and of the last of each kind are kept, however unimportant the kind.
const KEPT_AT_EACH_END: usize = 5;

/// An entry of a report's `events`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum ListedEvent {
    Known(Event),
    Unknown(UnknownEvent),
}

impl ListedEvent {
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Known(event) => event.time,
            Self::Unknown(event) => event.time,
        }
    }
}

/// The events of a run, thinned out whenever they become too many.
#[derive(Default)]
pub struct EventList {
    events: Vec<Event>,
    seen: u64,
}

impl EventList {
    pub fn extend(&mut self, events: &[Event]) {
        self.seen += events.len() as u64;
        self.events.extend_from_slice(events);
        if self.events.len() >= 2 * MAX_EVENTS {
            self.events = self.kept();
        }
    }

    /// The most important, in their order. A start and its end are kept or left out together. Among
    /// equals, those in the middle go first: how trouble began and how it stands now say the most.
    pub fn kept(&self) -> Vec<Event> {
        let mut ranked = Vec::new();
        for ((importance, _), episodes) in self.episodes_by_kind() {
            let count = episodes.len();
            for (place, episode) in episodes.into_iter().enumerate() {
                let from_nearer_end = place.min(count - 1 - place);
                ranked.push((
                    (from_nearer_end >= KEPT_AT_EACH_END, Reverse(importance), from_nearer_end),
                    episode,
                ));
            }
        }
        ranked.sort();
        let mut kept = Vec::new();
        for (_, episode) in ranked {
            if kept.len() + episode.len() <= MAX_EVENTS {
                kept.extend(episode);
            }
        }
        kept.sort_unstable();
        kept.into_iter().map(|index| self.events[index].clone()).collect()
    }

    /// An episode is the index of an event, and of its end if it has one.
    fn episodes_by_kind(&self) -> BTreeMap<(Importance, EventKind), Vec<Vec<usize>>> {
        let mut episodes: Vec<Vec<usize>> = Vec::new();
        let mut open = BTreeMap::<String, usize>::new();
        for (index, event) in self.events.iter().enumerate() {
            if let Some(id) = event.pair_key() {
                if event.is_start() {
                    open.insert(id, episodes.len());
                } else if let Some(episode) = open.remove(&id) {
                    episodes[episode].push(index);
                    continue;
                }
            }
            episodes.push(vec![index]);
        }
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for episode in episodes {
            let first = &self.events[episode[0]];
            by_kind.entry((first.importance(), first.kind())).or_default().push(episode);
        }
        by_kind
    }

    /// Says so if some are left out.
    pub fn note(&self) -> Option<String> {
        (self.seen > MAX_EVENTS as u64).then(|| {
            format!(
                "of {} events, only the most important are listed, up to {}",
                grouped(self.seen),
                grouped(MAX_EVENTS as u64)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Nanos, Reason, Role};

    /// A start and its end.
    fn episode(kind: EventKind, number: usize) -> [Event; 2] {
        let start = Event::example(kind, Role::Source, Timestamp::UNIX_EPOCH).identified(&number.to_string());
        let end = start.end(start.time, Nanos::SECOND, Reason::Recovered, String::new()).unwrap();
        [start, end]
    }

    #[test]
    fn a_flood_keeps_its_first_and_last_and_pushes_out_no_other_kind() {
        let mut list = EventList::default();
        for number in 0..5000 {
            list.extend(&episode(EventKind::IoStalled, number));
            if number == 2500 {
                list.extend(&episode(EventKind::StormStarted, 0));
                list.extend(&episode(EventKind::PathLost, 0));
            }
        }
        let kept = list.kept();
        assert_eq!(kept.len(), MAX_EVENTS);
        assert!(kept.chunks(2).all(|pair| pair[0].is_start() && pair[0].id == pair[1].id));
        assert_eq!(kept[..2], episode(EventKind::IoStalled, 0));
        assert_eq!(kept[MAX_EVENTS - 2..], episode(EventKind::IoStalled, 4999));
        for kind in [EventKind::StormStarted, EventKind::PathLost] {
            assert!(kept.contains(&episode(kind, 0)[0]), "{kind}");
        }
        assert!(list.note().unwrap().starts_with("of 10,004 events"));
    }
}
