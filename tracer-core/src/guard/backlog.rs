//! The events that wait for a receiver: which goes next, and which is dropped when too many wait.
//!
//! A receiver that keeps up gets its events in the order that they happened. One that is behind gets
//! the most important first. Either way an end follows its start, and is dropped only with it.

use std::collections::{BTreeSet, VecDeque};

use crate::model::{Event, Importance, Moment, Nanos};

/// A receiver is behind once an event has waited this long. A burst that it takes at once keeps its order.
const BEHIND_AFTER: Nanos = Nanos::millis(100);

struct Entry<T> {
    item: T,
    since: Moment,
    importance: Importance,
    /// It ends or repeats a start that was taken in, so it takes no room and is never dropped by itself.
    is_owed: bool,
}

/// A bounded queue of events, or of things that carry one.
pub struct Backlog<T> {
    capacity: usize,
    /// Oldest first.
    entries: VecDeque<Entry<T>>,
    /// The ids of starts whose ends are still to come: those taken in, and those dropped.
    open: BTreeSet<String>,
    dropped: BTreeSet<String>,
}

impl AsRef<Event> for Event {
    fn as_ref(&self) -> &Event {
        self
    }
}

/// What pairs a start with its end. A test has no other half.
fn pair_id(event: &Event) -> Option<String> {
    if event.test { None } else { event.pair_key() }
}

impl<T: AsRef<Event>> Backlog<T> {
    /// It holds `capacity` events, and besides those the ends that it owes.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: VecDeque::new(), open: BTreeSet::new(), dropped: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives back what was dropped to make room, which may be `item` itself.
    pub fn push(&mut self, item: T, now: Moment) -> Vec<T> {
        let event = item.as_ref();
        let mut is_owed = false;
        if let Some(id) = pair_id(event) {
            if self.dropped.contains(&id) {
                self.pass_over(event);
                return vec![item];
            }
            if event.is_start() {
                is_owed = !self.open.insert(id);
            } else if event.is_end() {
                is_owed = self.open.remove(&id);
            }
        }
        let importance = event.importance();
        self.entries.push_back(Entry { item, since: now, importance, is_owed });
        if self.entries.len() <= self.capacity || self.droppable().count() <= self.capacity {
            return Vec::new();
        }
        self.drop_one()
    }

    /// Takes note of an event that this receiver does not want, so that no start is remembered for ever.
    pub fn pass_over(&mut self, event: &Event) {
        if event.is_end()
            && let Some(id) = pair_id(event)
        {
            self.open.remove(&id);
            self.dropped.remove(&id);
        }
    }

    /// The event to deliver next.
    pub fn pop(&mut self, now: Moment) -> Option<T> {
        let is_behind = now - self.entries.front()?.since >= BEHIND_AFTER;
        let highest = self.highest()?;
        let mut place = 0;
        if is_behind || highest == Importance::Ready {
            place = self.entries.iter().position(|entry| entry.importance == highest)?;
        }
        self.entries.remove(place).map(|entry| entry.item)
    }

    /// Of the events that wait.
    pub fn highest(&self) -> Option<Importance> {
        self.entries.iter().map(|entry| entry.importance).max()
    }

    /// The first of the most important events, if that is more important than `than`.
    pub fn pop_above(&mut self, than: Importance) -> Option<T> {
        let highest = self.highest().filter(|&highest| highest > than)?;
        let place = self.entries.iter().position(|entry| entry.importance == highest)?;
        self.entries.remove(place).map(|entry| entry.item)
    }

    /// All that waits, in the order that it happened.
    pub fn take_all(&mut self) -> Vec<T> {
        self.entries.drain(..).map(|entry| entry.item).collect()
    }

