//! The verdicts of several synthetic recordings. `tests/guest/between_hosts.rs` has real ones.

use nvmelag_core::model::{Op, Selection};
use nvmelag_core::recording::Window;
use nvmelag_core::text::join;
use nvmelag_diagnosis::finding::Unjoined;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::recordings::{RecordingWarning, Recordings};

use super::scene::Fault::{Blocked, Hang, Loss, SlowSubmit, SlowTarget, SlowWire};
use super::scene::{Fault, Flow, Scene, time_at};

fn incidents(hosts: &Recordings) -> Vec<Incident> {
    let (_, mut incidents) = hosts.diagnose(Window::ALL, &Selection::default());
    incidents.sort_by_key(|incident| (incident.start, incident.host()));
    incidents
}

/// Each incident as `cause confidence culprit's-host < initiators`, in the order of their starts.
fn verdicts(hosts: &Recordings) -> Vec<String> {
    let verdict = |incident: &Incident| {
        let culprit = incident
            .culprit
            .as_ref()
            .and_then(|culprit| culprit.host)
            .map_or("nobody", |host| hosts.label(host.0));
        let initiators = incident.by_host().iter().filter(|part| part.has_paths());
        let mut victims: Vec<&str> = initiators.map(|part| hosts.label(part.host().0)).collect();
        victims.sort_unstable();
        format!("{} {} {culprit} < {}", incident.cause(), incident.confidence(), join(victims, " "))
    };
    incidents(hosts).iter().map(verdict).collect()
}

/// `a` reads from `t`, with one fault.
fn pair(fault: Fault) -> Scene {
    Scene::new(&["a", "t"], vec![Flow::new(0, 1, &[(40..46, fault)])])
}

#[test]
fn each_fault_is_put_on_its_side_with_or_without_keys() {
    for (fault, expected) in [
        (SlowTarget, "target proven t < a"),
        (Hang, "target proven t < a"),
        (SlowWire, "fabric possible a < a"),
        (Blocked, "fabric possible a < a"),
        (Loss, "fabric_loss likely a < a"),
        (SlowSubmit, "host_queueing proven a < a"),
    ] {
        assert_eq!(verdicts(&pair(fault).join()), [expected]);
        assert_eq!(verdicts(&pair(fault).released().join()), [expected], "released");
    }
}

#[test]
fn what_a_quick_target_leaves_is_likely_the_wire_only_if_the_initiator_was_quick_on_another_path() {
    let slow = Flow::new(0, 1, &[(40..46, SlowWire)]);
    let beside = |healthy| verdicts(&Scene::new(&["a", "t", "b"], vec![slow.clone(), healthy]).join());
    let other_port = Flow { rail: 1, cntlid: 11, ..Flow::new(0, 1, &[]) };
    assert_eq!(beside(other_port), ["fabric likely a < a"]);
    // Another host says nothing about this one's CPUs.
    assert_eq!(beside(Flow::new(2, 1, &[])), ["fabric possible a < a"]);
}

#[test]
fn a_healthy_pair_has_no_incident() {
    let hosts = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &[])]).join();
    assert!(incidents(&hosts).is_empty());
    let paths = hosts.paths(Window::ALL, &Selection::default());
    let means = [paths[0].device_mean_ns, paths[0].service_mean_ns];
    assert_eq!(means.map(|mean| mean.unwrap().to_string()), ["4.00 ms", "2.00 ms"]);
}

#[test]
fn faults_that_look_alike_and_follow_closely_are_told_apart() {
    let faults = [(20..26, SlowTarget), (34..40, SlowWire), (48..52, Hang), (60..64, Blocked)];
    let hosts = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &faults)]).join();
    let (target, wire) = ("target proven t < a", "fabric possible a < a");
    assert_eq!(verdicts(&hosts), [target, wire, target, wire]);
}

#[test]
fn a_target_that_waits_for_the_data_of_writes_is_not_blamed_for_the_wire() {
    let writing = |fault| {
        let mut scene = pair(fault);
        scene.flows[0].op = Op::Write;
        scene
    };
    assert_eq!(verdicts(&writing(SlowWire).join()), ["fabric possible a < a"]);
    assert_eq!(verdicts(&writing(SlowWire).released().join()), ["fabric possible a < a"]);
    assert_eq!(verdicts(&writing(Hang).join()), ["target proven t < a"]);
    assert_eq!(verdicts(&writing(SlowTarget).join()), ["target possible t < a"]);
}

#[test]
fn clocks_that_are_seconds_apart_are_lined_up_whichever_is_wrong() {
    for (wrong, ahead) in [(1, 17.4), (0, -17.4)] {
        for (fault, expected) in [(SlowTarget, "target proven t < a"), (SlowWire, "fabric possible a < a")] {
            let mut scene = pair(fault);
            scene.hosts[wrong].millis_ahead = 17_400;
            let hosts = scene.join();
            assert_eq!(verdicts(&hosts), [expected]);
            assert!((hosts.clock(1).ahead - ahead).abs() < 0.5, "{:?}", hosts.clock(1));
            assert!(hosts.warnings(Window::ALL).contains(&RecordingWarning::ClockMoved { host: 1 }));
        }
    }
    assert!(pair(SlowWire).join().warnings(Window::ALL).is_empty());
}

