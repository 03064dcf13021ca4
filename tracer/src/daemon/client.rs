//! The commands' end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use super::control::{ControlRequest, PastHeading, TIMEOUT, socket_path};
use crate::history::Question;
use nvmelag_core::recording::Window;

/// A connection to the daemon, good for one question.
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// `None` if no daemon is running.
    pub fn find(runtime_dir: &Path) -> Result<Option<Self>> {
        let path = socket_path(runtime_dir);
        match UnixStream::connect(&path) {
            Ok(stream) => Ok(Some(Self(BufReader::new(stream)))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(anyhow!("only root may ask the daemon at {}", path.display()))
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot reach the daemon at {}", path.display()))
            }
        }
    }

    pub fn connect(runtime_dir: &Path) -> Result<Self> {
        let absent = || {
            format!(
                "no daemon listens at {}: start `nvmelag daemon`, or give its --config",
                socket_path(runtime_dir).display()
            )
        };
        Self::find(runtime_dir)?.with_context(absent)
    }

    /// Waits for longer than any answer should take.
    pub fn ask<T: DeserializeOwned>(&mut self, question: &ControlRequest) -> Result<T> {
        let answer = self.ask_within(question, TIMEOUT + Duration::from_secs(5))?;
        answer.context("the daemon does not answer")
    }

    /// `None` if no answer has come after `timeout`, as from a daemon that is stopped or frozen. Drop
    /// the client then: the daemon passes over a question whose asker has gone.
    pub fn ask_within<T: DeserializeOwned>(
        &mut self,
        question: &ControlRequest,
        timeout: Duration,
    ) -> Result<Option<T>> {
        let stream = self.0.get_mut();
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all((serde_json::to_string(question)? + "\n").as_bytes())?;
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(0) => bail!("the daemon closed the connection without an answer"),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error).context("the daemon does not answer"),
        }
        let answer: Result<T, String> = serde_json::from_str(&line)
            .context("the daemon's answer cannot be read: is it another version?")?;
        answer.map(Some).map_err(|problem| anyhow!(problem))
    }

    /// A recording of what the daemon has seen, with its window if that was put together from several runs.
    pub fn past(mut self, question: Question) -> Result<(Vec<u8>, Option<Window>)> {
        let (length, window): PastHeading = self.ask(&ControlRequest::Past(question))?;
        let mut bytes = Vec::new();
        ensure!(
            io::copy(&mut self.0, &mut bytes)? == length,
            "the daemon closed the connection in the middle of its recording"
        );
        Ok((bytes, window))
    }
}
