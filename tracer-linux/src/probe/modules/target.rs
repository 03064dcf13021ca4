//! Puts together what the target's probes give: rows, unanswered commands, and the names for both.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, MapData};
use nvmelag_common::modules::{Command, CommandState, Store};
use nvmelag_common::slot::Slot;
use nvmelag_core::model::{Activity, Backing, Blindness, Moment, Nanos, Target};
use nvmelag_core::text;

use super::controllers::Controllers;
use super::kernel_memory;
use super::layout::Layout;
use super::pending::{Found, Pending};
use super::target_rows::{Served, StoredAt, TargetRows};
use super::unseen::{self, UnseenCommands};
use crate::host::exports;
use crate::probe::hooks::Hooks;
use crate::probe::shared::Shared;
use crate::probe::subsystem::Subsystem;
use crate::probe::take_map;

/// The target's shares of the histogram rows, which leave half of them to the disks.
const MOST_QUEUE_ROWS: usize = 4096;
const MOST_NAMESPACE_ROWS: usize = 2048;
/// A volume can be moved or grown, so what lies under it is looked up again after this many intervals.
const BACKING_LASTS: u32 = 30;
/// The bits of the minor number in the kernel's own `dev_t`.
const MINOR_BITS: u32 = 20;

/// The user-space side of the target's probes.
pub struct TargetReader {
    controllers: Controllers,
    pending: Pending,
    /// Part of the answer to the last question about a command.
    store: Array<MapData, [u8; size_of::<Store>()]>,
    backings: RefCell<BTreeMap<StoredAt, Arc<Backing>>>,
    intervals: u32,
    unseen: UnseenCommands,
    /// Why some commands from before the probes came may have been missed.
    search_problem: Option<String>,
    /// The transports that have had commands, and on which a write never counts as stuck.
    opaque_transports: BTreeSet<String>,
}

impl Served {
    fn add_oldest(&mut self, Found { command, store }: Found) {
        self.target.oldest = Some(command);
        self.stores.extend(command.nsid.zip(store));
    }
}

impl TargetReader {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            controllers: Controllers::new(ebpf)?,
            pending: Pending::default(),
            store: take_map(ebpf, "STORE")?,
            backings: RefCell::default(),
            intervals: 0,
            unseen: UnseenCommands::new(Shared::named(ebpf, "COPIED_WORDS")?),
            search_problem: None,
            opaque_transports: BTreeSet::new(),
        })
    }

    /// Attaches the probes, and then looks for the commands that came before them.
    pub fn attach(&mut self, hooks: &mut Hooks) -> Result<()> {
        for program in ["lag_target_ask", "lag_target_again", unseen::PROGRAM, kernel_memory::PROGRAM] {
            hooks.load_raw(program).with_context(|| format!("cannot load {program}"))?;
        }
        self.controllers.forget_addresses();
        hooks.attach(Subsystem::Target)?;
        self.search_problem = self.unseen.search(hooks).err().map(|error| format!("{error:#}"));
        Ok(())
    }

    pub fn notes(&self) -> Vec<String> {
        let unsearched = self.search_problem.iter().map(|why| {
            format!(
                "commands that were stuck at this target before tracing began may have been missed: {why}"
            )
        });
        let opaque = self.opaque_transports.iter().map(|transport| {
            format!(
                "at this target, a write over {transport} never counts as stuck: without its driver's BTF, it cannot \
                 be told from one that waits for its data"
            )
        });
        unsearched.chain(opaque).collect()
    }

    pub fn begin_scan(&mut self, now: Moment, hooks: &Hooks) {
        self.pending.begin_scan();
        for (address, slot) in self.unseen.still_open(hooks) {
            self.keeps(now, address, &slot, hooks);
        }
        self.controllers.read_introductions();
    }

    /// See [`Pending::keeps`]. If the kernel cannot be asked, the command is gone: doubt must not raise a stall.
    pub fn keeps(&mut self, now: Moment, address: u64, slot: &Slot, hooks: &Hooks) -> bool {
        self.pending.keeps(now, address, slot, || {
            match hooks.run("lag_target_ask", &[address, Command::from_slot(slot).subject.into(), slot.first])
            {
                Some(answer) if answer == CommandState::Waits as u32 => {
                    let store = self.store.get(&0, 0).ok().map(bytemuck::cast::<_, Store>);
                    let stored_at =
                        |store: Store| StoredAt::new(&text::from_c(&store.path), store.device as u32);
                    (CommandState::Waits, store.and_then(stored_at))
                }
                Some(answer) if answer == CommandState::AwaitsData as u32 => (CommandState::AwaitsData, None),
                _ => (CommandState::Gone, None),
            }
        })
    }

    pub fn oldest_age(&self) -> Option<Nanos> {
        self.pending.at_last_scan.values().map(|found| found.command.age).max()
    }

    pub fn commands_waiting(&self) -> u64 {
        self.pending.count
    }

    /// See [`super::Modules::controllers_waiting`].
    pub fn waiting(&self, age: Nanos) -> Vec<Target> {
        let old = self.pending.at_last_scan.iter().filter(|(_, found)| found.command.age >= age);
        let named = |(&subject, found): (&u32, &Found)| {
            let mut served = Served::default();
            served.add_oldest(found.clone());
            self.named(subject, served)
        };
        old.filter_map(named).collect()
    }

    fn backing(&self, store: StoredAt) -> Arc<Backing> {
        let look_up = |StoredAt { path, device }: &StoredAt| {
            let number = (device >> MINOR_BITS, device & ((1 << MINOR_BITS) - 1));
            Arc::new(exports::backing(path.clone(), Some(number)))
        };
        self.backings.borrow_mut().entry(store).or_insert_with_key(look_up).clone()
    }

    fn named(&self, subject: u32, Served { mut target, stores }: Served) -> Option<Target> {
        for (nsid, store) in stores {
            target.namespaces.entry(nsid).or_default().backing = Some(self.backing(store));
        }
        self.controllers.name(subject, Target { knows_pending: true, ..target })
    }

    /// Adds each controller that had commands to an interval.
    pub fn close(&mut self, rows: TargetRows, activity: &mut Activity, layout: &mut Layout, hooks: &Hooks) {
        self.controllers.read_introductions();
        self.controllers.complete(layout, hooks);
        let TargetRows { mut controllers, queue_rows, namespace_rows } = rows;
        for (subject, found) in std::mem::take(&mut self.pending.of_interval) {
            controllers.entry(subject).or_default().add_oldest(found);
        }
        controllers.retain(|_, served| !served.is_idle());
        self.controllers.age(|subject| controllers.contains_key(&subject));
        let has_most_queue_rows = queue_rows >= MOST_QUEUE_ROWS;
        for (subject, served) in controllers {
            let Some(mut target) = self.named(subject, served) else { continue };
            if let Some(transport) =
                target.initiator.transport.filter(|&each| !layout.shows_data_transfers(each))
            {
                target.knows_pending = false;
                self.opaque_transports.insert(transport.to_string());
            }
            if has_most_queue_rows && target.unmeasured > 0 {
                *activity.blindness.entry(Blindness::HistogramsFull).or_default() += target.unmeasured;
            }
            activity.add_target(target);
        }
        if let Err(error) = layout.limit_rows(has_most_queue_rows, namespace_rows >= MOST_NAMESPACE_ROWS) {
            log::debug!("cannot limit the target's histograms: {error:#}");
        }
        self.intervals = (self.intervals + 1) % BACKING_LASTS;
        if self.intervals == 0 {
            self.backings.get_mut().clear();
        }
    }
}
