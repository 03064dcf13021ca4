//! Brings the sources together into one [`Interval`] a second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Watch;
use super::port_jobs::PortJobs;
use super::requests::IoObserver;
use super::selectors::Selectors;
use super::serving::Serving;
use super::volumes::VolumeObserver;
use crate::config::Live;
use nvmelag_core::guard::namespace::PathState;
use nvmelag_core::guard::redundancy::Redundancy;
use nvmelag_core::guard::sampling::Need;
use nvmelag_core::guard::stall::Stalls;
use nvmelag_core::model::{
    Activity, Device, DeviceActivity, DiskId, Event, Interval, Merge, Nanos, NicSettings, Now,
    PathPriorities, Sampled, Setup, SlowRequest, Source, Sources, Tenants, Transport,
};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::TraceConfig;
use nvmelag_linux::clock;
use nvmelag_linux::host;
use nvmelag_linux::host::controllers::Controllers;
use nvmelag_linux::host::disks::{self, Disk};
use nvmelag_linux::host::drives::Drives;
use nvmelag_linux::host::failed_paths::FailedPaths;
use nvmelag_linux::host::hardware_id;
use nvmelag_linux::host::links::Links;
use nvmelag_linux::host::neighbours::Neighbours;
use nvmelag_linux::host::sampler::{Sampler, Wanted};
use nvmelag_linux::host::tenants::TenantReader;
use nvmelag_linux::nic::settings;
use nvmelag_linux::probe::{Options, Probes};

const INTERVAL: Nanos = Nanos::SECOND;
/// How often to look for slow requests and stalls within an interval.
const POLL_PERIOD: Nanos = Nanos::millis(250);

/// A read of counters that takes this long is reported as a source that has failed.
const STUCK_READ: Duration = Duration::from_secs(5);
/// How long the start waits for lldpd, so that a recording's header has its answer.
const FIRST_LLDP_READ: Duration = Duration::from_secs(1);

/// What a look at the sources found.
#[derive(Default)]
pub struct Poll {
    pub events: Vec<Event>,
    pub slow: Vec<SlowRequest>,
    /// Once a second. The pipeline fills in its `events`.
    pub interval: Option<Interval>,
}

/// Owns the probes and the readers of the host.
pub struct Observer {
    config: Live,
    /// The `[trace]` table as of this interval, with its words resolved.
    trace: TraceConfig,
    /// `None` if `-d` has chosen the disks, and no objective has words.
    selectors: Option<Selectors>,
    identifies_disks: bool,
    /// All disks, selected or not.
    disks: BTreeMap<DiskId, Disk>,
    controllers: Controllers,
    failed_paths: FailedPaths,
    sampler: Sampler,
    drives: Drives,
    links: Links,
    tenants: TenantReader,
    neighbours: Neighbours,
    io: Option<IoObserver>,
    watch: Option<Watch>,
    stalls: Stalls,
    serving: Serving,
    volumes: VolumeObserver,
    pub redundancy: Redundancy,
    priorities: PathPriorities,
    port_jobs: PortJobs,
    began: Now,
    polls_done: u64,
}

impl Observer {
    /// Observes all but requests, until [`Self::attach`].
    pub fn new(config: Live, watch: Option<Watch>) -> Self {
        Self {
            trace: config.get().trace.clone(),
            config,
            selectors: None,
            identifies_disks: false,
            disks: disks::all(),
            controllers: Controllers::follow(),
            failed_paths: FailedPaths::follow(),
            sampler: Sampler::start(),
            drives: Drives::start(),
            links: Links::start(),
            tenants: TenantReader::start(),
            neighbours: Neighbours::follow(),
            io: None,
            watch,
            stalls: Stalls::default(),
            serving: Serving::default(),
            volumes: VolumeObserver::default(),
            redundancy: Redundancy::default(),
            priorities: PathPriorities::default(),
            port_jobs: PortJobs::default(),
            began: clock::now(),
            polls_done: 0,
        }
    }

