//! `nvmelag daemon`: starts the parts, each of which fails apart from the others, and stops them.

mod access;
mod archive;
mod auditing;
mod baselines;
mod bus;
mod calls;
mod client;
mod connections;
mod control;
mod guard;
mod health;
mod http;
mod incidents;
mod known_paths;
mod lines;
mod observations;
mod observing;
mod orders;
mod reload;
mod resident;
mod saving;
mod scrape;
mod silences;
mod status;

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use nvmelag_core::model::{Detail, Event, Moment, Source, Sources};
use nvmelag_core::recording::Snapshot;
use nvmelag_linux::{clock, threads};
use sd_notify::NotifyState;
use tokio::sync::mpsc::UnboundedReceiver;

pub use self::access::Access;
use self::archive::{Archive, Entry};
use self::auditing::Audits;
use self::bus::Bus;
pub use self::client::Client;
pub use self::control::ControlRequest;
use self::guard::Guard;
use self::health::Health;
use self::lines::Lines;
use self::observations::Observations;
use self::orders::Order;
use self::saving::Recordings;
pub use self::silences::Done;
use self::silences::SilenceFile;
use crate::alert::{self, Printer};
use crate::config::{Config, Live};
use crate::logging;

/// How long shutdown waits for each part other than the NICs.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How often the parts are looked over.
const TICK: Duration = Duration::from_secs(1);
/// How often the token and the certificate are read again.
const ACCESS_LASTS: Duration = Duration::from_secs(10);

/// The parts. Each owns its state, and holds no lock across I/O.
struct Daemon {
    config: Live,
    started: Moment,
    bus: Arc<Bus>,
    guard: Guard,
    observations: Observations,
    audits: Audits,
    recordings: Recordings,
    archive: Archive,
    silence_file: SilenceFile,
    access: Mutex<Access>,
    health: Health,
}

impl Daemon {
    /// Asks the parts that cannot report for themselves when they hang.
    fn review(&self) {
        self.guard.review(&self.health);
        self.health.set_observed(self.observations.sources());
        if let Some(problem) = self.recordings.problem(&self.config.get()) {
            self.health.set(Source::Recorder, Some(problem));
        }
        if let Some(problem) = self.archive.problem() {
            self.health.set(Source::History, Some(problem));
        }
        self.health.set(Source::Events, health::recent_losses(&self.bus.losses(), clock::moment()));
    }

    /// Each source's problem, as of now.
    fn sources(&self) -> Sources {
        self.review();
        self.health.sources()
    }

    /// Whether to be left running. A restart would end the quarantines, and might need the very disk that
    /// has stalled, so a dead tracer counts only where there is no storm watchdog.
    fn is_useful(&self) -> bool {
        self.guard.is_watching() || self.observations.problem().is_none()
    }

    fn access(&self) -> Access {
        threads::lock(&self.access).clone()
    }

    /// Ends the history's minute here.
    fn close_minute(&self) {
        if let Some(minute) = self.observations.take_minute() {
            self.archive.add(Entry::Minute(minute.into()));
        }
    }

    /// As much of the flight recorder's newest as fits in `max_bytes`.
    fn snapshot(&self, max_bytes: u64) -> Snapshot {
        self.observations.snapshot(max_bytes, |setup| setup.nics = self.audits.nic_settings())
    }

    /// Runs `work` on a thread, and gives something that hangs up when it has ended.
    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> Receiver<()> {
        let (alive, ended) = mpsc::channel();
        let daemon = self.clone();
        threads::spawn(name, move || {
            work(&daemon);
            drop(alive);
        });
        ended
    }
}

/// A standard stream without its lock, which a blocked write would hold against the exit.
fn own_copy(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// The main loop. It does nothing that can wait for a NIC or a disk.
async fn supervise(
    daemon: &Arc<Daemon>,
    listener: TcpListener,
    mut orders: UnboundedReceiver<Order>,
    reloads: &SyncSender<()>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::spawn(http::serve(daemon.clone(), tokio::net::TcpListener::from_std(listener)?));
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            order = orders.recv() => match order {
                Some(Order::Reload) => _ = reloads.try_send(()),
                Some(Order::Stop(result)) => return result,
                None => return Ok(()),
            },
            _ = ticks.tick() => {
                // This takes the storm watchdog's lock and the bus's, so a deadlock there stops the feeding.
                daemon.review();
                daemon.bus.release_due();
                if daemon.is_useful() && sd_notify::watchdog_enabled().is_some() {
                    let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                }
            }
        }
    }
}

