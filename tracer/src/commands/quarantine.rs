//! `nvmelag quarantine` and `nvmelag release`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::{Quarantine, Release};
use crate::config::Config;
use crate::daemon::{Client, ControlRequest};
use crate::files::output;
use crate::quarantine::{self, Origin, Request};
use crate::view::page::Page;
use nvmelag_core::model::{Event, EventKind, Priority, Reason};
use nvmelag_core::text;
use nvmelag_linux::host::select;
use nvmelag_linux::timed_task::TimedTask;

/// How long `release` waits for the daemon before it restores the NIC itself.
const DAEMON_PATIENCE: Duration = Duration::from_secs(2);

/// Prints what was done. What was not done is an error.
fn tell(events: &[Event]) -> Result<ExitCode> {
    let is_done = |event: &&Event| {
        matches!(event.kind(), EventKind::QuarantineApplied | EventKind::QuarantineReleased)
            || event.detail.reason() == Some(Reason::DryRun)
    };
    let (done, undone): (Vec<&Event>, _) = events.iter().partition(is_done);
    let mut page = Page::default();
    done.iter().for_each(|event| page.line(&event.message));
    output::print(page.finish())?;
    let remedy = |event: &Event| {
        if event.detail.reason() == Some(Reason::LastPath) { " --even-last-path overrides that." } else { "" }
    };
    ensure!(
        undone.is_empty(),
        text::join(undone.iter().map(|event| format!("{}{}", event.message, remedy(event))), " ")
    );
    Ok(ExitCode::SUCCESS)
}

fn confirm() -> Result<()> {
    write!(io::stderr(), "Go on? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !io::stdin().is_terminal() {
        writeln!(io::stderr())?;
    }
    ensure!(matches!(answer.trim(), "y" | "Y" | "yes"), "nothing was changed; --yes skips the question");
    Ok(())
}

pub fn apply(options: &Quarantine, config: &Config) -> Result<ExitCode> {
    select::interfaces(std::slice::from_ref(&options.interface))?;
    let origin = Origin::Operator { hold: options.hold, even_last_path: options.even_last_path };
    let request = Request { interface: options.interface.clone(), priority: options.priority, origin };
    if options.dry_run {
        return tell(&[quarantine::preview(&request, config)]);
    }
    let connect = || {
        Client::connect(&config.runtime_dir).context("a quarantine needs the daemon, which ends it in time")
    };
    connect()?;
    let Request { interface, priority, .. } = &request;
    if quarantine::is_held(&request, config) {
        log::warn!(
            "priority {priority} on {interface} is quarantined already: this keeps it lossy for longer"
        );
    } else {
        log::warn!(
            "on most NICs this interrupts all traffic on {interface}, now and again at the release, and priority {priority} can drop packets meanwhile"
        );
    }
    if !options.yes {
        confirm()?;
    }
    tell(&connect()?.ask::<Vec<Event>>(&ControlRequest::Quarantine(request))?)
}

/// Asks on a thread, because even connecting can wait for a daemon that is stopped. The answer is `None`
/// if there is no daemon.
fn ask_to_release(
    only: Option<(String, Priority)>,
    config: &Config,
) -> mpsc::Receiver<Result<Option<Vec<Event>>>> {
    let runtime_dir = config.runtime_dir.clone();
    TimedTask::start(move || {
        Client::find(&runtime_dir)?.map(|mut daemon| daemon.ask(&ControlRequest::Release(only))).transpose()
    })
}

pub fn release(options: &Release, config: &Config) -> Result<ExitCode> {
    let only = options.interface.clone().zip(options.priority);
    let answer = ask_to_release(only.clone(), config);
    let mut doubts = Vec::new();
    let events = match answer.recv_timeout(DAEMON_PATIENCE) {
        Ok(Ok(Some(events))) => events,
        Ok(Ok(None)) => {
            let released = quarantine::release(only.clone(), config, false);
            doubts = released.doubts;
            released.events
        }
        failure => {
            let released = quarantine::release(only.clone(), config, true);
            match failure.ok().or_else(|| answer.try_recv().ok()) {
                Some(Ok(Some(events))) if !events.is_empty() => events,
                Some(Err(error)) if released.events.is_empty() => return Err(error),
                _ => {
                    log::warn!("the daemon did not answer, so this command went by the quarantine record");
                    doubts = released.doubts;
                    released.events
                }
            }
        }
    };
    if events.is_empty() && doubts.is_empty() {
        let what = only.map_or("Nothing is".into(), |(interface, priority)| {
            format!("Priority {priority} on {interface} is not")
        });
        output::print(format!("{} quarantined.\n", text::printable(&what)))?;
    }
    let code = tell(&events)?;
    if !doubts.is_empty() {
        let doubts = text::join(doubts.iter().map(|doubt| format!("{doubt:#}")), "; ");
        bail!("{doubts}; `dcb pfc show dev IF` shows what a NIC has now");
    }
    Ok(code)
}
