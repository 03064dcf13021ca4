//! Faults that come with the signs of another cause, and drives that sleep.

use std::sync::Arc;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Op, Stage, Transport};

use super::pause::pause;
use crate::case::{Case, Span, everywhere, on_array, on_volume};
use crate::host::{KIB, Load, STORAGE_PRIORITY};

kinds![
    target_slow_beside_pause_that_others_do_not_feel,
    drive_slow_beside_steal_that_others_do_not_feel,
    drive_sleeps,
    drive_sleeps_and_is_slow_when_busy,
    drive_slow_under_sparse_reads,
    harmless_queue_of_a_journal,
];

/// The paths' priority is unknown, and the pause is of other traffic.
fn target_slow_beside_pause_that_others_do_not_feel(case: &mut Case) {
    case.demand.least_rate = 200.0;
    for _ in 0..case.random.whole(3..=4) {
        case.array(Transport::Rdma, 0..1, 1..=1);
    }
    case.host.paths_mut().for_each(|path| Arc::make_mut(&mut path.device).priority = None);
    let span = case.episode(8, 60);
    let share = case.draw("paused", 0.25, 0.6);
    pause(case, &span, 0, STORAGE_PRIORITY, share);
    let extra = case.draw("factor", 5.0, 30.0) * case.latency(everywhere);
    case.change(&span, move |host| {
        host.volumes[0].streams.iter_mut().for_each(|stream| stream.extra[Stage::Device] += extra);
    });
    case.expect_target(&span, on_array(0)).or(Cause::FabricOrTarget).culprits.clear();
}

fn drive_slow_beside_steal_that_others_do_not_feel(case: &mut Case) {
    case.drives(2..=3);
    let span = case.episode(8, 60);
    let (factor, steal) = (case.draw("factor", 5.0, 50.0), case.draw("steal", 0.22, 0.4));
    case.change(&span, move |host| {
        host.steal = steal;
        host.volumes[0].slow_by(factor);
    });
    case.expect_drive(&span, 0);
}

/// One flash drive that only reads.
fn flash_drive(case: &mut Case) {
    case.drives(1..=1);
    let rate = case.draw("rate", 50.0, 5000.0);
    let volume = &mut case.host.volumes[0];
    volume.drive.read = volume.drive.read.min(120e-6);
    volume.streams.clear();
    volume.add_stream(Op::Read, 4 * KIB, Load::Open(rate));
}

fn read_seldom(case: &mut Case, span: &Span) {
    let rate = case.draw("seldom", 1.0, 3.0).round();
    case.change(span, move |host| host.volumes[0].streams[0].load = Load::Paced(rate));
}

fn sleep(case: &mut Case, span: &Span) {
    read_seldom(case, span);
    let wake_up = case.draw("wake_up_ms", 2.0, 20.0) / 1000.0;
    case.change(span, move |host| host.volumes[0].streams[0].extra[Stage::Device] += wake_up);
    let names = case.disk_names(on_volume(0));
    case.expect(Cause::PowerState, span, on_volume(0)).blame(CulpritKind::Device, names);
}

fn drive_sleeps(case: &mut Case) {
    flash_drive(case);
    let later = case.episode(30, 120);
    let span = if case.maybe("from_the_start") { 0..later.start } else { later };
    sleep(case, &span);
}

fn drive_sleeps_and_is_slow_when_busy(case: &mut Case) {
    flash_drive(case);
    let asleep = 0..case.lasting(30, 30).start;
    sleep(case, &asleep);
    let slow = case.seconds..case.seconds + case.random.whole(15..=60) as u32;
    case.seconds = slow.end + 15;
    let factor = case.draw("factor", 4.0, 50.0);
    case.change(&slow, move |host| host.volumes[0].slow_by(factor));
    case.expect_drive(&slow, 0);
}

/// It was quick after the same idle times.
fn drive_slow_under_sparse_reads(case: &mut Case) {
    flash_drive(case);
    let span = case.lasting(60, 120);
    read_seldom(case, &(10..case.seconds));
    let extra = case.draw("extra_ms", 4.0, 20.0) / 1000.0;
    case.change(&span, move |host| host.volumes[0].streams[0].extra[Stage::Device] += extra);
    case.expect_drive(&span, 0);
}

/// One CPU sends all the writes and flushes, which are slower than the reads of the others.
fn harmless_queue_of_a_journal(case: &mut Case) {
    flash_drive(case);
    case.throughout();
    let rate = case.draw("commits", 20.0, 200.0);
    let volume = &mut case.host.volumes[0];
    volume.drive.write = 2.0 * volume.drive.read;
    volume.drive.flush = 10.0 * volume.drive.read;
    volume.streams[0].queues = 1..volume.queue_count();
    for (op, bytes) in [(Op::Write, 4 * KIB), (Op::Flush, 0)] {
        let stream = volume.add_stream(op, bytes, Load::Open(rate));
        volume.streams[stream].queues = 0..1;
    }
}
