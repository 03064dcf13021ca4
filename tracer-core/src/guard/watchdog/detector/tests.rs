//! Synthetic links, read at uneven times.

use proptest::prelude::*;

use super::*;

const TIMING: Timing = Timing { detect: Nanos::millis(400), restore: Nanos::secs(2) };
const TIMED: CounterSemantics =
    CounterSemantics { dialect: "timed", xoff_only: false, cache: Nanos::ZERO, sees_all_traffic: true };
const XOFF: CounterSemantics = CounterSemantics { dialect: "frames", xoff_only: true, ..TIMED };
const MIXED: CounterSemantics = CounterSemantics { dialect: "frames", ..TIMED };
const CACHED: CounterSemantics = CounterSemantics { cache: Nanos::SECOND, ..TIMED };

/// What a link does in each millisecond of a phase.
#[derive(Clone, Copy, Debug)]
struct Phase {
    millis: u64,
    frames: u64,
    paused_micros: u64,
    packets: u64,
}

const fn phase(millis: u64, frames: u64, paused_micros: u64, packets: u64) -> Phase {
    Phase { millis, frames, paused_micros, packets }
}

const fn idle(millis: u64) -> Phase {
    phase(millis, 0, 0, 0)
}

const fn busy(millis: u64) -> Phase {
    phase(millis, 0, 0, 100)
}

const fn held(millis: u64) -> Phase {
    phase(millis, 7, 1000, 0)
}

/// Held all the time, while single packets get through at this rate.
fn trickle(seconds: usize, per_second: u64) -> Vec<Phase> {
    [held(1000 / per_second - 1), phase(1, 7, 1000, 1)].repeat(seconds * per_second as usize)
}

fn counters_at(phases: &[Phase], semantics: CounterSemantics, millis: u64) -> Counters {
    let mut left = millis - millis.checked_rem(semantics.cache.0 / 1_000_000).unwrap_or(0);
    let mut totals = [1000; 3];
    for phase in phases {
        let part = left.min(phase.millis);
        left -= part;
        for (total, rate) in totals.iter_mut().zip([phase.frames, phase.paused_micros, phase.packets]) {
            *total += part * rate;
        }
    }
    let paused_micros = (semantics.dialect == "timed").then_some(totals[1]);
    Counters { frames: Some(totals[0]), paused_micros, packets: Some(totals[2]) }
}

/// Reads the link at the poller's pace, late by each of `delays` in turn. `after` is told of each read.
fn read(
    phases: &[Phase],
    semantics: CounterSemantics,
    speed: &str,
    delays: &[u64],
    mut after: impl FnMut(u64, &StormDetector, Vec<Transition>),
) {
    let (mut detector, mut millis) = (StormDetector::default(), 0);
    let mut delays = delays.iter().cycle();
    while millis <= phases.iter().map(|phase| phase.millis).sum() {
        let (now, counters) = (Moment(0) + Nanos::millis(millis), counters_at(phases, semantics, millis));
        let transitions = detector.observe(now, counters, semantics, speed.parse().ok(), TIMING);
        after(millis, &detector, transitions);
        let period = if detector.is_paused() { 100 } else { 250 };
        millis += if detector.is_confirming() { 50 } else { period } + delays.next().unwrap_or(&0);
    }
}

/// What happened when.
fn run(phases: &[Phase], semantics: CounterSemantics, speed: &str, delays: &[u64]) -> Vec<(u64, Transition)> {
    let mut seen = Vec::new();
    read(phases, semantics, speed, delays, |millis, _, transitions| {
        seen.extend(transitions.into_iter().map(|transition| (millis, transition)));
    });
    seen
}

/// When the NIC could first have been changed.
fn first_sure(phases: &[Phase], delays: &[u64]) -> Option<u64> {
    let mut first = None;
    read(phases, TIMED, "100G", delays, |millis, detector, _| {
        first = first.or(detector.storm_seen_at().map(|_| millis));
    });
    first
}

fn story(seen: &[(u64, Transition)]) -> String {
    let word = |(_, transition): &(u64, Transition)| match transition {
        Transition::Began(state, _) => state.to_string(),
        Transition::NicStalled(_) => "stalled".into(),
        Transition::SilentSinceStall(_) => "silent".into(),
        Transition::Ended(reason) => reason.to_string(),
    };
    crate::text::join(seen.iter().map(word), " ")
}

fn tell(phases: &[Phase], semantics: CounterSemantics) -> String {
    story(&run(phases, semantics, "100G", &[]))
}

fn delays() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(prop_oneof![4 => 0..20_u64, 1 => 0..3000_u64], 1..8)
}

