//! The eBPF probes: loading them, and reading what they gather.

mod btf;
mod calls;
mod cast;
mod control;
mod counts;
mod harvest;
mod hooks;
mod inflight;
mod layout;
#[cfg(feature = "testing")]
pub mod made_up;
mod modules;
mod object;
pub mod preflight;
mod programs;
mod rows;
mod shared;
mod stages;
mod subsystem;
mod tags;
mod tenants;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData, MapError, RingBuf};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use nvmelag_common::count::Count;
use nvmelag_common::layout::{DISK_RULES, DiskRule, Kernel, WaitCoverage};
use nvmelag_common::slow::Slow;
use nvmelag_common::tenant::PATHS;

use self::calls::CallProbes;
pub use self::calls::Callers;
use self::control::Switch;
use self::counts::Counts;
use self::harvest::Harvest;
use self::hooks::Hooks;
pub use self::hooks::{Fentry, Runs};
use self::inflight::InFlight;
pub use self::inflight::Oldest;
use self::modules::DeviceMapper;
pub use self::modules::Modules;
use self::object::Object;
use self::rows::Rows;
use self::shared::Shared;
pub use self::subsystem::Subsystem;
use self::tags::Tags;
pub use self::tenants::Held;
use self::tenants::{Tenants, cells};
use crate::host::volumes::DmState;
use crate::{clock, memory};
use nvmelag_core::model::{Activity, DiskId, Moment, Nanos, Now, Op, SlowRequest, Tally, TraceDetail};

/// However few CPUs there are, this many rows are kept free for new disks.
const FEWEST_SPARE_ROWS: usize = 128;
/// How many threads can be waiting for a request at one time, on a kernel that does not stamp its bios.
const WAITERS: u32 = 8192;

/// How much the probes are to see.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub detail: TraceDetail,
    /// Pass on every request that is at least this slow, within a budget.
    pub slow: Option<Nanos>,
    /// Make the maps that [`Probes::attach_calls`] needs.
    pub has_room_for_calls: bool,
}

fn take_map<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

/// All that the probes gathered over some time.
pub struct Gathered {
    pub activity: Activity,
    /// The sampled requests whose start time in the kernel was far too early.
    pub stale_starts: Tally<(DiskId, Op)>,
    /// By the name of the controller, if they can be seen.
    pub admin_commands: Option<Tally<String>>,
}

