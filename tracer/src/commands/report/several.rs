//! `nvmelag report` for several recordings or hosts. If one cannot be read, the others are still used.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::num::NonZero;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::open;
use super::remote::Request;
use crate::cli;
use crate::commands::{parallel, selection};
use crate::config::Config;
use crate::files::output;
use crate::history::Question;
use crate::view;
use crate::view::joint::{Joint, Reading};
use nvmelag_core::analysis::report::Report;
use nvmelag_core::model::Selection;
use nvmelag_core::order::OrderBy;
use nvmelag_core::recording::{Extent, Replay, When, Window};
use nvmelag_core::settings::RecorderConfig;
use nvmelag_core::text;
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_diagnosis::sources::recordings::{ClockReading, RecordedHost, Recordings, TrafficHistory};

/// The most recordings and hosts in one report. Beyond that is a fleet, and Prometheus is for those.
const MAX_SOURCES: usize = 256;
/// So many hosts are asked at a time.
const CONNECTIONS: usize = 64;
/// So many recordings are read at a time. Each takes some tens of megabytes meanwhile.
const READERS: usize = 4;

/// A recording that is open, and can be read again if there is a window.
struct Input {
    file: BufReader<File>,
    /// When it was asked for and came, if it is what a daemon remembers now.
    fetched: Option<Window>,
    extent: Option<Extent>,
}

/// A recording that could be read, at least in part.
struct Replayed {
    run: RecordedHost,
    /// Fails if it has nothing in the window.
    report: Result<Report>,
    damage: Option<String>,
}

impl Input {
    fn bytes(&self) -> u64 {
        self.file.get_ref().metadata().map_or(0, |file| file.len())
    }

    fn measure(mut self) -> Result<Self> {
        self.extent = Some(Extent::of(&mut self.file, self.fetched.is_some())?);
        self.file.rewind()?;
        Ok(self)
    }

    /// It is one of `count`.
    fn replay(&mut self, window: Window, devices: &Selection, count: usize) -> Result<Replayed> {
        let (setup, mut replay) = Replay::within(&mut self.file, self.extent, window)?;
        let mut analysis = Analysis::new(setup, devices.clone());
        let mut traffic = TrafficHistory::one_of(count);
        let mut reached = None;
        let damage = loop {
            match replay.next_interval() {
                Ok(Some(replayed)) => {
                    analysis.observe(&replayed.interval, replayed.is_in_window);
                    traffic.add(&replayed.interval);
                    reached = Some(replayed.interval.end());
                }
                Ok(None) => break None,
                Err(error) if reached.is_none() => return Err(error),
                Err(error) => break Some(error.to_string()),
            }
        };
        let report = match replay.finish() {
            Err(error) if reached.is_none() => return Err(error),
            coverage => coverage.map(|mut coverage| {
                if damage.is_some() {
                    (coverage.complete, coverage.cut_short, coverage.cut_at) = (false, true, reached);
                }
                view::joint::condense(view::incident::report(&analysis).with_coverage(coverage))
            }),
        };
        // The part before the damage has been read, so the advice on how to do that is left out.
        let damage = damage.map(|why| why.split("; `--until").next().unwrap_or_default().to_owned());
        let mut run = RecordedHost::new(&analysis, traffic);
        run.clock_reading = self
            .extent
            .zip(self.fetched)
            .map(|(extent, fetched)| ClockReading::of_snapshot(extent.end, fetched));
        Ok(Replayed { run, report, damage })
    }
}

fn has_window(options: &cli::Report) -> bool {
    options.since.is_some() || options.until.is_some()
}

/// A host may allow only the plain command, so it is asked for more only if its answer does not reach back far enough.
fn fetch(request: &Request, options: &cli::Report) -> Result<Input> {
    let fetch = |request: &Request| -> Result<Input> {
        let since = Timestamp::now();
        let file = BufReader::new(request.fetch(options.timeout)?);
        Ok(Input { file, fetched: Some(Window { since, until: Timestamp::now() }), extent: None })
    };
    let recent = fetch(request)?.measure()?;
    let (Some(extent), true) = (recent.extent, has_window(options)) else { return Ok(recent) };
    let question = Question { since: options.since, until: options.until };
    let wanted = question.window(RecorderConfig::default().keep, extent.end);
    if wanted.since >= extent.start || options.since.is_none() && wanted.until > extent.start {
        return Ok(recent);
    }
    let until = options.until.map(|_| When::At(wanted.until));
    match fetch(&request.reaching_back(When::At(wanted.since), until)).and_then(Input::measure) {
        // A recording that ends in the past says nothing about its host's clock.
        Ok(longer) => Ok(Input { fetched: longer.fetched.filter(|_| until.is_none()), ..longer }),
        Err(error) => {
            log::warn!("cannot get the time before {:.0} from a host: {error:#}", extent.start);
            Ok(recent)
        }
    }
}

