//! Tenants that hurt one another or reach their limits, waits before a request's start, and what only looks so.

use std::sync::Arc;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Cgroup, IoLimit, Op, Stage};

use crate::case::{Case, Span, on_volume};
use crate::host::{KIB, Load};

kinds![
    tenant_crowds_out_another,
    tenant_floods_the_tags,
    tenants_of_one_job_crowd_out_another,
    tenants_share_a_slow_drive,
    tenants_come_and_go_on_a_slow_drive,
    tenant_at_its_limit,
    waits_for_a_tag,
    waits_for_iocost,
    waits_in_a_frozen_queue,
    harmless_tenant_under_its_limit,
    harmless_tenant_arrives,
    harmless_write_back_beside_direct_writes,
];

const GREEDY: &str = "/jobs/greedy";
const LIMITED: &str = "/jobs/limited";

pub fn one_for_each_stream(case: &mut Case) {
    for volume in &mut case.host.volumes {
        for (index, stream) in volume.streams.iter_mut().enumerate() {
            stream.tenant = format!("/jobs/{index}");
        }
    }
}

fn shared_host(case: &mut Case) {
    case.as_today();
    case.demand.least_rate = 100.0;
    case.any_host();
    one_for_each_stream(case);
}

/// Adds an idle stream to the first volume.
fn add_tenant(case: &mut Case, cgroup: &str, op: Op, kib: u32) -> usize {
    let volume = &mut case.host.volumes[0];
    let stream = volume.add_stream(op, kib * KIB, Load::Idle);
    volume.streams[stream].tenant = cgroup.into();
    stream
}

fn expect_tenant(case: &mut Case, cause: Cause, span: &Span, cgroup: &str) {
    case.expect(cause, span, on_volume(0)).blame(CulpritKind::Tenant, [cgroup.into()]);
}

/// A checkpoint's large writes, or a flood of reads like the sufferer's. Gives the newcomer's stream.
pub fn crowd_out(case: &mut Case) -> (Span, usize) {
    let span = case.episode(5, 60);
    let volume = &case.host.volumes[0];
    let (kib, parallelism) = (volume.streams[0].bytes / KIB, volume.drive.parallelism);
    if case.maybe("flood") {
        let newcomer = add_tenant(case, GREEDY, Op::Read, kib);
        let slowdown =
            case.draw("factor", 8.0, 25.0) * case.latency(on_volume(0)) / case.host.volumes[0].service(0);
        case.change(&span, move |host| {
            host.volumes[0].streams[newcomer].load = Load::Closed((slowdown * parallelism).round());
        });
        return (span, newcomer);
    }
    let newcomer = add_tenant(case, GREEDY, Op::Write, 512);
    let depth = case.draw("depth", 2.0, 32.0).round();
    let extra = case.latency(on_volume(0)) * case.draw("factor", 6.0, 30.0);
    case.change(&span, move |host| {
        host.volumes[0].streams[newcomer].load = Load::Closed(depth);
        host.volumes[0].streams[0].extra[Stage::Device] += extra;
    });
    (span, newcomer)
}

fn tenant_crowds_out_another(case: &mut Case) {
    shared_host(case);
    let (span, _) = crowd_out(case);
    expect_tenant(case, Cause::Interference, &span, GREEDY);
}

fn tenants_of_one_job_crowd_out_another(case: &mut Case) {
    shared_host(case);
    let span = case.episode(5, 60);
    for task in 0..case.random.whole(2..=8) {
        let writer = add_tenant(case, &format!("{GREEDY}/task{task}"), Op::Write, 512);
        case.change(&span, move |host| host.volumes[0].streams[writer].load = Load::Closed(2.0));
    }
    let extra = case.latency(on_volume(0)) * case.draw("factor", 6.0, 30.0);
    case.change(&span, move |host| host.volumes[0].streams[0].extra[Stage::Device] += extra);
    expect_tenant(case, Cause::Interference, &span, GREEDY);
}

