//! The probes' part of an interval: which disks to trace, and what their requests did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use nvmelag_common::bucket;
use nvmelag_common::slow::SLOWEST;

use nvmelag_core::guard::sampling::{self, Need, Sampling};
use nvmelag_core::guard::stall::{self, DiskCounts, FlowMeter};
use nvmelag_core::model::{
    Blindness, Controller, Counter, Device, DeviceActivity, DiskId, Histogram, Interval, Moment, Nanos, Now,
    Sampled, SlowRequest, Source, Sources, Tally, Target, TraceDetail, Transport, Waiting,
};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::settings::TraceConfig;
use nvmelag_linux::clock;
use nvmelag_linux::host::disks::{self, Disk, Statistics};
use nvmelag_linux::host::file_systems::FileSystems;
use nvmelag_linux::probe::{Fentry, Gathered, Held, Modules, Oldest, Options, Probes};

type Disks = BTreeMap<DiskId, Disk>;

/// Owns the probes, and gathers what they see until an interval closes.
pub struct IoObserver {
    probes: Probes,
    /// Used only if the stage probes come and go.
    sampling: Sampling,
    /// Why the detail is not the one that was asked for.
    fallback: Option<String>,
    attached: Moment,
    /// When the in-flight table was last scanned.
    scanned: Moment,
    /// The oldest request of each disk then.
    waiting: BTreeMap<DiskId, Waiting>,
    /// How the queues of those disks move, with each one's namespace.
    flows: BTreeMap<DiskId, (String, FlowMeter)>,
    /// The oldest of each disk over all of this interval's scans.
    oldest: BTreeMap<DiskId, Waiting>,
    /// The same of each queue.
    oldest_of_queues: Oldest,
    /// Disks that had requests in flight before the probes were attached, with the kernel's count
    /// of ended requests then. Until that moves, those requests are still waiting, even if the search of the tags
    /// cannot find them.
    inherited: BTreeMap<DiskId, u64>,
    slow: Vec<SlowRequest>,
    /// Of the last interval, by the name of the controller, if they can be seen.
    admin_commands: Option<Tally<String>>,
}

fn queue_count(disks: &Disks, config: &TraceConfig) -> usize {
    let traced = disks.values().filter(|disk| disk.is_traced(config));
    traced.filter_map(|disk| disk.device.hardware_queues).sum::<u32>() as usize
}

/// The slowest of all, and each disk's own slowest.
fn keep_slowest(slow: &mut Vec<SlowRequest>) {
    slow.order_by_key(|request| Reverse(request.total_ns));
    let mut seen = BTreeSet::new();
    let mut rank = 0;
    slow.retain(|request| {
        rank += 1;
        seen.insert(request.disk) || rank <= SLOWEST
    });
}

fn keep_older(kept: &mut Waiting, other: Waiting) {
    *kept = other.max(*kept);
}

/// Gives each count to one disk under the limit: the one with the most of that tenant's requests.
fn add_held(
    devices: &mut BTreeMap<DiskId, DeviceActivity>,
    held: Vec<Held>,
    disks: &Disks,
    config: &TraceConfig,
) {
    for tenant in devices.values_mut().flat_map(|activity| activity.tenants.0.values_mut()) {
        tenant.held_by_limit = Some(0);
    }
    for Held { cgroup, disk: limited, bios } in held {
        let is_under_limit = |device: &Device| {
            device.namespace == limited || device.volumes.iter().any(|volume| volume.name == limited)
        };
        let requests = |id| Some(devices.get(id)?.tenants.0.get(&cgroup)?.usage().total.count());
        let under = disks.iter().filter(|(_, disk)| is_under_limit(&disk.device) && disk.is_traced(config));
        if let Some((&id, _)) = under.max_by_key(|&(id, disk)| (requests(id), disk.unusable.is_none())) {
            let tenant = devices.entry(id).or_default().tenants.0.entry(cgroup).or_default();
            *tenant.held_by_limit.get_or_insert(0) += bios;
        }
    }
}

/// Why `auto` would leave requests untimed, if it would.
fn lack_of_start_times(disks: &Disks, config: &TraceConfig) -> Option<String> {
    let traced = disks.values().filter(|disk| disk.is_traced(config)).map(|disk| &disk.device.name);
    let without: Vec<&String> = traced.filter(|name| disks::has_iostats_off(name)).collect();
    let more = if without.len() > 1 { " and other disks" } else { "" };
    let first = without.first()?;
    Some(format!(
        "detail is full, not auto: the kernel keeps no start time on {first}{more}, where queue/iostats is off"
    ))
}

