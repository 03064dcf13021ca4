//! Divides the time that a path lost between the wire and the target.
//!
//! The initiator's device stage holds the target's service time, so what one gained and the other did not
//! was lost outside the target. Each end is set against its own calm seconds, and durations are compared,
//! never timestamps, so the clocks need agree only roughly.

use nvmelag_core::model::{Confidence, Merge, Nanos, Spdk};

use super::pairing::ControllerMatch;
use super::track::{EpochSpan, Track, median};
use super::traffic::{CommandTimes, Traffic};
use crate::finding::{Caveat, Change, Measure, Side, SpdkLimit, Split, Unjoined};
use crate::params::recordings::{
    BETWEEN_LOOKS, CALM_SAMPLES, COVERED, HELD_SHARE, INLINE_BYTES, LEAST_CALM, NOISE, SATURATED_BUSY,
    SATURATED_RISE, SATURATED_STEEPNESS, STUCK, TELLING_SHARE, VISIBLE_IN_MEAN,
};

/// What the target's own disks say about a rise of its service time.
#[derive(Clone, Copy, PartialEq)]
pub enum BackingDisks {
    Slow,
    /// The namespace is a traced disk, with no layer above it, and that stayed quick.
    Quick,
    Unknown,
}

/// The trouble of one path.
pub struct TroubledTime<'a> {
    pub span: EpochSpan,
    pub is_stall: bool,
    /// The path's own figures, without those of its controller's other namespaces.
    pub tracks: Vec<&'a Track<Traffic>>,
    /// The times at which either end had an incident, which are not calm.
    pub disturbed: Vec<EpochSpan>,
}

type Class = fn(&Traffic) -> CommandTimes;
const ALL: Class = Traffic::all;
const WRITES: Class = |traffic| traffic.writes;
const OTHERS: Class = |traffic| traffic.others;

/// Some commands of one end during the trouble.
#[derive(Clone, Copy, Default)]
struct ExcessTime {
    load: CommandTimes,
    /// What they would have taken in calm times, in seconds. Zero if there were none.
    normal: f64,
    /// The same two figures for the slowest command of each sample.
    tail: f64,
    normal_tail: f64,
    samples: f64,
    lacks_normal: bool,
}

impl ExcessTime {
    fn lost(self) -> f64 {
        self.load.seconds - self.normal
    }

    fn lost_in_tail(self) -> f64 {
        self.tail - self.normal_tail
    }
}

impl TroubledTime<'_> {
    /// The calm samples that are nearest to the trouble, of all of a path's or a controller's lives.
    pub fn calm<'t>(&self, track: &'t Track<Traffic>) -> Vec<&'t Traffic> {
        let samples = track.samples();
        let (before, after) =
            samples.split_at(samples.partition_point(|(span, _)| span.start < self.span.start));
        let is_calm =
            |(span, _): &&(EpochSpan, Traffic)| self.disturbed.iter().all(|each| !each.holds(span.middle()));
        let before = before.iter().rev().filter(is_calm).take(CALM_SAMPLES);
        before.chain(after.iter().filter(is_calm).take(CALM_SAMPLES)).map(|(_, traffic)| traffic).collect()
    }

    fn excess(&self, tracks: &[&Track<Traffic>], span: EpochSpan, class: Class) -> ExcessTime {
        let calm_of = |track| -> Vec<CommandTimes> {
            self.calm(track).into_iter().map(class).filter(|load| load.count > 0.0).collect()
        };
        let mut excess = ExcessTime::default();
        for &track in tracks {
            let mut calm = calm_of(track);
            // A controller that was made during the trouble has its forerunner's past.
            if calm.len() < LEAST_CALM {
                calm = tracks.iter().flat_map(|&track| calm_of(track)).collect();
            }
            let normal = median(calm.iter().filter_map(|load| load.mean())).unwrap_or(0.0);
            let normal_tail = median(calm.iter().map(|load| load.longest)).unwrap_or(0.0);
            for load in track.during(span).iter().map(|(_, traffic)| class(traffic)) {
                excess.load.merge_from(&load);
                if load.count > 0.0 {
                    excess.normal += normal * load.count;
                    excess.tail += load.longest;
                    excess.normal_tail += normal_tail;
                    excess.samples += 1.0;
                    excess.lacks_normal |= calm.len() < LEAST_CALM;
                }
            }
        }
        excess
    }
}

/// A figure of each end, in seconds, with its normal.
struct EndTimes {
    measure: Measure,
    device: Change<f64>,
    service: Change<f64>,
}

impl EndTimes {
    /// With no calm second at one end, whole times are compared instead of their rises.
    fn share(&self) -> f64 {
        let [device, service] = match self.device.normal.zip(self.service.normal) {
            Some((device, service)) => [self.device.value - device, self.service.value - service],
            None => [self.device.value, self.service.value],
        };
        (service / device.max(f64::EPSILON)).clamp(0.0, 1.0)
    }
}

