//! A recording on one steady time line, read with a window of time in mind.

use std::io::{BufRead, Seek};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::clock::{Placed, Seam, SteadyClock};
use super::window::{Outline, ROUNDING, Window};
use super::{ClockStep, Coverage, Gap, Reader, UnknownEvent, When};
use crate::model::{Device, Interval, Nanos, Selection, Setup};

const NO_INTERVAL: &str = "it holds no complete interval";

/// A part of a recording.
#[derive(Clone, Default)]
pub struct Cut {
    pub since: Option<When>,
    pub until: Option<When>,
    pub devices: Selection,
    /// The recording ends now, on this host. So if the clock stepped back, the earlier times give way,
    /// and the latest agree with the clock and the logs that the reader has.
    pub is_live: bool,
}

impl Cut {
    /// Whether the recording must be read twice, first for its times alone.
    pub fn needs_outline(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.is_live
    }
}

/// From a recording's first time to its last, as a replay gives them.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: Timestamp,
    pub end: Timestamp,
    /// See [`Cut::is_live`].
    rewind: Nanos,
}

impl Extent {
    /// Reads the recording for its times alone, which is quick. `is_live` is as in a [`Cut`].
    pub fn of(input: impl BufRead, is_live: bool) -> Result<Self> {
        let outline = outline(input)?;
        let (start, end) = outline.span().context(NO_INTERVAL)?;
        let rewind = if is_live { outline.steps_back() } else { Nanos::ZERO };
        Ok(Self { start: rewind.before(start), end: rewind.before(end), rewind })
    }
}

/// One interval of a recording, with every device in it. No interval starts before the one before it,
/// except after one of no length, which only carries queues.
pub struct Replayed {
    pub interval: Interval,
    /// Those outside the window are not shown, but they tell what is normal and how an incident ended.
    pub is_in_window: bool,
}

/// An interval as it was read, and where it belongs.
struct Recorded {
    interval: Interval,
    unknown_events: Vec<UnknownEvent>,
    placed: Placed,
}

impl Recorded {
    /// Moves its times to the steady time line. If the clock stepped back by `step` before the next
    /// interval began, what happened late in this one was dated by the new clock already.
    /// Then it moves them all back by `rewind`.
    fn make_steady(&mut self, step: Option<Nanos>, rewind: Nanos) {
        let Placed { start, shift, seam } = self.placed;
        self.interval.start = rewind.before(start);
        self.placed.start = self.interval.start;
        if let Seam::Gap(from) = seam {
            self.placed.seam = Seam::Gap(rewind.before(from));
        }
        let of_requests = self.interval.slowest.iter_mut().map(|request| &mut request.time);
        let of_requests =
            of_requests.chain(self.interval.activity.calls.slowest.iter_mut().map(|call| &mut call.time));
        let of_events = self.interval.events.iter_mut().map(|event| &mut event.time);
        let of_unknown_events = self.unknown_events.iter_mut().map(|event| &mut event.time);
        for time in of_requests.chain(of_events).chain(of_unknown_events) {
            *time = shift.after(*time);
            if let Some(step) = step
                && Nanos::between(*time, start) > step.times(0.5)
            {
                *time = step.after(*time);
            }
            *time = rewind.before(*time);
        }
    }
}

/// All the intervals of a recording, each placed inside or outside a [`Cut`].
pub struct Replay<'a> {
    reader: Reader<'a>,
    clock: SteadyClock,
    /// How far the times that are shown lie before the steady ones. Zero unless the cut is live.
    rewind: Nanos,
    /// What comes next. A step of the clock shows only in the interval after it.
    ahead: Result<Option<Recorded>>,
    window: Window,
    wanted: Selection,
    devices_in_header: Vec<Arc<Device>>,
    asked_since: Option<Timestamp>,
    /// From the first time that has gone by to the last.
    span: Option<(Timestamp, Timestamp)>,
    has_shown_any: bool,
    coverage: Coverage,
}

impl<'a> Replay<'a> {
    /// Reads the header. `input` is rewound only if the cut needs an outline.
    pub fn open(mut input: impl BufRead + Seek + 'a, cut: Cut) -> Result<(Setup, Self)> {
        let mut window = Window::ALL;
        let mut rewind = Nanos::ZERO;
        if cut.needs_outline() {
            let outline = outline(&mut input)?;
            if cut.is_live {
                rewind = outline.steps_back();
            }
            let steady = |when: Option<When>| when.map(|when| when.later_by(rewind));
            window = outline.window(steady(cut.since), steady(cut.until))?.earlier_by(rewind);
            input.rewind().context(
                "--since and --until need to read the recording twice, which a pipe does not allow",
            )?;
        }
        Self::start(input, window, rewind, cut.devices)
    }

    /// As [`Self::open`], for a window that was chosen with several recordings in mind.
    pub fn within(input: impl BufRead + 'a, extent: Option<Extent>, window: Window) -> Result<(Setup, Self)> {
        Self::start(input, window, extent.map_or(Nanos::ZERO, |extent| extent.rewind), Selection::default())
    }

