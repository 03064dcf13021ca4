//! Supplies the topology and the findings of several recordings.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use nvmelag_core::model::{Device, Selection};
use nvmelag_core::order::OrderBy;
use nvmelag_core::recording::Window;

use super::far_end;
use super::far_end::span_of;
use super::hosts::Recordings;
use super::track::EpochSpan;
use crate::detect::{Storm, SwitchCounters};
use crate::finding::{HostFinding, Symptom};
use crate::incident::{Incident, diagnose};
use crate::params::host::MAX_INCIDENTS;
use crate::params::recordings::FINDINGS_COMPARED;
use crate::time::TimeSpan;
use crate::topology::{Host, HostId, Path, Topology};

/// Where two recordings of one machine both have something, this keeps the longer account of it.
fn without_copies<T>(
    mut all: Vec<(usize, T)>,
    span: fn(&T) -> TimeSpan,
    are_same: fn(&T, &T) -> bool,
) -> Vec<T> {
    all.order_by_key(|(_, each)| Reverse(span(each).length()));
    let mut kept: Vec<(usize, T)> = Vec::new();
    for (recording, each) in all {
        if !kept.iter().any(|(other, known)| {
            *other != recording && span(known).overlaps(span(&each)) && are_same(known, &each)
        }) {
            kept.push((recording, each));
        }
    }
    kept.into_iter().map(|(_, each)| each).collect()
}

impl Recordings {
    /// A host that serves itself has compared the two ends already.
    fn is_remote(&self, host: usize, device: &Device) -> bool {
        device.transport.is_fabric()
            && device.nqn.as_deref().is_some_and(|nqn| !self.runs[host].traffic.serves(nqn))
    }

    fn path(&self, host: usize, device: &Arc<Device>) -> Path {
        let run = &self.runs[host];
        // Over a whole recording, the counts of two like targets agree. In trouble they do not.
        let own = run.observed.findings.iter().filter(|each| each.device.name == device.name);
        let mut spans: Vec<EpochSpan> = own.map(span_of).collect();
        if spans.is_empty() {
            spans.push(run.traffic.extent());
        }
        spans.retain(|_| self.is_remote(host, device));
        Path {
            host: self.id(host),
            device: device.clone(),
            target: spans.into_iter().find_map(|span| far_end::serving_host(self, host, device, span)),
            busy: Vec::new(),
            health: run.observed.health.get(&device.name).cloned(),
        }
    }

    fn topology(&self) -> Topology {
        let mut hosts = Vec::new();
        let mut paths: BTreeMap<(HostId, &str), Path> = BTreeMap::new();
        for (number, run) in self.runs.iter().enumerate() {
            let (neighbours, clock) = (run.neighbours.clone(), self.clocks[number].bound());
            hosts.push(Host { neighbours, clock, ..Host::named(self.label(number)) });
            for device in run.traffic.paths.values().map(|path| &path.device) {
                hosts[self.id(number).0].hostnqns.extend(device.hostnqn.clone());
                let key = (self.id(number), device.name.as_str());
                if paths.get(&key).is_none_or(|known| known.target.is_none()) {
                    paths.insert(key, self.path(number, device));
                }
            }
        }
        Topology::new(hosts, paths.into_values().collect())
    }

    fn findings(&self, host: usize) -> impl Iterator<Item = HostFinding> {
        self.runs[host].observed.findings.iter().enumerate().map(move |(rank, each)| {
            // A target's time for all queues together says nothing about one of them.
            let is_comparable = !each.symptom.is_ceiling()
                && !matches!(each.symptom, Symptom::SlowQueue { .. } | Symptom::FileSystem { .. });
            let is_compared = rank < FINDINGS_COMPARED
                && is_comparable
                && each.is_path()
                && self.is_remote(host, &each.device);
            HostFinding {
                host: self.id(host),
                far_end: is_compared.then(|| far_end::measure(self, host, each)),
                ..each.clone()
            }
        })
    }

    /// Whether it affected a chosen disk, or is a storm on the port of one.
    fn is_selected(&self, incident: &Incident, selection: &Selection) -> bool {
        let is_on_a_chosen_port = |storm: &Storm| {
            let mut disks = self.runs[storm.host.0].traffic.disks.values();
            disks.any(|disk| selection.contains(disk) && disk.ports.contains(&storm.port))
        };
        selection.is_everything()
            || incident.affected.iter().any(|each| selection.contains(&each.device))
            || incident
                .by_host()
                .iter()
                .any(|part| part.affected.is_empty() && part.storms.iter().any(is_on_a_chosen_port))
    }

    /// The incidents that touch the window and the chosen disks, most important first. As on one host, what
    /// is shown never changes a verdict.
    pub fn diagnose(&self, window: Window, selection: &Selection) -> (Topology, Vec<Incident>) {
        let topology = self.topology();
        let (mut findings, mut storms) = (Vec::new(), Vec::new());
        for machine in (0..self.runs.len()).filter(|&number| self.id(number).0 == number) {
            let own =
                || (machine..self.runs.len()).filter(move |&number| self.are_one_machine(machine, number));
            let all = own().flat_map(|number| self.findings(number).map(move |each| (number, each)));
            findings.extend(without_copies(all.collect(), HostFinding::span, |a, b| {
                a.device.name == b.device.name
            }));
            let all = own().flat_map(|number| {
                self.runs[number]
                    .observed
                    .storms
                    .iter()
                    .map(move |storm| (number, Storm { host: HostId(machine), ..storm.clone() }))
            });
            storms.extend(without_copies(
                all.collect(),
                |storm| storm.span,
                |a, b| (&a.port, a.lane) == (&b.port, b.lane),
            ));
        }
        let mut incidents = diagnose(&topology, findings, storms, &SwitchCounters::default());
        let shown = TimeSpan { start: window.since, end: window.until };
        incidents.retain(|incident| {
            incident.span().overlap(shown) > shown.least_overlap() && self.is_selected(incident, selection)
        });
        incidents.truncate(MAX_INCIDENTS);
        (topology, incidents)
    }
}
