//! Fetches another host's flight recorder through `remote.command`, with no shell in between.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use wait_timeout::ChildExt;

use nvmelag_core::model::Nanos;
use nvmelag_core::recording::When;
use nvmelag_core::text;
use nvmelag_linux::timed_task::TimedTask;

const PLACEHOLDER: &str = "{host}";
const SNAPSHOT: [&str; 4] = ["nvmelag", "snapshot", "-o", "-"];
/// The most that one host may send: eight times what its recorder holds by default.
const MAX_MIB: u64 = 512;
/// So much of the end of a command's stderr is kept, to say why it failed.
const STDERR_BYTES: usize = 400;
/// A shared ssh connection keeps stderr open for good, so its end is not waited for any longer.
const STDERR_DELAY: Duration = Duration::from_millis(200);

/// The command that prints one host's recording.
pub struct Request {
    words: Vec<String>,
}

impl Request {
    /// Fails if the name could be taken for anything but a name.
    pub fn new(command: &[String], host: &str) -> Result<Self> {
        ensure!(
            command.iter().skip(1).any(|word| word.contains(PLACEHOLDER)),
            "remote.command must be a program and its arguments, with {PLACEHOLDER} among them"
        );
        ensure!(
            !host.is_empty() && !host.starts_with('-') && !host.contains(char::is_control),
            "{host:?} is not a host name: it is empty, begins with a hyphen or has a control character"
        );
        // A longer word may be a script, as after `sh -c`.
        let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@%".contains(c));
        if let Some(word) = command.iter().find(|word| word.contains(PLACEHOLDER) && *word != PLACEHOLDER) {
            ensure!(
                is_plain,
                "{host:?} cannot go into {word:?} of remote.command: use only letters, digits and . _ - : @ %"
            );
        }
        let words = command.iter().map(|word| word.replace(PLACEHOLDER, host));
        Ok(Self { words: words.chain(SNAPSHOT.map(String::from)).collect() })
    }

    /// The same, for the time from `since` on.
    pub fn reaching_back(&self, since: When, until: Option<When>) -> Self {
        let window =
            [format!("--since={since}")].into_iter().chain(until.map(|until| format!("--until={until}")));
        Self { words: self.words.iter().cloned().chain(window).collect() }
    }

    /// The recording, in a temporary file.
    pub fn fetch(&self, timeout: Nanos) -> Result<File> {
        let program = &self.words[0];
        let mut command = Command::new(program);
        command.args(&self.words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // On a terminal, ssh must stay in the foreground to ask for a password and to get Ctrl-C.
        let has_own_group = File::open("/dev/tty").is_err();
        if has_own_group {
            command.process_group(0);
        }
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let answer = receive(&mut child, program, timeout);
        if matches!(child.try_wait(), Ok(None)) {
            if has_own_group {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            }
            let _ = child.kill();
            let _ = child.wait_timeout(STDERR_DELAY);
        }
        answer
    }
}

fn save(stdout: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    let length =
        io::copy(&mut stdout.take((MAX_MIB << 20) + 1), &mut file).context("cannot save its answer")?;
    ensure!(length <= MAX_MIB << 20, "its answer is larger than {MAX_MIB} MiB");
    file.rewind()?;
    Ok(file)
}

/// The end of what a pipe gives, on one line.
fn last_output(mut pipe: impl Read) -> String {
    let mut kept = Vec::new();
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        kept.extend_from_slice(&buffer[..length]);
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
    }
    text::join(String::from_utf8_lossy(&kept).split_whitespace(), " ")
}

/// The pipes are read by threads that nobody waits for, since what the command has started may outlive it.
fn receive(child: &mut Child, program: &str, timeout: Nanos) -> Result<File> {
    let began = Instant::now();
    let left = || Duration::from(timeout).saturating_sub(began.elapsed());
    let silence = || anyhow!("it did not answer within {timeout} (--timeout)");
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("its output is not piped")?;
    let answer = TimedTask::start(move || save(stdout));
    let error_text = TimedTask::start(move || last_output(stderr));

    let file = answer.recv_timeout(left()).map_err(|_| silence())??;
    let status = child.wait_timeout(left())?.ok_or_else(silence)?;
    if !status.success() {
        let said = error_text.recv_timeout(STDERR_DELAY).unwrap_or_default();
        let colon = if said.is_empty() { "" } else { ": " };
        bail!("it did not answer, as {program} failed ({status}){colon}{said}");
    }
    ensure!(file.metadata()?.len() > 0, "it did not answer: {program} printed nothing");
    Ok(file)
}
