//! The standard HdrHistogram interval log.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use anyhow::{Result, anyhow};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use hdrhistogram::serialization::{Serializer, V2Serializer};
use hdrhistogram::{Counter, Histogram};
use jiff::Timestamp;

use nvmelag_core::model::{self, Activity, Interval, Merge, Nanos};
use nvmelag_core::text::printable;

/// Opens a packed histogram in HdrHistogram's second encoding.
const PACKED_V2_COOKIE: u32 = 0x1c84_9314;
/// Readers expect a line's maximum in milliseconds.
const NANOS_PER_MILLI: f64 = 1e6;

/// Writes what the crate's `V2DeflateSerializer` does. That one sets up a new compressor for each
/// histogram, which takes many times as long as packing its hundred bytes.
struct Packer {
    plain: V2Serializer,
    zlib: ZlibEncoder<Vec<u8>>,
}

impl Packer {
    fn new() -> Self {
        Self { plain: V2Serializer::new(), zlib: ZlibEncoder::new(Vec::new(), Compression::fast()) }
    }
}

impl Serializer for Packer {
    type SerializeError = io::Error;

    fn serialize<T: Counter, W: Write>(
        &mut self,
        histogram: &Histogram<T>,
        out: &mut W,
    ) -> io::Result<usize> {
        self.plain.serialize(histogram, &mut self.zlib).map_err(io::Error::other)?;
        let packed = self.zlib.reset(Vec::new())?;
        let whole =
            [&PACKED_V2_COOKIE.to_be_bytes()[..], &(packed.len() as u32).to_be_bytes(), &packed].concat();
        out.write_all(&whole)?;
        Ok(whole.len())
    }
}

/// A device's totals are tagged with its name, and its stages, wait and wire as `name.stage`. What a
/// subsystem served is tagged with its NQN.
fn tagged(activity: &Activity) -> impl Iterator<Item = (String, model::Histogram)> {
    let disks = activity.devices.values().flat_map(|disk| {
        let name = &disk.device.name;
        let latency = disk.latency();
        let mut all = vec![(name.clone(), latency.total)];
        all.extend(latency.stages.into_iter().map(|(stage, times)| (format!("{name}.{stage}"), times)));
        all.push((format!("{name}.wait"), disk.wait()));
        all.push((format!("{name}.wire_round_trip"), disk.wire_round_trip.clone()));
        all
    });
    let mut served = BTreeMap::<String, model::Histogram>::new();
    for target in activity.targets.values() {
        served.entry(target.nqn.clone()).or_default().merge_from(&target.total());
    }
    disks.chain(served.into_iter().filter(|(_, times)| !times.has_only_means()))
}

/// Values are nanoseconds.
pub fn write(out: &mut impl Write, intervals: impl Iterator<Item = Result<Interval>>) -> Result<()> {
    let mut intervals = intervals.peekable();
    let start = match intervals.peek() {
        Some(Ok(first)) => first.start,
        _ => Timestamp::UNIX_EPOCH,
    };
    let since_epoch = UNIX_EPOCH + Nanos::between(Timestamp::UNIX_EPOCH, start).into();
    let mut packer = Packer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("nvmelag; values in nanoseconds")
        .with_start_time(since_epoch)
        .with_base_time(since_epoch)
        .with_max_value_divisor(NANOS_PER_MILLI)
        .begin_log_with(out, &mut packer)?;
    for interval in intervals {
        let interval = interval?;
        let offset = Nanos::between(start, interval.start).into();
        for (tag, histogram) in tagged(&interval.activity).filter(|(_, histogram)| histogram.count() > 0) {
            let tag = tag.replace(|c: char| c == ',' || !c.is_ascii_graphic(), "_");
            log.write_histogram(&histogram.to_hdr(), offset, interval.length.into(), Tag::new(&tag))
                .map_err(|error| anyhow!("{error}"))?;
        }
    }
    Ok(())
}

/// Ends a log with a comment for each note.
pub fn write_notes(out: &mut impl Write, notes: &[String]) -> io::Result<()> {
    notes.iter().try_for_each(|note| writeln!(out, "#note: {}", printable(note)))
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use super::*;
    use nvmelag_core::model::Transport;
    use nvmelag_core::testing::{interval, path, requests};

    #[test]
    fn the_library_unpacks_each_histogram_that_one_packer_wrote() {
        let mut packer = Packer::new();
        for micros in [3, 900, 70_000] {
            let histogram = requests(&[(5, [0, 0, micros, 0]), (2, [1; 4])]).total.to_hdr();
            let mut bytes = Vec::new();
            packer.serialize(&histogram, &mut bytes).unwrap();
            let unpacked: Histogram<u64> =
                hdrhistogram::serialization::Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
            assert_eq!(unpacked, histogram);
        }
    }

    #[test]
    fn waits_the_wire_and_what_was_served_have_tags_of_their_own() {
        let mut second = crate::view::testing::shared_second(1, 0);
        nvmelag_core::testing::served(&mut second, "nqn.t", 1, 1, 5, 100);
        nvmelag_core::testing::served(&mut second, "nqn.t", 2, 2, 6, 100);
        let counts: BTreeMap<_, _> =
            tagged(&second.activity).map(|(tag, each)| (tag, each.count())).collect();
        assert_eq!(
            ["nvme0c0n1.wait", "nvme0c0n1.wire_round_trip", "nqn.t"].map(|tag| counts[tag]),
            [10, 1, 11]
        );
    }

    #[test]
    fn the_library_reads_back_each_intervals_tag_time_and_maximum() {
        let mut log = Vec::new();
        let second = |second| {
            Ok(interval(second, &path("a b", Transport::Pcie), requests(&[(3, [0, 0, 2000 * second, 0])])))
        };
        write(&mut log, [5, 6].into_iter().map(second)).unwrap();
        let totals = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(each) if each.tag().unwrap().as_str() == "a_b" => {
                Some((each.start_timestamp().as_secs(), each.max().floor()))
            }
            _ => None,
        });
        assert_eq!(totals.collect::<Vec<_>>(), [(0, 10.0), (1, 12.0)]);
    }
}
