//! The processes that have RDMA connections on a port.
//!
//! The kernel does not tell a queue pair's traffic class. So a priority is known only where the NIC forces one, or
//! where the connections were made with rdma_cm and the port's traffic bears out its default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cgroup, Lane, Pause, Priority};

/// With fewer packets, the port's traffic shows nothing.
const ENOUGH_PACKETS: u64 = 100;
/// Any port has some packets on other priorities, such as ARP and congestion notifications.
const NEARLY_ALL: f64 = 0.95;

/// One process on one port. These names are a promise to users' scripts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortUser {
    pub pid: u32,
    pub comm: Option<String>,
    pub cgroup: Option<Cgroup>,
    /// Its job's.
    pub name: Option<String>,
    pub priority: Option<Priority>,
    /// That of rdma_cm's default ToS, which it has unless it has chosen another.
    pub default_priority: Option<Priority>,
    pub queue_pairs: u32,
    /// It is SPDK.
    pub is_storage: bool,
}

impl PortUser {
    /// Without the name of the process, since this goes into incidents and notifications.
    pub fn job(&self) -> String {
        let cgroup = self.cgroup.as_ref().filter(|cgroup| cgroup.as_str() != "/").map(Cgroup::to_string);
        self.name.clone().or(cgroup).unwrap_or_else(|| format!("process {}", self.pid))
    }
}

/// A job that had RDMA connections on a port while it was paused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RdmaJob {
    pub port: String,
    pub name: String,
    pub priority: Option<Priority>,
}

impl RdmaJob {
    /// Whether pause on this lane of a port stops it, or may.
    pub fn may_be_on(&self, port: &str, lane: Lane) -> bool {
        self.port == port && self.priority.zip(lane.priority).is_none_or(|(own, paused)| own == paused)
    }
}

/// The priority that lately carried nearly all the packets of each port, if one did.
#[derive(Default)]
pub struct PortTraffic(BTreeMap<String, Option<Priority>>);

impl PortTraffic {
    /// A port that is quiet, as in a storm, stays as it was.
    pub fn observe(&mut self, ports: &BTreeMap<String, BTreeMap<Lane, Pause>>) {
        for (port, lanes) in ports {
            let mut packets: BTreeMap<Priority, u64> = BTreeMap::new();
            for (priority, count) in lanes.iter().filter_map(|(lane, pause)| lane.priority.zip(pause.packets))
            {
                *packets.entry(priority).or_default() += count;
            }
            let all: u64 = packets.values().sum();
            if all >= ENOUGH_PACKETS {
                // A driver that counts only for the whole port gives every priority the same number.
                let main = packets.iter().find(|(_, count)| **count as f64 >= NEARLY_ALL * all as f64);
                self.0
                    .insert(port.clone(), main.map(|(&priority, _)| priority).filter(|_| packets.len() > 1));
            }
        }
    }

    /// Gives each user its default priority, where the traffic was on that one.
    pub fn confirm(&self, port: &str, users: &mut [PortUser]) {
        let main = self.0.get(port).copied().flatten();
        for user in users {
            user.priority = user.priority.or(user.default_priority.filter(|&default| Some(default) == main));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Direction;

    #[test]
    fn a_default_priority_is_believed_only_if_the_traffic_was_on_it() {
        let priority = |number: &str| number.parse::<Priority>().ok();
        let mut traffic = PortTraffic::default();
        let mut after = |on_0, on_3| {
            let lane = |(number, packets)| {
                let lane = Lane { priority: priority(number), direction: Direction::Tx };
                (lane, Pause { packets: Some(packets), ..Pause::default() })
            };
            traffic.observe(&[("eth0".into(), [("0", on_0), ("3", on_3)].map(lane).into())].into());
            let mut users = [PortUser { default_priority: priority("3"), ..PortUser::default() }];
            traffic.confirm("eth0", &mut users);
            users[0].priority.is_some()
        };
        assert_eq!(
            [after(0, 5), after(2, 900), after(0, 0), after(900, 900), after(900, 0)],
            [false, true, true, false, false]
        );
    }
}
