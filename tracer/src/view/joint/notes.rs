//! What a reader should know about the recordings, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use super::Reading;
use crate::view::incident::{Wording, names, unjoined};
use nvmelag_core::recording::Window;
use nvmelag_core::text::{self, counted};
use nvmelag_diagnosis::finding::{JoinedBy, Unjoined};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::recordings::{JoinedPath, RecordingWarning, Recordings};

/// So many warnings of one kind get a sentence each. Dozens of hosts would otherwise repeat one.
const ALIKE: usize = 4;

/// What was asked for and is missing.
pub fn losses(readings: &[Reading]) -> Vec<String> {
    let loss = |reading: &Reading| {
        let damage = reading.damage.as_ref();
        reading
            .failure()
            .or(damage.map(|why| format!("Only the first part of {} was used: {why}.", reading.source)))
    };
    readings.iter().filter_map(loss).collect()
}

/// A sentence, and whether it keeps the report from being an all-clear.
fn warning(hosts: &Recordings, readings: &[Reading], warning: &RecordingWarning) -> (String, bool) {
    let label = |host: &usize| hosts.label(*host);
    let source = |host: &usize| {
        let reading = readings.iter().find(|reading| reading.host == Some(*host));
        reading.map_or("", |reading| &reading.source)
    };
    let labels = |all: &[usize]| names::list(all.iter().map(|host| label(host).to_owned()).collect());
    let note = match warning {
        RecordingWarning::SameHost { first, second, overlap } => format!(
            "{} and {} are of the same host, {}, {}.",
            source(first),
            source(second),
            label(first),
            if *overlap {
                "and what both hold counts once"
            } else {
                "at different times that do not overlap"
            }
        ),
        RecordingWarning::SameName { first, second } => format!(
            "{} and {} have the same host name, but seem to be of two hosts. The second is called {} here.",
            source(first),
            source(second),
            label(second)
        ),
        RecordingWarning::NoOverlap { first, second } => format!(
            "The recordings of {} ({}) and {} ({}) do not overlap in time, so neither says anything about the other. \
             If they were made together, a clock is wrong.",
            label(first),
            source(first),
            label(second),
            source(second)
        ),
        RecordingWarning::PartlyRecorded { initiator, target, shared } => format!(
            "The recording of {} overlaps only {} of that of its initiator {}.",
            label(target),
            text::length(*shared),
            label(initiator)
        ),
        RecordingWarning::ClockMoved { host } => {
            let ahead = hosts.clock(*host).ahead;
            format!(
                "The clock of {} is about {:.1} s {}, by the traffic that both ends counted. Joint times allow for that.",
                label(host),
                ahead.abs(),
                if ahead > 0.0 { "ahead" } else { "behind" },
            )
        }
        RecordingWarning::ClocksUnknown { first, second, allowed } => format!(
            "Nothing shows how far apart the clocks of {} and {} are. Up to {allowed} is allowed for.",
            label(first),
            label(second)
        ),
        RecordingWarning::ClonedHostNqn { hostnqn, hosts } => format!(
            "{} have the same host NQN, {hostnqn}, as clones do. Their paths are told apart by controller id and address.",
            labels(hosts)
        ),
        RecordingWarning::SharedNqn { nqn, hosts } => {
            format!(
                "{} export the same NQN, {nqn}. Paths to it are told apart by address and counts.",
                labels(hosts)
            )
        }
    };
    (note, matches!(warning, RecordingWarning::NoOverlap { .. } | RecordingWarning::PartlyRecorded { .. }))
}

/// The paths that found no other end, or only a doubtful one, by the reason.
fn about_paths(wording: Wording, paths: &[JoinedPath]) -> Vec<String> {
    let mut unsure: BTreeMap<Option<Unjoined>, Vec<String>> = BTreeMap::new();
    for path in paths {
        // The warnings say so if the recordings do not overlap.
        let why = path.unjoined.filter(|why| !matches!(why, Unjoined::NotRecorded(_)));
        if why.is_some() || path.joined_by == Some(JoinedBy::Counts) {
            unsure.entry(why).or_default().push(format!("{} of {}", path.device, path.host));
        }
    }
    let sentence = |(why, paths): (Option<Unjoined>, Vec<String>)| match why {
        Some(why) => format!("Only one end is known of {}: {}.", names::list(paths), unjoined(wording, why)),
        None => format!(
            "The join of {} is ambiguous: the recorded keys fit several controllers, and the counts chose among them.",
            names::list(paths)
        ),
    };
    unsure.into_iter().map(sentence).collect()
}

/// What the verdict does not cover, and then what is only worth knowing.
pub fn of(
    hosts: &Recordings,
    wording: Wording,
    readings: &[Reading],
    incidents: &[Incident],
    paths: &[JoinedPath],
    window: Window,
) -> (Vec<String>, Vec<String>) {
    let (mut caveats, mut notes) = (Vec::new(), Vec::new());
    let warnings = hosts.warnings(window);
    let mut kinds = Vec::new();
    for kind in warnings.iter().map(std::mem::discriminant) {
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    for kind in kinds {
        let alike: Vec<&RecordingWarning> =
            warnings.iter().filter(|each| std::mem::discriminant(*each) == kind).collect();
        for (index, each) in alike.iter().enumerate().take(ALIKE) {
            let (mut note, is_caveat) = warning(hosts, readings, each);
            if index + 1 == ALIKE && alike.len() > ALIKE {
                note = format!(
                    "{note} The like holds in {}.",
                    counted((alike.len() - ALIKE) as u64, "more case")
                );
            }
            if is_caveat { &mut caveats } else { &mut notes }.push(note);
        }
    }
    notes.extend(about_paths(wording, paths));
    let mut told = BTreeSet::from([Unjoined::NoTarget]);
    for (incident, number) in incidents.iter().zip(1..) {
        let is_open = incident.location().is_beyond_the_driver() && incident.measurement().is_none();
        let why = incident
            .affected
            .iter()
            .filter(|_| is_open)
            .find_map(|each| each.far_end.as_ref()?.as_ref().err().copied());
        if let Some(why) = why.filter(|&why| told.insert(why)) {
            notes.push(format!(
                "Incident #{number} was judged from one end only: {}.",
                unjoined(wording, why)
            ));
        }
    }
    (caveats, notes)
}
