//! `nvmelag trace` around a piece of a test.

use serde_json::Value;

use crate::{Background, Host, Scratch, Signal, items, wait_until};

pub struct Tracer {
    pub process: Background,
    folder: Scratch,
}

impl Tracer {
    /// Returns once the probes are attached.
    pub fn start(arguments: &str) -> Self {
        Self::start_on(Host::Local, arguments)
    }

    /// The test's own host can read the recording too.
    pub fn start_on(host: Host, arguments: &str) -> Self {
        let folder = host.scratch();
        let process =
            Background::start_on(host, format!("nvmelag trace --json -o {folder}/recording {arguments}"));
        process.wait_for_log("nvmelag: tracing");
        Self { process, folder }
    }

    pub fn recording(&self) -> String {
        format!("{}/recording", self.folder)
    }

    /// Waits until `count` more intervals have been recorded.
    pub fn wait_for_intervals(&self, count: usize) {
        let size = || std::fs::metadata(self.recording()).unwrap().len();
        for _ in 0..count {
            let before = size();
            wait_until("an interval", || size() > before);
        }
    }

    /// The report that Ctrl-C gives, which must also be what the recording gives.
    #[track_caller]
    pub fn stop(&mut self) -> Value {
        let live = self.process.stop(Signal::INT).exits(0).json();
        let replayed = self.process.host().run(format!("nvmelag report --json {}", self.recording()));
        let replayed = replayed.exits(0).json();
        // Key by key first, so that a failure names the part that differs.
        for (key, value) in live.as_object().unwrap() {
            assert_eq!(*value, replayed[key], "`{key}` differs between the trace and its recording");
        }
        assert_eq!(live, replayed);
        live
    }
}

/// Traces `work`, and gives the report with what `work` returned.
#[track_caller]
pub fn trace<T>(arguments: &str, work: impl FnOnce() -> T) -> (Value, T) {
    let mut tracer = Tracer::start(arguments);
    let result = work();
    (tracer.stop(), result)
}

/// The first device of a report that has this name, or is a path of this namespace.
#[track_caller]
pub fn device<'a>(report: &'a Value, name: &str) -> &'a Value {
    let name = name.trim_start_matches("/dev/");
    let devices = items(&report["devices"]);
    let found = devices.iter().find(|device| device["name"] == name || device["namespace"] == name);
    let Some(found) = found else {
        let names: Value = devices.iter().map(|device| device["name"].clone()).collect();
        panic!("no {name} among {names}: {report:#}")
    };
    found
}
