//! Synthetic runs in which the wall clock is stepped.

use super::*;

const DAY: u64 = 24 * 3600;

#[test]
fn a_step_in_an_incident_changes_neither_its_start_nor_its_length() {
    for (before, after) in [(0, 2 * DAY), (2 * DAY, 0), (0, 5), (5, 0)] {
        let found = incidents((0..120).map(|second| {
            let is_bad = (10..20).contains(&second) || (100..105).contains(&second);
            let clock = second + if second < 17 { before } else { after };
            let latency = if is_bad { slow_in(2) } else { normal() };
            let mut interval = interval(clock, &path("disk", Transport::Pcie), latency);
            if (15..19).contains(&second) {
                pause(&mut interval, "eth0", "3-tx", PauseState::Storm, 950);
            }
            interval
        }));
        let times = |each: &Incident| (each.start.as_second() as u64, Nanos::between(each.start, each.end));
        let expected = [(before + 15, 4), (before + 10, 10), (after + 100, 5)];
        assert_eq!(
            found.iter().map(times).collect::<Vec<_>>(),
            expected.map(|(start, seconds)| (start, Nanos::secs(seconds)))
        );
    }
}
