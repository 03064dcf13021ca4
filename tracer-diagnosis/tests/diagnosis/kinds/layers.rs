//! Faults above the block layer, and of the driver's own work. Older recordings show none of them.

use std::sync::Arc;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Nanos, Stage, Transport};

use crate::case::{Case, on_volume};
use crate::host::{Load, PathState};

kinds![slow_volume, slow_drive_under_a_volume, frozen_file_system, starved_worker, reset_after_a_timeout];

fn encrypted_drive(case: &mut Case) {
    case.as_today();
    case.demand.least_rate = 100.0;
    case.drives(1..=1);
    case.host.volumes[0].encryption = Some(20e-6);
}

/// The program waits for the volume, so fewer requests reach the drive.
fn slow_volume(case: &mut Case) {
    encrypted_drive(case);
    let span = case.episode(5, 60);
    let own = (case.latency(on_volume(0)) * case.draw("factor", 10.0, 100.0)).max(0.02);
    case.change(&span, move |host| {
        let volume = &mut host.volumes[0];
        volume.encryption = Some(own);
        volume.streams.iter_mut().for_each(|stream| stream.load = Load::Paced(1.0 / own));
    });
    let fault = case.expect(Cause::Volume, &span, on_volume(0));
    fault.blame(CulpritKind::Volume, ["dm-0".into()]).devices = ["dm-0".into()].into();
}

fn slow_drive_under_a_volume(case: &mut Case) {
    encrypted_drive(case);
    let span = case.episode(5, 60);
    let factor = case.draw("factor", 10.0, 50.0);
    case.change(&span, move |host| host.volumes[0].slow_by(factor));
    case.expect_drive(&span, 0);
}

fn frozen_file_system(case: &mut Case) {
    case.as_today();
    case.local_host();
    let span = case.episode(4, 30);
    let threads = case.random.whole(1..=16) as u32;
    case.change(&span, move |host| {
        host.volumes[0].frozen_threads = threads;
        host.volumes[0].streams.iter_mut().for_each(|stream| stream.load = Load::Idle);
    });
    case.expect(Cause::Filesystem, &span, on_volume(0)).blame(CulpritKind::Filesystem, ["/srv".into()]);
}

/// The wait for the CPU is inside the device stage, as a slow wire is.
fn starved_worker(case: &mut Case) {
    case.as_today();
    case.lone_path(Transport::Tcp);
    case.host.volumes[0].streams.iter_mut().for_each(|stream| stream.queues = 0..1);
    let span = case.episode(3, 60);
    let extra = case.latency(on_volume(0)) * case.draw("factor", 4.0, 30.0);
    case.change_paths(&span, on_volume(0), move |path| path.stages[Stage::Device] += extra);
    case.change(&span, move |host| host.worker_wait = extra);
    case.expect(Cause::HostCpu, &span, on_volume(0));
}

/// The PCIe driver aborts a command at its timeout, and resets the controller at the second.
fn reset_after_a_timeout(case: &mut Case) {
    case.as_today();
    case.local_host();
    let timeout = case.random.pick(&[3, 10, 30]);
    let span = case.passing(2 * timeout + 1, 2 * timeout + 1);
    let reset = span.end - 1;
    Arc::make_mut(&mut case.host.volumes[0].paths[0].device).io_timeout_ns =
        Some(Nanos::secs(timeout.into()));
    case.change_paths(&(span.start..reset), on_volume(0), |path| path.is_held = true);
    case.change_paths(&(reset..span.end), on_volume(0), |path| {
        (path.state, path.timeout_resets) = (PathState::Connecting, 1);
    });
    let names = case.disk_names(on_volume(0));
    case.expect(Cause::ControllerReset, &span, on_volume(0)).blame(CulpritKind::Device, names);
}
