//! `nvmelag report` and `nvmelag compare`: the commands that read recordings.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use crate::cli::{By, Compare, Report, When};
use crate::compare::{Gate, Run, Verdict};
use crate::config::Config;
use crate::daemon::Client;
use crate::host::select;
use crate::model::{Device, Interval, Setup};
use crate::recording::Reader;
use crate::report::Builder;
use crate::{output, view};

/// A part of a recording.
#[derive(Default)]
struct Cut {
    since: Option<When>,
    until: Option<When>,
    devices: Vec<String>,
}

/// The intervals of a recording that a [`Cut`] keeps.
struct Replay<R> {
    reader: Reader<R>,
    window: (Timestamp, Timestamp),
    wanted: Vec<String>,
    /// Every device, and the first and last time, that has gone by.
    devices: BTreeMap<String, Arc<Device>>,
    span: Option<(Timestamp, Timestamp)>,
    kept: u64,
}

impl<R: BufRead + Seek> Replay<R> {
    fn open(mut input: R, cut: Cut) -> Result<(Setup, Self)> {
        let mut end = Timestamp::MAX;
        if [cut.since, cut.until].iter().any(|when| matches!(when, Some(When::Ago(_)))) {
            end = Reader::open(&mut input)?.1.find_end().unwrap_or(end);
            input.rewind().context("a duration counts back from the end, which a pipe cannot do")?;
        }
        let resolve = |when| match when {
            When::At(time) => time,
            When::Ago(length) => length.before(end),
        };
        let window = (cut.since.map_or(Timestamp::MIN, resolve), cut.until.map_or(Timestamp::MAX, resolve));
        ensure!(window.0 < window.1, "--since must be earlier than --until");
        let (setup, reader) = Reader::open(input)?;
        let devices = setup.devices.iter().map(|device| (device.name.clone(), device.clone())).collect();
        Ok((setup, Self { reader, window, wanted: cut.devices, devices, span: None, kept: 0 }))
    }

    fn next(&mut self) -> Result<Option<Interval>> {
        while self.span.is_none_or(|(_, reached)| reached < self.window.1) {
            let Some(mut interval) = self.reader.next()? else { break };
            self.span = Some((self.span.map_or(interval.start, |(first, _)| first), interval.end()));
            let devices = &mut interval.activity.devices;
            if !self.wanted.is_empty() {
                self.devices
                    .extend(devices.values().map(|each| (each.device.name.clone(), each.device.clone())));
                devices.retain(|_, each| {
                    each.device.names().any(|name| self.wanted.iter().any(|wanted| wanted == name))
                });
                interval.slowest.retain(|request| devices.contains_key(&request.disk));
            }
            // The two clocks are read a moment apart, so an end can lie just past the next start.
            if interval.length.times(0.999).after(interval.start) > self.window.0
                && interval.start < self.window.1
            {
                self.kept += 1;
                return Ok(Some(interval));
            }
        }
        Ok(None)
    }

    /// Fails if the cut has missed.
    fn finish(self, name: &str) -> Result<()> {
        self.wanted.iter().try_for_each(|name| {
            select::require(name, name, self.devices.values().map(|device| &**device))
        })?;
        match self.span {
            None => bail!("it holds no complete interval"),
            Some((first, _)) if self.kept == 0 && first >= self.window.1 => {
                bail!("it begins at {first:.0}, after that window")
            }
            Some((first, last)) if self.kept == 0 => {
                bail!("it runs from {first:.0} to {last:.0}, outside that window")
            }
            Some((_, last)) if self.reader.is_cut_short => {
                log::warn!("{name} is cut short, or still being written: it ends at {last:.0}");
            }
            Some(_) => {}
        }
        Ok(())
    }
}

fn sum_up(input: impl BufRead + Seek, cut: Cut, name: &str) -> Result<Builder> {
    let (setup, mut replay) = Replay::open(input, cut)?;
    let mut builder = Builder::new(setup);
    while let Some(interval) = replay.next()? {
        builder.add(&interval);
    }
    replay.finish(name).map(|()| builder)
}

fn open(path: &Path) -> Result<BufReader<File>> {
    Ok(BufReader::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?))
}