/// The attached probes and their maps. Dropping this detaches them.
pub struct Probes {
    /// What was asked for, unless this kernel cannot do that.
    detail: TraceDetail,
    /// Why stages are missing or cost more than was asked for, if so.
    detail_note: Option<String>,
    cpus: usize,
    hooks: Hooks,
    modules: Modules,
    device_mapper: DeviceMapper,
    rules: Shared,
    rows: Rows,
    inflight: InFlight,
    switch: Switch,
    /// `None` if stalls are not traced, or this kernel's tags cannot be walked.
    tags: Option<Tags>,
    /// The last walk over the tags may have missed something.
    is_walk_incomplete: bool,
    runs: Vec<Runs>,
    slow: RingBuf<MapData>,
    counts: Counts,
    tenants: Tenants,
    calls: CallProbes,
    stamps_bios: bool,
    wait_coverage: WaitCoverage,
    sees_held: bool,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Probes {
    /// Loads and attaches the block layer's probes, with histograms for `queues` hardware queues.
    pub fn attach(options: Options, queues: usize) -> Result<Self> {
        preflight::check()?;
        let block = layout::block_layer()?;
        let cannot_sample = options.detail == TraceDetail::Auto && !block.can_sample();
        let detail = if cannot_sample { TraceDetail::Full } else { options.detail };
        let (totals_only, samples) = (detail == TraceDetail::Totals, detail == TraceDetail::Auto);
        let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len());
        let blocks = if totals_only { 2 } else { inflight::blocks_for(cpus) };
        let slow_ns = options.slow.map_or(u64::MAX, |slow| slow.0);
        let sets = cells::sets_for(cpus);
        let kernel = Kernel {
            block_shift: 32 - blocks.ilog2(),
            cell_shift: 32 - sets.ilog2(),
            samples: samples.into(),
            ..block.offsets
        };
        let has_waiters = !block.stamps_bios() && !totals_only;
        let mut loader = EbpfLoader::new();
        for (name, size) in calls::map_sizes(options.has_room_for_calls) {
            loader.map_max_entries(name, size);
        }
        let mut ebpf = loader
            .btf(None)
            .override_global("SLOW_NS", &slow_ns, true)
            .map_max_entries("SLOTS", blocks)
            .map_max_entries("CELLS", sets)
            .map_max_entries("PATHS", if block.has_cgroups() { PATHS as u32 } else { 1 })
            .map_max_entries("WAITERS", if has_waiters { WAITERS } else { 1 })
            .load(Object::for_kernel(&kernel)?.bytes())
            .map_err(|error| preflight::explain(error.into()))?;
        // It holds the kernel's BTF, which is read again below.
        drop(loader);
        // The programs refer to these maps, so each stays open until they are loaded.
        let mut sees: Array<MapData, u32> = take_map(&mut ebpf, "WAIT_COVERAGE")?;
        let mut probes = Self {
            detail,
            detail_note: cannot_sample.then(|| {
                "detail is full, not auto: on this kernel, only the stage probes find every stuck request"
                    .into()
            }),
            cpus,
            device_mapper: DeviceMapper::new(Shared::named(&ebpf, "COPIED_WORDS")?),
            modules: Modules::new(&mut ebpf)?,
            rules: Shared::named(&ebpf, "DISKS")?,
            rows: Rows::new(&mut ebpf)?,
            inflight: InFlight::new(Shared::named(&ebpf, "SLOTS")?),
            switch: Switch(Shared::named(&ebpf, "CONTROL")?),
            tags: (!totals_only && block.can_walk_tags())
                .then_some(Tags::new(Shared::named(&ebpf, "FINDINGS")?, block.caches_clock)),
            is_walk_incomplete: false,
            runs: Vec::new(),
            slow: take_map(&mut ebpf, "SLOW")?,
            counts: Counts::new(&mut ebpf)?,
            tenants: Tenants::new(&mut ebpf, block.has_cgroups())?,
            calls: CallProbes::new(&mut ebpf, &block, options.has_room_for_calls)?,
            stamps_bios: block.stamps_bios(),
            wait_coverage: if block.stamps_bios() { WaitCoverage::All } else { WaitCoverage::Nothing },
            sees_held: false,
            logger: EbpfLogger::init(&mut ebpf).context("cannot read the probes' log")?,
            hooks: Hooks::new(ebpf, block.is_fentry_safe),
        };
        probes.reserve(queues)?;
        let btf = aya::Btf::from_sys_fs().context("cannot read the kernel's BTF")?;
        if samples {
            probes.switch.open();
        }
        if probes.tags.is_some()
            && let Err(error) =
                tags::PROGRAMS.iter().try_for_each(|name| probes.hooks.load_raw(name).map(drop))
        {
            if samples {
                return Err(error.context("cannot load the search for stuck requests"));
            }
            log::debug!("{error:#}");
            probes.tags = None;
        }
        if totals_only {
            probes.hooks.attach_totals(&btf)?;
        } else {
            probes.hooks.attach_block(&btf, block.offsets.traces_start != 0, samples)?;
            probes.sees_held = block.has_cgroups() && probes.hooks.attach_held(&btf);
        }
        probes.tenants.follow_pages(|| kernel.pages.page_mapping != 0 && probes.hooks.attach_dirtiers(&btf));
        if has_waiters {
            probes.wait_coverage = probes.hooks.attach_waits(&btf, &block);
            sees.set(0, probes.wait_coverage as u32, 0)?;
        }
        probes.load_calls(&btf);
        drop(btf);
        memory::give_back();
        if samples {
            probes.switch.start_sampling(clock::moment());
        }
        Ok(probes)
    }

    pub fn detail(&self) -> TraceDetail {
        self.detail
    }

    /// As of the last drain.
    pub fn runs(&self) -> &[Runs] {
        &self.runs
    }

    /// Keeps rows ready for reads and writes on `queues`, and for a new disk with a queue per CPU.
    pub fn reserve(&mut self, queues: usize) -> Result<()> {
        self.rows.reserve(2 * queues, (4 * self.cpus).max(FEWEST_SPARE_ROWS))
    }

    /// Attaches to each subsystem that has devices, and lets go of those that have none.
    pub fn follow_modules(&mut self, now: Moment) {
        if self.detail != TraceDetail::Totals {
            let has_stages = self.has_stages();
            self.modules.follow(now, &mut self.hooks, has_stages);
        }
    }

    pub fn modules(&self) -> &Modules {
        &self.modules
    }

