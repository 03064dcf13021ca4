//! Chooses among the frames of several recordings of one host, so that they make one with no time in it twice.

use std::io::{self, BufRead, Read, Seek};
use std::ops::Range;

use flate2::bufread::GzDecoder;
use jiff::Timestamp;

use super::clock::TOLERANCE;
use super::stored;
use crate::model::Nanos;
use crate::order::OrderBy;

/// One frame, and the time that it is of.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece<T> {
    pub start: Timestamp,
    pub length: Nanos,
    /// Its bytes, or where they are.
    pub frame: T,
}

impl<T> Piece<T> {
    pub fn end(&self) -> Timestamp {
        self.length.after(self.start)
    }

    fn middle(&self) -> Timestamp {
        self.length.times(0.5).after(self.start)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Piece<U> {
        Piece { start: self.start, length: self.length, frame: change(self.frame) }
    }

    /// Whether `next` begins where this ends.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        Nanos::between(self.end(), next.start) + Nanos::between(next.start, self.end()) <= TOLERANCE
    }
}

/// The frames of a file that the daemon wrote, up to its end or its first damage. A file of a later format has none.
pub fn index(mut file: impl BufRead + Seek) -> Vec<Piece<Range<u64>>> {
    let (mut pieces, mut text) = (Vec::<Piece<Range<u64>>>::new(), Vec::new());
    let mut next_member = |text: &mut Vec<u8>| -> io::Result<Range<u64>> {
        let start = file.stream_position()?;
        text.clear();
        GzDecoder::new(&mut file).read_to_end(text)?;
        Ok(start..file.stream_position()?)
    };
    if next_member(&mut text).is_err() || !stored::is_readable_header(&text) {
        return pieces;
    }
    while let Ok(frame) = next_member(&mut text)
        && let Ok(Some((start, length))) = stored::read_times(&text)
    {
        match pieces.last_mut() {
            // It only carries the queues that were held back until the last one.
            Some(last) if length == Nanos::ZERO => last.frame.end = frame.end,
            _ => pieces.push(Piece { start, length, frame }),
        }
    }
    pieces
}

/// Sorts pieces by time, and leaves out those whose time an earlier one has.
pub fn in_order<T>(mut pieces: Vec<Piece<T>>) -> Vec<Piece<T>> {
    pieces.order_by_key(|piece| piece.start);
    pieces.dedup_by(|piece, earlier| {
        Nanos::between(piece.start, earlier.end()) > TOLERANCE || piece.middle() < earlier.end()
    });
    pieces
}

/// Puts `fine` pieces in the place of each `coarse` one that they cover whole and that `is_worth_it`, and in the times
/// that have no coarse one. Both must be [`in_order`].
pub fn refine<T>(
    coarse: Vec<Piece<T>>,
    fine: Vec<Piece<T>>,
    is_worth_it: impl Fn(&Piece<T>) -> bool,
) -> Vec<Piece<T>> {
    let (mut chosen, mut fine) = (Vec::new(), fine.into_iter().peekable());
    for piece in coarse {
        chosen.extend(std::iter::from_fn(|| fine.next_if(|each| each.middle() < piece.start)));
        let within: Vec<_> =
            std::iter::from_fn(|| fine.next_if(|each| each.middle() < piece.end())).collect();
        let covered = within.iter().fold(Nanos::ZERO, |sum, each| sum + each.length);
        if !within.is_empty() && covered + TOLERANCE >= piece.length && is_worth_it(&piece) {
            chosen.extend(within);
        } else {
            chosen.push(piece);
        }
    }
    chosen.extend(fine);
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(starts: impl IntoIterator<Item = i64>, seconds: u64) -> Vec<Piece<u64>> {
        let piece = |start| Piece {
            start: Timestamp::from_second(start).unwrap(),
            length: Nanos::secs(seconds),
            frame: seconds,
        };
        starts.into_iter().map(piece).collect()
    }

    #[test]
    fn seconds_take_the_place_of_only_the_minutes_that_they_cover_whole() {
        let seconds = in_order([pieces(90..200, 1), pieces(150..190, 1)].concat());
        let chosen = refine(pieces([0, 60, 120], 60), seconds.clone(), |_| true);
        assert_eq!(chosen, [pieces([0, 60], 60), pieces(120..200, 1)].concat());
        let chosen = refine(pieces([0, 60, 120], 60), seconds, |_| false);
        assert_eq!(chosen, [pieces([0, 60, 120], 60), pieces(180..200, 1)].concat());
    }
}
