//! How long the workers of nvme-tcp and nvmet-tcp wait for a CPU, from the scheduler's own counts.
//!
//! Both drivers send and receive in kworkers, whose names end in the workqueue that they last served. A worker
//! also serves other workqueues of its priority, so it is followed from the first time that it shows one of these.

use std::collections::BTreeMap;
use std::path::Path;

use super::sampler::Wanted;
use super::sysfs;
use crate::clock;
use nvmelag_core::model::{Cpu, Merge, Moment, Nanos, Transport, WorkerWait};

const WORKQUEUES: [&str; 2] = ["nvme_tcp_wq", "nvmet_tcp_wq"];
/// `PF_WQ_WORKER`. Any process can give itself a worker's name.
const WORKER_FLAG: u64 = 0x20;
/// `PF_KTHREAD`. A new worker has only this at first.
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

/// What `/proc/PID/stat` says.
struct Task {
    name: String,
    is_runnable: bool,
    flags: u64,
    cpu: Cpu,
}

impl Task {
    fn read(folder: &Path) -> Option<Self> {
        let text = sysfs::text(folder.join("stat"))?;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        Some(Self {
            name: name.into(),
            is_runnable: *fields.first()? == "R",
            flags: fields.get(6)?.parse().ok()?,
            cpu: Cpu(fields.get(36)?.parse().ok()?),
        })
    }

    /// Both workqueues have high priority, which an `H` marks unless the worker is unbound.
    fn may_serve_tcp(&self) -> bool {
        let pool = self.name.strip_prefix("kworker/").and_then(|rest| rest.split(['-', '+']).next());
        let is_fit = pool.is_some_and(|pool| pool.ends_with('H') || pool.starts_with('u'));
        self.flags & KERNEL_THREAD_FLAG != 0 && (is_fit || self.name == "kthreadd")
    }

    fn serves_tcp(&self) -> bool {
        self.flags & WORKER_FLAG != 0 && WORKQUEUES.iter().any(|queue| self.name.ends_with(queue))
    }
}

/// What `/proc/PID/schedstat` says. The kernel adds a wait only when it ends.
#[derive(Clone, Copy, PartialEq)]
struct Counts {
    ran: u64,
    waited: u64,
    runs: u64,
}

impl Counts {
    fn read(folder: &Path) -> Option<Self> {
        let text = sysfs::text(folder.join("schedstat"))?;
        let mut numbers = text.split(' ').map_while(|number| number.parse().ok());
        Some(Self { ran: numbers.next()?, waited: numbers.next()?, runs: numbers.next()? })
    }
}

/// A thread that may serve TCP, at its last reading.
struct Worker {
    serves_tcp: bool,
    counts: Counts,
    was_runnable: bool,
    /// What has been told of a wait that the kernel has yet to add.
    told: Nanos,
}

impl Worker {
    /// What it waited in the time `elapsed` since the last reading.
    fn advance(&mut self, task: &Task, counts: Counts, elapsed: Nanos) -> WorkerWait {
        let runs = counts.runs.saturating_sub(self.counts.runs);
        let wait_ns = if counts != self.counts {
            Nanos(counts.waited.saturating_sub(self.counts.waited)) - std::mem::take(&mut self.told)
        } else if self.was_runnable && task.is_runnable && counts.runs > 0 {
            // It has not run between the two readings. A kernel that keeps no counts shows no run at all.
            self.told.merge_from(&elapsed);
            elapsed
        } else {
            Nanos::ZERO
        };
        self.serves_tcp |= task.serves_tcp();
        (self.counts, self.was_runnable) = (counts, task.is_runnable);
        WorkerWait { wait_ns, runs }
    }
}

/// Follows the workers. It finds none in a PID namespace, where the kernel's threads are hidden.
#[derive(Default)]
pub struct TcpWorkers {
    /// By PID. `None` for a process that is no such worker, and so is not read again.
    tasks: BTreeMap<String, Option<Worker>>,
    read_at: Moment,
}

impl TcpWorkers {
    /// The waits since the last call. A host that does not use NVMe/TCP is not searched.
    pub fn read(&mut self, wanted: &Wanted) -> BTreeMap<Cpu, WorkerWait> {
        let is_initiator = wanted.devices.iter().any(|device| device.transport == Transport::Tcp);
        if !is_initiator && !Path::new("/sys/module/nvmet_tcp").exists() {
            self.tasks.clear();
            return BTreeMap::new();
        }
        self.read_from(Path::new("/proc"), clock::moment())
    }

