//! The hosts and drives that are unlike their peers: always slower, or set up differently.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Nanos, Op};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::cluster::{Cluster, DiskLoad};
use crate::params::prometheus::{
    EXCEPTIONS, FEWEST_PEERS, FEWEST_STEPS, LEAST_EXCESS, LIKE_SIZE, LIKE_THROUGHPUT, LIKE_WRITE_SHARE,
    NEAREST_PEERS, OUTNUMBERED, SLOWER,
};
use crate::topology::{HostId, Path, Server};

/// A drive, or one host's paths, that is always slower than like ones under similar load.
#[derive(Clone, Debug, PartialEq)]
pub struct SlowOutlier {
    pub host: HostId,
    /// A drive, or the host's paths that are slow.
    pub devices: Vec<String>,
    /// A drive's model. Paths have none, and are held against other hosts' paths to the same subsystem.
    pub model: Option<String>,
    pub op: Op,
    pub latency: Nanos,
    pub peers_latency: Nanos,
    pub peers: usize,
}

impl SlowOutlier {
    pub fn factor(&self) -> f64 {
        self.latency.share_of(self.peers_latency)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PeerKey<'a> {
    Model(&'a str),
    Subsystem(Server<'a>, &'a str),
}

/// One operation of one disk, over the whole window.
struct LoadProfile<'a> {
    disk: &'a Path,
    size: f64,
    /// Of all operations.
    throughput: f64,
    write_share: f64,
    /// In seconds.
    typical: f64,
    at_its_best: f64,
}

fn quantile(mut values: Vec<f64>, quantile: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * quantile) as usize]
}

impl<'a> LoadProfile<'a> {
    fn of(disk: &'a Path, loads: &BTreeMap<Op, DiskLoad>, load: &DiskLoad) -> Option<Self> {
        let latencies = load.latencies.clone();
        if latencies.len() < FEWEST_STEPS || load.requests_per_second <= 0.0 || load.bytes_per_second <= 0.0 {
            return None;
        }
        let throughput: f64 = loads.values().map(|load| load.bytes_per_second).sum();
        let written = loads.get(&Op::Write).map_or(0.0, |load| load.bytes_per_second);
        Some(Self {
            disk,
            size: load.bytes_per_second / load.requests_per_second,
            throughput,
            write_share: written / throughput,
            typical: quantile(latencies.clone(), 0.5),
            at_its_best: quantile(latencies, EXCEPTIONS),
        })
    }

    /// A slow disk gets less done at the same depth, so a peer may be far busier, but hardly less busy.
    fn has_peer(&self, other: &Self) -> bool {
        let is_other_host = !self.disk.device.transport.is_fabric() || other.disk.host != self.disk.host;
        let busier_by = other.throughput / self.throughput;
        let slower_by = self.typical / other.typical;
        is_other_host
            && (1.0 / LIKE_SIZE..=LIKE_THROUGHPUT * slower_by.max(1.0)).contains(&busier_by)
            && (1.0 / LIKE_SIZE..=LIKE_SIZE).contains(&(other.size / self.size))
            && (other.write_share - self.write_share).abs() <= LIKE_WRITE_SHARE
    }
}

/// `group` is in the order of throughput.
fn against_peers(group: &[LoadProfile], place: usize, op: Op) -> Option<SlowOutlier> {
    let own = &group[place];
    let less_busy = group[..place].iter().rev().take(NEAREST_PEERS);
    let busier = group[place + 1..].iter().take(NEAREST_PEERS);
    let peers: Vec<f64> =
        less_busy.chain(busier).filter(|other| own.has_peer(other)).map(|other| other.typical).collect();
    let count = peers.len();
    let usual = (count >= FEWEST_PEERS).then(|| quantile(peers, 0.5))?;
    let is_slow = own.at_its_best >= SLOWER * usual && own.at_its_best - usual >= LEAST_EXCESS.seconds();
    is_slow.then(|| SlowOutlier {
        host: own.disk.host,
        devices: vec![own.disk.device.name.clone()],
        model: own.disk.device.model.clone().filter(|_| !own.disk.device.transport.is_fabric()),
        op,
        latency: Nanos::SECOND.times(own.typical),
        peers_latency: Nanos::SECOND.times(usual),
        peers: count,
    })
}

