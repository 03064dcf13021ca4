//! The kinds of synthetic case, and the hosts that they share. A fault always strikes the first volume,
//! array or port of its sort; everything else about the host is drawn at random.

/// Names each function as a kind.
macro_rules! kinds {
    ($($name:ident),* $(,)?) => {
        pub const KINDS: &[super::Kind] = &[$(super::Kind { name: stringify!($name), build: $name }),*];
    };
}

mod drive;
mod fabric;
mod harmless;
mod host;
mod layers;
mod look_alikes;
mod outage;
mod pause;
pub mod saturation;
mod target;
mod tenants;

use std::ops::{Range, RangeInclusive};

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Device, Stage, Transport};

use crate::case::{Case, Chosen, Span, on_volume};
use crate::host::{Array, KIB};
use crate::label::Fault;

pub struct Kind {
    pub name: &'static str,
    build: fn(&mut Case),
}

impl Kind {
    pub fn case(&self, seed: u64) -> Case {
        let mut case = Case::new(self.name, seed);
        (self.build)(&mut case);
        case
    }
}

/// The long runs that false incidents are counted over.
pub const HEALTHY_HOURS: Kind = Kind { name: "healthy_hours", build: harmless::healthy_hours };

pub fn all() -> impl Iterator<Item = &'static Kind> {
    [
        drive::KINDS,
        host::KINDS,
        layers::KINDS,
        saturation::KINDS,
        fabric::KINDS,
        pause::KINDS,
        outage::KINDS,
        target::KINDS,
        tenants::KINDS,
        look_alikes::KINDS,
        harmless::KINDS,
    ]
    .into_iter()
    .flatten()
}

/// Hosts.
impl Case {
    /// For a kind that older recordings do not show at all.
    fn as_today(&mut self) {
        self.host.is_released = false;
    }

    pub fn drives(&mut self, count: RangeInclusive<usize>) -> Range<usize> {
        let count = self.random.whole(count);
        self.host.add_drives(&mut self.random, count, self.demand)
    }

    /// A few local drives of one or two models, and now and then a full chassis.
    fn local_host(&mut self) {
        let is_large = self.random.chance(0.05);
        let drives = self.drives(if is_large { 8..=24 } else { 1..=3 });
        if self.random.chance(0.3) {
            self.host.stripe(drives);
        }
        if self.random.chance(0.3) {
            self.drives(1..=2);
        }
    }

    fn transport(&mut self) -> Transport {
        self.random.pick(&[Transport::Tcp, Transport::Rdma])
    }

    fn array(
        &mut self,
        transport: Transport,
        ports: Range<usize>,
        namespaces: RangeInclusive<usize>,
    ) -> Range<usize> {
        let array =
            Array { transport, ports, namespaces: self.random.whole(namespaces), shares_address: false };
        self.host.add_array(&mut self.random, &array, self.demand)
    }

    /// One namespace behind one path, and nothing to compare it with.
    fn lone_path(&mut self, transport: Transport) {
        self.array(transport, 0..1, 1..=1);
    }

    /// One or two arrays behind one or two ports, and perhaps a local drive.
    fn fabric_host(&mut self, transport: Transport) {
        let ports = 0..self.random.whole(1..=2);
        for _ in 0..self.random.whole(1..=2) {
            self.array(transport, ports.clone(), 1..=2);
        }
        self.drives(0..=1);
    }

    fn any_host(&mut self) {
        if self.random.chance(0.5) {
            self.local_host();
        } else {
            let transport = self.transport();
            self.fabric_host(transport);
        }
    }
}

/// Changes and labels that several kinds share.
impl Case {
    /// Adds enough to one stage that the chosen paths all become at least `factor` times slower.
    fn delay(&mut self, span: &Span, chosen: impl Chosen, stage: Stage, factor: f64) {
        let extra = self.latency(chosen) * (factor - 1.0);
        self.change_paths(span, chosen, move |path| path.stages[stage] += extra);
    }

    fn names(&self, chosen: impl Chosen, name: impl Fn(&Device) -> Vec<Option<String>>) -> Vec<String> {
        let paths = self.host.paths().filter(|path| chosen(path));
        paths.flat_map(|path| name(&path.device)).flatten().collect()
    }

    /// The names of the chosen paths, of their namespaces and of their controllers.
    fn disk_names(&self, chosen: impl Chosen) -> Vec<String> {
        self.names(chosen, |device| device.names().map(|name| Some(name.to_owned())).collect())
    }

    fn expect_drive(&mut self, span: &Span, volume: usize) -> &mut Fault {
        let names = self.disk_names(on_volume(volume));
        self.expect(Cause::LocalDevice, span, on_volume(volume)).blame(CulpritKind::Device, names)
    }

    /// A target may be named by its NQN, or by the one namespace that suffered.
    fn expect_target(&mut self, span: &Span, chosen: impl Chosen) -> &mut Fault {
        let nqns = self.names(chosen, |device| vec![device.nqn.clone()]);
        let mut namespaces = self.names(chosen, |device| vec![Some(device.namespace.clone())]);
        namespaces.dedup();
        if namespaces.len() > 1 {
            namespaces.clear();
        }
        let fault = self.expect(Cause::Target, span, chosen).blame(CulpritKind::Target, nqns);
        fault.blame(CulpritKind::Target, namespaces.clone()).blame(CulpritKind::Device, namespaces)
    }

    /// The culprit is a path or its controller, or the port if that carries nothing else.
    fn expect_path(&mut self, cause: Cause, span: &Span, chosen: impl Chosen) -> &mut Fault {
        let paths = self.names(chosen, |device| vec![Some(device.name.clone()), device.controller.clone()]);
        let mut ports = self.names(chosen, |device| vec![device.interface.clone()]);
        let shared = self.names(move |path| !chosen(path), |device| vec![device.interface.clone()]);
        ports.retain(|port| !shared.contains(port));
        self.expect(cause, span, chosen).blame(CulpritKind::Path, paths).blame(CulpritKind::Port, ports)
    }

    /// For a lone path. Only RDMA's round trip tells the sides apart, and it cannot clear the way of large data.
    fn expect_side(&mut self, span: &Span, is_the_wire: bool) {
        let volume = &self.host.volumes[0];
        let has_large_data = volume.streams.iter().any(|stream| stream.bytes > 32 * KIB);
        if self.host.is_released || volume.paths[0].device.transport != Transport::Rdma {
            self.expect(Cause::FabricOrTarget, span, on_volume(0));
        } else if is_the_wire {
            self.expect_path(Cause::Fabric, span, on_volume(0));
        } else if has_large_data {
            self.expect(Cause::FabricOrTarget, span, on_volume(0)).or(Cause::Target);
        } else {
            self.expect_target(span, on_volume(0));
        }
    }

    fn expect_port(&mut self, cause: Cause, span: &Span, port: usize, chosen: impl Chosen) -> &mut Fault {
        let name = self.host.ports[port].name.to_string();
        self.expect(cause, span, chosen).blame(CulpritKind::Port, [name])
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_cause_but_unknown_is_the_label_of_some_synthetic_kind() {
        let labels: Vec<Cause> =
            all().flat_map(|kind| kind.case(0).faults).map(|fault| fault.cause).collect();
        let unlabelled: Vec<Cause> = Cause::iter().filter(|cause| !labels.contains(cause)).collect();
        assert_eq!(unlabelled, [Cause::Unknown]);
    }
}
