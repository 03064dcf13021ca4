//! Finds the other end of a path.
//!
//! The keys are the subsystem's NQN, the host NQN, the controller id and the addresses, within time. None
//! is enough alone: a target gives an id out again, hosts are cloned with their NQN, and two targets may
//! export one subsystem. So a key that either end lacks rules nothing out, and the counts must agree too.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Device, Nsid};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::hosts::Recordings;
use super::track::{EpochSpan, Track};
use super::traffic::{ControllerTraffic, PathTraffic, Traffic, definite, may_serve};
use crate::finding::{JoinedBy, Unjoined};
use crate::params::recordings::{
    CELLS, CLEAR_FALL, CONTEXT, COUNT_CELL, COUNT_TIE, FALL_AT_TARGET, KEYED_RATIO, STRAY_COMMANDS,
    UNKEYED_RATIO,
};

/// A target's end of a path.
pub struct ControllerMatch<'a> {
    pub host: usize,
    /// More than one after a reconnect, or where the path's own cannot be picked out.
    pub controllers: Vec<&'a ControllerTraffic>,
    /// The initiator's figures for the commands of `tracks`: the path's, or all its controller's.
    pub near: Vec<&'a Track<Traffic>>,
    /// The namespace's own figures where the target has those, and otherwise the controller's.
    pub tracks: Vec<&'a Track<Traffic>>,
    /// The share of the target's commands that were the initiator's.
    pub own_share: f64,
    /// How many times as many commands as it served the initiator sent, or the reverse.
    ratio: f64,
    misfit: f64,
    /// The commands that the path did not send in its trouble are missing at the target too.
    pub has_fallen_too: bool,
}

impl ControllerMatch<'_> {
    /// Whether both ends have the target's address, so that it is not another target with the same NQN.
    fn is_addressed(&self, near: &NearEnd) -> bool {
        let is_known =
            |served: &&ControllerTraffic| definite(served.initiator.address.map(|own| own.ip())).is_some();
        near.has_keys() && self.controllers.iter().all(is_known)
    }

    /// Trouble lowers a path's rate, and the commands that it did not send must be missing at its target too.
    fn fell_too(&self, trouble: EpochSpan, context: EpochSpan) -> bool {
        let calm_seconds = context.length() - trouble.length();
        if calm_seconds < COUNT_CELL {
            return true;
        }
        let [(sent, missing), (_, unserved)] = [&self.near, &self.tracks].map(|tracks| {
            let [during, all] = [trouble, context].map(|span| counts(tracks, span, 1)[0]);
            let expected = (all - during) / calm_seconds * trouble.length();
            (expected, expected - during)
        });
        missing < CLEAR_FALL * sent + STRAY_COMMANDS || unserved >= FALL_AT_TARGET * missing
    }
}

/// The commands in each of so many equal parts of `span`.
fn counts(tracks: &[&Track<Traffic>], span: EpochSpan, parts: usize) -> Vec<f64> {
    let mut cells = vec![0.0; parts];
    for track in tracks {
        track.spread(span, &mut cells, |traffic| traffic.all().count);
    }
    cells
}

/// The likeliest far end, and any that fit as well.
pub struct Pairing<'a> {
    pub ends: Vec<ControllerMatch<'a>>,
    pub joined_by: JoinedBy,
}

/// One path, by all that its host recorded.
pub struct NearEnd<'a> {
    pub host: usize,
    pub device: &'a Device,
    /// One for each controller id that it has had.
    pub lives: Vec<&'a PathTraffic>,
}

impl<'a> NearEnd<'a> {
    pub fn of(hosts: &'a Recordings, host: usize, device: &'a Device) -> Self {
        let paths = hosts.runs[host].traffic.paths.values();
        let lives = paths.filter(|path| path.device.name == device.name && path.device.nqn == device.nqn);
        Self { host, device, lives: lives.collect() }
    }