    fn droppable(&self) -> impl Iterator<Item = (usize, &Entry<T>)> {
        self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_owed)
    }

    /// Among the least important: the oldest that is over, or else the newest that still goes on.
    fn least_missed(&self) -> Option<usize> {
        // A test goes out as soon as the real thing would, but never pushes a real event out.
        if let Some((place, _)) = self.droppable().filter(|(_, entry)| entry.item.as_ref().test).last() {
            return Some(place);
        }
        let lowest = self.droppable().map(|(_, entry)| entry.importance).min()?;
        let mut newest = None;
        for (place, entry) in self.droppable().filter(|(_, entry)| entry.importance == lowest) {
            let goes_on = pair_id(entry.item.as_ref()).is_some_and(|id| self.open.contains(&id));
            if !goes_on {
                return Some(place);
            }
            newest = Some(place);
        }
        newest
    }

    /// Drops one event. If it is a start, its end goes too, now or when it comes.
    fn drop_one(&mut self) -> Vec<T> {
        let Some(entry) = self.least_missed().and_then(|place| self.entries.remove(place)) else {
            return Vec::new();
        };
        let event = entry.item.as_ref();
        let start_id = pair_id(event).filter(|_| event.is_start());
        let mut dropped = vec![entry.item];
        let Some(id) = start_id else { return dropped };
        let follows = |other: &Entry<T>| other.is_owed && pair_id(other.item.as_ref()).as_ref() == Some(&id);
        while let Some(place) = self.entries.iter().position(follows) {
            dropped.extend(self.entries.remove(place).map(|entry| entry.item));
        }
        if self.open.remove(&id) {
            self.dropped.insert(id);
        }
        dropped
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{EventKind, Now, Reason, Role};

    const START: Moment = Moment(0);
    const LATER: Moment = Moment(BEHIND_AFTER.0);

    fn event(kind: EventKind, role: Role, number: usize) -> Event {
        let example = Event::example(kind, role, Now::default().time);
        Event { test: false, ..example }.identified(&format!("{role}{number}"))
    }

    fn victim(number: usize) -> Event {
        event(EventKind::StormStarted, Role::Victim, number)
    }

    fn source() -> Event {
        event(EventKind::StormStarted, Role::Source, 0)
    }

    fn end(start: &Event) -> Event {
        start.end(start.time, Nanos::ZERO, Reason::Recovered, String::new()).unwrap()
    }

    fn filled(capacity: usize, events: &[Event]) -> Backlog<Event> {
        let mut backlog = Backlog::new(capacity);
        for event in events {
            assert_eq!(backlog.push(event.clone(), START), []);
        }
        backlog
    }

    #[test]
    fn a_source_gets_in_and_goes_first_though_victims_fill_the_queue() {
        let mut backlog = filled(256, &(0..256).map(victim).collect::<Vec<_>>());
        assert_eq!(backlog.push(victim(256), START), [victim(256)]);
        assert_eq!(backlog.push(source(), LATER), [victim(255)]);
        assert_eq!(backlog.push(end(&source()), LATER), []);
        for expected in [source(), end(&source()), victim(0), victim(1)] {
            assert_eq!(backlog.pop(LATER), Some(expected));
        }
    }

    #[test]
    fn a_receiver_that_keeps_up_gets_the_true_order_after_ready() {
        let ready = Event { id: None, ..event(EventKind::Ready, Role::Source, 0) };
        let mut backlog = filled(8, &[victim(0), source(), ready.clone()]);
        for expected in [ready, victim(0), source()] {
            assert_eq!(backlog.pop(START), Some(expected));
        }
    }

    #[test]
    fn what_is_over_makes_room_for_what_goes_on_and_takes_its_end_along() {
        let mut backlog = filled(2, &[victim(0), victim(1), end(&victim(1))]);
        assert_eq!(backlog.push(victim(2), START), [victim(1), end(&victim(1))]);
    }

    #[test]
    fn a_test_pushes_no_real_event_out() {
        let test = Event { test: true, ..source() };
        assert_eq!(filled(1, &[victim(0)]).push(test.clone(), START), [test]);
    }

    #[test]
    fn a_receiver_of_only_starts_or_only_ends_stays_bounded() {
        let mut starts = Backlog::new(2);
        let mut ends = Backlog::new(2);
        for start in (0..10).map(victim) {
            starts.push(start.clone(), START);
            starts.pass_over(&end(&start));
            ends.pass_over(&start);
            ends.push(end(&start), START);
        }
        assert!(starts.open.is_empty() && starts.dropped.is_empty());
        assert_eq!(starts.take_all(), [victim(8), victim(9)]);
        assert_eq!(ends.take_all(), [end(&victim(8)), end(&victim(9))]);
    }

    proptest! {
        #[test]
        fn each_start_is_delivered_before_its_end_or_dropped_with_it(
            steps in proptest::collection::vec((0..4_u8, 0..64_usize), 0..200)
        ) {
            const KINDS: [EventKind; 3] = [EventKind::StormStarted, EventKind::IoStalled, EventKind::LatencySpike];
            let mut backlog = Backlog::new(4);
            let mut starts = Vec::new();
            let mut going_on: Vec<Event> = Vec::new();
            let mut delivered = Vec::new();
            let mut dropped = Vec::new();
            for (number, (action, choice)) in steps.into_iter().enumerate() {
                if action == 0 {
                    delivered.extend(backlog.pop([START, LATER][choice % 2]));
                } else if action == 1 && !going_on.is_empty() {
                    let start = going_on.remove(choice % going_on.len());
                    dropped.extend(backlog.push(end(&start), START));
                } else {
                    let start = event(KINDS[choice % 3], [Role::Source, Role::Victim][choice % 2], number);
                    starts.push(start.clone());
                    going_on.push(start.clone());
                    dropped.extend(backlog.push(start, START));
                }
                prop_assert!(backlog.droppable().count() <= 4);
            }
            for start in &going_on {
                dropped.extend(backlog.push(end(start), START));
            }
            while let Some(event) = backlog.pop(LATER) {
                delivered.push(event);
            }
            for start in starts {
                let of_it = |events: &[Event]| -> Vec<Event> {
                    events.iter().filter(|event| event.id == start.id).cloned().collect()
                };
                let pair = vec![start.clone(), end(&start)];
                let fate = [of_it(&delivered), of_it(&dropped)];
                prop_assert!(fate.contains(&pair) && fate.contains(&Vec::new()), "{fate:?}");
            }
        }
    }
}
