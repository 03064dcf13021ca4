//! Reads the series of an answer one at a time, within a limit on the memory of all answers together.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use jiff::Timestamp;
use nvmelag_diagnosis::sources::prometheus::TimeSeries;
use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A thousand hosts' largest answer has about a tenth of this.
pub const MAX_ANSWER_MIB: u64 = 256;
/// For all answers, and for what the analysis builds from them.
const MAX_MEMORY_MIB: usize = 512;
/// For one answer, once another has not fitted. Small answers still tell of storms and incidents, and large
/// ones would each be read at length only to be refused.
const MAX_MIB_AFTER_REFUSAL: usize = 32;
/// What is counted against the limit for each. It includes the copies that the analysis makes.
const BYTES_PER_SERIES: usize = 768;
const BYTES_PER_LABEL: usize = 64;
const BYTES_PER_NEW_TEXT: usize = 80;
const BYTES_PER_POINT: usize = 64;
/// The text of one series, or of all that is not a series. The parser has to hold that much at once.
const MAX_SERIES_MIB: usize = 1;
/// The longest label of nvmelag's own is a cgroup's path, which has under half of this.
const MAX_LABEL_BYTES: usize = 2048;

/// The memory that the answers so far take. Queries that run at the same time share it.
#[derive(Default)]
pub struct MemoryBudget {
    used: AtomicUsize,
    has_refused: AtomicBool,
}

impl MemoryBudget {
    /// Takes `bytes` more for an answer that has `charged` so far.
    fn charge(&self, bytes: usize, charged: usize) -> Result<(), Limit> {
        if self.has_refused.load(Ordering::Relaxed) && charged > MAX_MIB_AFTER_REFUSAL << 20 {
            return Err(Limit::Memory);
        }
        let take = |used: usize| Some(used + bytes).filter(|&used| used <= MAX_MEMORY_MIB << 20);
        if self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            self.has_refused.store(true, Ordering::Relaxed);
            return Err(Limit::Memory);
        }
        Ok(())
    }
}

/// A limit that an answer has passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Answer,
    Memory,
    TimeSeries,
    Label,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Answer => write!(f, "its answer is over the limit of {MAX_ANSWER_MIB} MiB"),
            Self::Memory => {
                write!(f, "its answers need more than the limit of {MAX_MEMORY_MIB} MiB of memory")
            }
            Self::TimeSeries => {
                write!(f, "one series or message of its answer is over the limit of {MAX_SERIES_MIB} MiB")
            }
            Self::Label => write!(f, "a label of its answer is over the limit of {MAX_LABEL_BYTES} bytes"),
        }
    }
}

/// Why a body gave no response.
#[derive(Debug)]
pub enum ReadError {
    TooLarge(Limit),
    Json(serde_json::Error),
}

/// The body of a response of the query API.
#[derive(Default)]
pub struct Response {
    pub status: Option<String>,
    /// `None` if it has no data.
    pub series: Option<Vec<TimeSeries>>,
    pub warnings: Vec<String>,
    /// VictoriaMetrics's way to say that series may be missing.
    pub is_partial: bool,
    pub error: Option<String>,
}

/// A time in seconds, and a value. Those are strings, since JSON has no NaN.
#[derive(Deserialize)]
struct Point(f64, #[serde(deserialize_with = "number")] f64);

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

#[derive(Deserialize)]
struct RawSeries {
    metric: BTreeMap<String, String>,
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

/// What the parser and its input both need to know.
#[derive(Default)]
struct Progress {
    bytes_since_series: Cell<usize>,
    passed: Cell<Option<Limit>>,
}

/// Fails once it has given more than one series or one answer may have.
struct LimitedInput<'a, R> {
    input: R,
    total_bytes: u64,
    progress: &'a Progress,
}

impl<R: Read> Read for LimitedInput<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { bytes_since_series, passed } = self.progress;
        if bytes_since_series.get() > MAX_SERIES_MIB << 20 {
            passed.set(Some(Limit::TimeSeries));
        } else if self.total_bytes > MAX_ANSWER_MIB << 20 {
            passed.set(Some(Limit::Answer));
        }
        if passed.get().is_some() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = self.input.read(buffer)?;
        bytes_since_series.set(bytes_since_series.get() + length);
        self.total_bytes += length as u64;
        Ok(length)
    }
}

/// Builds one response.
struct ResponseBuilder<'a> {
    response: Response,
    /// Each name and value of a label, once.
    texts: HashSet<Arc<str>>,
    budget: &'a MemoryBudget,
    /// This response's part of the budget.
    charged: usize,
    progress: &'a Progress,
}

