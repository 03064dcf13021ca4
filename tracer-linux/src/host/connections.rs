//! Gives the retransmits and long waits of each NVMe/TCP connection to the controller that owns it.
//!
//! The kernel does not say whose a socket is. Addresses narrow it down, but the subsystems of one
//! array share even those. So a controller is also ruled out as the owner of a socket that has carried
//! more than all of that controller's I/O. What still has several possible owners goes to none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::disks::{self, Statistics};
use super::sampler::Wanted;
use super::sockets::{self, Cookie, Ends, Socket};
use super::sysfs;
use super::tcp_waits::{BEYOND_DELAYED_ACK, Wait};
use crate::clock;
use nvmelag_core::model::{Context, Counter, Device, Moment, Nanos};
use nvmelag_core::order::IntoOrdered;

/// The command, its response and the headers of its data, generously.
const BYTES_PER_REQUEST: u64 = 512;
/// A request in flight may have moved this much without being counted yet.
const LARGEST_REQUEST: u64 = 8 << 20;
/// Admin commands are in no disk's statistics: some pages of identity or log, and the keep-alives.
const ADMIN_BYTES: u64 = 16 << 10;
const KEEP_ALIVE_BYTES_PER_SECOND: f64 = 256.0;
/// Disks and sockets are not read at the same instant.
const MARGIN: u64 = 2;
const WAITS: [Counter; 2] = [Counter::TcpUnacknowledgedMillis, Counter::TcpWindowLimitedMillis];

/// One controller at one listing of the sockets.
#[derive(Clone, Debug)]
struct Candidate {
    ends: Ends,
    interface: Option<String>,
    /// The most that its ended requests can have put on the wire, if the kernel counts them.
    volume: Option<u64>,
    in_flight: u64,
}

fn candidates(devices: &[Arc<Device>]) -> BTreeMap<String, Candidate> {
    let mut candidates = BTreeMap::new();
    for device in devices {
        let (Some(name), Some(ends)) = (&device.controller, Ends::of(device)) else { continue };
        let idle = || Candidate { ends, interface: device.interface.clone(), volume: Some(0), in_flight: 0 };
        let candidate = candidates.entry(name.clone()).or_insert_with(idle);
        let is_counted = sysfs::parse(disks::folder(&device.name).join("queue/iostats")) == Some(1);
        match (&mut candidate.volume, Statistics::of(&device.name)) {
            (Some(volume), Some(disk)) if is_counted => {
                *volume += disk.bytes + disk.ended * BYTES_PER_REQUEST;
                candidate.in_flight += disk.in_flight;
            }
            _ => candidate.volume = None,
        }
    }
    candidates
}

/// The sockets and controllers at one moment.
#[derive(Default)]
struct Listing {
    at: Moment,
    sockets: BTreeMap<Cookie, Socket>,
    controllers: BTreeMap<String, Candidate>,
}

impl Listing {
    /// The most that a controller can have moved since `earlier`.
    fn most_moved(&self, earlier: &Self, name: &str) -> Option<u64> {
        let controller = self.controllers.get(name)?;
        let ended = controller.volume?.checked_sub(earlier.controllers.get(name)?.volume?)?;
        let elapsed: Nanos = self.at - earlier.at;
        let admin = ADMIN_BYTES + (elapsed.seconds() * KEEP_ALIVE_BYTES_PER_SECOND) as u64;
        Some(ended * MARGIN + controller.in_flight * LARGEST_REQUEST + admin)
    }

    /// Each connection by the host's socket, with its retransmits since `earlier`. Where the target is
    /// on this host too, those of its end are included.
    fn connections(&self, earlier: &Self) -> Vec<(Cookie, &Socket, u64)> {
        let increase = |cookie: &Cookie, socket: &Socket| {
            earlier
                .sockets
                .get(cookie)
                .map_or(0, |before| socket.retransmits.saturating_sub(before.retransmits))
        };
        let by_ends: BTreeMap<(SocketAddr, SocketAddr), u64> = self
            .sockets
            .iter()
            .map(|(cookie, socket)| ((socket.local, socket.remote), increase(cookie, socket)))
            .into_map();
        let mut connections = Vec::new();
        for (cookie, socket) in &self.sockets {
            let of_target = by_ends.get(&(socket.remote, socket.local)).copied().unwrap_or(0);
            connections.push((*cookie, socket, increase(cookie, socket) + of_target));
        }
        connections
    }
}

