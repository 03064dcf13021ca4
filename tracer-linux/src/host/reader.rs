//! A read that may wait for a sick device, on a thread of its own.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use crate::threads;

/// A reader that takes longer is heard in a later interval.
pub const TIMEOUT: Duration = Duration::from_millis(150);

/// A thread that answers one request at a time.
pub struct Reader<Q, T> {
    requests: Sender<Q>,
    answers: Receiver<T>,
    asked: Option<Instant>,
}

impl<Q: Clone + Send + 'static, T: Send + 'static> Reader<Q, T> {
    pub fn start(name: &str, mut read: impl FnMut(&Q) -> T + Send + 'static) -> Self {
        let (requests, incoming) = mpsc::channel();
        let (outgoing, answers) = mpsc::channel();
        threads::spawn(name, move || {
            for request in incoming {
                if outgoing.send(read(&request)).is_err() {
                    break;
                }
            }
        });
        Self { requests, answers, asked: None }
    }

    /// Does nothing while an earlier request is unanswered.
    pub fn ask(&mut self, request: &Q) {
        if self.asked.is_none() && self.requests.send(request.clone()).is_ok() {
            self.asked = Some(Instant::now());
        }
    }

    /// Waits for what is left of [`TIMEOUT`] since the request.
    pub fn answer(&mut self) -> Option<T> {
        self.answer_within(TIMEOUT)
    }

    /// Waits for what is left of `limit` since the request.
    pub fn answer_within(&mut self, limit: Duration) -> Option<T> {
        let answer = self.answers.recv_timeout(limit.saturating_sub(self.asked?.elapsed())).ok()?;
        self.asked = None;
        Some(answer)
    }

    /// Whether it would take a request.
    pub fn is_free(&self) -> bool {
        self.asked.is_none()
    }

    pub fn is_stuck(&self, limit: Duration) -> bool {
        self.asked.is_some_and(|asked| asked.elapsed() > limit)
    }
}
