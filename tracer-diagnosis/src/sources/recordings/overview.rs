//! How the recordings fit together: which path ends where, and what a reader should know about the join.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Nanos, Selection};
use nvmelag_core::recording::Window;
use serde::Serialize;

use super::hosts::Recordings;
use super::pairing::{NearEnd, Pairing};
use super::track::EpochSpan;
use super::traffic::total;
use crate::finding::{JoinedBy, Unjoined};
use crate::params::recordings::NOTABLE_SECONDS;

/// Something about the recordings themselves. The numbers are theirs, in the order given.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordingWarning {
    /// Both are of one machine, and `overlap` if they share some time.
    SameHost {
        first: usize,
        second: usize,
        overlap: bool,
    },
    /// Two machines have one name.
    SameName {
        first: usize,
        second: usize,
    },
    /// They share no time, so one says nothing about the other.
    NoOverlap {
        first: usize,
        second: usize,
    },
    /// The target's recording has only this much of the initiator's time.
    PartlyRecorded {
        initiator: usize,
        target: usize,
        shared: Nanos,
    },
    /// Its times were moved to the common clock.
    ClockMoved {
        host: usize,
    },
    /// Neither the kernels nor the traffic say how far apart their clocks are.
    ClocksUnknown {
        first: usize,
        second: usize,
        allowed: Nanos,
    },
    ClonedHostNqn {
        hostnqn: String,
        hosts: Vec<usize>,
    },
    /// Several machines export it.
    SharedNqn {
        nqn: String,
        hosts: Vec<usize>,
    },
}

/// A fabric path that did I/O, and its other end. These names are a promise to users' scripts.
#[derive(Default, Serialize)]
pub struct JoinedPath {
    pub host: String,
    pub device: String,
    pub nqn: Option<String>,
    pub target_host: Option<String>,
    pub joined_by: Option<JoinedBy>,
    /// The initiator's mean device stage and the target's mean service time, over the time that both recorded.
    pub device_mean_ns: Option<Nanos>,
    pub service_mean_ns: Option<Nanos>,
    /// Why it has no other end.
    #[serde(skip)]
    pub unjoined: Option<Unjoined>,
}

impl Recordings {
    /// The chosen paths that did I/O in the window, but not those that their own host serves.
    pub fn paths(&self, window: Window, selection: &Selection) -> Vec<JoinedPath> {
        let mut paths = Vec::new();
        let mut seen = BTreeSet::new();
        for (host, run) in self.runs.iter().enumerate() {
            let span = EpochSpan::from(window).within(run.traffic.extent());
            for path in run.traffic.paths.values().filter(|path| !path.traffic.during(span).is_empty()) {
                let device = &path.device;
                let is_remote = device.nqn.as_deref().is_some_and(|nqn| !run.traffic.serves(nqn));
                if !is_remote
                    || !selection.contains(device)
                    || !seen.insert((self.machines[host].first, &device.name))
                {
                    continue;
                }
                let (label, name, nqn) = (self.label(host).into(), device.name.clone(), device.nqn.clone());
                let mut joined = JoinedPath { host: label, device: name, nqn, ..JoinedPath::default() };
                match NearEnd::of(self, host, device).pair(self, span) {
                    Ok(Pairing { ends, joined_by }) => {
                        let end = &ends[0];
                        let both = span.within(self.runs[end.host].traffic.extent());
                        [joined.device_mean_ns, joined.service_mean_ns] = [&end.near, &end.tracks]
                            .map(|tracks| total(tracks, both).mean().map(|mean| Nanos::SECOND.times(mean)));
                        (joined.target_host, joined.joined_by) =
                            (Some(self.label(end.host).into()), Some(joined_by));
                    }
                    Err(why) => joined.unjoined = Some(why),
                }
                paths.push(joined);
            }
        }
        paths
    }

    fn about_identity(&self, second: usize) -> Option<RecordingWarning> {
        let run = &self.runs[second];
        let overlaps = |first: &usize| self.runs[*first].traffic.extent().overlap(run.traffic.extent()) > 0.0;
        let mut twins = (0..second).filter(|&first| self.are_one_machine(first, second));
        if let Some(first) = twins.clone().find(overlaps).or_else(|| twins.next()) {
            return Some(RecordingWarning::SameHost { first, second, overlap: overlaps(&first) });
        }
        let first = (0..second).find(|&first| self.runs[first].host == run.host)?;
        Some(RecordingWarning::SameName { first, second })
    }