    fn start(
        input: impl BufRead + 'a,
        window: Window,
        rewind: Nanos,
        wanted: Selection,
    ) -> Result<(Setup, Self)> {
        let (setup, reader) = Reader::open(input)?;
        let mut replay = Self {
            reader,
            clock: SteadyClock::default(),
            rewind,
            ahead: Ok(None),
            window,
            wanted,
            devices_in_header: setup.devices.clone(),
            asked_since: setup.asked_since,
            span: None,
            has_shown_any: false,
            coverage: Coverage::default(),
        };
        replay.ahead = replay.read();
        Ok((setup, replay))
    }

    fn read(&mut self) -> Result<Option<Recorded>> {
        let Some(interval) = self.reader.next_interval()? else { return Ok(None) };
        let placed = self.clock.place(interval.start, interval.length);
        let unknown_events = std::mem::take(&mut self.reader.unknown_fields.events);
        Ok(Some(Recorded { interval, unknown_events, placed }))
    }

    fn is_past_window(&self) -> bool {
        self.span.is_some_and(|(_, reached)| reached >= self.window.until)
    }

    /// `None` at the end. Damage is an error unless it lies past the window.
    pub fn next_interval(&mut self) -> Result<Option<Replayed>> {
        let mut recorded = match std::mem::replace(&mut self.ahead, Ok(None)) {
            Ok(Some(recorded)) => recorded,
            Ok(None) => return Ok(None),
            Err(error) if self.is_past_window() => {
                self.coverage.damage = Some(error.to_string());
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        self.ahead = self.read();
        let step = match self.ahead {
            Ok(Some(Recorded { placed: Placed { seam: Seam::StepBack(step), .. }, .. })) => Some(step),
            _ => None,
        };
        recorded.make_steady(step, self.rewind);
        let Recorded { interval, unknown_events, placed } = recorded;
        self.note_seam(placed);
        self.wanted.learn(&interval.activity);
        let is_in_window = self.window.touches(interval.start, interval.length);
        if interval.length > Nanos::ZERO {
            if let Some(start) =
                self.asked_since.take().filter(|&since| ROUNDING.after(since) < interval.start)
            {
                self.coverage.add_gap(Gap { start, end: interval.start });
            }
            if is_in_window && interval.is_coarse {
                self.coverage.add_coarse(interval.start, interval.length);
            }
            let first = self.span.map_or(interval.start, |(first, _)| first);
            self.span = Some((first, interval.end()));
            self.has_shown_any |= is_in_window;
        }
        if is_in_window {
            for event in unknown_events {
                self.coverage.add_unknown_event(event);
            }
        }
        Ok(Some(Replayed { interval, is_in_window }))
    }

    fn note_seam(&mut self, placed: Placed) {
        match placed.seam {
            Seam::Gap(start) if start < self.window.until && placed.start > self.window.since => {
                self.coverage.add_gap(Gap { start, end: placed.start });
            }
            Seam::StepBack(step) => {
                self.coverage.add_step(ClockStep { time: placed.start, back_seconds: step.seconds() });
            }
            Seam::Gap(_) | Seam::Smooth => {}
        }
    }

    /// The next interval in the window, with only the selected devices.
    pub fn next_shown(&mut self) -> Result<Option<Interval>> {
        while let Some(Replayed { mut interval, is_in_window }) = self.next_interval()? {
            if is_in_window {
                self.wanted.narrow(&mut interval);
                return Ok(Some(interval));
            }
        }
        Ok(None)
    }

    /// After the last interval, says what was missing or unknown. Fails if the cut has missed.
    pub fn finish(self) -> Result<Coverage> {
        let devices = self.devices_in_header.iter().chain(self.reader.devices());
        self.wanted.require(&devices.map(|device| &**device))?;
        let Some((first, last)) = self.span else { bail!(NO_INTERVAL) };
        if !self.has_shown_any {
            if first >= self.window.until {
                bail!("it begins at {first:.0}, after that window");
            }
            if let Some(Gap { start, end }) = self.coverage.gaps.first() {
                bail!("that window lies in its gap from {start:.0} to {end:.0}");
            }
            bail!("it runs from {first:.0} to {last:.0}, outside that window");
        }
        let is_past_window = self.is_past_window();
        let mut coverage = self.coverage;
        coverage.rewind = self.rewind;
        if self.reader.is_cut_short || coverage.damage.is_some() {
            coverage.cut_short = true;
            coverage.cut_at = Some(last);
            coverage.complete &= is_past_window;
        }
        coverage.unknown_names = self.reader.unknown_fields.names.into_iter().collect();
        coverage.has_more_unknown_names = self.reader.unknown_fields.has_more_names;
        Ok(coverage)
    }
}

/// Reads a recording for its times alone, as far as it can be read.
fn outline(input: impl BufRead) -> Result<Outline> {
    let (_, mut reader) = Reader::open(input)?;
    let mut outline = Outline::default();
    while let Some((start, length)) = reader.next_times() {
        outline.add(start, length);
    }
    Ok(outline)
}
