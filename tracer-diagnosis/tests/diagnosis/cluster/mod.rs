//! The same synthetic faults through all three sources: each host alone, their recordings together, and
//! Prometheus. The labels are model-made.

mod cases;
mod clock_readings;
mod prometheus;
mod properties;
mod recordings;
mod scene;

use std::collections::BTreeSet;

use nvmelag_core::model::{Cause, Confidence, Selection};
use nvmelag_core::recording::Window;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::recordings::{RecordedHost, Recordings};
use nvmelag_diagnosis::topology::Host;
use strum::{Display, EnumIter, IntoEnumIterator};

use self::cases::{Blamed, Case, Kind};
use self::prometheus::Scraped;
use self::scene::Scene;
use crate::options::Options;
use crate::score::Ratio;

/// Of the faults, each source has to name the cause and the culprit of this share.
const LEAST_RIGHT: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
enum Source {
    Recordings,
    Fleet,
}

/// An incident, with its hosts by name.
#[derive(Clone, Debug, PartialEq)]
struct Verdict {
    cause: Cause,
    confidence: Confidence,
    culprit: Option<Blamed>,
    /// Each affected path, with its host.
    paths: BTreeSet<(String, String)>,
}

fn verdicts(hosts: &[Host], incidents: &[Incident]) -> Vec<Verdict> {
    let verdict = |incident: &Incident| {
        let paths = incident.affected.iter().filter(|each| each.is_path());
        let culprit = incident.culprit.clone();
        Verdict {
            cause: incident.cause(),
            confidence: incident.confidence(),
            culprit: culprit
                .map(|each| (each.kind, each.name, each.host.map(|host| hosts[host.0].name.clone()))),
            paths: paths.map(|each| (hosts[each.host.0].name.clone(), each.device.name.clone())).collect(),
        }
    };
    incidents.iter().map(verdict).collect()
}

/// What each source has of one host.
struct Observed {
    alone: Vec<Verdict>,
    recorded: RecordedHost,
    scraped: Scraped,
}

fn observe(scene: &Scene) -> Vec<Observed> {
    let hosts = scene.hosts.iter().map(|host| {
        let (analysis, recorded) = scene.record(host, scene.hosts.len());
        let alone = verdicts(&[Host::named(host.name)], &analysis.incidents());
        Observed { alone, recorded, scraped: Scraped::of(scene, host) }
    });
    hosts.collect()
}

impl Source {
    fn diagnose<'a>(self, hosts: impl IntoIterator<Item = &'a Observed>) -> Vec<Verdict> {
        let hosts = hosts.into_iter();
        match self {
            Self::Recordings => {
                let recordings = Recordings::new(hosts.map(|host| host.recorded.clone()).collect());
                let (topology, incidents) = recordings.diagnose(Window::ALL, &Selection::default());
                verdicts(&topology.hosts, &incidents)
            }
            Self::Fleet => {
                let cluster = prometheus::cluster(hosts.map(|host| &host.scraped));
                verdicts(&cluster.topology.hosts, &cluster.incidents())
            }
        }
    }
}

/// Whether `told` is `cause`, or says less without being false.
fn is_consistent(told: Cause, cause: Cause) -> bool {
    let is_wire = matches!(cause, Cause::Fabric | Cause::FabricLoss | Cause::PfcStorm);
    told == cause
        || told == Cause::Fabric && is_wire
        || told == Cause::FabricOrTarget && (is_wire || cause == Cause::Target)
}

#[derive(Clone, Copy, Default)]
struct Score {
    /// The first incident has the labelled cause. A healthy cluster has no incident.
    cause: Ratio,
    culprit: Ratio,
    /// The fault was told as one incident.
    once: Ratio,
    /// Incidents that are likely or proven, and contradict the label.
    wrong: u32,
}

impl Score {
    /// Whether all of it was right.
    fn add(&mut self, case: &Case, told: &[Verdict]) -> bool {
        let is_wrong = |each: &&Verdict| {
            case.cause.is_none_or(|cause| {
                each.confidence > Confidence::Possible && !is_consistent(each.cause, cause)
            })
        };
        self.wrong += told.iter().filter(is_wrong).count() as u32;
        let checks = [
            (&mut self.cause, told.first().map(|first| first.cause) == case.cause),
            (&mut self.culprit, told.first().and_then(|first| first.culprit.clone()) == case.culprit),
            (&mut self.once, told.len() <= 1),
        ];
        checks.into_iter().fold(true, |all, (ratio, is_right)| {
            *ratio = Ratio { part: ratio.part + u32::from(is_right), whole: ratio.whole + 1 };
            all && is_right
        })
    }

    fn print(self, kind: &str, source: Source) {
        println!(
            "{kind:<24}{source:<12}{:>18}{:>18}{:>18}{:>7}",
            self.cause, self.culprit, self.once, self.wrong
        );
    }
}

pub fn assert_reaches_the_bars(options: &Options) {
    println!(
        "\n{:<24}{:<12}{:>18}{:>18}{:>18}{:>7}",
        "kind", "source", "cause", "culprit", "told once", "wrong"
    );
    let mut totals = [Score::default(); 2];
    for kind in Kind::iter().filter(|kind| options.wants(&kind.to_string())) {
        let mut scores = [Score::default(); 2];
        for seed in (options.first_seed..).take(options.cases as usize) {
            let case = Case::new(kind, seed, 8);
            let hosts = observe(&case.scene);
            for source in Source::iter() {
                let told = source.diagnose(&hosts);
                totals[source as usize].add(&case, &told);
                if !scores[source as usize].add(&case, &told) && options.lists_misses {
                    let told: Vec<_> = told
                        .iter()
                        .map(|each| (each.cause, each.confidence, &each.culprit, each.paths.len()))
                        .collect();
                    println!(
                        "{kind} {seed} from {source}: EXPECTED {:?} {:?} GOT {told:?}",
                        case.cause, case.culprit
                    );
                }
            }
        }
        Source::iter().for_each(|source| scores[source as usize].print(&kind.to_string(), source));
    }
    Source::iter().for_each(|source| totals[source as usize].print("all", source));
    for total in totals {
        assert_eq!(total.wrong, 0, "a verdict was sure and wrong");
        assert!(
            [total.cause, total.culprit, total.once].iter().all(|ratio| ratio.share() >= Some(LEAST_RIGHT))
        );
    }
}

#[test]
fn one_case_of_each_kind_reaches_the_bars() {
    assert_reaches_the_bars(&Options::fixed(1));
}
