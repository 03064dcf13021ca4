//! A host that only serves its drives, as its own recording shows it.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Op, Transport};

use super::harmless::idle;
use super::pause::pause;
use crate::case::{Case, Span, nowhere, on_volume};
use crate::host::{Export, KIB, Load, STORAGE_PRIORITY, hostnqn};
use crate::label::Fault;

kinds![
    served_disk_slow,
    served_disk_hangs,
    served_layer_slow,
    served_layer_hangs,
    served_to_a_greedy_initiator,
    served_writes_over_a_slow_wire,
    served_through_a_storm,
    harmless_served_over_a_slow_wire,
    harmless_served_initiator_comes_or_goes,
];

const LAYER: &str = "dm-0";

fn nqn(volume: usize) -> String {
    format!("nqn.2026-01.org.example:served{volume}")
}

/// Each stream comes from an initiator of its own.
pub fn export_all(case: &mut Case, has_layer: bool) {
    let transport = case.transport();
    case.host.add_port(&mut case.random, transport);
    for (index, volume) in case.host.volumes.iter_mut().enumerate() {
        let name = if has_layer && index == 0 { LAYER } else { &volume.paths[0].device.name };
        volume.export = Some(Export { nqn: nqn(index), path: format!("/dev/{name}"), is_suspended: false });
        for (initiator, stream) in (1..).zip(&mut volume.streams) {
            stream.initiator = initiator;
        }
    }
}

fn target_host(case: &mut Case, has_layer: bool) {
    case.as_today();
    case.demand.least_rate = 100.0;
    case.drives(1..=3);
    export_all(case, has_layer);
}

/// The first subsystem suffers, and `with_disk` its drive too.
fn expect_served<'a>(case: &'a mut Case, cause: Cause, span: &Span, with_disk: bool) -> &'a mut Fault {
    let fault =
        if with_disk { case.expect(cause, span, on_volume(0)) } else { case.expect(cause, span, nowhere) };
    fault.devices.insert(nqn(0));
    fault
}

fn expect_disk(case: &mut Case, span: &Span) {
    let names = case.disk_names(on_volume(0));
    expect_served(case, Cause::Target, span, true).blame(CulpritKind::Device, names);
}

fn served_disk_slow(case: &mut Case) {
    let has_layer = case.maybe("layer");
    target_host(case, has_layer);
    let span = case.episode(5, 60);
    let factor = case.draw("factor", 8.0, 100.0);
    case.change(&span, move |host| host.volumes[0].slow_by(factor));
    expect_disk(case, &span);
}

fn served_disk_hangs(case: &mut Case) {
    let has_layer = case.maybe("layer");
    target_host(case, has_layer);
    let span = case.episode(3, 20);
    case.change_paths(&span, on_volume(0), |path| path.is_held = true);
    expect_disk(case, &span);
}

fn served_layer_slow(case: &mut Case) {
    target_host(case, true);
    let span = case.episode(5, 60);
    let above = case.latency(on_volume(0)) * case.draw("factor", 8.0, 100.0);
    case.change(&span, move |host| {
        host.volumes[0].streams.iter_mut().for_each(|stream| stream.above = above);
    });
    expect_served(case, Cause::Target, &span, false).blame(CulpritKind::Device, [LAYER.into()]);
}

fn served_layer_hangs(case: &mut Case) {
    target_host(case, true);
    let span = case.episode(3, 20);
    case.change_paths(&span, on_volume(0), |path| path.is_held = true);
    // The commands that it then lets go did not wait on the drive.
    case.change(&(span.start..span.end + 1), |host| {
        host.volumes[0].export.iter_mut().for_each(|export| export.is_suspended = true);
    });
    expect_served(case, Cause::Target, &span, false).blame(CulpritKind::Device, [LAYER.into()]);
}

fn served_to_a_greedy_initiator(case: &mut Case) {
    const GREEDY: u16 = 9;
    target_host(case, false);
    let (span, newcomer) = super::tenants::crowd_out(case);
    case.host.volumes[0].streams[newcomer].initiator = GREEDY;
    expect_served(case, Cause::Interference, &span, true).blame(CulpritKind::Host, [hostnqn(GREEDY)]);
}

/// The target fetches the data of a write within its service time.
fn served_writes_over_a_slow_wire(case: &mut Case) {
    let has_layer = case.maybe("layer");
    target_host(case, has_layer);
    let volume = &mut case.host.volumes[0];
    volume.streams.truncate(1);
    let writes = volume.add_stream(Op::Write, 128 * KIB, Load::Closed(4.0));
    let above = case.host.volumes[0].service(writes) * case.draw("factor", 10.0, 100.0);
    let span = case.episode(5, 60);
    case.change(&span, move |host| host.volumes[0].streams[writes].above = above);
    expect_served(case, if has_layer { Cause::FabricOrTarget } else { Cause::Fabric }, &span, false);
}

fn served_through_a_storm(case: &mut Case) {
    target_host(case, false);
    case.host.ports[0].transport = Transport::Rdma;
    let span = case.episode(2, 15);
    pause(case, &span, 0, STORAGE_PRIORITY, 1.0);
    let count = case.host.volumes.len();
    for volume in 0..count {
        idle(case, &span, volume, Load::Idle);
    }
    case.expect_port(Cause::PfcStorm, &span, 0, nowhere).devices.extend((0..count).map(nqn));
}

/// Commands only come more seldom.
fn harmless_served_over_a_slow_wire(case: &mut Case) {
    target_host(case, false);
    let span = case.episode(10, 60);
    let rate = case.draw("rate", 5.0, 50.0);
    idle(case, &span, 0, Load::Open(rate));
}

fn harmless_served_initiator_comes_or_goes(case: &mut Case) {
    target_host(case, false);
    let later = case.lasting(30, 90);
    let away = if case.maybe("goes") { later } else { 0..later.start };
    case.change(&away, |host| host.volumes[0].streams[0].load = Load::Idle);
}
