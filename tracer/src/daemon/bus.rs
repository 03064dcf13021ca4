//! Takes each event to all who should hear of it. Nothing here waits for a disk, a NIC or a receiver.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Device, Event, EventKind, Nanos, Reason, Tally};
use nvmelag_linux::host::neighbours::Neighbours;
use nvmelag_linux::threads::lock;

use crate::alert::{Delivery, DeliveryStats, Losses, Notice, Prepared, Printer, Receivers};
use crate::config::Live;
use crate::pipeline::Journal;

/// A part of the daemon that acts on events. It must neither block nor emit.
type Listener = Box<dyn Fn(&Event) + Send>;

/// Under one lock, so that everyone is given the events in one order.
struct State {
    stdout: Printer,
    receivers: Receivers,
    listeners: Vec<Listener>,
    counts: Tally<EventKind>,
    /// Starts that have not ended, by [`Event::pair_key`].
    active: BTreeMap<String, Notice>,
    /// The starts and ends of storms that a quarantine still hides.
    hidden: Vec<Notice>,
    /// All disks, traced or not, once they have been looked at.
    devices: Option<Vec<Arc<Device>>>,
    neighbours: Option<Neighbours>,
    incidents: Vec<IncidentReport>,
}

/// The daemon's events: where they go, how many there were, and which are under way.
pub struct Bus {
    config: Live,
    journal: Journal,
    state: Mutex<State>,
}

impl State {
    fn remember(&mut self, notice: &Notice) {
        let event = &notice.event;
        *self.counts.entry(event.kind()).or_default() += 1;
        let Some(id) = event.pair_key() else { return };
        if event.is_start() {
            self.active.insert(id, notice.clone());
        } else if event.is_end()
            && let Some(start) = self.active.remove(&id)
            && event.detail.reason() == Some(Reason::Quarantined)
        {
            self.hidden.extend([start, notice.clone()]);
        }
        if event.kind() == EventKind::QuarantineReleased {
            self.hidden.retain(|storm| {
                let places = storm.event.detail.place().zip(event.detail.place());
                places.is_some_and(|(a, b)| a.interface != b.interface || a.priority != b.priority)
            });
        }
    }
}

impl Bus {
    pub fn new(config: Live, stdout: Printer) -> Self {
        let state = State {
            stdout,
            receivers: Receivers::default(),
            listeners: Vec::new(),
            counts: Tally::default(),
            active: BTreeMap::new(),
            hidden: Vec::new(),
            devices: None,
            neighbours: None,
            incidents: Vec::new(),
        };
        Self { config, journal: Journal::default(), state: Mutex::new(state) }
    }

    pub fn emit(&self, mut event: Event) {
        let mut state = lock(&self.state);
        if let Some(devices) = &state.devices {
            event = event.with_paths(devices.iter());
        }
        if let Some(neighbours) = &state.neighbours {
            event = event.with_neighbour(&neighbours.now());
        }
        if event.incident.is_none() {
            event.incident =
                state.incidents.iter().find(|each| each.covers(&event)).map(|each| each.id.clone());
        }
        let notice = Notice::new(event, &self.config.get());
        state.remember(&notice);
        state.stdout.send(&notice);
        state.receivers.send(&notice);
        for listener in &state.listeners {
            listener(&notice.event);
        }
        self.journal.add(notice.event);
    }

    /// Sends a test to stdout and the receivers, and to nothing that acts or remembers. See
    /// [`Receivers::send_test`] for the result.
    pub fn emit_test(&self, notice: &Notice) -> Vec<Delivery> {
        let mut state = lock(&self.state);
        state.stdout.send(notice);
        state.receivers.send_test(notice)
    }

    /// `listener` first hears of what is under way.
    pub fn listen(&self, listener: impl Fn(&Event) + Send + 'static) {
        let mut state = lock(&self.state);
        for notice in state.active.values() {
            listener(&notice.event);
        }
        state.listeners.push(Box::new(listener));
    }

    pub fn set_receivers(&self, prepared: Prepared) {
        let mut state = lock(&self.state);
        let firing: Vec<Notice> = state.hidden.iter().chain(state.active.values()).cloned().collect();
        state.receivers.replace(prepared, &firing);
    }

    /// From now on, events about a port name the paths among `devices` that use it.
    pub fn set_devices(&self, devices: Vec<Arc<Device>>) {
        lock(&self.state).devices = Some(devices);
    }

    /// From now on, events about a port name the switch port that it is cabled to.
    pub fn set_neighbours(&self, neighbours: Neighbours) {
        lock(&self.state).neighbours = Some(neighbours);
    }

    /// From now on, events name the one among `incidents` that they are part of.
    pub fn set_incidents(&self, incidents: Vec<IncidentReport>) {
        lock(&self.state).incidents = incidents;
    }

    /// Where events wait to be recorded.
    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// The events that have started and not ended.
    pub fn active(&self) -> Vec<Event> {
        lock(&self.state).active.values().map(|notice| notice.event.clone()).collect()
    }

    /// How long ago an event that is under way was emitted.
    pub fn age_of(&self, start: &Event) -> Nanos {
        let made_at = start.pair_key().and_then(|key| Some(lock(&self.state).active.get(&key)?.made_at));
        made_at.map_or(Nanos::ZERO, |made_at| nvmelag_linux::clock::moment() - made_at)
    }

    pub fn counts(&self) -> Tally<EventKind> {
        lock(&self.state).counts.clone()
    }

    pub fn delivery_stats(&self) -> Vec<Arc<DeliveryStats>> {
        lock(&self.state).receivers.delivery_stats()
    }

    pub fn stdout_losses(&self) -> Losses {
        lock(&self.state).stdout.losses()
    }

    /// Of every queue, by the name of whom it serves.
    pub fn losses(&self) -> Vec<(String, Losses)> {
        let mut losses = lock(&self.state).receivers.losses();
        losses.push(("stdout".into(), self.stdout_losses()));
        losses.push(("the flight recorder".into(), self.journal.losses()));
        losses
    }

    /// Gives what is queued up to `timeout` to go out.
    pub fn close(&self, timeout: Duration) {
        let began = Instant::now();
        let mut threads = lock(&self.state).receivers.close();
        threads.extend(lock(&self.state).stdout.close());
        for done in threads {
            let _ = done.recv_timeout(timeout.saturating_sub(began.elapsed()));
        }
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::Transport;
    use nvmelag_core::testing::{path, storm};

    use super::*;
    use crate::config::Config;

    fn bus() -> Bus {
        Bus::new(Live::new(Config::default()), Printer::start(std::io::sink()))
    }

    #[test]
    fn an_event_has_no_paths_until_the_disks_are_known() {
        let bus = bus();
        let paths = || {
            bus.emit(storm("eth0", "3-tx"));
            bus.journal.take().remove(0).detail.place().unwrap().paths.clone()
        };
        assert_eq!(paths(), None);
        bus.set_devices(vec![path("p", Transport::Tcp).into()]);
        assert_eq!(paths(), Some(vec!["p".into()]));
    }

    #[test]
    fn a_listener_hears_of_storms_before_and_after_it_came_without_waiting_for_ready() {
        let bus = bus();
        let storms = [storm("eth0", "3-tx"), storm("eth0", "4-tx")];
        let (sender, heard) = std::sync::mpsc::channel();
        bus.emit(storms[0].clone());
        bus.listen(move |event| sender.send(event.clone()).unwrap());
        bus.emit(storms[1].clone());
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), storms);
    }
}
