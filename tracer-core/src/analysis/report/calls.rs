//! Calls in the shape of their JSON, and the incidents that slow ones belong to. These names are a promise to users'
//! scripts.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{ApplicationReport, IncidentReport};
use crate::model::{
    AsyncIo, Call, CallLayer, CallTimes, Calls, Cause, Cgroup, FileSystem, Histogram, Nanos, SlowCall,
    Summary, time_in_calls,
};
use crate::order::{IntoOrdered, OrderBy};
use crate::text::{counted, join};

/// A report lists this many of the slowest calls, and each incident's slowest.
const SLOW_CALLS_LISTED: usize = 100;
/// A call belongs to an incident if this share of its time was in the incident's layer.
const LEAST_SHARE: f64 = 0.25;
/// A note names this many jobs.
const JOBS_NAMED: usize = 4;

/// Each kind of call, with `None` if there was none.
pub type CallSummaries = BTreeMap<Call, Option<Summary>>;

fn summaries(times: &CallTimes) -> CallSummaries {
    Call::iter().map(|call| (call, times.get(&call).and_then(Histogram::summary))).into_map()
}

/// The calls of one process, or of those that found no room.
#[derive(Serialize)]
pub struct ProcessReport {
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub calls: CallSummaries,
}

/// The same for a file.
#[derive(Serialize)]
pub struct FileReport {
    pub file: Option<String>,
    pub calls: CallSummaries,
}

/// The same for a cgroup. In JSON, `applications` has these.
pub struct JobReport {
    pub name: String,
    pub calls: CallSummaries,
}

/// What the call probes saw. In each list, those that spent the longest in calls come first.
#[derive(Serialize)]
pub struct CallsReport {
    pub observed_seconds: f64,
    pub missed: u64,
    #[serde(skip)]
    pub jobs: Vec<JobReport>,
    pub processes: Vec<ProcessReport>,
    pub files: Vec<FileReport>,
}

fn longest_first<K, V>(
    table: &BTreeMap<K, V>,
    times: fn(&V) -> &CallTimes,
) -> impl Iterator<Item = (&K, &V)> {
    let mut rows: Vec<_> = table.iter().filter(|(_, row)| !times(row).is_empty()).collect();
    rows.order_by(|a, b| time_in_calls(times(b.1)).total_cmp(&time_in_calls(times(a.1))));
    rows.into_iter()
}

impl CallsReport {
    /// `None` if the call probes were never attached.
    pub(super) fn of(calls: &Calls) -> Option<Self> {
        let jobs = longest_first(&calls.jobs, |job| &job.times).map(|(cgroup, job)| JobReport {
            name: job.name.clone().unwrap_or(cgroup.to_string()),
            calls: summaries(&job.times),
        });
        let processes = longest_first(&calls.processes, |times| times).map(|(process, times)| {
            let (pid, comm) = process.clone().map(|process| (process.pid, process.comm)).unzip();
            ProcessReport { pid, comm, calls: summaries(times) }
        });
        let files = longest_first(&calls.files, |times| times)
            .map(|(file, times)| FileReport { file: file.clone(), calls: summaries(times) });
        (calls.observed > Nanos::ZERO).then(|| Self {
            observed_seconds: calls.observed.seconds(),
            missed: calls.missed,
            jobs: jobs.collect(),
            processes: processes.collect(),
            files: files.collect(),
        })
    }
}

/// Gives each application its calls, and adds the jobs whose pressure is unknown.
pub(super) fn with_calls(mut applications: Vec<ApplicationReport>, calls: &Calls) -> Vec<ApplicationReport> {
    for (cgroup, job) in longest_first(&calls.jobs, |job| &job.times) {
        let calls = Some(summaries(&job.times));
        match applications.iter_mut().find(|each| each.cgroup == *cgroup) {
            Some(application) => application.calls = calls,
            None => applications.push(ApplicationReport {
                cgroup: cgroup.clone(),
                name: job.name.clone().unwrap_or(cgroup.to_string()),
                observed_seconds: 0.0,
                io_wait_ratio: None,
                cpu_wait_ratio: None,
                memory_wait_ratio: None,
                cpu_throttled_ratio: None,
                short_of: None,
                calls,
            }),
        }
    }
    applications
}

/// One of the slowest calls.
#[derive(Clone, Serialize)]
pub struct SlowCallReport {
    /// When it ended.
    pub time: Timestamp,
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub cgroup: Cgroup,
    pub call: Call,
    pub file: Option<String>,
    pub file_system: FileSystem,
    pub total_ns: Nanos,
    pub layers_ns: EnumMap<CallLayer, Nanos>,
    /// The `id` of the incident that it waited for.
    pub incident: Option<String>,
}