#[test]
fn clocks_that_are_minutes_apart_never_clear_a_slow_target() {
    for (ahead, rest) in [(61, 0.0), (61, 0.5), (75, 0.5), (120, 0.0), (120, 0.5), (280, 0.5), (3600, 0.5)] {
        let mut scene =
            Scene::new(&["a", "t"], vec![Flow { rest, ..Flow::new(0, 1, &[(300..320, SlowTarget)]) }]);
        scene.hosts.iter_mut().for_each(|host| host.seconds = 0..600);
        scene.hosts[1].millis_ahead = ahead * 1000;
        let hosts = scene.join();
        let found = verdicts(&hosts);
        if ahead < 600 {
            assert_eq!(found, ["target proven t < a"], "{ahead}");
        } else {
            assert_eq!(found[0], "fabric_or_target possible nobody < a");
            assert_eq!(hosts.warnings(Window::ALL), [RecordingWarning::NoOverlap { first: 0, second: 1 }]);
        }
    }
}

#[test]
fn clocks_that_cannot_be_lined_up_are_named_as_the_reason_for_no_verdict() {
    let mut scene = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &[(900..920, SlowTarget)])]);
    scene.hosts.iter_mut().for_each(|host| host.seconds = 0..1000);
    scene.hosts[1].millis_ahead = 800_000;
    let hosts = scene.join();
    let own = incidents(&hosts).remove(0);
    assert_eq!(verdicts(&hosts)[0], "fabric_or_target possible nobody < a");
    assert_eq!(own.affected[0].far_end.clone().unwrap().err(), Some(Unjoined::Clocks(1)));
}

#[test]
fn initiators_of_an_appliance_whose_clocks_differ_do_not_take_each_other_for_healthy() {
    let mut scene = three_readers([&[(40..46, SlowTarget)]; 3]);
    scene.hosts.truncate(2);
    scene.hosts[1].millis_ahead = 20_000;
    assert_eq!(
        verdicts(&scene.join()),
        ["fabric_or_target possible nobody < a", "fabric_or_target possible nobody < b"]
    );
}

#[test]
fn a_path_is_followed_through_a_reconnect() {
    for at in [20, 38, 43] {
        let mut scene = pair(SlowTarget);
        scene.flows[0].reconnects = at;
        assert_eq!(verdicts(&scene.join()), ["target proven t < a"], "{at}");
        assert!(verdicts(&scene.released().join())[0].starts_with("target "), "{at}");
    }
}

fn three_readers(faults: [&[(std::ops::Range<u64>, Fault)]; 3]) -> Scene {
    Scene::new(&["a", "b", "c", "t"], (0..3).map(|host| Flow::new(host, 3, faults[host])).collect())
}

#[test]
fn many_initiators_of_one_target_are_one_incident() {
    let all = |fault| three_readers([&[(40..46, fault)]; 3]);
    assert_eq!(verdicts(&all(SlowTarget).join()), ["target proven t < a b c"]);
    assert_eq!(verdicts(&all(SlowTarget).released().join()), ["target likely t < a b c"]);
    assert_eq!(verdicts(&all(SlowWire).join()), ["fabric likely t < a b c"]);
    let mut appliance = all(SlowTarget);
    appliance.hosts.pop();
    assert_eq!(verdicts(&appliance.join()), ["fabric_or_target possible nobody < a b c"]);
    // The third shows that they share nothing that is at fault.
    let wire: &[_] = &[(40..46, SlowWire)];
    assert_eq!(
        verdicts(&three_readers([wire, wire, &[]]).join()),
        ["fabric possible a < a", "fabric possible b < b"]
    );
}

#[test]
fn clones_and_unrelated_faults_at_one_time_stay_apart() {
    let mut scene = three_readers([&[(40..46, SlowWire)], &[(40..46, SlowTarget)], &[(40..46, SlowSubmit)]]);
    for host in &mut scene.hosts {
        host.hostnqn = Some("nqn.clone");
    }
    let hosts = scene.join();
    assert_eq!(
        verdicts(&hosts),
        ["fabric possible a < a", "target proven t < b", "host_queueing proven c < c"]
    );
    assert!(
        hosts
            .warnings(Window::ALL)
            .iter()
            .any(|warning| matches!(warning, RecordingWarning::ClonedHostNqn { .. }))
    );
}

#[test]
fn one_hosts_incident_is_divided_if_two_targets_show_two_faults() {
    let wire = Flow { nqn: "nqn.b", ..Flow::new(0, 2, &[(40..46, SlowWire)]) };
    let hosts = Scene::new(&["a", "t", "u"], vec![Flow::new(0, 1, &[(40..46, SlowTarget)]), wire]).join();
    let mut found = verdicts(&hosts);
    found.sort();
    assert_eq!(found, ["fabric possible a < a", "target proven t < a"]);
}