/// What messages call each file and host, and its recording. A file that is not there is the user's slip,
/// and fails it all.
fn gather(
    options: &cli::Report,
    config: impl FnOnce() -> Result<Config>,
) -> Result<(Vec<String>, Vec<Result<Input>>)> {
    let mut requests = Vec::new();
    if !options.hosts.is_empty() {
        let command = config()?.remote.command;
        requests = options.hosts.iter().map(|host| Request::new(&command, host)).collect::<Result<_>>()?;
    }
    let (mut names, mut inputs) = (Vec::new(), Vec::new());
    for path in &options.files {
        let recording = open(path, options)?;
        names.push(recording.name.clone());
        let file = if has_window(options) { recording.rewindable()? } else { recording.once() };
        inputs.push(Ok(Input { file, fetched: None, extent: None }));
    }
    names.extend(options.hosts.iter().map(|host| format!("host {host}")));
    inputs.extend(parallel::map(requests, CONNECTIONS, |request| fetch(&request, options)));
    Ok((names, inputs))
}

/// A length of time counts back from the end of the recordings, unless those were asked to end in the past.
fn bounds(options: &cli::Report, inputs: &[Result<Input>]) -> (Option<When>, Option<When>) {
    let ends_in_the_past =
        !options.hosts.is_empty() && inputs.iter().flatten().all(|input| input.fetched.is_none());
    let now = Timestamp::now();
    let fixed = |when: When| {
        if ends_in_the_past && matches!(when, When::Ago(_)) { When::At(when.seen_from(now)) } else { when }
    };
    (options.since.map(fixed), options.until.map(fixed))
}

fn read(options: &cli::Report, names: Vec<String>, inputs: Vec<Result<Input>>) -> Result<Joint> {
    let devices = selection::in_recording(&options.devices);
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(READERS);
    let count = inputs.len();
    let inputs = parallel::map(inputs, threads, |input| {
        input.and_then(|input| {
            if input.extent.is_none() && has_window(options) { input.measure() } else { Ok(input) }
        })
    });
    // The clocks are known only once all is read, so the first reading takes them to agree.
    let spans = inputs.iter().flatten().filter_map(|input| input.extent).map(|each| (each.start, each.end));
    let (since, until) = bounds(options, &inputs);
    let guess = Window::across(spans.collect(), since, until)?;
    // A target's recording may be far the largest. If it came last, one thread would read it alone.
    let mut inputs: Vec<_> = inputs.into_iter().enumerate().collect();
    inputs.order_by_key(|(_, input)| Reverse(input.as_ref().map_or(0, Input::bytes)));
    let mut replayed = parallel::map(inputs, threads, |(place, input)| {
        (place, input.and_then(|mut input| Ok((input.replay(guess, &devices, count)?, input))))
    });
    replayed.order_by_key(|&(place, _)| place);

    let (mut readings, mut runs, mut readable) = (Vec::new(), Vec::new(), Vec::new());
    for (source, (_, replayed)) in names.into_iter().zip(replayed) {
        readings.push(match replayed {
            Ok((Replayed { run, report, damage }, input)) => {
                runs.push(run);
                readable.push((readings.len(), input));
                Reading { source, host: Some(runs.len() - 1), report, damage }
            }
            Err(error) => Reading { source, host: None, report: Err(error), damage: None },
        });
    }
    let hosts = Recordings::new(runs);
    let spans = readable.iter().enumerate().filter_map(|(host, (_, input))| {
        input.extent.map(|each| (hosts.clock(host).common(each.start), hosts.clock(host).common(each.end)))
    });
    let window = Window::across(spans.collect(), since, until)?;
    let owns = (0..).map(|host| hosts.clock(host).own(window));
    let astray = readable.into_iter().zip(owns).filter(|(_, own)| *own != guess).collect();
    let reread = parallel::map(astray, threads, |((place, mut input), own): ((usize, Input), Window)| {
        let replayed =
            input.file.rewind().map_err(Into::into).and_then(|()| input.replay(own, &devices, count));
        (place, replayed.and_then(|replayed| replayed.report))
    });
    for (place, report) in reread {
        readings[place].report = report;
    }

    let failures: Vec<String> = readings.iter().filter_map(Reading::failure).collect();
    if failures.len() == readings.len() {
        bail!("there is nothing to report on. {}", text::join(failures, " "));
    }
    let devices = hosts.resolve(devices)?;
    Ok(Joint::new(&hosts, readings, window, &devices))
}

pub fn run(options: &cli::Report, config: impl FnOnce() -> Result<Config>) -> Result<()> {
    let count = options.files.len() + options.hosts.len();
    ensure!(count <= MAX_SOURCES, "one report takes at most {MAX_SOURCES} recordings and hosts, not {count}");
    ensure!(options.hlog.is_none(), "--hlog takes one recording: give one FILE, and no --host");
    let from_stdin = options.files.iter().filter(|path| *path == Path::new("-")).count();
    ensure!(from_stdin <= 1, "`-` can be given only once, since stdin holds one recording");

    let (names, inputs) = gather(options, config)?;
    let mut joint = read(options, names, inputs)?;
    if let Some(id) = &options.incident {
        let unknown = super::incident::unknown(id, &joint.incidents);
        ensure!(joint.select(id.trim()), unknown);
    }
    // The output says so too, but it may go to a file that nobody reads today.
    for loss in &joint.losses {
        log::warn!("{loss}");
    }
    if let Some(path) = &options.html {
        output::write(path, joint.html().as_bytes())
    } else if options.json {
        output::print_json(&joint.json()?)
    } else {
        let tables = &options.tables;
        let splits: &[cli::By] = &tables.by;
        let is_detailed = tables.all || !splits.is_empty() || !options.devices.names.is_empty();
        output::print(joint.text(tables.layout(&options.devices), is_detailed))
    }
}