    /// How much of the time of recording `of`, within `window`, the recordings of `other`'s machine have.
    fn shared_seconds(&self, of: usize, other: usize, window: EpochSpan) -> f64 {
        let extent = self.runs[of].traffic.extent().within(window);
        let theirs = (0..self.runs.len()).filter(|&each| each != of && self.are_one_machine(each, other));
        theirs.map(|each| self.runs[each].traffic.extent().overlap(extent)).sum()
    }

    fn about_pair(&self, initiator: usize, target: usize, window: EpochSpan) -> Option<RecordingWarning> {
        let shared = self.shared_seconds(initiator, target, window);
        let (ours, theirs) = (self.clocks[initiator], self.clocks[target]);
        if self.shared_seconds(initiator, target, Window::ALL.into()) <= 0.0 {
            Some(RecordingWarning::NoOverlap { first: initiator, second: target })
        } else if shared < self.runs[initiator].traffic.extent().overlap(window) - NOTABLE_SECONDS {
            Some(RecordingWarning::PartlyRecorded { initiator, target, shared: Nanos::SECOND.times(shared) })
        } else if ours.group != theirs.group && ours.error.zip(theirs.error).is_none() {
            let allowed = ours.bound().slack(theirs.bound());
            Some(RecordingWarning::ClocksUnknown { first: initiator, second: target, allowed })
        } else {
            None
        }
    }

    /// The names that more than one machine has.
    fn repeated<'a>(&'a self, names: impl Fn(usize) -> Vec<&'a String>) -> Vec<(String, Vec<usize>)> {
        let mut owners: BTreeMap<&String, BTreeSet<usize>> = BTreeMap::new();
        for (host, machine) in self.machines.iter().enumerate() {
            for name in names(host) {
                owners.entry(name).or_default().insert(machine.first);
            }
        }
        let repeated = owners.into_iter().filter(|(_, hosts)| hosts.len() > 1);
        repeated.map(|(name, hosts)| (name.clone(), Vec::from_iter(hosts))).collect()
    }

    /// What a reader should know about the recordings, apart from any incident.
    pub fn warnings(&self, window: Window) -> Vec<RecordingWarning> {
        let all = || 0..self.runs.len();
        let traffic = |host: usize| &self.runs[host].traffic;
        let mut warnings: Vec<RecordingWarning> =
            all().filter_map(|host| self.about_identity(host)).collect();
        let mut told_apart = BTreeSet::new();
        for initiator in all() {
            let mut targets = BTreeSet::new();
            for target in all().filter(|&target| traffic(initiator).uses(traffic(target))) {
                if targets.insert(self.machines[target].first) {
                    let warning = self.about_pair(initiator, target, window.into());
                    if matches!(warning, Some(RecordingWarning::NoOverlap { .. })) {
                        told_apart.extend([initiator, target]);
                    }
                    warnings.extend(warning);
                }
            }
        }
        for host in all().rev() {
            let mut others = all().filter(|&other| !self.are_one_machine(host, other));
            let is_alone =
                others.clone().all(|other| self.shared_seconds(host, other, Window::ALL.into()) <= 0.0);
            if let Some(first) = others.next().filter(|_| is_alone && !told_apart.contains(&host)) {
                told_apart.insert(first);
                warnings.push(RecordingWarning::NoOverlap { first, second: host });
            }
        }
        warnings.extend(
            all()
                .filter(|&host| self.clocks[host].ahead != 0.0)
                .map(|host| RecordingWarning::ClockMoved { host }),
        );
        let hostnqns =
            |host| traffic(host).paths.values().filter_map(|path| path.device.hostnqn.as_ref()).collect();
        let cloned = self.repeated(hostnqns).into_iter();
        warnings.extend(cloned.map(|(hostnqn, hosts)| RecordingWarning::ClonedHostNqn { hostnqn, hosts }));
        let shared = self.repeated(|host| traffic(host).served.values().map(|served| &served.nqn).collect());
        warnings.extend(shared.into_iter().map(|(nqn, hosts)| RecordingWarning::SharedNqn { nqn, hosts }));
        warnings
    }
}
