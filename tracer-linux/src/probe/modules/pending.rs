//! Finds each controller's oldest command among the busy slots, and passes over those that only seem to wait.

use std::collections::BTreeMap;

use nvmelag_common::modules::{Command, CommandState};
use nvmelag_common::row::Kind;
use nvmelag_common::slot::Slot;
use nvmelag_core::model::{Moment, Nanos, Nsid, PendingCommand, Queue};

use super::target_rows::StoredAt;
use crate::probe::harvest;

/// A younger command is taken on trust: asking the kernel costs a system call.
const TRUSTED_AGE: Nanos = Nanos::millis(10);
/// As a flush has it, for all namespaces.
const BROADCAST_NSID: u32 = u32::MAX;

/// A command that waits for this host.
#[derive(Clone)]
pub struct Found {
    pub command: PendingCommand,
    pub store: Option<StoredAt>,
}

/// What a scan leaves for the next about one command.
#[derive(Clone, Copy, PartialEq)]
enum Note {
    /// Its completion may be under way, so its slot stays until the next scan.
    Gone,
    AwaitsData,
    /// Its wait for the data was not this host's doing, so its age counts from here.
    HasDataSince(Moment),
}

/// A command's address, and when it began.
type Life = (u64, u64);

/// The oldest command of each controller, by subject.
#[derive(Default)]
pub struct Pending {
    pub at_last_scan: BTreeMap<u32, Found>,
    /// How many commands that scan found.
    pub count: u64,
    /// Over all scans since this was last taken.
    pub of_interval: BTreeMap<u32, Found>,
    notes: BTreeMap<Life, Note>,
    earlier_notes: BTreeMap<Life, Note>,
}

fn is_older(age: Nanos, so_far: Option<&Found>) -> bool {
    so_far.is_none_or(|found| age > found.command.age)
}

impl Pending {
    pub fn begin_scan(&mut self) {
        self.at_last_scan.clear();
        self.count = 0;
        self.earlier_notes = std::mem::take(&mut self.notes);
    }

    /// Takes note of a command's slot, and asks about it if it matters. False if the slot is to be given back.
    pub fn keeps(
        &mut self,
        now: Moment,
        address: u64,
        slot: &Slot,
        ask: impl FnOnce() -> (CommandState, Option<StoredAt>),
    ) -> bool {
        let Command { subject, nsid, queue, op } = Command::from_slot(slot);
        let life = (address, slot.first);
        self.count += 1;
        let note = self.earlier_notes.get(&life).copied();
        let since = match note {
            Some(Note::AwaitsData) => now,
            Some(Note::HasDataSince(since)) => since,
            Some(Note::Gone) | None => Moment(slot.first),
        };
        let age = now - since;
        let is_oldest = is_older(age, self.at_last_scan.get(&subject));
        let must_ask = note.is_some() || (is_oldest && age >= TRUSTED_AGE);
        let (state, store) = if must_ask { ask() } else { (CommandState::Waits, None) };
        match state {
            CommandState::Gone if note == Some(Note::Gone) => return false,
            CommandState::Gone => _ = self.notes.insert(life, Note::Gone),
            CommandState::AwaitsData => _ = self.notes.insert(life, Note::AwaitsData),
            CommandState::Waits if since.0 != slot.first => {
                self.notes.insert(life, Note::HasDataSince(since));
            }
            CommandState::Waits => {}
        }
        if state == CommandState::Waits && is_oldest {
            let nsid = (nsid != 0 && nsid != BROADCAST_NSID).then_some(Nsid(nsid));
            let op = Some(harvest::op(Kind::from_bits(op)));
            let found = Found { command: PendingCommand { age, queue: Queue(queue), nsid, op }, store };
            if is_older(age, self.of_interval.get(&subject)) {
                self.of_interval.insert(subject, found.clone());
            }
            self.at_last_scan.insert(subject, found);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use nvmelag_common::modules::CommandState::{AwaitsData, Gone, Waits};

    use super::*;

    /// Scans at a second. Each command began at a second, which is its address too. Gives the oldest
    /// command's age in seconds, and the commands whose slots were given back.
    fn scan(pending: &mut Pending, second: u64, commands: &[(u64, CommandState)]) -> (Option<u64>, Vec<u64>) {
        pending.begin_scan();
        let mut released = Vec::new();
        for &(began, state) in commands {
            let mut slot = Slot { first: Nanos::secs(began).0, ..Slot::zeroed() };
            Command { subject: 7, nsid: 1, queue: 0, op: 1 }.put_in(&mut slot, 0);
            if !pending.keeps(Moment(Nanos::secs(second).0), began, &slot, || (state, None)) {
                released.push(began);
            }
        }
        (pending.at_last_scan.get(&7).map(|found| found.command.age.0 / Nanos::SECOND.0), released)
    }

    #[test]
    fn a_command_that_is_gone_hides_no_other_and_loses_its_slot_at_the_second_look() {
        let mut pending = Pending::default();
        let commands = [(5, Waits), (1, Gone), (3, Waits), (4, Waits)];
        assert_eq!(scan(&mut pending, 10, &commands), (Some(7), vec![]));
        assert_eq!(scan(&mut pending, 11, &commands), (Some(8), vec![1]));
    }

    #[test]
    fn a_hung_command_never_expires() {
        assert_eq!(scan(&mut Pending::default(), 86_401, &[(1, Waits)]), (Some(86_400), vec![]));
    }

    #[test]
    fn a_write_waits_for_this_host_only_once_its_data_has_come() {
        let mut pending = Pending::default();
        assert_eq!(scan(&mut pending, 20, &[(1, AwaitsData)]).0, None);
        assert_eq!(scan(&mut pending, 21, &[(1, Waits)]).0, Some(0));
        assert_eq!(scan(&mut pending, 24, &[(1, Waits)]).0, Some(3));
        assert_eq!(scan(&mut pending, 25, &[]).0, None);
        assert_eq!(pending.of_interval[&7].command.age, Nanos::secs(3));
        assert!(pending.notes.is_empty());
    }
}
