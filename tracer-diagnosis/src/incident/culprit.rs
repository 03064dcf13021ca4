//! Names what is to blame for a cause.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::Cause;

use crate::attribute::{Location, location};
use crate::finding::{BackingLayer, Culprit, Evidence, HostFinding, Symptom, TargetSignal};
use crate::localize::Suspects;
use crate::measure::User;
use crate::topology::{Component, HostId, Server, Topology};

/// The findings that say where a fault is, worst first and at least one.
pub struct AffectedDevices<'a> {
    pub topology: &'a Topology,
    pub findings: &'a [&'a HostFinding],
    pub suspects: &'a Suspects<'a>,
}

impl AffectedDevices<'_> {
    fn host(&self) -> HostId {
        self.findings[0].host
    }

    fn evidence(&self) -> impl Iterator<Item = &Evidence> {
        self.findings.iter().flat_map(|each| &each.evidence)
    }

    fn here(&self, kind: CulpritKind, name: &str) -> Culprit {
        Culprit::new(kind, name, Some(self.host()))
    }

    fn user(&self, user: &User) -> Option<Culprit> {
        // The root cgroup holds the kernel's own threads, and can be given no limit.
        let id = user.id().filter(|_| !matches!(user, User::Tenant(cgroup) if cgroup.is_root()))?;
        Some(if matches!(user, User::Tenant(_)) {
            self.here(CulpritKind::Tenant, &id)
        } else {
            Culprit::initiator(self.topology, &id)
        })
    }

    fn server(&self, server: Server) -> Culprit {
        match server {
            Server::Host(host) => {
                Culprit::new(CulpritKind::Target, &self.topology.host(host).name, Some(host))
            }
            Server::Appliance(address) => Culprit::new(CulpritKind::Target, address, None),
        }
    }

    pub fn component(&self, component: Component) -> Culprit {
        let path = self.findings.iter().find(|each| each.is_path()).unwrap_or(&self.findings[0]);
        let target = self.topology.target_of(path.host, &path.device);
        match component {
            Component::Volume(server, nqn, _) | Component::Subsystem(server, nqn) => {
                Culprit { name: nqn.into(), ..self.server(server) }
            }
            Component::Drive(host, name) => Culprit::new(CulpritKind::Device, name, Some(host)),
            Component::Server(server) => self.server(server),
            Component::Route(host, ..) => Culprit::new(CulpritKind::Path, &path.device.name, Some(host)),
            Component::Port(host, name) => Culprit::new(CulpritKind::Port, name, Some(host)),
            Component::TargetPort(address) => match target.map(|target| (target.host, &target.ports[..])) {
                Some((host, [port])) => Culprit::new(CulpritKind::Port, port, Some(host)),
                _ => Culprit::new(CulpritKind::Target, address, target.map(|target| target.host)),
            },
            Component::Switch(name) => Culprit::new(CulpritKind::Switch, name, None),
            Component::Rail(name) => Culprit::new(CulpritKind::Rail, name, None),
            Component::Host(host) => Culprit::new(CulpritKind::Host, "", Some(host)),
        }
    }

    /// The narrowest part of the wire that they all use, and that no healthy path does.
    pub fn part_of_wire(&self) -> Option<Culprit> {
        let connection = |each: &HostFinding| {
            (each.host, each.device.controller.clone().unwrap_or(each.device.name.clone()))
        };
        let worst = self.findings[0];
        if self.findings.iter().all(|each| !each.is_target && connection(each) == connection(worst)) {
            return Some(self.here(CulpritKind::Path, &worst.device.name));
        }
        // A route of several connections is named by one of its ends. A whole host is named only where
        // other hosts are known, since it says no more than that several ports were slow.
        let is_alone = self.topology.hosts.len() == 1;
        let best = self.suspects.best(|each| match each {
            Component::Route(..) => false,
            Component::Host(_) => !is_alone,
            // All the links of a target.
            Component::Server(_) => self.suspects.host_count() > 1,
            _ => !each.is_of_target(),
        });
        let best = best.iter().find(|each| !each.is_of_target()).or(best.first());
        best.map(|&component| self.component(component))
    }

    /// The port that the target saw pause on, or else the path's own.
    fn paused_port(&self) -> Option<Culprit> {
        let at_target = self.findings.iter().filter_map(|each| each.endpoint()).find_map(|endpoint| {
            match &endpoint.signal {
                Some(TargetSignal::Pause { port, .. }) => {
                    Some(Culprit::new(CulpritKind::Port, port, Some(endpoint.host)))
                }
                _ => None,
            }
        });
        at_target.or_else(|| {
            self.evidence().find_map(|evidence| match evidence {
                Evidence::Pause { port, .. } => Some(self.here(CulpritKind::Port, port)),
                _ => None,
            })
        })
    }

    fn disk(&self) -> Culprit {
        // A target only passes on what its disk does.
        let worst = self.findings.iter().find(|each| !each.is_target).unwrap_or(&self.findings[0]);
        let neighbour = worst.evidence.iter().find_map(|evidence| match evidence {
            Evidence::BusyNeighbour(device) => Some(device),
            _ => None,
        });
        let kind = if worst.is_target { CulpritKind::Target } else { CulpritKind::Device };
        self.here(kind, &neighbour.unwrap_or(&worst.device).name)
    }

    /// An initiator comes before the tenant that stands for the target on its disk.
    fn surging_user(&self) -> Option<&User> {
        let named = || self.evidence().filter_map(Evidence::surging_user);
        named().find(|user| matches!(user, User::Initiator { .. })).or_else(|| named().next())
    }

    /// The disk or the layer behind a namespace that this host serves.
    fn backing(&self) -> Option<Culprit> {
        let name = match self.findings.iter().filter(|each| each.is_target).find_map(|each| each.backing())? {
            (_, BackingLayer::Disk(disk)) => &disk.name,
            (backing, BackingLayer::AboveDisks | BackingLayer::Bdev) => {
                backing.path.strip_prefix("/dev/").unwrap_or(&backing.path)
            }
            (_, BackingLayer::NotDisks | BackingLayer::Unknown | BackingLayer::Spdk(_)) => return None,
        };
        Some(self.here(CulpritKind::Device, name))
    }

    /// The one subsystem that they use, or else the one machine.
    pub fn target(&self) -> Option<Culprit> {
        let is_here = |each: &&HostFinding| {
            each.is_target || each.evidence.iter().any(|each| matches!(each, Evidence::TargetTime(_)))
        };
        let server = match self.findings.iter().copied().find(is_here) {
            Some(here) => Some(Server::Host(here.host)),
            None => self.suspects.server(),
        };
        let remote = self.findings.iter().filter(|each| each.cause() != Cause::LocalDevice);
        let mut nqns = remote.filter_map(|each| each.device.nqn.as_deref());
        match (nqns.next().filter(|&first| nqns.all(|nqn| nqn == first)), server) {
            (Some(nqn), Some(server)) => Some(self.component(Component::Subsystem(server, nqn))),
            (Some(nqn), None) => Some(Culprit::new(CulpritKind::Target, nqn, None)),
            (None, server) => server.map(|server| self.server(server)),
        }
    }

    /// For the findings of one host.
    pub fn culprit(&self, cause: Cause) -> Option<Culprit> {
        let is_about_volume = |each: &&&HostFinding| {
            each.cause() == cause && (cause == Cause::Volume || matches!(each.symptom, Symptom::Volume(_)))
        };
        if let Some(name) = self.findings.iter().filter(is_about_volume).find_map(|each| each.blamed_volume())
        {
            return Some(self.here(CulpritKind::Volume, name));
        }
        if let crate::finding::Symptom::FileSystem { file_system, .. } = &self.findings[0].symptom {
            return Some(self.here(CulpritKind::Filesystem, file_system.name()));
        }
        match location(cause) {
            Location::Wire if matches!(cause, Cause::PfcStorm | Cause::PfcCongestion) => self.paused_port(),
            Location::Connection if cause == Cause::ControllerReset && !self.findings[0].is_path() => {
                Some(self.disk())
            }
            Location::Wire | Location::Connection => self.part_of_wire(),
            Location::Target => self.backing().or_else(|| self.target()),
            Location::Workload => {
                let user = if cause == Cause::Throttled {
                    self.findings[0].symptom.limited()
                } else {
                    self.surging_user()
                };
                user.and_then(|user| self.user(user)).or_else(|| Some(self.disk()))
            }
            Location::Drive | Location::Device => Some(self.disk()),
            Location::Host => Some(self.here(CulpritKind::Host, "")),
            Location::WireOrTarget | Location::Unknown => None,
        }
    }
}
