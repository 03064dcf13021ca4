//! Synthetic drives that do what healthy real ones do, and the severity and the number of their incidents.

use nvmelag_core::model::{Cause, Confidence, Nanos, Op, Severity};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::host::Diagnosis;

use crate::case::{Case, Span};
use crate::host::{KIB, Load};
use crate::kinds::saturation::{keep_depth, threads_rise_past_the_knee};

/// Each test runs with this many seeds.
const SEEDS: u64 = 3;

/// One drive under a program that keeps four requests in flight.
fn cases(name: &'static str, op: Op, seconds: u32) -> impl Iterator<Item = Case> {
    (0..SEEDS).map(move |seed| {
        let mut case = Case::new(name, seed);
        case.drives(1..=1);
        case.host.volumes[0].streams.clear();
        case.host.volumes[0].add_stream(op, 4 * KIB, Load::Closed(4.0));
        case.seconds = seconds;
        case
    })
}

fn slow(case: &mut Case, span: Span, factor: f64) {
    case.change(&span, move |host| host.volumes[0].slow_by(factor));
}

/// As the daemon does it, which remembers an incident for an hour.
fn diagnose(case: &Case) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    for interval in case.intervals() {
        diagnosis.observe(&interval);
        diagnosis.forget(Nanos::secs(3600));
    }
    diagnosis
}

fn seconds(incident: &Incident) -> Span {
    let second = |time| Nanos::between(Case::start(), time).seconds().round() as u32;
    second(incident.start)..second(incident.end)
}

fn verdicts(incidents: &[Incident]) -> Vec<(Severity, Cause, usize)> {
    let times = |each: &Incident| each.recurrence().map_or(1, |recurrence| recurrence.count);
    incidents.iter().map(|each| (each.severity(), each.cause(), times(each))).collect()
}

/// Latency jumps to `peak` times its normal every ten minutes, falls to twice, and is normal again after six.
fn collect_garbage(case: &mut Case, peak: f64) {
    for start in (100..case.seconds).step_by(600) {
        case.change_gradually(&(start..start + 360), move |host, progress| {
            host.volumes[0].slow_by(peak + (2.0 - peak) * progress);
        });
    }
}

#[test]
fn tenfold_for_two_minutes_is_a_warning_and_threefold_for_ten_seconds_is_not() {
    for (factor, length, severity) in
        [(10.0, 120, Severity::Warning), (3.0, 60, Severity::Info), (50.0, 10, Severity::Info)]
    {
        for mut case in cases("severity", Op::Read, 240) {
            slow(&mut case, 60..60 + length, factor);
            assert_eq!(
                verdicts(&diagnose(&case).incidents()),
                [(severity, Cause::LocalDevice, 1)],
                "{factor}"
            );
        }
    }
}

#[test]
fn writes_that_go_from_50_to_150_microseconds_for_a_few_seconds_are_no_incident() {
    for mut case in cases("too small", Op::Write, 120) {
        case.host.volumes[0].drive.write = 40e-6;
        slow(&mut case, 60..66, 3.0);
        assert_eq!(verdicts(&diagnose(&case).incidents()), []);
    }
}

#[test]
fn a_job_that_is_quickest_in_its_first_seconds_does_not_convict_the_drive() {
    for mut case in cases("load start", Op::Read, 90) {
        slow(&mut case, 5..90, 4.0);
        let [incident] = &diagnose(&case).incidents()[..] else { panic!("not one incident") };
        assert_eq!((incident.severity(), incident.confidence()), (Severity::Info, Confidence::Possible));
    }
}

#[test]
fn garbage_collection_is_one_incident_with_its_period_however_long_the_daemon_runs() {
    for mut case in cases("sawtooth", Op::Write, 8 * 600).take(1) {
        collect_garbage(&mut case, 4.0);
        let incidents = diagnose(&case).incidents();
        assert_eq!(verdicts(&incidents), [(Severity::Info, Cause::LocalDevice, 8)]);
        assert_eq!((incidents[0].confidence(), seconds(&incidents[0]).start), (Confidence::Possible, 100));
        assert_eq!(incidents[0].recurrence().unwrap().period, Some(Nanos::secs(600)));
    }
}

#[test]
fn spells_at_irregular_times_are_one_incident_without_a_period() {
    for mut case in cases("irregular", Op::Read, 700) {
        [60, 100, 290, 330, 640].into_iter().for_each(|start| slow(&mut case, start..start + 3, 40.0));
        let incidents = diagnose(&case).incidents();
        assert_eq!(verdicts(&incidents), [(Severity::Info, Cause::LocalDevice, 5)]);
        assert_eq!(incidents[0].recurrence().unwrap().period, None);
    }
}