fn any_phase() -> impl Strategy<Value = Phase> {
    (1..3000_u64, 0..8_u64, prop_oneof![Just(0), Just(1000), 0..1000_u64], prop_oneof![Just(0), 0..50_u64])
        .prop_map(|(millis, frames, paused, packets)| phase(millis, frames, paused, packets))
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_storm_alerts_within_the_bound_at_any_phase(onset in 500..2000_u64, kind in 0..3_usize, was_busy: bool) {
        let (semantics, bound) = [(TIMED, 850), (XOFF, 850), (CACHED, 2850)][kind];
        let seen = run(&[if was_busy { busy(onset) } else { idle(onset) }, held(6000), busy(6000)], semantics, "100G", &[]);
        let (at, _) = seen.iter().find(|(_, what)| matches!(what, Transition::Began(PauseState::Storm, _))).unwrap();
        prop_assert!((onset + 400..=onset + bound).contains(at), "{at}");
        prop_assert!(story(&seen).ends_with("storm recovered"), "{}", story(&seen));
        prop_assert!(kind == 2 || seen.len() == 2, "{}", story(&seen));
    }

    #[test]
    fn paused_time_in_too_small_a_unit_justifies_no_change_at_any_phase(
        onset in 500..2000_u64,
        micros_a_milli in prop_oneof![Just(2000), Just(3000), Just(195_312), Just(1_000_000)],
        usual_pause in 0..2_u64,
        delays in prop_oneof![Just(vec![]), delays()],
    ) {
        let before = phase(onset, usual_pause, usual_pause, 0);
        prop_assert_eq!(first_sure(&[before, phase(6000, 7, micros_a_milli, 0)], &delays), None);
        let sure = first_sure(&[before, held(6000)], &[]).unwrap();
        prop_assert!((onset + 400..=onset + 850).contains(&sure), "{sure}");
    }

    #[test]
    fn a_short_burst_is_nothing_at_any_phase(onset in 0..2000_u64, length in 1..400_u64, timed: bool, delays in delays()) {
        let semantics = if timed { TIMED } else { XOFF };
        prop_assert_eq!(story(&run(&[idle(onset), held(length), idle(9000)], semantics, "100G", &delays)), "");
    }

    #[test]
    fn a_link_that_makes_progress_is_never_a_storm(phases in prop::collection::vec(any_phase(), 1..8), delays in delays()) {
        let moving: Vec<Phase> = phases.into_iter().map(|phase| Phase { packets: phase.packets + 1, ..phase }).collect();
        for semantics in [TIMED, XOFF, MIXED, CACHED] {
            let story = story(&run(&moving, semantics, "100G", &delays));
            prop_assert!(!story.contains("storm") && !story.contains("suspect"), "{story}");
        }
    }

    #[test]
    fn a_trickle_is_a_storm_within_the_bound_whatever_came_before(rate in 1..=100_u64, before in 0..3_usize, onset in 500..1000_u64, timed: bool) {
        let before = [idle(0), idle(onset), busy(onset)][before];
        let phases = [&[before], &trickle(4, rate)[..], &[busy(3000)]].concat();
        let seen = run(&phases, if timed { TIMED } else { XOFF }, "100G", &[]);
        prop_assert_eq!(story(&seen), "storm recovered");
        prop_assert!(seen[0].0 <= before.millis + 850, "{}", seen[0].0);
    }

    #[test]
    fn a_busy_link_that_stops_alerts_within_650_ms(onset in 500..1000_u64) {
        let seen = run(&[busy(onset), held(1000)], TIMED, "100G", &[]);
        prop_assert!(seen[0].0 <= onset + 650, "{}", seen[0].0 - onset);
    }

    #[test]
    fn late_polls_do_not_hide_a_storm(delays in delays()) {
        prop_assert!(story(&run(&[busy(700), held(15_000)], TIMED, "100G", &delays)).ends_with("storm"));
    }

    #[test]
    fn starts_and_ends_alternate_and_quiet_ends_everything(phases in prop::collection::vec(any_phase(), 1..12), delays in delays()) {
        let seen = run(&[&phases[..], &[idle(12_000)]].concat(), TIMED, "100G", &delays);
        prop_assert!(seen.chunks(2).all(|pair| matches!(pair, [(_, Transition::Began(..)), (_, Transition::Ended(_))])));
    }
}

#[test]
fn brief_gaps_do_not_hide_a_storm() {
    assert!(tell(&[held(180), idle(30)].repeat(20), TIMED).ends_with("storm"));
}

#[test]
fn an_idle_link_and_a_healthy_one_are_nothing() {
    assert_eq!(tell(&[idle(5000), phase(5000, 1, 5, 9000)], TIMED), "");
}

#[test]
fn a_slow_receiver_is_congested() {
    assert_eq!(tell(&[phase(5000, 7, 990, 1), busy(3000)], TIMED), "congested recovered");
    assert_eq!(tell(&[held(199), busy(1)].repeat(20), TIMED), "congested");
}

#[test]
fn resume_frames_neither_start_nor_prolong_a_storm() {
    assert_eq!(tell(&[phase(5000, 50, 0, 0)], TIMED), "suspect");
    assert_eq!(tell(&[held(2000), phase(5000, 50, 0, 0)], TIMED), "storm eased suspect");
}