    /// See [`DeviceMapper::state`].
    pub(crate) fn dm_state(&mut self, name: &str, is_new: bool) -> Option<DmState<'_>> {
        self.device_mapper.state(&mut self.hooks, name, is_new)
    }

    /// `None` if only totals are traced.
    pub fn fentry(&self) -> Option<&Fentry> {
        (self.detail != TraceDetail::Totals).then_some(&self.hooks.fentry)
    }

    /// What cannot be seen on this host, or with these options. None of it is a fault.
    pub fn notes(&self) -> Vec<String> {
        let totals_only = self.detail == TraceDetail::Totals;
        let waits = match self.wait_coverage {
            WaitCoverage::All => None,
            WaitCoverage::Tags => Some(
                "for lack of fentry, the wait leaves out frozen queues, and is absent for requests that write-back throttling or iocost may have held",
            ),
            WaitCoverage::Nothing if totals_only => {
                Some("the wait cannot be seen on this kernel with only totals traced")
            }
            WaitCoverage::Nothing => Some("the wait cannot be seen on this kernel, for lack of fentry"),
        };
        let fentry = (self.fentry() == Some(&Fentry::Avoided)).then_some(
            "the completion stage is seen only on NVMe over PCIe, and what io.max holds back is not counted: \
             both need fentry, which is not used because attaching it can hang on this kernel",
        );
        let tags = (!totals_only && self.tags.is_none()).then_some(
            "this kernel's queues cannot be searched, so a request from before tracing began is seen only if its \
             disk completes nothing",
        );
        let limits = [waits, fentry, tags].into_iter().flatten().map(String::from);
        self.detail_note
            .clone()
            .into_iter()
            .chain(self.tenants.note(self.detail))
            .chain(limits)
            .chain(self.modules.notes())
            .collect()
    }

    /// What `io.max` has held back since the last call, if that can be seen.
    pub fn held(&mut self) -> Option<Vec<Held>> {
        self.sees_held.then(|| self.tenants.drain_held())
    }

    fn set_rule(&self, disk: DiskId, rule: DiskRule) {
        self.rules.words()[disk.0 as usize % DISK_RULES].store(rule.0, Ordering::Release);
    }

    pub fn ignore(&self, disk: DiskId) {
        self.set_rule(disk, DiskRule::ignore(disk.0));
    }

    /// Traces a disk. Requests faster than `floor` are not candidates for the slowest.
    pub fn trace(&self, disk: DiskId, floor: Nanos) {
        self.set_rule(disk, DiskRule::trace(disk.0, floor.0));
    }

    /// The oldest request of each queue. `traced` has the disks' names. `thorough` also looks for all that have ended unseen.
    ///
    /// The slots have the requests that the stage probes saw begin, and the tags have all others.
    pub fn oldest(
        &mut self,
        now: Moment,
        stall_limit: Nanos,
        thorough: bool,
        traced: &[(DiskId, &str)],
    ) -> Oldest {
        self.modules.begin_scan(now, &self.hooks);
        let mut oldest = Oldest::new();
        if self.has_stages() {
            oldest = self.scan_slots(now, thorough);
        } else if self.hooks.is_attached(Subsystem::Target) {
            // Only the target's commands have slots that can be believed.
            let missed = std::mem::take(&mut self.inflight.missed);
            self.scan_slots(now, thorough);
            self.inflight.missed = missed;
        }
        let Some(tags) = &mut self.tags else { return oldest };
        let walk = tags.walk(now, stall_limit, traced, &self.hooks);
        self.is_walk_incomplete |= walk.is_incomplete && self.detail == TraceDetail::Auto;
        for (queue, waiting) in walk.oldest {
            oldest.entry(queue).and_modify(|kept| *kept = kept.beside(waiting)).or_insert(waiting);
        }
        oldest
    }

    /// See [`InFlight::scan`].
    fn scan_slots(&mut self, now: Moment, thorough: bool) -> Oldest {
        self.inflight.has_rdma_paths = self.modules.works(Subsystem::Wire);
        self.inflight.scan(
            now,
            thorough,
            |question| self.hooks.life(question),
            |address, slot| self.modules.keeps(now, address, slot, &self.hooks),
        )
    }

    /// The slow requests that have ended since the last call, without their disks' names.
    pub fn slow_requests(&mut self, now: Now) -> Vec<SlowRequest> {
        let mut requests = Vec::new();
        while let Some(bytes) = self.slow.next() {
            if let Ok(slow) = bytemuck::try_pod_read_unaligned::<Slow>(&bytes) {
                requests.push(harvest::slow_request(&slow, self.tenants.cgroup(slow.cgroup), now));
            }
        }
        requests
    }

    /// All that was gathered since the last call. What belongs to disks that are not `present`
    /// is given once more and then forgotten.
    pub fn drain(&mut self, present: &BTreeSet<DiskId>) -> Result<Gathered> {
        let mut harvest = Harvest { poll_contexts: self.modules.poll_contexts(), ..Harvest::default() };
        // Read first, so that a counted subject's row, which is made before, is there to name it.
        let counts = self.counts.read();
        let waits = self.tenants.drain_waits();
        self.rows.drain(|row| {
            let is_wanted = !row.key.kind().is_of_disk() || present.contains(&DiskId(row.key.subject()));
            harvest.add_row(row);
            is_wanted
        })?;
        harvest.add_up_totals();
        self.tenants.drain_into(&mut harvest.activity.devices, waits);
        self.logger.flush();
        self.counts.add_increases(counts, present, &mut harvest);
        for (disk, missed) in std::mem::take(&mut self.inflight.missed) {
            harvest.add_count(Count::Unmeasured, disk.0, 0, missed);
        }
        self.runs = self.hooks.runs();
        let recursion_misses = self.runs.iter().map(|runs| runs.recursion_misses).sum();
        harvest.activity.blindness.extend(self.counts.blindness(recursion_misses)?);
        self.modules.add_targets(harvest.targets, &mut harvest.activity, &self.hooks);
        let admin_commands = self.modules.sees_admin_commands().then_some(harvest.admin_commands);
        Ok(Gathered { activity: harvest.activity, stale_starts: harvest.stale_starts, admin_commands })
    }
}
