//! Takes each event to all who should hear of it. Nothing here waits for a disk, a NIC or a receiver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::guard::silence::ResolvedSilence;
use nvmelag_core::model::{Device, Event, EventKind, Importance, Moment, Nanos, Reason, Role, Tally};
use nvmelag_core::order::IntoOrdered;
use nvmelag_linux::clock;
use nvmelag_linux::host::neighbours::Neighbours;
use nvmelag_linux::threads::lock;

use crate::alert::{Delivery, DeliveryStats, Losses, Notice, Prepared, Printer, Receivers};
use crate::config::Live;
use crate::pipeline::Journal;

/// A stall is in the metrics for this long after its end, so that no scrape misses a short one.
const STALL_LINGERS: Nanos = Nanos::secs(120);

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
    /// When each device's last stall ended, if that was lately.
    resumed: BTreeMap<String, Moment>,
    /// All disks, traced or not, once they have been looked at.
    devices: Option<Vec<Arc<Device>>>,
    neighbours: Option<Neighbours>,
    incidents: Vec<IncidentReport>,
    silences: Vec<ResolvedSilence>,
}

/// The daemon's events: where they go, how many there were, and which are under way.
pub struct Bus {
    config: Live,
    journal: Journal,
    state: Mutex<State>,
}

fn is_silenced(event: &Event, silences: &[ResolvedSilence], devices: Option<&[Arc<Device>]>) -> bool {
    let now = clock::now().time;
    silences.iter().any(|each| each.silence.until > now && each.covers(event, devices.unwrap_or_default()))
}

impl State {
    /// Whether it is a victim's view of a storm, or tells of a disk whose port is in one.
    fn follows_from_storm(&self, event: &Event) -> bool {
        let storms = self.active.values().filter(|notice| notice.event.kind() == EventKind::StormStarted);
        let ports: Vec<&String> =
            storms.filter_map(|storm| Some(&storm.event.detail.place()?.interface)).collect();
        let mut disks =
            self.devices.iter().flatten().filter(|disk| disk.ports.iter().any(|port| ports.contains(&port)));
        match (event.detail.place(), event.detail.device()) {
            (Some(place), _) => place.role == Role::Victim && event.importance() < Importance::StormSource,
            (_, Some(name)) => disks.any(|disk| disk.name == name || disk.head() == name),
            _ => false,
        }
    }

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
        if let Some(device) = event.detail.device().filter(|_| event.kind() == EventKind::IoResumed) {
            self.resumed.retain(|_, ended| notice.made_at - *ended < STALL_LINGERS);
            self.resumed.insert(device.to_owned(), notice.made_at);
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
            resumed: BTreeMap::new(),
            devices: None,
            neighbours: None,
            incidents: Vec::new(),
            silences: Vec::new(),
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
        let incident = state.incidents.iter().find(|each| Some(&each.id) == event.incident.as_ref());
        let mut notice = Notice::new(event, &self.config.get()).advising(incident.map(|each| &*each.advice));
        notice.silenced = is_silenced(&notice.event, &state.silences, state.devices.as_deref());
        notice.follows_from_storm = state.follows_from_storm(&notice.event);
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

    pub fn devices(&self) -> Vec<Arc<Device>> {
        lock(&self.state).devices.clone().unwrap_or_default()
    }

    /// Those that have not run out.
    pub fn silences(&self) -> Vec<ResolvedSilence> {
        let mut state = lock(&self.state);
        state.silences.retain(|each| each.silence.until > clock::now().time);
        state.silences.clone()
    }

    pub fn set_silences(&self, silences: Vec<ResolvedSilence>) {
        lock(&self.state).silences = silences;
        self.release_due();
    }

    /// Brings the receivers up to date with the silences and the time.
    pub fn release_due(&self) {
        let State { active, receivers, silences, devices, .. } = &mut *lock(&self.state);
        let is_silenced = |event: &Event| is_silenced(event, silences, devices.as_deref());
        let now = clock::now();
        for start in active.values_mut() {
            let was_silenced = std::mem::replace(&mut start.silenced, is_silenced(&start.event));
            let message = "An operator has silenced it. It has not ended.".into();
            if start.silenced
                && !was_silenced
                && let Some(end) =
                    start.event.end(now.time, now.moment - start.made_at, Reason::Silenced, message)
            {
                receivers.withdraw(start, &Notice::new(end, &self.config.get()));
            }
        }
        receivers.release_due(is_silenced);
    }

    /// Where events wait to be recorded.
    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// The events that have started and not ended.
    pub fn active(&self) -> Vec<Event> {
        lock(&self.state).active.values().map(|notice| notice.event.clone()).collect()
    }

    /// The disks and subsystems that are stalled, or were within [`STALL_LINGERS`].
    pub fn stalled(&self) -> Vec<String> {
        let (state, now) = (lock(&self.state), clock::moment());
        let stalls = state.active.values().filter(|start| start.event.kind() == EventKind::IoStalled);
        let lately =
            state.resumed.iter().filter(|(_, ended)| now - **ended < STALL_LINGERS).map(|(name, _)| &**name);
        let names: BTreeSet<&str> =
            stalls.filter_map(|start| start.event.detail.device()).chain(lately).into_set();
        names.into_iter().map(String::from).collect()
    }

    /// How long ago an event that is under way was emitted.
    pub fn age_of(&self, start: &Event) -> Nanos {
        let made_at = start.pair_key().and_then(|key| Some(lock(&self.state).active.get(&key)?.made_at));
        made_at.map_or(Nanos::ZERO, |made_at| clock::moment() - made_at)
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
