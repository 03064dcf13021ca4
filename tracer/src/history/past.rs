//! Puts one recording together for a window of time, from the finest figures that there are of each part of it: the
//! flight recorder, saved recordings, minutes and hours.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::analysis::report::{DaemonVerdict, StoredIncident, Verdict};
use nvmelag_core::model::{Nanos, Setup};
use nvmelag_core::recording::pieces::{self, Piece};
use nvmelag_core::recording::{self, Coarsener, Frame, Reader, When, Window};
use serde::{Deserialize, Serialize};

use super::{HOURS, History, MINUTES};
use crate::files::Store;

/// A longer window is given by the minute throughout, and one longer than the next by the hour. That keeps any
/// report within seconds.
const SECONDS_UP_TO: Nanos = Nanos::secs(3 * 3600);
const MINUTES_UP_TO: Nanos = Nanos::secs(24 * 3600);
/// A report of several hosts judges their seconds anew, and needs some calm ones first.
const LEAD: Nanos = Nanos::secs(5 * 60);

/// The window that a user has asked the daemon for.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Question {
    pub since: Option<When>,
    pub until: Option<When>,
}

impl Question {
    /// Without a start, it has the length that the flight recorder keeps.
    pub fn window(self, keep: Nanos, now: Timestamp) -> Window {
        let end = self.until.map_or(now, |until| until.seen_from(now));
        let since = self.since.map_or(keep.before(end), |since| since.seen_from(now));
        Window { since, until: self.until.map_or(Timestamp::MAX, |until| until.following(since, now)) }
    }
}

/// What a running daemon has in memory.
#[derive(Default)]
pub struct Recent {
    pub setup: Setup,
    pub verdict: Option<DaemonVerdict>,
    /// Those of the flight recorder.
    pub pieces: Vec<Piece<Frame>>,
}

impl Recent {
    /// Whether the disk has nothing to add. Where the clock was set, only the recorder's own time line makes sense of
    /// a length of time.
    pub fn answers(&self, question: Question, keep: Nanos, now: Timestamp) -> bool {
        let is_steady = self.pieces.is_sorted_by(Piece::is_followed_by);
        let asked = question.window(keep, now).since;
        match question {
            Question { since: None, until: None } if !is_steady => true,
            Question { since: Some(When::Ago(length)), .. } if !is_steady && length <= keep => true,
            _ => self.pieces.iter().any(|piece| piece.start <= Nanos::secs(2).after(asked)),
        }
    }
}

#[derive(Clone)]
enum Bytes {
    InMemory(Frame),
    InFile(Arc<Path>, Range<u64>),
}

/// A recording that is ready to be written out.
pub struct Past {
    parts: Vec<Bytes>,
    /// By the wall clock, if it was put together from several runs.
    pub window: Option<Window>,
}

fn read(files: impl IntoIterator<Item = PathBuf>) -> Vec<Piece<Bytes>> {
    let of_file = |path: PathBuf| {
        let found = File::open(&path).map(|file| pieces::index(BufReader::new(file))).unwrap_or_default();
        let path: Arc<Path> = path.into();
        found.into_iter().map(move |piece| piece.map(|range| Bytes::InFile(path.clone(), range)))
    };
    files.into_iter().flat_map(of_file).collect()
}

impl History {
    /// The finest pieces that a window of its length gets.
    fn pieces(
        &self,
        window: Window,
        recent: Vec<Piece<Bytes>>,
        keep: Nanos,
        now: Timestamp,
    ) -> Vec<Piece<Bytes>> {
        let length = Nanos::between(window.since, window.until.min(now));
        let wanted = Window { since: LEAD.before(window.since), ..window };
        let may_touch = |(start, _): &(Timestamp, PathBuf)| wanted.touches(*start, Coarsener::HOUR);
        let is_inside =
            |start: Timestamp| start >= window.since && Coarsener::HOUR.after(start) <= window.until;
        let by_the_hour = |start| length > MINUTES_UP_TO && is_inside(start);

        let hours: Vec<_> = self.recordings(HOURS).into_iter().filter(may_touch).collect();
        let has_hour = |path: &Path| hours.iter().any(|(_, hour)| hour.file_name() == path.file_name());
        let minutes = self.recordings(MINUTES).into_iter().filter(may_touch);
        let minutes = minutes.filter(|(start, path)| !(by_the_hour(*start) && has_hour(path)));
        let minutes = pieces::in_order(read(minutes.map(|(_, path)| path)));
        let coarse =
            pieces::refine(pieces::in_order(read(hours.into_iter().map(|(_, path)| path))), minutes, |_| {
                true
            });

        let wants_seconds = length <= SECONDS_UP_TO;
        let saved = Store::in_state_dir(&self.state_dir).dated().into_iter();
        let in_memory = recent.first().map_or(Timestamp::MAX, |first| first.start);
        let is_of_use =
            |end: Timestamp| keep.before(end) < in_memory && wanted.touches(keep.before(end), keep);
        let saved = read(saved.filter(|(end, _)| wants_seconds && is_of_use(*end)).map(|(_, path)| path));
        let seconds = pieces::in_order([recent, saved].concat());
        let mut all = pieces::refine(coarse, seconds, |_| wants_seconds);
        all.retain(|piece| wanted.touches(piece.start, piece.length));
        all
    }

