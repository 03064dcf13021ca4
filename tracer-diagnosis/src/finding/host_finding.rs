//! What one host knows about the trouble of one device. Every source supplies these.

use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{Backing, Cause, Confidence, Device, Nanos, Severity};

use super::culprit::Culprit;
use super::evidence::{BackingLayer, Evidence, Recurrence, Relation, Symptom};
use super::far_end::{TargetEndpoint, Unjoined};
use super::healthy_peers::HealthyPeers;
use super::shares::CauseShare;
use crate::time::{Onsets, TimeSpan};
use crate::topology::{Delay, HostId};

/// The fabric or the target, and how sure that is.
pub type SideVerdict = (Cause, Confidence);

/// What one device went through, and what its own figures say about why.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct HostFinding {
    pub host: HostId,
    /// A subsystem that the host serves has its NQN as its name.
    pub device: Arc<Device>,
    pub is_target: bool,
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    /// Since `end` it has had too few requests to show whether it has recovered. It stays `ongoing` for a while.
    pub is_idle: bool,
    pub symptom: Symptom,
    pub severity: Severity,
    pub evidence: Vec<Evidence>,
    /// Between all its requests, in seconds.
    pub lost_time: f64,
    /// `None` unless a recording of its target was looked for.
    pub far_end: Option<Result<TargetEndpoint, Unjoined>>,
    /// Never empty, and the likeliest first.
    pub(crate) causes: Vec<CauseShare>,
    /// What its host blamed, for a [`Symptom::Reported`]. Other findings have the evidence instead.
    pub(crate) reported_culprit: Option<Culprit>,
    pub(crate) delay: Delay,
    /// How many times slower than its load explains the device was, on average.
    pub(crate) slowdown: Option<f64>,
    pub(crate) onsets: Onsets,
    /// It began as a step up from a milder trouble.
    pub(crate) is_step: bool,
    pub(crate) healthy_peers: HealthyPeers,
    /// Which of the fabric and the target the path's own timing points to.
    pub(crate) side: Option<SideVerdict>,
}

impl HostFinding {
    /// A disk of the first host, with nothing more known about it.
    pub(crate) fn new(
        device: Arc<Device>,
        (start, end): (Timestamp, Timestamp),
        symptom: Symptom,
        causes: Vec<CauseShare>,
    ) -> Self {
        Self {
            host: HostId::default(),
            device,
            is_target: false,
            start,
            end,
            ongoing: false,
            is_idle: false,
            severity: symptom.severity(),
            symptom,
            evidence: Vec::new(),
            lost_time: 0.0,
            far_end: None,
            causes,
            reported_culprit: None,
            delay: Delay::default(),
            slowdown: None,
            onsets: Onsets::once(),
            is_step: false,
            healthy_peers: HealthyPeers::default(),
            side: None,
        }
    }

    /// What is behind it and where the time went, if its host serves it.
    pub fn backing(&self) -> Option<(&Backing, &BackingLayer)> {
        self.evidence.iter().find_map(|evidence| match evidence {
            Evidence::Backing { backing, layer, .. } => Some((&**backing, layer)),
            _ => None,
        })
    }

    /// `None` if it came once.
    pub fn recurrence(&self) -> Option<Recurrence> {
        self.evidence.iter().find_map(|evidence| match evidence {
            Evidence::Recurrence(recurrence) => Some(*recurrence),
            _ => None,
        })
    }

    /// Whether it is an initiator's path to a target.
    pub fn is_path(&self) -> bool {
        self.device.transport.is_fabric() && !self.is_target
    }

    /// Whether another path of its namespace was seen to serve it well meanwhile.
    pub fn has_healthy_other_path(&self) -> bool {
        self.symptom != Symptom::Outage && self.healthy_peers.has(Relation::OtherPath)
    }

    pub fn is_reported(&self) -> bool {
        self.symptom == Symptom::Reported
    }

    /// Its target's end, if both ends were compared.
    pub fn endpoint(&self) -> Option<&TargetEndpoint> {
        self.far_end.as_ref()?.as_ref().ok()
    }

    /// Whether its latest requests show the trouble.
    pub fn is_seen_now(&self) -> bool {
        self.ongoing && !self.is_idle
    }

    pub(crate) fn follows_admin_command(&self) -> bool {
        self.evidence.iter().any(|evidence| matches!(evidence, Evidence::AdminCommand { .. }))
    }

    pub(crate) fn change_times(&mut self, change: impl Fn(Timestamp) -> Timestamp) {
        (self.start, self.end) = (change(self.start), change(self.end));
    }

    pub fn span(&self) -> TimeSpan {
        TimeSpan { start: self.start, end: self.end }
    }

    pub fn length(&self) -> Nanos {
        self.span().length()
    }

    /// For how long both were in trouble, if they are the same device.
    pub(crate) fn overlap(&self, other: &Self) -> Nanos {
        let is_same = self.host == other.host && self.device.name == other.device.name;
        if is_same { self.span().overlap(other.span()) } else { Nanos::ZERO }
    }

    pub(crate) fn cause(&self) -> Cause {
        self.causes[0].cause
    }
}
