//! Which priority a port's traffic is on.

use std::collections::BTreeMap;

use super::PortSnapshot;
use crate::model::{PortUser, Priority};

/// With fewer packets, the port's traffic shows nothing.
const ENOUGH_PACKETS: u64 = 100;
/// Any port has some packets on other priorities, such as ARP and congestion notifications.
const NEARLY_ALL: f64 = 0.95;

/// A port's packets so far, in both directions.
struct Counts {
    all: u64,
    /// Some drivers list only the priorities that have PFC, so these need not add up to `all`.
    by_priority: BTreeMap<Priority, u64>,
}

impl Counts {
    fn of(port: &PortSnapshot) -> Option<Self> {
        let packets = port.packets.filter(|_| !port.has_port_wide_packets)?;
        let mut by_priority = BTreeMap::<Priority, u64>::new();
        for (priority, count) in
            port.lanes.iter().filter_map(|each| each.lane.priority.zip(each.totals.packets))
        {
            let sum = by_priority.entry(priority).or_default();
            *sum = sum.saturating_add(count);
        }
        Some(Self { all: packets.received.saturating_add(packets.sent), by_priority })
    }

    fn main_priority_since(&self, earlier: &Self) -> Option<Priority> {
        let all = self.all.checked_sub(earlier.all)? as f64;
        self.by_priority.iter().find_map(|(priority, count)| {
            let own = count.saturating_sub(earlier.by_priority.get(priority).copied().unwrap_or(0));
            (own as f64 >= NEARLY_ALL * all).then_some(*priority)
        })
    }
}

/// The priority that lately carried nearly all the packets of each port, if one did.
#[derive(Default)]
pub struct PortTraffic(BTreeMap<String, (Counts, Option<Priority>)>);

impl PortTraffic {
    /// A port that is quiet, as in a storm, stays as it was.
    pub fn observe(&mut self, ports: &[PortSnapshot]) {
        self.0.retain(|name, _| ports.iter().any(|port| port.interface == *name));
        for port in ports {
            if let Some(counts) = Counts::of(port) {
                self.note(&port.interface, counts);
            }
        }
    }

    fn note(&mut self, port: &str, counts: Counts) {
        let earlier = self.0.get(port).map(|(earlier, _)| earlier);
        if earlier.is_none_or(|earlier| counts.all.abs_diff(earlier.all) >= ENOUGH_PACKETS) {
            let main = earlier.and_then(|earlier| counts.main_priority_since(earlier));
            self.0.insert(port.into(), (counts, main));
        }
    }

    /// Gives each user its default priority, where the traffic was on that one.
    pub fn confirm(&self, port: &str, users: &mut [PortUser]) {
        let main = self.0.get(port).and_then(|(_, main)| *main);
        for user in users {
            user.priority = user.priority.or(user.default_priority.filter(|&default| Some(default) == main));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_priority_is_believed_only_if_the_traffic_was_on_it() {
        let priority: Priority = "3".parse().unwrap();
        let mut traffic = PortTraffic::default();
        let mut after = |(all, on_3)| {
            traffic.note("eth0", Counts { all, by_priority: [(priority, on_3)].into() });
            let mut users = [PortUser { default_priority: Some(priority), ..PortUser::default() }];
            traffic.confirm("eth0", &mut users);
            users[0].priority.is_some()
        };
        let (first, few, nearly_all, quiet) = ((1000, 0), (1005, 5), (1900, 898), (1900, 898));
        let (half, all, reset) = ((3700, 1798), (4700, 2798), (10, 2808));
        assert_eq!(
            [first, few, nearly_all, quiet, half, all, reset].map(&mut after),
            [false, false, true, true, false, true, false]
        );
    }
}
