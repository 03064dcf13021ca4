//! Prints events from a thread of its own, so that a reader that stops cannot stop the daemon.

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use nvmelag_core::model::EventKind;
use nvmelag_linux::threads;

use super::delivery_stats::DROPPED;
use super::{Delivery, Losses, Notice, Queue};

const CAPACITY: usize = 1024;
/// How long events wait for `ready` to be the first line. A start that hangs must not hide a storm.
const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// The daemon's JSON lines.
pub struct Printer {
    queue: Arc<Queue<Notice>>,
    /// Dropped to let the printing begin.
    hold: Option<Sender<()>>,
    /// Hangs up when the thread has ended.
    done: Option<Receiver<()>>,
}

impl Printer {
    pub fn start(mut out: impl Write + Send + 'static) -> Self {
        let queue = Arc::new(Queue::<Notice>::new(CAPACITY));
        let (hold, held) = mpsc::channel();
        let (alive, done) = mpsc::channel();
        let waiting = queue.clone();
        threads::spawn("stdout", move || {
            let _ = held.recv_timeout(READY_TIMEOUT);
            while let Some(notice) = waiting.next() {
                if out.write_all((notice.to_json() + "\n").as_bytes()).is_err() {
                    waiting.count_lost(&notice.event);
                }
            }
            drop(alive);
        });
        Self { queue, hold: Some(hold), done: Some(done) }
    }

    /// Never blocks. A test's sender hears of it only if it is dropped at once.
    pub fn send(&mut self, notice: &Notice) {
        let mut line = notice.clone();
        line.reply_to = None;
        let dropped = self.queue.push(line);
        if dropped.iter().any(|dropped| dropped.event == notice.event) {
            let error = Some(DROPPED.into());
            notice.report(Delivery { receiver: "stdout".into(), target: "JSON lines".into(), error });
        }
        if notice.event.kind() == EventKind::Ready {
            self.hold = None;
        }
    }

    pub fn losses(&self) -> Losses {
        self.queue.losses()
    }

    /// Lets the thread print what waits and end, and gives something that hangs up when it has.
    pub fn close(&mut self) -> Option<Receiver<()>> {
        self.hold = None;
        self.queue.close();
        self.done.take()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use nvmelag_core::testing::storm;

    use super::*;
    use crate::config::Config;

    #[test]
    fn a_reader_that_stops_loses_victims_and_not_the_source() {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut printer = Printer::start(writer);
        let config = Config::default();
        for number in 0..3000 {
            printer.send(&Notice::new(storm("eth0", "3-rx").identified(&number.to_string()), &config));
        }
        printer.send(&Notice::new(storm("eth0", "3-tx"), &config));
        printer.close();
        let lines: Vec<String> = BufReader::new(reader).lines().map(Result::unwrap).collect();
        assert!(lines.iter().any(|line| line.contains("\"role\":\"source\"")));
        assert!(printer.losses().count > 0);
        assert_eq!(lines.len() as u64 + printer.losses().count, 3001);
    }
}