/// One reader on a disk with one short queue, which is slow enough that waits are slept. Gives its tags.
fn short_queue(case: &mut Case) -> f64 {
    case.as_today();
    case.drives(1..=1);
    let tags = case.random.pick(&[2, 4, 8]);
    let read = case.draw("read_ms", 1.0, 20.0) / 1000.0;
    let volume = &mut case.host.volumes[0];
    volume.drive.read = read;
    let device = Arc::make_mut(&mut volume.paths[0].device);
    (device.queue_capacity, device.hardware_queues) = (Some(tags), Some(1));
    volume.streams.clear();
    volume.add_stream(Op::Read, 4 * KIB, Load::Closed(1.0));
    tags.into()
}

/// The disk takes as long as ever for each request, so the totals show nothing.
fn tenant_floods_the_tags(case: &mut Case) {
    let tags = short_queue(case);
    let span = case.episode(8, 60);
    let flood = add_tenant(case, GREEDY, Op::Read, 4);
    let crowding = case.draw("depth_over_tags", 6.0, 30.0);
    let wait = case.latency(on_volume(0)) * (crowding - 1.0);
    case.change(&span, move |host| {
        host.volumes[0].streams[flood].load = Load::Closed((crowding * tags - 1.0).round());
        host.volumes[0].streams.iter_mut().for_each(|stream| stream.wait = wait);
    });
    expect_tenant(case, Cause::Interference, &span, GREEDY);
}

fn waits_for_a_tag(case: &mut Case) {
    let tags = short_queue(case);
    let span = if case.maybe("throughout") { case.throughout() } else { case.episode(8, 60) };
    let crowding = case.draw("depth_over_tags", 2.5, 10.0);
    let wait = case.latency(on_volume(0)) * (crowding - 1.0);
    case.change(&span, move |host| {
        let reader = &mut host.volumes[0].streams[0];
        (reader.load, reader.wait) = (Load::Closed((crowding * tags).round()), wait);
    });
    case.expect(Cause::HostQueueing, &span, on_volume(0));
}

fn lone_reader(case: &mut Case) {
    case.as_today();
    case.drives(1..=2);
    let depth = case.draw("depth", 1.0, 8.0).round();
    case.host.volumes[0].streams.truncate(1);
    case.host.volumes[0].streams[0].load = Load::Closed(depth);
}

fn waits_for_iocost(case: &mut Case) {
    lone_reader(case);
    let span = if case.maybe("throughout") { case.throughout() } else { case.episode(8, 60) };
    let wait = (case.latency(on_volume(0)) * case.draw("factor", 3.0, 30.0)).max(0.003);
    case.change(&span, move |host| host.volumes[0].streams[0].wait = wait);
    case.expect(Cause::Throttled, &span, on_volume(0));
}

/// Nothing is in flight meanwhile, so only the waits tell of it, afterwards.
fn waits_in_a_frozen_queue(case: &mut Case) {
    lone_reader(case);
    let span = case.passing(2, 10);
    super::harmless::idle(case, &span, 0, Load::Idle);
    let wait = f64::from(span.end - span.start);
    let parked = add_tenant(case, "/app", Op::Read, case.host.volumes[0].streams[0].bytes / KIB);
    case.change(&(span.end..span.end + 1), move |host| {
        let stream = &mut host.volumes[0].streams[parked];
        (stream.load, stream.wait) = (Load::Closed(2.0 * wait), wait);
    });
    case.expect(Cause::Throttled, &span, on_volume(0));
}

fn slow_drive(case: &mut Case, span: &Span) {
    let factor = case.draw("factor", 5.0, 50.0);
    case.change(span, move |host| host.volumes[0].slow_by(factor));
    case.expect_drive(span, 0);
}

/// One of them is far the busier, and may be a writer of large blocks.
fn tenants_share_a_slow_drive(case: &mut Case) {
    lone_reader(case);
    let (op, kib) = case.random.pick(&[(Op::Read, 4), (Op::Write, 512)]);
    let busy = add_tenant(case, "/jobs/busy", op, kib);
    let volume = &mut case.host.volumes[0];
    volume.streams[busy].load = Load::Closed(volume.drive.parallelism / 2.0);
    let span = case.episode(5, 60);
    slow_drive(case, &span);
}

