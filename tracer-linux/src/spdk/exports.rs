//! One SPDK's subsystems, and who is connected to each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use nvmelag_core::model::{Backing, Initiator, Moment, Nanos, Nsid, Transport};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::spdk::Export;
use nvmelag_core::spdk::answers::{Address, Controller, QueuePair, Subsystem};
use serde_json::{Value, json};

use super::rpc::Client;
use crate::host::exports::place;
use crate::nic::connections::Endpoint;

/// How often the subsystems are listed while nothing else changes.
const LIST_EVERY: Nanos = Nanos::secs(10);
/// A call about a subsystem's controllers pauses its admin queues. So it is made only after an initiator has come or
/// gone, and at most this often for each subsystem, and for so many of them in a second.
const ASK_EVERY: Nanos = Nanos::secs(30);
const ASKED_AT_ONCE: usize = 16;

/// What SPDK said of one subsystem's controllers.
struct Asked {
    at: Moment,
    /// The count of connections then.
    connections: [u64; 2],
    /// `None` before SPDK 21.01.
    initiators: Option<Vec<Arc<Initiator>>>,
}

#[derive(Default)]
pub struct Exports {
    pub all: Arc<[Export]>,
    pub tcp_ports: Arc<BTreeSet<u16>>,
    listed: Option<(Moment, [u64; 2], usize)>,
    asked: BTreeMap<String, Asked>,
    /// Some subsystem waits for its turn to be asked.
    is_behind: bool,
}

fn placed(
    transport: Transport,
    own: Option<SocketAddr>,
    peer: Option<IpAddr>,
    hostnqn: Option<String>,
) -> Arc<Initiator> {
    let mut initiator = Initiator {
        hostnqn,
        host_address: peer,
        transport: Some(transport),
        address: own,
        ..Initiator::default()
    };
    place(&mut initiator, None);
    initiator.into()
}

/// The connections that the kernel knows of a subsystem's listeners, which other subsystems may share.
fn connected(subsystem: &Subsystem, endpoints: &[(Transport, Endpoint)]) -> Vec<Arc<Initiator>> {
    let mut ends = BTreeSet::new();
    for (place, listener) in subsystem.listen_addresses.iter().enumerate() {
        let is_on_it = |local: SocketAddr| {
            listener
                .socket()
                .is_some_and(|own| own == local || own.ip().is_unspecified() && own.port() == local.port())
        };
        let own = endpoints
            .iter()
            .filter(|(transport, end)| *transport == listener.transport() && is_on_it(end.local));
        ends.extend(own.filter_map(|(_, end)| Some((place, end.local, end.peer?.ip()))));
    }
    ends.into_iter()
        .map(|(place, own, peer)| {
            placed(subsystem.listen_addresses[place].transport(), Some(own), Some(peer), None)
        })
        .collect()
}

fn ask(client: &mut Client, nqn: &str) -> Result<Option<Vec<Arc<Initiator>>>> {
    let about = || json!({"nqn": nqn});
    let Some(controllers) = client.call::<Vec<Controller>>("nvmf_subsystem_get_controllers", about())? else {
        return Ok(None);
    };
    let pairs: Vec<QueuePair> = if controllers.is_empty() {
        Vec::new()
    } else {
        client.call("nvmf_subsystem_get_qpairs", about())?.unwrap_or_default()
    };
    let initiator = |controller: Controller| {
        let pair = pairs.iter().find(|pair| pair.cntlid == controller.cntlid);
        let own = pair.and_then(|pair| pair.listen_address.as_ref());
        let peer = pair.and_then(|pair| pair.peer_address.as_ref()?.socket()).map(|peer| peer.ip());
        placed(
            own.map(Address::transport).unwrap_or_default(),
            own.and_then(Address::socket),
            peer,
            Some(controller.hostnqn),
        )
    };
    Ok(Some(controllers.into_iter().map(initiator).collect()))
}

impl Exports {
    fn ask_due(
        &mut self,
        client: &mut Client,
        subsystems: &[Subsystem],
        connections: [u64; 2],
        now: Moment,
    ) -> Result<()> {
        self.asked.retain(|nqn, _| subsystems.iter().any(|each| each.nqn == *nqn));
        let is_due = |each: &&Subsystem| {
            self.asked
                .get(&each.nqn)
                .is_none_or(|asked| asked.connections != connections && now - asked.at >= ASK_EVERY)
        };
        // Until somebody has connected, there is nothing to ask about.
        let due: Vec<_> = subsystems.iter().filter(is_due).filter(|_| connections[0] > 0).collect();
        self.is_behind = due.len() > ASKED_AT_ONCE;
        for subsystem in due.into_iter().take(ASKED_AT_ONCE) {
            self.asked.insert(
                subsystem.nqn.clone(),
                Asked { at: now, connections, initiators: ask(client, &subsystem.nqn)? },
            );
        }
        Ok(())
    }

    /// `connections` and the number of `bdevs` show that something may have changed.
    pub fn update(
        &mut self,
        client: &mut Client,
        connections: [u64; 2],
        bdevs: usize,
        now: Moment,
    ) -> Result<()> {
        let is_current = |(at, then, count)| now - at < LIST_EVERY && (then, count) == (connections, bdevs);
        if self.listed.is_some_and(is_current) && !self.is_behind {
            return Ok(());
        }
        let mut subsystems: Vec<Subsystem> =
            client.call("nvmf_get_subsystems", Value::Null)?.unwrap_or_default();
        subsystems.retain(|each| !each.namespaces.is_empty());
        self.ask_due(client, &subsystems, connections, now)?;
        let mut endpoints = None;
        let mut by_listeners: BTreeMap<Vec<Option<SocketAddr>>, Vec<Arc<Initiator>>> = BTreeMap::new();
        let mut describe = |subsystem: &Subsystem| {
            let listeners = &subsystem.listen_addresses;
            let mut initiators = self
                .asked
                .get(&subsystem.nqn)
                .filter(|asked| asked.connections == connections)
                .and_then(|asked| asked.initiators.clone());
            let mut known = initiators.clone().unwrap_or_default();
            if initiators.is_none()
                && let Some(process) = client.process
            {
                let endpoints = endpoints.get_or_insert_with(|| process.endpoints());
                let key = listeners.iter().map(Address::socket).collect();
                known.clone_from(by_listeners.entry(key).or_insert_with(|| connected(subsystem, endpoints)));
                // A connection to a listener that several share could be for any of them.
                initiators = (subsystems.len() == 1 || known.is_empty()).then(|| known.clone());
            }
            if known.is_empty() {
                known = listeners
                    .iter()
                    .map(|each| placed(each.transport(), each.socket(), None, None))
                    .collect();
            }
            let mut common = Export::common_to(&known);
            common.host_address.take_if(|_| initiators.is_none());
            let namespaces = subsystem.namespaces.iter().map(|each| {
                (Nsid(each.nsid), Arc::new(Backing { path: each.bdev_name.clone(), disks: Vec::new() }))
            });
            Export {
                nqn: subsystem.nqn.clone(),
                namespaces: namespaces.into_map(),
                common: common.into(),
                initiators,
            }
        };
        self.all = subsystems.iter().map(&mut describe).collect();
        let over_tcp = subsystems
            .iter()
            .flat_map(|each| &each.listen_addresses)
            .filter(|each| each.transport() == Transport::Tcp);
        self.tcp_ports =
            Arc::new(over_tcp.filter_map(Address::socket).map(|socket| socket.port()).into_set());
        self.listed = Some((now, connections, bdevs));
        Ok(())
    }
}
