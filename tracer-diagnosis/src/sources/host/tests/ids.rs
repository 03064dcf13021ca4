//! Synthetic runs with two incidents on one disk, whose ids must last.

use jiff::SignedDuration;
use nvmelag_core::model::Severity;

use super::*;
use crate::finding::Recurrence;
use crate::incident::{hand_on_ids, sort_by_importance};
use crate::topology::Host;

fn two_incidents() -> Vec<Incident> {
    let mut found = incidents(local(20, |second| if second < 10 { normal() } else { slow_in(2) }));
    let mut later = found[0].clone();
    later.change_times(|time| Nanos::secs(90).after(time));
    found.push(later);
    found
}

#[test]
fn an_id_outlasts_a_change_of_the_start_and_a_step_of_the_clock() {
    let hosts = [Host::named("db1")];
    let ids = |all: &[Incident]| all.iter().map(|each| each.id(&hosts)).collect::<Vec<_>>();
    let mut before = two_incidents();
    hand_on_ids(&[], &mut before, &hosts, SignedDuration::ZERO);
    assert_eq!(ids(&before), ids(&two_incidents()));
    assert_ne!(ids(&before)[0], ids(&before)[1]);
    for step in [0, 86_400] {
        let mut now = two_incidents();
        for incident in &mut now {
            incident.change_times(|time| Nanos::secs(step + 4).after(time));
        }
        assert_ne!(ids(&now), ids(&before));
        hand_on_ids(&before, &mut now, &hosts, SignedDuration::from_secs(step.cast_signed()));
        assert_eq!(ids(&now), ids(&before));
    }
}

#[test]
fn severity_ranks_first_and_then_what_is_new_however_much_time_was_lost() {
    let one = two_incidents().remove(0);
    let mut all =
        [(Severity::Info, false, 3.0), (Severity::Warning, true, 2.0), (Severity::Warning, false, 1.0)].map(
            |(severity, recurs, lost_time)| {
                let mut incident = one.clone();
                let finding = &mut incident.affected[0];
                (finding.severity, finding.lost_time) = (severity, lost_time);
                finding
                    .evidence
                    .extend(recurs.then_some(Evidence::Recurrence(Recurrence { count: 2, period: None })));
                incident
            },
        );
    sort_by_importance(&mut all, |incident| incident);
    assert_eq!(all.map(|each| each.lost_time() as u64), [1, 2, 3]);
}
