//! What the unit tests share.

use std::sync::Arc;

use enum_map::EnumMap;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::model::{
    Activity, Call, CallLayer, Cgroup, Detail, Device, DeviceActivity, DiskId, Event, FileSystem, Interval,
    Latency, Nanos, Now, Nsid, Op, PauseStart, PcieLink, PcieRate, Place, Process, Queue, QueueActivity,
    SlowCall, Stage, Target, TenantActivity, Transport, Usage, Volume, VolumeActivity, VolumeDescription,
    VolumeIo, VolumeState,
};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config }
    } else {
        config
    }
}

/// `bytes` with a few of them changed, and sometimes cut short.
pub fn damaged(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    (prop::collection::vec(any::<(Index, u8)>(), 0..4), any::<Option<Index>>()).prop_map(
        move |(changes, cut)| {
            let mut bytes = bytes.clone();
            for (place, byte) in changes {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            bytes
        },
    )
}

/// An NVMe path to namespace `nvme1n1` that leaves by `eth0`.
pub fn path(name: &str, transport: Transport) -> Device {
    Device {
        namespace: if transport.is_fabric() { "nvme1n1".into() } else { name.into() },
        controller: Some("nvme1".into()),
        transport,
        nqn: Some("nqn.2026-01.org.example:one".into()),
        nsid: Some(1),
        ports: transport.is_fabric().then(|| "eth0".into()).into_iter().collect(),
        queue_capacity: Some(128),
        ..Device::named(name)
    }
}

/// A link that was read while it was idle. Each rate is megatransfers a second and lanes.
pub fn pcie_link(current: (u32, u8), device: (u32, u8), slot: (u32, u8)) -> PcieLink {
    let rate = |(speed_mts, width)| PcieRate { speed_mts, width };
    PcieLink {
        address: "0000:03:00.0".into(),
        current: rate(current),
        device_max: rate(device),
        slot_max: Some(rate(slot)),
        under_load: false,
        port_speed_mbps: None,
    }
}

/// 4 KiB requests, in groups of a count and the microseconds that each took in the four stages.
pub fn requests(groups: &[(usize, [u64; 4])]) -> Latency {
    let each = || groups.iter().flat_map(|&(count, stages)| std::iter::repeat_n(stages, count));
    Latency {
        bytes: 4096 * each().count() as u64,
        total: each().map(|stages| Nanos::micros(stages.iter().sum())).collect(),
        stages: EnumMap::from_fn(|stage: Stage| {
            each().map(|stages| Nanos::micros(stages[stage as usize])).collect()
        }),
    }
}

/// The `second`th interval of a run, in which disk 1 read on queue 0.
pub fn interval(second: u64, device: &Device, latency: Latency) -> Interval {
    let activity = DeviceActivity {
        peak_queue_depth: latency.total.sum_seconds(),
        queues: [(Queue(0), QueueActivity { latency: latency.clone(), oldest: None })].into(),
        ops: [(Op::Read, latency)].into(),
        ..DeviceActivity::of(device.clone().into())
    };
    let activity = Activity { devices: [(DiskId(1), activity)].into(), ..Activity::default() };
    Interval {
        start: Now::at_millis(second * 1000).time,
        length: Nanos::SECOND,
        activity,
        ..Interval::default()
    }
}

/// Adds an active volume on `member` and the interval's disks, which read 4 KiB so many times, each in so many
/// microseconds.
pub fn add_volume<'a>(
    interval: &'a mut Interval,
    name: &str,
    kind: &str,
    member: &str,
    (count, micros): (u64, u64),
) -> &'a mut VolumeActivity {
    let description = VolumeDescription {
        volume: Volume { name: name.into(), label: None },
        kind: Some(kind.into()),
        mounts: Vec::new(),
        members: vec![member.into()],
        disks: interval.activity.devices.values().map(|disk| disk.device.namespace.clone()).collect(),
    };
    let reads = VolumeIo { count, bytes: 4096 * count, time: Nanos::micros(count * micros) };
    let volume = VolumeActivity {
        description: description.into(),
        ops: (count > 0).then_some((Op::Read, reads)).into_iter().collect(),
        in_flight: Some(0),
        states: [VolumeState::Active].into(),
        ..VolumeActivity::default()
    };
    interval.activity.volumes.get_or_insert_default().entry(name.into()).or_insert(volume)
}

