//! The SPDK targets' part of an interval. Each is asked on a thread of its own, so one that hangs costs only its figures.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use nvmelag_core::model::{Moment, Nanos, Nsid, PendingCommand, Queue, ServedNamespace, Target};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::SpdkConfig;
use nvmelag_core::text;
use nvmelag_linux::nic::connections::Endpoint;
use nvmelag_linux::spdk::{Process, Processes, Reader, Reading, Request, Socket};
use nvmelag_linux::timed_task::{TimedWorker, WORKER_TIMEOUT};

const SEARCH_EVERY: Nanos = Nanos::secs(5);
/// The first and the last reading are waited for, since the counts are exact only with both.
const PATIENCE: Duration = Duration::from_secs(2);
/// A call that takes longer is reported, and makes nvmelag look at the process.
const LATE: Nanos = Nanos::secs(2);
const SLOW: Nanos = Nanos::millis(200);
/// So many are followed, since any user can give a process SPDK's name.
const MOST: usize = 32;
/// A restart is reported for this long.
const RESTART_LINGERS: Nanos = Nanos::secs(60);

/// One SPDK.
struct Instance {
    worker: TimedWorker<Request, Result<Reading>>,
    /// The last reading, without its targets.
    known: Reading,
    /// The namespace of each subsystem that last served a command.
    last_used: BTreeMap<String, Nsid>,
    /// Those of its subsystems that have a stuck command.
    stuck: Vec<Target>,
    error: Option<String>,
    unanswered_since: Option<Moment>,
    /// While it does not answer: since when each connection has had at least so many unread bytes.
    unread: BTreeMap<Endpoint, (Moment, u64)>,
    stopped_since: Option<Moment>,
    restarted: Option<Moment>,
}

impl Instance {
    fn start(socket: Socket) -> Self {
        let mut reader = Reader::new(socket);
        Self {
            worker: TimedWorker::start("spdk", move |&request| reader.answer(request)),
            known: Reading::default(),
            last_used: BTreeMap::new(),
            stuck: Vec::new(),
            error: None,
            unanswered_since: None,
            unread: BTreeMap::new(),
            stopped_since: None,
            restarted: None,
        }
    }

    fn collect(&mut self, limit: Duration, now: Moment) -> Vec<Target> {
        match self.worker.answer_within(limit) {
            None => Vec::new(),
            Some(Err(error)) => {
                self.error = Some(text::printable(&format!("{error:#}")).to_string());
                self.stuck.clear();
                Vec::new()
            }
            Some(Ok(mut reading)) => {
                let targets = std::mem::take(&mut reading.targets);
                self.last_used.retain(|nqn, _| reading.exports.iter().any(|export| export.nqn == *nqn));
                self.last_used.extend(
                    targets
                        .iter()
                        .filter_map(|each| Some((each.nqn.clone(), *each.namespaces.keys().next()?))),
                );
                self.stuck = targets.iter().filter(|target| target.oldest.is_some()).cloned().collect();
                self.restarted = reading.has_restarted.then_some(now).or(self.restarted);
                (self.known, self.error, self.unanswered_since, self.stopped_since) =
                    (reading, None, None, None);
                self.unread.clear();
                targets
            }
        }
    }

    /// SPDK can serve I/O while its RPC is busy. So it is stopped only if the kernel says so too.
    fn look_at(&mut self, process: Process, since: Moment, now: Moment) {
        let since_when = |(end, bytes)| {
            let earlier = self.unread.get(&end).filter(|(_, then)| *then <= bytes);
            (end, (earlier.map_or(now, |(since, _)| *since), bytes))
        };
        self.unread = process.unread(&self.known.tcp_ports).into_iter().map(since_when).into_map();
        let unread_since = self.unread.values().map(|(since, _)| *since).min();
        self.stopped_since = process.is_stopped().then_some(since).or(unread_since);
    }

    /// Each subsystem that has an initiator, while SPDK does not run.
    fn stopped(&self, now: Moment) -> Vec<Target> {
        let Some(since) = self.stopped_since.filter(|&since| now - since >= SLOW) else { return Vec::new() };
        let is_used = |export: &&nvmelag_core::spdk::Export| {
            export.initiators.as_ref().map_or(self.last_used.contains_key(&export.nqn), |all| !all.is_empty())
        };
        let stopped = self.known.exports.iter().filter(is_used).map(|export| {
            let (mut target, last_used) = (export.idle(), self.last_used.get(&export.nqn));
            let namespace = last_used
                .and_then(|nsid| export.namespaces.get_key_value(nsid))
                .or(export.namespaces.first_key_value());
            if let Some((&nsid, backing)) = namespace {
                target.namespaces.insert(
                    nsid,
                    ServedNamespace { backing: Some(backing.clone()), ..ServedNamespace::default() },
                );
            }
            target.oldest = Some(PendingCommand {
                age: now - since,
                queue: Queue(0),
                nsid: namespace.map(|(&nsid, _)| nsid),
                op: None,
            });
            target.spdk.get_or_insert_default().is_stopped = true;
            target
        });
        stopped.collect()
    }

