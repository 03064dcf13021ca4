//! Running shell commands. In a guest, they can use the lab's fixtures.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::{Host, ROOT, wait_for};

/// A shell that stops at the script's first error.
pub fn bash(script: &str) -> Command {
    let in_guest = std::env::var_os("GUEST_MODULES").is_some();
    let fixtures = if in_guest { format!(". {ROOT}/tests/lab/fixtures.sh\n") } else { String::new() };
    let mut command = Command::new("bash");
    command.arg("-ec").arg(fixtures + script).stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    #[allow(clippy::return_self_not_must_use, reason = "it is often called only for its assertion")]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts exit status 2, and a last line that names the cause.
    #[track_caller]
    pub fn refuses(self, cause: &str) {
        let output = self.exits(2);
        let error = output.stderr.lines().last().unwrap_or_default();
        assert!(error.starts_with("nvmelag: error: ") && error.contains(cause), "{output:#?}");
    }
}

pub fn run(script: impl AsRef<str>) -> Output {
    Host::Local.run(script)
}

/// The output of a script that must succeed.
#[track_caller]
pub fn sh(script: impl AsRef<str>) -> String {
    Host::Local.sh(script)
}

type Lines = Arc<Mutex<Vec<String>>>;

fn collect(stream: impl Read + Send + 'static) -> (Lines, JoinHandle<()>) {
    let lines = Lines::default();
    let own = lines.clone();
    (
        lines,
        std::thread::spawn(move || {
            BufReader::new(stream)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| own.lock().unwrap().push(line));
        }),
    )
}

/// One command in a process group of its own, which is killed when this is dropped.
pub struct Background {
    /// On another host, this is the `remote` that stands for the command.
    child: Child,
    host: Host,
    /// The command's own process id, on its host.
    id: u32,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
}

impl Background {
    pub fn start(command: impl AsRef<str>) -> Self {
        Self::spawn(Host::Local, &format!("exec {}", command.as_ref()))
    }

    pub fn start_on(host: Host, command: impl AsRef<str>) -> Self {
        if host == Host::Local {
            return Self::start(command);
        }
        let mut process = Self::spawn(host, &format!("echo $$; exec {}", command.as_ref()));
        wait_for("a process id", || process.stdout().pop());
        process.id = process.stdout.lock().unwrap().remove(0).parse().unwrap();
        process
    }

    fn spawn(host: Host, script: &str) -> Self {
        let mut command = host.command(script);
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stdout_reader) = collect(child.stdout.take().unwrap());
        let (stderr, stderr_reader) = collect(child.stderr.take().unwrap());
        Self { id: child.id(), child, host, stdout, stderr, readers: vec![stdout_reader, stderr_reader] }
    }

    pub fn host(&self) -> Host {
        self.host
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// The first line on stderr that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(text, || {
            let has_ended = self.readers.iter().all(JoinHandle::is_finished);
            let found = self.stderr().lines().find(|line| line.contains(text)).map(String::from);
            assert!(found.is_some() || !has_ended, "the process ended without logging {text}");
            found
        })
    }

    /// Whether the kernel has this nvmelag, on the test's own host, attached where requests are issued.
    pub fn has_stage_probes(&self) -> bool {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", self.id)).unwrap().flatten();
        let mut infos = descriptors.filter_map(|entry| std::fs::read_to_string(entry.path()).ok());
        infos.any(|info| info.contains("block_rq_issue"))
    }

    pub fn signal(&self, signal: Signal) {
        if self.host == Host::Local {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        } else {
            self.host.sh(format!("kill -{} {}", signal.as_raw(), self.id));
        }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let code = wait_for("a process to end", || self.status()).code();
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Output { code, stdout: self.stdout().join("\n"), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let stdout = self.stdout();
            println!(
                "--- process {}\n{}\n{}",
                self.id(),
                stdout[stdout.len().saturating_sub(30)..].join("\n"),
                self.stderr()
            );
        }
        if self.status().is_none() {
            if self.host == Host::Local {
                let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            } else {
                self.host.run(format!("kill -KILL -- -{}", self.id));
            }
            // A process that waits for a stalled disk dies only after the lab's teardown.
            if !std::thread::panicking() {
                let _ = self.child.wait();
            }
        }
    }
}
