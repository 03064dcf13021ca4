//! The records of a recording, each one JSON value: a header, intervals, and `"end"`.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};

use super::interval::Interval;
use super::setup::Setup;
use super::{Shape, UnknownFields, histogram};
use crate::model::{self, Nanos};
use crate::recording::{FOREIGN, limits};

/// It rises only for a change that a reader cannot pass over.
const VERSION: u64 = 1;
const END: &str = "end";

#[derive(Serialize, Deserialize)]
struct Header<S> {
    nvmelag_recording: u64,
    setup: S,
}

/// A record that is an object. Its key says what it holds.
#[derive(Deserialize)]
struct Keyed<I> {
    interval: Option<I>,
    #[serde(default, deserialize_with = "is_present")]
    end: bool,
    #[serde(default, deserialize_with = "is_present")]
    nvmelag_recording: bool,
}

fn is_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| true)
}

/// What may follow the header.
pub enum Record {
    Interval(Box<model::Interval>),
    /// The writer finished as it meant to.
    End,
    /// Another recording begins here.
    Header,
    /// A kind of record from a later release.
    Unknown,
}

/// The first record of a recording.
pub fn header_record(setup: &model::Setup) -> impl Serialize + use<> {
    Header { nvmelag_recording: VERSION, setup: Setup::store(setup.clone()) }
}

/// The record of one interval.
pub fn interval_record(interval: model::Interval) -> impl Serialize {
    #[derive(Serialize)]
    struct Line {
        interval: Interval,
    }
    Line { interval: Interval::store(interval) }
}

/// The last record of a recording.
pub fn end_record() -> impl Serialize {
    END
}

fn parse<T: DeserializeOwned>(json: &[u8], unknown_fields: &mut UnknownFields) -> Result<T> {
    // Checking the whole once is quicker than checking each key.
    let mut deserializer = serde_json::Deserializer::from_str(std::str::from_utf8(json)?);
    Ok(serde_ignored::deserialize(&mut deserializer, |path| unknown_fields.add_key(&path))?)
}

/// Reads the first record of a file.
pub fn read_header(json: &[u8], unknown_fields: &mut UnknownFields) -> Result<model::Setup> {
    let outline: Header<Option<IgnoredAny>> = serde_json::from_slice(json).map_err(|_| anyhow!(FOREIGN))?;
    let version = outline.nvmelag_recording;
    ensure!(
        version <= VERSION,
        "it has format version {version}, and this nvmelag reads up to {VERSION}: upgrade it"
    );
    let header: Header<Setup> = parse(json, unknown_fields).context("its header is damaged")?;
    limits::check_devices(header.setup.devices.len())?;
    Ok(header.setup.load(unknown_fields))
}

/// Whether it is the header of a recording that this release can read.
pub fn is_readable_header(json: &[u8]) -> bool {
    serde_json::from_slice::<Header<IgnoredAny>>(json).is_ok_and(|header| header.nvmelag_recording <= VERSION)
}

/// Reads any record but the first, and changes its text while doing so.
pub fn read_record(json: &mut [u8], unknown_fields: &mut UnknownFields) -> Result<Record> {
    if json.starts_with(b"\"") {
        let word: String = serde_json::from_slice(json)?;
        if word == END {
            return Ok(Record::End);
        }
        unknown_fields.add("", &word);
        return Ok(Record::Unknown);
    }
    histogram::quote_counts(json);
    let record: Keyed<Interval> = parse(json, unknown_fields)?;
    Ok(match record.interval {
        Some(interval) => {
            limits::check_devices(interval.activity.devices.len())?;
            Record::Interval(Box::new(interval.load(unknown_fields)))
        }
        None if record.nvmelag_recording => Record::Header,
        None if record.end => Record::End,
        None => Record::Unknown,
    })
}

/// The start and length of the interval in a record, if it holds one.
pub fn read_times(json: &[u8]) -> Result<Option<(Timestamp, Nanos)>> {
    /// Room for the times, as nvmelag writes them.
    const OPENING_BYTES: usize = 128;

    #[derive(Deserialize)]
    struct Times {
        start: Timestamp,
        length: Nanos,
    }

    if json.starts_with(b"\"") {
        return Ok(None);
    }
    // The times come before the activity, unless some tool has sorted the keys.
    let opening = &json[..json.len().min(OPENING_BYTES)];
    let quick = memchr::memmem::find(opening, b",\"activity\"")
        .and_then(|length| serde_json::from_slice(&[&opening[..length], b"}}"].concat()).ok());
    let record: Keyed<Times> = match quick {
        Some(record) => record,
        None => serde_json::from_slice(json)?,
    };
    Ok(record.interval.map(|times| (times.start, times.length)))
}
