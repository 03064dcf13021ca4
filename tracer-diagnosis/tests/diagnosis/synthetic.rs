//! Runs the synthetic cases through diagnosis.

use std::path::Path;

use nvmelag_core::model::Selection;
use nvmelag_core::recording::{self, Encoder};
use nvmelag_diagnosis::sources::host::Analysis;

use crate::auto::Auto;
use crate::case::Case;
use crate::kinds::{self, Kind};
use crate::label::{Culprit, Told};
use crate::options::Options;
use crate::score::{Ratio, Score};
use crate::table;

/// A window chooses only what is shown, so a long case saves time by adding few seconds to its figures.
const SHOWN_IN_FULL: u32 = 3600;
const SHOWN_EVERY: u32 = 60;

/// Also gives the seconds in which `auto` had the stage probes attached.
fn diagnose(case: &Case, mut auto: Option<Auto>) -> (Vec<Told>, u32) {
    let mut attached = 0;
    let mut analysis = Analysis::new(case.setup(), Selection::default());
    for (second, mut interval) in (0_u32..).zip(case.intervals()) {
        attached += auto.as_mut().map_or(0, |auto| auto.thin(&mut interval).into());
        let is_last = second + 1 == case.seconds;
        analysis.observe(
            &interval,
            case.seconds <= SHOWN_IN_FULL || second.is_multiple_of(SHOWN_EVERY) || is_last,
        );
        if let Some(auto) = &mut auto {
            auto.decide(&interval);
        }
    }
    let incidents = analysis.incidents();
    let told = incidents.iter().map(|incident| Told {
        cause: incident.cause(),
        confidence: incident.confidence(),
        causes: incident.causes.iter().map(|each| each.cause).collect(),
        start: incident.start,
        end: incident.end,
        devices: incident.affected.iter().map(|each| each.device.name.clone()).collect(),
        culprit: incident.culprit.as_ref().map(|each| Culprit { kind: each.kind, name: each.name.clone() }),
    });
    (told.collect(), attached)
}

#[expect(clippy::disallowed_methods, reason = "a case is written out to be looked at")]
fn write(case: &Case, folder: &Path) {
    let mut encoder = Encoder::default();
    let mut frames = vec![recording::header(&case.setup())];
    frames.extend(case.intervals().map(|interval| encoder.encode(interval)));
    frames.extend(encoder.ending());
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(format!("{}-{}.nvmelag", case.kind, case.seed)), frames.concat()).unwrap();
}

/// Gives the case's device-seconds.
fn run_case(kind: &Kind, seed: u64, options: &Options, score: &mut Score) -> f64 {
    let case = kind.case(seed);
    if let Some(folder) = &options.write_to {
        write(&case, folder);
    }
    let has_new_kernel = seed % 4 == 2;
    let (told, attached) = diagnose(&case, options.is_auto.then(|| Auto::new(has_new_kernel)));
    if options.is_auto && kind.name == kinds::HEALTHY_HOURS.name {
        score.attached_while_healthy.push(Ratio { part: attached, whole: case.seconds });
    }
    let device_seconds = f64::from(case.seconds) * case.host.paths().count() as f64;
    let flaws = score.add(kind.name, device_seconds, &case.faults, &told);
    if options.lists_misses && !flaws.is_empty() {
        let comparison = table::comparison(Case::start(), &case.faults, &told);
        println!("{}: {} {comparison}", flaws.join(","), case.description());
    }
    device_seconds
}

pub fn run(options: &Options) -> Score {
    let mut score = Score::default();
    for kind in kinds::all().filter(|kind| options.wants(kind.name)) {
        for seed in (options.first_seed..).take(options.cases as usize) {
            run_case(kind, seed, options, &mut score);
        }
    }
    let mut device_seconds = 0.0;
    let mut seed = options.first_seed;
    while options.wants(kinds::HEALTHY_HOURS.name) && device_seconds < options.days * 86_400.0 {
        device_seconds += run_case(&kinds::HEALTHY_HOURS, seed, options, &mut score);
        seed += 1;
    }
    assert!(!score.kinds.is_empty(), "DIAGNOSIS_KINDS matches no synthetic kind");
    score
}
