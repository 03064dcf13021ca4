//! The daemon's memory of the recent past.

use std::collections::VecDeque;
use std::io::{self, Write};

use super::encoder::Encoder;
use super::pieces::Piece;
use super::{Frame, header};
use crate::model::{Interval, Nanos, Setup, Tenants};
use crate::settings::RecorderConfig;

/// The share of its memory that a burst may take at once, and the share that it may have when it is full.
const BURST_SHARE: f64 = 0.2;
const FULL_SHARE: f64 = 0.8;
/// The tenants that an interval keeps, over all disks, while memory is short.
const FEW_TENANTS: usize = 48;

/// The newest intervals, packed, within limits of time and memory.
#[derive(Default)]
pub struct FlightRecorder {
    encoder: Encoder,
    /// Oldest first.
    frames: VecDeque<Piece<Frame>>,
    frame_bytes: u64,
    /// What the encoder holds back.
    held_bytes: u64,
    span: Nanos,
}

/// A whole recording, which shares its memory with the recorder.
pub struct Snapshot {
    frames: Vec<Frame>,
    span: Nanos,
}

fn bytes_of(frames: &[Frame]) -> u64 {
    frames.iter().map(|frame| frame.len() as u64).sum()
}

impl Snapshot {
    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        bytes_of(&self.frames)
    }

    /// How far back it reaches.
    pub fn span(&self) -> Nanos {
        self.span
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.frames.iter().try_for_each(|frame| out.write_all(frame))
    }
}

impl FlightRecorder {
    /// Adds the next interval, and forgets the oldest ones that `config` has no room for.
    pub fn push(&mut self, mut interval: Interval, config: &RecorderConfig) {
        if self.is_filling_too_fast(config) {
            Tenants::bound_interval_to(FEW_TENANTS, &mut interval.activity);
        }
        let (start, length) = (interval.start, interval.length);
        let frame = self.encoder.encode(interval);
        self.held_bytes = self.encoder.held_bytes();
        // However many queues there are, the frames get half.
        let room = config.max_memory.0 - self.held_bytes.min(config.max_memory.0 / 2);
        self.frame_bytes += frame.len() as u64;
        self.span = self.span + length;
        self.frames.push_back(Piece { start, length, frame });
        while let Some(Piece { length, frame, .. }) = self.frames.front() {
            let span_without = self.span - *length;
            if span_without < config.keep && self.frame_bytes <= room {
                break;
            }
            self.frame_bytes -= frame.len() as u64;
            self.span = span_without;
            self.frames.pop_front();
        }
    }

    /// Whether its memory would be full before it reaches as far back as it should.
    fn is_filling_too_fast(&self, config: &RecorderConfig) -> bool {
        let progress = self.span.share_of(config.keep).min(1.0);
        self.frame_bytes as f64
            > config.max_memory.0 as f64 * (BURST_SHARE + (FULL_SHARE - BURST_SHARE) * progress)
    }

    /// How far back it reaches.
    pub fn span(&self) -> Nanos {
        self.span
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.frame_bytes + self.held_bytes
    }

    /// All that it holds, oldest first.
    pub fn pieces(&self) -> Vec<Piece<Frame>> {
        let mut pieces: Vec<_> = self.frames.iter().cloned().collect();
        if let Some((last, queues)) = pieces.last_mut().zip(self.encoder.held_back()) {
            last.frame = [last.frame.clone(), queues].concat().into();
        }
        pieces
    }

    /// As much of the newest as fits in `max_bytes`.
    pub fn snapshot(&self, setup: &Setup, max_bytes: u64) -> Snapshot {
        let header = header(setup);
        let ending: Vec<Frame> = self.encoder.ending().collect();
        let mut bytes = header.len() as u64 + bytes_of(&ending);
        let mut newest_first = Vec::new();
        let mut span = Nanos::ZERO;
        for Piece { length, frame, .. } in self.frames.iter().rev() {
            bytes += frame.len() as u64;
            if bytes > max_bytes {
                break;
            }
            newest_first.push(frame.clone());
            span = span + *length;
        }
        let frames = [header].into_iter().chain(newest_first.into_iter().rev()).chain(ending).collect();
        Snapshot { frames, span }
    }
}
