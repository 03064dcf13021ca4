//! Reads the counters that may explain a tail, and gives their increases.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::connections::Connections;
use super::sampler::Wanted;
use super::workers::TcpWorkers;
use super::{net, rdma, sysfs};
use crate::clock;
use nvmelag_core::model::{Context, Counter, Moment, Nanos, Tally};
use nvmelag_core::order::IntoOrdered;

/// A port that gives no counter at all may be logging a firmware error for each attempt.
const SILENT_PORT_REST: Nanos = Nanos::secs(60);

/// Turns the totals of some sources into increases, round by round.
pub(super) struct Totals<K> {
    last_round: BTreeMap<K, u64>,
    this_round: BTreeMap<K, u64>,
}

impl<K> Default for Totals<K> {
    fn default() -> Self {
        Self { last_round: BTreeMap::new(), this_round: BTreeMap::new() }
    }
}

impl<K: Ord> Totals<K> {
    /// Adds the source's increase to a tally. A first value is a baseline, and so is one that fell.
    pub(super) fn add(&mut self, tally: &mut Tally<Counter>, counter: Counter, source: K, total: u64) {
        let increase = self.last_round.get(&source).map_or(0, |&last| total.saturating_sub(last));
        *tally.entry(counter).or_default() += increase;
        self.this_round.insert(source, total);
    }

    /// Ends a round, and forgets the sources that were not in it.
    pub(super) fn settle(&mut self) {
        self.last_round = std::mem::take(&mut self.this_round);
    }
}

fn cpu_millis(stat: &str) -> Vec<(Counter, u64)> {
    const MILLIS_PER_TICK: u64 = 10;
    // User, nice, system, idle, iowait, irq, softirq and steal.
    let fields = stat.split_whitespace().skip(1).take(8);
    let millis: Vec<u64> =
        fields.map_while(|field| Some(field.parse::<u64>().ok()? * MILLIS_PER_TICK)).collect();
    let [_, _, _, _, _, _, softirq, steal] = millis[..] else { return Vec::new() };
    vec![
        (Counter::CpuMillis, millis.iter().sum()),
        (Counter::SoftirqMillis, softirq),
        (Counter::StealMillis, steal),
    ]
}

fn tcp_retransmits(snmp: &str) -> Option<u64> {
    let mut lines = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find(|(name, _)| *name == "RetransSegs")?.1.parse().ok()
}

/// The CPU, the network and RDMA ports.
#[derive(Default)]
pub struct Network {
    totals: Totals<(String, Counter, &'static str)>,
    connections: Connections,
    workers: TcpWorkers,
    silent_until: BTreeMap<String, Moment>,
}

impl Network {
    pub fn read(&mut self, wanted: &Wanted) -> Context {
        let mut context = Context { tcp_workers: self.workers.read(wanted), ..Context::default() };
        let cpu = cpu_millis(&sysfs::text("/proc/stat").unwrap_or_default());
        let tcp = sysfs::text("/proc/net/snmp").as_deref().and_then(tcp_retransmits);
        for (counter, total) in cpu.into_iter().chain(tcp.map(|total| (Counter::TcpRetransmits, total))) {
            self.totals.add(&mut context.host, counter, (String::new(), counter, ""), total);
        }
        self.read_rdma(Path::new(rdma::CLASS), clock::moment(), wanted, &mut context);
        self.read_drops(wanted, &mut context);
        self.connections.read(wanted, &mut context);
        self.totals.settle();
        context
    }

    fn read_rdma(&mut self, class: &Path, now: Moment, wanted: &Wanted, context: &mut Context) {
        self.silent_until.retain(|_, until| now < *until);
        for port in rdma::ports(class) {
            let name = port.name();
            let interface = port.interface();
            let is_excluded = interface.as_ref().is_some_and(|name| wanted.excluded_interfaces.matches(name));
            let entry = context.rdma_ports.entry(name.clone()).or_default();
            entry.interface = interface;
            if is_excluded || self.silent_until.contains_key(&name) {
                continue;
            }
            for (counter, file, total) in port.counters() {
                self.totals.add(&mut entry.counters, counter, (name.clone(), counter, file), total);
            }
            if entry.counters.is_empty() {
                self.silent_until.insert(name, now + SILENT_PORT_REST);
            }
        }
    }

