//! A [`Backlog`] between threads, which keeps count of what it drops.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nvmelag_core::guard::backlog::Backlog;
use nvmelag_core::model::{Event, EventKind, Importance, Moment};
use nvmelag_linux::{clock, threads};

/// The events that a queue has dropped.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub count: u64,
    /// When it last dropped one, and of which kind.
    pub latest: Option<(Moment, EventKind)>,
}

struct State<T> {
    backlog: Backlog<T>,
    losses: Losses,
    is_closed: bool,
}

/// Any thread may add to it, and never waits. One thread takes from it.
pub struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl Losses {
    fn add(&mut self, event: &Event) {
        self.count += 1;
        self.latest = Some((clock::moment(), event.kind()));
    }
}

impl<T: AsRef<Event>> State<T> {
    fn is_idle(&mut self) -> bool {
        self.backlog.is_empty() && !self.is_closed
    }
}

impl<T: AsRef<Event>> Queue<T> {
    pub fn new(capacity: usize) -> Self {
        let state = State { backlog: Backlog::new(capacity), losses: Losses::default(), is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        threads::lock(&self.state)
    }

    /// Gives back what was dropped to make room, which may be `item` itself.
    pub fn push(&self, item: T) -> Vec<T> {
        let mut state = self.state();
        let dropped = state.backlog.push(item, clock::moment());
        for item in &dropped {
            state.losses.add(item.as_ref());
        }
        self.changed.notify_one();
        dropped
    }

    /// See [`Backlog::pass_over`].
    pub fn pass_over(&self, event: &Event) {
        self.state().backlog.pass_over(event);
    }

    /// Waits for the event to deliver next. `None` once the queue is closed and empty.
    pub fn next(&self) -> Option<T> {
        let waited = self.changed.wait_while(self.state(), State::is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).backlog.pop(clock::moment())
    }

    /// The event to deliver next, if one waits that is more important than `than`.
    pub fn next_above(&self, than: Importance) -> Option<T> {
        self.state().backlog.pop_above(than)
    }

    /// Waits until there is such an event, for at most `timeout`.
    pub fn wait_for_above(&self, than: Importance, timeout: Duration) {
        let has_none = |state: &mut State<T>| state.backlog.highest().is_none_or(|highest| highest <= than);
        drop(self.changed.wait_timeout_while(self.state(), timeout, has_none));
    }

    /// All that waits, in the order that it happened. If nothing does, it waits up to `timeout` first.
    pub fn take_all(&self, timeout: Duration) -> Vec<T> {
        let waited = self.changed.wait_timeout_while(self.state(), timeout, State::is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.backlog.take_all()
    }

    /// Says that no more will come. What waits can still be taken.
    pub fn close(&self) {
        self.state().is_closed = true;
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// Counts an event that was taken, and then lost all the same.
    pub fn count_lost(&self, event: &Event) {
        self.state().losses.add(event);
    }

    pub fn losses(&self) -> Losses {
        self.state().losses
    }
}
