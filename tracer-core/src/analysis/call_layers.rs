//! Divides one slow call among the layers, from what it slept for and what was in flight below it meanwhile.

use enum_map::EnumMap;

use crate::model::{CallLayer, Moment, Nanos};

/// One sleep waits for a few requests in a row: a commit writes data, the log and a record, with flushes between.
/// Requests that are shorter than this part of it are taken for other work on the same disk.
const LEAST_PART_OF_A_SLEEP: u64 = 12;

/// What a thread sleeps for in the kernel's functions whose names begin so.
const SLEEPS: [(CallLayer, &[&str]); 4] = [
    (CallLayer::DirtyThrottle, &["balance_dirty_pages"]),
    (CallLayer::Frozen, &["percpu_rwsem_wait"]),
    (
        CallLayer::Journal,
        &[
            "jbd2_",
            "__jbd2_",
            "wait_transaction_",
            "add_transaction_credits",
            "ext4_fc_",
            "xlog_",
            "xfs_log_",
        ],
    ),
    (
        CallLayer::Block,
        &[
            "submit_bio",
            "__submit_bio",
            "__bio_queue_enter",
            "folio_wait_bit",
            "wait_on_page_bit",
            "xfs_buf_iowait",
            "_xfs_buf_read",
        ],
    ),
];

/// What a sleep was for, from the functions on its stack, the innermost first.
pub fn layer_of_sleep<'a>(functions: impl IntoIterator<Item = &'a str>) -> CallLayer {
    let layer_of = |function: &str| {
        SLEEPS.iter().find(|(_, starts)| starts.iter().any(|start| function.starts_with(start)))
    };
    functions.into_iter().find_map(layer_of).map_or(CallLayer::Other, |&(layer, _)| layer)
}

/// The shortest request that a call with this longest sleep is taken to have waited for.
pub fn shortest_request(longest_sleep: Nanos) -> Nanos {
    Nanos(longest_sleep.0 / LEAST_PART_OF_A_SLEEP)
}

/// From a start to an end.
pub type Stretch = (Moment, Moment);

/// When such requests were in flight below a file system.
#[derive(Default)]
pub struct InFlightBelow {
    pub on_disks: Vec<Stretch>,
    pub on_volume: Vec<Stretch>,
}

/// How much of `call` lies in at least one of `stretches`.
fn covered((mut reached, end): Stretch, mut stretches: Vec<Stretch>) -> Nanos {
    stretches.sort_unstable();
    let mut sum = Nanos::ZERO;
    for (from, to) in stretches {
        let to = to.min(end).max(reached);
        sum = sum + (to - from.max(reached).min(to));
        reached = to;
    }
    sum
}

/// `slept` has all waits for I/O under `Block`. `below` is `None` if the disks' requests could not be timed.
///
/// A wait for I/O or for the journal goes to the lowest layer that had a request in flight meanwhile.
pub fn divide(
    call: Stretch,
    slept: EnumMap<CallLayer, Nanos>,
    below: Option<InFlightBelow>,
) -> EnumMap<CallLayer, Nanos> {
    let (for_io, mut layers) = (slept[CallLayer::Block], slept);
    let waited = for_io + slept[CallLayer::Journal];
    layers[CallLayer::Journal] = Nanos::ZERO;
    if let Some(InFlightBelow { on_disks, on_volume }) = below {
        let anywhere = covered(call, [&on_disks[..], &on_volume].concat()).min(waited);
        let on_disks = covered(call, on_disks).min(waited);
        let volume = anywhere - on_disks;
        let block = on_disks.max(for_io - volume.min(for_io));
        (layers[CallLayer::Volume], layers[CallLayer::Block]) = (volume, block);
        layers[CallLayer::Journal] = waited - volume - block;
    }
    layers[CallLayer::Other] = Nanos::ZERO;
    let explained = layers.values().fold(Nanos::ZERO, |sum, &time| sum + time);
    layers[CallLayer::Other] = call.1 - call.0 - explained;
    layers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a call from 1,000 to 2,000: the journal, the volume, the block layer and the rest.
    fn divided(io: u64, journal: u64, below: Option<[&[(u64, u64)]; 2]>) -> [u64; 4] {
        let mut slept = EnumMap::default();
        (slept[CallLayer::Block], slept[CallLayer::Journal]) = (Nanos(io), Nanos(journal));
        let stretches =
            |all: &[(u64, u64)]| all.iter().map(|&(from, to)| (Moment(from), Moment(to))).collect();
        let below = below.map(|[disks, volume]| InFlightBelow {
            on_disks: stretches(disks),
            on_volume: stretches(volume),
        });
        let layers = divide((Moment(1000), Moment(2000)), slept, below);
        [CallLayer::Journal, CallLayer::Volume, CallLayer::Block, CallLayer::Other]
            .map(|layer| layers[layer].0)
    }

    #[test]
    fn a_commit_that_waits_for_its_disk_is_the_disks_time() {
        let disks = [(500, 1300), (1100, 1200), (1350, 1900), (2500, 2600)];
        assert_eq!(divided(300, 650, Some([&disks, &[]])), [100, 0, 850, 50]);
    }

    #[test]
    fn a_commit_that_waits_over_an_idle_disk_is_the_journals_time() {
        assert_eq!(divided(20, 900, Some([&[], &[]])), [900, 0, 20, 80]);
    }

    #[test]
    fn a_volume_has_the_time_that_its_disks_do_not() {
        let below: [&[_]; 2] = [&[(1400, 1450), (1900, 1950)], &[(1000, 1450), (1500, 1950)]];
        assert_eq!(divided(450, 500, Some(below)), [50, 800, 100, 50]);
    }

    #[test]
    fn a_busy_disk_gets_none_of_the_time_that_a_call_did_not_sleep() {
        assert_eq!(divided(100, 0, Some([&[(0, 3000)], &[(0, 3000)]])), [0, 0, 100, 900]);
    }

    #[test]
    fn the_journal_is_not_blamed_over_disks_that_cannot_be_timed() {
        assert_eq!(divided(100, 800, None), [0, 0, 100, 900]);
    }

    #[test]
    fn the_innermost_known_function_says_what_a_sleep_was_for() {
        let log = ["__flush_workqueue", "xlog_cil_push_now.isra.0 [xfs]", "xfs_file_fsync [xfs]"];
        assert_eq!(layer_of_sleep(log), CallLayer::Journal);
        assert_eq!(layer_of_sleep(["md_write_start", "__submit_bio", "jbd2_fc_wait_bufs"]), CallLayer::Block);
        assert_eq!(
            layer_of_sleep(["rwsem_down_write_slowpath", "ext4_buffered_write_iter"]),
            CallLayer::Other
        );
    }
}
