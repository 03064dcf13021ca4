//! `nvmelag trace`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use signal_hook::consts::{SIGCHLD, SIGXFSZ};
use wait_timeout::ChildExt;

use super::interrupts::Interrupts;
use super::{selection, session};
use crate::cli::{By, CallOptions, Trace};
use crate::config::Config;
use crate::files::RecordingFile;
use crate::files::output;
use crate::logging;
use crate::pipeline::Output;
use crate::view;
use nvmelag_core::model::{Histogram, Interval, Merge, Nanos, SlowRequest, TraceDetail};
use nvmelag_core::text;
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_linux::clock;
use nvmelag_linux::host::jobs;
use nvmelag_linux::probe::{Callers, Options};

/// Where the pipeline's output goes.
struct Sinks {
    slow: Option<Nanos>,
    analysis: Analysis,
    recording: Option<RecordingFile>,
    progress: ProgressBar,
}

fn progress_message(interval: &Interval) -> String {
    let mut total = Histogram::default();
    // Each request of a dm-multipath device is also counted on one of its members.
    let disks = || interval.activity.devices.values();
    let has_members = disks().any(|disk| disk.device.member_of.is_some());
    for disk in disks().filter(|disk| !(has_members && disk.device.is_dm_multipath())) {
        total.merge_from(&disk.total());
    }
    if total.is_empty() {
        for target in interval.activity.targets.values() {
            total.merge_from(&target.total());
        }
    }
    let iops = text::grouped((total.count() as f64 / interval.length.seconds()).round() as u64);
    match (total.quantile(0.5), total.quantile(0.99)) {
        (Some(p50), Some(p99)) => format!("{iops} IOPS, p50 {p50}, p99 {p99}"),
        _ => total.mean().map_or("no I/O".into(), |mean| format!("{iops} IOPS, mean {mean}")),
    }
}

impl Sinks {
    fn print_slow(&self, requests: &[SlowRequest]) {
        let Some(threshold) = self.slow else { return };
        let builder = self.analysis.builder();
        let mut lines = String::new();
        for request in requests.iter().filter(|request| request.total_ns >= threshold) {
            // In the first second, only the set-up knows the disks.
            let device = match builder.totals().devices.get(&request.disk) {
                Some(activity) => Some(&activity.device),
                None => builder.setup().devices.iter().find(|device| device.name == request.device),
            };
            lines.push_str(&text::printable(&view::words::slow_line(request, device.map(Arc::as_ref))));
            lines.push('\n');
        }
        if !lines.is_empty() {
            self.progress.suspend(|| drop(io::stderr().write_all(lines.as_bytes())));
        }
    }

    fn take(&mut self, output: Output) {
        self.print_slow(&output.slow);
        if let Some(interval) = output.interval {
            self.progress.set_message(progress_message(&interval));
            self.analysis.observe(&interval, true);
            if let Some(recording) = &mut self.recording {
                recording.append(interval);
            }
        }
    }
}