/// A file, or with `-` stdout. It is opened only once there is something to write.
fn write(path: &Path, mut content: impl std::io::Read) -> Result<()> {
    let mut out: Box<dyn Write> =
        if path == Path::new("-") { Box::new(std::io::stdout()) } else { Box::new(output::create(path)?) };
    std::io::copy(&mut content, &mut out)
        .and_then(|_| out.flush())
        .with_context(|| format!("cannot write {}", path.display()))
}

fn show(options: &Report, input: impl BufRead + Seek, cut: Cut, name: &str) -> Result<()> {
    let about = || format!("cannot report on {name}");
    if let Some(path) = &options.hlog {
        let (_, mut replay) = Replay::open(input, cut).with_context(about)?;
        let mut log = std::io::BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
        view::hlog::write(&mut log, std::iter::from_fn(|| replay.next().transpose()))
            .and_then(|()| replay.finish(name))
            .with_context(about)?;
        let mut log = log.into_inner()?;
        log.rewind()?;
        return write(path, log);
    }
    let report = sum_up(input, cut, name).with_context(about)?.report();
    match &options.html {
        Some(path) => write(path, view::html::render(&report).as_bytes()),
        None => output::present(&report, options.json, |report| {
            view::report::render(report, options.by == Some(By::Queue))
        }),
    }
}

pub fn report(options: &Report, config: impl FnOnce() -> Result<Config>) -> Result<ExitCode> {
    let mut cut = Cut { since: options.since, until: options.until, devices: Vec::new() };
    if let Some(path) = &options.file {
        let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let out = options.html.as_ref().or(options.hlog.as_ref()).and_then(|out| identity(out));
        ensure!(
            out.is_none() || out != identity(path),
            "the output would overwrite the recording {}",
            path.display()
        );
        cut.devices =
            options.devices.names.iter().map(|name| name.trim_start_matches("/dev/").to_owned()).collect();
        show(options, open(path)?, cut, &path.display().to_string())?;
    } else {
        let bytes = Client::connect(&config()?.runtime_dir)
            .context("with no FILE, `report` asks the daemon")?
            .snapshot()?;
        cut.devices = options.devices.names.iter().map(|name| select::kernel_name(name)).collect();
        show(options, Cursor::new(bytes), cut, "what the daemon has seen")?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn compare(options: &Compare) -> Result<ExitCode> {
    let read = |path: &Path| {
        sum_up(open(path)?, Cut::default(), &path.display().to_string())
            .with_context(|| format!("cannot use {}", path.display()))
    };
    let (before, after) = (read(&options.before)?, read(&options.after)?);
    let gate = Gate {
        max_regression: options.max_regression,
        min_delta_ns: options.min_delta,
        percentiles: options.percentiles.clone(),
    };
    let [before, after] =
        [&before, &after].map(|builder| Run { totals: builder.totals(), length: builder.length() });
    let comparison = gate.compare(&before, &after, &options.mappings)?;
    output::present(&comparison, options.json, view::compare::render)?;
    ensure!(
        comparison.result != Verdict::TooFewSamples,
        "too few samples: record for longer, or judge a lower --percentile"
    );
    Ok(super::found(comparison.result != Verdict::Pass))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Nanos;

    const STORED: &[u8] = include_bytes!("../../formats/recording-v1.nvmelag");

    fn json(cut: Cut) -> Result<serde_json::Value> {
        Ok(serde_json::to_value(sum_up(Cursor::new(STORED), cut, "it")?.report())?)
    }

    /// The findings are left out: better rules may read the same intervals otherwise.
    #[test]
    fn a_version_1_recording_gives_the_figures_that_it_gave_when_it_was_made() {
        let mut stored: serde_json::Value =
            serde_json::from_str(include_str!("../../formats/recording-v1.report.json")).unwrap();
        stored.as_object_mut().unwrap().remove("findings");
        crate::testing::assert_contains(&json(Cut::default()).unwrap(), &stored);
    }

    #[test]
    fn a_window_and_its_rest_make_up_the_whole() {
        let whole = json(Cut::default()).unwrap();
        let (name, timeline) =
            (whole["devices"][0]["name"].as_str().unwrap(), &whole["devices"][0]["timeline"]);
        let middle = Some(When::At(timeline[3]["time"].as_str().unwrap().parse().unwrap()));
        let count = |since, until| {
            json(Cut { since, until, devices: vec![name.into()] }).unwrap()["devices"][0]["count"]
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
