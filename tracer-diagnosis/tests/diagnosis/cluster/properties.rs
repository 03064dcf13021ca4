//! What must hold between the sources, whichever hosts they have data of.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence};
use nvmelag_core::testing::seeded;
use proptest::prelude::*;
use proptest::sample::select;
use strum::IntoEnumIterator;

use super::cases::{Case, Kind};
use super::scene::{Host, Scene};
use super::{Observed, Source, Verdict, is_consistent, observe};

/// Each case is simulated for every host, so there are fewer than usual. `PROPTEST_CASES` asks for more.
const CASES: u32 = 16;
const INITIATORS: usize = 4;

fn config() -> ProptestConfig {
    let config = ProptestConfig { max_shrink_iters: 0, ..seeded() };
    if std::env::var_os("PROPTEST_CASES").is_some() {
        config
    } else {
        ProptestConfig { cases: CASES, ..config }
    }
}

/// The verdicts in `after` on the paths of `before`.
fn successors<'a>(before: &'a Verdict, after: &'a [Verdict]) -> impl Iterator<Item = &'a Verdict> {
    after.iter().filter(|each| !each.paths.is_disjoint(&before.paths))
}

/// Whether a host has more to show than slow paths: a target's service time, or a path that stayed quick.
fn has_a_comparison(scene: &Scene, host: &Host) -> bool {
    scene
        .flows
        .iter()
        .any(|flow| flow.target == host.number || flow.initiator == host.number && flow.faults.is_empty())
}

/// Adds the hosts one by one, and checks each step against the one before it.
fn add_hosts_in_turn(case: &Case, order: &[usize]) -> Result<(), TestCaseError> {
    let (scene, hosts) = (&case.scene, observe(&case.scene));
    let order: Vec<usize> = order.iter().copied().filter(|&index| index < hosts.len()).collect();
    let is_sound = |each: &Verdict| {
        case.cause
            .is_some_and(|cause| each.confidence == Confidence::Possible || is_consistent(each.cause, cause))
    };
    for source in Source::iter() {
        let mut before: Vec<Verdict> = Vec::new();
        for count in 1..=order.len() {
            let chosen = || order[..count].iter().map(|&index| &hosts[index]);
            let alone: Vec<&Verdict> = chosen().flat_map(|host: &Observed| &host.alone).collect();
            let after = source.diagnose(chosen());
            let step =
                format!("{source} of {:?}: {alone:#?} and {before:#?} became {after:#?}", &order[..count]);

            prop_assert!(
                alone.iter().copied().chain(&after).all(is_sound),
                "a sure verdict is wrong. {step}"
            );
            for known in alone.iter().copied().chain(&before) {
                let kept: Vec<&Verdict> = successors(known, &after).collect();
                let has_all =
                    known.paths.iter().all(|path| kept.iter().any(|each| each.paths.contains(path)));
                prop_assert!(has_all, "an affected path was lost. {step}");
                if let Some((kind, ..)) =
                    known.culprit.as_ref().filter(|_| known.confidence > Confidence::Possible)
                {
                    // A host that only receives a storm names its own port, for want of the source.
                    let is_lost = |each: &&Verdict| {
                        each.culprit.is_none() && (*kind, each.cause) != (CulpritKind::Port, Cause::PfcStorm)
                    };
                    prop_assert!(!kept.iter().any(is_lost), "a culprit was lost. {step}");
                }
            }
            // Prometheus has only the hosts' verdicts, so it can prove nothing that no host has.
            let surest = alone.iter().map(|each| each.confidence).max();
            let is_compared =
                order[..count].iter().any(|&index| has_a_comparison(scene, &scene.hosts[index]));
            let most = match source {
                _ if !is_compared => surest,
                Source::Fleet => surest.max(Some(Confidence::Likely)),
                Source::Recordings => Some(Confidence::Proven),
            };
            prop_assert!(after.iter().all(|each| Some(each.confidence) <= most), "it became surer. {step}");
            before = after;
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    /// Without its healthy paths, no initiator has anything to compare with.
    #[test]
    fn the_sources_agree_and_a_further_host_neither_adds_confidence_unmeasured_nor_loses_a_culprit(
        kind in select(Kind::iter().collect::<Vec<_>>()),
        seed: u64,
        has_healthy_paths: bool,
        order in Just((0..INITIATORS + 2).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let mut case = Case::new(kind, seed, INITIATORS);
        case.scene.flows.retain(|flow| has_healthy_paths || !flow.faults.is_empty());
        add_hosts_in_turn(&case, &order)?;
    }
}
