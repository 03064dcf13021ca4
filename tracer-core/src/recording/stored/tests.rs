//! Synthetic records, as this release, an earlier one and an imagined later one write them.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::*;
use crate::model::{
    self, Blindness, Counter, DiskId, Event, EventKind, Interval, IoCount, Nanos, NvmeStatus, Op, Outcome,
    PauseState, Queue, Reason, Role, Severity, SizeClass, SlowRequest, Stage, Transport, Waiting,
};
use crate::testing::{interval, path, requests, storm};

const DISK: DiskId = DiskId(1);

fn full_interval() -> Interval {
    let device = model::Device {
        priority: "3".parse().ok(),
        mounts: vec!["/data".into()],
        io_timeout_ns: Some(Nanos::secs(30)),
        ana_state: Some(model::AnaState::NonOptimized),
        lacks_optimized_path: true,
        pcie_link: Some(crate::testing::pcie_link((8000, 2), (8000, 4), (16_000, 4))),
        power_saving: Some(model::PowerSaving { has_apst: true, ..model::PowerSaving::default() }),
        fc_host: Some("host3".into()),
        ..path("nvme1c1n1", Transport::Rdma)
    };
    let latency = requests(&[(9, [1, 2, 100, 4])]);
    let mut interval = interval(0, &device, latency.clone());
    let disk = interval.activity.devices.get_mut(&DISK).unwrap();
    disk.sizes = [(SizeClass::UpTo4K, latency.total)].into();
    disk.sizes_by_op = [(Op::Read, disk.sizes.clone())].into();
    disk.counts = IoCount::iter().zip(1..).collect();
    disk.statuses = [(NvmeStatus(0x302), 1)].into();
    disk.oldest = Some(Waiting {
        age: Nanos::SECOND,
        queue: None,
        issued: true,
        op: Some(Op::Discard),
        acknowledged: Some(false),
        oldest_unacknowledged: Some(Nanos::SECOND),
        newest_acknowledged: Some(Nanos::millis(5)),
    });
    disk.unusable = Some(model::Unusable::Ana("inaccessible".into()));
    let counters = model::Tally::from([(Counter::Reconnects, 0), (Counter::LostInterrupts, 2)]);
    let context = &mut interval.activity.context;
    context.host.clone_from(&counters);
    context.fc_hosts.insert("host3".into(), counters.clone());
    context.controllers.entry("nvme1".into()).or_default().heat_alarm = Some(true);
    context.interfaces.insert("eth0".into(), counters.clone());
    context.rdma_ports.entry("mlx5_0/1".into()).or_default().counters.clone_from(&counters);
    context.controllers.entry("nvme1".into()).or_default().counters = counters;
    interval.activity.blindness = Blindness::iter().zip(1..).collect();
    let time = interval.start;
    interval.slowest.push(SlowRequest {
        time,
        device: device.name,
        disk: DISK,
        queue: Queue(0),
        op: Op::Write,
        bytes: 4096,
        outcome: Outcome::Error,
        status: Some(NvmeStatus(0x302)),
        total_ns: Nanos::SECOND,
        stages_ns: enum_map::EnumMap::from_fn(|stage| (stage == Stage::Device).then_some(Nanos::SECOND)),
        wait_ns: Some(Nanos::millis(3)),
        wire_round_trip_ns: Some(Nanos::micros(20)),
        cgroup: Some(model::Cgroup::new("/jobs/a")),
        submit_cpu: 0,
        complete_cpu: 1,
    });
    interval.events.extend(EventKind::iter().map(|kind| Event::example(kind, Role::Source, time)));
    let start = storm("eth0", "3-tx");
    interval
        .events
        .extend(Reason::iter().filter_map(|reason| start.end(time, Nanos::SECOND, reason, String::new())));
    interval
}

fn stored(interval: Interval) -> Value {
    serde_json::to_value(interval_record(interval)).unwrap()["interval"].take()
}

fn load(interval: &Value) -> anyhow::Result<(Interval, UnknownFields)> {
    let mut unknown = UnknownFields::default();
    match read_record(&mut json!({ "interval": interval }).to_string().into_bytes(), &mut unknown)? {
        Record::Interval(interval) => Ok((*interval, unknown)),
        _ => panic!("it is an interval"),
    }
}

fn names(unknown: &UnknownFields) -> Vec<&str> {
    unknown.names.iter().map(String::as_str).collect()
}

#[test]
fn everything_comes_back_as_it_was_and_in_its_order() {
    let (loaded, unknown) = load(&stored(full_interval())).unwrap();
    assert_eq!(loaded, full_interval());
    assert_eq!(names(&unknown), [""; 0]);
}