impl IoObserver {
    pub fn attach(mut options: Options, disks: &Disks, config: &TraceConfig) -> Result<Self> {
        let mut fallback = None;
        if options.detail == TraceDetail::Auto
            && let Some(note) = lack_of_start_times(disks, config)
        {
            log::warn!("{note}");
            fallback = Some(note);
            options.detail = TraceDetail::Full;
        }
        let mut probes = Probes::attach(options, queue_count(disks, config))?;
        let attached = clock::moment();
        probes.follow_modules(attached);
        let inherit = |(&id, disk): (&DiskId, &Disk)| {
            let Statistics { in_flight, ended, .. } = Statistics::of(&disk.device.name)?;
            (in_flight > 0 && probes.detail() == TraceDetail::Full).then_some((id, ended))
        };
        let inherited = disks.iter().filter_map(inherit).into_map();
        Ok(Self {
            sampling: Sampling::new(probes.sampled().contains(&Sampled::Wait)),
            probes,
            fallback,
            attached,
            scanned: Moment::default(),
            waiting: BTreeMap::new(),
            flows: BTreeMap::new(),
            oldest: BTreeMap::new(),
            oldest_of_queues: Oldest::new(),
            inherited,
            slow: Vec::new(),
            admin_commands: None,
        })
    }

    pub fn is_totals_only(&self) -> bool {
        self.probes.detail() == TraceDetail::Totals
    }

    pub fn probes(&self) -> &Probes {
        &self.probes
    }

    pub fn probes_mut(&mut self) -> &mut Probes {
        &mut self.probes
    }

    /// Has the stage probes attached now, if they are not.
    pub fn need_stages(&mut self, need: Need) {
        self.sampling.need(need);
        self.probes.set_stages(true);
    }

    /// Takes the interval that has just closed, with all its parts.
    pub fn sample_after(&mut self, interval: &Interval) {
        self.sampling.observe(interval);
        self.probes.set_stages(self.sampling.wants_stages());
    }

    /// The probes of the kernel's modules.
    pub fn modules(&self) -> &Modules {
        self.probes.modules()
    }

    pub fn sources(&self) -> Sources {
        let mut sources = Sources::from([(Source::Block, None)]);
        sources.extend(self.modules().sources());
        match self.probes.fentry() {
            Some(Fentry::Usable) => _ = sources.insert(Source::Fentry, None),
            Some(Fentry::Refused(why)) => {
                let problem = format!(
                    "the completion stage is seen only on NVMe over PCIe, for lack of fentry ({why})"
                );
                sources.insert(Source::Fentry, Some(problem));
            }
            // Nothing has failed, and nothing can be mended. A note says what is absent.
            Some(Fentry::Avoided) | None => {}
        }
        sources
    }

    /// What cannot be seen on this host, though nothing has failed.
    pub fn notes(&self) -> Vec<String> {
        self.fallback.iter().cloned().chain(self.probes.notes()).collect()
    }

    /// Tells the probes which disks to trace, and how slow a request must be to be among the slowest.
    fn set_rules(&self, disks: &Disks, config: &TraceConfig, last: &BTreeMap<DiskId, DeviceActivity>) {
        for (&id, disk) in disks {
            if config.selects(&disk.device) {
                let tenth =
                    last.get(&id).and_then(|activity| activity.total().bucket_of_slowest(SLOWEST as u64));
                self.probes.trace(id, Nanos(tenth.map_or(0, bucket::low)));
            } else {
                self.probes.ignore(id);
            }
        }
    }

    /// Throws away what was gathered while the probes were being attached one by one.
    pub fn discard(&mut self, disks: &Disks, config: &TraceConfig) -> Result<()> {
        self.set_rules(disks, config, &BTreeMap::new());
        self.probes.slow_requests(clock::now());
        self.probes.held();
        self.probes.drain_calls(clock::now(), &mut FileSystems::new(disks, config));
        self.probes.drain(&disks.keys().copied().into_set()).map(drop)
    }

    /// The oldest request that a disk has in flight.
    pub fn waiting(&self, disk: DiskId) -> Option<Waiting> {
        self.waiting.get(&disk).copied()
    }