/// A tenant that read 4 KiB so many times, each in so many microseconds.
pub fn tenant(path: &str, count: usize, micros: u64) -> (Cgroup, TenantActivity) {
    let Latency { bytes, total, .. } = requests(&[(count, [0, 0, micros, 0])]);
    let ops = [(Op::Read, Usage { bytes, total, ..Usage::default() })].into();
    (Cgroup::new(path), TenantActivity { ops, ..TenantActivity::default() })
}

/// Adds a controller that served so many reads from `sdb` to `nqn.host-N` at `10.0.0.N`, through `eth0`.
pub fn served<'a>(
    interval: &'a mut Interval,
    nqn: &str,
    controller: u16,
    host: u8,
    count: usize,
    micros: u64,
) -> &'a mut Target {
    let reads = Latency { stages: EnumMap::default(), ..requests(&[(count, [0, 0, micros, 0])]) };
    let target = interval.activity.target_mut(nqn, controller);
    let initiator = Arc::make_mut(&mut target.initiator);
    initiator.hostnqn = Some(format!("nqn.host-{host}"));
    initiator.host_address = Some([10, 0, 0, host].into());
    initiator.transport = Some(Transport::Tcp);
    initiator.address = Some(([10, 0, 0, 100], 4420).into());
    initiator.ports = vec!["eth0".into()];
    target.queues.insert(Queue(0), reads.total.clone());
    let namespace = target.namespaces.entry(Nsid(1)).or_default();
    let backing = Arc::make_mut(namespace.backing.get_or_insert_default());
    backing.path = "/dev/sdb".into();
    backing.disks = vec!["sdb".into()];
    namespace.ops.insert(Op::Read, reads);
    target.knows_pending = true;
    target
}

/// The start of a storm on a lane such as `3-tx`, at time zero.
pub fn storm(interface: &str, lane: &str) -> Event {
    let start = PauseStart { place: Place::new(interface, lane.parse().unwrap()), evidence: None };
    Event::new(Now::default().time, Detail::StormStarted(start), "A storm.".into()).identified(lane)
}

/// A file of the checkout.
#[expect(clippy::disallowed_methods, reason = "tests compare the manual with the code")]
pub fn project_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Asserts that `value` has all that `stored` has. It may have gained keys.
pub fn assert_contains(value: &serde_json::Value, stored: &serde_json::Value) {
    use serde_json::Value::{Array, Object};
    match (value, stored) {
        (Object(_), Object(stored)) => {
            for (key, inner) in stored {
                assert_contains(value.get(key).expect(key), inner);
            }
        }
        (Array(items), Array(stored)) if items.len() == stored.len() => {
            for (item, stored_item) in items.iter().zip(stored) {
                assert_contains(item, stored_item);
            }
        }
        _ => assert_eq!(value, stored),
    }
}

/// An fsync on the file system of `disk` that ends at that second, with all its time in one layer.
pub fn slow_call(second: u64, disk: &str, layer: CallLayer, total: Nanos) -> SlowCall {
    SlowCall {
        time: Now::at_millis(1000 * second).time,
        process: Some(Process { pid: 812, comm: "postgres".into() }),
        cgroup: Cgroup::new("/db"),
        call: Call::Fsync,
        file: Some(format!("/srv/{disk}/wal")),
        file_system: FileSystem {
            device: disk.into(),
            mount: Some(format!("/srv/{disk}")),
            below: vec![disk.into()],
        },
        total,
        layers: EnumMap::from_fn(|each| if each == layer { total } else { Nanos::ZERO }),
    }
}
