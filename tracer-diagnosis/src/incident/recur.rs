//! Trouble that comes back is one incident, however irregular it is. What is clearly worse than it is new.

use std::collections::HashMap;
use std::mem::discriminant;

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Confidence, Nanos, Severity};
use nvmelag_core::order::OrderBy;

use crate::detect::Storm;
use crate::finding::{Evidence, HostFinding, Recurrence, Relation, Symptom};
use crate::measure::User;
use crate::params::host::REMEMBERED;
use crate::params::incident::{
    FAR_WORSE, LASTING, LEAST_OCCURRENCES, LONGER, LONGEST_PAUSE_IN_SPELL, NEAR_IN_TIME, NEIGHBOURS,
    PAUSE_IN_CREEP, PAUSE_IN_SPELL, SOON, WORSE,
};

/// The worst of them stands for all, over their whole time. They are in order, and at least one.
pub fn fold(times: Vec<HostFinding>) -> Option<HostFinding> {
    let first = times.first()?;
    let mut onsets = first.onsets.clone();
    for (before, each) in times.iter().zip(&times[1..]) {
        // A long and mild spell falls below what is noticed for moments, and is still one spell.
        let so_far = onsets.last_length(Nanos::between(first.start, before.end));
        let limit = so_far.max(each.length()).times(PAUSE_IN_SPELL).min(LONGEST_PAUSE_IN_SPELL);
        let is_mild = each.severity == Severity::Info && each.onsets.count() == 1;
        if !is_mild || Nanos::between(before.end, each.start) >= limit {
            onsets.append(&each.onsets, Nanos::between(first.start, each.start));
        }
    }
    let mut all = merge(times)?;
    if onsets.count() > 1 {
        all.evidence.retain(|evidence| !matches!(evidence, Evidence::Recurrence(_)));
        all.evidence
            .insert(0, Evidence::Recurrence(Recurrence { count: onsets.count(), period: onsets.period() }));
    }
    // Healthy drives have mild patterns of their own, such as garbage collection.
    if onsets.count() >= LEAST_OCCURRENCES && all.severity == Severity::Info {
        for each in all.causes.iter_mut().filter(|each| each.cause == Cause::LocalDevice) {
            each.confidence = Confidence::Possible;
        }
    }
    Some(HostFinding { onsets, ..all })
}

/// The same for troubles that are no recurrence of one another.
pub fn merge(times: Vec<HostFinding>) -> Option<HostFinding> {
    let start = times.iter().map(|each| each.start).min()?;
    let end = times.iter().map(|each| each.end).max()?;
    let ongoing = times.iter().any(|each| each.ongoing);
    let is_idle = times.iter().max_by_key(|each| (each.is_seen_now(), each.end))?.is_idle;
    let lost_time = times.iter().map(|each| each.lost_time).sum();
    let severity = times.iter().map(|each| each.severity).max()?;
    if times.len() == 1 {
        return times.into_iter().next();
    }
    let is_explained = |each: &HostFinding| each.cause() != Cause::Unknown;
    let worst = times
        .iter()
        .max_by(|a, b| is_explained(a).cmp(&is_explained(b)).then(a.lost_time.total_cmp(&b.lost_time)));
    let mut worst = worst?.clone();
    // A stall is told by the longest request, which need not be of the time that lost the most.
    let stall = |each: &HostFinding| match each.symptom {
        Symptom::Stall { longest, .. } => Some(longest),
        _ => None,
    };
    if stall(&worst).is_some() {
        worst.symptom = times.iter().max_by_key(|each| stall(each))?.symptom.clone();
    }
    Some(HostFinding { start, end, ongoing, is_idle, severity, lost_time, ..worst })
}

/// A creep comes and goes at the edge of what is noticed. Its first pieces are as severe as what they turn into.
fn raise_first_pieces(all: &mut [HostFinding]) {
    for later in (0..all.len()).rev() {
        let (earlier, [next, ..]) = all.split_at_mut(later) else { continue };
        if next.severity != Severity::Warning || next.is_step {
            continue;
        }
        let last = earlier.iter_mut().rfind(|each| each.host == next.host && each.device == next.device);
        let turns_into_it = |each: &&mut HostFinding| {
            (each.cause(), discriminant(&each.symptom)) == (next.cause(), discriminant(&next.symptom))
                && each.length() >= LASTING
                && Nanos::between(each.end, next.start) <= PAUSE_IN_CREEP
        };
        if let Some(each) = last.filter(turns_into_it) {
            each.severity = each.severity.max(next.severity);
        }
    }
}

