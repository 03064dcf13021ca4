//! The most that a recording may hold. Packing shrinks repetition a thousandfold, so without these a
//! small file could take all memory. `docs/reference/files.md` states them.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::model::{
    Activity, Cgroup, Context, Device, DeviceActivity, DiskId, Histogram, IoLimit, Latency, Target,
    TenantActivity, Tenants, Usage,
};
use crate::text::grouped;

/// The probes have histograms for 12,288 queues at once; this leaves room for disks that come and go.
const MAX_DEVICES: usize = 20_000;
const MAX_RECORD_MIB: usize = 64;
/// A queue takes eight objects and 25 strings, so every queue that the probes can hold fits many times.
const MAX_RECORD_OBJECTS: usize = 1_000_000;
const MAX_RECORD_STRINGS: usize = 4_000_000;
const MAX_STRING_KIB: usize = 64;
/// For the sums of a whole recording. Those of 24 disks with 128 queues each take about 15 MiB.
const MAX_TOTALS_MIB: usize = 256;
/// About what a sum takes besides its buckets and its name, in the totals and in a report.
const ENTRY_BYTES: usize = 256;
/// Tenants are given rows by their hash. With twice as many as a sum keeps, few share one.
const TENANT_ROWS: u64 = 2 * Tenants::MOST as u64;

/// A recording is past a limit, which is not the same as being damaged.
#[derive(Debug)]
pub struct TooLarge(String);

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TooLarge {}

fn at_most(amount: usize, limit: usize, say: impl FnOnce() -> String) -> Result<(), TooLarge> {
    if amount > limit { Err(TooLarge(say())) } else { Ok(()) }
}

/// Fails if a recording cannot have that many disks.
pub fn check_devices(count: usize) -> Result<(), TooLarge> {
    at_most(count, MAX_DEVICES, || {
        format!("it lists more than the limit of {} devices", grouped(MAX_DEVICES as u64))
    })
}

/// What the text of one record holds.
#[derive(Default)]
pub struct RecordSize {
    pub bytes: usize,
    pub objects: usize,
    pub strings: usize,
    pub longest_string: usize,
}

impl RecordSize {
    pub fn check(&self) -> Result<(), TooLarge> {
        let too_many = |limit: usize, what: &str| {
            format!(
                "a record lists too many devices, queues or events: the limit is {} JSON {what}",
                grouped(limit as u64)
            )
        };
        at_most(self.objects, MAX_RECORD_OBJECTS, || too_many(MAX_RECORD_OBJECTS, "objects"))?;
        at_most(self.strings, MAX_RECORD_STRINGS, || too_many(MAX_RECORD_STRINGS, "strings"))?;
        at_most(self.bytes, MAX_RECORD_MIB << 20, || {
            format!("a record is larger than the limit of {MAX_RECORD_MIB} MiB")
        })?;
        at_most(self.longest_string, MAX_STRING_KIB << 10, || {
            format!("a name or message is longer than the limit of {MAX_STRING_KIB} KiB")
        })
    }
}

/// Estimates the memory that the sum of all intervals so far would take. Each interval may be small
/// and still name disks, queues or ports that no other does.
#[derive(Default)]
pub struct TotalsSize {
    hasher: RandomState,
    /// The buckets that each sum spans, by the hash of what it is a sum of.
    sums: HashMap<u64, Range<usize>>,
    bytes: usize,
}

