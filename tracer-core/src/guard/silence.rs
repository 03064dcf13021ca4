//! Which events an operator does not want to be notified of, for a while.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Device, Event, Importance, Role, Selector};

/// Of the file.
const VERSION: u32 = 1;

/// One silence, as it is stored and shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// A word of `-d`, or an interface.
    pub selector: String,
    pub since: Timestamp,
    pub until: Timestamp,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredSilences {
    version: u32,
    silences: Vec<Silence>,
}

impl Silence {
    pub fn all_to_json(silences: Vec<Self>) -> String {
        serde_json::json!(StoredSilences { version: VERSION, silences }).to_string()
    }

    pub fn all_from_json(json: &str) -> Result<Vec<Self>> {
        let StoredSilences { version, silences } = serde_json::from_str(json)?;
        ensure!(
            version <= VERSION,
            "it has format version {version}, and this nvmelag reads up to {VERSION}"
        );
        Ok(silences)
    }
}

/// A silence with what its word means on this host.
#[derive(Clone)]
pub struct ResolvedSilence {
    pub silence: Silence,
    pub selector: Selector,
}

impl ResolvedSilence {
    /// `name` is a path, a namespace, a volume or a subsystem that this host serves. A namespace or a volume is
    /// covered once all the disks below it are.
    pub fn covers_device(&self, name: &str, devices: &[Arc<Device>]) -> bool {
        let is_below = |disk: &&Arc<Device>| {
            disk.name == name || disk.head() == name || disk.volumes.iter().any(|volume| volume.name == name)
        };
        let mut disks = devices.iter().filter(is_below).peekable();
        if disks.peek().is_none() {
            return self.selector.fits(name);
        }
        disks.all(|disk| self.selector.matches(disk))
    }

    pub fn covers_port(&self, interface: &str) -> bool {
        self.selector.fits(interface)
    }

    /// Other hosts suffer from a storm's source and from a quarantine, so neither is ever covered.
    pub fn covers(&self, event: &Event, devices: &[Arc<Device>]) -> bool {
        match (event.detail.device(), event.detail.place()) {
            _ if event.test || event.importance() == Importance::StormSource => false,
            (Some(name), _) => self.covers_device(name, devices),
            (None, Some(place)) => {
                let may_be_source = place.role == Role::Source && event.importance() == Importance::Storm;
                !may_be_source && self.covers_port(&place.interface)
            }
            (None, None) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Detail, EventKind, Transport};
    use crate::testing::{path, storm};

    fn covers(word: &str, event: &Event) -> bool {
        let time = Timestamp::UNIX_EPOCH;
        let silence = Silence { selector: word.into(), since: time, until: time, reason: None };
        let other =
            Device { ports: vec!["eth1".into()], interface: None, ..path("nvme1c2n1", Transport::Tcp) };
        let devices = [path("nvme1c1n1", Transport::Tcp).into(), other.into()];
        ResolvedSilence { silence, selector: Selector::new(word) }.covers(event, &devices)
    }

    #[test]
    fn no_silence_covers_the_source_of_a_storm_or_a_quarantine() {
        assert!(covers("eth0", &storm("eth0", "3-rx")) && !covers("eth1", &storm("eth0", "3-rx")));
        assert!(!covers("*", &storm("eth0", "3-tx")));
        for kind in [EventKind::QuarantineApplied, EventKind::QuarantineFailed, EventKind::StormSuspected] {
            let event = Event { test: false, ..Event::example(kind, Role::Source, Timestamp::UNIX_EPOCH) };
            assert!(!covers("*", &event), "{kind}");
        }
    }

    #[test]
    fn a_silenced_path_does_not_silence_its_namespace() {
        let stall = |name: &str| {
            let detail = Detail::io_stalled(name.into(), None, crate::model::STALL, None);
            Event::new(Timestamp::UNIX_EPOCH, detail, String::new())
        };
        assert!(covers("eth0", &stall("nvme1c1n1")) && !covers("eth0", &stall("nvme1c2n1")));
        assert!(!covers("nvme1c1n1", &stall("nvme1n1")) && covers("nvme1n1", &stall("nvme1n1")));
        assert!(covers("nqn.example:*", &stall("nqn.example:served")));
    }

    #[test]
    fn a_version_1_file_opens() {
        let silences = Silence::all_from_json(include_str!("../../formats/silences-v1.json")).unwrap();
        assert_eq!((&*silences[0].selector, silences[0].reason.as_deref()), ("/srv/db", Some("rebuild")));
        assert_eq!(Silence::all_from_json(&Silence::all_to_json(silences.clone())).unwrap(), silences);
    }
}
