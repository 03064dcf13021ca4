//! Finds the words of the configuration that select nothing on this host.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Device, Objective, Selection, Selector};
use crate::settings::{Expect, Globs, TraceConfig, WatchdogConfig};
use crate::text;

/// What is wrong with the selectors, as sentences.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SelectorReport {
    /// Something that was meant to be watched is not.
    pub problems: Vec<String>,
    /// These are only logged. One file may exclude things that only some of its hosts have.
    pub notes: Vec<String>,
}

/// What is known of this host's disks and of its NVMe target.
pub struct Storage<'a> {
    /// Those that could be traced.
    pub disks: &'a [&'a Device],
    /// The words that have named a controller of the target.
    pub served_words: &'a BTreeSet<String>,
    /// Whether a controller of the target has been selected.
    pub is_serving: bool,
    /// By word: why it cannot be traced, though it exists.
    pub reasons: &'a BTreeMap<String, String>,
}

impl Storage<'_> {
    fn is_served(&self, word: &Selector) -> bool {
        word.is_for_target() && !word.is_guess() || self.served_words.contains(word.given())
    }
}

impl SelectorReport {
    /// Each word of `key` must select something that is traced.
    fn require_disks(&mut self, key: &str, words: &Selection, config: &TraceConfig, storage: &Storage) {
        for word in words.selectors().iter().filter(|word| !storage.is_served(word)) {
            let given = word.given();
            let matched: Vec<&Device> =
                storage.disks.iter().copied().filter(|disk| !word.is_guess() && word.matches(disk)).collect();
            let problem = if matched.iter().any(|disk| config.selects(disk)) {
                self.note_path(key, given, &matched);
                continue;
            } else if matched.iter().any(|disk| config.devices.contains(disk)) {
                format!("{given:?} matches only disks that trace.exclude leaves out")
            } else if !matched.is_empty() {
                format!("{given:?} matches only disks that are not traced")
            } else if let Some(reason) = storage.reasons.get(given) {
                reason.clone()
            } else if word.is_guess() {
                format!("{given:?} matches no disk or subsystem, and no such initiator has sent a command")
            } else {
                format!("{given:?} matches no disk")
            };
            self.problems.push(format!("{key}: {problem}"));
        }
    }

    /// `objectives` have their words resolved. `tenant_words` are those that have named a tenant, once there has
    /// been time for that.
    pub fn add_objectives(
        &mut self,
        objectives: &[Objective],
        config: &TraceConfig,
        storage: &Storage,
        tenant_words: Option<&BTreeSet<String>>,
    ) {
        for objective in objectives {
            self.require_disks("objective.devices", &objective.devices, config, storage);
            for word in objective.tenants.selectors().iter().map(Selector::given) {
                if tenant_words.is_some_and(|seen| !seen.contains(word)) {
                    self.problems
                        .push(format!("objective.tenants: {word:?} matches no tenant that has done I/O"));
                }
            }
        }
    }

    /// `config` has its words resolved.
    pub fn of_disks(config: &TraceConfig, storage: &Storage) -> Self {
        let mut report = Self::default();
        let disks = || storage.disks.iter().copied();
        report.require_disks("trace.devices", &config.devices, config, storage);
        let is_all_excluded = !storage.disks.is_empty() && !disks().any(|disk| config.selects(disk));
        if config.enabled && config.devices.is_everything() && is_all_excluded && !storage.is_serving {
            report.problems.push("trace.exclude leaves out every disk".into());
        }
        for word in config.exclude.selectors().iter().filter(|word| !storage.is_served(word)) {
            let given = word.given();
            let matched: Vec<&Device> = disks().filter(|disk| word.excludes(disk)).collect();
            if matched.is_empty() {
                report.notes.push(format!("trace.exclude: {given:?} matches no disk"));
            } else {
                report.note_path("trace.exclude", given, &matched);
            }
        }
        report
    }

    /// A folder on which nothing is mounted stands for the disk of its parent, which may not be what was meant.
    fn note_path(&mut self, key: &str, given: &str, disks: &[&Device]) {
        if given.starts_with('/') && !given.starts_with("/dev/") {
            let names = text::join(disks.iter().map(|disk| &disk.name), ", ");
            self.notes.push(format!("{key}: {given:?} is on {names}"));
        }
    }

