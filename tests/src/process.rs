//! Running shell commands. In a guest, they can use the lab's fixtures.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::{ROOT, wait_for};

fn bash(script: &str) -> Command {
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
    let output = bash(script.as_ref()).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// The output of a script that must succeed.
#[track_caller]
pub fn sh(script: impl AsRef<str>) -> String {
    let output = run(&script);
    assert_eq!(output.code, Some(0), "{}\n{}\n{}", script.as_ref(), output.stdout, output.stderr);
    output.stdout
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
    child: Child,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
}

impl Background {
    pub fn start(command: impl AsRef<str>) -> Self {
        let mut command = bash(&format!("exec {}", command.as_ref()));
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let ((stdout, first), (stderr, second)) =
            (collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap()));
        Self { child, stdout, stderr, readers: vec![first, second] }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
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
        wait_for(text, || self.stderr().lines().find(|line| line.contains(text)).map(String::from))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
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
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // A process that waits for a stalled disk dies only after the lab's teardown.
            if !std::thread::panicking() {
                let _ = self.child.wait();
            }
        }
    }
}
