//! Faults of a local drive, and requests that hurt each other on one.

use std::sync::Arc;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Op, Stage};

use crate::case::{Case, Span, on_volume};
use crate::host::{KIB, Load, Tail};

kinds![
    drive_spike,
    drive_spike_under_few_requests,
    drive_tail_alone,
    drive_step,
    drive_slow_for_ten_minutes,
    drive_creep,
    drive_slow_behind_full_queue,
    slow_reads_among_quick_writes,
    drive_always_slow,
    drive_always_slow_and_a_blip,
    queue_always_slow,
    slow_discards,
    checkpoint_hurts_reads,
    discards_hurt_reads,
    quick_errors,
    quick_retries,
];

fn slow_drive(case: &mut Case, span: &Span, least: f64, most: f64) {
    let factor = case.draw("factor", least, most);
    case.change(span, move |host| host.volumes[0].slow_by(factor));
    case.expect_drive(span, 0);
}

fn drive_spike(case: &mut Case) {
    case.local_host();
    let span = case.episode(2, 30);
    slow_drive(case, &span, 5.0, 200.0);
}

fn drive_spike_under_few_requests(case: &mut Case) {
    case.local_host();
    let rate = case.draw("rate", 10.0, 50.0);
    case.host.volumes[0].streams.truncate(1);
    case.host.volumes[0].streams[0].load = Load::Open(rate);
    let span = case.episode(5, 30);
    slow_drive(case, &span, 10.0, 200.0);
}

/// The median stays, and p99 grows at least tenfold, as under garbage collection.
fn drive_tail_alone(case: &mut Case) {
    case.demand.least_rate = 500.0;
    case.local_host();
    let span = case.episode(5, 60);
    let share = case.draw("share", 0.02, 0.08);
    let extra = case.draw("factor", 30.0, 300.0) * case.latency(on_volume(0));
    let tail = Tail { share, stage: Stage::Device, extra: extra.min(0.1) };
    case.change_paths(&span, on_volume(0), move |path| path.tail = Some(tail));
    case.expect_drive(&span, 0);
}

fn drive_step(case: &mut Case) {
    case.local_host();
    let span = case.lasting(60, 240);
    slow_drive(case, &span, 2.0, 3.0);
}

/// Long enough to become the new normal of a short memory.
fn drive_slow_for_ten_minutes(case: &mut Case) {
    case.drives(1..=2);
    let span = case.passing(550, 700);
    slow_drive(case, &span, 2.5, 10.0);
}

fn drive_creep(case: &mut Case) {
    case.drives(1..=1);
    let span = case.lasting(1500, 2100);
    let factor = case.draw("factor", 2.5, 8.0);
    case.change_gradually(&span, move |host, progress| host.volumes[0].slow_by(factor.powf(progress)));
    case.expect_drive(&span, 0).is_gradual = true;
}

/// The depth never changes, so it is the drive that did. The full queue may be told besides.
fn drive_slow_behind_full_queue(case: &mut Case) {
    case.drives(1..=1);
    let volume = &mut case.host.volumes[0];
    volume.drive.read = volume.drive.read.min(150e-6);
    volume.streams.truncate(1);
    volume.streams[0].load = Load::Closed(volume.paths[0].device.queue_capacity.unwrap().into());
    volume.streams[0].queues = 0..1;
    let span = case.episode(5, 30);
    slow_drive(case, &span, 3.0, 50.0);
    case.expect(Cause::HostQueueing, &(0..case.seconds), on_volume(0)).is_optional = true;
}

fn slow_reads_among_quick_writes(case: &mut Case) {
    case.local_host();
    let writes_per_read = case.draw("writes_per_read", 20.0, 300.0);
    let volume = &mut case.host.volumes[0];
    volume.drive.read = volume.drive.read.min(200e-6);
    volume.drive.write = volume.drive.read * 0.25;
    volume.streams.clear();
    let reads = volume.add_stream(Op::Read, 4 * KIB, Load::Idle);
    let writes = volume.add_stream(Op::Write, 4 * KIB, Load::Idle);
    let rate = case.random.log_uniform(20.0, 200.0);
    volume.streams[reads].load = Load::Open(rate);
    volume.streams[writes].load = Load::Open(rate * writes_per_read);
    let span = case.episode(5, 60);
    let extra = case.draw("factor", 4.0, 50.0) * case.latency(on_volume(0));
    case.change(&span, move |host| host.volumes[0].streams[reads].extra[Stage::Device] += extra);
    case.expect_drive(&span, 0);
}

fn drive_always_slow(case: &mut Case) {
    case.demand.least_rate = 50.0;
    let drives = case.drives(3..=8);
    case.host.stripe(drives);
    let span = case.throughout();
    slow_drive(case, &span, 1.6, 2.5);
}

