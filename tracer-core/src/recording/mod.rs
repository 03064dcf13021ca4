//! Recordings: a header and then intervals, each a line of JSON in a gzip member of its own.
//!
//! `zcat` reads the whole, every member carries a checksum, and a file that ends early loses only
//! its last member. `docs/reference/files.md` describes the contents.
//!
//! Reading goes up through `unpack` (bytes), `split` (records), [`Reader`] (intervals) and [`Replay`]
//! (one steady time line, and a window on it).

mod clock;
mod coarse;
mod coverage;
mod encoder;
mod flight;
mod limits;
pub mod pieces;
mod reader;
mod replay;
mod split;
pub(crate) mod stored;
#[cfg(test)]
mod tests;
mod unpack;
mod window;

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

pub use self::coarse::Coarsener;
pub use self::coverage::{ClockStep, CoarseSpan, Coverage, Gap};
pub use self::encoder::Encoder;
pub use self::flight::{FlightRecorder, Snapshot};
pub use self::reader::Reader;
pub use self::replay::{Cut, Extent, Replay, Replayed};
pub use self::stored::{UnknownEvent, without_call_names};
pub use self::window::{When, Window};
use crate::model::{Interval, Setup};

const FOREIGN: &str = "it is not an nvmelag recording";
/// The daemon packs every second, and higher levels cost far more time than they save room.
const COMPRESSION: Compression = Compression::new(2);
/// The text is packed in pieces, since a large host's queues make a line of many megabytes.
const PIECE_BYTES: usize = 64 << 10;

/// One or more whole gzip members.
pub type Frame = std::sync::Arc<[u8]>;

fn frame(record: &impl Serialize) -> Frame {
    frame_with(record, COMPRESSION)
}

fn frame_with(record: &impl Serialize, compression: Compression) -> Frame {
    let pack = || -> io::Result<Vec<u8>> {
        let mut line = BufWriter::with_capacity(PIECE_BYTES, GzEncoder::new(Vec::new(), compression));
        serde_json::to_writer(&mut line, record)?;
        line.write_all(b"\n")?;
        line.into_inner()?.finish()
    };
    pack().expect("records have only string keys, and writing to memory cannot fail").into()
}

/// The first frame of a recording.
pub fn header(setup: &Setup) -> Frame {
    frame(&stored::header_record(setup))
}

/// The frame of a minute or an hour. It is kept for weeks, so it is packed tightly.
pub fn coarse_frame(interval: Interval) -> Frame {
    frame_with(&stored::interval_record(interval), Compression::default())
}

/// The last frame of a recording.
pub fn end() -> Frame {
    frame(&stored::end_record())
}
