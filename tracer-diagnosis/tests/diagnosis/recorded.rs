//! Scores the recordings that the lab's fault matrix left, through `nvmelag report --json`.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this set is files and a program")]

use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use nvmelag_core::analysis::report::IncidentReport;
use serde::Deserialize;

use crate::label::{Culprit, Fault, Told};
use crate::options::Options;
use crate::score::Score;
use crate::table;

/// The other end's recording has this in place of `nvmelag`.
const OF_TARGET: &str = "target.nvmelag";

/// `NAME.label.json`, beside `NAME.nvmelag`.
#[derive(Deserialize)]
struct Label {
    kind: String,
    start: Timestamp,
    end: Timestamp,
    faults: Vec<Fault>,
}

#[derive(Deserialize)]
struct Report {
    incidents: Vec<IncidentReport>,
}

fn diagnose(recording: &Path) -> Vec<Told> {
    let of_target = Some(recording.with_extension(OF_TARGET)).filter(|path| path.exists());
    let output = Command::new("nvmelag").args(["report", "--json"]).arg(recording).args(of_target).output();
    let output = output.expect("nvmelag must be on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Report = serde_json::from_slice(&output.stdout).unwrap();
    let told = report.incidents.into_iter().map(|incident| Told {
        cause: incident.cause,
        confidence: incident.confidence,
        causes: incident.causes.iter().map(|each| each.cause).collect(),
        start: incident.start,
        end: incident.end,
        devices: incident.affected.into_iter().map(|each| each.device).collect(),
        culprit: incident.culprit.map(|each| Culprit { kind: each.kind, name: each.name }),
    });
    told.collect()
}

fn recordings(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| {
        panic!("{}: {error}. `cargo xtask bench diagnosis-lab` makes the recordings", folder.display())
    });
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "nvmelag"));
    paths.retain(|path| !path.to_string_lossy().ends_with(OF_TARGET));
    paths.sort();
    paths
}

pub fn run(options: &Options) -> Score {
    let mut score = Score::default();
    for recording in recordings(&options.recordings) {
        let label_path = recording.with_extension("label.json");
        let label =
            std::fs::read(&label_path).unwrap_or_else(|error| panic!("{}: {error}", label_path.display()));
        let label: Label = serde_json::from_slice(&label).unwrap();
        if !options.wants(&label.kind) {
            continue;
        }
        let told = diagnose(&recording);
        // A recipe without a fault loads one disk.
        let device_seconds = label.end.duration_since(label.start).as_secs_f64();
        let flaws = score.add(&label.kind, device_seconds, &label.faults, &told);
        if options.lists_misses && !flaws.is_empty() {
            let comparison = table::comparison(label.start, &label.faults, &told);
            println!("{}: {} {comparison}", flaws.join(","), recording.display());
        }
    }
    assert!(!score.kinds.is_empty(), "{} has no recording to score", options.recordings.display());
    score
}
