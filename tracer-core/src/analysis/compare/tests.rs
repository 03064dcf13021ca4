use super::*;
use crate::model::{
    Activity, Device, DiskId, Interval, IoCount, Merge, Sampled, Transport, Unusable, Waiting,
};
use crate::testing::{interval, path, requests, served, tenant};

/// Paths, each with its name, target address, requests and their microseconds.
fn run(paths: &[(&str, &str, usize, u64)]) -> Activity {
    let disk = |&(name, address, count, micros): &(&str, &str, usize, u64)| {
        let device = Device { address: Some(format!("traddr={address}")), ..path(name, Transport::Tcp) };
        interval(0, &device, requests(&[(count, [0, 0, micros, 0])])).activity.devices[&DiskId(1)].clone()
    };
    Activity { devices: (1..).map(DiskId).zip(paths.iter().map(disk)).collect(), ..Activity::default() }
}

fn gate() -> Gate {
    Gate {
        max_regression: Share(0.1),
        min_delta_ns: Nanos::micros(50),
        percentiles: vec![Percentile(50.0), Percentile(99.0)],
        max_latency: Vec::new(),
        max_iops_drop: None,
        excerpt: Excerpt::default(),
    }
}

fn verdict(before: &Activity, after: &Activity, mappings: &[Mapping]) -> Verdict {
    let [before, after] = [before, after].map(|totals| second_of(totals, Excerpt::default()));
    gate().compare(&before.run(), &after.run(), mappings).unwrap().result
}

/// Controllers of `nqn`, each with its number, host, commands and their microseconds, beside a steady disk.
fn serving(nqn: &str, controllers: &[(u16, u8, usize, u64)]) -> Activity {
    let mut second = Interval { activity: run(&[("a", "x", 2000, 100)]), ..Interval::default() };
    for &(controller, host, count, micros) in controllers {
        served(&mut second, nqn, controller, host, count, micros);
    }
    second.activity
}

#[test]
fn a_target_is_compared_by_subsystem_and_initiator_whatever_its_controllers_numbers() {
    let before = serving("t", &[(1, 1, 2000, 100), (2, 2, 2000, 900), (3, 3, 50, 100)]);
    let against = |after: &[_]| verdict(&before, &serving("t", after), &[]);
    assert_eq!(against(&[(1, 2, 2000, 900), (5, 1, 2000, 100), (6, 3, 50, 100)]), Verdict::Pass);
    // The two hosts have changed places, which leaves the whole as it was.
    assert_eq!(against(&[(1, 1, 2000, 900), (2, 2, 2000, 100), (3, 3, 50, 100)]), Verdict::Regression);
    assert_eq!(against(&[(1, 9, 4000, 100)]), Verdict::Pass);
    assert_eq!(against(&[(1, 9, 4000, 2000)]), Verdict::Regression);
    assert_eq!(against(&[]), Verdict::Vanished);
    let renamed = serving("u", &[(1, 1, 2000, 100)]);
    assert_eq!(verdict(&before, &renamed, &["t=u".parse().unwrap()]), Verdict::Pass);
}

#[test]
fn a_target_that_was_recorded_without_namespaces_is_judged_but_not_by_operation() {
    let [before, after] = [100, 900].map(|micros| {
        let mut totals = serving("t", &[(1, 1, 2000, micros)]);
        totals.targets.values_mut().next().unwrap().namespaces.clear();
        totals
    });
    assert_eq!(verdict(&before, &after, &[]), Verdict::Regression);
    assert_eq!(verdict(&before, &before, &[]), Verdict::Pass);
    assert_eq!(compared(Gate { excerpt: READS, ..gate() }, &before, &after).result, Verdict::Inconclusive);
}

#[test]
fn paths_are_matched_by_address_when_their_names_swap() {
    let (before, swapped) = (
        run(&[("a", "x", 2000, 100), ("b", "y", 2000, 900)]),
        run(&[("b", "x", 2000, 100), ("a", "y", 2000, 900)]),
    );
    assert_eq!(verdict(&before, &swapped, &[]), Verdict::Pass);
    assert_eq!(verdict(&before, &swapped, &["a=a".parse().unwrap()]), Verdict::Regression);
    assert_eq!(verdict(&before, &run(&[("a", "x", 2000, 100)]), &[]), Verdict::Vanished);
}

