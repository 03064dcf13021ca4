//! `nvmelag top`. It traces by itself, and adds the incidents of a running daemon, which has the longer memory.

mod daemon;
mod screen;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use self::daemon::DaemonFeed;
use self::screen::Screen;
use super::interrupts::Interrupts;
use super::{selection, session};
use crate::cli::Top;
use crate::config::Config;
use crate::pipeline::Pipeline;
use crate::view::incident;
use crate::view::top::Live;
use nvmelag_core::analysis::report::{Builder, Verdict};
use nvmelag_core::model::{Interval, Setup, TraceDetail};
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_linux::probe::Options;
use nvmelag_linux::threads;

/// The figures are over this many intervals.
const RECENT: usize = 2;

/// What `top` has seen.
struct History {
    setup: Setup,
    whole: Analysis,
    recent: VecDeque<Interval>,
    daemon: DaemonFeed,
    /// Whether `-d` chose the devices.
    is_chosen: bool,
}

impl History {
    fn add(&mut self, interval: Interval) -> Live {
        self.whole.observe(&interval, true);
        self.recent.push_back(interval);
        if self.recent.len() > RECENT {
            self.recent.pop_front();
        }
        let mut builder = Builder::new(self.setup.clone()).selecting(self.whole.selection().clone());
        for interval in &self.recent {
            builder.add(interval);
        }
        let conclusion = self.whole.conclusion();
        let recent = builder.report(Verdict::default()).with_utilization(&conclusion.latest_utilization);
        let mut daemon = self.daemon.latest();
        if self.is_chosen {
            daemon.narrow_to(&recent);
        }
        Live::new(recent, incident::verdict(&self.whole, &conclusion), daemon)
    }
}

fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q')
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}

/// Keys and resizes. They are read on a thread of their own, because crossterm never returns once the terminal is closed.
fn terminal_events() -> Receiver<io::Result<Event>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    threads::spawn("keys", move || while sender.send(event::read()).is_ok() {});
    receiver
}

fn show(
    terminal: &mut DefaultTerminal,
    mut pipeline: Pipeline,
    mut history: History,
    mut screen: Screen,
    interrupts: &Interrupts,
) -> Result<()> {
    let (events, mut is_stale) = (terminal_events(), true);
    while interrupts.wait(Duration::ZERO).is_none() {
        if is_stale {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        // Any event calls for a draw, and a resize needs no more than that.
        let event = events.recv_timeout(pipeline.timeout()).ok().transpose()?;
        is_stale = event.is_some();
        if let Some(Event::Key(key)) = event {
            if is_quit(key) {
                break;
            }
            screen.press(key.code);
        }
        if let Some(interval) = pipeline.poll()?.interval {
            screen.update(history.add(interval));
            pipeline.observer.request_stages(|with_waits| history.whole.is_troubled(with_waits));
            pipeline.observer.read_drive_health(|| history.whole.controllers_in_incident());
            is_stale = true;
        }
    }
    Ok(())
}

pub fn run(Top { devices, by, detail }: &Top, config: Config) -> Result<ExitCode> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal: in a script, use `trace --duration T`");
    let interrupts = Interrupts::catch(&[])?;
    let daemon = DaemonFeed::start(config.runtime_dir.clone());
    let options = Options {
        detail: detail.level.unwrap_or(config.trace.detail_or(TraceDetail::Full)),
        ..Options::default()
    };
    let chosen = selection::to_trace(devices)?;
    let mut pipeline = session::attach(config, chosen.traced, options, |_| {})?;
    let setup = session::begin(&mut pipeline, false)?;
    let history = History {
        whole: Analysis::new(setup.clone(), chosen.shown),
        setup,
        recent: VecDeque::new(),
        daemon,
        is_chosen: !devices.names.is_empty(),
    };
    // This also restores the terminal on a panic.
    let mut terminal = ratatui::try_init()?;
    let result = show(&mut terminal, pipeline, history, Screen::opening_on(*by), &interrupts);
    if terminal.show_cursor().is_err() {
        // The terminal is closed. Dropping this would print to it, and panic.
        std::mem::forget(terminal);
    }
    ratatui::try_restore()?;
    result?;
    Ok(ExitCode::SUCCESS)
}