impl ResponseBuilder<'_> {
    fn intern(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    fn add(&mut self, raw: RawSeries) -> Result<(), Limit> {
        self.progress.bytes_since_series.set(0);
        let known = raw.value.into_iter().chain(raw.values).filter(|point| point.1.is_finite());
        let timed = known.filter_map(|Point(time, value)| {
            Some((Timestamp::from_second(time.round() as i64).ok()?, value))
        });
        let mut points: Vec<_> = timed.collect();
        if points.is_empty() {
            return Ok(());
        }
        points.shrink_to_fit();
        let lengths = || raw.metric.iter().map(|(name, value)| name.len() + value.len());
        if lengths().any(|length| length > MAX_LABEL_BYTES) {
            return Err(Limit::Label);
        }
        let label_bytes: usize = lengths().map(|length| BYTES_PER_LABEL + 2 * length).sum();
        let known_texts = self.texts.len();
        let labels = raw.metric.iter().map(|(name, value)| (self.intern(name), self.intern(value))).collect();
        let text_bytes = BYTES_PER_NEW_TEXT * (self.texts.len() - known_texts);
        let bytes = BYTES_PER_SERIES + label_bytes + text_bytes + BYTES_PER_POINT * points.len();
        self.budget.charge(bytes, self.charged)?;
        self.charged += bytes;
        self.response.series.get_or_insert_default().push(TimeSeries { labels, points });
        Ok(())
    }
}

/// The three levels of `{"data": {"result": [series]}}`.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Response,
    Data,
    Result,
}

struct LevelVisitor<'a, 'b>(Level, &'a mut ResponseBuilder<'b>);

impl<'de> DeserializeSeed<'de> for LevelVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for LevelVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a response of the query API")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0 == Level::Result {
            deserializer.deserialize_seq(self)
        } else {
            deserializer.deserialize_map(self)
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self(level, builder) = self;
        if level == Level::Data {
            builder.response.series.get_or_insert_default();
        }
        while let Some(key) = entries.next_key::<String>()? {
            match (level, key.as_str()) {
                (Level::Response, "status") => builder.response.status = entries.next_value()?,
                (Level::Response, "error") => builder.response.error = entries.next_value()?,
                (Level::Response, "warnings") => builder.response.warnings = entries.next_value()?,
                (Level::Response, "isPartial") => builder.response.is_partial = entries.next_value()?,
                (Level::Response, "data") => entries.next_value_seed(LevelVisitor(Level::Data, builder))?,
                (Level::Data, "result") => entries.next_value_seed(LevelVisitor(Level::Result, builder))?,
                _ => _ = entries.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut series: A) -> Result<(), A::Error> {
        while let Some(raw) = series.next_element()? {
            if let Err(limit) = self.1.add(raw) {
                self.1.progress.passed.set(Some(limit));
                return Err(A::Error::custom(limit));
            }
        }
        Ok(())
    }
}

/// Stops at the first limit that is passed. A body that fails gives its memory back to the budget.
pub fn read_response(input: impl Read, budget: &MemoryBudget) -> Result<Response, ReadError> {
    let progress = &Progress::default();
    let mut builder = ResponseBuilder {
        response: Response::default(),
        texts: HashSet::new(),
        budget,
        charged: 0,
        progress,
    };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(LimitedInput {
        input,
        total_bytes: 0,
        progress,
    }));
    match LevelVisitor(Level::Response, &mut builder).deserialize(&mut parser).and_then(|()| parser.end()) {
        Ok(()) => Ok(builder.response),
        Err(error) => {
            drop((builder.response, builder.texts));
            budget.used.fetch_sub(builder.charged, Ordering::Relaxed);
            Err(progress.passed.get().map_or(ReadError::Json(error), ReadError::TooLarge))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(count: usize, instance: &str) -> String {
        let series = format!(r#"{{"metric":{{"instance":"{instance}"}},"value":[1,"1"]}}"#);
        format!(r#"{{"data":{{"result":[{}]}},"status":"success"}}"#, vec![series; count].join(","))
    }

    fn limit_passed(body: impl Read, budget: &MemoryBudget) -> Option<Limit> {
        match read_response(body, budget) {
            Ok(_) => None,
            Err(ReadError::TooLarge(limit)) => Some(limit),
            Err(ReadError::Json(error)) => panic!("{error}"),
        }
    }

    #[test]
    fn answers_share_one_budget_and_one_that_is_refused_gives_its_part_back() {
        let budget = MemoryBudget {
            used: ((MAX_MEMORY_MIB << 20) - 150 * BYTES_PER_SERIES).into(),
            ..MemoryBudget::default()
        };
        let read = |count| limit_passed(answer(count, "a").as_bytes(), &budget);
        assert_eq!([100, 100, 10].map(read), [None, Some(Limit::Memory), None]);
    }

    #[test]
    fn a_label_that_repeats_is_stored_once() {
        let response = read_response(answer(2, "a").as_bytes(), &MemoryBudget::default()).unwrap();
        let series = response.series.unwrap();
        assert!(
            series[0].label("instance") == "a" && Arc::ptr_eq(&series[0].labels[0].1, &series[1].labels[0].1)
        );
    }

    #[test]
    fn text_without_an_end_is_refused_wherever_it_is() {
        let budget = MemoryBudget::default();
        for opening in [r#"{"error":""#, r#"{"other":""#, r#"{"data":{"result":[{"metric":{"a":""#] {
            assert_eq!(
                limit_passed(opening.as_bytes().chain(io::repeat(b'x')), &budget),
                Some(Limit::TimeSeries)
            );
        }
        assert_eq!(
            limit_passed(answer(1, &"x".repeat(MAX_LABEL_BYTES)).as_bytes(), &budget),
            Some(Limit::Label)
        );
    }
}
