//! A trace often begins in the middle of the trouble. Then what follows has to serve as its past.

use crate::baseline::Baseline;
use crate::measure::{DeviceWindow, Series, is_stall};
use crate::params::detect::{LASTING_RUN, LEAST_FOR_MEAN, NEAR_BEST, NOISE_STEPS, RUN, SLOW_START};

fn mean_ns(window: &DeviceWindow, series: Series) -> Option<f64> {
    let times = window.series.get(&series).filter(|times| times.count() >= LEAST_FOR_MEAN)?;
    Some(times.mean()?.0 as f64)
}

fn median(run: &[f64]) -> f64 {
    let mut sorted = run.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// The highest mean that is near a series' best level, if it began much worse than that.
fn level_after_slow_start(windows: &[&DeviceWindow], series: Series) -> Option<f64> {
    let means: Vec<f64> = windows.iter().filter_map(|window| mean_ns(window, series)).collect();
    // A healthy drive has quick moments. A recovery lasts, or goes on until the end.
    let levels = means.windows(LASTING_RUN).chain(means.windows(RUN).next_back());
    let best = levels.map(median).min_by(f64::total_cmp)?;
    let steps: Vec<f64> = means.windows(2).map(|pair| (pair[1] / pair[0]).ln().abs()).collect();
    let best = best * (NOISE_STEPS * median(&steps)).exp();
    (median(&means[..RUN]) >= SLOW_START * best).then_some(NEAR_BEST * best)
}

/// If a device was slow in the first of `windows`, teaches its baseline the later, quick ones.
pub fn look_ahead(baseline: &mut Baseline, windows: &[&DeviceWindow]) {
    let Some(first) = windows.iter().find(|window| !window.series.is_empty()) else { return };
    let levels =
        first.series.keys().filter_map(|&series| Some((series, level_after_slow_start(windows, series)?)));
    let levels: Vec<(Series, f64)> = levels.collect();
    if levels.is_empty() {
        return;
    }
    for window in windows.iter().filter(|window| !is_stall(window.longest())) {
        let is_quick =
            |&(series, limit): &(Series, f64)| mean_ns(window, series).is_some_and(|mean| mean <= limit);
        if levels.iter().all(is_quick) {
            baseline.learn(window);
        }
    }
}
