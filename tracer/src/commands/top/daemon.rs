//! Asks the daemon for its incidents on a thread of its own, so that one that hangs cannot freeze the screen.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::daemon::{Client, ControlRequest};
use crate::view::top::DaemonNews;
use nvmelag_core::status::Status;
use nvmelag_linux::threads;

const ASK_EVERY: Duration = Duration::from_secs(2);
/// An answer that is older than this no longer says what is ongoing.
const STALE: Duration = Duration::from_secs(6);

/// The daemon's latest answer. Its thread ends soon after this is dropped.
pub struct DaemonFeed {
    answers: Receiver<DaemonNews>,
    latest: DaemonNews,
    heard: Instant,
}

fn ask(runtime_dir: &Path) -> Result<DaemonNews> {
    let Some(mut client) = Client::find(runtime_dir)? else { return Ok(DaemonNews::Absent) };
    let status: Status = client.ask(&ControlRequest::Status)?;
    Ok(DaemonNews::Incidents(status.incidents))
}

impl DaemonFeed {
    pub fn start(runtime_dir: PathBuf) -> Self {
        let (sender, answers) = mpsc::channel();
        threads::spawn("ask-daemon", move || {
            loop {
                let news =
                    ask(&runtime_dir).unwrap_or_else(|error| DaemonNews::Unreachable(error.to_string()));
                if sender.send(news).is_err() {
                    return;
                }
                std::thread::sleep(ASK_EVERY);
            }
        });
        Self {
            answers,
            latest: DaemonNews::Unreachable("it has not answered yet".into()),
            heard: Instant::now(),
        }
    }

    /// Never waits.
    pub fn latest(&mut self) -> DaemonNews {
        if let Some(news) = self.answers.try_iter().last() {
            self.latest = news;
            self.heard = Instant::now();
        }
        if self.heard.elapsed() > STALE {
            return DaemonNews::Unreachable("it does not answer".into());
        }
        self.latest.clone()
    }
}
