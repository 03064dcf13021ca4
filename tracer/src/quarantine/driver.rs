//! The daemon's threads for quarantines: they carry out the machine's actions and bring it the results.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use enum_map::EnumMap;
use nvmelag_core::guard::quarantine::record::Record;
use nvmelag_core::guard::quarantine::{Action, Input, Machine, NicCall, PortId, Situation, Store, Ticket};
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_core::model::{Event, Reason};
use nvmelag_core::status::Holding;
use nvmelag_linux::nic::quarantine::{PortCalls, boot_id};
use nvmelag_linux::{clock, threads};

use super::folder::{Folder, Lock};
use crate::config::Live;
use crate::pipeline::Watch;

/// How often the machine sees the time while anything is under way.
const TICK: Duration = Duration::from_millis(100);
/// How often a folder that cannot be used is tried again: it may have been mounted or repaired.
const REOPEN: Duration = Duration::from_secs(2);

/// Who has a folder.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Claim {
    #[default]
    Unknown,
    Ours,
    Others,
    Unusable,
}

/// The state as other threads see it.
#[derive(Default)]
pub struct Shown {
    pub holding: Vec<Holding>,
    pub problem: Option<String>,
    pub claims: EnumMap<Store, Claim>,
    pub is_at_rest: EnumMap<Store, bool>,
    pub is_calling: bool,
    /// Those who wait for the answer to an order.
    pub askers: BTreeMap<Ticket, Sender<Vec<Event>>>,
    pub tickets: u64,
}

/// No lock here is held across I/O.
#[derive(Default)]
pub struct Shared {
    pub shown: Mutex<Shown>,
    pub changed: Condvar,
}

/// Takes a folder and reads its record, however long that takes, and then writes what it is given.
fn keep_record(folder: &Folder, shared: &Shared, inputs: &Sender<Input>, writes: &Receiver<Record>) {
    let store = folder.store;
    let mut lock = None;
    loop {
        let mut load = || {
            if lock.is_none() {
                let taken = folder.lock();
                threads::lock(&shared.shown).claims[store] = match taken {
                    Ok(Some(_)) => Claim::Ours,
                    Ok(None) => Claim::Others,
                    Err(_) => Claim::Unusable,
                };
                shared.changed.notify_all();
                lock = Some(taken?.ok_or_else(|| folder.in_use())?);
            }
            folder.load()
        };
        let loaded = load().map(Option::unwrap_or_default).map_err(|error| format!("{error:#}"));
        let is_loaded = loaded.is_ok();
        if inputs.send(Input::Loaded(store, loaded)).is_err() {
            return;
        }
        if is_loaded {
            break;
        }
        std::thread::sleep(REOPEN);
    }
    folder.make_private();
    if store == Store::Memory && folder.is_on_disk() {
        log::warn!(
            "runtime_dir {} is not in memory, so nothing can be quarantined while its disk is stalled: put it on a tmpfs, such as /run",
            folder.path.display()
        );
    }
    for record in writes {
        let mut save = || {
            // The disk was full or read-only, and may no longer be.
            if !lock.as_ref().is_some_and(Lock::is_held) {
                lock = Some(folder.lock()?.ok_or_else(|| folder.in_use())?);
            }
            folder.save(&record)
        };
        let _ = inputs.send(Input::Written(store, save().map_err(|error| format!("{error:#}"))));
    }
}

/// Runs the machine.
pub struct Driver {
    machine: Machine,
    config: Live,
    watch: Option<Watch>,
    emit: Box<dyn Fn(Event) + Send>,
    shared: Arc<Shared>,
    inputs: Sender<Input>,
    writers: EnumMap<Store, Sender<Record>>,
    ports: BTreeMap<PortId, Sender<NicCall>>,
}

impl Driver {
    /// Starts the threads that read the record. No NIC is touched before [`Self::run`].
    pub fn new(
        config: Live,
        watch: Option<Watch>,
        emit: Box<dyn Fn(Event) + Send>,
        shared: Arc<Shared>,
        inputs: Sender<Input>,
    ) -> Self {
        let writers = EnumMap::from_fn(|store| {
            let (writer, writes) = mpsc::channel();
            let folder = Folder::of(store, &config.get());
            let shared = shared.clone();
            let inputs = inputs.clone();
            threads::spawn(folder.key(), move || keep_record(&folder, &shared, &inputs, &writes));
            writer
        });
        let machine = Machine::new(&boot_id(), Reason::Restart, clock::moment());
        Self { machine, config, watch, emit, shared, inputs, writers, ports: BTreeMap::new() }
    }

    pub fn run(mut self, inputs: &Receiver<Input>) {
        loop {
            match inputs.recv_timeout(if self.machine.is_idle() { Duration::MAX } else { TICK }) {
                Ok(input) => self.step(input),
                Err(RecvTimeoutError::Timeout) => self.step(Input::Tick),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn step(&mut self, input: Input) {
        let config = self.config.get();
        let decide = |watchdog: &Watchdog, machine: &mut Machine| {
            let detect = config.watchdog.detect;
            machine
                .step(input, &Situation { now: clock::now(), config: &config.quarantine, detect, watchdog })
        };
        let actions = match &self.watch {
            Some(watch) => decide(&watch.watchdog(), &mut self.machine),
            None => decide(&Watchdog::default(), &mut self.machine),
        };
        // Whoever hears of an event must find the state that it tells of.
        threads::lock(&self.shared.shown).holding = self.machine.holding();
        for action in actions {
            self.begin(action);
        }
        self.ports.retain(|&port, _| self.machine.has_port(port));
        let mut shown = threads::lock(&self.shared.shown);
        shown.problem = self.machine.problem(clock::moment());
        shown.is_at_rest = EnumMap::from_fn(|store| self.machine.is_at_rest(store));
        shown.is_calling = self.machine.is_calling();
        self.shared.changed.notify_all();
    }

    fn begin(&mut self, action: Action) {
        match action {
            Action::Call(port, call) => {
                let caller =
                    self.ports.entry(port).or_insert_with(|| start_caller(port, self.inputs.clone()));
                let _ = caller.send(call);
            }
            Action::Write(store, record) => {
                threads::lock(&self.shared.shown).is_at_rest[store] = false;
                let _ = self.writers[store].send(record);
            }
            Action::TellWatchdog { interface, priority, is_quarantined } => {
                if let Some(watch) = &self.watch {
                    watch.set_quarantined(&interface, priority, is_quarantined);
                }
            }
            Action::Emit(event) => (self.emit)(event),
            Action::Answer(ticket, events) => {
                if let Some(asker) = threads::lock(&self.shared.shown).askers.remove(&ticket) {
                    let _ = asker.send(events);
                }
            }
        }
    }
}

/// Starts the thread of one port, which ends when the sender is dropped.
fn start_caller(port: PortId, inputs: Sender<Input>) -> Sender<NicCall> {
    let (caller, calls) = mpsc::channel();
    threads::spawn("quarantine-nic", move || {
        let mut nic = PortCalls::default();
        for call in calls {
            let _ = inputs.send(nic.make(port, &call));
        }
    });
    caller
}
