//! Cuts an interval into a window for each namespace that this host serves.
//!
//! A namespace is known only by its commands. So what is behind it and who uses it is remembered, for the
//! intervals in which its commands are stuck or do not arrive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvmelag_core::model::{
    Backing, Device, Histogram, Initiator, Interval, IoCount, Merge, Moment, Nsid, ServedNamespace, Spdk,
    Target, Transport,
};

use super::backing::Disks;
use super::series::{Series, class_of_mean_size};
use super::subject::blank;
use super::subject::{Subject, add_network};
use super::users::{Use, User, Users};
use super::window::DeviceWindow;
use crate::params::measure::{INITIATOR_LINGERS, NAMESPACE_LINGERS};

/// A subsystem's NQN, and a namespace if the commands' is known.
type Key = (String, Option<Nsid>);

#[derive(Clone)]
struct Export {
    /// Named by the NQN, with the ports of its initiators.
    device: Arc<Device>,
    backing: Option<Arc<Backing>>,
    last_seen: Moment,
}

impl Export {
    fn new((nqn, nsid): &Key) -> Self {
        let device = Device { nqn: Some(nqn.clone()), nsid: nsid.map(|nsid| nsid.0), ..Device::named(nqn) };
        Self { device: device.into(), backing: None, last_seen: Moment::default() }
    }

    /// Ports are only added, since a baseline knows them by their place.
    fn reached_by(&mut self, initiator: &Initiator) {
        for port in &initiator.ports {
            if !self.device.ports.contains(port) {
                Arc::make_mut(&mut self.device).ports.push(port.clone());
            }
        }
        if let Some(transport) = initiator.transport.filter(|_| self.device.transport == Transport::Other) {
            let device = Arc::make_mut(&mut self.device);
            device.transport = transport;
            device.interface.clone_from(&initiator.interface);
        }
    }
}

/// What this host has lately served, and to whom.
#[derive(Clone, Default)]
pub struct Exports {
    namespaces: BTreeMap<Key, Export>,
    /// By port, each with when it was last seen.
    initiators: BTreeMap<String, BTreeMap<User, Moment>>,
    /// The sum of the intervals' lengths.
    now: Moment,
}

fn add_commands(window: &mut DeviceWindow, target: &Target, served: &ServedNamespace) {
    window.ops.merge_from(&served.ops);
    window.all_ops.merge_from(&served.all_ops);
    window.spdk.merge_from(&target.spdk.clone().map(|spdk| Spdk { initiators: None, ..spdk }));
    for (&op, latency) in served.ops.iter().filter(|(_, latency)| !latency.total.is_empty()) {
        let series = Series { op, size: class_of_mean_size(latency) };
        window.series.entry(series).or_default().merge_from(&latency.total);
        let used = Use::new(latency.bytes, &latency.total, &Histogram::default());
        window.users.add((User::from(&*target.initiator), op), &used);
    }
}

/// An initiator gets in the way of every namespace on the same disks, in whichever subsystem.
fn share_users(windows: &mut BTreeMap<Subject, DeviceWindow>) {
    let disks_of = |window: &DeviceWindow| {
        window.behind.as_ref().map(|behind| behind.backing.disks.clone()).filter(|disks| !disks.is_empty())
    };
    let mut pools: BTreeMap<Vec<String>, Users> = BTreeMap::new();
    for window in windows.values() {
        let Some(disks) = disks_of(window) else { continue };
        let pool = pools.entry(disks).or_default();
        for (flow, used) in &window.users.0 {
            pool.add(flow.clone(), &Use { is_own: false, ..used.clone() });
        }
    }
    pools.values_mut().for_each(Users::trim);
    for window in windows.values_mut() {
        window.users.trim();
        let Some(pool) = disks_of(window).and_then(|disks| pools.get(&disks)) else { continue };
        for (flow, used) in &pool.0 {
            let is_own = window.users.0.contains_key(flow);
            window.users.0.insert(flow.clone(), Use { is_own, ..used.clone() });
        }
    }
}

impl Exports {
    /// The initiators that use a port.
    pub fn behind(&self, port: &str) -> impl Iterator<Item = &User> {
        self.initiators.get(port).into_iter().flat_map(BTreeMap::keys)
    }