    fn read_from(&mut self, proc: &Path, now: Moment) -> BTreeMap<Cpu, WorkerWait> {
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        let mut known = std::mem::take(&mut self.tasks);
        let is_first = known.is_empty();
        let mut waits = BTreeMap::<Cpu, WorkerWait>::new();
        for pid in sysfs::list(proc).into_iter().filter(|name| name.parse::<u32>().is_ok()) {
            let worker = match known.remove(&pid) {
                Some(None) => None,
                earlier => {
                    Self::follow(&proc.join(&pid), earlier.flatten(), elapsed).map(|(worker, cpu, wait)| {
                        if worker.serves_tcp && !is_first && wait != WorkerWait::default() {
                            waits.entry(cpu).or_default().merge_from(&wait);
                        }
                        worker
                    })
                }
            };
            self.tasks.insert(pid, worker);
        }
        waits
    }

    /// All that a new worker has counted is of the time since the last reading.
    fn follow(folder: &Path, earlier: Option<Worker>, elapsed: Nanos) -> Option<(Worker, Cpu, WorkerWait)> {
        let task = Task::read(folder).filter(Task::may_serve_tcp)?;
        let mut worker = earlier.unwrap_or(Worker {
            serves_tcp: false,
            counts: Counts { ran: 0, waited: 0, runs: 0 },
            was_runnable: false,
            told: Nanos::ZERO,
        });
        let wait = worker.advance(&task, Counts::read(folder)?, elapsed);
        Some((worker, task.cpu, wait))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const KWORKER: u64 = KERNEL_THREAD_FLAG | WORKER_FLAG;

    /// What CPU 3 is given at each reading, a second apart, of one made-up task: its name and state, and the
    /// milliseconds that it has waited before so many runs.
    fn told(flags: u64, readings: &[(&str, char, u64, u64)]) -> Vec<Option<(u64, u64)>> {
        let proc = tempfile::tempdir().unwrap();
        let folder = proc.path().join("71");
        fs::create_dir(&folder).unwrap();
        let mut workers = TcpWorkers::default();
        let read = |(second, &(name, state, millis, runs)): (u64, &(&str, char, u64, u64))| {
            let stat = format!("71 ({name}) {state} 2 0 0 0 -1 {flags} {}3 0 0", "0 ".repeat(29));
            fs::write(folder.join("stat"), stat).unwrap();
            fs::write(folder.join("schedstat"), format!("{runs} {} {runs}", millis * 1_000_000)).unwrap();
            let waits = workers.read_from(proc.path(), Moment(0) + Nanos::secs(second));
            waits.get(&Cpu(3)).map(|wait| (wait.wait_ns.0 / 1_000_000, wait.runs))
        };
        (0..).zip(readings).map(read).collect()
    }

    #[test]
    fn a_worker_counts_from_when_it_first_serves_tcp_whatever_it_serves_later() {
        let (other, tcp) = ("kworker/3:1H-kblockd", "kworker/3:1H+nvme_tcp_wq");
        let readings = [(other, 'I', 50, 5), (other, 'I', 60, 6), (tcp, 'R', 90, 9), (other, 'I', 490, 11)];
        assert_eq!(told(KWORKER, &readings), [None, None, Some((30, 3)), Some((400, 2))]);
    }

    #[test]
    fn a_wait_is_told_while_it_lasts_and_only_once() {
        let name = "kworker/u17:0-nvmet_tcp_wq";
        let readings = [(name, 'I', 0, 1), (name, 'R', 0, 1), (name, 'R', 0, 1), (name, 'I', 1700, 2)];
        assert_eq!(told(KWORKER, &readings), [None, None, Some((1000, 0)), Some((700, 1))]);
    }

    #[test]
    fn a_process_that_takes_a_workers_name_is_not_followed() {
        let name = "kworker/3:1H-nvme_tcp_wq";
        assert_eq!(told(0, &[(name, 'R', 0, 1), (name, 'R', 900, 2)]), [None, None]);
    }
}