/// Short jobs follow one another, so one is always new.
fn tenants_come_and_go_on_a_slow_drive(case: &mut Case) {
    lone_reader(case);
    let (op, kib) = case.random.pick(&[(Op::Read, 4), (Op::Write, 512)]);
    let jobs = add_tenant(case, "", op, kib);
    case.host.volumes[0].streams[jobs].load = Load::Closed(8.0);
    let span = case.episode(5, 30);
    let count = f64::from(case.seconds) / case.draw("seconds_each", 2.0, 20.0);
    case.change_gradually(&(0..case.seconds), move |host, progress| {
        host.volumes[0].streams[jobs].tenant = format!("/jobs/{:.0}", progress * count);
    });
    slow_drive(case, &span);
}

/// Adds a tenant with a limit on its requests or its bytes, and gives its stream and the rate that it may have.
fn limited_tenant(case: &mut Case) -> (usize, f64) {
    shared_host(case);
    case.host.sees_holds = case.maybe("sees_holds");
    let (op, kib) = case.random.pick(&[(Op::Read, 4), (Op::Read, 128), (Op::Write, 4), (Op::Write, 128)]);
    let stream = add_tenant(case, &format!("{LIMITED}/task"), op, kib);
    let most = (0.5 / case.host.volumes[0].service(stream)).max(10.0);
    let rate = case.draw("limit", 10.0, most).round();
    let is_of_bytes = case.maybe("bytes");
    let figure =
        |is_its: bool| is_its.then_some(rate as u64 * if is_of_bytes { u64::from(kib * KIB) } else { 1 });
    case.host.volumes[0].streams[stream].limit = Some(IoLimit {
        set_on: Cgroup::new(LIMITED),
        volume: None,
        read_iops: figure(op == Op::Read && !is_of_bytes),
        write_iops: figure(op == Op::Write && !is_of_bytes),
        read_bytes_per_second: figure(op == Op::Read && is_of_bytes),
        write_bytes_per_second: figure(op == Op::Write && is_of_bytes),
    });
    (stream, rate)
}

fn tenant_at_its_limit(case: &mut Case) {
    let (stream, rate) = limited_tenant(case);
    let span = if case.maybe("throughout") { case.throughout() } else { case.episode(6, 60) };
    let rate = rate * case.draw("rounding", 0.98, 1.2);
    case.change(&span, move |host| {
        let stream = &mut host.volumes[0].streams[stream];
        (stream.load, stream.is_limited) = (Load::Paced(rate), true);
    });
    expect_tenant(case, Cause::Throttled, &span, LIMITED);
}

/// With the probe, even one that paces itself right at its limit is cleared.
fn harmless_tenant_under_its_limit(case: &mut Case) {
    let (stream, rate) = limited_tenant(case);
    case.throughout();
    case.host.volumes[0].streams[stream].load = if case.maybe("paces_itself") {
        Load::Paced(rate * case.draw("share", 0.5, if case.host.sees_holds { 1.0 } else { 0.8 }))
    } else {
        Load::Open(rate * case.draw("share", 0.05, 0.4))
    };
}

/// It becomes the busiest by far, and the drive has room for it.
fn harmless_tenant_arrives(case: &mut Case) {
    shared_host(case);
    let span = case.episode(10, 60);
    let (op, kib) = case.random.pick(&[(Op::Read, 4), (Op::Write, 512)]);
    let newcomer = add_tenant(case, GREEDY, op, kib);
    let depth =
        (case.draw("depth_over_parallelism", 0.1, 0.4) * case.host.volumes[0].drive.parallelism).round();
    case.change(&span, move |host| host.volumes[0].streams[newcomer].load = Load::Closed(depth));
}

/// One thread waits for write-back throttling, behind many requests. Nobody else waits.
fn harmless_write_back_beside_direct_writes(case: &mut Case) {
    lone_reader(case);
    let direct = add_tenant(case, "/app", Op::Write, 4);
    case.host.volumes[0].streams[direct].load = Load::Open(200.0);
    let span = case.episode(10, 60);
    let flusher = add_tenant(case, "/jobs/copy", Op::Write, 2048);
    let depth = (case.host.volumes[0].drive.parallelism / 2.0).min(16.0);
    let wait = case.host.volumes[0].service(flusher) / depth;
    case.change(&span, move |host| {
        let stream = &mut host.volumes[0].streams[flusher];
        (stream.load, stream.wait) = (Load::Closed(depth), wait);
    });
}