    /// The same, unless it only waits for its turn in a queue that moves.
    pub fn stuck(&self, disk: DiskId) -> Option<Waiting> {
        let flow = self.flows.get(&disk);
        self.waiting(disk).filter(|waiting| !flow.is_some_and(|(_, flow)| flow.explains_request(waiting.age)))
    }

    /// Whether a controller's oldest command only waits for its turn at a disk whose queue moves.
    pub fn is_only_queued(&self, target: &Target) -> bool {
        let backings = target.namespaces.values().flat_map(|served| &served.backing);
        let disks: Vec<&String> = backings.flat_map(|backing| &backing.disks).collect();
        let mut flows = self.flows.values().filter(|(namespace, _)| disks.contains(&namespace));
        target.oldest.is_some_and(|command| flows.any(|(_, flow)| flow.explains_command(command.age)))
    }

    fn measure_flows(&mut self, at: Moment, disks: &Disks) {
        let commands = self.modules().commands_waiting();
        self.flows.retain(|id, _| self.waiting.contains_key(id));
        for (&id, disk) in disks.iter().filter(|(id, _)| self.waiting.contains_key(id)) {
            if let Some(Statistics { ended, spent, in_flight, .. }) = Statistics::of(&disk.device.name) {
                let new = || (disk.device.namespace.clone(), FlowMeter::default());
                self.flows.entry(id).or_insert_with(new).1.add(DiskCounts {
                    at,
                    ended,
                    spent,
                    in_flight,
                    commands,
                });
            }
        }
    }

    fn scan(&mut self, now: Moment, disks: &Disks, config: &TraceConfig, thorough: bool) {
        self.inherited.retain(|id, ended| {
            let counts = disks.get(id).and_then(|disk| Statistics::of(&disk.device.name));
            counts.is_some_and(|now| now.in_flight > 0 && now.ended == *ended)
        });
        self.scanned = now;
        let inherited = Waiting::aged(now - self.attached);
        self.waiting = self.inherited.keys().map(|&disk| (disk, inherited)).into_map();
        let traced = disks.iter().filter(|(_, disk)| disk.is_traced(config));
        let traced: Vec<_> = traced.map(|(&id, disk)| (id, disk.device.name.as_str())).collect();
        for ((disk, queue), mut waiting) in self.probes.oldest(now, config.stall, thorough, &traced) {
            if !disks.get(&disk).is_some_and(|disk| disk.has_acknowledgements) {
                waiting = waiting.with_acknowledgement(None);
            }
            self.waiting.entry(disk).and_modify(|kept| *kept = kept.beside(waiting)).or_insert(waiting);
            keep_older(self.oldest_of_queues.entry((disk, queue)).or_insert(waiting), waiting);
        }
        for (&disk, &waiting) in &self.waiting {
            keep_older(self.oldest.entry(disk).or_insert(waiting), waiting);
        }
        self.measure_flows(now, disks);
    }

    /// Gives the slow requests that have ended. Scans for stuck ones when `closing` an interval,
    /// and otherwise only if one could have reached the stall limit by now.
    pub fn poll(
        &mut self,
        now: Now,
        disks: &mut Disks,
        config: &TraceConfig,
        closing: bool,
        thorough: bool,
    ) -> Vec<SlowRequest> {
        let ages = self.waiting.values().map(|waiting| waiting.age);
        let known_age = ages.chain(self.modules().oldest_command()).max().unwrap_or_default();
        if closing || thorough || known_age + (now.moment - self.scanned) >= config.stall {
            self.scan(now.moment, disks, config, thorough);
        }
        if self.waiting.values().any(|waiting| waiting.age >= stall::still_stalled(config.stall)) {
            self.need_stages(Need::Trouble);
        }
        if self.probes.take_need_of_stamps() {
            if !self.sampling.is_on_own_stamps() {
                log::info!(
                    "tracing every request in full until five minutes after the last that has no start time, \
                     whose queue cannot be searched, or whose cgroup has neither the io nor the memory controller"
                );
            }
            self.need_stages(Need::OwnStamps);
        }
        self.probes.poll_calls(now, &mut FileSystems::new(disks, config));
        let mut slow = self.probes.slow_requests(now);
        if !closing && slow.iter().any(|request| !disks.contains_key(&request.disk)) {
            disks.append(&mut disks::scan(disks, now.moment));
        }
        for request in &mut slow {
            let disk = disks.get(&request.disk);
            request.device = disk.map(|disk| disk.device.name.clone()).unwrap_or_default();
            request.wire_round_trip_ns.take_if(|_| disk.is_some_and(|disk| !disk.has_acknowledgements));
        }
        self.slow.extend(slow.iter().cloned());
        slow.retain(|request| disks.get(&request.disk).is_some_and(|disk| config.selects(&disk.device)));
        slow
    }

