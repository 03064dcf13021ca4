//! One clock for all hosts: the first one's.
//!
//! A kernel's bound on its clock's error is often missing, and is wrong when two hosts follow different
//! servers. But both ends of a path count the same commands, so their rates rise and fall together, and
//! the shift at which they agree best is the difference between the clocks. A load that repeats
//! agrees at several shifts, so where the clocks have been read, the shifts that fit the readings come first.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use nvmelag_core::model::Nanos;
use nvmelag_core::order::OrderBy;
use nvmelag_core::recording::Window;

use super::machines::Machine;
use super::recorded_host::RecordedHost;
use super::track::{EpochSpan, Track};
use super::traffic::{Traffic, may_serve, total};
use crate::params::recordings::{
    AGREEMENT, CELL, CONTROLLERS_TRIED, FLAT, IMPROVEMENT, LEAST_CELLS, LEAST_SHARED, RESOLUTION, SEARCHES,
    SMOOTHED, TIE, UNCHECKED_ERROR, UNKEPT_ERROR, WORST_ERROR,
};
use crate::time::later_by;
use crate::topology::ClockBound;

/// How a host's clock stands to the common one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockOffset {
    /// In seconds. Negative if it is behind.
    pub ahead: f64,
    /// Hosts that were lined up with one another have the same number here.
    pub(super) group: usize,
    pub(super) error: Option<Nanos>,
}

impl ClockOffset {
    /// A time of this host, on the common clock.
    pub fn common(self, time: Timestamp) -> Timestamp {
        later_by(time, -self.ahead)
    }

    /// A window of the common clock, on this host's. An open end stays open.
    pub fn own(self, window: Window) -> Window {
        let own = |time, open| if time == open { time } else { later_by(time, self.ahead) };
        Window { since: own(window.since, Window::ALL.since), until: own(window.until, Window::ALL.until) }
    }

    pub(super) fn bound(self) -> ClockBound {
        ClockBound {
            group: self.group,
            error: self.error.map_or(UNKEPT_ERROR, |error| error.min(WORST_ERROR)),
            worst_error: UNCHECKED_ERROR,
        }
    }
}

/// One end's commands, in cells from `start` on.
struct RateSeries {
    start: f64,
    counts: Vec<f64>,
    /// The logarithm of their mean time, for a load whose rate is fixed.
    times: Vec<f64>,
}

impl RateSeries {
    fn of(tracks: &[&Track<Traffic>], span: EpochSpan) -> Self {
        let cells = (span.length() / CELL) as usize;
        let span = EpochSpan { start: span.start, end: span.start + cells as f64 * CELL };
        let smooth = |figure: fn(&Traffic) -> f64| -> Vec<f64> {
            let mut sums = vec![0.0; cells];
            for track in tracks {
                track.spread(span, &mut sums, figure);
            }
            sums.windows(SMOOTHED).map(|window| window.iter().sum()).collect()
        };
        let counts = smooth(|traffic| traffic.all().count);
        let seconds = smooth(|traffic| traffic.all().seconds);
        let means = counts.iter().zip(seconds).map(|(count, seconds)| (seconds / count * 1e9).ln());
        let known: Vec<f64> = means.collect();
        let mut last = known.iter().copied().find(|time| time.is_finite()).unwrap_or(0.0);
        let mut times = Vec::new();
        for time in known {
            if time.is_finite() {
                last = time;
            }
            times.push(last);
        }
        Self { start: span.start, counts, times }
    }
}

/// One less the correlation. `None` if either is flat.
fn disagreement(a: &[f64], b: &[f64]) -> Option<f64> {
    let count = a.len() as f64;
    let [mean_a, mean_b] = [a, b].map(|values| values.iter().sum::<f64>() / count);
    let (mut both, mut spread_a, mut spread_b) = (0.0, 0.0, 0.0);
    for (a, b) in a.iter().zip(b) {
        both += (a - mean_a) * (b - mean_b);
        spread_a += (a - mean_a) * (a - mean_a);
        spread_b += (b - mean_b) * (b - mean_b);
    }
    let varies = |spread: f64, mean: f64| (spread / count).sqrt() > FLAT * mean;
    (varies(spread_a, mean_a) && varies(spread_b, mean_b)).then(|| 1.0 - both / (spread_a * spread_b).sqrt())
}

