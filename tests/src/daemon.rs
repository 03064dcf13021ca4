//! A daemon with directories and a port of its own.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Background, Host, Output, Scratch, Signal, wait_for, wait_until};

pub struct Daemon {
    pub process: Background,
    pub folder: Scratch,
    pub listen: String,
    /// The events that [`Self::next`] has given out.
    taken: Vec<usize>,
}

/// What a daemon holds. Unlike its resident memory, which grows whenever the kernel fills the holes
/// in its heap with huge pages, these change only when the daemon takes or lets go of something.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub descriptors: usize,
    pub threads: usize,
    pub mapped_bpf_bytes: u64,
}

impl Held {
    pub fn is_within(self, limit: Self) -> bool {
        self.descriptors <= limit.descriptors
            && self.threads <= limit.threads
            && self.mapped_bpf_bytes <= limit.mapped_bpf_bytes
    }
}

fn write_config(host: Host, folder: &Scratch, config: &str) {
    // The folder that guests share cannot hold a socket.
    let runtime_dir = if host == Host::Local { format!("{folder}/run") } else { format!("/tmp{folder}") };
    let listen = if config.starts_with("listen") { "" } else { "listen = '127.0.0.1:0'" };
    let own = format!("{listen}\nstate_dir = '{folder}/state'\nruntime_dir = '{runtime_dir}'");
    folder.write("config.toml", format!("{own}\n{config}"));
}

/// The value of the first series that begins with `series`.
pub fn metric(page: &str, series: &str) -> Option<f64> {
    page.lines().find(|line| line.starts_with(series))?.rsplit(' ').next()?.parse().ok()
}

impl Daemon {
    /// Returns once it is ready.
    pub fn start(config: &str) -> Self {
        Self::start_in(Scratch::default(), "nvmelag", config)
    }

    /// `program` may be nvmelag behind a wrapper.
    pub fn start_in(folder: Scratch, program: &str, config: &str) -> Self {
        Self::launch(Host::Local, folder, program, config)
    }

    pub fn start_on(host: Host, config: &str) -> Self {
        Self::launch(host, host.scratch(), "nvmelag", config)
    }

    fn launch(host: Host, folder: Scratch, program: &str, config: &str) -> Self {
        write_config(host, &folder, config);
        let process = Background::start_on(host, format!("{program} daemon --config {folder}/config.toml"));
        let mut daemon = Self { process, folder, listen: String::new(), taken: Vec::new() };
        daemon.listen = daemon.next("ready")["listen"].as_str().unwrap().into();
        daemon
    }

    /// Starts another on the same directories, once this one has ended.
    #[must_use]
    pub fn restart(mut self, config: &str) -> Self {
        self.process.wait();
        Self::launch(self.process.host(), self.folder, "nvmelag", config)
    }

    /// Returns once the daemon has accepted or refused the new configuration.
    pub fn reload(&self, config: &str) {
        let answers = || self.process.stderr().matches("configuration").count();
        let before = answers();
        write_config(self.process.host(), &self.folder, config);
        self.process.signal(Signal::HUP);
        wait_until("the reload", || answers() > before);
    }

    pub fn events(&self) -> Vec<Value> {
        self.process.stdout().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn count(&self, kind: &str) -> usize {
        self.count_where(kind, |_| true)
    }

    pub fn count_where(&self, kind: &str, fits: impl Fn(&Value) -> bool) -> usize {
        self.events().iter().filter(|event| event["event"] == kind && fits(event)).count()
    }

    /// Waits for an event of this kind that has not been given out yet.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        self.next_where(kind, |_| true)
    }

    /// As [`Self::next`], about one disk. On a busy machine, any other can be slow or stall too.
    #[track_caller]
    pub fn next_of(&mut self, kind: &str, disk: &str) -> Value {
        self.next_where(kind, |event| event["device"] == disk.trim_start_matches("/dev/"))
    }

    /// Waits for the event of this kind that ends what `start` began.
    #[track_caller]
    pub fn end_of(&mut self, kind: &str, start: &Value) -> Value {
        self.next_where(kind, |event| event["id"] == start["id"])
    }

    #[track_caller]
    fn next_where(&mut self, kind: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let (index, event) = wait_for(kind, || {
            let has_ended = self.process.status().is_some().then(|| self.process.wait());
            let found =
                self.events().into_iter().enumerate().find(|(index, event)| {
                    event["event"] == kind && fits(event) && !self.taken.contains(index)
                });
            assert!(found.is_some() || has_ended.is_none(), "the daemon ended without {kind}");
            found
        });
        self.taken.push(index);
        event
    }

    /// Another nvmelag command, with this daemon's configuration.
    pub fn ask(&self, arguments: &str) -> Output {
        self.process.host().run(format!("nvmelag --config {}/config.toml {arguments}", self.folder))
    }

    /// The whole response to a request such as `GET /healthz`.
    pub fn http(&self, request: &str) -> String {
        let request = format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n");
        if self.process.host() != Host::Local {
            let socket = format!("/dev/tcp/{}", self.listen.replace(':', "/"));
            let request = request.replace('\'', "'\\''");
            // The dot keeps the response's last line ends from being trimmed.
            let script = format!("exec 3<>{socket}; printf %s '{request}' >&3; cat <&3; echo .");
            return self.process.host().sh(script).strip_suffix('.').unwrap().to_owned();
        }
        let mut stream = TcpStream::connect(&self.listen).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn metrics(&self) -> String {
        self.http("GET /metrics").split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Waits until a series exists and its value fits, and gives the value.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, fits: impl Fn(f64) -> bool) -> f64 {
        wait_for(series, || metric(&self.metrics(), series).filter(|&value| fits(value)))
    }

    /// Of a daemon on the test's own host.
    pub fn held(&self) -> Held {
        let folder = format!("/proc/{}", self.process.id());
        let entries = |name| std::fs::read_dir(format!("{folder}/{name}")).unwrap();
        let address = |hex| u64::from_str_radix(hex, 16).unwrap();
        let maps = std::fs::read_to_string(format!("{folder}/maps")).unwrap();
        let mut mapped_bpf_bytes = 0;
        for line in maps.lines().filter(|line| line.ends_with("bpf-map")) {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            mapped_bpf_bytes += address(end) - address(start);
        }
        // The history opens its one file when the first minute ends.
        let is_history = |file: &std::path::PathBuf| file.to_string_lossy().contains("/history/");
        let files = entries("fd").filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
        let (history, others): (Vec<_>, Vec<_>) = files.partition(is_history);
        let descriptors = others.len() + history.len().saturating_sub(1);
        Held { descriptors, threads: entries("task").count(), mapped_bpf_bytes }
    }
}