/// Connections wait side by side, so the worst stands for all. Retransmits add up.
fn combine(counter: Counter, all: &mut u64, of_one: u64) {
    *all = if WAITS.contains(&counter) { of_one.max(*all) } else { *all + of_one };
}

/// Follows the connections of all NVMe/TCP controllers.
#[derive(Default)]
pub struct Connections {
    last: Listing,
    /// Of the sockets in `last`.
    waits: BTreeMap<Cookie, Wait>,
    /// The controllers that cannot own each socket, as far as its traffic has shown.
    ruled_out: BTreeMap<Cookie, BTreeSet<String>>,
}

impl Connections {
    /// Adds the increases since the last call.
    pub fn read(&mut self, wanted: &Wanted, context: &mut Context) {
        let devices = &wanted.all_devices;
        let tcp = devices.iter().filter_map(|device| Some((device.controller.as_ref()?, Ends::of(device)?)));
        let present: BTreeMap<&String, Ends> = tcp.into_map();
        let known: BTreeMap<&String, Ends> =
            self.last.controllers.iter().map(|(name, each)| (name, each.ends)).into_map();
        // Listing sockets walks all of the host's, so it is done only when one has retransmitted or may be stuck.
        let may_wait = wanted.oldest_on_tcp.is_some_and(|age| age >= BEYOND_DELAYED_ACK)
            || self.waits.values().any(Wait::is_long);
        if present == known && !may_wait && context.host.get(&Counter::TcpRetransmits) == Some(&0) {
            for &name in present.keys() {
                let counters = &mut context.controllers.entry(name.clone()).or_default().counters;
                counters.insert(Counter::TcpRetransmits, 0);
                let is_traced = wanted.devices.iter().any(|device| device.controller.as_ref() == Some(name));
                if is_traced && wanted.oldest_on_tcp.is_some() {
                    counters.extend(WAITS.map(|counter| (counter, 0)));
                }
            }
            return;
        }
        let targets: Vec<SocketAddr> = present.values().map(|ends| ends.target).collect();
        if let Ok(sockets) = sockets::connected_to(&targets) {
            self.attribute(
                Listing { at: clock::moment(), sockets, controllers: candidates(devices) },
                context,
            );
        }
    }

    /// The controllers that could own a socket.
    fn owners<'a>(&mut self, now: &'a Listing, cookie: Cookie, socket: &Socket) -> Vec<&'a String> {
        let fitting = now.controllers.iter().filter(|(_, controller)| controller.ends.fit(socket));
        let fitting: Vec<&String> = fitting.map(|(name, _)| name).collect();
        if fitting.len() < 2 {
            return fitting;
        }
        let ruled_out = self.ruled_out.entry(cookie).or_default();
        let moved =
            self.last.sockets.get(&cookie).map_or(0, |before| socket.bytes.saturating_sub(before.bytes));
        for &name in &fitting {
            if now.most_moved(&self.last, name).is_some_and(|most| moved > most) {
                ruled_out.insert(name.clone());
            }
        }
        // Passthrough commands are in no statistics, and can rule out everyone.
        if fitting.iter().all(|&name| ruled_out.contains(name)) {
            ruled_out.clear();
        }
        fitting.into_iter().filter(|&name| !ruled_out.contains(name)).collect()
    }

    /// The increase of each of [`WAITS`], in milliseconds.
    fn follow_wait(&mut self, now: Moment, cookie: Cookie, socket: &Socket) -> Option<[(Counter, u64); 2]> {
        let earlier = self.waits.get(&cookie).copied();
        let wait = Wait::new(socket.sending?, earlier.map(|earlier| (earlier, now - self.last.at)));
        self.waits.insert(cookie, wait);
        let increase = wait.increase(earlier.as_ref());
        Some(WAITS.map(|counter| match increase {
            Some((waits_for, time)) if waits_for == counter => (counter, time.0 / Nanos::millis(1).0),
            _ => (counter, 0),
        }))
    }

    fn attribute(&mut self, now: Listing, context: &mut Context) {
        let mut own: BTreeMap<(&String, Counter), u64> =
            now.controllers.keys().map(|name| ((name, Counter::TcpRetransmits), 0)).into_map();
        let mut in_doubt = BTreeSet::new();
        for (cookie, socket, retransmits) in now.connections(&self.last) {
            let owners = self.owners(&now, cookie, socket);
            let Some(&first) = owners.first() else { continue };
            let waits = self.follow_wait(now.at, cookie, socket);
            for (counter, amount) in
                waits.into_iter().flatten().chain([(Counter::TcpRetransmits, retransmits)])
            {
                if owners.len() == 1 || amount == 0 {
                    for &owner in &owners {
                        combine(counter, own.entry((owner, counter)).or_default(), amount);
                    }
                    continue;
                }
                in_doubt.extend(owners.iter().map(|&owner| (owner, counter)));
                if let Some(interface) = &now.controllers[first].interface {
                    let tally = context.interfaces.entry(interface.clone()).or_default();
                    combine(counter, tally.entry(counter).or_default(), amount);
                }
            }
        }
        for ((name, counter), amount) in own {
            // A zero would clear a controller that may have been the one.
            if amount > 0 || !in_doubt.contains(&(name, counter)) {
                context.controllers.entry(name.clone()).or_default().counters.insert(counter, amount);
            }
        }
        self.waits.retain(|cookie, _| now.sockets.contains_key(cookie));
        self.ruled_out.retain(|cookie, _| now.sockets.contains_key(cookie));
        self.last = now;
    }
}

