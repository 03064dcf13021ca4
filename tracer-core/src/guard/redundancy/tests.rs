//! Synthetic histories of one namespace. A path is a letter: `u`sable, `s`tandby, `d`own, ANA
//! persistent `l`oss, or `-` for none. Its place gives its name and its interface.

use super::*;
use crate::model::{Device, Transport, Unusable};

#[derive(Default)]
struct History {
    redundancy: Redundancy,
    second: u64,
    expects: Vec<Expect>,
}

impl History {
    fn expecting(&mut self, table: &str) -> &mut Self {
        self.expects = vec![toml::from_str(table).unwrap()];
        self
    }

    fn restart(&mut self) -> &mut Self {
        let stored = serde_json::to_string(&self.redundancy.known_paths()).unwrap();
        let now = Now::at_millis(self.second * 1000).moment;
        self.redundancy = Redundancy::resume(serde_json::from_str(&stored).unwrap(), now);
        self
    }

    /// The events of some seconds with these paths.
    fn during(&mut self, seconds: u64, letters: &str) -> String {
        let mut paths = Vec::new();
        for (place, letter) in letters.chars().enumerate().filter(|(_, letter)| *letter != '-') {
            let device = Device {
                namespace: "nvme1n1".into(),
                transport: Transport::Tcp,
                nqn: Some("nqn.a".into()),
                nsid: Some(1),
                interface: Some(format!("eth{place}")),
                ..Device::named(&format!("nvme1c{place}n1"))
            };
            let unusable = match letter {
                's' => Some(Unusable::Ana("inaccessible".into())),
                'l' => Some(Unusable::Ana("persistent-loss".into())),
                'd' => Some(Unusable::Controller("connecting".into())),
                _ => None,
            };
            paths.push((device, unusable));
        }
        let states: Vec<PathState> = paths
            .iter()
            .map(|(device, why)| PathState { device, unusable: why.as_ref(), waiting: None, is_traced: true })
            .collect();
        let mut told = Vec::new();
        for _ in 0..seconds {
            self.second += 1;
            for event in self.redundancy.observe(Now::at_millis(self.second * 1000), &states, &self.expects) {
                told.push(match event.detail {
                    Detail::RedundancyLost { live_paths, expected_paths, .. } => {
                        format!("{live_paths} of {expected_paths}")
                    }
                    end => end.reason().unwrap().to_string(),
                });
            }
        }
        told.join(", ")
    }

    /// The events of ten seconds with each.
    fn steps<const N: usize>(&mut self, steps: [&str; N]) -> [String; N] {
        steps.map(|letters| self.during(10, letters))
    }
}

#[test]
fn the_loss_outlasts_the_controller_and_ends_with_a_path_of_any_name() {
    let told = History::default().steps(["uu", "ud", "u-", "u-u"]);
    assert_eq!(told, ["", "1 of 2", "", "recovered"]);
}

#[test]
fn a_replacement_beside_a_path_that_is_still_down_does_not_raise_the_count() {
    let told = History::default().steps(["uu", "ud", "udu", "u-u"]);
    assert_eq!(told, ["", "1 of 2", "recovered", ""]);
}

#[test]
fn a_standby_counts_and_may_take_over() {
    let told = History::default().steps(["u", "us", "uu", "su", "du", "su", "ss", "us", "ul"]);
    assert_eq!(told, ["", "", "", "", "1 of 2", "recovered", "0 of 2", "recovered", "1 of 2"]);
}

#[test]
fn a_path_that_usually_serves_is_lost_when_it_turns_inaccessible() {
    assert_eq!(History::default().steps(["uu", "us", "uu"]), ["", "1 of 2", "recovered"]);
    let mut history = History::default();
    assert_eq!(
        [history.during(5, "us"), history.during(70, "uu"), history.during(5, "us")],
        ["", "", "1 of 2"]
    );
}

#[test]
fn a_path_that_is_down_at_first_sight_is_missed_and_may_return_as_a_standby() {
    assert_eq!(History::default().steps(["ud", "us"]), ["1 of 2", "recovered"]);
}

#[test]
fn a_lone_path_has_no_redundancy_to_lose() {
    assert_eq!(History::default().steps(["u", "d", "u"]), ["", "", ""]);
}

#[test]
fn a_disconnect_of_all_paths_is_no_loss_and_is_forgotten() {
    let mut history = History::default();
    let told =
        [history.during(9, "uu"), history.during(2, "-u"), history.during(9, ""), history.during(9, "u")];
    assert_eq!(told, ["", "", "", ""]);
}

#[test]
fn a_namespace_that_goes_while_short_is_still_short_when_it_returns() {
    let told = History::default().steps(["uu", "dd", "", "u", "uu"]);
    assert_eq!(told, ["", "0 of 2", "device_gone", "1 of 2", "recovered"]);
}

#[test]
fn expect_paths_asks_for_a_path_that_was_never_seen() {
    assert_eq!(History::default().expecting("paths = 2").steps(["u", "us"]), ["1 of 2", "recovered"]);
    assert_eq!(History::default().expecting("paths = 2\ninterfaces = ['ib*']").steps(["u"]), [""]);
    let told = History::default().expecting("paths = 3\ninterfaces = ['eth1']").steps(["uu", "u-"]);
    assert_eq!(told, ["2 of 3", ""]);
}

#[test]
fn only_a_change_of_expect_paths_accepts_a_loss() {
    let mut history = History::default();
    assert_eq!(history.expecting("paths = 1").steps(["uuu", "uu-"]), ["", "2 of 3"]);
    assert_eq!(history.expecting("paths = 1\nmtu = 9000").steps(["uu-"]), [""]);
    assert_eq!(history.expecting("paths = 2").steps(["uu-", "u--"]), ["operator", "1 of 2"]);
}

#[test]
fn a_restart_forgets_no_path_and_accepts_a_loss_only_with_a_new_expect_paths() {
    let mut history = History::default();
    assert_eq!(history.steps(["uu", "u-"]), ["", "1 of 2"]);
    assert_eq!(history.restart().steps(["u-", "uu"]), ["1 of 2", "recovered"]);
    assert_eq!(history.restart().steps(["u-"]), ["1 of 2"]);
    assert_eq!(history.restart().steps(["", "u-"]), ["", "1 of 2"]);
    assert_eq!(history.restart().expecting("paths = 1").steps(["u-"]), [""]);
}

#[test]
fn a_whole_namespace_that_was_disconnected_during_a_restart_is_forgotten() {
    let mut history = History::default();
    history.steps(["uu"]);
    assert_eq!(history.restart().steps(["", "u"]), ["", ""]);
}
