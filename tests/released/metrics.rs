//! Metric names, types, labels and buckets.

use nvmelag_tests::{Daemon, Loop, ROOT, sh};

use crate::pin::assert_unbroken;
use crate::{data_lines, write_blocks};

/// A line of `data/metrics.txt`.
struct Family {
    name: String,
    kind: String,
    labels: Vec<String>,
    /// Whether a daemon that traces a loop device exports it.
    is_live: bool,
}

fn released() -> Vec<Family> {
    let parse = |line: &String| {
        let words: Vec<String> = line.split_whitespace().map(String::from).collect();
        Family {
            is_live: words[0] == "live",
            kind: words[1].clone(),
            name: words[2].clone(),
            labels: words[3..].to_vec(),
        }
    };
    data_lines("metrics.txt").iter().map(parse).collect()
}

/// A unit test keeps the manual's tables equal to the code.
#[test]
fn the_manual_has_every_family_with_its_type_and_labels() {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/reference/metrics.md")).unwrap();
    let mut breaks = Vec::new();
    for Family { name, kind, labels, .. } in released() {
        let Some(row) = manual.lines().find(|line| line.starts_with(&format!("| `{name}` |"))) else {
            breaks.push(format!("{name} is missing"));
            continue;
        };
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        if cells[2] != kind {
            breaks.push(format!("{name} is no longer a {kind}"));
        }
        for label in labels {
            if !cells[3].split(", ").any(|listed| listed == label) {
                breaks.push(format!("{name} lacks the label {label}"));
            }
        }
    }
    assert_unbroken(&breaks);
}

/// Whether the page has a sample of this name with all these labels, each as `name` or `name="value"`.
fn has_sample(page: &str, name: &str, labels: &[impl AsRef<str>]) -> bool {
    let mut samples = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    samples.any(|sample| {
        let pairs: Vec<&str> = sample.split(['{', ',', '}']).collect();
        let has =
            |label: &str| pairs.iter().any(|pair| *pair == label || pair.starts_with(&format!("{label}=")));
        labels.iter().all(|label| has(label.as_ref()))
    })
}

fn family_breaks(page: &str) -> Vec<String> {
    let mut breaks = Vec::new();
    for Family { name, kind, labels, .. } in released().into_iter().filter(|family| family.is_live) {
        if !page.contains(&format!("# TYPE {name} {kind}\n")) {
            breaks.push(format!("the {kind} {name} is missing"));
        }
        let suffixes: &[&str] = if kind == "histogram" { &["_bucket", "_sum", "_count"] } else { &[""] };
        for suffix in suffixes {
            if !has_sample(page, &format!("{name}{suffix}"), &labels) {
                breaks.push(format!("{name}{suffix} has no sample with the labels {labels:?}"));
            }
        }
    }
    breaks
}

fn label_value_breaks(page: &str) -> Vec<String> {
    let mut breaks = Vec::new();
    for line in data_lines("metric-label-values.txt") {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [name, label, values @ ..] = &words[..] else { panic!("{line} has no label") };
        for value in values {
            let pair = format!("{label}=\"{value}\"");
            if !has_sample(page, name, &[&pair]) {
                breaks.push(format!("{name}{{{pair}}} is missing"));
            }
        }
    }
    breaks
}

#[test]
fn a_daemon_on_a_loop_device_exports_its_families_and_label_values() {
    let disk = Loop::new("");
    let daemon =
        Daemon::start(&format!("{}metrics.per_queue = true\n[[hook]]\ncommand = ['true']", disk.config()));
    sh(write_blocks(&disk.path, 50));
    daemon.wait_for_metric("nvmelag_queue_io_duration_seconds_count", |count| count > 0.0);
    let written = format!("nvmelag_io_bytes_total{{device=\"{}\",op=\"write\"", disk.name);
    daemon.wait_for_metric(&written, |bytes| bytes > 0.0);
    daemon.wait_for_metric("nvmelag_check_result", |_| true);
    let page = daemon.metrics();
    assert_unbroken(&[family_breaks(&page), label_value_breaks(&page)].concat());
}
