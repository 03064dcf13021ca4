//! Loads the eBPF programs and attaches them to the kernel.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::links::FdLink;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{BtfTracePoint, Program, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Btf, Ebpf};
use nvmelag_common::layout::WaitCoverage;
use nvmelag_common::slot::Life;

use super::inflight::LivenessQuery;
use super::layout::BlockLayer;
use super::programs::{Group, ProgramSpec};
use super::subsystem::Subsystem;
use nvmelag_core::model::Nanos;

/// Keeps the verifier's log, which can run to megabytes, for `-v`.
fn brief(error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            log::debug!("the verifier said:");
            for line in verifier_log.to_string().lines() {
                log::debug!("{line}");
            }
            anyhow!("the kernel refused the program: {io_error}")
        }
        other => other.into(),
    }
}

/// For hooks that tracing can do without.
fn succeeds(attached: Result<()>) -> bool {
    attached.inspect_err(|error| log::debug!("{error:#}")).is_ok()
}

/// What the kernel has counted of one program's runs.
#[derive(Clone)]
pub struct Runs {
    pub program: String,
    /// This and the next move only while the kernel's statistics are on.
    pub count: u64,
    pub time: Nanos,
    /// How often it was skipped because it was already running on that CPU.
    pub recursion_misses: u64,
}

/// Whether fentry, which gives the completion stage on every transport, is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fentry {
    Usable,
    /// No such program is ever loaded, because attaching it could hang on this kernel.
    Avoided,
    /// With the kernel's reason.
    Refused(String),
}

/// The loaded programs, and which of them are attached.
pub struct Hooks {
    ebpf: Ebpf,
    /// The block layer's programs, in the order in which they attach. One that is detached has no link.
    block: Vec<(ProgramSpec, Option<FdLink>)>,
    /// Dropping a link detaches its program.
    modules: BTreeMap<Subsystem, Vec<RawTracePointLink>>,
    pub fentry: Fentry,
}