/// How many seconds later `far` has what `near` has. `far` begins `lead` seconds after it.
fn best_shift(
    near: &[f64],
    far: &[f64],
    lead: f64,
    furthest: isize,
    expected: Option<&RangeInclusive<f64>>,
) -> Option<f64> {
    let least = LEAST_CELLS.max((LEAST_SHARED * near.len().min(far.len()) as f64) as usize);
    let unshifted = (-lead / CELL).round() as isize;
    let mut fits = Vec::new();
    for lag in unshifted - furthest..=unshifted + furthest {
        let skipped = |cells: isize| usize::try_from(cells).unwrap_or(0);
        let (Some(near), Some(far)) = (near.get(skipped(-lag)..), far.get(skipped(lag)..)) else { continue };
        let cells = near.len().min(far.len());
        if cells >= least {
            let misfit = disagreement(&near[..cells], &far[..cells]);
            fits.extend(misfit.map(|misfit| (lead + lag as f64 * CELL, misfit)));
        }
    }
    let is_expected = |shift: &f64| expected.is_none_or(|expected| expected.contains(shift));
    if fits.iter().any(|(shift, misfit)| is_expected(shift) && *misfit <= 1.0 - AGREEMENT) {
        fits.retain(|(shift, _)| is_expected(shift));
    }
    let least_misfit = |fits: &[(f64, f64)]| fits.iter().map(|&(_, misfit)| misfit).reduce(f64::min);
    let best = least_misfit(&fits).filter(|&best| best <= 1.0 - AGREEMENT)?;
    let dips = (0..fits.len()).filter(|&index| {
        let around = &fits[index.saturating_sub(1)..fits.len().min(index + 2)];
        let misfit = fits[index].1;
        misfit <= best * TIE.0 + TIE.1 && around.iter().all(|&(_, other)| misfit <= other)
    });
    let (shift, misfit) = dips.map(|index| fits[index]).min_by(|a, b| a.0.abs().total_cmp(&b.0.abs()))?;
    let in_step: Vec<_> = fits.iter().copied().filter(|(shift, _)| shift.abs() <= RESOLUTION).collect();
    let is_better = least_misfit(&in_step).is_none_or(|in_step| misfit < IMPROVEMENT * in_step);
    Some(if is_better { shift } else { 0.0 })
}

/// How far the target's clock is ahead of the initiator's, if their traffic tells.
fn target_ahead(
    initiator: &RecordedHost,
    target: &RecordedHost,
    (furthest, longest): (isize, f64),
) -> Option<f64> {
    let expected = target.clock_reading.zip(initiator.clock_reading).map(|(far, near)| far.ahead_of(near));
    let (initiator, target) = (&initiator.traffic, &target.traffic);
    let mut shared = initiator.extent().within(target.extent());
    if shared.length() <= 0.0 || !initiator.uses(target) {
        return None;
    }
    shared.start = shared.start.max(shared.end - longest);
    let reach = shared.padded(furthest as f64 * CELL);
    let paths = initiator.paths.values();
    let paths: Vec<_> =
        paths.filter(|path| target.served.values().any(|each| may_serve(each, path))).collect();
    let served = target.served.values().filter(|served| paths.iter().any(|path| may_serve(served, path)));
    let mut controllers: Vec<_> = served.map(|served| &served.traffic).collect();

    let tracks: Vec<_> = paths.iter().map(|path| &path.traffic).collect();
    let near = RateSeries::of(&tracks, reach.within(initiator.extent()));
    let against = |tracks: &[&Track<Traffic>]| {
        let far = RateSeries::of(tracks, reach.within(target.extent()));
        let lead = far.start - near.start;
        best_shift(&near.counts, &far.counts, lead, furthest, expected.as_ref())
            .or_else(|| best_shift(&near.times, &far.times, lead, furthest, expected.as_ref()))
    };
    let together = against(&controllers);
    if together.is_some() || controllers.len() < 2 {
        return together;
    }
    // Some are other initiators'. This one's has served about as many commands as it sent.
    let sent = total(&tracks, shared).count;
    controllers.order_by_key(|track| (track.sum(shared).all().count - sent).abs() as u64);
    controllers.iter().take(CONTROLLERS_TRIED).find_map(|&track| against(&[track]))
}

/// One for each of `runs`. Hosts that cannot be lined up with an earlier one keep their own time.
pub fn line_up(runs: &[RecordedHost], machines: &[Machine]) -> Vec<ClockOffset> {
    let ahead_of = |known: usize, other: usize| {
        if machines[known] == machines[other] {
            return Some(0.0);
        }
        let (known, other) = (&runs[known], &runs[other]);
        SEARCHES.into_iter().find_map(|search| {
            target_ahead(known, other, search).or_else(|| Some(-target_ahead(other, known, search)?))
        })
    };
    let mut clocks: Vec<Option<ClockOffset>> = vec![None; runs.len()];
    for group in 0..runs.len() {
        if clocks[group].is_some() {
            continue;
        }
        let clock = |host: usize, ahead| Some(ClockOffset { ahead, group, error: runs[host].clock_error });
        clocks[group] = clock(group, 0.0);
        let mut reached = vec![(group, 0.0)];
        while let Some((known, its_lead)) = reached.pop() {
            for (other, place) in clocks.iter_mut().enumerate().filter(|(_, place)| place.is_none()) {
                let Some(lead) = ahead_of(known, other) else { continue };
                // What is left when two differences cancel is their error.
                let ahead =
                    Some(its_lead + lead).filter(|ahead: &f64| ahead.abs() >= RESOLUTION).unwrap_or(0.0);
                *place = clock(other, ahead);
                reached.push((other, ahead));
            }
        }
    }
    clocks.into_iter().flatten().collect()
}