    fn read_drops(&mut self, wanted: &Wanted, context: &mut Context) {
        let of_rdma = context
            .rdma_ports
            .values()
            .filter_map(|port| port.interface.as_deref())
            .flat_map(net::ports_under);
        let ports: BTreeSet<String> =
            wanted.devices.iter().flat_map(|device| device.ports.clone()).chain(of_rdma).into_set();
        let files = [
            (Counter::RxDrops, "rx_dropped"),
            (Counter::RxDrops, "rx_missed_errors"),
            (Counter::TxDrops, "tx_dropped"),
        ];
        for port in ports.into_iter().filter(|port| !wanted.excluded_interfaces.matches(port)) {
            for (counter, file) in files {
                if let Some(total) = sysfs::parse(net::folder(&port).join("statistics").join(file)) {
                    let tally = context.interfaces.entry(port.clone()).or_default();
                    self.totals.add(tally, counter, (port.clone(), counter, file), total);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::settings::Globs;

    #[test]
    fn a_source_that_resets_or_skips_a_round_adds_nothing_false() {
        let mut totals = Totals::default();
        let rounds = [Some(500), Some(507), None, Some(900), Some(2), Some(5)].map(|total| {
            let mut tally = Tally::new();
            if let Some(total) = total {
                totals.add(&mut tally, Counter::CnpSent, "file", total);
            }
            totals.settle();
            tally.get(&Counter::CnpSent).copied()
        });
        assert_eq!(rounds, [Some(0), Some(7), None, Some(0), Some(0), Some(3)]);
    }

    #[test]
    fn an_rdma_port_that_gives_nothing_is_rested_and_an_excluded_one_is_not_read() {
        let class = tempfile::tempdir().unwrap();
        let port = class.path().join("mlx5_0/ports/1");
        for folder in ["hw_counters", "gid_attrs/ndevs"] {
            std::fs::create_dir_all(port.join(folder)).unwrap();
        }
        std::fs::write(port.join("gid_attrs/ndevs/0"), "eth0").unwrap();
        let mut network = Network::default();
        let mut is_read = |second, excluded: &str| {
            let wanted =
                Wanted { excluded_interfaces: Globs::exactly(&[excluded.into()]), ..Wanted::default() };
            let mut context = Context::default();
            network.read_rdma(class.path(), Moment(0) + Nanos::secs(second), &wanted, &mut context);
            !context.rdma_ports["mlx5_0/1"].counters.is_empty()
        };
        assert!(!is_read(0, "eth1"));
        std::fs::write(port.join("hw_counters/np_cnp_sent"), "7").unwrap();
        assert_eq!([is_read(59, "eth1"), is_read(60, "eth1"), is_read(61, "eth0")], [false, true, false]);
    }

    #[test]
    fn procfs_fields_are_found_by_position_and_by_name() {
        let cpu = cpu_millis("cpu  1 2 3 4 5 6 7 8 9 10\ncpu0 1 2");
        assert_eq!(
            cpu,
            [(Counter::CpuMillis, 360), (Counter::SoftirqMillis, 70), (Counter::StealMillis, 80)]
        );
        assert_eq!(cpu_millis("cpu 1 2 3\ncpu0 4"), []);
        assert_eq!(
            tcp_retransmits("Ip: A\nIp: 1\nTcp: MaxConn RetransSegs InErrs\nTcp: -1 42 0\n"),
            Some(42)
        );
        assert_eq!(tcp_retransmits("Tcp: MaxConn\nTcp: -1\n"), None);
    }
}
