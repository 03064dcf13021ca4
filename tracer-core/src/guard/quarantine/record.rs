//! The record of what is quarantined and what was.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{EventKind, Moment, Nanos, Now, Priority};

/// Of the stored record.
const VERSION: u32 = 1;
/// How many ended quarantines are remembered: those of eight ports with eight priorities each.
const MOST_ENDED: usize = 64;

/// A time that can be compared with another after a restart, a reboot or a step of the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub boot_id: String,
    pub monotonic_ns: Moment,
}

impl Stamp {
    pub fn new(now: Now, boot_id: &str) -> Self {
        Self { time: now.time, boot_id: boot_id.to_owned(), monotonic_ns: now.moment }
    }

    pub fn since(&self, earlier: &Self) -> Nanos {
        if self.boot_id == earlier.boot_id {
            self.monotonic_ns - earlier.monotonic_ns
        } else {
            Nanos::between(earlier.time, self.time)
        }
    }
}

/// Enough to know a port again after it has been renamed or its driver reloaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortIdentity {
    pub interface: String,
    pub index: u32,
    pub mac: Option<String>,
    pub bus: Option<String>,
    /// The address that the NIC was made with, which no bond or operator changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permanent_mac: Option<String>,
}

impl PortIdentity {
    /// A bond changes the address, and udev the name; neither changes the index. A driver reload
    /// changes the index, and may undo the other two.
    pub fn is(&self, other: &Self) -> bool {
        let same_name = self.interface == other.interface;
        let same_mac = self.mac.is_some() && self.mac == other.mac;
        let same_slot = self.bus.is_some() && self.bus == other.bus;
        if self.index == other.index {
            return same_mac || same_slot || same_name;
        }
        let same_card = match (&self.permanent_mac, &other.permanent_mac) {
            (Some(own), Some(others)) => own == others,
            _ => same_mac,
        };
        same_card && self.bus == other.bus && (same_slot || same_name)
    }
}

/// The id of a quarantine that was decided on in this millisecond of the wall clock.
pub fn quarantine_id(interface: &str, priority: Priority, millisecond: i64) -> String {
    format!("{}-{interface}-{priority}-{millisecond}", EventKind::QuarantineApplied)
}

/// A bit that we have cleared, or were about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    pub port: PortIdentity,
    pub priority: Priority,
    pub since: Stamp,
    pub hold_ns: Nanos,
}

/// An automatic quarantine of the last hours, whether or not it worked. The priorities of one change of
/// a port have the same `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub interface: String,
    pub priority: Priority,
    pub at: Stamp,
    pub hold_ns: Nanos,
    /// Something else turned the bit back on.
    pub contested: bool,
}

/// The content of `quarantine.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub held: Vec<Held>,
    pub history: Vec<Attempt>,
    /// The ids of the latest quarantines that are over. A copy that lags behind cannot bring them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<String>,
}

impl Default for Record {
    fn default() -> Self {
        Self { version: VERSION, held: Vec::new(), history: Vec::new(), ended: Vec::new() }
    }
}

