//! What older recordings lack: tenants, waits, the wire's round trip, and a target's namespaces.

use std::net::Ipv4Addr;

use nvmelag_core::model::{
    Activity, Backing, Cgroup, DeviceActivity, Initiator, Latency, Merge, Nanos, Nsid, PendingCommand, Queue,
    Stage, Transport, Usage,
};

use super::physics::Group;
use super::sampling::Buckets;
use super::{Host, Path, Stream, Volume};
use crate::random::Random;

/// Waits are unfair: some are far longer than the mean.
const WAIT_SPREAD: f64 = 0.8;
/// Those of a second or more are a freeze, which ends for all at once.
const THAW_SPREAD: f64 = 0.01;
/// Each second, the round trips of no more requests than about this are timed.
const ROUND_TRIP_SAMPLES: f64 = 2000.0;
/// What the kernel's target adds to every command.
const TARGET_OVERHEAD: f64 = 3e-6;

/// A local drive, as this host serves it through its first port.
#[derive(Clone)]
pub struct Export {
    pub nqn: String,
    /// The drive's own, or that of a layer above it.
    pub path: String,
    /// The commands that are stuck have not reached the drive.
    pub is_suspended: bool,
}

pub fn hostnqn(initiator: u16) -> String {
    format!("nqn.2026-01.org.example:host{initiator}")
}

/// Draws from one stream's requests of one second.
pub struct Draws<'a> {
    pub random: &'a mut Random,
    pub scratch: &'a mut Buckets,
    pub host: &'a Host,
    pub stream: &'a Stream,
    pub groups: &'a [Group],
}

impl Draws<'_> {
    pub fn charge(&mut self, activity: &mut DeviceActivity, volume: &Volume, latency: &Latency) {
        let (stream, count) = (self.stream, latency.total.count());
        if count == 0 {
            return;
        }
        let spread = if stream.wait >= 1.0 { THAW_SPREAD } else { WAIT_SPREAD };
        self.scratch.draw(self.random, count, stream.wait, spread);
        let wait = self.scratch.take();
        activity.waits.entry(stream.op).or_default().merge_from(&wait);
        let cgroup = if volume.export.is_some() { "/" } else { &stream.tenant };
        let tenant = activity.tenants.0.entry(Cgroup::new(cgroup)).or_default();
        let usage = Usage { bytes: latency.bytes, total: latency.total.clone(), wait };
        tenant.ops.entry(stream.op).or_default().merge_from(&usage);
        if let Some(limit) = &stream.limit {
            tenant.limits = vec![limit.clone()];
        }
        // A reader spends each slice's budget at once, so only some of its bios are held.
        let held = if stream.is_limited { count.min(50) } else { 0 };
        tenant.held_by_limit.merge_from(&self.host.sees_holds.then_some(held));
    }

    /// `rate` is that of the whole path, which sets the share that is sampled.
    pub fn time_the_wire(&mut self, activity: &mut DeviceActivity, path: &Path, rate: f64) {
        if path.device.transport != Transport::Rdma {
            return;
        }
        for group in self.groups {
            let count = self.random.binomial(group.count, (ROUND_TRIP_SAMPLES / rate).min(1.0));
            self.scratch.draw(self.random, count, group.means[Stage::Device] - group.at_drive, group.spread);
        }
        activity.wire_round_trip.merge_from(&self.scratch.take());
    }

    /// `stuck` is for how many seconds the stream has had no answer.
    pub fn serve(&mut self, all: &mut Activity, export: &Export, path: &Path, stuck: u32) {
        let stream = self.stream;
        for group in self.groups {
            self.scratch.draw(
                self.random,
                group.count,
                group.mean() + stream.above + TARGET_OVERHEAD,
                group.spread,
            );
        }
        let total = self.scratch.take();
        if total.is_empty() && stuck == 0 {
            return;
        }
        let port = &self.host.ports[0];
        let target = all.target_mut(&export.nqn, stream.initiator);
        target.knows_pending = true;
        target.initiator = Initiator {
            hostnqn: Some(hostnqn(stream.initiator)),
            host_address: Some(Ipv4Addr::new(10, 0, 0, stream.initiator as u8).into()),
            transport: Some(port.transport),
            ports: vec![port.name.to_string()],
            ..Initiator::default()
        }
        .into();
        if stuck > 0 {
            let age = Nanos::secs(stuck.into());
            target.oldest =
                Some(PendingCommand { age, queue: Queue(0), nsid: Some(Nsid(1)), op: Some(stream.op) });
            return;
        }
        target.queues.entry(Queue(0)).or_default().merge_from(&total);
        let served = target.namespaces.entry(Nsid(1)).or_default();
        served.backing =
            Some(Backing { path: export.path.clone(), disks: vec![path.device.namespace.clone()] }.into());
        let latency = Latency { bytes: total.count() * u64::from(stream.bytes), total, ..Latency::default() };
        served.ops.entry(stream.op).or_default().merge_from(&latency);
    }
}