/// Says `ready` once each part has started, or is known to be lacking.
fn announce(daemon: &Daemon, listen: SocketAddr, control: &Receiver<()>, observer: &Receiver<()>) {
    resident::lock(&daemon.health);
    if control.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout) {
        daemon.health.set_unless_known(Source::Control, control::stalled(&daemon.config.get().runtime_dir));
    }
    daemon.guard.settle();
    while observer.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        if daemon.observations.problem().is_some() {
            break;
        }
    }
    resident::lock(&daemon.health);
    let lacking: Vec<String> = daemon
        .sources()
        .into_iter()
        .filter_map(|(source, problem)| problem.map(|_| source.to_string()))
        .collect();
    let scheme = daemon.access().scheme();
    let mut message =
        format!("nvmelag {} is ready, and serves {scheme}://{listen}/metrics.", env!("CARGO_PKG_VERSION"));
    if !lacking.is_empty() {
        message = format!("{message} It lacks {}: see `nvmelag status`.", lacking.join(", "));
    }
    daemon.health.set_ready();
    daemon.bus.emit(Event::new(clock::now().time, Detail::Ready { listen }, message));
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

/// `path` is the configuration that a reload reads, and `listen` overrides the one in it.
pub fn run(mut config: Config, path: Option<&Path>, listen: Option<SocketAddr>) -> Result<()> {
    nvmelag_linux::memory::avoid_huge_pages(true);
    let orders = orders::listen()?;
    let receivers = alert::prepare(&config)?;
    let access = Mutex::new(Access::read(&config)?);
    let file_listen = config.listen;
    config.listen = listen.unwrap_or(file_listen);
    let listener =
        http::bind(config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
    let listen = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().thread_name("scrape").enable_all().build()?;

    let stderr = Lines::to("stderr", own_copy(io::stderr())?);
    let log = stderr.clone();
    logging::divert(move |line| log.send(line));
    let config = Live::new(config);
    let bus = Arc::new(Bus::new(config.clone(), Printer::start(own_copy(io::stdout())?)));
    bus.set_receivers(receivers);
    let (archive, entries) = Archive::new();
    let daemon = Arc::new(Daemon {
        started: clock::moment(),
        guard: Guard::start(&config, &bus)?,
        observations: Observations::new(config.get().trace.enabled),
        audits: Audits::default(),
        recordings: Recordings::default(),
        archive,
        silence_file: SilenceFile::default(),
        access,
        health: Health::default(),
        config,
        bus,
    });

    let (has_read, earlier_incidents) = mpsc::channel::<()>();
    let historian =
        daemon.spawn("history", move |daemon| archive::keep_history(daemon, &entries, || drop(has_read)));
    silences::load(&daemon);
    let server = control::Server::start(&daemon);
    let saver = saving::Saver::start(&daemon);
    let (stop_observing, stop) = mpsc::channel();
    let (has_started, observer_started) = mpsc::channel();
    let observer = daemon.spawn("observer", move |daemon| {
        observing::observe(daemon, &stop, || _ = has_started.send(()));
    });
    // One pending audit or reload serves every request that comes before it starts.
    let (audit_now, audit_requests) = mpsc::sync_channel(1);
    daemon.spawn("audit", move |daemon| auditing::audit_host(daemon, &audit_requests));
    let first_audit = audit_now.clone();
    let is_listening = server.listening;
    daemon.spawn("resident", move |daemon| {
        let _ = earlier_incidents.recv_timeout(TICK);
        announce(daemon, listen, &is_listening, &observer_started);
        let _ = first_audit.try_send(());
        resident::keep_locked(&daemon.health);
    });
    let (reloads, reload_requests) = mpsc::sync_channel(1);
    let path = path.map(Path::to_owned);
    daemon.spawn("reload", move |daemon| {
        loop {
            match reload_requests.recv_timeout(ACCESS_LASTS) {
                Ok(()) => {
                    reload::reload(daemon, path.as_deref(), file_listen);
                    let _ = audit_now.try_send(());
                }
                Err(RecvTimeoutError::Timeout) => reload::renew_access(daemon),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    });

    let result = runtime.block_on(supervise(&daemon, listener, orders, &reloads));

    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    drop(stop_observing);
    let released = daemon.guard.stop();
    server.socket.remove(TIMEOUT);
    let _ = observer.recv_timeout(TIMEOUT);
    daemon.close_minute();
    daemon.archive.add(Entry::Last);
    let began = std::time::Instant::now();
    saver.finish(TIMEOUT);
    let _ = historian.recv_timeout(TIMEOUT.saturating_sub(began.elapsed()));
    daemon.bus.close(TIMEOUT);
    stderr.flush();
    runtime.shutdown_background();
    released.and(result)
}