#[test]
fn frames_prove_a_storm_only_if_they_are_xoff_and_fast_enough_for_the_link() {
    let frames = [phase(4000, 3, 0, 0)];
    let at = |semantics, speed| story(&run(&frames, semantics, speed, &[]));
    assert_eq!(
        [at(XOFF, "100G"), at(XOFF, "400G"), at(XOFF, "unknown"), at(MIXED, "100G")],
        ["storm", "suspect", "suspect", "suspect"]
    );
}

#[test]
fn traffic_that_may_go_unseen_leaves_only_suspicion() {
    assert_eq!(tell(&[held(3000)], CounterSemantics { sees_all_traffic: false, ..TIMED }), "suspect");
}

#[test]
fn congestion_that_stops_all_traffic_escalates() {
    assert_eq!(tell(&[phase(3000, 7, 600, 5), held(2000)], TIMED), "congested escalated storm");
}

#[test]
fn a_trickle_does_not_end_a_storm() {
    assert_eq!(tell(&[&[held(1000)], &trickle(6, 20)[..]].concat(), TIMED), "storm");
}

#[test]
fn progress_is_judged_against_what_the_priority_usually_moves() {
    let after = |usual_per_milli, per_milli| {
        tell(&[phase(3000, 0, 0, usual_per_milli), phase(3000, 7, 1000, per_milli)], TIMED)
    };
    assert_eq!([after(3000, 1), after(3000, 30), after(100, 1)], ["storm", "congested", "congested"]);
}

#[test]
fn a_packet_counter_that_jumps_is_not_the_usual_traffic() {
    let jump = phase(1, 0, 0, 1 << 40);
    assert_eq!(tell(&[busy(1000), jump, busy(300), phase(3000, 7, 1000, 1)], TIMED), "congested");
}

#[test]
fn a_quiet_link_with_some_pause_is_no_storm() {
    let quiet = |frames, paused_micros| {
        [phase(1, frames, paused_micros, 1), phase(49, 0, paused_micros, 0)].repeat(100)
    };
    for semantics in [TIMED, XOFF, MIXED] {
        assert_eq!(tell(&quiet(2, 5), semantics), "");
    }
    assert_eq!(tell(&quiet(2, 500), TIMED), "congested");
}

#[test]
fn frames_alone_beside_a_trickle_are_suspect_and_beside_real_traffic_nothing() {
    assert_eq!(tell(&[&trickle(5, 20)[..], &[busy(3000)]].concat(), MIXED), "suspect recovered");
    assert_eq!(story(&run(&trickle(5, 20), XOFF, "unknown", &[])), "suspect");
    assert_eq!(tell(&[phase(5000, 9, 0, 100)], MIXED), "");
}

#[test]
fn a_storm_that_gives_way_to_congestion_has_eased_and_not_recovered() {
    let story = "storm eased congested recovered";
    assert_eq!(tell(&[held(1000), phase(4000, 7, 990, 50), busy(3000)], TIMED), story);
    let bursts = [held(199), busy(1)].repeat(25);
    assert_eq!(tell(&[&[held(1000)], &bursts[..], &[busy(3000)]].concat(), TIMED), story);
}

fn in_storm() -> StormDetector {
    let mut detector = StormDetector::default();
    for millis in [0, 500] {
        detector.observe(
            Moment(0) + Nanos::millis(millis),
            counters_at(&[held(500)], TIMED, millis),
            TIMED,
            None,
            TIMING,
        );
    }
    assert_eq!(detector.state(), Some(PauseState::Storm));
    detector
}

#[test]
fn a_storm_whose_counters_vanish_has_not_recovered() {
    let mut detector = in_storm();
    assert_eq!(detector.absent(Moment(0) + Nanos::secs(1), TIMING), None);
    assert_eq!(
        detector.absent(Moment(0) + Nanos::secs(3), TIMING),
        Some(Transition::Ended(Reason::CountersGone))
    );
    assert_eq!(detector.state(), Some(PauseState::Unknown));
}

#[test]
fn a_link_that_goes_down_ends_its_storm_at_once() {
    assert_eq!(
        in_storm().link_down(Moment(0) + Nanos::secs(1), TIMING),
        Some(Transition::Ended(Reason::LinkDown))
    );
}

#[test]
fn a_jump_in_paused_time_is_not_believed() {
    let mut detector = StormDetector::default();
    for (millis, micros) in [(0, 5), (250, 90_000_000)] {
        let counters = Counters { frames: Some(1), paused_micros: Some(micros), packets: Some(1) };
        assert_eq!(detector.observe(Moment(0) + Nanos::millis(millis), counters, TIMED, None, TIMING), []);
    }
    assert_eq!(detector.state(), Some(PauseState::Unknown));
}

#[test]
fn zeroes_that_are_believed_in_the_end_are_no_recovery() {
    let patient = Timing { restore: Nanos::secs(5), ..TIMING };
    let zeroes = Counters { frames: Some(0), paused_micros: Some(0), packets: Some(0) };
    let mut detector = in_storm();
    let mut seen = Vec::new();
    for second in 1..20 {
        seen.extend(detector.observe(Moment(0) + Nanos::secs(second), zeroes, TIMED, None, patient));
    }
    assert_eq!(seen, [Transition::Ended(Reason::CountersGone)]);
}