/// The far end's seconds are padded, and so hold some calm commands more. Those add nothing to what it
/// lost, which is therefore spread over the near end's commands.
fn per_command(measure: Measure, near: [f64; 3], far: [f64; 3], has_normals: bool) -> EndTimes {
    let ([total, normal, count], [far_lost, far_normal, far_count]) = (near, far);
    let far_mean = far_normal / far_count.max(1.0);
    let (device, service) = (total / count, (far_mean + far_lost / count).clamp(0.0, total / count));
    EndTimes {
        measure,
        device: Change { value: device, normal: has_normals.then_some(normal / count) },
        service: Change { value: service, normal: has_normals.then_some(far_mean) },
    }
}

/// The two ends of one path over the same seconds.
pub struct EndComparison<'a> {
    pub trouble: &'a TroubledTime<'a>,
    pub end: &'a ControllerMatch<'a>,
    /// The part of the trouble that the target recorded.
    pub span: EpochSpan,
    /// How far apart the clocks may be.
    pub slack: f64,
    pub disks: BackingDisks,
}

impl EndComparison<'_> {
    fn knows_ops(&self) -> bool {
        self.end.controllers.iter().any(|served| !served.namespaces.is_empty())
    }

    fn has_only_means(&self) -> bool {
        self.end.controllers.iter().any(|served| served.has_only_means)
    }

    fn is_spdk(&self) -> bool {
        self.end.controllers.iter().any(|served| served.spdk.is_some())
    }

    fn spdk_limit(&self) -> Option<SpdkLimit> {
        let load = Spdk::merged(
            self.end.controllers.iter().flat_map(|served| &served.spdk).map(|track| track.sum(self.span)),
        );
        SpdkLimit::of(&load, self.far(ALL).load.count)
    }

    fn far(&self, class: Class) -> ExcessTime {
        self.trouble.excess(&self.end.tracks, self.span.padded(self.slack), class)
    }

    fn longest(&self) -> Result<EndTimes, Unjoined> {
        let near = self.trouble.excess(&self.trouble.tracks, self.span, ALL).load;
        let controllers: Vec<_> = self.end.controllers.iter().map(|served| &served.traffic).collect();
        let far = self.trouble.excess(&controllers, self.span.padded(self.slack), ALL).load;
        let device = near.longest.max(near.waiting);
        let stuck = if far.waiting >= STUCK && near.waiting > near.longest {
            far.waiting + BETWEEN_LOOKS
        } else {
            0.0
        };
        let is_blind = !self.end.controllers.iter().all(|served| served.knows_pending);
        let is_unexplained = far.longest.max(stuck) < (1.0 - NOISE) * device;
        if is_unexplained && self.spdk_limit() == Some(SpdkLimit::Stopped) {
            // A stopped SPDK is noticed only at the next call to it.
            let [device, service] = [device, device.min(far.waiting + 2.0 * BETWEEN_LOOKS)]
                .map(|value| Change { value, normal: None });
            return Ok(EndTimes { measure: Measure::Longest, device, service });
        }
        // The command may be hidden in a mean, unless all of them together took less.
        if is_unexplained && self.has_only_means() && far.seconds >= (1.0 - NOISE) * device {
            return Err(Unjoined::OnlyMeans(self.end.host));
        }
        if is_blind && near.waiting > near.longest && is_unexplained {
            return Err(Unjoined::PendingUnknown(self.end.host));
        }
        let service = far.longest.max(far.waiting);
        // What is shown is what was seen, unless the second between two looks decides.
        let service = if service < (1.0 - NOISE) * device { service.max(stuck) } else { service }.min(device);
        let [device, service] = [device, service].map(|value| Change { value, normal: None });
        Ok(EndTimes { measure: Measure::Longest, device, service })
    }

    fn typical(&self, class: Class) -> Result<EndTimes, Unjoined> {
        let near = self.trouble.excess(&self.end.near, self.span, class);
        let far = self.far(class);
        if near.load.count <= 0.0 {
            return self.longest();
        }
        let has_normals = !near.lacks_normal && !far.lacks_normal;
        if !has_normals {
            let [device, service] =
                [near, far].map(|end| Change { value: end.load.mean().unwrap_or(0.0), normal: None });
            return Ok(EndTimes { measure: Measure::Mean, device, service });
        }
        if near.lost() >= VISIBLE_IN_MEAN * near.normal {
            let lost = far.lost() * self.end.own_share.min(1.0);
            let near = [near.load.seconds, near.normal, near.load.count];
            return Ok(per_command(Measure::Mean, near, [lost, far.normal, far.load.count], has_normals));
        }
        let own = self.trouble.excess(&self.trouble.tracks, self.span, class);
        if own.lost_in_tail() <= VISIBLE_IN_MEAN * own.normal_tail {
            return Err(Unjoined::NotRecorded(self.end.host));
        }
        if self.has_only_means() {
            return Err(Unjoined::OnlyMeans(self.end.host));
        }
        let far = [far.lost_in_tail(), far.normal_tail, far.samples];
        Ok(per_command(Measure::Tail, [own.tail, own.normal_tail, own.samples], far, has_normals))
    }

    /// Whether the path's writes are too large to travel with their commands.
    fn has_fetches(&self) -> bool {
        let mut around = Traffic::default();
        for track in &self.trouble.tracks {
            around.merge_from(&track.sum(self.span));
            self.trouble.calm(track).into_iter().for_each(|traffic| around.merge_from(traffic));
        }
        // SPDK's time for a write begins once it has the data.
        !self.is_spdk() && around.bytes_written > INLINE_BYTES * around.writes.count
    }

    /// The commands that are compared, and whether fetching data is part of the target's time for them.
    fn class(&self) -> (Class, bool) {
        if !self.has_fetches() {
            return (ALL, false);
        }
        let [writes, others] = [WRITES, OTHERS].map(|class| {
            let excess = self.trouble.excess(&self.trouble.tracks, self.span, class);
            excess.lost().max(excess.load.waiting).max(0.0)
        });
        if self.knows_ops() {
            let are_telling = others >= TELLING_SHARE * (writes + others);
            if are_telling { (OTHERS, false) } else { (WRITES, true) }
        } else {
            (ALL, writes >= TELLING_SHARE * (writes + others))
        }
    }

    /// In a stall, whether the target held a command whose data it did not wait for. It does not count a
    /// write as unanswered until it has the data.
    fn is_stuck_without_fetching(&self, longest: f64) -> bool {
        let controllers = self.end.controllers.iter();
        let mut sums = controllers.map(|served| served.traffic.sum(self.span.padded(self.slack)));
        sums.any(|traffic| {
            traffic.all().waiting >= STUCK.max(HELD_SHARE * longest - BETWEEN_LOOKS)
                || self.knows_ops() && traffic.others.longest >= (1.0 - NOISE) * longest
        })
    }

    fn is_saturated(&self, figures: &EndTimes) -> bool {
        let rise = |change: Change<f64>| change.normal.map(|normal| change.value / normal.max(f64::EPSILON));
        let Some((device, service)) = rise(figures.device).zip(rise(figures.service)) else { return false };
        let is_busy = self.far(ALL).lost() >= SATURATED_BUSY * (self.span.length() - self.slack).max(1.0);
        figures.measure == Measure::Mean
            && service >= SATURATED_RISE.max(SATURATED_STEEPNESS * device)
            && is_busy
    }

    /// A delay of the wire falls on a large write twice: once outside the target's time, and once inside.
    fn of_fetched_writes(&self, share: f64) -> (Side, Confidence) {
        match self.disks {
            BackingDisks::Slow => (Side::Target, Confidence::Proven),
            BackingDisks::Quick => (Side::Wire, Confidence::Likely),
            BackingDisks::Unknown if share < 1.0 - NOISE => (Side::Wire, Confidence::Likely),
            BackingDisks::Unknown => (Side::Target, Confidence::Possible),
        }
    }

    pub fn split(&self) -> Result<Split, Unjoined> {
        let (class, mut is_fetching) = self.class();
        let figures = if self.trouble.is_stall { self.longest()? } else { self.typical(class)? };
        if figures.device.value <= 0.0 {
            return Err(Unjoined::NotRecorded(self.end.host));
        }
        if figures.measure == Measure::Longest {
            is_fetching = self.has_fetches() && !self.is_stuck_without_fetching(figures.service.value);
        }
        let measured = figures.share();
        let is_clear = measured <= NOISE || measured >= 1.0 - NOISE;
        let whole = |side| f64::from(u8::from(side == Side::Target));
        let (side, mut confidence, share, caveat) = if is_fetching && measured > NOISE {
            let (side, confidence) = self.of_fetched_writes(measured);
            (side, confidence, whole(side), (self.disks != BackingDisks::Slow).then_some(Caveat::Fetching))
        } else if let Some(limit) = self.spdk_limit() {
            let is_proven = limit == SpdkLimit::Stopped || measured >= 1.0 - NOISE;
            (
                Side::Target,
                if is_proven { Confidence::Proven } else { Confidence::Likely },
                1.0,
                Some(Caveat::Spdk(limit)),
            )
        } else if measured < 1.0 - NOISE && self.is_saturated(&figures) {
            (Side::Target, Confidence::Likely, 1.0, Some(Caveat::Saturated))
        } else {
            let side = if measured >= 0.5 { Side::Target } else { Side::Wire };
            (side, Confidence::Proven, if is_clear { whole(side) } else { measured }, None)
        };
        if figures.measure != Measure::Longest && figures.device.normal.is_none() {
            confidence = confidence.min(if is_clear { Confidence::Likely } else { Confidence::Possible });
        }
        // SPDK does not time its transport.
        if side == Side::Wire && self.is_spdk() || self.span.length() < COVERED * self.trouble.span.length() {
            confidence = confidence.min(Confidence::Likely);
        }
        let [device, service] = [figures.device, figures.service].map(|Change { value, normal }| Change {
            value: Nanos::SECOND.times(value),
            normal: normal.map(|normal| Nanos::SECOND.times(normal)),
        });
        let has_fetches = self.has_fetches();
        Ok(Split { side, confidence, share, measure: figures.measure, device, service, caveat, has_fetches })
    }
}