#[cfg(test)]
mod tests {
    use super::super::sockets::Sending;
    use super::*;

    const MIB: u64 = 1 << 20;

    /// One controller and its one socket: their source address, bytes and retransmits.
    type Path = (&'static str, u64, u64);

    fn listing(paths: [Path; 2]) -> Listing {
        let target = "10.0.0.9:4420".parse().unwrap();
        let mut listing = Listing::default();
        for (index, (source, bytes, retransmits)) in (0_u16..).zip(paths) {
            let local = SocketAddr::new(source.parse().unwrap(), 5000 + index);
            let socket = Socket {
                local,
                remote: target,
                interface: None,
                retransmits,
                bytes,
                sending: Some(Sending::default()),
                tos: None,
                priority: None,
            };
            listing.sockets.insert(Cookie(index.into()), socket);
            let ends = Ends { target, source: Some(local.ip()), interface: None };
            let controller =
                Candidate { ends, interface: Some("eth0".into()), volume: Some(bytes), in_flight: 0 };
            listing.controllers.insert(format!("nvme{index}"), controller);
        }
        listing
    }

    /// What the two controllers and their interface are given for the last of the listings.
    fn attributed(listings: &[[Path; 2]]) -> [Option<u64>; 3] {
        let mut connections = Connections::default();
        let mut context = Context::default();
        for &paths in listings {
            context = Context::default();
            connections.attribute(listing(paths), &mut context);
        }
        let of_controller = |name| context.controllers.get(name).map(|each| &each.counters);
        [of_controller("nvme0"), of_controller("nvme1"), context.interfaces.get("eth0")]
            .map(|tally| tally?.get(&Counter::TcpRetransmits).copied())
    }

    const A: &str = "10.0.0.1";
    const B: &str = "10.0.0.2";

    #[test]
    fn controllers_are_told_apart_by_their_source_address() {
        assert_eq!(
            attributed(&[[(A, 0, 3), (B, 0, 0)], [(A, MIB, 10), (B, MIB, 0)]]),
            [Some(7), Some(0), None]
        );
    }

    #[test]
    fn an_idle_controller_does_not_own_a_busy_socket_even_when_it_is_busy_later() {
        let listings = [[(A, 0, 0), (A, 0, 0)], [(A, MIB, 1), (A, 0, 0)], [(A, 2 * MIB, 8), (A, MIB, 0)]];
        assert_eq!(attributed(&listings), [Some(7), Some(0), None]);
    }

    #[test]
    fn what_could_be_either_controllers_goes_to_their_interface() {
        assert_eq!(attributed(&[[(A, 0, 0), (A, 0, 0)], [(A, MIB, 7), (A, MIB, 0)]]), [None, None, Some(7)]);
    }
}