impl Hooks {
    pub fn new(ebpf: Ebpf, is_fentry_safe: bool) -> Self {
        let fentry = if is_fentry_safe { Fentry::Usable } else { Fentry::Avoided };
        Self { ebpf, block: Vec::new(), modules: BTreeMap::new(), fentry }
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))
    }

    /// Attaches a program that is loaded for its place in the kernel.
    fn link(&mut self, name: &str) -> Result<FdLink> {
        let link = match self.program(name)? {
            Program::BtfTracePoint(program) => {
                program.attach().and_then(|id| program.take_link(id)).map(FdLink::from)
            }
            Program::FEntry(program) => {
                program.attach().and_then(|id| program.take_link(id)).map(FdLink::from)
            }
            Program::FExit(program) => {
                program.attach().and_then(|id| program.take_link(id)).map(FdLink::from)
            }
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        Ok(link?)
    }

    /// Loads a program for a tracepoint or a function, and attaches it.
    fn attach_program(&mut self, btf: &Btf, spec: ProgramSpec) -> Result<()> {
        let ProgramSpec { name, place, .. } = spec;
        let avoids_fentry = self.fentry == Fentry::Avoided;
        let loaded = match self.program(name)? {
            Program::FEntry(_) | Program::FExit(_) if avoids_fentry => {
                bail!("{place} needs fentry, which is not used")
            }
            Program::BtfTracePoint(program) => program.load(place, btf),
            Program::FEntry(program) => program.load(place, btf),
            Program::FExit(program) => program.load(place, btf),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        let link = loaded.map_err(brief).and_then(|()| self.link(name));
        self.block.push((spec, Some(link.with_context(|| format!("cannot attach to {place}"))?)));
        Ok(())
    }

    /// Stops at the first program that fails.
    fn attach_group(&mut self, btf: &Btf, group: Group) -> Result<()> {
        group.programs().try_for_each(|spec| self.attach_program(btf, spec))
    }

    /// Attaches again what [`Self::detach_stages`] has detached.
    pub fn attach_stages(&mut self) -> Result<()> {
        for index in 0..self.block.len() {
            if let (ProgramSpec { name, .. }, None) = self.block[index] {
                self.block[index].1 = Some(self.link(name).with_context(|| format!("cannot attach {name}"))?);
            }
        }
        Ok(())
    }

    /// From the start of a request's life to its end, so that none is opened and then left without an end.
    pub fn detach_stages(&mut self) {
        for (_, link) in self.block.iter_mut().rev().filter(|(spec, _)| !spec.stays) {
            *link = None;
        }
    }

    /// Loads a raw tracepoint's program, unless it is loaded.
    pub fn load_raw(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        let program: &mut RawTracePoint = self.program(name)?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(brief)?;
        }
        Ok(program)
    }

    pub fn attach_totals(&mut self, btf: &Btf) -> Result<()> {
        self.attach_group(btf, Group::Totals)
    }

    /// Attaches from the end of a request's life to its start, so that none is opened and then
    /// left without an end.
    pub fn attach_block(&mut self, btf: &Btf, traces_start: bool, samples: bool) -> Result<()> {
        self.load_raw("lag_is_alive").context("cannot load the check for stuck requests")?;
        self.attach_group(btf, if samples { Group::SampledCompletion } else { Group::Completion })?;
        let fentry = self.attach_group(btf, Group::Reap);
        if let (Err(error), Fentry::Usable) = (fentry, &self.fentry) {
            self.fentry = Fentry::Refused(format!("{error:#}"));
        }
        self.attach_group(btf, Group::Stages)?;
        self.attach_group(btf, if traces_start { Group::Start } else { Group::Insert })
    }

    /// Attaches to what `io.max` holds back, if that can be done.
    pub fn attach_held(&mut self, btf: &Btf) -> bool {
        succeeds(self.attach_group(btf, Group::Held))
    }

    /// Attaches to the dirtying of pages, if that can be done.
    pub fn attach_dirtiers(&mut self, btf: &Btf) -> bool {
        succeeds(self.attach_group(btf, Group::Dirtiers))
    }

    /// Attaches to the places where a submitter waits, for a kernel that does not stamp its bios.
    pub fn attach_waits(&mut self, btf: &Btf, block: &BlockLayer) -> WaitCoverage {
        let has_layout = block.offsets.waits.queue_policy != 0 && block.offsets.traces_start != 0;
        let tags = if block.traces_tag_wait { Group::TagWait } else { Group::TagSleep };
        if !has_layout || !succeeds(self.attach_group(btf, tags)) {
            return WaitCoverage::Nothing;
        }
        let others = self.attach_group(btf, Group::OtherWaits).and_then(|()| {
            match self.attach_group(btf, Group::CostWait) {
                // The kernel was built without iocost.
                Err(error) if matches!(error.downcast_ref(), Some(ProgramError::Btf(_))) => Ok(()),
                other => other,
            }
        });
        if succeeds(others) { WaitCoverage::All } else { WaitCoverage::Tags }
    }

    /// All of a subsystem's hooks, or none.
    pub fn attach(&mut self, subsystem: Subsystem) -> Result<()> {
        let needs_reap = subsystem == Subsystem::Nvme && self.fentry != Fentry::Usable;
        let reap = Group::NvmeReap.programs().filter(|_| needs_reap);
        let mut links = Vec::new();
        for ProgramSpec { name, place: tracepoint, .. } in Group::Module(subsystem).programs().chain(reap) {
            let link = self.load_raw(name).and_then(|program| {
                let id = program.attach(tracepoint)?;
                Ok(program.take_link(id)?)
            });
            links.push(link.with_context(|| format!("cannot attach to {tracepoint}"))?);
        }
        self.modules.insert(subsystem, links);
        Ok(())
    }

    pub fn is_attached(&self, subsystem: Subsystem) -> bool {
        self.modules.contains_key(&subsystem)
    }

    pub fn detach(&mut self, subsystem: Subsystem) {
        self.modules.remove(&subsystem);
    }

    /// Loads a group of programs for BTF tracepoints, and does not attach them.
    pub fn load_group(&mut self, btf: &Btf, group: Group) -> Result<()> {
        for ProgramSpec { name, place, .. } in group.programs() {
            let program: &mut BtfTracePoint = self.program(name)?.try_into()?;
            program.load(place, btf).map_err(brief).with_context(|| format!("cannot attach to {place}"))?;
        }
        Ok(())
    }

    /// Attaches a group that is loaded, for as long as the links are kept.
    pub fn link_group(&mut self, group: Group) -> Result<Vec<FdLink>> {
        let link = |spec: ProgramSpec| {
            self.link(spec.name).with_context(|| format!("cannot attach to {}", spec.place))
        };
        group.programs().map(link).collect()
    }

    /// Runs a loaded raw tracepoint's program once, and gives its result.
    pub fn run(&self, name: &str, args: &[u64]) -> Option<u32> {
        let Program::RawTracePoint(program) = self.ebpf.program(name)? else { return None };
        let mut options = RawTracePointRunOptions::new();
        options.args.get_mut(..args.len())?.copy_from_slice(args);
        Some(program.test_run(options).ok()?.return_value)
    }

    /// If the kernel cannot be asked, the request has ended: doubt must not raise a stall.
    pub fn life(&self, question: LivenessQuery) -> Life {
        let answer =
            self.run("lag_is_alive", &[question.address, question.disk.0.into(), question.issued.into()]);
        [Life::Alive, Life::Acknowledged, Life::Unacknowledged]
            .into_iter()
            .find(|&life| answer == Some(life as u32))
            .unwrap_or(Life::Ended)
    }

    /// Of each program that is loaded, since it was.
    pub fn runs(&self) -> Vec<Runs> {
        let runs = |(name, program): (&str, &Program)| {
            let fd = program.fd().ok()?.as_fd().as_raw_fd();
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            let field = |name| {
                info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
            };
            Some(Runs {
                program: name.to_owned(),
                count: field("run_cnt:"),
                time: Nanos(field("run_time_ns:")),
                recursion_misses: field("recursion_misses:"),
            })
        };
        self.ebpf.programs().filter_map(runs).collect()
    }
}
