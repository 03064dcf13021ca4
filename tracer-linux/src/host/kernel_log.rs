//! Timeouts, resets and lost interrupts, from the kernel's log: the NVMe driver has no counter or tracepoint
//! for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use nvmelag_core::model::{Counter, Tally};

/// A flood of other messages is worked off over several looks.
const MOST_RECORDS_AT_ONCE: usize = 2000;
/// The kernel refuses a buffer that the next record does not fit in.
const LONGEST_RECORD: usize = 8192;
/// A record begins with its facility times this, plus its level. The kernel's own facility is 0.
const LEVELS: u32 = 8;
/// How much of the log's end the system call copies.
const TAIL_BYTES: usize = 64 << 10;
/// The system call goes through the whole log, so while I/O is well it is made only at every tenth look.
const LOOKS_PER_TAIL: u32 = 10;

/// How a fabric's driver says that it gives a connection up, whatever the reason.
const RECOVERIES: [&str; 3] = ["starting error recovery", "transport association", "resetting controller"];

/// The controller and the message of a record of `/dev/kmsg`, or of a line that begins like `<4>[ 11.44] `.
fn nvme_message(record: &str) -> Option<(&str, &str)> {
    let line = record.lines().next()?;
    let (priority, mut message) = match line.strip_prefix('<') {
        Some(rest) => rest.split_once('>')?,
        None => (line.split_once(',')?.0, line.split_once(';')?.1),
    };
    while let Some(stamped) = message.strip_prefix('[') {
        message = stamped.split_once(']')?.1.trim_start();
    }
    message
        .strip_prefix("nvme ")
        .filter(|_| priority.parse().is_ok_and(|own: u32| own < LEVELS))?
        .split_once(": ")
}

/// The queue of the command that timed out, in any transport's words, and what the driver did about it.
fn timeout(message: &str) -> Option<(&str, &str)> {
    if let Some((before, _)) = message.split_once(": timeout request") {
        return Some((before.strip_prefix("queue ")?, ""));
    }
    if let Some((before, _)) = message.split_once("}: io timeout:") {
        return Some((before.rsplit_once('.')?.1, ""));
    }
    message.rsplit_once("QID ")?.1.split_once(" timeout")
}

/// The controllers whose last message was of a timeout.
#[derive(Default)]
struct Parser(BTreeSet<String>);

impl Parser {
    fn counter(&mut self, controller: &str, message: &str) -> Option<Counter> {
        let follows_timeout = self.0.remove(controller);
        match timeout(message) {
            // The admin queue holds up no I/O.
            Some((queue, ", completion polled")) => (queue != "0").then_some(Counter::LostInterrupts),
            Some((_, ", reset controller")) => Some(Counter::TimeoutResets),
            Some((queue, action)) => {
                if action.is_empty() {
                    self.0.insert(controller.to_owned());
                }
                Some(if queue == "0" { Counter::AdminTimeouts } else { Counter::IoTimeouts })
            }
            // The PCIe driver looks at the controller's status only when a command has timed out.
            None if message.starts_with("controller is down; will reset") => Some(Counter::TimeoutResets),
            None => (follows_timeout && RECOVERIES.iter().any(|words| message.contains(words)))
                .then_some(Counter::TimeoutResets),
        }
    }
}

/// The end of the log. A container may not open `/dev/kmsg`, but with `CAP_SYSLOG` it may do this.
fn tail() -> Option<String> {
    const READ_ALL: libc::c_int = 3;
    let mut bytes = vec![0_u8; TAIL_BYTES];
    // SAFETY: the kernel writes at most that many bytes.
    let length = unsafe { libc::klogctl(READ_ALL, bytes.as_mut_ptr().cast(), TAIL_BYTES.try_into().ok()?) };
    Some(String::from_utf8_lossy(&bytes[..usize::try_from(length).ok()?]).into_owned())
}

fn open_device() -> Option<File> {
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    // A sandbox may have put /dev/null there, which would pass for a log with nothing in it.
    let is_log = file.read(&mut [0; LONGEST_RECORD]).map_or(true, |length| length > 0);
    file.seek(SeekFrom::End(0)).ok()?;
    is_log.then_some(file)
}

enum LogSource {
    Device(File),
    Tail { last_line: String, looks: u32 },
}

