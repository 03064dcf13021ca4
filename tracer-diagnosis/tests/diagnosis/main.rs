//! The judge of diagnosis: synthetic cases, recordings of real faults and of real drives, scored against their labels.
//!
//! The cases and labels are model-made. `docs/explanation/accuracy.md` gives the method and its limits.

mod auto;
mod case;
mod cluster;
mod host;
mod kinds;
mod label;
mod options;
mod patterns;
mod random;
mod real;
mod recorded;
mod score;
mod synthetic;
mod table;

use options::Options;
use score::Score;

#[track_caller]
fn assert_reaches_the_bars(score: &Score) {
    println!("\n{score}");
    let shortfalls = score.shortfalls();
    assert!(shortfalls.is_empty(), "diagnosis falls short:\n  {}", shortfalls.join("\n  "));
}

/// Each kind once as it is recorded today, and once as older recordings have it.
#[test]
fn a_few_synthetic_cases_of_each_kind_reach_the_bars() {
    let score = synthetic::run(&Options::fixed(2));
    assert_reaches_the_bars(&score);
    assert!(score.kinds.values().all(|kind| kind.false_incidents == 0), "there was a false incident");
}

/// One case of each kind is too few for the bars of each cause.
#[test]
fn with_sampled_stages_nearly_all_are_found_and_none_is_blamed_wrongly() {
    let mut options = Options::fixed(1);
    options.is_auto = true;
    let score = synthetic::run(&options);
    println!("\n{score}");
    assert!(score.overall(|kind| kind.found).share() >= Some(0.98));
    assert!(score.kinds.values().all(|kind| kind.wrong == 0 && kind.false_incidents == 0));
}

#[test]
#[ignore = "takes minutes: run `cargo xtask bench diagnosis-synthetic`"]
fn the_synthetic_set() {
    assert_reaches_the_bars(&synthetic::run(&Options::from_environment()));
}

#[test]
#[ignore = "takes a minute: run `cargo xtask bench diagnosis-clusters`"]
fn the_cluster_set() {
    cluster::assert_reaches_the_bars(&Options::from_environment());
}

#[test]
#[ignore = "needs the lab's recordings: run `cargo xtask bench diagnosis-lab`"]
fn the_recorded_set() {
    assert_reaches_the_bars(&recorded::run(&Options::from_environment()));
}

#[test]
#[ignore = "needs recordings of real drives: run `cargo xtask bench diagnosis-real --real FOLDER`"]
fn the_real_set() {
    let options = Options::from_environment();
    let score = real::run(&options.real_folders, &options);
    println!("\n{score}");
    assert!(score.shortfalls().is_empty(), "diagnosis falls short:\n  {}", score.shortfalls().join("\n  "));
}
