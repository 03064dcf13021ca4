//! Work that may hang on a disk or a device. It runs on another thread, so that its caller can stop waiting.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::threads;

/// What a worker reads later than this is used in a later interval.
pub const WORKER_TIMEOUT: Duration = Duration::from_millis(150);

/// Runs one job at a time, each on a thread of its own. So a disk that never answers costs one thread.
#[derive(Default)]
pub struct TimedTask {
    /// The thread of a job that did not end in time.
    overdue: Mutex<Option<JoinHandle<()>>>,
}

impl TimedTask {
    /// The name of its threads.
    pub const THREAD: &str = "timed-task";

    fn spawn<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> (JoinHandle<()>, Receiver<T>) {
        let (sender, result) = mpsc::channel();
        (threads::spawn(Self::THREAD, move || _ = sender.send(job())), result)
    }

    /// Starts a single job, for a caller that waits for it later or more than once.
    pub fn start<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
        Self::spawn(job).1
    }

    /// `None` if `job` takes longer than `timeout`, in which case it goes on unobserved. While it does,
    /// later jobs are not started, and give `None` at once.
    pub fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let mut overdue = threads::lock(&self.overdue);
        if overdue.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return None;
        }
        let (thread, result) = Self::spawn(job);
        let result = result.recv_timeout(timeout);
        *overdue = matches!(result, Err(RecvTimeoutError::Timeout)).then_some(thread);
        result.ok()
    }

    /// Whether a job that took too long is still running.
    pub fn is_overdue(&self) -> bool {
        threads::lock(&self.overdue).as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

/// The same for a job that repeats and has state. It keeps one thread, and a late answer can still be had.
pub struct TimedWorker<Q, T> {
    requests: Sender<Q>,
    answers: Receiver<T>,
    asked: Option<Instant>,
}

impl<Q: Clone + Send + 'static, T: Send + 'static> TimedWorker<Q, T> {
    pub fn start(name: &str, mut work: impl FnMut(&Q) -> T + Send + 'static) -> Self {
        let (requests, incoming) = mpsc::channel();
        let (outgoing, answers) = mpsc::channel();
        threads::spawn(name, move || {
            for request in incoming {
                if outgoing.send(work(&request)).is_err() {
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

    /// Waits for what is left of [`WORKER_TIMEOUT`] since the request.
    pub fn answer(&mut self) -> Option<T> {
        self.answer_within(WORKER_TIMEOUT)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_hangs_keeps_others_from_starting_until_it_ends() {
        let task = TimedTask::default();
        let (release, gate) = mpsc::channel::<()>();
        assert_eq!(task.run(Duration::ZERO, move || gate.recv()), None);
        assert_eq!(task.run(Duration::MAX, || 1), None);
        drop(release);
        while task.run(Duration::MAX, || 2) != Some(2) {
            std::thread::yield_now();
        }
    }
}