/// The worst first. Each drive is listed once, and so is each host for all its paths.
pub fn slow_outliers(cluster: &Cluster) -> Vec<SlowOutlier> {
    let mut groups: BTreeMap<(PeerKey, Op), Vec<LoadProfile>> = BTreeMap::new();
    for (disk, loads) in cluster.topology.paths().iter().zip(&cluster.loads) {
        for (&op, load) in loads {
            let peers = match (
                cluster.topology.server_of(disk.host, &disk.device).zip(disk.device.nqn.as_deref()),
                &disk.device.model,
            ) {
                (Some((server, nqn)), _) => PeerKey::Subsystem(server, nqn),
                (None, Some(model)) => PeerKey::Model(model),
                (None, None) => continue,
            };
            groups.entry((peers, op)).or_default().extend(LoadProfile::of(disk, loads, load));
        }
    }
    let mut all = Vec::new();
    for ((_, op), group) in &mut groups {
        group.order_by(|a, b| a.throughput.total_cmp(&b.throughput));
        all.extend((0..group.len()).filter_map(|place| against_peers(group, place, *op)));
    }
    all.order_by(|a, b| b.factor().total_cmp(&a.factor()));

    let mut listed: Vec<SlowOutlier> = Vec::new();
    let mut places = BTreeMap::new();
    for slow in all {
        let device = slow.devices[0].clone();
        let drive = slow.model.is_some().then(|| device.clone());
        let place = *places.entry((slow.host, drive)).or_insert_with(|| {
            listed.push(slow);
            listed.len() - 1
        });
        if !listed[place].devices.contains(&device) {
            listed[place].devices.push(device);
        }
    }
    listed
}

/// A setting that few of the storage ports with one driver have.
#[derive(Clone, Debug, PartialEq)]
pub struct OddSetting {
    pub setting: String,
    pub value: String,
    pub ports: Vec<(HostId, String)>,
    pub usual: String,
    pub usual_ports: usize,
}

/// The ports that carry a path, or are set up to.
fn storage_ports(cluster: &Cluster) -> BTreeSet<(HostId, &str)> {
    let topology = &cluster.topology;
    let mut ports: BTreeSet<_> =
        topology.paths().iter().flat_map(|path| topology.ports_of(path.host, &path.device)).into_set();
    for (index, host) in cluster.hosts.iter().enumerate() {
        let lossless =
            host.settings.iter().filter(|(_, settings)| settings.get("pfc").is_some_and(|pfc| pfc != "none"));
        ports.extend(lossless.map(|(name, _)| (HostId(index), name.as_str())));
    }
    ports
}

pub fn odd_settings(cluster: &Cluster) -> Vec<OddSetting> {
    type PortsByValue<'a> = BTreeMap<&'a String, Vec<(HostId, String)>>;
    let mut groups: BTreeMap<(&String, Option<&String>), PortsByValue> = BTreeMap::new();
    for (host, port) in storage_ports(cluster) {
        let Some(settings) = cluster.hosts[host.0].settings.get(port) else { continue };
        for (setting, value) in settings {
            let values = groups.entry((setting, settings.get("driver"))).or_default();
            values.entry(value).or_default().push((host, port.into()));
        }
    }
    let mut odd = Vec::new();
    for ((setting, _), values) in groups {
        let Some((usual, usual_ports)) =
            values.iter().map(|(value, ports)| (*value, ports.len())).max_by_key(|each| each.1)
        else {
            continue;
        };
        for (value, ports) in values.into_iter().filter(|(_, ports)| OUTNUMBERED * ports.len() <= usual_ports)
        {
            odd.push(OddSetting {
                setting: setting.clone(),
                value: value.clone(),
                ports,
                usual: usual.clone(),
                usual_ports,
            });
        }
    }
    odd
}