/// The findings of one device that have the same cause, symptom, severity and culprit. They are in order.
/// A storm's are left alone, since each storm has its own start and end, and so is what a host has joined already.
fn alike(mut all: Vec<HostFinding>, storms: &[Storm]) -> Vec<Vec<HostFinding>> {
    all.order_by_key(|each| each.start);
    raise_first_pieces(&mut all);
    let alone = all.extract_if(.., |each| each.cause() == Cause::PfcStorm || each.is_reported());
    let alone: Vec<_> = alone.map(|each| vec![each]).collect();
    let mut devices: HashMap<_, Vec<HostFinding>> = HashMap::new();
    for each in all {
        let device = (each.host, each.device.name.clone(), each.device.nsid);
        devices.entry((device, discriminant(&each.symptom), each.severity as usize)).or_default().push(each);
    }
    let key = |each: &HostFinding| {
        // Who stayed quick says where the fault is, and two faults in different places are two.
        let place = [Relation::SameConnection, Relation::OtherPath]
            .map(|relation| each.healthy_peers.has(relation) && each.cause() == Cause::FabricOrTarget);
        let side = each.side.map(|(cause, _)| cause as usize);
        let blamed = each.symptom.limited().or_else(|| each.evidence.iter().find_map(Evidence::surging_user));
        let target = each.endpoint().map(|endpoint| endpoint.host);
        let storm =
            storms.iter().position(|storm| Some(storm.host) == target && storm.span.overlaps(each.span()));
        (each.cause() as usize, each.follows_admin_command(), place, side, blamed.and_then(User::id), storm)
    };
    let by_cause = devices.into_values().flat_map(|times| {
        // Where stages are sampled, some times have none. They belong with the nearest that has.
        let explained = |index: usize| {
            let steps = (1..=NEIGHBOURS).flat_map(|step| [step, -step]);
            let near = steps.filter_map(|step| times.get(index.checked_add_signed(step)?));
            let mut known =
                std::iter::once(&times[index]).chain(near).filter(|each| each.cause() != Cause::Unknown);
            known
                .find(|each| each.span().widened(NEAR_IN_TIME).overlaps(times[index].span()))
                .unwrap_or(&times[index])
        };
        let keys: Vec<_> = (0..times.len()).map(|index| key(explained(index))).collect();
        let mut alike: HashMap<_, Vec<HostFinding>> = HashMap::new();
        keys.into_iter().zip(times).for_each(|(key, each)| alike.entry(key).or_default().push(each));
        alike.into_values()
    });
    by_cause.chain(alone).collect()
}

fn occurrences(times: &[HostFinding]) -> usize {
    times.iter().map(|each| each.onsets.count()).sum()
}

/// What a pattern's occurrences are like: the value that three quarters of them do not exceed.
fn upper_quartile(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) * 3 / 4).copied().unwrap_or(f64::INFINITY)
}

/// Takes out the slowdowns that are far longer than the others, or slower. Brief ones vary widely by chance.
fn take_worse(times: &mut Vec<HostFinding>) -> Vec<HostFinding> {
    let length = |each: &HostFinding| each.onsets.last_length(each.length()).seconds();
    let earlier = || times.iter().filter(|each| !each.is_step);
    let usual_length = upper_quartile(earlier().map(length));
    let usual_slowdown = upper_quartile(earlier().filter_map(|each| each.slowdown));
    let is_pattern = occurrences(times) >= LEAST_OCCURRENCES || usual_length >= LASTING.seconds();
    let is_worse = |each: &mut HostFinding| {
        let is_lasting = length(each) >= LASTING.seconds();
        let margin = if is_lasting || usual_length >= LASTING.seconds() { WORSE } else { FAR_WORSE };
        // Many patterns are worst at their start.
        let margin = if each.ongoing { margin * WORSE } else { margin };
        let is_slower = each.slowdown.is_some_and(|slowdown| slowdown >= margin * usual_slowdown);
        let is_longer =
            is_lasting && usual_length < LASTING.seconds() && length(each) >= LONGER * usual_length;
        let is_mild = each.severity == Severity::Info && matches!(each.symptom, Symptom::Slower(_));
        each.is_step || is_mild && is_pattern && (is_slower || is_longer)
    };
    let worse: Vec<bool> = times.iter_mut().map(is_worse).collect();
    if worse.iter().all(|&is_worse| is_worse) {
        return Vec::new();
    }
    let mut worse = worse.into_iter();
    times.extract_if(.., |_| worse.next() == Some(true)).collect()
}

/// Cuts a list where `belong_together` does not hold of two neighbours.
fn runs(
    times: Vec<HostFinding>,
    belong_together: impl Fn(&HostFinding, &HostFinding) -> bool,
) -> Vec<Vec<HostFinding>> {
    let mut runs: Vec<Vec<HostFinding>> = Vec::new();
    for each in times {
        match runs.last_mut().filter(|run| run.last().is_some_and(|last| belong_together(last, &each))) {
            Some(run) => run.push(each),
            None => runs.push(vec![each]),
        }
    }
    runs
}

/// The occurrences of each trouble. Two are one trouble only if the second comes soon.
fn patterns(all: Vec<HostFinding>, storms: &[Storm]) -> Vec<Vec<HostFinding>> {
    let gap = |earlier: &HostFinding, later: &HostFinding| Nanos::between(earlier.end, later.start);
    let comes_soon = |a: &HostFinding, b: &HostFinding| gap(a, b) <= SOON.max(a.length().min(REMEMBERED));
    let mut left = alike(all, storms);
    let mut patterns = Vec::new();
    while let Some(times) = left.pop() {
        for mut run in runs(times, |a, b| gap(a, b) <= REMEMBERED) {
            let worse = take_worse(&mut run);
            if !worse.is_empty() {
                left.extend([worse, run]);
            } else if occurrences(&run) >= LEAST_OCCURRENCES {
                patterns.push(run);
            } else {
                patterns.extend(runs(run, comes_soon));
            }
        }
    }
    patterns
}

/// Makes one finding of each trouble.
pub fn join(all: Vec<HostFinding>, storms: &[Storm]) -> Vec<HostFinding> {
    let mut joined: Vec<HostFinding> = patterns(all, storms).into_iter().filter_map(fold).collect();
    // The order of a hash map must not show in the result.
    joined.order_by_key(|each| {
        (
            each.start,
            each.host,
            each.device.name.clone(),
            each.device.nsid,
            each.cause(),
            each.symptom.limited().cloned(),
        )
    });
    joined
}

/// Forgets the findings that ended before a time. A trouble that has come back since keeps its start and its count.
pub fn forget(all: &mut Vec<HostFinding>, before: Timestamp) {
    if all.iter().all(|each| each.end >= before) {
        return;
    }
    for mut times in patterns(std::mem::take(all), &[]) {
        let old = times.extract_if(.., |each| each.end < before).collect();
        if !times.is_empty() {
            all.extend(fold(old).into_iter().chain(times));
        }
    }
}