    fn problem(&self, now: Moment) -> Option<String> {
        let is_late = self.unanswered_since.is_some_and(|since| now - since >= LATE);
        let has_restarted = self.restarted.is_some_and(|at| now - at < RESTART_LINGERS);
        let late = is_late.then(|| "it does not answer".into());
        self.error
            .clone()
            .or(late)
            .or(has_restarted
                .then(|| "it has restarted, and the commands around that are not counted".into()))
    }
}

/// Follows all the SPDK targets of this host.
#[derive(Default)]
pub struct SpdkObserver {
    instances: BTreeMap<Socket, Instance>,
    processes: Processes,
    next_search: Moment,
    /// When the process of a target last ended.
    ended: Option<(Moment, Socket)>,
}

impl SpdkObserver {
    fn update_instances(&mut self, config: &SpdkConfig, now: Moment) {
        let sockets: Vec<Socket> = match &config.sockets {
            Some(paths) => paths.iter().cloned().map(Socket::Named).collect(),
            None if now < self.next_search => return,
            None => self.processes.scan().into_iter().take(MOST).map(Socket::Of).collect(),
        };
        self.next_search = now + SEARCH_EVERY;
        for (socket, mut gone) in self.instances.extract_if(.., |socket, _| !sockets.contains(socket)) {
            gone.worker.ask(&Request::Restore);
            if matches!(socket, Socket::Of(process) if !process.is_spdk()) && !gone.known.exports.is_empty() {
                self.ended = Some((now, socket));
            }
        }
        for socket in sockets {
            self.instances.entry(socket).or_insert_with_key(|socket| Instance::start(socket.clone()));
        }
    }

    /// What has been served since the last call. `is_patient` is for the first and the last.
    pub fn read(&mut self, config: &SpdkConfig, now: Moment, is_patient: bool) -> Vec<Target> {
        self.update_instances(config, now);
        let mut targets = Vec::new();
        for instance in self.instances.values_mut() {
            targets.extend(instance.collect(if is_patient { PATIENCE } else { Duration::ZERO }, now));
            instance.worker.ask(&Request::Read { may_change_histograms: config.histograms });
            instance.unanswered_since.get_or_insert(now);
        }
        for instance in self.instances.values_mut() {
            targets.extend(instance.collect(if is_patient { PATIENCE } else { WORKER_TIMEOUT }, now));
            targets.extend(instance.stopped(now));
        }
        targets
    }

    /// The subsystems whose commands wait. Call this several times a second.
    pub fn waiting(&mut self, now: Moment) -> Vec<Target> {
        let mut waiting = Vec::new();
        for instance in self.instances.values_mut() {
            if let Some((process, since)) = instance
                .known
                .process
                .zip(instance.unanswered_since)
                .filter(|&(_, since)| now - since >= SLOW)
            {
                instance.look_at(process, since, now);
            }
            waiting.extend(instance.stopped(now).into_iter().chain(instance.stuck.clone()));
        }
        waiting
    }

    /// `None` where there is no SPDK, and otherwise what is wrong, if anything.
    #[expect(clippy::option_option, reason = "it is an entry of `Sources`")]
    pub fn source(&self, now: Moment) -> Option<Option<String>> {
        let ended = self
            .ended
            .iter()
            .filter(|(at, _)| now - *at < RESTART_LINGERS)
            .map(|(_, socket)| format!("{socket}: it has ended"));
        let problems = self
            .instances
            .iter()
            .filter_map(|(socket, instance)| Some(format!("{socket}: {}", instance.problem(now)?)));
        let problems = text::join(problems.chain(ended), "; ");
        (!self.instances.is_empty() || !problems.is_empty())
            .then(|| Some(problems).filter(|all| !all.is_empty()))
    }
}

impl Drop for SpdkObserver {
    fn drop(&mut self) {
        for (socket, instance) in &mut self.instances {
            instance.worker.answer_within(PATIENCE);
            instance.worker.ask(&Request::Restore);
            if !matches!(instance.worker.answer_within(PATIENCE), Some(Ok(_)))
                && instance.known.process.is_some()
            {
                log::warn!("{socket} does not answer, so any histogram that nvmelag has turned on stays on");
            }
        }
    }
}