    /// `ports` gives the physical ports that some patterns select, without those that others exclude.
    pub fn of_interfaces(
        watchdog: &WatchdogConfig,
        expects: &[Expect],
        interfaces: &[String],
        ports: impl Fn(&Globs, &Globs) -> BTreeSet<String>,
    ) -> Self {
        let mut report = Self::default();
        let unmatched = |key: &str, (word, glob): &(&str, Globs)| {
            (!interfaces.iter().any(|name| glob.matches(name)))
                .then(|| format!("{key}: {word:?} matches no interface"))
        };
        for pattern in expects.iter().flat_map(|expect| expect.interfaces.each()) {
            report.problems.extend(unmatched("expect.interfaces", &pattern));
        }
        if !watchdog.enabled {
            return report;
        }
        let none = Globs::default();
        for pattern in watchdog.interfaces.each() {
            let (word, glob) = &pattern;
            if let Some(problem) = unmatched("watchdog.interfaces", &pattern) {
                report.problems.push(problem);
            } else if ports(glob, &watchdog.exclude).is_empty() {
                let why = if ports(glob, &none).is_empty() {
                    "has no port under it"
                } else {
                    "matches only ports that watchdog.exclude leaves out"
                };
                report.problems.push(format!("watchdog.interfaces: {word:?} {why}"));
            }
        }
        // A lone `*` is how to have no counter of any NIC read, and cannot be a mistake.
        let excluded: Vec<_> = watchdog.exclude.each().filter(|(word, _)| *word != "*").collect();
        let may_be_mistaken = !excluded.is_empty() && excluded.len() == watchdog.exclude.each().count();
        if may_be_mistaken
            && watchdog.interfaces.is_empty()
            && ports(&none, &watchdog.exclude).is_empty()
            && !ports(&none, &none).is_empty()
        {
            report.problems.push("watchdog.exclude leaves out every port".into());
        }
        report.notes.extend(excluded.iter().filter_map(|pattern| unmatched("watchdog.exclude", pattern)));
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_for_disks_must_select_one() {
        let disks = ["sda", "sdb"].map(Device::named);
        let (served_words, reasons) = (["nqn.served".into()].into(), BTreeMap::new());
        let storage = Storage {
            disks: &disks.each_ref(),
            served_words: &served_words,
            is_serving: false,
            reasons: &reasons,
        };
        let report = |text: &str| SelectorReport::of_disks(&toml::from_str(text).unwrap(), &storage);
        for (text, problem) in [
            ("", ""),
            ("devices = ['/dev/sda', 'nqn.served']", ""),
            ("devices = ['sd*']\nexclude = ['sda', 'loop*']", ""),
            ("devices = ['sda', 'sdc']", "trace.devices: \"sdc\" matches no disk"),
            (
                "devices = ['sda', 'sdb']\nexclude = ['sdb']",
                "trace.devices: \"sdb\" matches only disks that trace.exclude leaves out",
            ),
            ("exclude = ['sd*']", "trace.exclude leaves out every disk"),
        ] {
            assert_eq!(report(text).problems.concat(), problem, "{text}");
        }
        assert_eq!(report("exclude = ['loop*']").notes, ["trace.exclude: \"loop*\" matches no disk"]);
    }

    #[test]
    fn each_word_of_an_objective_must_select_something_that_is_traced() {
        let disks = ["sda", "sdb"].map(Device::named);
        let (none, reasons) = (BTreeSet::new(), BTreeMap::new());
        let storage =
            Storage { disks: &disks.each_ref(), served_words: &none, is_serving: false, reasons: &reasons };
        let (config, seen) = (toml::from_str("devices = ['sda']").unwrap(), ["*db*".into()].into());
        for (text, problem) in [
            ("devices = ['sd*']\ntenants = ['*db*']", ""),
            ("devices = ['sdc']", "objective.devices: \"sdc\" matches no disk"),
            ("devices = ['sdb']", "objective.devices: \"sdb\" matches only disks that are not traced"),
            ("tenants = ['*bd*']", "objective.tenants: \"*bd*\" matches no tenant that has done I/O"),
        ] {
            let objective = toml::from_str(&format!("latency = '1ms'\n{text}")).unwrap();
            let mut report = SelectorReport::default();
            report.add_objectives(&[objective], &config, &storage, Some(&seen));
            assert_eq!(report.problems.concat(), problem, "{text}");
        }
    }

    #[test]
    fn each_word_for_interfaces_must_select_a_port() {
        let interfaces = ["eth0", "eth1", "lo"].map(String::from);
        let ports = |include: &Globs, exclude: &Globs| {
            let is_chosen =
                |name: &&String| (include.is_empty() || include.matches(name)) && !exclude.matches(name);
            interfaces[..2].iter().filter(is_chosen).cloned().collect()
        };
        let problems = |watchdog: &str, expect: &str| {
            let (watchdog, expect) = (toml::from_str(watchdog).unwrap(), toml::from_str(expect).unwrap());
            SelectorReport::of_interfaces(&watchdog, &[expect], &interfaces, ports).problems.concat()
        };
        for (watchdog, problem) in [
            ("interfaces = ['eth*']\nexclude = ['eth1', 'veth*']", ""),
            ("exclude = ['*']", ""),
            ("enabled = false\ninterfaces = ['eht1']", ""),
            ("interfaces = ['eth0', 'eht1']", "watchdog.interfaces: \"eht1\" matches no interface"),
            ("interfaces = ['lo']", "watchdog.interfaces: \"lo\" has no port under it"),
            (
                "interfaces = ['eth0']\nexclude = ['*']",
                "watchdog.interfaces: \"eth0\" matches only ports that watchdog.exclude leaves out",
            ),
            ("exclude = ['eth*']", "watchdog.exclude leaves out every port"),
        ] {
            assert_eq!(problems(watchdog, ""), problem, "{watchdog}");
        }
        assert_eq!(
            problems("", "interfaces = ['eth0', 'ens*']"),
            "expect.interfaces: \"ens*\" matches no interface"
        );
    }
}
