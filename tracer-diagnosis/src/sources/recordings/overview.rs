//! How the recordings fit together: which path ends where, and what a reader should know about the join.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvmelag_core::model::{Device, Merge, Nanos, Selection};
use nvmelag_core::recording::Window;

use super::hosts::Recordings;
use super::pairing::NearEnd;
use super::track::{EpochSpan, Track};
use super::traffic::{CommandTimes, Traffic};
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

/// The target's end of a path, over the time that both ends recorded.
pub struct PathTarget {
    pub host: usize,
    pub joined_by: JoinedBy,
    /// The initiator's mean device stage, and the target's mean service time within it.
    pub device: Option<Nanos>,
    pub service: Option<Nanos>,
}

/// A fabric path that did I/O.
pub struct JoinedPath {
    pub host: usize,
    pub device: Arc<Device>,
    pub target: Result<PathTarget, Unjoined>,
}

fn total(tracks: &[&Track<Traffic>], span: EpochSpan) -> CommandTimes {
    let mut all = CommandTimes::default();
    for track in tracks {
        all.merge_from(&track.sum(span).all());
    }
    all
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
                let target = NearEnd::of(self, host, device).pair(self, span).map(|pairing| {
                    let end = &pairing.ends[0];
                    let both = span.within(self.runs[end.host].traffic.extent());
                    let mean = |tracks| total(tracks, both).mean().map(|mean| Nanos::SECOND.times(mean));
                    PathTarget {
                        host: end.host,
                        joined_by: pairing.joined_by,
                        device: mean(&end.near),
                        service: mean(&end.tracks),
                    }
                });
                paths.push(JoinedPath { host, device: device.clone(), target });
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
