//! Scores diagnosis on recordings of real drives: as they are, and with slowdowns of known size added.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this set is files")]

mod labels;
mod score;
mod slowdown;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Confidence, Interval, Nanos, Severity};
use nvmelag_core::recording::Reader;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::host::Diagnosis;

use self::labels::{Event, Source};
pub use self::score::RealScore;
use self::score::SourceScore;
use self::slowdown::Slowdown;
use crate::options::Options;
use crate::random::Random;

/// The first slowdown is added this far into a run, and the others this far apart.
const FIRST_SLOWDOWN: Nanos = Nanos::secs(100);
const BETWEEN_SLOWDOWNS: Nanos = Nanos::secs(233);
/// An incident is of a slowdown if it starts this close to it. Diagnosis goes on for this long after it.
const SLACK: Nanos = Nanos::secs(30);
/// A slowdown is added only where the disk has this many requests a second, in this share of the intervals.
const BUSY_RATE: f64 = 10.0;
const BUSY_SHARE: f64 = 0.5;
/// As in a trace.
const LOOK_AHEAD: usize = 60;
/// Each run is also cut into traces of this many intervals, which begin in whatever state the drive is in.
const SHORT_TRACE: usize = 130;

/// One recording, or several one after another.
struct Run {
    name: String,
    intervals: Vec<Interval>,
    events: Vec<Event>,
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into()
}

impl Run {
    fn read(paths: &[PathBuf], source: &Source) -> Self {
        let mut intervals: Vec<Interval> = Vec::new();
        for path in paths {
            let (_, mut reader) = Reader::open(BufReader::new(File::open(path).unwrap())).unwrap();
            // A recording that was cut short is scored as far as it goes.
            while let Ok(Some(mut interval)) = reader.next_interval() {
                interval.start = intervals.last().map_or(Timestamp::UNIX_EPOCH, Interval::end);
                intervals.push(interval);
            }
        }
        let name = name_of(&paths[0]);
        Self { events: source.events_of(&name), name, intervals }
    }

    fn event_during(&self, start: Timestamp, end: Timestamp) -> Option<&Event> {
        let (start, end) = (start.as_second() as u64, end.as_second() as u64);
        self.events.iter().find(|event| event.seconds.start <= end && start <= event.seconds.end)
    }

    /// The intervals from `first` on that start within `length` of it. `None` if the run ends before that.
    fn stretch(&self, first: usize, length: Nanos) -> Option<&[Interval]> {
        let end = length.after(self.intervals.get(first)?.start);
        let count = self.intervals[first..].iter().position(|interval| interval.start >= end)?;
        Some(&self.intervals[first..first + count])
    }

    /// The incidents during a slowdown from interval `first` on, or `None` if there is no
    /// healthy load to slow there. `before` has seen all the earlier intervals.
    fn with_slowdown(
        &self,
        before: &Diagnosis,
        first: usize,
        factor: f64,
        length: Nanos,
    ) -> Option<Vec<Incident>> {
        let slowed = self.stretch(first, length)?;
        let (start, end) = (slowed[0].start, slowed.last()?.end());
        let is_busy = |interval: &&Interval| {
            let count: u64 = interval.activity.devices.values().map(|disk| disk.total().count()).sum();
            count as f64 >= BUSY_RATE * interval.length.seconds()
        };
        let busy = slowed.iter().filter(is_busy).count();
        if (busy as f64) < BUSY_SHARE * slowed.len() as f64
            || self.event_during(start, SLACK.after(end)).is_some()
        {
            return None;
        }
        let mut diagnosis = before.clone();
        let (slowdown, mut random) = (Slowdown::of(factor, slowed), Random::new(&self.name, first as u64));
        for interval in slowed {
            diagnosis.observe(&slowdown.apply(interval, &mut random));
        }
        for interval in self.stretch(first + slowed.len(), SLACK)? {
            diagnosis.observe(interval);
        }
        let mut incidents = diagnosis.incidents();
        incidents.retain(|each| each.start < end && each.end > start);
        Some(incidents)
    }

    fn describe(&self, what: &str, incidents: &[Incident]) {
        let each = incidents.iter().map(|each| {
            let (start, end) = (each.start.as_second(), each.end.as_second());
            let times = each.recurrence().map_or(1, |recurrence| recurrence.count);
            format!("{} {} ({}) {start}-{end} s x{times}", each.severity(), each.cause(), each.confidence())
        });
        println!("{}: {what}: {}", self.name, each.collect::<Vec<_>>().join(", "));
    }

    fn score_slowdowns(&self, before: &Diagnosis, first: usize, options: &Options, score: &mut SourceScore) {
        let start = self.intervals[first].start;
        let at = start.as_second();
        // One that began earlier is of the background, and hides the slowdown.
        let is_new = |each: &&Incident| each.start >= SLACK.before(start);
        if let Some(incidents) = self.with_slowdown(before, first, 3.0, Nanos::secs(60)) {
            let is_found = incidents.iter().filter(is_new).any(|each| each.cause() == Cause::LocalDevice);
            score.threefold_found.count(is_found);
            if let Some(first) = incidents.iter().find(is_new) {
                score.count_verdict(first.confidence(), first.cause() == Cause::LocalDevice);
            }
            if !is_found && options.lists_misses {
                self.describe(&format!("threefold at {at} s was missed"), &incidents);
            }
        }
        if let Some(incidents) = self.with_slowdown(before, first, 10.0, Nanos::secs(120)) {
            let warning = incidents.iter().filter(is_new).find(|each| each.severity() >= Severity::Warning);
            score.tenfold_warned.count(warning.is_some());
            if let Some(first) = incidents.iter().find(is_new) {
                score.count_verdict(first.confidence(), first.cause() == Cause::LocalDevice);
            }
            if warning.is_none() && options.lists_misses {
                self.describe(&format!("tenfold at {at} s was no warning"), &incidents);
            }
        }
    }

