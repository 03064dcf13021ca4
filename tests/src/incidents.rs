//! Finds the incident of a fault in a report.

use jiff::Timestamp;

use crate::{Value, items, number};

/// A time in which a fault was certainly going on.
#[derive(Clone, Copy, Debug)]
pub struct During {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl During {
    /// Of anything that has a `start` and an `end`.
    pub fn of(value: &Value) -> Self {
        let time = |key: &str| value[key].as_str().unwrap().parse().unwrap();
        Self { start: time("start"), end: time("end") }
    }
}

/// The incidents that were going on in the middle of a fault, by a clock that is `ahead` seconds ahead.
pub fn incidents_at(report: &Value, during: During, ahead: f64) -> Vec<&Value> {
    let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
    let middle = f64::midpoint(seconds(during.start), seconds(during.end)) + ahead;
    let covers = |told: During| (seconds(told.start)..=seconds(told.end)).contains(&middle);
    items(&report["incidents"]).iter().filter(|incident| covers(During::of(incident))).collect()
}

/// Whether an incident has this disk among those that suffered.
pub fn affects(incident: &Value, disk: &str) -> bool {
    items(&incident["affected"]).iter().any(|each| each["device"] == disk.trim_start_matches("/dev/"))
}

/// A line for each incident, for the message of a failure.
pub fn outline(report: &Value) -> String {
    let line = |each: &Value| {
        format!("{} to {}: {}, {}", each["start"], each["end"], each["cause"], each["headline"])
    };
    items(&report["incidents"]).iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The incident of a live fault on a disk. A busy machine may add other incidents at any time.
#[track_caller]
pub fn named_among_others<'a>(report: &'a Value, during: During, disk: &str, cause: &str) -> &'a Value {
    let mut found = incidents_at(report, during, 0.0).into_iter();
    let Some(found) = found.find(|incident| incident["cause"] == cause && affects(incident, disk)) else {
        panic!("no {cause} on {disk} {during:?}:\n{}\n{:#}", outline(report), report["incidents"])
    };
    found
}

/// The one incident of a recorded fault, which must have this cause.
#[track_caller]
pub fn named<'a>(report: &'a Value, during: During, cause: &str) -> &'a Value {
    let found = incidents_at(report, during, 0.0);
    let causes: Vec<&Value> = found.iter().map(|incident| &incident["cause"]).collect();
    assert_eq!(causes, [cause], "{during:?}: {:#}", report["incidents"]);
    found[0]
}

/// The value of one kind of an incident's evidence.
#[track_caller]
pub fn figure(incident: &Value, kind: &str) -> f64 {
    let found = items(&incident["evidence"]).iter().find(|evidence| evidence["kind"] == kind);
    number(&found.unwrap_or_else(|| panic!("no {kind} in {incident:#}"))["value"])
}

/// The first finding has the cause and the disk of a fault's label, and its incident says the same.
#[track_caller]
pub fn assert_named_first(report: &Value, fault: &Value) {
    let findings = &report["findings"];
    let first = &findings[0];
    assert_eq!([&first["cause"], &first["device"]], [&fault["cause"], &fault["devices"][0]], "{findings:#}");
    assert!(!items(&first["evidence"]).is_empty() && first["advice"].is_string());
    let incidents = items(&report["incidents"]);
    let incident = incidents.iter().find(|incident| incident["id"] == first["incident"]);
    assert_eq!(incident.unwrap_or(&Value::Null)["cause"], fault["cause"], "{incidents:#?}");
}

/// The target's longest service time in an incident is close to fio's longest read.
#[track_caller]
pub fn assert_target_timed_the_hang(incident: &Value, fio_longest_ns: f64) {
    /// A histogram's bucket is up to this many times the time that it holds.
    const BUCKET: f64 = 1.04;
    let held = figure(incident, "target_longest_ns") / fio_longest_ns;
    assert!((0.75..=BUCKET).contains(&held), "{held}: {incident:#}");
}
