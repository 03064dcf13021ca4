use super::*;
use crate::view::testing::{incident, report_from, report_of, second_of, shared_second, verdict_of};
use nvmelag_core::model::Cause;
use nvmelag_core::testing::served;

fn crowded(mut report: Report) -> String {
    let disks: Vec<u32> = (20..70).collect();
    report.verdict = verdict_of(vec![incident(Cause::Fabric, &disks); 100]);
    html(&report)
}

#[test]
fn a_hundred_busy_devices_with_a_hundred_incidents_stay_under_5_mb() {
    let page = crowded(report_from((0..150).map(|second| second_of(100, second, 12))));
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
    assert!(page.contains("id=\"incident-100\"") && page.contains("nvme99n1"));
}

#[test]
fn four_thousand_devices_stay_under_5_mb_and_the_worst_are_charted() {
    let page = crowded(report_of(4000, 2));
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
    assert!(page.contains("Left out here: 3,000 devices"));
    assert!(page.split("<summary><h2>").nth(1).unwrap().starts_with("nvme20n1 on "));
}

#[test]
fn an_incident_is_marked_only_on_the_charts_of_those_that_it_hurt() {
    let mut report = report_of(2, 40);
    report.verdict = verdict_of(vec![incident(Cause::Target, &[1])]);
    let page = html(&report);
    let sections: Vec<&str> = page.split("<summary><h2>").collect();
    let marks = |section: &str| section.matches("class=\"span\" x=\"25.0%\" width=\"25.0%\"").count();
    assert!(sections[1].starts_with("nvme1n1"));
    assert_eq!([marks(sections[0]), marks(sections[1]), marks(sections[2])], [3, 4, 0]);
}

#[test]
fn hundreds_of_targets_and_tenants_stay_under_5_mb_and_names_stay_text() {
    let seconds = (0..30).map(|second| {
        let mut interval = shared_second(300, second);
        for controller in 0..1000 {
            served(&mut interval, &format!("nqn.<script>{}", controller / 2), controller, 1, 1, 100);
        }
        interval
    });
    let page = crowded(report_from(seconds));
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
    assert!(page.contains("Target nqn.&lt;script&gt;0") && page.contains("[2J&lt;script&gt;"));
    assert!(!page.contains("<script") && !page.contains('\x1b'));
}

#[test]
fn a_targets_incident_is_marked_on_its_charts_and_links_to_them() {
    let mut report = report_from((0..40).map(|second| {
        let mut interval = second_of(1, second, 1);
        served(&mut interval, "nqn.t", 1, 1, 5, 100);
        interval
    }));
    let mut slow = incident(Cause::Target, &[0]);
    slow.affected[0].device = "nqn.t".into();
    report.verdict = verdict_of(vec![slow]);
    let page = html(&report);
    let sections: Vec<&str> = page.split("<summary><h2>").collect();
    assert!(sections[0].contains("<a href=\"#target-1\">nqn.t</a> </dd>"));
    assert!(sections[1].starts_with("Target nqn.t"));
    assert_eq!([1, 2].map(|index| sections[index].matches("class=\"span\"").count()), [4, 0]);
}

#[test]
fn only_what_was_judged_is_green() {
    let mut report = report_of(2, 2);
    assert!(html(&report).contains("<h1 class=\"ok\">"));
    report.verdict.not_judged = vec!["nvme1c1n1".into()];
    assert!(html(&report).contains("<h1 class=\"unsure\">"));
}
