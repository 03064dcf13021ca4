//! What diagnosis concludes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Confidence, Direction, Severity};
use nvmelag_core::order::IntoOrdered;

use crate::attribute::{Location, location};
use crate::detect::Storm;
use crate::finding::{CauseShare, Culprit, Evidence, HostFinding, Recurrence, TargetEndpoint};
use crate::time::TimeSpan;
use crate::topology::HostId;

/// One thing that went wrong, with all the devices that it affected, on any number of hosts.
#[derive(Clone, Debug)]
pub struct Incident {
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    /// The cause, and then the runners-up. Never empty.
    pub causes: Vec<CauseShare>,
    pub culprit: Option<Culprit>,
    /// Each device once, worst first. A storm that hurt no disk has none.
    pub affected: Vec<HostFinding>,
    /// The ports of a storm, sources first.
    pub storms: Vec<Storm>,
    /// What is about the whole incident. Each affected device has more.
    pub evidence: Vec<Evidence>,
    /// If other hosts had a say: what each affected host concluded by itself. The first explains the others.
    pub parts: Vec<Incident>,
    /// The id under which the daemon follows it.
    pub(crate) given_id: Option<String>,
}

impl Incident {
    /// `None` if it has neither findings nor storms.
    pub(super) fn new(
        causes: Vec<CauseShare>,
        affected: Vec<HostFinding>,
        storms: Vec<Storm>,
    ) -> Option<Self> {
        let timed = storms.iter().filter(|storm| storm.is_timed).map(|storm| storm.span);
        let timed = affected.iter().map(HostFinding::span).chain(timed).reduce(TimeSpan::union);
        let span = timed.or_else(|| storms.iter().map(|storm| storm.span).reduce(TimeSpan::union))?;
        Some(Self {
            start: span.start,
            end: span.end,
            // A device that fell idle while the worst recovered does not keep the incident open.
            ongoing: affected.first().is_some_and(|worst| worst.ongoing)
                || affected.iter().any(HostFinding::is_seen_now)
                || storms.iter().any(|storm| storm.ongoing),
            causes,
            culprit: None,
            affected,
            storms,
            evidence: Vec::new(),
            parts: Vec::new(),
            given_id: None,
        })
    }

    pub fn cause(&self) -> Cause {
        self.causes[0].cause
    }

    pub fn confidence(&self) -> Confidence {
        self.causes[0].confidence
    }

    /// That of a storm, or else of its worst affected device.
    pub fn severity(&self) -> Severity {
        let of_storm = self.storms.first().map(|_| Severity::Critical);
        self.affected.iter().map(|each| each.severity).chain(of_storm).max().unwrap_or(Severity::Info)
    }

    /// That of its worst device.
    pub fn recurrence(&self) -> Option<Recurrence> {
        self.affected.first()?.recurrence()
    }

    pub fn location(&self) -> Location {
        location(self.cause())
    }

    pub fn span(&self) -> TimeSpan {
        TimeSpan { start: self.start, end: self.end }
    }

    /// The host of its worst device, or else of its first storm.
    pub fn host(&self) -> HostId {
        let of_storm = self.storms.first().map(|storm| storm.host);
        self.affected.first().map(|worst| worst.host).or(of_storm).unwrap_or_default()
    }

    /// The hosts of its affected devices.
    pub fn hosts(&self) -> BTreeSet<HostId> {
        self.affected.iter().map(|each| each.host).into_set()
    }

    /// Its parts, or itself if it is of one host.
    pub fn by_host(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }

    /// Between all requests, in seconds. A target counts its initiators' time again, so that is left out.
    pub fn lost_time(&self) -> f64 {
        let counts_all = self.parts.is_empty() || !self.has_paths();
        self.affected.iter().filter(|each| counts_all || each.is_path()).map(|each| each.lost_time).sum()
    }

    /// Whether a fabric path was affected, and not only a target or local disks.
    pub fn has_paths(&self) -> bool {
        self.affected.iter().any(HostFinding::is_path)
    }

    /// The worst path that was measured at both ends.
    pub fn measurement(&self) -> Option<(&HostFinding, &TargetEndpoint)> {
        self.affected.iter().find_map(|each| Some((each, each.endpoint()?)))
    }

    /// Whether its hosts only reported their verdicts, so that the shares of its causes are unknown.
    pub fn is_reported(&self) -> bool {
        self.affected.iter().any(HostFinding::is_reported)
    }

    /// Whether its worst device fell idle in it, and no other is still seen to be affected.
    pub fn is_idle(&self) -> bool {
        self.affected.first().is_some_and(|worst| worst.is_idle)
            && !self.affected.iter().any(HostFinding::is_seen_now)
    }

    /// For the incident of one host.
    pub(crate) fn change_times(&mut self, change: impl Fn(Timestamp) -> Timestamp) {
        (self.start, self.end) = (change(self.start), change(self.end));
        self.affected.iter_mut().for_each(|each| each.change_times(&change));
        self.storms.iter_mut().for_each(|storm| storm.span = storm.span.map(&change));
    }

    pub fn storm_source(&self) -> Option<&Storm> {
        self.storms.iter().find(|storm| storm.lane.direction == Direction::Tx)
    }

    /// Whether it is only that throttling does what it was set up to do.
    pub fn is_by_design(&self) -> bool {
        self.cause() == Cause::Throttled && self.affected.iter().all(|each| each.symptom.is_ceiling())
    }

    /// For the incident of one host: the ports that were paused, or else those of the worst device.
    pub fn ports(&self) -> Vec<&str> {
        let worst = self.affected.first();
        let paused =
            worst.into_iter().flat_map(|worst| &worst.evidence).filter_map(|evidence| match evidence {
                Evidence::Pause { port, .. } => Some(port.as_str()),
                _ => None,
            });
        let mut ports: Vec<&str> =
            self.storms.iter().map(|storm| storm.port.as_str()).chain(paused).collect();
        if ports.is_empty() {
            ports.extend(worst.into_iter().flat_map(|worst| &worst.device.ports).map(String::as_str));
        }
        let mut seen = BTreeSet::new();
        ports.retain(|port| seen.insert(*port));
        ports
    }
}