    /// For the daemon, whose baselines and counters outlast a run: it identifies each disk, and reads the
    /// health of each local drive hourly.
    pub fn keep_history(&mut self) {
        self.identifies_disks = true;
        self.drives.read_hourly();
    }

    /// From now on, follows the configuration and what its words mean on this host.
    pub fn resolve_selectors(&mut self) {
        self.selectors = Some(Selectors::start(&self.config.get(), &self.disks));
        self.update_selectors();
    }

    fn update_selectors(&mut self) {
        if let Some(selectors) = &mut self.selectors {
            self.trace = selectors.update(&self.config.get(), &self.disks);
        }
    }

    /// The words of the configuration that select nothing, if there are any.
    pub fn selector_problem(&self) -> Option<String> {
        self.selectors.as_ref()?.problem()
    }

    /// Attaches the probes.
    pub fn attach(&mut self, options: Options) -> Result<()> {
        self.io = Some(IoObserver::attach(options, &self.disks, &self.trace)?);
        Ok(())
    }

    /// `None` until they are attached.
    pub fn probes(&self) -> Option<&Probes> {
        self.io.as_ref().map(IoObserver::probes)
    }

    pub fn probes_mut(&mut self) -> Option<&mut Probes> {
        self.io.as_mut().map(IoObserver::probes_mut)
    }

    /// Call this once an interval has been diagnosed. Where the stage probes come and go, it asks whether there
    /// is trouble, telling whether waits too are seen only with them, and if so has them attached.
    pub fn request_stages(&mut self, is_troubled: impl FnOnce(bool) -> bool) {
        let Some(io) = &mut self.io else { return };
        let sampled = io.probes().sampled();
        if sampled.contains(&Sampled::Stages) && is_troubled(sampled.contains(&Sampled::Wait)) {
            io.need_stages(Need::Trouble);
        }
    }

    /// Call this once an interval has been diagnosed. It may ask which controllers are in an incident.
    pub fn read_drive_health(&mut self, in_incident: impl FnOnce() -> BTreeSet<String>) {
        if self.config.get().trace.drive_health {
            self.drives.read_due(in_incident);
        }
    }

    /// Starts the first interval, leaving out all that happened before.
    pub fn begin(&mut self) -> Result<()> {
        self.neighbours.settle(FIRST_LLDP_READ);
        self.sampler.ask(&self.wanted());
        self.sampler.collect();
        self.update_priorities();
        self.controllers.look(&Activity::default());
        self.read_pressure(&mut Activity::default());
        if let Some(watch) = &self.watch {
            watch.watchdog().take_window();
            watch.watchdog().take_losses();
        }
        if let Some(io) = &mut self.io {
            self.serving.spdk.read(&self.config.get().spdk, clock::moment(), true);
            self.volumes.read(clock::now(), io);
            io.discard(&self.disks, &self.trace)?;
        }
        self.began = clock::now();
        Ok(())
    }