#[test]
fn a_namespace_that_moved_to_another_address_or_transport_is_compared_with_itself() {
    let over_tcp = run(&[("a", "x", 2000, 900)]);
    let mut over_rdma = run(&[("b", "y", 2000, 100)]);
    assert_eq!(verdict(&over_tcp, &over_rdma, &[]), Verdict::Pass);
    let two_paths = run(&[("a", "x", 2000, 900), ("c", "z", 2000, 900)]);
    assert_eq!(
        verdict(&two_paths, &run(&[("a", "x", 2000, 900), ("b", "y", 2000, 900)]), &[]),
        Verdict::Vanished
    );
    let device = &mut over_rdma.devices.get_mut(&DiskId(1)).unwrap().device;
    std::sync::Arc::make_mut(device).transport = Transport::Rdma;
    assert_eq!(verdict(&over_tcp, &over_rdma, &[]), Verdict::Pass);
    assert_eq!(verdict(&over_rdma, &over_tcp, &[]), Verdict::Regression);
}

#[test]
fn a_regression_must_pass_both_limits() {
    let verdicts = [(100, 140), (1000, 1060), (100, 170)]
        .map(|(a, b)| verdict(&run(&[("a", "x", 2000, a)]), &run(&[("a", "x", 2000, b)]), &[]));
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Pass, Verdict::Regression]);
}

#[test]
fn lack_of_evidence_never_passes() {
    let (busy, few, idle) =
        (run(&[("a", "x", 2000, 100)]), run(&[("a", "x", 900, 100)]), run(&[("a", "x", 0, 0)]));
    for (before, after) in [(&busy, &few), (&busy, &idle), (&idle, &idle), (&Activity::default(), &busy)] {
        assert_eq!(verdict(before, after, &[]), Verdict::TooFewSamples);
    }
    let with_background = run(&[("a", "x", 2000, 100), ("b", "y", 5, 100)]);
    assert_eq!(verdict(&with_background, &with_background, &[]), Verdict::Pass);
}

#[test]
fn new_errors_or_a_stall_fail_however_fast_the_rest_is() {
    let before = run(&[("a", "x", 2000, 100)]);
    let (mut failing, mut stalled) = (before.clone(), before.clone());
    failing.devices.get_mut(&DiskId(1)).unwrap().counts.insert(IoCount::Errors, 1);
    stalled.devices.get_mut(&DiskId(1)).unwrap().oldest = Some(Waiting::aged(Nanos::secs(5)));
    assert_eq!([verdict(&before, &failing, &[]), verdict(&before, &stalled, &[])], [Verdict::Regression; 2]);
}

/// Seconds of a disk, each with its reads and their microseconds, and with 500 writes that take 5 ms.
fn sums(excerpt: Excerpt, seconds: &[(usize, u64)]) -> Sums {
    let mut sums = Sums::new(excerpt);
    for (second, &(count, micros)) in (0..).zip(seconds) {
        let mut interval =
            interval(second, &path("a", Transport::Pcie), requests(&[(count, [0, 0, micros, 0])]));
        interval
            .activity
            .devices
            .get_mut(&DiskId(1))
            .unwrap()
            .ops
            .insert(Op::Write, requests(&[(500, [0, 0, 5000, 0])]));
        sums.add(interval);
    }
    sums
}

const READS: Excerpt = Excerpt { op: Some(Op::Read), warm_up_ns: Nanos::ZERO };

fn judged(gate: Gate, before: &[(usize, u64)], after: &[(usize, u64)]) -> Verdict {
    let [before, after] = [before, after].map(|seconds| sums(gate.excerpt, seconds));
    gate.compare(&before.run(), &after.run(), &[]).unwrap().result
}

#[test]
fn a_loss_of_iops_fails_only_when_asked_to() {
    let with_limit = || Gate { max_iops_drop: Some(Share(0.1)), excerpt: READS, ..gate() };
    assert_eq!(judged(gate(), &[(8000, 100)], &[(2000, 100)]), Verdict::Pass);
    assert_eq!(judged(with_limit(), &[(8000, 100)], &[(2000, 100)]), Verdict::Regression);
    assert_eq!(judged(with_limit(), &[(8000, 100)], &[(7300, 100), (7300, 100)]), Verdict::Pass);
    assert_eq!(judged(with_limit(), &[(8000, 100)], &[(0, 0)]), Verdict::Regression);
}

#[test]
fn a_limit_holds_for_the_chosen_operation_after_the_warm_up_and_needs_its_samples() {
    let limited =
        |limit: &str, excerpt| Gate { max_latency: vec![limit.parse().unwrap()], excerpt, ..gate() };
    let seconds = [(2000, 9000), (2000, 100)];
    let verdict = |limit, excerpt| judged(limited(limit, excerpt), &seconds, &seconds);
    let warm = Excerpt { warm_up_ns: Nanos::SECOND, ..READS };
    assert_eq!(verdict("p99=2ms", READS), Verdict::Regression);
    assert_eq!(verdict("p99=2ms", Excerpt { op: None, ..warm }), Verdict::Regression);
    assert_eq!(verdict("p99=2ms", warm), Verdict::Pass);
    assert_eq!(verdict("p99.9=2ms", warm), Verdict::TooFewSamples);
}

