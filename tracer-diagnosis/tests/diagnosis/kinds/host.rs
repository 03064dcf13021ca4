//! Faults of the host itself, and two causes at once.

use std::sync::Arc;

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Nanos, Op, Stage, Transport};

use crate::case::{Case, everywhere, on_array, on_port, on_volume};
use crate::host::{KIB, Load, Tail};

kinds![
    slow_submit,
    slow_driver,
    slow_completion,
    late_rdma_wakeup,
    few_late_rdma_polls,
    stolen_cpu_slows_everything,
    lost_interrupt,
    submit_and_drive_together,
    drive_and_loss_at_once,
];

fn slow_stage(case: &mut Case, stage: Stage, cause: Cause) {
    let span = case.episode(3, 60);
    let factor = case.draw("factor", 4.0, 50.0);
    case.delay(&span, on_volume(0), stage, factor);
    case.expect(cause, &span, on_volume(0));
}

fn slow_submit(case: &mut Case) {
    case.any_host();
    slow_stage(case, Stage::Submit, Cause::HostQueueing);
}

fn slow_driver(case: &mut Case) {
    case.local_host();
    slow_stage(case, Stage::Driver, Cause::HostDriver);
}

fn slow_completion(case: &mut Case) {
    case.any_host();
    slow_stage(case, Stage::Completion, Cause::HostCompletion);
}

/// The wait for the poll is inside the device stage, but is measured too.
fn late_rdma_wakeup(case: &mut Case) {
    case.array(Transport::Rdma, 0..1, 1..=3);
    let span = case.episode(3, 60);
    let extra = case.latency(on_port(0)) * case.draw("factor", 3.0, 30.0);
    case.change_paths(&span, on_port(0), move |path| path.stages[Stage::Device] += extra);
    case.change(&span, move |host| host.ports[0].wakeup += extra);
    case.expect(Cause::HostCompletion, &span, on_port(0));
}

/// Each holds many completions, so the mean of the wake-ups hardly moves.
fn few_late_rdma_polls(case: &mut Case) {
    case.as_today();
    case.demand.least_rate = 2000.0;
    case.lone_path(Transport::Rdma);
    let span = case.episode(5, 60);
    let extra = (case.latency(on_port(0)) * case.draw("factor", 30.0, 200.0)).min(0.1);
    let tail = Some(Tail { share: case.draw("share", 0.03, 0.1), stage: Stage::Device, extra });
    case.change_paths(&span, on_port(0), move |path| path.tail = tail);
    case.change(&span, move |host| host.ports[0].late_polls = tail);
    case.expect(Cause::HostCompletion, &span, on_port(0));
}

/// Interrupts come late, so local and remote disks alike slow down, mostly in the device stage.
fn stolen_cpu_slows_everything(case: &mut Case) {
    let transport = case.transport();
    case.drives(1..=2);
    case.array(transport, 0..1, 1..=2);
    case.array(transport, 0..1, 1..=1);
    let span = case.episode(3, 40);
    let extra = case.latency(everywhere) * case.draw("factor", 3.0, 20.0);
    let steal = if case.maybe("steal_is_counted") { case.draw("steal", 0.2, 0.6) } else { 0.0 };
    case.change(&span, move |host| {
        host.steal = steal;
        for path in host.paths_mut() {
            path.stages[Stage::Device] += 0.7 * extra;
            path.stages[Stage::Completion] += 0.3 * extra;
        }
        for port in &mut host.ports {
            port.wakeup += 0.7 * extra;
        }
    });
    case.expect(Cause::HostCompletion, &span, everywhere).blame(CulpritKind::Host, ["synthetic".into()]);
}

/// One request, alone on its queue, succeeds just after the timeout with no reset. Older recordings have
/// neither the timeout nor the driver's count, so there the timeout is the well-known default.
fn lost_interrupt(case: &mut Case) {
    case.local_host();
    let timeout = if case.host.is_released { 30 } else { case.random.pick(&[3, 10, 30]) };
    let span = case.passing(timeout, timeout);
    let is_only_reader = case.maybe("only_reader");
    let volume = &mut case.host.volumes[0];
    if let Some(recorded) = &mut Arc::make_mut(&mut volume.paths[0].device).io_timeout_ns {
        *recorded = Nanos::secs(timeout.into());
    }
    if is_only_reader {
        volume.streams.clear();
    }
    for stream in &mut volume.streams {
        stream.queues = 1..stream.queues.end.max(2);
    }
    let reader = volume.add_stream(Op::Read, 4 * KIB, Load::Closed(1.0));
    volume.streams[reader].queues = 0..1;
    case.change(&span, move |host| host.volumes[0].streams[reader].is_stuck = true);
    case.change_paths(&(span.end..span.end + 1), on_volume(0), |path| path.lost_interrupts = 1);
    case.expect(Cause::LostInterrupt, &span, on_volume(0));
}

fn submit_and_drive_together(case: &mut Case) {
    case.local_host();
    let span = case.episode(5, 40);
    let factor = case.draw("factor", 4.0, 30.0);
    let balance = case.draw("balance", 0.7, 1.4);
    case.delay(&span, on_volume(0), Stage::Device, factor);
    case.delay(&span, on_volume(0), Stage::Submit, factor * balance);
    case.expect(Cause::LocalDevice, &span, on_volume(0)).second_cause = Some(Cause::HostQueueing);
}

/// They overlap in time and share nothing else, and other disks are well, so they are two incidents.
fn drive_and_loss_at_once(case: &mut Case) {
    case.demand.least_rate = 500.0;
    case.drives(2..=3);
    case.array(Transport::Tcp, 0..1, 1..=2);
    let span = case.passing(15, 40);
    let factor = case.draw("factor", 5.0, 50.0);
    case.change(&span, move |host| host.volumes[0].slow_by(factor));
    case.expect_drive(&span, 0);
    let shift = case.random.whole(0..=8) as u32;
    let later = span.start + shift..span.end + shift;
    super::fabric::lose_packets(case, &later, on_array(0));
    case.expect_path(Cause::FabricLoss, &later, on_array(0));
}