impl TotalsSize {
    /// Takes in one interval's activity.
    pub fn add(&mut self, activity: &Activity) -> Result<(), TooLarge> {
        let Activity { devices, volumes, pressure: _, targets, rdma, pause, context, calls: _, blindness: _ } =
            activity;
        for (name, volume) in volumes.iter().flatten() {
            let about = &*volume.description;
            self.add_entry(("volume", name), name.len() + size_of_node::<crate::model::VolumeIo>());
            let lists = [&about.mounts, &about.members, &about.disks];
            let strings: usize = lists.iter().map(|list| list.len() * size_of::<String>()).sum();
            self.add_text(("volume", name), strings + size_as_text(&(&about.volume, &about.kind, lists)));
        }
        for (&id, device) in devices {
            self.add_device(id, device);
        }
        for (name, target) in targets {
            self.add_target(name, target);
        }
        for (name, vectors) in rdma {
            self.add_entry(("rdma", name), name.len());
            for (vector, contexts) in vectors {
                self.add_entry(
                    ("vector", name, vector.0),
                    name.len() + size_of_node::<crate::model::Polling>(),
                );
                for (&context, polling) in contexts {
                    self.add_histogram(("polling", name, vector.0, context as u8), &polling.wakeup);
                    self.add_histogram(("polled", name, vector.0, context as u8), &polling.completion_wait);
                }
            }
        }
        for (name, lanes) in pause {
            self.add_entry(("pause", name, lanes.len()), (name.len() + ENTRY_BYTES) * (lanes.len() + 1));
        }
        self.add_context(context);
        self.check()
    }

    /// Takes in the description of a disk that is new, or has changed.
    pub fn add_description(&mut self, id: DiskId, device: &Device) {
        let bytes = size_as_text(device);
        let strings =
            device.ports.len() + device.mounts.len() + device.members.len() + 2 * device.volumes.len();
        self.add_entry(("description", id.0, bytes), bytes + strings * size_of::<String>());
    }

    fn check(&self) -> Result<(), TooLarge> {
        at_most(self.bytes, MAX_TOTALS_MIB << 20, || {
            format!(
                "it names so many devices, queues, tenants and ports that their sums pass the limit of {MAX_TOTALS_MIB} MiB"
            )
        })
    }

    fn add_device(&mut self, id: DiskId, activity: &DeviceActivity) {
        for (&op, latency) in &activity.ops {
            self.add_latency(("op", id.0, op as u16), latency);
        }
        for (queue, each) in &activity.queues {
            self.add_latency(("queue", id.0, queue.0), &each.latency);
        }
        for (&size, histogram) in &activity.sizes {
            self.add_histogram(("size", id.0, size as u8), histogram);
        }
        for status in activity.statuses.keys() {
            self.add_entry(("status", id.0, status.0), 0);
        }
        for (&op, histogram) in &activity.waits {
            self.add_histogram(("wait", id.0, op as u16), histogram);
        }
        if !activity.wire_round_trip.is_empty() {
            self.add_histogram(("wire", id.0), &activity.wire_round_trip);
        }
        for (cgroup, tenant) in &activity.tenants.0 {
            self.add_tenant(id, cgroup, tenant);
        }
    }

    /// A disk's sum has a bounded number of rows however many tenants pass through it, and so has this estimate.
    fn add_tenant(&mut self, id: DiskId, cgroup: &Cgroup, tenant: &TenantActivity) {
        let row = ("tenant", id.0, self.hasher.hash_one(cgroup) % TENANT_ROWS);
        self.add_entry(row, size_of_node::<Usage>());
        let of_limit = |limit: &IoLimit| {
            size_of::<IoLimit>() + limit.set_on.as_str().len() + limit.volume.as_ref().map_or(0, String::len)
        };
        let limits: usize = tenant.limits.iter().map(of_limit).sum();
        self.add_text(row, cgroup.as_str().len() + tenant.name(cgroup).len() + limits);
        for (&op, usage) in &tenant.ops {
            self.add_histogram((row, op as u16, "total"), &usage.total);
            self.add_histogram((row, op as u16, "wait"), &usage.wait);
        }
    }