#[test]
fn a_sweep_is_put_in_order_and_has_a_knee_only_if_a_deeper_step_bought_nothing() {
    let knees = |steps: &[(&'static str, usize, u64)]| {
        let all: Vec<Sums> =
            steps.iter().map(|&(_, count, micros)| sums(READS, &[(count, micros)])).collect();
        let runs: Vec<_> = steps.iter().zip(&all).map(|(step, sums)| (step.0, sums.run())).collect();
        let sweep = Sweep::new(&runs, &[Percentile(50.0)], &[]);
        let marked = sweep.sweep[0]
            .steps
            .iter()
            .map(|step| format!("{}{}", step.recording, if step.knee { "*" } else { "" }));
        text::join(marked, " ")
    };
    let steps = [("1", 1000, 1000), ("16", 9500, 1680), ("4", 3900, 1020), ("64", 10_000, 6400)];
    assert_eq!(knees(&steps), "1 4 16* 64");
    assert_eq!(knees(&steps[..3]), "1 4 16");
}

fn second_of(activity: &Activity, excerpt: Excerpt) -> Sums {
    let mut sums = Sums::new(excerpt);
    sums.add(Interval { activity: activity.clone(), length: Nanos::SECOND, ..Interval::default() });
    sums
}

fn compared(gate: Gate, before: &Activity, after: &Activity) -> Comparison {
    let [before, after] = [before, after].map(|activity| second_of(activity, gate.excerpt));
    gate.compare(&before.run(), &after.run(), &[]).unwrap()
}

fn disk(activity: &mut Activity) -> &mut DeviceActivity {
    activity.devices.get_mut(&DiskId(1)).unwrap()
}

/// Adds requests to disk 1, in groups of a count, the microseconds of their total and those of their wait.
fn with(mut activity: Activity, op: Op, groups: &[(usize, u64, u64)]) -> Activity {
    let disk = disk(&mut activity);
    for &(count, total, wait) in groups {
        disk.ops.entry(op).or_default().merge_from(&requests(&[(count, [0, 0, total, 0])]));
        disk.waits.entry(op).or_default().merge_from(&vec![Nanos::micros(wait); count].into_iter().collect());
    }
    activity
}

fn reads(groups: &[(usize, u64, u64)]) -> Activity {
    with(run(&[("a", "x", 0, 0)]), Op::Read, groups)
}

#[test]
fn a_wait_fails_once_it_adds_to_what_the_application_waits() {
    for (before, after, expected) in [
        ((20_000, 0), (20_000, 100_000), Verdict::Regression),
        ((100, 0), (100, 80), Verdict::Regression),
        ((1000, 1000), (1080, 1200), Verdict::Regression),
        // Twenty times the wait, but little beside the total.
        ((20_000, 20), (20_000, 400), Verdict::Pass),
        ((100, 0), (100, 30), Verdict::Pass),
        // The time has only moved from the drive's queue to the wait for a tag.
        ((8000, 0), (1000, 7000), Verdict::Pass),
    ] {
        let [old, new] = [before, after].map(|(total, wait)| reads(&[(2000, total, wait)]));
        assert_eq!(verdict(&old, &new, &[]), expected, "{before:?} {after:?}");
    }
}

#[test]
fn a_wait_that_is_absent_or_sampled_is_neither_zero_nor_a_regression() {
    let (unseen, prompt) = (run(&[("a", "x", 2000, 100)]), reads(&[(2000, 100, 0)]));
    let waiting = reads(&[(2000, 100, 9000)]);
    assert_eq!(verdict(&unseen, &waiting, &[]), Verdict::Inconclusive);
    for (before, after) in [(&unseen, &prompt), (&waiting, &unseen), (&unseen, &unseen)] {
        let comparison = compared(gate(), before, after);
        assert_eq!(comparison.result, Verdict::Pass);
        assert!(comparison.notes[0].starts_with("the wait is not judged on a"), "{:?}", comparison.notes);
    }
    let mut sampled = second_of(&waiting, Excerpt::default());
    sampled.sampled.insert(Sampled::Wait);
    let comparison = gate().compare(&second_of(&prompt, Excerpt::default()).run(), &sampled.run(), &[]);
    assert_eq!(comparison.unwrap().result, Verdict::Inconclusive);
}

#[test]
fn a_loss_of_iops_that_an_unseen_wait_could_explain_has_no_verdict() {
    let mut fewer = run(&[("a", "x", 2000, 100)]);
    assert_eq!(verdict(&reads(&[(9000, 100, 0)]), &fewer, &[]), Verdict::Inconclusive);
    disk(&mut fewer).peak_queue_depth = 127.0;
    assert_eq!(verdict(&run(&[("a", "x", 9000, 100)]), &fewer, &[]), Verdict::Inconclusive);
}

#[test]
fn a_limit_and_an_operation_take_in_their_own_wait() {
    let mixed = with(reads(&[(2000, 100, 0)]), Op::Write, &[(2000, 100, 9000)]);
    let limited = |op| Gate {
        max_latency: vec!["p99=2ms".parse().unwrap()],
        excerpt: Excerpt { op, ..READS },
        ..gate()
    };
    let verdicts =
        [None, Some(Op::Write), Some(Op::Read)].map(|op| compared(limited(op), &mixed, &mixed).result);
    assert_eq!(verdicts, [Verdict::Regression, Verdict::Regression, Verdict::Pass]);
}

#[test]
fn a_sweep_past_the_queues_tags_is_ordered_and_limited_by_its_wait() {
    let all = [("deep", 9000), ("shallow", 0), ("middle", 900)]
        .map(|(name, wait)| (name, second_of(&reads(&[(4000, 1000, wait)]), READS)));
    let runs: Vec<_> = all.iter().map(|(name, sums)| (*name, sums.run())).collect();
    let sweep = Sweep::new(&runs, &[], &["p99=3ms".parse().unwrap()]);
    let steps = sweep.sweep[0].steps.iter().map(|step| (&*step.recording, step.knee, step.within_limits));
    assert_eq!(
        steps.collect::<Vec<_>>(),
        [("shallow", true, Some(true)), ("middle", false, Some(true)), ("deep", false, Some(false))]
    );
}

#[test]
fn what_is_plainly_worse_fails_although_the_percentiles_are_as_they_were() {
    let usual = || reads(&[(20_000, 100, 0)]);
    let changed = |change: &dyn Fn(&mut DeviceActivity)| {
        let mut activity = usual();
        change(disk(&mut activity));
        activity
    };
    let stalled = |seconds| {
        let age = Nanos::secs(seconds);
        changed(&|disk| {
            disk.oldest = Some(Waiting::aged(age));
        })
    };
    let held = |bios| {
        changed(&|disk| {
            let (cgroup, mut job) = tenant("/job", 20_000, 100);
            job.held_by_limit = Some(bios);
            disk.tenants.0.insert(cgroup, job);
        })
    };
    let mut failing_newcomer = run(&[("a", "x", 2000, 100), ("b", "y", 2000, 100)]);
    failing_newcomer.devices.get_mut(&DiskId(2)).unwrap().counts.insert(IoCount::Errors, 9);
    let two_paths = |quick, slow| run(&[("a", "x", quick, 100), ("b", "y", slow, 900)]);
    for (before, after, reason) in [
        (usual(), with(usual(), Op::Read, &[(100, 90_000, 0)]), "the read mean"),
        (usual(), with(usual(), Op::Read, &[(100, 100, 90_000)]), "the read mean"),
        (
            with(usual(), Op::Write, &[(150, 100, 0)]),
            with(usual(), Op::Write, &[(150, 2000, 0)]),
            "write p50",
        ),
        (stalled(1), stalled(30), "stalled for 30"),
        (usual(), with(usual(), Op::Flush, &[(1, 1_100_000, 0)]), "stalled for 1"),
        (held(0), held(5000), "io.max"),
        (
            usual(),
            changed(&|disk| disk.unusable = Some(Unusable::Controller("connecting".into()))),
            "could not use",
        ),
        (run(&[("a", "x", 2000, 100)]), failing_newcomer, "9 errors"),
        (two_paths(9000, 1000), two_paths(1000, 9000), "over all its paths"),
    ] {
        let comparison = compared(gate(), &before, &after);
        let reasons = text::join(comparison.devices.iter().flat_map(|pair| &pair.reasons), "; ");
        assert!(comparison.result == Verdict::Regression && reasons.contains(reason), "{reason}: {reasons}");
        assert_eq!(verdict(&after, &after, &[]), Verdict::Pass, "{reason}");
    }
    let untimed = changed(&|disk| _ = disk.counts.insert(IoCount::Untimed, 20_000));
    assert_eq!(verdict(&usual(), &untimed, &[]), Verdict::Inconclusive);
}

#[test]
fn a_gate_on_the_median_ignores_a_slower_tail_but_not_a_few_long_waits() {
    let median = |tail| {
        let gate = Gate { percentiles: vec![Percentile(50.0)], ..gate() };
        compared(gate, &reads(&[(500, 100, 0)]), &reads(&[(450, 100, 0), tail])).result
    };
    assert_eq!([median((50, 9000, 0)), median((50, 100, 9000))], [Verdict::Pass, Verdict::Regression]);
}