/// The blip is on the slow drive or on a peer, and hides nothing.
fn drive_always_slow_and_a_blip(case: &mut Case) {
    drive_always_slow(case);
    let volume = usize::from(case.maybe("on_a_peer"));
    let onset = case.random.whole(40..=80) as u32;
    let span = onset..onset + case.random.whole(2..=5) as u32;
    let factor = case.draw("blip", 10.0, 50.0);
    case.change(&span, move |host| host.volumes[volume].slow_by(factor));
    case.expect_drive(&span, volume);
}

/// In the device stage, the drive and the delivery of that queue's interrupt cannot be told apart.
fn queue_always_slow(case: &mut Case) {
    case.demand.least_rate = 500.0;
    case.demand.is_open = true;
    case.drives(1..=1);
    let span = case.throughout();
    let stage = if case.maybe("in_completion") { Stage::Completion } else { Stage::Device };
    let extra = (case.draw("factor", 1.7, 4.0) - 1.0) * case.latency(on_volume(0));
    let volume = &mut case.host.volumes[0];
    let queues = volume.queue_count().max(4);
    Arc::make_mut(&mut volume.paths[0].device).hardware_queues = Some(queues.into());
    volume.streams.truncate(1);
    let mut slow = volume.streams[0].clone();
    slow.queues = 0..1;
    slow.load = slow.load.times(1.0 / f64::from(queues - 1));
    slow.extra[stage] = extra;
    volume.streams[0].queues = 1..queues;
    volume.streams.push(slow);
    if stage == Stage::Device {
        case.expect_drive(&span, 0).or(Cause::HostCompletion).culprits.clear();
    } else {
        case.expect(Cause::HostCompletion, &span, on_volume(0));
    }
}

/// Each takes over a second, one after another, and the reads do not notice.
fn slow_discards(case: &mut Case) {
    case.local_host();
    let span = case.episode(15, 60);
    let seconds = case.draw("seconds_each", 1.1, 2.0);
    let discards = case.host.volumes[0].add_stream(Op::Discard, 2048 * KIB, Load::Idle);
    case.change(&span, move |host| {
        let stream = &mut host.volumes[0].streams[discards];
        stream.load = Load::Closed(1.0);
        stream.extra[Stage::Device] = seconds;
    });
    case.expect_drive(&span, 0);
}

/// A newcomer keeps a fixed depth, and the reader's median or only its tail suffers.
fn interference(case: &mut Case, op: Op, bytes: u32) {
    case.demand.least_rate = 200.0;
    case.any_host();
    let span = case.episode(5, 60);
    let depth = case.draw("depth", 2.0, 32.0).round();
    let newcomer = case.host.volumes[0].add_stream(op, bytes, Load::Idle);
    case.change(&span, move |host| host.volumes[0].streams[newcomer].load = Load::Closed(depth));
    let latency = case.latency(on_volume(0));
    if case.maybe("only_the_tail") {
        let share = case.draw("share", 0.05, 0.3);
        let tail = Tail { share, stage: Stage::Device, extra: latency * case.draw("factor", 20.0, 100.0) };
        case.change(&span, move |host| host.volumes[0].streams[0].tail = Some(tail));
    } else {
        let extra = latency * case.draw("factor", 3.0, 30.0);
        case.change(&span, move |host| host.volumes[0].streams[0].extra[Stage::Device] += extra);
    }
    case.expect(Cause::Interference, &span, on_volume(0));
}

fn checkpoint_hurts_reads(case: &mut Case) {
    let bytes = case.random.pick(&[256, 512, 1024]) * KIB;
    interference(case, Op::Write, bytes);
}

fn discards_hurt_reads(case: &mut Case) {
    interference(case, Op::Discard, 2048 * KIB);
}

fn quick_errors(case: &mut Case) {
    case.demand.least_rate = 200.0;
    case.any_host();
    let span = case.episode(2, 30);
    let share = if case.maybe("all_fail") { 1.0 } else { case.draw("share", 0.01, 0.5) };
    case.change_paths(&span, on_volume(0), move |path| path.error_share = share);
    let is_local = case.host.volumes[0].paths[0].port.is_none();
    let names = if is_local { case.disk_names(on_volume(0)) } else { Vec::new() };
    case.expect(Cause::IoErrors, &span, on_volume(0)).blame(CulpritKind::Device, names);
}

fn quick_retries(case: &mut Case) {
    case.demand.least_rate = 200.0;
    case.any_host();
    let span = case.episode(3, 30);
    let share = case.draw("share", 0.02, 0.3);
    case.change_paths(&span, on_volume(0), move |path| path.retry_share = share);
    case.expect(Cause::IoErrors, &span, on_volume(0));
}
