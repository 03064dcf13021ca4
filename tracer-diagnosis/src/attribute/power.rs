//! A drive that takes time to wake. That is how it is set up, so it has no episode.

use jiff::Timestamp;
use nvmelag_core::model::{AWAIT_RECOVERY, Cause, Confidence, Nanos};

use crate::detect::Tracker;
use crate::finding::{CauseShare, Change, Evidence, HostFinding, Symptom};
use crate::params::host::REMEMBERED;

/// The power state itself is not measured, so this is never proven.
pub fn slow_after_idle(tracker: &Tracker, now: Timestamp) -> Option<HostFinding> {
    let sleep = tracker.wake_ups.sleep()?;
    let since = Nanos::between(sleep.span.end, now);
    let (series, typical, awake) = (sleep.series, sleep.typical, sleep.awake);
    let latency = Change { value: typical, normal: Some(awake) };
    (since < REMEMBERED).then(|| HostFinding {
        ongoing: !sleep.is_awake && since < AWAIT_RECOVERY,
        evidence: vec![Evidence::AfterIdle { series, idle: sleep.idle, latency }],
        lost_time: (typical - awake).seconds() * sleep.count as f64,
        ..HostFinding::new(
            tracker.device.clone(),
            (sleep.span.start, sleep.span.end),
            Symptom::SlowAfterIdle { series, typical, awake },
            vec![CauseShare::whole(Cause::PowerState, Confidence::Likely)],
        )
    })
}