    /// Gives each local drive the admin commands of the interval that has just closed, if they can be seen.
    pub fn add_admin_commands(&self, controllers: &mut BTreeMap<String, Controller>) {
        let Some(counts) = &self.admin_commands else { return };
        for (name, controller) in controllers.iter_mut().filter(|(_, each)| each.transport == Transport::Pcie)
        {
            controller.counters.insert(Counter::AdminCommands, counts.get(name).copied().unwrap_or(0));
        }
    }

    /// Fills in `interval`. `before` describes the disks that have gone during it.
    pub fn close(
        &mut self,
        interval: &mut Interval,
        before: &Disks,
        present: &Disks,
        config: &TraceConfig,
    ) -> Result<()> {
        let Gathered { activity, stale_starts, admin_commands } =
            self.probes.drain(&present.keys().copied().into_set())?;
        if sampling::has_stale_starts(&stale_starts, &activity) {
            if !self.sampling.is_on_own_stamps() {
                log::info!(
                    "tracing every request in full until an hour after the kernel's start times were last stale"
                );
            }
            self.need_stages(Need::StaleStarts);
        }
        (interval.activity, self.admin_commands) = (activity, admin_commands);
        interval.activity.calls =
            self.probes.drain_calls(clock::now(), &mut FileSystems::new(present, config));
        let devices = &mut interval.activity.devices;
        for ((id, queue), waiting) in std::mem::take(&mut self.oldest_of_queues) {
            devices.entry(id).or_default().queues.entry(queue).or_default().oldest = Some(waiting.age);
        }
        for (id, waiting) in std::mem::take(&mut self.oldest) {
            devices.entry(id).or_default().oldest = Some(waiting);
        }
        if let Some(held) = self.probes.held() {
            add_held(devices, held, present, config);
        }
        // A disk may have appeared since `present` was read. Without its name, no glob would select it.
        let has_newcomer = devices.keys().any(|id| !present.contains_key(id) && !before.contains_key(id));
        let rescanned = has_newcomer.then(|| disks::scan(present, clock::moment()));
        let latest = rescanned.as_ref().unwrap_or(present);
        let ran_out_of_rows = interval.activity.blindness.contains_key(&Blindness::HistogramsFull);
        devices.retain(|id, activity| {
            let mut may_be_selected = false;
            if let Some(disk) = present.get(id).or_else(|| before.get(id)).or_else(|| latest.get(id)) {
                activity.device = disk.device.clone();
                if !disk.has_acknowledgements {
                    activity.wire_round_trip = Histogram::default();
                }
            } else if activity.device.name.is_empty() {
                activity.device = Arc::new(Device::named(&format!("disk-{}", id.0)));
                // It came and went, and got no row to hold its name. Its counts must not vanish.
                may_be_selected = ran_out_of_rows;
            }
            // Little's law: the time that requests spent in a queue, over the time that passed.
            let busiest =
                activity.queues.values().map(|queue| queue.latency.total.sum_seconds()).fold(0.0, f64::max);
            activity.peak_queue_depth =
                (busiest / interval.length.seconds().max(0.1) * 100.0).round() / 100.0;
            may_be_selected || config.selects(&activity.device)
        });
        interval.slowest = std::mem::take(&mut self.slow);
        interval.slowest.retain_mut(|request| {
            let Some(activity) = devices.get(&request.disk) else { return false };
            request.device.clone_from(&activity.device.name);
            true
        });
        keep_slowest(&mut interval.slowest);
        self.set_rules(present, config, devices);
        self.probes.follow_modules(clock::moment());
        if let Err(error) = self.probes.reserve(queue_count(latest, config)) {
            // The probes count what no longer fits, and the report and metrics show that.
            log::debug!("{error:#}");
        }
        Ok(())
    }
}