#[test]
fn a_fault_on_top_of_garbage_collection_has_its_own_start_and_comes_first() {
    for (factor, length, severity) in [(3.0, 40, Severity::Info), (10.0, 120, Severity::Warning)] {
        for mut case in cases("on top", Op::Write, 1700).take(2) {
            collect_garbage(&mut case, 2.5);
            slow(&mut case, 1400..1400 + length, factor);
            let incidents = diagnose(&case).incidents();
            let [fault, (Severity::Info, Cause::LocalDevice, 3..)] = verdicts(&incidents)[..] else {
                panic!("{:?}", verdicts(&incidents))
            };
            assert_eq!(fault, (severity, Cause::LocalDevice, 1));
            let Span { start, end } = seconds(&incidents[0]);
            assert!(start.abs_diff(1400) <= 5 && end.abs_diff(1400 + length) <= 10, "{start}..{end}");
        }
    }
}

#[test]
fn rising_threads_are_saturation_and_teach_the_maximum() {
    for seed in 0..SEEDS {
        let mut case = Case::new("threads", seed);
        threads_rise_past_the_knee(&mut case);
        let busy = diagnose(&case);
        assert_eq!(verdicts(&busy.incidents()), [(Severity::Info, Cause::Saturated, 1)]);
        assert!(busy.utilization()["nvme0n1"] > 0.6, "{:?}", busy.utilization());

        let light = case.seconds..case.seconds + 20;
        case.seconds = light.end;
        keep_depth(&mut case, &light, 1.0 / 8.0);
        let utilization = diagnose(&case).utilization()["nvme0n1"];
        assert!((0.05..0.35).contains(&utilization), "{utilization}");
    }
}

#[test]
fn so_many_threads_that_each_request_takes_a_second_are_saturation_and_no_stall() {
    for mut case in cases("very deep", Op::Write, 180) {
        let drive = &mut case.host.volumes[0].drive;
        (drive.write, drive.parallelism, drive.spread, drive.tail_share) = (10e-3, 4.0, 0.1, 0.0);
        case.change(&(90..180), |host| host.volumes[0].streams[0].load = Load::Closed(512.0));
        let found = verdicts(&diagnose(&case).incidents());
        assert!(matches!(found[..], [(Severity::Info, Cause::Saturated, _)]), "{found:?}");
    }
}

#[test]
fn a_drive_that_was_never_near_its_maximum_has_no_utilization() {
    assert!(cases("steady", Op::Read, 60).all(|case| diagnose(&case).utilization().is_empty()));
}

#[test]
fn a_drive_that_slows_while_it_is_saturated_is_a_warning() {
    for mut case in cases("saturated and slow", Op::Read, 360) {
        keep_depth(&mut case, &(0..360), 1.0);
        keep_depth(&mut case, &(60..360), 12.0);
        slow(&mut case, 180..300, 10.0);
        let expected = [(Severity::Warning, Cause::LocalDevice, 1), (Severity::Info, Cause::Saturated, 1)];
        assert_eq!(verdicts(&diagnose(&case).incidents()), expected);
    }
}

#[test]
fn a_few_durable_writes_among_cached_ones_are_no_incident() {
    for mut case in cases("two kinds of write", Op::Read, 400) {
        let writes = case.host.volumes[0].add_stream(Op::Write, 4 * KIB, Load::Open(3.0));
        case.host.volumes[0].drive.write = 120e-6;
        case.change(&(100..400), move |host| host.volumes[0].streams[writes].slowdown = 30.0);
        assert_eq!(verdicts(&diagnose(&case).incidents()), []);
    }
}

#[test]
fn synchronous_writes_that_grow_over_minutes_are_what_slows_the_reads() {
    for mut case in cases("neighbour", Op::Read, 1200).take(2) {
        let writes = case.host.volumes[0].add_stream(Op::Write, 4 * KIB, Load::Open(100.0));
        case.host.volumes[0].drive.write = 2e-3;
        case.change_gradually(&(200..1200), move |host, progress| {
            let streams = &mut host.volumes[0].streams;
            streams[writes].load = Load::Open(100.0 + 900.0 * progress);
            streams[0].slowdown = 1.0 + 2.0 * progress;
        });
        let incidents = diagnose(&case).incidents();
        assert!(
            !incidents.is_empty() && incidents.iter().all(|each| each.cause() == Cause::Interference),
            "{:?}",
            verdicts(&incidents)
        );
    }
}