    fn score_incidents(&self, incidents: &[Incident], options: &Options, score: &mut SourceScore) {
        for incident in incidents {
            let event = self.event_during(incident.start, incident.end);
            let blames_drive = incident.cause() == Cause::LocalDevice;
            let is_false_warning = event.is_none() && incident.severity() >= Severity::Warning;
            let is_drive_at_fault = event.is_some_and(|event| event.cause == Cause::LocalDevice);
            let is_false_blame =
                blames_drive && !is_drive_at_fault && incident.confidence() >= Confidence::Likely;
            score.incidents += u32::from(event.is_none());
            score.warnings += u32::from(is_false_warning);
            score.blamed += u32::from(is_false_blame);
            // No label says whether a healthy drive was saturated, or which requests were in the way.
            let is_right =
                event.map(|event| event.cause == incident.cause()).or(blames_drive.then_some(false));
            if let Some(is_right) = is_right {
                score.count_verdict(incident.confidence(), is_right);
            }
            if options.lists_misses && is_right != Some(true) {
                let what = if is_false_warning || is_false_blame { "false" } else { "noticed" };
                self.describe(what, std::slice::from_ref(incident));
            }
        }
        for event in self.events.iter().filter(|event| event.must_warn) {
            let warns = |each: &Incident| {
                each.severity() >= Severity::Warning
                    && self
                        .event_during(each.start, each.end)
                        .is_some_and(|other| other.seconds == event.seconds)
            };
            score.events_warned.count(incidents.iter().any(warns));
        }
    }

    /// Counts the false warnings and blames of traces that have little to go by.
    fn score_short_traces(&self, options: &Options, score: &mut SourceScore) {
        for intervals in self.intervals.chunks(SHORT_TRACE) {
            let mut diagnosis = Diagnosis::default();
            diagnosis.look_ahead(&intervals[..LOOK_AHEAD.min(intervals.len())]);
            intervals.iter().for_each(|interval| drop(diagnosis.observe(interval)));
            let mut incidents = diagnosis.incidents();
            incidents.retain(|each| {
                let blames = each.cause() == Cause::LocalDevice && each.confidence() >= Confidence::Likely;
                (blames || each.severity() >= Severity::Warning)
                    && self.event_during(each.start, each.end).is_none()
            });
            score.short_traces_wrong.count(!incidents.is_empty());
            if options.lists_misses && !incidents.is_empty() {
                self.describe(
                    &format!("false in a trace from {} s", intervals[0].start.as_second()),
                    &incidents,
                );
            }
        }
    }

    fn score(&self, options: &Options, score: &mut SourceScore) {
        self.score_short_traces(options, score);
        let mut diagnosis = Diagnosis::default();
        diagnosis.look_ahead(&self.intervals[..LOOK_AHEAD.min(self.intervals.len())]);
        let mut next = FIRST_SLOWDOWN.after(Timestamp::UNIX_EPOCH);
        for (index, interval) in self.intervals.iter().enumerate() {
            if interval.start >= next {
                self.score_slowdowns(&diagnosis, index, options, score);
                next = BETWEEN_SLOWDOWNS.after(next);
            }
            diagnosis.observe(interval);
            if self.event_during(interval.start, interval.start).is_none() {
                score.healthy_seconds += interval.length.seconds() * interval.activity.devices.len() as f64;
            }
        }
        self.score_incidents(&diagnosis.incidents(), options, score);
    }
}

/// The sources of a folder's recordings, each with its files in order. The folder's own `labels.json` comes first.
fn sources(folder: &Path) -> Vec<(Source, Vec<PathBuf>)> {
    let own = fs::read_to_string(folder.join("labels.json")).unwrap_or_else(|_| "[]".into());
    let parse =
        |text| serde_json::from_str::<Vec<Source>>(text).expect("labels.json is not a list of sources");
    let unlabelled = Source { name: name_of(folder), files: vec![String::new()], ..Source::default() };
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "nvmelag"));
    paths.sort();
    assert!(!paths.is_empty(), "{} has no recording to score", folder.display());
    let all = parse(&own).into_iter().chain(parse(labels::PUBLISHED)).chain([unlabelled]);
    let with_files = all.map(|source| {
        let position = |path: &PathBuf| source.position_of(&name_of(path));
        let mut files: Vec<PathBuf> = paths.extract_if(.., |path| position(path).is_some()).collect();
        files.sort_by_key(position);
        (source, files)
    });
    with_files.filter(|(_, files)| !files.is_empty()).collect()
}

pub fn run(folders: &[PathBuf], options: &Options) -> RealScore {
    let mut score = RealScore::default();
    for (source, files) in folders.iter().flat_map(|folder| sources(folder)) {
        if options.wants(&source.name) && !(source.is_held_out && options.is_tuning) {
            let own = score.sources.entry((source.is_held_out, source.name.clone())).or_default();
            for paths in files.chunks(if source.is_joined { files.len() } else { 1 }) {
                Run::read(paths, &source).score(options, own);
            }
        }
    }
    score
}