/// A line that is drawn only on a terminal, and only while no command shares it.
fn progress_line(options: &Trace) -> Result<ProgressBar> {
    let progress =
        if options.command.is_empty() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let progress = progress
        .with_style(ProgressStyle::with_template("{elapsed}: {wide_msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let drawn = progress.clone();
    logging::divert(move |line| drawn.suspend(|| drop(writeln!(io::stderr(), "{line}"))));
    Ok(progress)
}

/// Starts the user's command, if there is one.
fn start(command: &[OsString]) -> Result<Option<Child>> {
    let Some((program, arguments)) = command.split_first() else { return Ok(None) };
    let child = Command::new(program).args(arguments).stdout(io::stderr()).spawn();
    Ok(Some(child.with_context(|| format!("cannot run {}", program.display()))?))
}

/// Ends a command that has outlasted the trace. The terminal's Ctrl-C reaches it by itself.
fn end(mut child: Child) -> io::Result<()> {
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    if child.wait_timeout(Duration::from_secs(5))?.is_none() {
        log::warn!("the command (process {}) ignores SIGTERM and is still running", child.id());
    }
    Ok(())
}

/// The status of a command that failed, as a shell would give it.
fn passed_on(status: ExitStatus) -> ExitCode {
    let code = match (status.code(), status.signal()) {
        (Some(code), _) => code,
        (None, Some(signal)) => 128 + signal,
        (None, None) => 2,
    };
    ExitCode::from(code as u8)
}

/// Whose calls are to be timed, if anybody's. With `-p` or `--cgroup`, a command only says how long to trace.
fn callers(options: &Trace) -> Result<Option<Callers>> {
    let CallOptions { is_on, pid, cgroup } = &options.calls;
    let is_chosen = pid.is_some() || cgroup.is_some();
    let is_shown = options.tables.by.iter().any(|by| matches!(by, By::Process | By::File));
    let callers = Callers {
        process: pid.map(jobs::process_of).transpose()?,
        cgroups: cgroup.as_deref().map(jobs::cgroups_called).transpose()?.unwrap_or_default(),
        are_descendants: !is_chosen && !options.command.is_empty(),
    };
    Ok((*is_on || is_chosen || is_shown).then_some(callers))
}

pub fn run(options: &Trace, config: Config) -> Result<ExitCode> {
    // Catching SIGXFSZ turns a file-size limit into a write error.
    let interrupts = Interrupts::catch(&[SIGCHLD, SIGXFSZ])?;
    let asked = if options.totals_only { Some(TraceDetail::Totals) } else { options.detail.level };
    let callers = callers(options)?;
    let detail = asked.unwrap_or(config.trace.detail_or(TraceDetail::Full));
    let probes = Options { detail, slow: options.slow, has_room_for_calls: callers.is_some() };
    let chosen = selection::to_trace(&options.devices)?;
    let mut pipeline =
        session::attach(config, chosen.traced, probes, |event| log::info!("{}", event.message))?;
    if let (Some(callers), Some(probes)) = (&callers, pipeline.observer.probes_mut()) {
        probes.attach_calls(callers)?;
        if callers.are_descendants {
            // A process that outlives its parent stays a descendant.
            set_child_subreaper(Some(getpid())).context("cannot follow the command's children")?;
        }
    }
    let setup = session::begin(&mut pipeline, options.output.is_some())?;
    let deadline = options.duration.map(|duration| clock::moment() + duration);
    let recording = options.output.as_deref().map(|path| RecordingFile::create(path, &setup)).transpose()?;
    let until = match (options.duration, options.command.is_empty()) {
        (Some(duration), _) => format!("for {duration}"),
        (None, true) => "until Ctrl-C".into(),
        (None, false) => "until the command ends".into(),
    };
    log::info!("tracing {} {until}", text::counted(setup.devices.len() as u64, "device"));
    let mut sinks = Sinks {
        slow: options.slow,
        analysis: Analysis::new(setup, chosen.shown),
        recording,
        progress: progress_line(options)?,
    };
    let mut child = start(&options.command)?;

    let status = loop {
        let left = deadline.map_or(Duration::MAX, |deadline| (deadline - clock::moment()).into());
        let interrupted = interrupts.wait(pipeline.timeout().min(left)).is_some();
        let status = child.as_mut().map(Child::try_wait).transpose()?.flatten();
        if interrupted || status.is_some() || deadline.is_some_and(|deadline| clock::moment() >= deadline) {
            break status;
        }
        let output = pipeline.poll()?;
        let has_interval = output.interval.is_some();
        sinks.take(output);
        if has_interval {
            pipeline.observer.request_stages(|with_waits| sinks.analysis.is_troubled(with_waits));
            pipeline.observer.read_drive_health(|| sinks.analysis.controllers_in_incident());
        }
    };
    sinks.take(pipeline.finish()?);
    sinks.progress.finish_and_clear();
    if let Some(child) = child
        && status.is_none()
    {
        end(child)?;
    }

    let layout = options.tables.layout(&options.devices);
    let report = view::incident::report(&sinks.analysis);
    let printed = if options.output.as_deref().is_some_and(output::is_stdout) {
        output::present_on_stderr(&report, options.json, |report| view::report::render(report, layout))
    } else {
        output::present(&report, options.json, |report| view::report::render(report, layout))
    };
    // If the terminal has been closed, the recording is all that is left.
    if let Some(recording) = sinks.recording {
        recording.finish()?;
    }
    printed?;
    if let Some(word) = sinks.analysis.selection().silent_initiator() {
        bail!(
            "unknown device {word}: no disk or subsystem has that name, and no such initiator sent a command"
        );
    }
    Ok(status.map_or(ExitCode::SUCCESS, passed_on))
}