    fn note_initiators(&mut self, interval: &Interval) {
        for target in interval.activity.targets.values() {
            for initiator in target.initiators() {
                for port in &initiator.ports {
                    self.initiators
                        .entry(port.clone())
                        .or_default()
                        .insert(User::from(&**initiator), self.now);
                }
            }
        }
        self.initiators.retain(|_, users| {
            users.retain(|_, seen| self.now - *seen < INITIATOR_LINGERS);
            !users.is_empty()
        });
    }

    /// Errors are counted by controller, so their namespace is known only if the subsystem uses one.
    fn only_namespace(&self, nqn: &str) -> Option<Nsid> {
        let from = (nqn.to_owned(), Some(Nsid(0)));
        let mut own = self.namespaces.range(from..).take_while(|((name, _), _)| name == nqn);
        let ((_, first), _) = own.next()?;
        first.filter(|_| own.next().is_none())
    }

    fn export_of(&mut self, target: &Target, nsid: Option<Nsid>, now: Moment) -> &mut Export {
        let export = self.namespaces.entry((target.nqn.clone(), nsid)).or_insert_with_key(Export::new);
        export.last_seen = now;
        export.reached_by(&target.initiator);
        export
    }

    /// Notes every namespace that `target` gives a sign of.
    fn note_namespaces(&mut self, target: &Target, now: Moment) {
        for (&nsid, served) in &target.namespaces {
            let export = self.export_of(target, Some(nsid), now);
            export.backing = served.backing.clone().or(export.backing.take());
        }
        if target.namespaces.is_empty() && target.queues.values().any(|times| !times.is_empty()) {
            self.export_of(target, None, now);
        }
        if let Some(pending) = target.oldest {
            self.export_of(target, pending.nsid, now);
        }
    }

    fn add_target(&self, windows: &mut BTreeMap<Subject, DeviceWindow>, target: &Target) {
        let subject = |nsid| Subject::Target(target.nqn.clone(), nsid);
        for (&nsid, served) in &target.namespaces {
            if let Some(window) = windows.get_mut(&subject(Some(nsid))) {
                add_commands(window, target, served);
            }
        }
        if target.namespaces.is_empty()
            && let Some(window) = windows.get_mut(&subject(None))
            && let times = target.total()
            && times.count() > 0
        {
            window.series.entry(Series::TARGET).or_default().merge_from(&times);
        }
        if let Some(pending) = target.oldest
            && let Some(window) = windows.get_mut(&subject(pending.nsid))
        {
            window.oldest = window.oldest.max(Some(pending.into()));
        }
        if target.error_count() > 0
            && let Some(window) = windows.get_mut(&subject(self.only_namespace(&target.nqn)))
        {
            window.counts.entry(IoCount::Errors).or_default().merge_from(&target.error_count());
        }
    }

    /// The subsystems in `used` are left out: this host also uses them, and their paths see more.
    pub fn windows(
        &mut self,
        interval: &Interval,
        used: &BTreeSet<&str>,
        disks: &mut Disks,
    ) -> BTreeMap<Subject, DeviceWindow> {
        self.now = self.now + interval.length;
        let now = self.now;
        self.note_initiators(interval);
        let targets = || interval.activity.targets.values().filter(|target| !used.contains(&*target.nqn));
        for target in targets() {
            self.note_namespaces(target, now);
        }
        for target in targets().filter(|target| target.error_count() > 0) {
            self.export_of(target, self.only_namespace(&target.nqn), now);
        }
        self.namespaces
            .retain(|(nqn, _), export| now - export.last_seen < NAMESPACE_LINGERS && !used.contains(&**nqn));

        let mut windows = BTreeMap::new();
        for ((nqn, nsid), export) in &self.namespaces {
            let behind = export.backing.as_ref().map(|backing| disks.behind(backing));
            let mut window =
                DeviceWindow { is_target: true, behind, ..blank(interval, export.device.clone()) };
            add_network(&mut window, &interval.activity);
            windows.insert(Subject::Target(nqn.clone(), *nsid), window);
        }
        for target in targets() {
            self.add_target(&mut windows, target);
        }
        share_users(&mut windows);
        windows
    }
}