#[test]
fn what_was_stored_under_more_keys_is_read_in_its_place_and_no_such_key_is_written() {
    let mut earlier = stored(full_interval());
    assert!(!earlier.to_string().contains("\"more_"));
    let lost = json!({"lost_interrupts": 2});
    let context = &mut earlier["activity"]["context"];
    for place in
        ["/host", "/interfaces/eth0", "/rdma_ports/mlx5_0~11/counters", "/controllers/nvme1/counters"]
    {
        context.pointer_mut(place).unwrap().as_object_mut().unwrap().remove("lost_interrupts").unwrap();
    }
    context["more_host"] = lost.clone();
    context["more_interfaces"] = json!({"eth0": lost});
    context["rdma_ports"]["mlx5_0/1"]["more_counters"] = lost.clone();
    context["controllers"]["nvme1"]["more_counters"] = lost;

    let events = earlier["events"].as_array_mut().unwrap();
    let eased = events.iter_mut().find(|event| event["reason"] == "eased").unwrap();
    eased["more_reason"] = eased.as_object_mut().unwrap().remove("reason").unwrap();
    let index = events.iter().position(|event| event["event"] == "redundancy_lost").unwrap();
    let mut moved = events.remove(index);
    moved["index"] = index.into();
    earlier["more_events"] = json!([moved]);

    let (loaded, unknown) = load(&earlier).unwrap();
    assert_eq!(loaded, full_interval());
    assert_eq!(names(&unknown), [""; 0]);
}

#[test]
fn unknown_keys_change_nothing_and_are_named() {
    let mut later = stored(full_interval());
    for place in [
        "",
        "/activity",
        "/activity/blindness",
        "/activity/context/host",
        "/activity/devices/1/counts",
        "/activity/devices/1/device",
        "/activity/devices/1/ops",
        "/activity/devices/1/ops/read/stages",
        "/activity/devices/1/ops/read/total",
        "/activity/devices/1/sizes",
        "/activity/devices/1/sizes_by_op",
        "/activity/devices/1/statuses",
        "/slowest/0/stages_ns",
    ] {
        later.pointer_mut(place).unwrap()["new"] = json!({"of": ["any", "shape"]});
        let (loaded, unknown) = load(&later).unwrap();
        assert_eq!(loaded, full_interval(), "{place}");
        let parent = place.rsplit_once('/').map_or("interval", |(_, key)| key);
        assert!(unknown.names.contains(&format!("{parent}.new")), "{:?}", unknown.names);
    }
}

#[test]
fn an_unknown_name_never_becomes_zero_or_healthy() {
    let mut later = stored(full_interval());
    let activity = &mut later["activity"];
    activity["pause"] = json!({"eth0": {"3-tx": {"state": "deadlock"}, "9-tx": {"state": "storm"}}});
    activity["rdma"] = json!({"mlx5_0": {"0": {"thread": {"polls": 1}}}});
    let disk = &mut activity["devices"]["1"];
    disk["device"]["transport"] = "ib".into();
    disk["unusable"] = json!({"fenced": true});
    disk["ops"]["zone_append"] = disk["ops"]["read"].clone();
    disk["ops"]["read"]["stages"].as_object_mut().unwrap().remove("driver");
    later["slowest"][0]["outcome"] = "cancelled".into();

    let (loaded, unknown) = load(&later).unwrap();
    let states: Vec<_> = loaded.activity.pause["eth0"].values().map(|pause| pause.state).collect();
    assert_eq!(states, [Some(PauseState::Unknown)]);
    let disk = &loaded.activity.devices[&DISK];
    assert!(disk.unusable.is_some() && loaded.slowest.is_empty());
    assert_eq!(disk.ops[&Op::Other].total.count(), 9);
    assert_eq!(disk.ops[&Op::Read].stages[Stage::Driver].summary(), None);
    assert_eq!(
        names(&unknown),
        [
            "eth0.9-tx",
            "mlx5_0.thread",
            "ops.zone_append",
            "outcome.cancelled",
            "state.deadlock",
            "transport.ib",
            "unusable.fenced"
        ]
    );
}

#[test]
fn an_event_that_cannot_be_typed_keeps_its_message_and_spoils_no_other() {
    let event = |mut keys: Value| {
        keys["time"] = "2026-01-01T00:00:00Z".into();
        keys["message"] = format!("about {}", keys["event"].as_str().unwrap()).into();
        keys
    };
    let mut later = stored(full_interval());
    later["events"] = json!([
        event(json!({"event": "fan_stopped", "severity": "critical"})),
        event(json!({"event": "io_resumed", "device": "sda", "reason": "reset", "duration_seconds": 1})),
        event(json!({"event": "latency_spike", "device": "sda", "severity": "page", "cause": "sunspots"})),
    ]);
    let (loaded, unknown) = load(&later).unwrap();
    let typed: Vec<_> = loaded.events.iter().map(|event| (event.kind(), event.severity)).collect();
    assert_eq!(typed, [(EventKind::LatencySpike, Severity::Warning)]);
    let listed: Vec<_> = unknown.events.iter().map(|event| event.message.as_str()).collect();
    assert_eq!(listed, ["about fan_stopped", "about io_resumed"]);
    assert_eq!(names(&unknown), ["cause.sunspots", "event.fan_stopped", "reason.reset", "severity.page"]);
}

#[test]
fn a_known_key_with_a_wrong_value_is_damage() {
    for (place, value) in [
        ("/start", json!("noon")),
        ("/activity/devices/1/counts/errors", json!(-1)),
        ("/activity/devices/1/device/transport", json!(7)),
        ("/activity/devices/1/ops/read", json!({"bytes": 1})),
        ("/activity/devices/1/ops/read/total", json!({"sum": 1, "first": 511, "counts": [1, 1]})),
        ("/activity/devices/1/ops/read/total/counts", json!(vec![1; 513])),
    ] {
        let mut damaged = stored(full_interval());
        *damaged.pointer_mut(place).unwrap() = value;
        assert!(load(&damaged).is_err(), "{place}");
    }
}
