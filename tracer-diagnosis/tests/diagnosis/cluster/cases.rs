//! Seeded faults in a small cluster, each with its label. Every initiator reads from every target on two rails.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Neighbour};
use strum::{Display, EnumIter};

use super::scene::{Fault, Flow, Scene, port};
use crate::random::Random;

const INITIATORS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const TARGETS: [(&str, &str); 3] = [("t", "nqn.t"), ("u", "nqn.u"), ("v", "nqn.v")];
const RAILS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case", prefix = "cluster-")]
pub enum Kind {
    Healthy,
    SlowTarget,
    HungTarget,
    /// The slow target runs no nvmelag.
    SlowAppliance,
    TargetLink,
    InitiatorLink,
    Switch,
    LossyLink,
    HostQueueing,
    Storm,
}

/// A culprit's kind, its name, and its host's.
pub type Blamed = (CulpritKind, String, Option<String>);

pub struct Case {
    pub scene: Scene,
    /// `None` if nothing is wrong.
    pub cause: Option<Cause>,
    pub culprit: Option<Blamed>,
}

/// Initiators alternate between two switches of each rail, and the targets have a third.
fn switch(rail: usize, leaf: usize) -> String {
    format!("rail{rail}-leaf{leaf}")
}

fn cluster(initiators: usize, targets: usize, random: &mut Random) -> Scene {
    let names =
        INITIATORS[..initiators].iter().copied().chain(TARGETS[..targets].iter().map(|target| target.0));
    let mut scene = Scene::new(&names.collect::<Vec<_>>(), Vec::new());
    let (delay, rest) = (random.log_uniform(8_000.0, 100_000.0) as u64, random.uniform(0.0, 0.3));
    for initiator in 0..initiators {
        for (target, rail) in (0..targets).flat_map(|target| (0..RAILS).map(move |rail| (target, rail))) {
            let (nqn, cntlid) = (TARGETS[target].1, (1 + initiator * RAILS + rail) as u16);
            scene.flows.push(Flow {
                rail,
                nqn,
                cntlid,
                delay,
                rest,
                ..Flow::new(initiator, initiators + target, &[])
            });
        }
    }
    for host in &mut scene.hosts {
        let leaf = if host.number < initiators { host.number % 2 } else { 2 };
        let neighbour = |rail| (port(rail), Neighbour { switch: switch(rail, leaf), port: host.name.into() });
        host.neighbours = (0..RAILS).map(neighbour).collect();
        host.millis_ahead = if random.chance(0.1) { 20_000 } else { random.whole(0..=400) as u64 };
    }
    scene
}

impl Case {
    /// It has between 4 and `most_initiators` initiators, and 2 or 3 targets.
    pub fn new(kind: Kind, seed: u64, most_initiators: usize) -> Self {
        let mut random = Random::new(&kind.to_string(), seed);
        let initiators = random.whole(4..=most_initiators);
        let mut scene = cluster(initiators, random.whole(2..=initiators.min(6) / 2), &mut random);
        let start = random.whole(30..=45) as u64;
        let during = start..start + random.whole(6..=20) as u64;
        let (host, target) = (random.whole(0..=initiators - 1), initiators);
        let rail = if kind == Kind::Storm { 0 } else { random.whole(0..=RAILS - 1) };
        let blamed = |kind, name: &str, host: Option<&str>| (kind, name.into(), host.map(String::from));
        let port_of = |host| blamed(CulpritKind::Port, &port(rail), Some(host));
        let (name, nqn) = TARGETS[0];
        let subsystem = blamed(CulpritKind::Target, nqn, Some(name));
        let (fault, cause, culprit) = match kind {
            Kind::Healthy => return Self { scene, cause: None, culprit: None },
            Kind::SlowTarget => (Fault::SlowTarget, Cause::Target, subsystem),
            Kind::HungTarget => (Fault::Hang, Cause::Target, subsystem),
            Kind::SlowAppliance => (Fault::SlowTarget, Cause::Target, blamed(CulpritKind::Target, nqn, None)),
            Kind::TargetLink => (Fault::SlowWire, Cause::Fabric, port_of(name)),
            Kind::InitiatorLink => (Fault::SlowWire, Cause::Fabric, port_of(INITIATORS[host])),
            Kind::Switch => {
                (Fault::SlowWire, Cause::Fabric, blamed(CulpritKind::Switch, &switch(rail, host % 2), None))
            }
            Kind::LossyLink => (Fault::Loss, Cause::FabricLoss, port_of(INITIATORS[host])),
            Kind::HostQueueing => (
                Fault::SlowSubmit,
                Cause::HostQueueing,
                blamed(CulpritKind::Host, "", Some(INITIATORS[host])),
            ),
            Kind::Storm => (Fault::Blocked, Cause::PfcStorm, port_of(name)),
        };
        let is_hit = |flow: &Flow| match kind {
            Kind::TargetLink | Kind::Storm => (flow.target, flow.rail) == (target, rail),
            Kind::InitiatorLink | Kind::LossyLink => (flow.initiator, flow.rail) == (host, rail),
            Kind::Switch => (flow.initiator % 2, flow.rail) == (host % 2, rail),
            Kind::HostQueueing => flow.initiator == host,
            _ => flow.target == target,
        };
        scene
            .flows
            .iter_mut()
            .filter(|flow| is_hit(flow))
            .for_each(|flow| flow.faults.push((during.clone(), fault)));
        if kind == Kind::Storm {
            scene.hosts[target].storms.push((during.clone(), "3-tx"));
            scene.hosts[host].storms.push((during, "3-rx"));
        } else if kind == Kind::SlowAppliance {
            scene.hosts.remove(target);
        }
        Self { scene, cause: Some(cause), culprit: Some(culprit) }
    }
}
