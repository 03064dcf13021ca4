//! Synthetic runs in which a drive is slow from second 30, and gets admin commands.

use super::*;

/// `commands` and `reads` are the seconds in which admin commands and nvmelag's own reads are counted.
fn diagnose(seconds: u64, commands: &[u64], reads: &[u64]) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    let intervals = local(seconds, |second| if second < 30 { normal() } else { slow_in(2) });
    for (second, mut interval) in (0..).zip(intervals) {
        let counters = &mut interval.activity.context.controllers.entry("nvme1".into()).or_default().counters;
        counters.insert(Counter::AdminCommands, commands.contains(&second).into());
        counters.insert(Counter::HealthReads, reads.contains(&second).into());
        diagnosis.observe(&interval);
    }
    diagnosis
}

/// Whether the command that is named was nvmelag's, and how sure the verdict on the drive is.
fn verdict(diagnosis: &Diagnosis) -> (Option<bool>, Confidence) {
    let incident = diagnosis.incidents().remove(0);
    assert_eq!(incident.cause(), Cause::LocalDevice);
    let is_own = incident.affected[0].evidence.iter().find_map(|evidence| match evidence {
        Evidence::AdminCommand { is_own } => Some(*is_own),
        _ => None,
    });
    (is_own, incident.confidence())
}

#[test]
fn a_spike_just_after_an_admin_command_says_whose_it_was_and_does_not_convict_the_drive() {
    let with = |commands: &[u64], reads: &[u64]| verdict(&diagnose(36, commands, reads));
    for second in 28..=30 {
        assert_eq!(with(&[second], &[]), (Some(false), Confidence::Possible));
        assert_eq!(with(&[second], &[second]), (Some(true), Confidence::Possible));
        assert_eq!(with(&[second], &[second + 1]), (Some(true), Confidence::Possible));
    }
    assert_eq!(with(&[20], &[20]), (None, Confidence::Likely));
}

#[test]
fn the_read_that_an_incident_asks_for_is_not_its_cause() {
    assert_eq!(diagnose(31, &[], &[]).controllers_in_incident(), ["nvme1".to_owned()].into());
    assert_eq!(verdict(&diagnose(36, &[31], &[31])), (None, Confidence::Likely));
    assert_eq!(verdict(&diagnose(36, &[30, 31], &[31])), (Some(false), Confidence::Possible));
}

#[test]
fn a_spike_that_a_read_may_have_caused_asks_for_no_other_until_it_has_lasted() {
    assert!(diagnose(36, &[30], &[30]).controllers_in_incident().is_empty());
    let lasting = diagnose(100, &[30], &[30]);
    assert_eq!(
        (verdict(&lasting), lasting.controllers_in_incident().len()),
        ((Some(true), Confidence::Likely), 1)
    );
}

#[test]
fn commands_that_come_every_second_explain_nothing() {
    assert_eq!(verdict(&diagnose(36, &(0..36).collect::<Vec<_>>(), &[])), (None, Confidence::Likely));
}
