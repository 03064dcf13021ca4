//! `nvmelag report`.

mod incident;
mod remote;
mod several;

use std::fs::{self, Metadata};
use std::io::{BufRead, BufWriter, Cursor, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::incident::ChosenIncident;
use super::{past, selection};
use crate::cli;
use crate::config::Config;
use crate::files::input::Recording;
use crate::files::output;
use crate::view;
use nvmelag_core::analysis::report::Report;
use nvmelag_core::model::Sampled;
use nvmelag_core::recording::{Coverage, Cut, Replay, When};
use nvmelag_diagnosis::sources::host::Analysis;

fn analyse(input: impl BufRead + Seek, cut: Cut) -> Result<(Analysis, Coverage)> {
    let devices = cut.devices.clone();
    let (setup, mut replay) = Replay::open(input, cut)?;
    let mut analysis = Analysis::new(setup, devices);
    while let Some(replayed) = replay.next_interval()? {
        analysis.observe(&replayed.interval, replayed.is_in_window);
    }
    Ok((analysis, replay.finish()?))
}

/// The report of a recording, or of a part of it.
pub fn sum_up(input: impl BufRead + Seek, cut: Cut) -> Result<Report> {
    let (analysis, coverage) = analyse(input, cut)?;
    Ok(view::incident::report(&analysis).with_coverage(coverage))
}

/// Reads the recording once to find the incident, and narrows `cut` to it.
fn choose(input: &mut (impl BufRead + Seek), cut: &mut Cut, id: &str) -> Result<ChosenIncident> {
    let chosen = ChosenIncident::find(&analyse(&mut *input, cut.clone())?.0, id)?;
    input.rewind()?;
    chosen.frame(cut);
    Ok(chosen)
}

/// The histogram log of a recording, in a temporary file, so that a failure leaves no half of one.
fn histogram_log(input: impl BufRead + Seek, cut: Cut) -> Result<(impl Read, Coverage)> {
    let (setup, mut replay) = Replay::open(input, cut)?;
    let mut log = BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
    view::hlog::write(&mut log, std::iter::from_fn(|| replay.next_shown().transpose()))?;
    let coverage = replay.finish()?;
    let mut notes = coverage.notes();
    notes.extend(Sampled::note(setup.sampled.into_iter()));
    view::hlog::write_notes(&mut log, &notes)?;
    let mut log = log.into_inner()?;
    log.rewind()?;
    Ok((log, coverage))
}

/// The output says so too, but it may go to a file that nobody reads today.
fn warn_of_losses(name: &str, coverage: &Coverage) {
    for loss in coverage.losses() {
        log::warn!("{name}: {loss}");
    }
}

fn show(options: &cli::Report, mut input: impl BufRead + Seek, mut cut: Cut, name: &str) -> Result<()> {
    let about = || format!("cannot report on {name}");
    let chosen = options.incident.as_ref().map(|id| choose(&mut input, &mut cut, id.trim()));
    let chosen = chosen.transpose().with_context(about)?;
    if let Some(path) = &options.hlog {
        let (log, coverage) = histogram_log(input, cut).with_context(about)?;
        warn_of_losses(name, &coverage);
        return output::write(path, log);
    }
    let mut report = sum_up(input, cut).with_context(about)?;
    if let Some(chosen) = chosen {
        chosen.show_in(&mut report);
    }
    warn_of_losses(name, &report.coverage);
    match &options.html {
        Some(path) => output::write(path, view::report::html(&report).as_bytes()),
        None => output::present(&report, options.json, |report| {
            view::report::render(report, options.tables.layout(&options.devices))
        }),
    }
}

/// Opens a recording, unless the output would take its place.
fn open(path: &Path, options: &cli::Report) -> Result<Recording> {
    let recording = Recording::open(path)?;
    let identity = |file: Metadata| (file.dev(), file.ino());
    let out = options.html.as_ref().or(options.hlog.as_ref()).filter(|out| !output::is_stdout(out));
    let out = out.and_then(|out| fs::metadata(out).ok());
    let is_same = out.zip(recording.file.metadata().ok()).is_some_and(|(a, b)| identity(a) == identity(b));
    ensure!(!is_same, "the output would overwrite the recording {}", recording.name);
    Ok(recording)
}

/// Reports on one recording or on several hosts, or with none on what the daemon remembers.
pub fn run(options: &cli::Report, config: impl FnOnce() -> Result<Config>) -> Result<ExitCode> {
    let mut cut = Cut { since: options.since, until: options.until, ..Cut::default() };
    if options.files.len() > 1 || !options.hosts.is_empty() {
        several::run(options, config)?;
    } else if let Some(path) = options.files.first() {
        let recording = open(path, options)?;
        let name = recording.name.clone();
        cut.devices = selection::in_recording(&options.devices);
        let is_read_twice = cut.needs_outline() || options.incident.is_some();
        let input = if is_read_twice { recording.rewindable()? } else { recording.once() };
        show(options, input, cut, &name)?;
    } else {
        let config = config()?;
        let question = incident::question(options, &config);
        let (bytes, window) =
            past::recording(question, &config).context("with no FILE, `report` asks the daemon")?;
        // A history has gaps, which a length of time on a recording's own time line would pass over.
        if let Some(window) =
            window.filter(|_| options.incident.is_none() || cut.since.or(cut.until).is_some())
        {
            (cut.since, cut.until) =
                (Some(When::At(window.since)), cut.until.map(|_| When::At(window.until)));
        }
        cut.devices = selection::on_this_host(&options.devices);
        cut.is_live = true;
        show(options, Cursor::new(bytes), cut, "what the daemon has seen")?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use nvmelag_core::model::Nanos;

    const STORED: &[u8] = include_bytes!("../../../../tracer-core/formats/recording-v1.nvmelag");

    fn json(cut: Cut) -> Result<serde_json::Value> {
        Ok(serde_json::to_value(sum_up(Cursor::new(STORED), cut)?)?)
    }

    /// The findings are left out: better rules may read the same intervals otherwise.
    #[test]
    fn a_version_1_recording_gives_the_figures_that_it_gave_when_it_was_made() {
        let mut stored: serde_json::Value =
            serde_json::from_str(include_str!("../../../../tracer-core/formats/recording-v1.report.json"))
                .unwrap();
        stored.as_object_mut().unwrap().remove("findings");
        nvmelag_core::testing::assert_contains(&json(Cut::default()).unwrap(), &stored);
    }

    #[test]
    fn a_window_and_its_rest_make_up_the_whole() {
        let whole = json(Cut::default()).unwrap();
        let (name, timeline) =
            (whole["devices"][0]["name"].as_str().unwrap(), &whole["devices"][0]["timeline"]);
        let middle = Some(When::At(timeline[3]["time"].as_str().unwrap().parse().unwrap()));
        let count = |since, until| {
            let devices = nvmelag_core::model::Selection::new(vec![name.into()]);
            json(Cut { since, until, devices, ..Cut::default() }).unwrap()["devices"][0]["count"]
                .as_u64()
                .unwrap()
        };
        assert!(
            count(None, middle) > 0 && count(Some(When::Ago(Nanos::secs(2))), None) < count(middle, None)
        );
        assert_eq!(count(None, middle) + count(middle, None), whole["devices"][0]["count"]);
        let missed =
            json(Cut { since: Some(When::At(Nanos::secs(60).before(Timestamp::MAX))), ..Cut::default() });
        assert!(missed.unwrap_err().to_string().ends_with("outside that window"));
    }
}
