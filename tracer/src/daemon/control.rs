//! The Unix socket on which commands ask the daemon: a line of JSON each way, then any bytes.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use super::{Daemon, Done, archive, silences, status};
use crate::alert::{Delivery, Notice};
use crate::history::Question;
use crate::quarantine;
use nvmelag_core::guard::silence::Silence;
use nvmelag_core::model::{Event, EventKind, Priority, Role, Source};
use nvmelag_core::recording::Window;
use nvmelag_linux::clock;
use nvmelag_linux::threads::lock;
use nvmelag_linux::timed_task::TimedTask;

/// Longer than a NIC's firmware or a default hook may take.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// What a command asks the daemon.
#[derive(Serialize, Deserialize)]
pub enum ControlRequest {
    Status,
    /// The answer is a [`PastHeading`], and then a recording.
    Past(Question),
    /// Those that had not ended by then.
    Incidents(Timestamp),
    Silence(Silence),
    Unsilence(Option<String>),
    Accept(String),
    TestEvent(EventKind, Role),
    Quarantine(quarantine::Request),
    Release(Option<(String, Priority)>),
}

/// The length of a recording and, if it was put together from several runs, its window.
pub type PastHeading = (u64, Option<Window>);

pub fn socket_path(runtime_dir: &Path) -> PathBuf {
    runtime_dir.join("control.sock")
}

/// The thread that listens.
pub struct Server {
    pub socket: Socket,
    /// Hangs up once it listens, or has failed to.
    pub listening: Receiver<()>,
}

/// The socket's file, once this daemon has made it.
#[derive(Clone, Default)]
pub struct Socket(Arc<OnceLock<PathBuf>>);

impl Socket {
    pub fn remove(self, timeout: Duration) {
        if let Some(path) = self.0.get().cloned() {
            TimedTask::default().run(timeout, || fs::remove_file(path));
        }
    }
}

fn bind(runtime_dir: &Path) -> Result<UnixListener> {
    let path = socket_path(runtime_dir);
    DirBuilder::new().recursive(true).mode(0o700).create(runtime_dir)?;
    ensure!(UnixStream::connect(&path).is_err(), "another daemon listens there");
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

fn cannot_listen(runtime_dir: &Path) -> String {
    format!("`status` and the like will not work: cannot listen on {}", socket_path(runtime_dir).display())
}

/// What to say while [`Server::listening`] is late.
pub fn stalled(runtime_dir: &Path) -> String {
    format!("{}: its disk does not answer", cannot_listen(runtime_dir))
}

impl Server {
    /// Never waits for `runtime_dir`.
    pub(super) fn start(daemon: &Arc<Daemon>) -> Self {
        let (binding, listening) = mpsc::channel();
        let socket = Socket::default();
        let made = socket.clone();
        daemon.spawn("control", move |daemon| {
            let runtime_dir = daemon.config.get().runtime_dir.clone();
            let listener = bind(&runtime_dir).with_context(|| cannot_listen(&runtime_dir));
            daemon.health.set(Source::Control, listener.as_ref().err().map(|error| format!("{error:#}")));
            let Ok(listener) = listener else { return };
            let _ = made.0.set(socket_path(&runtime_dir));
            drop(binding);
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => _ = daemon.spawn("answer", move |daemon| _ = answer(daemon, &stream)),
                    // Out of descriptors, most likely.
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        });
        Self { socket, listening }
    }
}

fn reply<T: Serialize>(mut stream: &UnixStream, answer: &Result<T, String>) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(answer)? + "\n").as_bytes())?)
}

/// Has an answer for each receiver that should have got the test, whether or not it did.
fn test_event(daemon: &Daemon, kind: EventKind, role: Role) -> Vec<Delivery> {
    let began = Instant::now();
    let (reply_to, reports) = mpsc::channel();
    let mut notice = Notice::new(Event::example(kind, role, clock::now().time), &daemon.config.get());
    notice.reply_to = Some(reply_to);
    let mut unanswered = daemon.bus.emit_test(&notice);
    drop(notice);
    let mut deliveries = Vec::new();
    while let Ok(delivery) = reports.recv_timeout(TIMEOUT.saturating_sub(began.elapsed())) {
        unanswered.retain(|other| other.receiver != delivery.receiver);
        deliveries.push(delivery);
    }
    deliveries.extend(unanswered);
    deliveries
}

/// The observing thread does it at the end of its interval.
fn accept(daemon: &Daemon, word: &str) -> Result<Done<BTreeSet<String>>, String> {
    if let Some(problem) = daemon.observations.problem() {
        return Err(problem);
    }
    let ((reply_to, answer), selector) = (mpsc::channel(), silences::resolve(word));
    lock(&daemon.observations.acceptances).push((selector, reply_to));
    let done =
        answer.recv_timeout(TIMEOUT).map_err(|_| "the tracer has not answered yet: see `nvmelag status`")?;
    if done.subjects.is_empty() {
        return Err(format!(
            "{word:?} selects no traced disk and no subsystem that is in use: `nvmelag status` lists them"
        ));
    }
    Ok(done)
}

fn answer(daemon: &Daemon, mut stream: &UnixStream) -> Result<()> {
    // The socket's mode says the same, but is set a moment after it is made.
    let peer = rustix::net::sockopt::socket_peercred(stream)?.uid;
    ensure!(peer.is_root() || peer == rustix::process::geteuid());
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let mut line = String::new();
    BufReader::new(stream).take(4096).read_line(&mut line)?;
    let Ok(question) = serde_json::from_str(&line) else {
        return reply::<()>(
            stream,
            &Err("the daemon does not know this request: is it another version?".into()),
        );
    };
    // This fails if the asker gave up while the daemon was stopped. Its order may be hours old by now. But `release`
    // has then restored the NIC itself, and without its order the daemon would take that for lldpad's work.
    if !matches!(question, ControlRequest::Release(_)) {
        rustix::net::send(stream, &[], SendFlags::NOSIGNAL)?;
    }
    let quarantines = &daemon.guard.quarantines;
    let late = || "the NIC has not answered yet: see `nvmelag status`".to_owned();
    match question {
        ControlRequest::Status => reply(stream, &Ok(status::of(daemon))),
        ControlRequest::Past(question) => {
            let past = archive::past(daemon, question);
            reply::<PastHeading>(stream, &Ok((past.bytes(), past.window)))?;
            Ok(past.write_to(&mut stream)?)
        }
        ControlRequest::Incidents(since) => reply(stream, &Ok(archive::incidents(daemon, since))),
        ControlRequest::Silence(silence) => reply(stream, &silences::add(daemon, silence)),
        ControlRequest::Unsilence(word) => reply(stream, &silences::remove(daemon, word.as_deref())),
        ControlRequest::Accept(word) => reply(stream, &accept(daemon, &word)),
        ControlRequest::TestEvent(kind, role) => reply(stream, &Ok(test_event(daemon, kind, role))),
        ControlRequest::Quarantine(request) => {
            reply(stream, &quarantines.apply(request, TIMEOUT).ok_or_else(late))
        }
        ControlRequest::Release(only) => reply(stream, &quarantines.release(only, TIMEOUT).ok_or_else(late)),
    }
}