impl SlowCallReport {
    /// The part of its time that an incident of this cause can explain.
    pub fn time_for(&self, cause: Cause) -> Nanos {
        let layers: &[CallLayer] = match cause {
            Cause::Filesystem => &[CallLayer::DirtyThrottle, CallLayer::Journal, CallLayer::Frozen],
            // An array's own work slows the disks below it.
            Cause::Volume | Cause::Saturated => &[CallLayer::Volume, CallLayer::Block],
            _ => &[CallLayer::Block],
        };
        layers.iter().fold(Nanos::ZERO, |sum, &layer| sum + self.layers_ns[layer])
    }

    /// Names the incident below it that explains the most of it, and of two such the more important.
    /// `date` puts a time of `host` on the incidents' clock.
    pub fn tie(&mut self, host: &str, incidents: &[IncidentReport], date: impl Fn(Timestamp) -> Timestamp) {
        let (start, end) = (date(self.total_ns.before(self.time)), date(self.time));
        let is_below = |incident: &&IncidentReport| {
            incident.start < end
                && start < incident.end
                && incident
                    .affected
                    .iter()
                    .any(|each| each.host == host && self.file_system.lies_on(&each.device))
                && self.time_for(incident.cause) >= self.total_ns.times(LEAST_SHARE)
        };
        let found = incidents.iter().rev().filter(is_below).max_by_key(|each| self.time_for(each.cause));
        self.incident = found.map(|incident| incident.id.clone());
    }

    /// The slowest first.
    pub(super) fn list(calls: &Calls, host: &str, incidents: &[IncidentReport]) -> Vec<Self> {
        let mut listed: Vec<Self> = Vec::new();
        for call in &calls.slowest {
            let mut call = Self::from(call.clone());
            call.tie(host, incidents, |time| time);
            let is_first_of_incident =
                || call.incident.is_some() && listed.iter().all(|other| other.incident != call.incident);
            if listed.len() < SLOW_CALLS_LISTED || is_first_of_incident() {
                listed.push(call);
            }
        }
        listed
    }
}

impl From<SlowCall> for SlowCallReport {
    fn from(SlowCall { time, process, cgroup, call, file, file_system, total, layers }: SlowCall) -> Self {
        let (pid, comm) = process.map(|process| (process.pid, process.comm)).unzip();
        Self {
            time,
            pid,
            comm,
            cgroup,
            call,
            file,
            file_system,
            total_ns: total,
            layers_ns: layers,
            incident: None,
        }
    }
}

/// What the call probes did not see, and the file systems that are frozen with nobody waiting.
pub(super) fn notes(calls: &Calls) -> Vec<String> {
    let mut notes = Vec::new();
    for way in [AsyncIo::IoUring, AsyncIo::Aio] {
        let users = calls.jobs.iter().filter(|(_, job)| job.untimed.contains(&way));
        let names: Vec<&str> =
            users.map(|(cgroup, job)| job.name.as_deref().unwrap_or(cgroup.as_str())).collect();
        if !names.is_empty() {
            let more = if names.len() > JOBS_NAMED { " and others" } else { "" };
            let names = join(names.iter().take(JOBS_NAMED), ", ");
            notes.push(format!(
                "{way} was used in {names}{more}, and what goes through it is not among the calls"
            ));
        }
    }
    if calls.missed > 0 {
        notes.push(format!("{} went untimed, for lack of room in the probes", counted(calls.missed, "call")));
    }
    for freeze in calls.freezes.iter().flatten().filter(|freeze| freeze.threads == 0) {
        notes.push(format!("{} is frozen, so the next write to it will wait", freeze.file_system.name()));
    }
    notes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::slow_call;

    /// From second 10 to second 20.
    fn incident(id: &str, cause: &str, device: &str) -> IncidentReport {
        let at = |second| Timestamp::from_second(second).unwrap();
        serde_json::from_value(json!({
            "id": id, "start": at(10), "end": at(20), "ongoing": false, "cause": cause, "confidence": "likely",
            "severity": "info", "summary": "", "advice": "", "causes": [], "evidence": [],
            "affected": [{"host": "a", "device": device}],
        }))
        .unwrap()
    }

    #[test]
    fn a_call_belongs_only_to_an_incident_of_its_host_time_disk_and_layer() {
        let incidents = [incident("disk", "target", "sda"), incident("journal", "filesystem", "sda")];
        let tied = |host, second, disk, layer| {
            let mut call = SlowCallReport::from(slow_call(second, disk, layer, Nanos::SECOND));
            call.tie(host, &incidents, |time| time);
            call.incident
        };
        assert_eq!(tied("a", 15, "sda", CallLayer::Block).unwrap(), "disk");
        assert_eq!(tied("a", 15, "sda", CallLayer::Journal).unwrap(), "journal");
        assert_eq!(tied("a", 15, "sda", CallLayer::Other), None);
        assert_eq!(tied("a", 15, "sdb", CallLayer::Block), None);
        assert_eq!(tied("a", 25, "sda", CallLayer::Block), None);
        assert_eq!(tied("b", 15, "sda", CallLayer::Block), None);
    }
}
