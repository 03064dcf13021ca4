//! `nvmelag pfc` on this host's own ports.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Answer;
use crate::cli::Pfc;
use crate::commands::interrupts::Interrupts;
use crate::config::{Config, Live};
use crate::daemon::{Client, ControlRequest};
use crate::pipeline::{Purpose, Watch};
use nvmelag_core::analysis::report::{PortReport, PriorityReport};
use nvmelag_core::guard::selectors::SelectorReport;
use nvmelag_core::guard::watchdog::losses::Losses;
use nvmelag_core::guard::watchdog::{PortSnapshot, PortTraffic};
use nvmelag_core::model::{Direction, Lane, Merge, Nanos, Pause, PauseState};
use nvmelag_core::order::OrderBy;
use nvmelag_core::settings::Globs;
use nvmelag_core::status::{Holding, Status};
use nvmelag_core::text;
use nvmelag_linux::clock;
use nvmelag_linux::host::neighbours::Neighbours;
use nvmelag_linux::host::{net, select};
use nvmelag_linux::nic::users;
use nvmelag_linux::timed_task::TimedTask;

/// How long the first read of all ports may take.
const FIRST_READ_LIMIT: Nanos = Nanos::secs(10);
/// `pfc` must work beside a daemon, or an lldpd, that has hung.
const DAEMON_LIMIT: Duration = Duration::from_secs(2);

/// What the ports did over some time.
#[derive(Default)]
struct Windows {
    pause: BTreeMap<String, BTreeMap<Lane, Pause>>,
    losses: BTreeMap<String, Losses>,
    length: Nanos,
}

/// The daemon's quarantines on the chosen ports. Their counters are gone, so only it knows of them.
struct Quarantines<'a> {
    runtime_dir: &'a Path,
    ports: &'a [String],
    /// A daemon that has not answered is not asked again.
    is_unanswered: bool,
}

impl Quarantines<'_> {
    /// None are known without a daemon, or without the right to ask it.
    fn now(&mut self) -> Vec<Holding> {
        if self.is_unanswered {
            return Vec::new();
        }
        let Ok(Some(mut client)) = Client::find(self.runtime_dir) else { return Vec::new() };
        let Ok(Some(status)) = client.ask_within::<Status>(&ControlRequest::Status, DAEMON_LIMIT) else {
            log::warn!("the daemon does not answer, so its quarantines are not shown");
            self.is_unanswered = true;
            return Vec::new();
        };
        status.quarantines.into_iter().filter(|held| self.ports.contains(&held.interface)).collect()
    }
}

fn mark_quarantined(answer: &mut Answer, held: &Holding) {
    for direction in [Direction::Tx, Direction::Rx] {
        let lane = Lane { priority: Some(held.priority), direction };
        let unseen = PriorityReport::new(Some(&held.interface), lane, &Pause::default());
        let is_same = |row: &&mut PriorityReport| {
            row.interface == unseen.interface && row.priority == lane.priority && row.direction == direction
        };
        match answer.pfc.iter_mut().find(is_same) {
            Some(row) => row.quarantined = true,
            None => answer.pfc.push(PriorityReport { quarantined: true, ..unseen }),
        }
    }
    let until = text::clock_time(held.until);
    answer
        .notes
        .push(format!("{}: priority {} is quarantined until {until}.", held.interface, held.priority));
    if !answer.ports.iter().any(|port| port.interface == held.interface) {
        answer.ports.push(PortReport {
            interface: held.interface.clone(),
            problem: Some("it lists no pause counters while it is quarantined".into()),
            ..PortReport::default()
        });
    }
}

fn answer_of(heading: String, windows: &Windows, ports: &[PortSnapshot], holding: &[Holding]) -> Answer {
    let mut answer = Answer::new(heading, PriorityReport::of_ports(&windows.pause));
    for row in &mut answer.pfc {
        let interface = row.interface.as_deref().unwrap_or_default();
        let is_port_wide = ports.iter().any(|port| port.interface == interface && port.has_port_wide_packets);
        row.packets_port_wide = is_port_wide && row.priority.is_some();
        if row.state == Some(PauseState::Unknown) && row.has_paused() {
            let priority = Lane { priority: row.priority, direction: row.direction }.priority_phrase();
            answer
                .doubts
                .push(format!("{interface} paused on {priority}, and could not be watched all the time"));
        }
    }
    for (interface, losses) in &windows.losses {
        answer.add_losses(Some(interface), losses.clone(), Some(windows.length));
    }
    answer.ports = ports.iter().map(|port| PortReport { losses: None, ..port.into() }).collect();
    for held in holding {
        mark_quarantined(&mut answer, held);
    }
    answer.pfc.order_by_key(|row| (row.interface.clone(), row.priority, row.direction));
    answer.ports.order_by(|a, b| a.interface.cmp(&b.interface));
    answer
}