    pub fn tracks(&self) -> Vec<&'a Track<Traffic>> {
        self.lives.iter().map(|path| &path.traffic).collect()
    }

    /// The paths of this host to the same subsystem.
    fn siblings(&self, hosts: &'a Recordings) -> impl Iterator<Item = &'a PathTraffic> {
        hosts.runs[self.host].traffic.paths.values().filter(|path| path.device.nqn == self.device.nqn)
    }

    fn against(
        &self,
        hosts: &'a Recordings,
        host: usize,
        controllers: Vec<&'a ControllerTraffic>,
        span: EpochSpan,
    ) -> ControllerMatch<'a> {
        let nsid = self.device.nsid.map(Nsid);
        let of_namespace = controllers.iter().filter_map(|served| served.namespaces.get(&nsid?));
        let mut tracks: Vec<_> = of_namespace.collect();
        let mut near = self.tracks();
        if tracks.is_empty() {
            tracks = controllers.iter().map(|served| &served.traffic).collect();
            let same = self.siblings(hosts).filter(|path| path.device.controller == self.device.controller);
            near = same.map(|path| &path.traffic).collect();
        }
        let cells = ((span.length() / COUNT_CELL) as usize).clamp(1, CELLS);
        let [sent, served] = [&near, &tracks].map(|tracks| counts(tracks, span, cells));
        let apart: f64 = sent.iter().zip(&served).map(|(sent, served)| (sent - served).abs()).sum();
        let [sent, served] = [sent, served].map(|cells| cells.iter().sum::<f64>() + STRAY_COMMANDS);
        let (own_share, ratio) = (sent / served, (sent / served).max(served / sent));
        ControllerMatch {
            host,
            controllers,
            near,
            tracks,
            own_share,
            ratio,
            misfit: apart / (sent + served),
            has_fallen_too: true,
        }
    }

    /// The controllers of `host` that no key rules out. `None` if it has none at any time.
    fn candidates(
        &self,
        hosts: &'a Recordings,
        host: usize,
        context: EpochSpan,
    ) -> Option<Vec<&'a ControllerTraffic>> {
        let slack = hosts.slack(self.host, host);
        let all = hosts.runs[host].traffic.served.values();
        let all: Vec<_> =
            all.filter(|served| self.lives.iter().any(|path| may_serve(served, path))).collect();
        let is_current = |served: &&ControllerTraffic| {
            let lives = self.lives.iter().filter(|path| may_serve(served, path));
            let lives: Vec<EpochSpan> = lives.map(|path| path.life.within(context)).collect();
            // One that fell silent long ago is still this path's, if no other has taken its place.
            lives.iter().any(|life| served.life.padded(slack).overlap(*life) > 0.0)
        };
        let current: Vec<_> = all.iter().copied().filter(is_current).collect();
        (!all.is_empty()).then_some(if current.is_empty() { all } else { current })
    }

    /// The far ends on `host` whose counts fit.
    fn fitting(
        &self,
        hosts: &'a Recordings,
        host: usize,
        all: Vec<&'a ControllerTraffic>,
        span: EpochSpan,
    ) -> Vec<ControllerMatch<'a>> {
        if !self.has_keys() {
            let mut by_id: BTreeMap<u16, Vec<&ControllerTraffic>> = BTreeMap::new();
            for &served in &all {
                by_id.entry(served.cntlid).or_default().push(served);
            }
            let each = by_id.into_values().map(|controllers| self.against(hosts, host, controllers, span));
            let fitting: Vec<_> = each.filter(|end| end.ratio <= UNKEYED_RATIO).collect();
            if !fitting.is_empty() {
                return fitting;
            }
        }
        let end = self.against(hosts, host, all, span);
        // A controller's figures include the namespaces that the initiator did not trace.
        let has_others = !self.has_keys()
            || end.controllers.iter().all(|each| each.namespaces.is_empty() || each.spdk.is_some());
        let fits = end.ratio <= KEYED_RATIO || has_others && end.own_share < 1.0;
        Vec::from_iter(fits.then_some(end))
    }

    fn has_keys(&self) -> bool {
        self.lives.iter().any(|path| path.device.cntlid.is_some())
    }

    /// Its far end at the time of `span`.
    pub fn pair(&self, hosts: &'a Recordings, span: EpochSpan) -> Result<Pairing<'a>, Unjoined> {
        let context = span.padded(CONTEXT).within(hosts.runs[self.host].traffic.extent());
        let mut failure = Unjoined::NoTarget;
        let mut ends = Vec::new();
        let mut targets = BTreeSet::new();
        let mut controllers = BTreeSet::new();
        for host in (0..hosts.runs.len()).filter(|&host| host != self.host) {
            let Some(candidates) = self.candidates(hosts, host, context) else { continue };
            let traffic = &hosts.runs[host].traffic;
            let Some(recorded) = traffic.recorded(span).and(traffic.recorded(context)) else {
                failure = failure.max(Unjoined::NotRecorded(host));
                continue;
            };
            failure = Unjoined::OtherCommands(host);
            targets.insert(hosts.machines[host].first);
            controllers.extend(candidates.iter().map(|served| served.cntlid));
            let trouble = span.padded(hosts.slack(self.host, host)).within(recorded);
            let fitting = self.fitting(hosts, host, candidates, recorded).into_iter();
            let fitting =
                fitting.map(|end| ControllerMatch { has_fallen_too: end.fell_too(trouble, recorded), ..end });
            ends.extend(fitting.filter(|end| end.is_addressed(self) || end.has_fallen_too));
        }
        // Of two recordings of one target, the one that has more of the time.
        let recorded = |end: &ControllerMatch| {
            hosts.runs[end.host].traffic.recorded(span).map_or(0.0, EpochSpan::length)
        };
        let most = ends.iter().map(recorded).fold(0.0, f64::max);
        if targets.len() == 1 {
            ends.retain(|end| recorded(end) >= most);
        }
        ends.order_by(|a, b| a.misfit.total_cmp(&b.misfit));
        let best = ends.first().ok_or(failure)?;
        let own = self.siblings(hosts).map(|path| &path.device.controller).into_set();
        let joined_by = match targets.len() {
            1 if self.has_keys() => JoinedBy::Keys,
            1 if controllers.len() <= own.len() && best.ratio <= UNKEYED_RATIO => JoinedBy::Nqn,
            _ => JoinedBy::Counts,
        };
        let limit = best.misfit + COUNT_TIE;
        ends.retain(|end| end.misfit <= limit);
        Ok(Pairing { ends, joined_by })
    }
}
