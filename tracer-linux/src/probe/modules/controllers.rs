//! Who each of the target's controllers is, from the probes' events.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData, RingBuf};
use nvmelag_common::modules::{Controller, NewControllerEvent, SocketAddress, transport};
use nvmelag_core::model::{Initiator, Target, Transport};
use nvmelag_core::text;

use super::layout::Layout;
use crate::host::exports;
use crate::probe::hooks::Hooks;
use crate::probe::take_map;

/// The probes forget a controller that has been idle for this many intervals, and announce it again if
/// it lives. Its name is kept for as long again, for a command that came just then.
const IDLE_INTERVALS: u32 = 60;
/// Routes and bonds change, so a controller's ports are looked up again after this many intervals.
const PLACE_LASTS: u32 = 30;
/// Each look-up takes about a millisecond, so a large target spreads them over intervals.
const PLACED_AGAIN_AT_ONCE: usize = 32;

struct Known {
    nqn: String,
    cntlid: u16,
    initiator: Arc<Initiator>,
    /// The index of the interface of a link-local address.
    scope: Option<u32>,
    /// Its kernel address.
    ctrl: u64,
    /// The arguments that have it announced again, while that may yield its addresses.
    again: Option<[u64; 3]>,
    idle_intervals: u32,
    intervals_since_placed: u32,
}

/// The controllers that have had commands lately, by subject.
pub struct Controllers {
    announcements: RingBuf<MapData>,
    remembered: HashMap<MapData, u64, [u8; size_of::<Controller>()]>,
    known: BTreeMap<u32, Known>,
}

/// With the scope of a link-local address.
fn socket_address(bytes: &SocketAddress) -> Option<(SocketAddr, Option<u32>)> {
    let port = u16::from_be_bytes(*bytes[2..].first_chunk()?);
    match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => Some((SocketAddr::new(IpAddr::from(*bytes[4..].first_chunk::<4>()?), port), None)),
        libc::AF_INET6 => {
            let address = Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?);
            let scope = u32::from_ne_bytes(*bytes[24..].first_chunk()?);
            // A port that listens on `::` sees IPv4 initiators under mapped addresses.
            Some((SocketAddr::new(address.to_canonical(), port), (scope != 0).then_some(scope)))
        }
        _ => None,
    }
}

impl Known {
    fn new(event: &NewControllerEvent) -> Self {
        let NewControllerEvent { ctrl, sq, subject, nqn, identity } = event;
        let (address, scope) = socket_address(&identity.address).unzip();
        let mut initiator = Initiator {
            hostnqn: Some(text::from_c(&identity.hostnqn)).filter(|name| !name.is_empty()),
            host_address: socket_address(&identity.host_address).map(|(address, _)| address.ip()),
            transport: Some(match identity.transport {
                transport::RDMA => Transport::Rdma,
                transport::FC => Transport::Fc,
                transport::TCP => Transport::Tcp,
                transport::LOOP => Transport::Loop,
                _ => Transport::Other,
            }),
            address,
            ..Initiator::default()
        };
        exports::place(&mut initiator, scope.flatten());
        let may_lack_layout = address.is_none()
            && matches!(identity.transport, transport::RDMA | transport::TCP | transport::FC);
        Self {
            nqn: text::from_c(nqn),
            cntlid: identity.cntlid as u16,
            initiator: Arc::new(initiator),
            scope: scope.flatten(),
            ctrl: *ctrl,
            again: may_lack_layout.then_some([*sq, identity.transport.into(), *subject]),
            idle_intervals: 0,
            intervals_since_placed: 0,
        }
    }
}

