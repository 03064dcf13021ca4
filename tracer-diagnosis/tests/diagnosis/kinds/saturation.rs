//! A healthy drive that is asked for more than it can deliver.

use nvmelag_core::model::Cause;

use crate::case::{Case, Span, on_volume};
use crate::host::Load;

kinds![load_saturates_the_drive, threads_rise_past_the_knee, saturated_drive_gets_more_threads];

/// The first reader keeps this many times as many requests in flight as the drive serves at once.
pub fn keep_depth(case: &mut Case, span: &Span, over_parallelism: f64) {
    let volume = &mut case.host.volumes[0];
    volume.streams[0].queues = 0..volume.queue_count();
    let room = 1023.0 * f64::from(volume.queue_count());
    let depth = (over_parallelism * volume.drive.parallelism).clamp(1.0, room).round();
    case.change(span, move |host| host.volumes[0].streams[0].load = Load::Closed(depth));
}

/// Its rate does not fall, and the drive is well.
fn load_saturates_the_drive(case: &mut Case) {
    case.local_host();
    let span = case.episode(5, 60);
    let depth = case.draw("depth_over_parallelism", 6.0, 30.0);
    keep_depth(case, &span, depth);
    case.expect(Cause::Saturated, &span, on_volume(0));
}

/// A database's threads double ten times.
pub fn threads_rise_past_the_knee(case: &mut Case) {
    case.drives(1..=1);
    case.host.volumes[0].streams.truncate(1);
    let step = case.random.whole(20..=60) as u32;
    case.seconds = 10 * step;
    for doublings in 0..10 {
        keep_depth(case, &(doublings * step..case.seconds), f64::from(1 << doublings) / 16.0);
    }
    case.expect(Cause::Saturated, &(4 * step..case.seconds), on_volume(0)).is_gradual = true;
}

/// As at a rate cap, the rate was all that could be had from the start, and stays the same.
fn saturated_drive_gets_more_threads(case: &mut Case) {
    case.drives(1..=1);
    case.host.volumes[0].streams.truncate(1);
    let span = case.episode(20, 180);
    let more = case.draw("times_the_threads", 3.0, 12.0);
    keep_depth(case, &(0..case.seconds), 4.0);
    keep_depth(case, &span, 4.0 * more);
    case.expect(Cause::Saturated, &span, on_volume(0));
}