fn name_neighbours(answer: &mut Answer, neighbours: &Neighbours) {
    let mut known = neighbours.now();
    for port in &mut answer.ports {
        port.neighbour = known.remove(&port.interface);
    }
}

/// Listing them may wait for a NIC's firmware, which must not hold up the answer.
fn name_users(answer: &mut Answer, traffic: &PortTraffic) {
    let ports: Vec<String> = answer.ports.iter().map(|port| port.interface.clone()).collect();
    let Some(mut users) = TimedTask::default().run(DAEMON_LIMIT, move || users::of(&ports)) else {
        answer
            .notes
            .push("The NIC has not listed its RDMA connections, so their processes are not shown.".into());
        return;
    };
    for port in &mut answer.ports {
        port.users = users.remove(&port.interface);
        traffic.confirm(&port.interface, port.users.as_deref_mut().unwrap_or_default());
    }
}

/// Shows one second of `--watch`. Says whether anyone still reads it.
fn show(second: &Answer, as_json: bool) -> Result<bool> {
    let clear = if io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
    let shown = if as_json { serde_json::to_string(second)? } else { format!("{clear}{}", second.render()) };
    Ok(io::stdout().write_all(format!("{shown}\n").as_bytes()).is_ok())
}

pub(super) fn answer(options: &Pfc, mut config: Config) -> Result<Answer> {
    select::interfaces(&options.interfaces.names)?;
    if !options.interfaces.names.is_empty() {
        config.watchdog.interfaces = Globs::exactly(&options.interfaces.names);
        config.watchdog.exclude = Globs::default();
    }
    let chosen = Vec::from_iter(net::chosen_ports(&config.watchdog.interfaces, &config.watchdog.exclude));
    let words = SelectorReport::of_interfaces(&config.watchdog, &[], &net::interfaces(), net::chosen_ports);
    words.problems.iter().for_each(|problem| log::warn!("{problem}"));
    let runtime_dir = config.runtime_dir.clone();
    let mut quarantines = Quarantines { runtime_dir: &runtime_dir, ports: &chosen, is_unanswered: false };
    let interrupts = Interrupts::catch(&[])?;
    let neighbours = Neighbours::follow();
    let watch = Watch::start(Live::new(config), Purpose::Observe, drop)?;
    watch.settle(FIRST_READ_LIMIT);
    watch.unreadable_ports().inspect(|problem| log::warn!("{problem}"));

    let bound = watch.snapshot().iter().map(|port| port.bound).max();
    if bound.is_none() {
        ensure!(watch.watchdog().has_surveyed(), "a read of NIC counters has not returned after 10 s");
        let place = if chosen.is_empty() { "this host".into() } else { chosen.join(", ") };
        ensure!(
            !quarantines.now().is_empty(),
            "no pause counters on {place}: PFC may be off, or the driver has none"
        );
    }
    let long_enough = bound.unwrap_or_default().max(Nanos::SECOND);
    let length = if options.watch { options.duration } else { options.duration.or(Some(long_enough)) };
    let start = clock::moment();
    let (mut whole, mut traffic) = (Windows::default(), PortTraffic::default());
    traffic.observe(&watch.snapshot());
    loop {
        let left = length.map_or(Nanos::SECOND, |length| length - (clock::moment() - start));
        let is_interrupted = interrupts.wait(left.min(Nanos::SECOND).into()).is_some();
        watch.expire();
        let pause = watch.watchdog().take_window();
        let losses = watch.watchdog().take_losses();
        let window = Windows { pause, losses, length: clock::moment() - start - whole.length };
        whole.pause.merge_from(&window.pause);
        whole.losses.merge_from(&window.losses);
        whole.length.merge_from(&window.length);
        if options.watch {
            let heading = text::clock_time(clock::now().time);
            let mut second = answer_of(heading, &window, &watch.snapshot(), &quarantines.now());
            name_neighbours(&mut second, &neighbours);
            if !show(&second, options.json)? {
                break;
            }
        }
        if is_interrupted || length.is_some_and(|length| clock::moment() - start >= length) {
            break;
        }
    }
    let heading = format!("Pause over {}", clock::moment() - start);
    let mut answer = answer_of(heading, &whole, &watch.snapshot(), &quarantines.now());
    traffic.observe(&watch.snapshot());
    name_users(&mut answer, &traffic);
    neighbours.settle(DAEMON_LIMIT);
    name_neighbours(&mut answer, &neighbours);
    Ok(answer)
}