impl LogSource {
    /// Gives each new record to `take`, and says whether none was missed.
    fn read(&mut self, is_urgent: bool, mut take: impl FnMut(&str)) -> bool {
        match self {
            Self::Device(file) => {
                let (mut record, mut is_whole) = ([0; LONGEST_RECORD], true);
                for _ in 0..MOST_RECORDS_AT_ONCE {
                    match file.read(&mut record) {
                        Ok(length) => take(&String::from_utf8_lossy(&record[..length])),
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Err(_) => is_whole = false,
                    }
                }
                is_whole
            }
            Self::Tail { last_line, looks } => {
                *looks = (*looks + 1) % LOOKS_PER_TAIL;
                if !is_urgent && *looks != 0 {
                    return true;
                }
                let Some(text) = tail() else { return false };
                let lines: Vec<&str> = text.lines().collect();
                let seen = lines.iter().rposition(|line| line == last_line);
                lines[seen.map_or(0, |place| place + 1)..].iter().for_each(|line| take(line));
                lines.last().copied().unwrap_or("").clone_into(last_line);
                seen.is_some()
            }
        }
    }
}

/// The log from now on. Reading it never waits, and takes nothing from other readers.
pub struct KernelLog {
    source: LogSource,
    parser: Parser,
}

impl KernelLog {
    /// `None` where the log is out of reach, as it is without `CAP_SYSLOG` on most hosts.
    pub fn open() -> Option<Self> {
        let source = match open_device() {
            Some(file) => LogSource::Device(file),
            None => LogSource::Tail { last_line: tail()?.lines().last().unwrap_or("").into(), looks: 0 },
        };
        Some(Self { source, parser: Parser::default() })
    }

    /// What was logged since the last call, by controller. `None` if there was nothing in what could be read,
    /// but some of the log was overwritten first. `is_urgent` says that a request may have timed out.
    pub fn counts(&mut self, is_urgent: bool) -> Option<BTreeMap<String, Tally<Counter>>> {
        let mut found = BTreeMap::<String, Tally<Counter>>::new();
        let is_whole = self.source.read(is_urgent, |record| {
            if let Some((controller, message)) = nvme_message(record)
                && let Some(counter) = self.parser.counter(controller, message)
            {
                *found.entry(controller.to_owned()).or_default().entry(counter).or_default() += 1;
            }
        });
        (is_whole || !found.is_empty()).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_word_counts() {
        for (record, expected) in [
            ("4,9,1,-;nvme nvme0: a; b\n SUBSYSTEM=nvme\n", Some(("nvme0", "a; b"))),
            ("<4>[   11.442639] nvme nvme12: a", Some(("nvme12", "a"))),
            ("<4>[   11.442639][  T12] nvme nvme12: a", Some(("nvme12", "a"))),
            ("12,9,1,-;nvme nvme0: a\n", None),
            ("<12>[   11.442639] nvme nvme0: a", None),
        ] {
            assert_eq!(nvme_message(record), expected, "{record}");
        }
    }

    /// In the words of Linux 6.1 and 6.12.
    #[test]
    fn a_reset_counts_only_if_a_timeout_led_to_it() {
        use Counter::{AdminTimeouts, IoTimeouts, LostInterrupts, TimeoutResets};
        let cases: [(&[&str], &[Counter]); 11] = [
            (&["I/O tag 7 (1007) QID 10 timeout, completion polled"], &[LostInterrupts]),
            (&["I/O 12 QID 0 timeout, completion polled"], &[]),
            (&["I/O 8 (I/O Cmd) QID 3 timeout, aborting", "resetting controller"], &[IoTimeouts]),
            (
                &[
                    "I/O tag 8 (1008) opcode 0x2 (Read) QID 3 timeout, aborting req_op:READ(0) size:4096",
                    "I/O tag 8 (1008) opcode 0x2 (Read) QID 3 timeout, reset controller",
                ],
                &[IoTimeouts, TimeoutResets],
            ),
            (&["controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10"], &[TimeoutResets]),
            (&["Fw activation timeout, reset controller"], &[]),
            (
                &["queue 1: timeout request 0x12 type 4", "starting error recovery"],
                &[IoTimeouts, TimeoutResets],
            ),
            (&["I/O 0 QID 0 timeout", "starting error recovery"], &[AdminTimeouts, TimeoutResets]),
            (
                &["I/O 0 QID 0 timeout", "Successfully reconnected", "starting error recovery"],
                &[AdminTimeouts],
            ),
            (&["starting error recovery"], &[]),
            (
                &[
                    "NVME-FC{0.2}: io timeout: opcode 2 fctype 1 w10/11: x00000000/x00000000",
                    "NVME-FC{0}: transport association event: io timeout abort failed",
                    "NVME-FC{0}: resetting controller",
                ],
                &[IoTimeouts, TimeoutResets],
            ),
        ];
        for (messages, expected) in cases {
            let mut parser = Parser::default();
            let counted: Vec<_> = messages.iter().filter_map(|each| parser.counter("nvme0", each)).collect();
            assert_eq!(counted, expected, "{messages:?}");
        }
    }
}
