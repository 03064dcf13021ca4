//! One traced run of a recipe, which notes when each fault began and ended.

use jiff::Timestamp;
use nvmelag_tests::{Host, Tracer, Value, json, sh};

/// How many intervals each part of a run lasts.
#[derive(Clone, Copy)]
pub struct Pace {
    pub before: usize,
    pub during: usize,
    /// With none, a fault is still going on when the trace ends.
    pub after: usize,
    /// A second tracer runs beside the first, with `--detail auto`.
    pub with_auto: bool,
}

impl Pace {
    pub const QUICK: Self = Self { before: 5, during: 5, after: 0, with_auto: false };
    pub const MEASURED: Self = Self { before: 12, during: 8, after: 5, with_auto: false };
    pub const BRIEF_BESIDE_AUTO: Self = Self { before: 8, during: 3, after: 3, with_auto: true };
}

/// The right verdict on a fault.
pub struct Label {
    cause: &'static str,
    devices: Vec<String>,
    /// Any of these is right.
    culprits: Vec<Value>,
}

fn name_of(disk: &str) -> String {
    disk.trim_start_matches("/dev/").into()
}

impl Label {
    /// `devices` are the disks that suffer, apart by white space.
    pub fn new(cause: &'static str, devices: &str) -> Self {
        Self { cause, devices: devices.split_whitespace().map(name_of).collect(), culprits: Vec::new() }
    }

    pub fn blaming(mut self, kind: &str, name: &str) -> Self {
        self.culprits.push(json!({"kind": kind, "name": name_of(name)}));
        self
    }

    /// For the only path through a port, which may be named by itself, its controller or the port.
    pub fn blaming_path(self, path: &str, port: &str) -> Self {
        let controller = sh(format!("basename $(realpath /sys/block/{path}/device)"));
        self.blaming("path", path).blaming("path", &controller).blaming("port", port)
    }

    /// As `tracer-diagnosis/tests/diagnosis` reads it.
    pub fn lasting(self, start: Timestamp, end: Timestamp) -> Value {
        json!({
            "cause": self.cause, "devices": self.devices, "culprits": self.culprits,
            "start": start.to_string(), "end": end.to_string(),
        })
    }
}

pub struct Outcome {
    /// The disk under load.
    pub disk: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub report: Value,
    pub auto_report: Option<Value>,
    pub recording: Vec<u8>,
    /// From the other end, where the target is another host.
    pub target_recording: Option<Vec<u8>>,
    pub faults: Vec<Value>,
    /// What fio measured, for tests that check an incident's figures.
    pub witness: Value,
}

pub struct Trial {
    pub tracer: Tracer,
    auto: Option<Tracer>,
    pace: Pace,
    disk: String,
    start: Timestamp,
    /// The faults that are going on, and since when.
    active: Vec<(Label, Timestamp)>,
    faults: Vec<Value>,
}

impl Trial {
    /// Returns after the calm part.
    pub fn start(pace: Pace, disk: &str) -> Self {
        Self::start_on(Host::Local, pace, disk)
    }

    pub fn start_with(pace: Pace, disk: &str, arguments: &str) -> Self {
        Self::begin(Host::Local, pace, disk, arguments)
    }

    pub fn start_on(host: Host, pace: Pace, disk: &str) -> Self {
        Self::begin(host, pace, disk, "")
    }

    fn begin(host: Host, pace: Pace, disk: &str, arguments: &str) -> Self {
        // Together, since a start takes the guest's CPU, which would be in the baseline of the earlier one.
        let (tracer, auto) = std::thread::scope(|scope| {
            let auto = pace.with_auto.then(|| scope.spawn(|| Tracer::start_on(host, "--detail auto")));
            (Tracer::start_on(host, arguments), auto.map(|auto| auto.join().unwrap()))
        });
        let start = Timestamp::now();
        tracer.wait_for_intervals(pace.before);
        Self { tracer, auto, pace, disk: name_of(disk), start, active: Vec::new(), faults: Vec::new() }
    }

    /// Notes a fault that has just begun.
    pub fn began(&mut self, label: Label) {
        self.active.push((label, Timestamp::now()));
    }

    /// Notes a fault that is older than the trace.
    pub fn always(&mut self, label: Label) {
        self.active.push((label, self.start));
    }

    /// Until each of the tracers has logged this.
    pub fn wait_for_log(&mut self, text: &str) {
        for tracer in std::iter::once(&mut self.tracer).chain(&mut self.auto) {
            tracer.process.wait_for_log(text);
        }
    }

    pub fn wait(&self) {
        self.tracer.wait_for_intervals(self.pace.during);
    }

    /// Notes that all faults have just ended.
    pub fn ended(&mut self) {
        let end = Timestamp::now();
        self.faults.extend(self.active.drain(..).map(|(label, start)| label.lasting(start, end)));
    }

    /// Lets the faults last, and then mends them if the pace leaves time to see that.
    pub fn finish_by(mut self, mend: impl FnOnce()) -> Outcome {
        self.wait();
        if self.pace.after > 0 {
            mend();
            self.ended();
        }
        self.finish()
    }

    /// The whole of a fault that one script starts and another mends.
    pub fn inject(mut self, label: Label, script: &str, mend: &str) -> Outcome {
        sh(script);
        self.began(label);
        self.finish_by(|| drop(sh(mend)))
    }

    pub fn finish(mut self) -> Outcome {
        self.tracer.wait_for_intervals(self.pace.after);
        self.ended();
        let end = Timestamp::now();
        let report = self.tracer.stop();
        let auto_report = self.auto.as_mut().map(Tracer::stop);
        let recording = std::fs::read(self.tracer.recording()).unwrap();
        Outcome {
            disk: self.disk,
            start: self.start,
            end,
            report,
            auto_report,
            recording,
            target_recording: None,
            faults: self.faults,
            witness: Value::Null,
        }
    }
}
