//! Names the jobs that have RDMA connections on a port while pause holds it.

use std::collections::BTreeMap;
use std::time::Duration;

use nvmelag_core::guard::watchdog::{PortSnapshot, PortTraffic};
use nvmelag_core::model::{Activity, Moment, Nanos, PauseState, PortUser, RdmaJob};
use nvmelag_linux::nic::users;
use nvmelag_linux::timed_task::TimedWorker;

/// A listing asks the NIC's firmware about each queue pair.
const LIST_EVERY: Nanos = Nanos::secs(10);

type Users = BTreeMap<String, Vec<PortUser>>;

#[derive(Default)]
pub struct PortJobs {
    /// Started at the first pause.
    worker: Option<TimedWorker<Vec<String>, Users>>,
    users: Users,
    due: Moment,
    traffic: PortTraffic,
}

impl PortJobs {
    /// Takes an interval that has its pause.
    pub fn describe(&mut self, activity: &mut Activity, ports: &[PortSnapshot], now: Moment) {
        let is_held =
            |state| matches!(state, Some(PauseState::Congested | PauseState::Suspect | PauseState::Storm));
        let held =
            activity.pause.iter().filter(|(_, lanes)| lanes.values().any(|pause| is_held(pause.state)));
        let held: Vec<String> = held.map(|(port, _)| port.clone()).collect();
        if held.is_empty() {
            self.traffic.observe(ports);
            // An answer that comes after the pause would be out of date at the next.
            self.worker.as_mut().and_then(|worker| worker.answer_within(Duration::ZERO));
            return;
        }
        let worker = self
            .worker
            .get_or_insert_with(|| TimedWorker::start("port-users", |ports: &Vec<String>| users::of(ports)));
        if now >= self.due {
            (self.due, self.users) = (now + LIST_EVERY, Users::new());
            worker.ask(&activity.pause.keys().cloned().collect());
        }
        self.users.extend(worker.answer().unwrap_or_default());
        for (port, users) in self.users.iter_mut().filter(|(port, _)| held.contains(port)) {
            self.traffic.confirm(port, users);
            let job =
                |user: &PortUser| RdmaJob { port: port.clone(), name: user.job(), priority: user.priority };
            activity.context.rdma_jobs.extend(users.iter().map(job));
        }
    }
}
