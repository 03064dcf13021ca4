//! Paths that go down, for a while or for good.

use nvmelag_core::model::Cause;

use crate::case::{Case, on_array, on_controller};
use crate::host::PathState;

kinds![path_drops, path_is_deleted, outage_outlasts_keep_alive, all_paths_inaccessible];

/// Half of the time, the second path stands idle until it is needed.
fn two_paths(case: &mut Case) {
    let transport = case.transport();
    for _ in 0..case.random.whole(1..=2) {
        case.array(transport, 0..2, 1..=3);
    }
    if case.maybe("second_is_spare") {
        for path in case.host.paths_mut() {
            path.is_spare = path.port == Some(1);
        }
    }
}

fn path_drops(case: &mut Case) {
    two_paths(case);
    let span = case.episode(3, 60);
    case.change_paths(&span, on_controller(0, 0), |path| path.state = PathState::Connecting);
    case.expect_path(Cause::PathFailover, &span, on_controller(0, 0));
}

/// The kernel gives up on the controller. Redundancy stays lost, so the incident has no end.
fn path_is_deleted(case: &mut Case) {
    two_paths(case);
    let span = case.lasting(50, 120);
    let deleted = span.start + case.random.whole(4..=20) as u32;
    case.change_paths(&span, on_controller(0, 0), |path| path.state = PathState::Connecting);
    case.change_paths(&(deleted..span.end), on_controller(0, 0), |path| path.state = PathState::Absent);
    case.expect_path(Cause::PathFailover, &span, on_controller(0, 0));
}

/// Requests wait, are aborted, and are then parked where the probes cannot see them. It is one outage.
fn outage_outlasts_keep_alive(case: &mut Case) {
    let transport = case.transport();
    case.array(transport, 0..1, 1..=3);
    let span = case.passing(12, 60);
    let reset = span.start + case.random.whole(4..=8) as u32;
    case.change_paths(&(span.start..reset), on_array(0), |path| path.is_held = true);
    case.change_paths(&(reset..span.end), on_array(0), |path| path.state = PathState::Connecting);
    case.expect_path(Cause::PathFailover, &span, on_array(0)).culprits.clear();
}

/// The target itself says that no path will do.
fn all_paths_inaccessible(case: &mut Case) {
    let transport = case.transport();
    case.array(transport, 0..2, 1..=2);
    let span = case.episode(5, 40);
    case.change_paths(&span, on_array(0), |path| path.state = PathState::AnaInaccessible);
    case.expect(Cause::PathFailover, &span, on_array(0)).or(Cause::Target);
}
