//! `nvmelag compare`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::Compare;
use crate::files::{input, output};
use crate::view;
use nvmelag_core::analysis::compare::{Excerpt, Gate, Sums, Sweep, Verdict};
use nvmelag_core::recording::{Cut, Replay};

fn add_up(recording: input::Recording, excerpt: Excerpt) -> Result<Sums> {
    let mut sums = Sums::new(excerpt);
    let (setup, mut replay) = Replay::open(recording.once(), Cut::default())?;
    sums.sampled.clone_from(&setup.sampled);
    while let Some(interval) = replay.next_shown()? {
        sums.add(interval);
    }
    sums.coverage = replay.finish()?;
    if let Some(length) = sums.all_warm_up() {
        bail!("--warm-up leaves nothing of its {length}");
    }
    Ok(sums)
}

/// A recording's name, and its sums.
fn read(path: &Path, excerpt: Excerpt) -> Result<(String, Sums)> {
    let recording = input::Recording::open(path)?;
    let name = recording.name.clone();
    let sums = add_up(recording, excerpt).with_context(|| format!("cannot use {name}"))?;
    Ok((name, sums))
}

/// Prints the comparison even when it has no verdict, and then fails with the reason.
pub fn run(options: &Compare) -> Result<ExitCode> {
    let paths: Vec<_> = [&options.before, &options.after].into_iter().chain(&options.more).collect();
    let from_stdin = paths.iter().filter(|path| **path == Path::new("-")).count();
    ensure!(from_stdin < 2, "only one recording can come from stdin");
    ensure!(
        options.more.is_empty() || options.mappings.is_empty() && options.max_iops_drop.is_none(),
        "--map and --max-iops-drop are for two recordings, and {} are a sweep",
        paths.len()
    );
    let excerpt = Excerpt { op: options.op, warm_up_ns: options.warm_up.unwrap_or_default() };
    let recordings = paths.iter().map(|path| read(path, excerpt)).collect::<Result<Vec<_>>>()?;
    let runs: Vec<_> = recordings.iter().map(|(name, sums)| (name.as_str(), sums.run())).collect();
    let result = if let [(_, before), (_, after)] = &runs[..] {
        let gate = Gate {
            max_regression: options.max_regression,
            min_delta_ns: options.min_delta,
            percentiles: options.percentiles.clone(),
            max_latency: options.max_latency.clone(),
            max_iops_drop: options.max_iops_drop,
            excerpt,
        };
        let comparison = gate.compare(before, after, &options.mappings)?;
        output::present(&comparison, options.json, view::compare::render)?;
        comparison.result
    } else {
        let sweep = Sweep::new(&runs, &options.percentiles, &options.max_latency);
        output::present(&sweep, options.json, view::sweep::render)?;
        sweep.result
    };
    for (name, sums) in &recordings {
        if let Some(loss) = sums.coverage.losses().first() {
            bail!("cannot judge by {name}: {loss}");
        }
    }
    ensure!(
        result != Verdict::TooFewSamples,
        "too few samples: record for longer, or judge a lower --percentile"
    );
    ensure!(
        result != Verdict::Inconclusive,
        "no verdict: a recording lacks a figure that could show a regression"
    );
    Ok(super::found(result != Verdict::Pass))
}