impl Record {
    /// Keys that a later release has added are passed over.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let value: serde_json::Value = serde_json::from_slice(bytes)?;
        let version = value["version"].as_u64().context("it has no version")?;
        ensure!(version <= VERSION.into(), "it has format version {version}, from a newer nvmelag");
        Ok(serde_json::from_value(value)?)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a record has only text keys") + "\n"
    }

    /// Notes that a quarantine is over.
    pub fn end(&mut self, id: &str) {
        self.held.retain(|held| held.id != id);
        if !self.has_ended(id) {
            self.ended.push(id.to_owned());
        }
        if self.ended.len() > MOST_ENDED {
            self.ended.remove(0);
        }
    }

    pub fn has_ended(&self, id: &str) -> bool {
        self.ended.iter().any(|ended| ended == id)
    }

    /// Whether this copy knows that an attempt was given up before it reached the NIC: its quarantine
    /// is over, and has left no history.
    fn has_withdrawn(&self, attempt: &Attempt) -> bool {
        let id = quarantine_id(&attempt.interface, attempt.priority, attempt.at.time.as_millisecond());
        !attempt.contested && self.has_ended(&id) && !self.history.contains(attempt)
    }

    /// Adds what another copy knows. Either may be the older one.
    pub fn merge(&mut self, mut other: Self) {
        self.history.retain(|attempt| !other.has_withdrawn(attempt));
        other.history.retain(|attempt| !self.has_withdrawn(attempt));
        for held in other.held {
            if !self.has_ended(&held.id) && self.held.iter().all(|own| own.id != held.id) {
                self.held.push(held);
            }
        }
        for id in &other.ended {
            if self.ended.len() < MOST_ENDED {
                self.end(id);
            } else {
                self.held.retain(|held| held.id != *id);
            }
        }
        for attempt in other.history {
            if !self.history.contains(&attempt) {
                self.history.push(attempt);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../../../formats/quarantine-v1.json");

    #[test]
    fn a_version_1_record_opens_and_is_written_back_the_same() {
        let record = Record::parse(STORED.as_bytes()).unwrap();
        assert_eq!(record.held[0].port.interface, "pfc0");
        assert_eq!(record.to_json(), STORED);
    }

    #[test]
    fn new_keys_are_ignored_but_a_new_version_is_refused() {
        let with_more = STORED.replace('{', "{\"later\": [1],");
        assert_eq!(Record::parse(with_more.as_bytes()).unwrap().to_json(), STORED);
        let newer = STORED.replace("\"version\": 1", "\"version\": 2");
        assert!(Record::parse(newer.as_bytes()).unwrap_err().to_string().ends_with("from a newer nvmelag"));
    }

    #[test]
    fn a_copy_that_lags_brings_nothing_back() {
        let old = Record::parse(STORED.as_bytes()).unwrap();
        let mut new = old.clone();
        new.end(&old.held[0].id);
        for (mut first, second) in [(old.clone(), new.clone()), (new.clone(), old)] {
            first.merge(second);
            assert_eq!(first, new);
        }
    }

    #[test]
    fn a_copy_that_lags_does_not_spend_the_limit_on_a_withdrawn_attempt() {
        let priority = "3".parse().unwrap();
        let at = Stamp::new(Now::at_millis(2000), "boot");
        let id = quarantine_id("eth0", priority, at.time.as_millisecond());
        let attempt =
            Attempt { interface: "eth0".into(), priority, at, hold_ns: Nanos::SECOND, contested: false };
        let old = Record { history: vec![attempt], ..Record::default() };
        let withdrawn = Record { ended: vec![id.clone()], ..Record::default() };
        let carried_out = Record { ended: vec![id], ..old.clone() };
        for new in [withdrawn, carried_out] {
            for (mut first, second) in [(old.clone(), new.clone()), (new.clone(), old.clone())] {
                first.merge(second);
                assert_eq!(first, new);
            }
        }
    }

    #[test]
    fn a_port_is_known_after_a_rename_or_a_reload_but_not_after_a_swap() {
        let port = |interface: &str, index, mac: &str, permanent: &str| PortIdentity {
            interface: interface.into(),
            index,
            mac: Some(mac.into()),
            bus: Some("0000:3b:00.0".into()),
            permanent_mac: Some(permanent.into()),
        };
        let in_bond = port("eth0", 4, "bond", "a");
        assert!(in_bond.is(&port("new", 4, "a", "a")));
        assert!(in_bond.is(&port("eth7", 9, "a", "a")));
        assert!(!in_bond.is(&port("eth0", 9, "bond", "b")));
        let released = PortIdentity { permanent_mac: None, ..port("eth0", 4, "a", "") };
        assert!(released.is(&port("eth0", 9, "a", "a")));
        assert!(!released.is(&port("eth0", 9, "b", "b")));
    }
}