    fn add_target(&mut self, name: &str, target: &Target) {
        self.add_entry(("target", name), name.len() + target.nqn.len());
        self.add_text(
            ("initiator", name),
            size_as_text(&(&target.initiator, target.spdk.as_ref().map(|spdk| &spdk.initiators))),
        );
        for (queue, histogram) in &target.queues {
            self.add_histogram(("target", name, queue.0), histogram);
        }
        for queue in target.errors.keys() {
            self.add_entry(("target errors", name, queue.0), 0);
        }
        for (nsid, namespace) in &target.namespaces {
            let subject = ("namespace", name, nsid.0);
            self.add_entry(subject, size_of_node::<Latency>());
            self.add_text(subject, size_as_text(&namespace.backing));
            if !namespace.all_ops.is_empty() {
                self.add_histogram(("all ops", subject), &namespace.all_ops);
            }
            for (&op, latency) in &namespace.ops {
                self.add_latency((subject, op as u16), latency);
            }
        }
    }

    fn add_context(&mut self, context: &Context) {
        for name in context.interfaces.keys().chain(context.connection_events.keys()) {
            self.add_entry(("counters", name), name.len());
        }
        for cpu in context.tcp_workers.keys() {
            self.add_entry(("worker", cpu.0), 0);
        }
        for (name, port) in &context.rdma_ports {
            let text = name.len() + port.interface.as_ref().map_or(0, String::len);
            self.add_entry(("rdma port", name, text), text);
        }
        for (name, controller) in &context.controllers {
            let text = name.len() + controller.state.as_ref().map_or(0, String::len);
            self.add_entry(("controller", name, text), text);
        }
    }

    fn add_latency(&mut self, subject: impl Hash + Copy, latency: &Latency) {
        for (index, histogram) in latency.stages.values().chain([&latency.total]).enumerate() {
            self.add_histogram((subject, index), histogram);
        }
    }

    fn add_entry(&mut self, subject: impl Hash, bytes: usize) {
        if self.sums.insert(self.hasher.hash_one(subject), 0..0).is_none() {
            self.bytes += ENTRY_BYTES + bytes;
        }
    }

    /// Names that later ones replace. Only the longest count.
    fn add_text(&mut self, subject: impl Hash, bytes: usize) {
        let known = self.sums.entry(self.hasher.hash_one((subject, "text"))).or_default();
        self.bytes += bytes.saturating_sub(known.end);
        known.end = known.end.max(bytes);
    }

    fn add_histogram(&mut self, subject: impl Hash, histogram: &Histogram) {
        let known = self.sums.entry(self.hasher.hash_one(subject)).or_insert_with(|| {
            self.bytes += ENTRY_BYTES;
            0..0
        });
        let length_before = known.len();
        let added = histogram.span();
        if length_before == 0 {
            *known = added;
        } else if !added.is_empty() {
            *known = known.start.min(added.start)..known.end.max(added.end);
        }
        self.bytes += (known.len() - length_before) * size_of::<u64>();
    }
}

fn size_as_text(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// The least that a `BTreeMap` of such values takes: its nodes have room for eleven.
fn size_of_node<T>() -> usize {
    11 * size_of::<T>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Nsid, ServedNamespace};

    #[test]
    fn tenants_count_up_to_what_a_sum_keeps_and_served_namespaces_all_count() {
        let mut size = TotalsSize::default();
        let mut bytes_after = |tenants: Range<u32>, namespaces: u32| {
            let mut activity = Activity::default();
            let rows =
                tenants.map(|number| (Cgroup::new(&format!("/{number:06}")), TenantActivity::default()));
            activity.devices.entry(DiskId(1)).or_default().tenants.0.extend(rows);
            let served = (0..namespaces).map(|nsid| (Nsid(nsid), ServedNamespace::default()));
            activity.targets.entry("t".into()).or_default().namespaces.extend(served);
            size.add(&activity).unwrap();
            size.bytes
        };
        let full = bytes_after(0..15_000, 0);
        assert!(full > Tenants::MOST * size_of_node::<Usage>());
        assert_eq!(bytes_after(15_000..20_000, 0), full);
        assert!(bytes_after(0..0, 100) > full + 100 * size_of_node::<Latency>());
    }
}