    /// How the host was last described, for when no daemon runs.
    fn last_setup(&self) -> Option<Setup> {
        let header =
            |(_, path): (_, PathBuf)| Some(Reader::open(BufReader::new(File::open(path).ok()?)).ok()?.0);
        [self.recordings(HOURS), self.recordings(MINUTES)].concat().into_iter().rev().find_map(header)
    }

    /// `keep` is the flight recorder's. `None` if the disk has nothing to add to what is `recent`.
    pub fn past(&self, question: Question, recent: &Recent, keep: Nanos, now: Timestamp) -> Option<Past> {
        let window = question.window(keep, now);
        // What was recorded before the clock was last set may overlap what came after.
        let steady = recent.pieces.chunk_by(Piece::is_followed_by).next_back().unwrap_or_default();
        let in_memory = steady.iter().map(|piece| piece.clone().map(Bytes::InMemory)).collect();
        let pieces = self.pieces(window, in_memory, keep, now);
        let until = pieces
            .last()
            .filter(|_| pieces.iter().any(|piece| matches!(piece.frame, Bytes::InFile(..))))?
            .end();

        let mut setup = if recent.pieces.is_empty() { self.last_setup()? } else { recent.setup.clone() };
        if recent.pieces.is_empty() && until < window.until {
            setup.notes.push(format!("no daemon is running, and its history ends at {until:.0}"));
        }
        let running = recent.verdict.clone().map(|known| StoredIncident::all_of(known.verdict));
        let (mut incidents, problems) = self.incidents(window.since, running.unwrap_or_default());
        incidents.retain(|each| each.incident.start < window.until);
        setup.notes.extend(problems);
        let (incidents, findings): (_, Vec<_>) =
            incidents.into_iter().map(|each| (each.incident, each.findings)).unzip();
        let mut verdict = Verdict { incidents, findings: findings.concat(), ..Verdict::default() };
        verdict.sort_by_severity();
        // A saved recording from before the history began is judged anew.
        let since = self.since().into_iter().chain(recent.verdict.as_ref().map(|known| known.since)).min();
        let verdict = since.map(|since| DaemonVerdict { since, until, is_clock_stepped: false, verdict });
        let setup = Setup { is_joined: true, asked_since: question.since.map(|_| window.since), ..setup };
        Some(Past::of(setup, verdict.as_ref(), pieces.into_iter().map(|piece| piece.frame), Some(window)))
    }
}

impl Past {
    fn of(
        setup: Setup,
        verdict: Option<&DaemonVerdict>,
        frames: impl Iterator<Item = Bytes>,
        window: Option<Window>,
    ) -> Self {
        let header = recording::header(&Setup {
            verdict: verdict.and_then(|known| serde_json::to_value(known).ok()),
            ..setup
        });
        let parts =
            [Bytes::InMemory(header)].into_iter().chain(frames).chain([Bytes::InMemory(recording::end())]);
        Self { parts: parts.collect(), window }
    }

    /// The flight recorder alone. If it does not reach back to `asked_since`, its reports say so.
    pub fn of_recent(recent: &Recent, asked_since: Option<Timestamp>, note: Option<String>) -> Self {
        let mut setup = Setup { asked_since, ..recent.setup.clone() };
        setup.notes.extend(note);
        let frames = recent.pieces.iter().map(|piece| Bytes::InMemory(piece.frame.clone()));
        Self::of(setup, recent.verdict.as_ref(), frames, None)
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        let length = |part: &Bytes| match part {
            Bytes::InMemory(frame) => frame.len() as u64,
            Bytes::InFile(_, range) => range.end - range.start,
        };
        self.parts.iter().map(length).sum()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.parts.iter().try_for_each(|part| match part {
            Bytes::InMemory(frame) => out.write_all(frame),
            Bytes::InFile(path, range) => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(range.start))?;
                io::copy(&mut file.take(range.end - range.start), out).map(drop)
            }
        })
    }
}
