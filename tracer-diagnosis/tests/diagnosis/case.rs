//! One synthetic case: a host, what changes on it and when, and the right verdict.

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Interval, Nanos, Setup};

use crate::host::{Demand, Host, Path, PathState, Probes};
use crate::label::Fault;
use crate::random::Random;

/// Seconds from the start of a case.
pub type Span = Range<u32>;

/// Changes a copy of the healthy host. It is told how far its span has come, from 0 to 1.
type Change = Box<dyn Fn(&mut Host, f64)>;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn time(second: u32) -> Timestamp {
    Nanos::secs(second.into()).after(START)
}

pub struct Case {
    pub kind: &'static str,
    pub seed: u64,
    pub random: Random,
    /// In good health.
    pub host: Host,
    /// Set this before adding disks.
    pub demand: Demand,
    pub seconds: u32,
    /// Queues come as seldom as in a recording, rather than each second.
    pub as_recorded: bool,
    pub faults: Vec<Fault>,
    /// What was drawn, for whoever looks into a miss.
    parameters: String,
    changes: Vec<(Span, Change)>,
}

impl Case {
    /// Odd seeds give what an older recording would hold.
    pub fn new(kind: &'static str, seed: u64) -> Self {
        let is_released = seed % 2 == 1;
        Self {
            kind,
            seed,
            random: Random::new(kind, seed),
            host: Host::new(is_released),
            demand: Demand::default(),
            seconds: 0,
            as_recorded: is_released,
            faults: Vec::new(),
            parameters: String::new(),
            changes: Vec::new(),
        }
    }

    /// Draws a parameter on a logarithmic scale, and notes it.
    pub fn draw(&mut self, name: &str, least: f64, most: f64) -> f64 {
        let value = self.random.log_uniform(least, most);
        write!(self.parameters, " {name}={value:.3}").unwrap();
        value
    }

    /// Tosses a coin, and notes it if it comes up.
    pub fn maybe(&mut self, name: &str) -> bool {
        let is_so = self.random.chance(0.5);
        if is_so {
            write!(self.parameters, " {name}").unwrap();
        }
        is_so
    }

    /// A span that follows a calm start and lasts to the end of the case.
    pub fn lasting(&mut self, shortest: u32, longest: u32) -> Span {
        let onset = self.random.whole(30..=120) as u32;
        self.seconds = onset + self.random.log_uniform(shortest.into(), longest.into()).round() as u32;
        onset..self.seconds
    }

    /// A span with calm before and after it.
    pub fn passing(&mut self, shortest: u32, longest: u32) -> Span {
        let span = self.lasting(shortest, longest);
        self.seconds += self.random.whole(15..=40) as u32;
        span
    }

    /// Passing as a rule, but one time in four still going on at the end.
    pub fn episode(&mut self, shortest: u32, longest: u32) -> Span {
        if self.random.chance(0.25) {
            self.lasting(shortest, longest)
        } else {
            self.passing(shortest, longest)
        }
    }

    /// The whole of a case that has no calm to compare with.
    pub fn throughout(&mut self) -> Span {
        0..self.lasting(60, 180).end
    }

    pub fn change(&mut self, span: &Span, change: impl Fn(&mut Host) + 'static) {
        self.change_gradually(span, move |host, _| change(host));
    }

    pub fn change_gradually(&mut self, span: &Span, change: impl Fn(&mut Host, f64) + 'static) {
        self.changes.push((span.clone(), Box::new(change)));
    }

    pub fn change_paths(&mut self, span: &Span, chosen: impl Chosen, change: impl Fn(&mut Path) + 'static) {
        self.change(span, move |host| host.paths_mut().filter(|path| chosen(path)).for_each(&change));
    }

    /// The healthy latency of the slowest of these paths, which a fault must exceed to hurt them all.
    pub fn latency(&self, chosen: impl Chosen) -> f64 {
        let paths = self.host.paths().filter(|path| chosen(path));
        paths.map(|path| self.host.volumes[path.volume].latency()).fold(0.0, f64::max)
    }

    /// Labels a fault of the chosen paths. Those that carry no I/O do not suffer.
    pub fn expect(&mut self, cause: Cause, span: &Span, chosen: impl Chosen) -> &mut Fault {
        let paths = self.host.paths().filter(|path| chosen(path) && !path.is_spare);
        let devices = paths.map(|path| path.device.name.clone()).collect();
        self.faults.push(Fault::new(cause, time(span.start), time(span.end), devices));
        self.faults.last_mut().unwrap()
    }

    pub fn start() -> Timestamp {
        START
    }

    pub fn description(&self) -> String {
        let hurt = self.faults.first().and_then(|fault| fault.devices.first());
        let path = self.host.paths().find(|path| Some(&path.device.name) == hurt);
        let volume = &self.host.volumes[path.map_or(0, |path| path.volume)];
        let streams =
            volume.streams.iter().map(|each| format!("{}{}K:{:.0?}", each.op, each.bytes / 1024, each.load));
        format!(
            "{} seed={}{} [{} s, {} disks{}{}; {} {} {} {}]",
            self.kind,
            self.seed,
            self.parameters,
            self.seconds,
            self.host.paths().count(),
            if self.host.is_released { ", as released" } else { "" },
            if self.host.has_target { ", target here" } else { "" },
            volume.paths[0].device.namespace,
            volume.paths[0].device.transport,
            Nanos::SECOND.times(volume.latency()),
            streams.collect::<Vec<_>>().join(" "),
        )
    }

    fn host_at(&self, second: u32) -> Host {
        let mut host = self.host.clone();
        for (span, change) in self.changes.iter().filter(|(span, _)| span.contains(&second)) {
            change(&mut host, f64::from(second - span.start) / f64::from(span.end - span.start));
        }
        host
    }

    pub fn setup(&self) -> Setup {
        let host = self.host_at(0);
        let present = host.paths().filter(|path| path.state != PathState::Absent);
        Setup {
            host: "synthetic".into(),
            notes: vec![format!("synthetic: {}", self.description())],
            devices: present.map(|path| path.device.clone()).collect(),
            ..Setup::default()
        }
    }

    /// The same on every call.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        let random = Random::new(&format!("{} noise", self.kind), self.seed);
        let mut probes = Probes::new(random, &self.host, START, self.as_recorded);
        (0..self.seconds).map(move |second| probes.observe(&self.host_at(second)))
    }
}

/// A choice of paths.
pub trait Chosen: Fn(&Path) -> bool + Copy + 'static {}

impl<F: Fn(&Path) -> bool + Copy + 'static> Chosen for F {}

pub fn on_volume(volume: usize) -> impl Chosen {
    move |path: &Path| path.volume == volume
}

pub fn on_port(port: usize) -> impl Chosen {
    move |path: &Path| path.port == Some(port)
}

pub fn on_array(array: usize) -> impl Chosen {
    move |path: &Path| path.array == Some(array)
}

/// The paths from one port to one array.
pub fn on_controller(array: usize, port: usize) -> impl Chosen {
    move |path: &Path| path.array == Some(array) && path.port == Some(port)
}

pub fn everywhere(_: &Path) -> bool {
    true
}

pub fn nowhere(_: &Path) -> bool {
    false
}
