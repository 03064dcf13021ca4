//! Synthetic recordings: written, cut, damaged and read again.

mod limits;
mod packing;
mod tenants;
mod times;

use anyhow::Result;
use bytesize::ByteSize;
use proptest::prelude::*;

use super::*;
use crate::model::{Activity, DiskId, Interval, Merge, Nanos, Queue, Transport};
use crate::settings::RecorderConfig;
use crate::testing::{interval, path, requests};

/// A disk with 40 queues, which is replaced by another after 7 seconds.
fn second(index: u64) -> Interval {
    let mut interval =
        interval(index, &path("disk", Transport::Tcp), requests(&[(9, [1, 2, 100 + index, 4])]));
    let mut disk = interval.activity.devices.remove(&DiskId(1)).unwrap();
    disk.queues = (0..40).map(|queue| (Queue(queue), disk.queues[&Queue(0)].clone())).collect();
    interval.activity.devices.insert(DiskId(1 + index as u32 / 7), disk);
    interval
}

fn recorder(seconds: u64, config: &RecorderConfig) -> FlightRecorder {
    let mut recorder = FlightRecorder::default();
    for index in 0..seconds {
        recorder.push(second(index), config);
    }
    recorder
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), COMPRESSION);
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

fn bytes_of(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot.write_to(&mut bytes).unwrap();
    bytes
}

fn recording() -> Vec<u8> {
    bytes_of(&recorder(12, &RecorderConfig::default()).snapshot(&Setup::default(), u64::MAX))
}

fn read(bytes: &[u8]) -> Result<(Vec<Interval>, bool)> {
    let (_, mut reader) = Reader::open(bytes)?;
    let intervals = std::iter::from_fn(|| reader.next_interval().transpose()).collect::<Result<_>>()?;
    Ok((intervals, reader.is_cut_short))
}

fn error(bytes: &[u8]) -> String {
    format!("{:#}", read(bytes).unwrap_err())
}

fn totals(intervals: impl IntoIterator<Item = Interval>) -> Activity {
    let mut totals = Activity::default();
    for interval in intervals {
        totals.merge_from(&interval.activity);
    }
    totals
}

#[test]
fn holding_queues_back_loses_nothing() {
    let (intervals, is_cut_short) = read(&recording()).unwrap();
    assert!(!is_cut_short && intervals[0].activity.devices[&DiskId(1)].queues.is_empty());
    assert_eq!(totals(intervals), totals((0..12).map(second)));
}

#[test]
fn intervals_share_the_description_of_a_disk() {
    let (intervals, _) = read(&recording()).unwrap();
    let description = |index: usize| &intervals[index].activity.devices[&DiskId(1)].device;
    assert!(std::sync::Arc::ptr_eq(description(0), description(6)));
}

#[test]
fn a_file_cut_anywhere_after_its_header_gives_its_whole_intervals() {
    let bytes = recording();
    let (all, _) = read(&bytes).unwrap();
    let mut most = 0;
    for length in (header(&Setup::default()).len()..bytes.len()).step_by(37) {
        let (intervals, is_cut_short) = read(&bytes[..length]).unwrap();
        assert!(is_cut_short && all.starts_with(&intervals) && intervals.len() >= most, "{length}");
        most = intervals.len();
    }
    assert!(most >= 12);
}

#[test]
fn foreign_newer_and_oversized_files_are_told_apart() {
    assert_eq!(error(b""), "it is empty");
    assert!(error(b"version: 1").starts_with("it is not an nvmelag recording"));
    assert_eq!(error(&gzip(br#""other""#)), "it is not an nvmelag recording");
    assert!(error(&gzip(br#"{"nvmelag_recording": 2}"#)).contains("format version 2"));
    assert!(error(&[recording(), recording()].concat()).contains("two files joined"));
    let mut bomb =
        flate2::write::GzEncoder::new(header(&Setup::default()).to_vec(), flate2::Compression::fast());
    std::io::Write::write_all(&mut bomb, &[&b"{"[..], &vec![b' '; 64 << 20]].concat()).unwrap();
    assert!(error(&bomb.finish().unwrap()).contains("limit of 64 MiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..crate::testing::seeded() })]

    #[test]
    fn damage_never_gives_wrong_numbers(bytes in crate::testing::damaged(recording())) {
        if let Ok((intervals, _)) = read(&bytes) {
            prop_assert!(read(&recording()).unwrap().0.starts_with(&intervals));
        }
    }
}

#[test]
fn the_flight_recorder_keeps_the_newest_within_its_limits() {
    let by_time = recorder(30, &RecorderConfig { keep: Nanos::secs(5), ..RecorderConfig::default() });
    assert_eq!(
        read(&bytes_of(&by_time.snapshot(&Setup::default(), u64::MAX))).unwrap().0[0].start,
        second(25).start
    );
    let by_size =
        recorder(300, &RecorderConfig { max_memory: ByteSize(80_000), ..RecorderConfig::default() });
    assert!((1..=80_000).contains(&by_size.bytes()) && by_size.span() < Nanos::secs(300));
    assert!(by_time.snapshot(&Setup::default(), 2500).bytes() <= 2500);
}

#[test]
fn queues_that_are_held_back_count_as_memory_but_never_crowd_out_the_newest_seconds() {
    let mut wide = second(0);
    for queue in wide.activity.devices.values_mut().flat_map(|disk| disk.queues.values_mut()) {
        queue.latency.total = [Nanos(1), Nanos::secs(100)].into_iter().collect();
    }
    let mut recorder = FlightRecorder::default();
    recorder.push(wide, &RecorderConfig { max_memory: ByteSize(4000), ..RecorderConfig::default() });
    assert!(recorder.bytes() > 40 * 500 * 8, "{}", recorder.bytes());
    assert_eq!(recorder.span(), Nanos::SECOND);
}
