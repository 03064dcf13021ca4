//! How long to wait after a request has failed, and the delivery of single events with such waits.

use std::time::{Duration, Instant};

use anyhow::Result;
use nvmelag_core::model::Importance;

use super::{DeliveryStats, Notice, Queue};
use crate::web::Refusal;

/// The waits after a failure that is no rate limit.
const WAITS: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(8)];
/// A receiver that limits its rate is tried for this long.
const PATIENCE: Duration = Duration::from_mins(10);
const LONGEST_JITTER: Duration = Duration::from_mins(1);

/// The wait after a receiver has said, for the `times`th time in a row, that it gets too much. Many hosts hear that at
/// once. Each adds a random time, so that they do not come back together, and a storm's source adds the least.
pub fn after_rate_limit(retry_after: Duration, importance: Importance, times: u32) -> Duration {
    let jitter = if importance >= Importance::StormSource {
        Duration::from_millis(100).mul_f64(fastrand::f64())
    } else {
        Duration::from_secs(1 << times.min(6)).min(LONGEST_JITTER).mul_f64(0.25 + 0.75 * fastrand::f64())
    };
    retry_after + jitter
}

/// A notice whose delivery has been tried.
struct Attempted {
    notice: Notice,
    since: Instant,
    failures: usize,
    refusals: u32,
}

/// Until `queue` is closed and empty. After each wait, an event that is more important goes first.
pub fn serve(queue: &Queue<Notice>, stats: &DeliveryStats, post: impl Fn(&Notice) -> Result<()>) {
    let mut unfinished: Vec<Attempted> = Vec::new();
    loop {
        let next = match unfinished.last() {
            Some(last) => queue.next_above(last.notice.event.importance()),
            None => queue.next(),
        };
        unfinished.extend(next.map(|notice| Attempted {
            notice,
            since: Instant::now(),
            failures: 0,
            refusals: 0,
        }));
        let Some(mut current) = unfinished.pop() else { return };
        let result = post(&current.notice);
        let wait = match result.as_ref().err().map(anyhow::Error::downcast_ref) {
            None | Some(Some(Refusal::Final(_))) => None,
            Some(Some(&Refusal::RateLimited(retry_after))) => {
                current.refusals += 1;
                let is_wanted = current.since.elapsed() + retry_after < PATIENCE;
                is_wanted
                    .then(|| {
                        after_rate_limit(retry_after, current.notice.event.importance(), current.refusals)
                    })
                    .map(|wait| (retry_after, wait))
            }
            Some(_) => {
                current.failures += 1;
                WAITS.get(current.failures - 1).map(|&wait| (Duration::ZERO, wait))
            }
        };
        let Some((least, most)) = wait else {
            stats.record(&result, &[current.notice]);
            continue;
        };
        std::thread::sleep(least);
        queue.wait_for_above(current.notice.event.importance(), most.saturating_sub(least));
        unfinished.push(current);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use nvmelag_core::testing::storm;

    use super::*;
    use crate::config::Config;

    #[test]
    fn a_source_overtakes_a_victim_that_was_refused_and_neither_is_lost() {
        let notice = |lane| Notice::new(storm("eth0", lane), &Config::default());
        let (queue, tried) = (Queue::new(9), RefCell::new(Vec::new()));
        queue.push(notice("3-rx"));
        serve(&queue, &DeliveryStats::new(String::new(), String::new()), |sent| {
            tried.borrow_mut().push(sent.event.importance());
            if tried.borrow().len() > 1 {
                return Ok(());
            }
            queue.push(notice("3-tx"));
            queue.close();
            Err(Refusal::RateLimited(Duration::from_millis(1)).into())
        });
        assert_eq!(tried.into_inner(), [Importance::Storm, Importance::StormSource, Importance::Storm]);
    }

    #[test]
    fn no_wait_is_shorter_than_the_receiver_asked_for_and_a_source_comes_back_first() {
        let asked = Duration::from_secs(1);
        for times in 1..40 {
            let [source, victim] =
                [Importance::StormSource, Importance::Storm].map(|each| after_rate_limit(asked, each, times));
            assert!(asked <= source && source < victim && victim <= asked + LONGEST_JITTER);
        }
    }
}