#[test]
fn of_two_targets_with_one_nqn_the_right_one_is_blamed() {
    let scene = || {
        let healthy = Flow { cntlid: 10, ..Flow::new(1, 2, &[]) };
        Scene::new(&["a", "b", "t", "u"], vec![Flow::new(0, 3, &[(40..50, SlowTarget)]), healthy])
    };
    assert_eq!(verdicts(&scene().join()), ["target proven u < a"]);
    assert_eq!(verdicts(&scene().released().join()), ["target likely u < a"]);
    // The healthy one must not vouch for the one that was not recorded.
    for mut scene in [scene(), scene().released()] {
        scene.hosts.pop();
        assert_eq!(verdicts(&scene.join()), ["fabric_or_target possible nobody < a"]);
    }
}

#[test]
fn a_storm_is_one_incident_with_its_source_as_culprit() {
    let mut scene = three_readers([&[(40..44, Blocked)], &[(40..44, Blocked)], &[]]);
    scene.hosts[3].storms = vec![(40..44, "3-tx")];
    scene.hosts[1].storms = vec![(40..44, "3-rx")];
    assert_eq!(verdicts(&scene.join()), ["pfc_storm proven t < a b"]);
    scene.hosts.pop();
    assert!(verdicts(&scene.join()).contains(&"pfc_storm proven b < b".to_owned()));
}

#[test]
fn a_storm_on_another_priority_or_beside_a_slow_target_is_an_incident_of_its_own() {
    for (fault, lane, expected) in
        [(Blocked, "5-tx", "fabric possible a < a"), (SlowTarget, "3-tx", "target proven t < a")]
    {
        let mut scene = pair(fault);
        scene.hosts[1].storms = vec![(40..46, lane)];
        let found = verdicts(&scene.join());
        assert!(found.contains(&expected.to_owned()), "{found:?}");
        assert!(
            found.iter().any(|each| each.starts_with("pfc_storm") && each.ends_with("t < ")),
            "{found:?}"
        );
    }
}

#[test]
fn a_target_that_did_not_record_the_time_rules_nothing_out() {
    let mut scene = pair(SlowTarget);
    scene.hosts[1].seconds = 0..30;
    let hosts = scene.join();
    assert_eq!(verdicts(&hosts), ["fabric_or_target possible nobody < a"]);
    assert_eq!(
        incidents(&hosts)[0].affected[0].far_end.clone().unwrap().err(),
        Some(Unjoined::NotRecorded(1))
    );
    scene.hosts[0].seconds = 30..90;
    assert_eq!(scene.join().warnings(Window::ALL), [RecordingWarning::NoOverlap { first: 0, second: 1 }]);
}

#[test]
fn a_released_target_cannot_say_that_a_stuck_command_never_came() {
    let mut scene = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &[(85..100, Hang)])]);
    assert_eq!(verdicts(&scene.join()), ["target proven t < a"]);
    scene = scene.released();
    assert_eq!(verdicts(&scene.join()), ["fabric_or_target possible nobody < a"]);
}

#[test]
fn a_host_that_is_given_twice_counts_once_and_a_namesake_is_another() {
    let mut scene = pair(SlowTarget);
    scene.hosts.extend(scene.hosts.clone());
    scene.hosts[2].seconds = 20..70;
    let hosts = scene.join();
    assert_eq!(verdicts(&hosts), ["target proven t < a"]);
    assert_eq!(incidents(&hosts)[0].parts.len(), 2);
    assert!(hosts.warnings(Window::ALL).contains(&RecordingWarning::SameHost {
        first: 0,
        second: 2,
        overlap: true
    }));

    let mut scene = pair(SlowTarget);
    scene.hosts[1].name = "a";
    let hosts = scene.join();
    assert_eq!(verdicts(&hosts), ["target proven a#2 < a"]);
    assert_eq!(hosts.warnings(Window::ALL), [RecordingWarning::SameName { first: 0, second: 1 }]);
}

#[test]
fn a_window_or_a_selection_changes_no_verdict() {
    let hosts = three_readers([&[(20..26, SlowTarget)], &[(60..66, SlowWire)], &[]]).join();
    let causes = |window, names: &[&str]| -> Vec<String> {
        let selection = Selection::new(names.iter().map(|&name| name.into()).collect());
        hosts.diagnose(window, &selection).1.iter().map(|each| each.cause().to_string()).collect()
    };
    assert_eq!(causes(Window { since: time_at(23), until: time_at(24) }, &[]), ["target"]);
    assert_eq!(causes(Window::ALL, &["nvme1n1"]), ["fabric"]);
    assert!(causes(Window::ALL, &["nvme2n1"]).is_empty());
}

#[test]
fn traffic_that_is_kept_in_little_memory_still_gives_the_verdict() {
    let scene = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &[(40..56, SlowTarget)])]);
    let hosts = scene.join_sharing(25_000);
    assert_eq!(verdicts(&hosts), ["target proven t < a"]);
}