    /// All disks, selected or not.
    pub fn devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.disks.values().map(|disk| &disk.device)
    }

    /// The switch ports that this host is cabled to, kept fresh.
    pub fn neighbours(&self) -> Neighbours {
        self.neighbours.clone()
    }

    fn selected(&self) -> impl Iterator<Item = (&DiskId, &Disk)> {
        self.disks.iter().filter(|(_, disk)| disk.is_traced(&self.trace))
    }

    fn oldest_on_tcp(&self) -> Option<Nanos> {
        let io = self.io.as_ref().filter(|io| !io.is_totals_only())?;
        let on_tcp = self.selected().filter(|(_, disk)| disk.device.transport == Transport::Tcp);
        Some(on_tcp.filter_map(|(&id, _)| Some(io.waiting(id)?.age)).max().unwrap_or_default())
    }

    fn wanted(&self) -> Wanted {
        let devices = self.selected().map(|(_, disk)| disk.device.clone()).collect();
        Wanted {
            devices,
            all_devices: self.devices().cloned().collect(),
            excluded_interfaces: self.config.get().watchdog.exclude.clone(),
            oldest_on_tcp: self.oldest_on_tcp(),
        }
    }

    /// Each source, and what is wrong with it.
    pub fn sources(&self) -> Sources {
        let mut sources = self.io.as_ref().map(IoObserver::sources).unwrap_or_default();
        sources.extend(self.serving.spdk.source(clock::moment()).map(|problem| (Source::Spdk, problem)));
        let stuck = self.sampler.is_stuck(STUCK_READ)
            || self.drives.is_stuck(STUCK_READ)
            || self.links.is_stuck(STUCK_READ);
        sources.insert(
            Source::Counters,
            stuck.then(|| "a read of RDMA, NIC or drive counters has not returned".into()),
        );
        sources
    }

    /// Without the NICs' settings: see [`Self::nic_settings`].
    pub fn setup(&self) -> Setup {
        Setup {
            nvmelag: env!("CARGO_PKG_VERSION").into(),
            host: self.config.get().host.clone(),
            kernel: host::kernel(),
            boot_id: host::boot_id(),
            totals_only: self.io.as_ref().is_none_or(IoObserver::is_totals_only),
            sampled: self.probes().map(Probes::sampled).unwrap_or_default(),
            notes: self
                .sources()
                .into_values()
                .flatten()
                .chain(self.selector_problem())
                .chain(
                    nvmelag_linux::spdk::untraced_drives()
                        .into_iter()
                        .map(|drive| format!("{drive}, is not traced")),
                )
                .chain(self.io.iter().flat_map(IoObserver::notes))
                .collect(),
            devices: self.wanted().devices,
            neighbours: self.neighbours.now(),
            clock_error: clock::error(),
            objectives: match &self.selectors {
                Some(selectors) => selectors.objectives.clone(),
                None => self.config.get().all_objectives(),
            },
            ..Setup::default()
        }
    }

    /// Of the ports that are watched or carry a selected disk. Reading them takes the RTNL lock.
    pub fn nic_settings(&self) -> BTreeMap<String, NicSettings> {
        let mut ports: BTreeSet<String> =
            self.selected().flat_map(|(_, disk)| disk.device.ports.clone()).into_set();
        if let Some(watch) = &self.watch {
            ports.extend(watch.watchdog().ports().keys().cloned());
        }
        settings::read_promptly(ports)
    }

    /// How long until [`Self::poll`] has something to do.
    pub fn timeout(&self) -> Duration {
        (self.began.moment + POLL_PERIOD.times((self.polls_done + 1) as f64) - clock::moment()).into()
    }

    /// Looks at the sources if it is time to.
    pub fn poll(&mut self) -> Result<Poll> {
        if !self.timeout().is_zero() {
            return Ok(Poll::default());
        }
        let elapsed = clock::moment() - self.began.moment;
        self.polls_done = elapsed.0 / POLL_PERIOD.0;
        if elapsed >= INTERVAL { self.close(false) } else { Ok(self.poll_requests(false)) }
    }

    /// Ends the interval now, however short it is.
    pub fn close_early(&mut self) -> Result<Poll> {
        self.close(false)
    }

    /// The rest of the last interval, after a sweep for requests that ended unseen.
    pub fn finish(&mut self) -> Result<Poll> {
        let mut poll = self.close(true)?;
        let now = clock::now();
        poll.events.extend(self.stalls.stop(now));
        poll.events.extend(self.serving.stop(now));
        poll.events.extend(self.volumes.stalls.stop(now));
        poll.events.extend(self.redundancy.stop(now));
        Ok(poll)
    }

    fn poll_requests(&mut self, thorough: bool) -> Poll {
        let now = clock::now();
        let config = self.config.get();
        if let Some(watch) = &self.watch {
            watch.expire();
        }
        let closing = now.moment - self.began.moment >= INTERVAL;
        let slow = self.io.as_mut().map(|io| io.poll(now, &mut self.disks, &self.trace, closing, thorough));
        self.failed_paths.mark(&mut self.disks);
        let paths: Vec<PathState> = self
            .disks
            .iter()
            .map(|(&id, disk)| PathState {
                device: &disk.device,
                unusable: disk.unusable.as_ref(),
                waiting: self.io.as_ref().and_then(|io| io.stuck(id)),
                is_traced: disk.is_traced(&self.trace),
            })
            .collect();
        let mut events = self.stalls.observe(now, self.trace.stall, &paths);
        events.extend(self.serving.observe(now, &self.trace, self.io.as_ref()));
        events.extend(self.redundancy.observe(now, &paths, &config.expect));
        Poll { events, slow: slow.unwrap_or_default(), interval: None }
    }

    /// Writes each path's priority, as far as it is known by now, into its description.
    fn update_priorities(&mut self) {
        if let Some(markings) = self.sampler.markings() {
            self.priorities.set_markings(markings);
        }
        for disk in self.disks.values_mut() {
            let priority = self.priorities.of(&disk.device);
            if priority != disk.device.priority {
                Arc::make_mut(&mut disk.device).priority = priority;
            }
        }
    }

    fn read_pressure(&mut self, activity: &mut Activity) {
        if self.io.is_some()
            && let Some(root) = self.tenants.cgroup_root()
        {
            activity.pressure = self.sampler.pressure(root, activity);
        }
    }

    fn close(&mut self, last: bool) -> Result<Poll> {
        let present = disks::scan(&self.disks, clock::moment());
        let before = std::mem::replace(&mut self.disks, present);
        self.update_selectors();
        let mut poll = self.poll_requests(last);
        self.sampler.ask(&self.wanted());
        let now = clock::now();
        let length = now.moment - self.began.moment;
        let mut interval = Interval { start: self.began.time, length, ..Interval::default() };
        self.began = now;
        self.polls_done = 0;
        if let Some(io) = &mut self.io {
            let volumes = self.volumes.read(now, io);
            io.close(&mut interval, &before, &self.disks, &self.trace)?;
            interval.activity.volumes = volumes;
            for target in self.serving.spdk.read(&self.config.get().spdk, now.moment, last) {
                interval.activity.add_target(target);
            }
        }
        self.stalls.note_interval(&interval, self.trace.stall);
        self.serving.note_interval(&interval, &self.trace);
        let activity = &mut interval.activity;
        for (&id, disk) in self.selected() {
            let device =
                activity.devices.entry(id).or_insert_with(|| DeviceActivity::of(disk.device.clone()));
            device.unusable.clone_from(&disk.unusable);
        }
        if self.identifies_disks {
            hardware_id::assign(&mut activity.devices, &mut self.disks);
        }
        if let Some(selectors) = &mut self.selectors {
            selectors.note_targets(&self.trace, activity);
        }
        Tenants::bound_interval(activity);
        self.read_pressure(activity);
        self.tenants.describe(activity);
        if let Some(selectors) = &mut self.selectors {
            selectors.note_tenants(activity);
        }
        activity.pause = self.watch.as_ref().map(|watch| watch.watchdog().take_window()).unwrap_or_default();
        let ports = self.watch.as_ref().map(Watch::snapshot).unwrap_or_default();
        self.port_jobs.describe(activity, &ports, now.moment);
        activity.context.controllers = self.controllers.look(activity);
        activity.context.merge_from(&self.sampler.collect());
        if let Some(watch) = &self.watch {
            watch.watchdog().move_losses_to(&mut activity.context);
        }
        // The sampler may still speak of a controller that has just gone.
        activity.context.controllers.retain(|_, controller| controller.state.is_some());
        self.drives.describe(activity);
        self.priorities.observe(activity);
        self.update_priorities();
        self.links.describe(&mut interval);
        poll.events.extend(self.volumes.close(now, self.trace.stall, &mut interval));
        if let Some(io) = &mut self.io {
            io.add_admin_commands(&mut interval.activity.context.controllers);
            io.sample_after(&interval);
        }
        Ok(Poll { interval: Some(interval), ..poll })
    }
}
