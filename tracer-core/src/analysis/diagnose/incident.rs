//! What diagnosis concludes.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::evidence::{Evidence, Layer, Symptom};
use super::witness::Witnesses;
use crate::analysis::report::{CauseShare, CulpritKind};
use crate::model::{Backing, Cause, Confidence, Device, Nanos, Neighbour};

/// One thing that went wrong, with all who suffered from it.
#[derive(Clone, Debug)]
pub struct Incident {
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    pub cause: Cause,
    pub confidence: Confidence,
    /// `cause`, and then the runners-up.
    pub causes: Vec<CauseShare>,
    pub culprit: Option<Culprit>,
    /// It is a storm, and nvmelag turned its priority's PFC off.
    pub quarantined: bool,
    /// Each device once, worst first. A storm that hurt no disk has none.
    pub affected: Vec<Affected>,
    /// What is about the whole incident. Each affected device has more.
    pub evidence: Vec<Evidence>,
}

impl Incident {
    /// Between all requests, in seconds.
    pub fn lost_time(&self) -> f64 {
        self.affected.iter().map(|affected| affected.lost_time).sum()
    }

    /// Whether its worst device fell idle in it, and no other is still seen to suffer.
    pub fn is_idle(&self) -> bool {
        self.affected.first().is_some_and(|worst| worst.is_idle)
            && !self.affected.iter().any(Affected::is_seen_now)
    }

    pub(super) fn change_times(&mut self, change: impl Fn(Timestamp) -> Timestamp) {
        let mut times = vec![&mut self.start, &mut self.end];
        for Affected { start, end, episodes, .. } in &mut self.affected {
            times.extend([start, end]);
            times.extend(episodes.iter_mut().flat_map(|each| [&mut each.start, &mut each.end]));
        }
        for time in times {
            *time = change(*time);
        }
    }

    /// Whether it is only that throttling does what it was set up to do.
    pub fn is_by_design(&self) -> bool {
        self.cause == Cause::Throttled && self.affected.iter().all(|each| each.symptom.is_ceiling())
    }

    /// The ports of this host that it is about: those that were paused, or else those of the worst device.
    pub fn ports(&self) -> Vec<&str> {
        let worst = self.affected.first();
        let evidence = self.evidence.iter().chain(worst.into_iter().flat_map(|worst| &worst.evidence));
        let paused = evidence.filter_map(|evidence| match evidence {
            Evidence::Pause { port, .. } => Some(port.as_str()),
            _ => None,
        });
        let mut ports: Vec<&str> = paused.collect();
        if ports.is_empty() {
            ports.extend(worst.into_iter().flat_map(|worst| &worst.device.ports).map(String::as_str));
        }
        ports.dedup();
        ports
    }

    /// Adds where its ports are plugged in, if the wire may be to blame.
    pub(super) fn name_switch_ports(&mut self, neighbours: &BTreeMap<String, Neighbour>) {
        if !self.cause.may_be_the_wire() {
            return;
        }
        let known = self.ports().into_iter().filter_map(|port| {
            Some(Evidence::SwitchPort { port: port.to_owned(), neighbour: neighbours.get(port)?.clone() })
        });
        let known: Vec<Evidence> = known.collect();
        self.evidence.extend(known);
    }
}

/// What is to blame.
#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub kind: CulpritKind,
    /// A disk's or a port's name, a target's NQN or address, a tenant's cgroup, or an initiator's host NQN.
    /// Empty for this host.
    pub name: String,
}

impl Culprit {
    pub fn new(kind: CulpritKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }
}

/// What one device went through, and what its own figures say about why.
#[derive(Clone, Debug)]
pub struct Affected {
    /// A subsystem that this host serves has its NQN as its name.
    pub device: Arc<Device>,
    pub is_target: bool,
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    /// Since `end` it has had too few requests to show whether it has recovered. It stays `ongoing` for a while.
    pub is_idle: bool,
    pub symptom: Symptom,
    pub evidence: Vec<Evidence>,
    /// Between all its requests, in seconds.
    pub lost_time: f64,
    /// If it came several times, the worst of them in order: another host may yet tell their causes apart.
    pub episodes: Vec<Affected>,
    /// Never empty, and the likeliest first.
    pub(super) causes: Vec<CauseShare>,
    pub(super) witnesses: Witnesses,
    /// Which of the fabric and the target the path's own timing points to.
    pub(super) side: Option<Side>,
}

/// The fabric or the target, and how sure that is.
pub(super) type Side = (Cause, Confidence);

impl Affected {
    /// A disk with nothing more known about it.
    pub(super) fn new(
        device: Arc<Device>,
        (start, end): (Timestamp, Timestamp),
        symptom: Symptom,
        causes: Vec<CauseShare>,
    ) -> Self {
        Self {
            device,
            is_target: false,
            start,
            end,
            ongoing: false,
            is_idle: false,
            symptom,
            evidence: Vec::new(),
            lost_time: 0.0,
            episodes: Vec::new(),
            causes,
            witnesses: Witnesses::default(),
            side: None,
        }
    }

    /// What is behind it and where the time went, if this host serves it.
    pub fn backing(&self) -> Option<(&Backing, &Layer)> {
        self.evidence.iter().find_map(|evidence| match evidence {
            Evidence::Backing { backing, layer, .. } => Some((&**backing, layer)),
            _ => None,
        })
    }

    /// Whether its latest requests show the trouble.
    pub fn is_seen_now(&self) -> bool {
        self.ongoing && !self.is_idle
    }

    pub(super) fn follows_admin_command(&self) -> bool {
        self.evidence.iter().any(|evidence| matches!(evidence, Evidence::AdminCommand { .. }))
    }

    pub fn length(&self) -> Nanos {
        Nanos::between(self.start, self.end)
    }

    /// For how long both were so, if they are the same device.
    pub(super) fn overlap(&self, other: &Self) -> Nanos {
        if self.device.name != other.device.name {
            return Nanos::ZERO;
        }
        Nanos::between(self.start.max(other.start), self.end.min(other.end))
    }

    pub(super) fn cause(&self) -> Cause {
        self.causes[0].cause
    }
}