impl Controllers {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let (announcements, remembered) =
            (take_map(ebpf, "NEW_CONTROLLERS")?, take_map(ebpf, "CONTROLLERS")?);
        Ok(Self { announcements, remembered, known: BTreeMap::new() })
    }

    /// Has the probes forget all, since controllers may have come and gone while they were detached.
    pub fn forget_addresses(&mut self) {
        for ctrl in self.remembered.keys().flatten().collect::<Vec<_>>() {
            let _ = self.remembered.remove(&ctrl);
        }
    }

    /// Unless another controller has the address by now.
    fn forget_address(&mut self, ctrl: u64, subject: u32) {
        let remembered = self.remembered.get(&ctrl, 0).map(bytemuck::cast::<_, Controller>);
        if remembered.is_ok_and(|controller| controller.subject == u64::from(subject)) {
            let _ = self.remembered.remove(&ctrl);
        }
    }

    pub fn read_introductions(&mut self) {
        while let Some(read) = self.announcements.next().map(|bytes| bytemuck::try_pod_read_unaligned(&bytes))
        {
            let Ok::<NewControllerEvent, _>(event) = read else { continue };
            let subject = event.subject as u32;
            let mut known = Known::new(&event);
            match self.known.get(&subject).map(|before| before.ctrl) {
                // Asking once more would give the same.
                Some(ctrl) if ctrl == known.ctrl => known.again = None,
                Some(ctrl) => self.forget_address(ctrl, subject),
                None => {}
            }
            self.known.insert(subject, known);
        }
    }

    /// Learns the transports whose first controllers have come, and has those announced again.
    pub fn complete(&mut self, layout: &mut Layout, hooks: &Hooks) {
        for known in self.known.values_mut() {
            let Some((arguments, transport)) = known.again.take().zip(known.initiator.transport) else {
                continue;
            };
            match layout.learn_transport(transport) {
                Ok(()) => _ = hooks.run("lag_target_again", &arguments),
                Err(error) => log::debug!("the addresses of initiators cannot be seen: {error:#}"),
            }
        }
        self.read_introductions();
    }

    /// Gives `target` the names of a controller, if that has been announced.
    pub fn name(&self, subject: u32, target: Target) -> Option<Target> {
        let Known { nqn, cntlid, initiator, .. } = self.known.get(&subject)?;
        Some(Target { nqn: nqn.clone(), controller: *cntlid, initiator: initiator.clone(), ..target })
    }

    /// Once an interval.
    pub fn age(&mut self, was_active: impl Fn(u32) -> bool) {
        let mut long_idle = Vec::new();
        let mut placed = 0;
        for (&subject, known) in &mut self.known {
            known.idle_intervals = if was_active(subject) { 0 } else { known.idle_intervals + 1 };
            known.intervals_since_placed += 1;
            if known.idle_intervals == IDLE_INTERVALS {
                long_idle.push((known.ctrl, subject));
            }
            if known.idle_intervals == 0
                && known.intervals_since_placed >= PLACE_LASTS
                && placed < PLACED_AGAIN_AT_ONCE
            {
                exports::place(Arc::make_mut(&mut known.initiator), known.scope);
                known.intervals_since_placed = 0;
                placed += 1;
            }
        }
        for (ctrl, subject) in long_idle {
            self.forget_address(ctrl, subject);
        }
        self.known.retain(|_, known| known.idle_intervals < 2 * IDLE_INTERVALS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_given_as_its_initiator_knows_it() {
        let read = |text: &str, scope: u32| {
            let mut bytes = SocketAddress::default();
            bytes[..2].copy_from_slice(&(libc::AF_INET6 as u16).to_ne_bytes());
            bytes[2..4].copy_from_slice(&4420_u16.to_be_bytes());
            bytes[8..24].copy_from_slice(&text.parse::<Ipv6Addr>().unwrap().octets());
            bytes[24..28].copy_from_slice(&scope.to_ne_bytes());
            socket_address(&bytes).map(|(address, scope)| (address.to_string(), scope))
        };
        assert_eq!(read("::ffff:10.0.0.1", 0), Some(("10.0.0.1:4420".into(), None)));
        assert_eq!(read("fe80::1", 3), Some(("[fe80::1]:4420".into(), Some(3))));
        assert_eq!(socket_address(&SocketAddress::default()), None);
    }
}
