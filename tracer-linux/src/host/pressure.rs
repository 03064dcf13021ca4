//! Reads each tenant's pressure, within a fixed amount of CPU time however many tenants there are.
//!
//! The kernel's figures only grow, so a tenant that is read seldom loses no time. Those that waited at their
//! last reading are read each interval, and the others take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};

use crate::clock;
use nvmelag_core::model::{Cgroup, Moment, Nanos, Pressure, Pressures, Resource};
use nvmelag_core::order::OrderBy;

/// The CPU time for one interval's readings. So many tenants of each sort are read whatever that takes.
const BUDGET: Nanos = Nanos::micros(1200);
const LEAST_READ: usize = 4;
/// The search for tenants waits this many times as long as it took, and is repeated after this long even if
/// their number is the same.
const SEARCH_PAUSE: f64 = 2000.0;
const SEARCH_LASTS: Nanos = Nanos::secs(30);
const MOST_TENANTS: usize = 8192;
/// A tenant that waited for less of the time than this, and did no I/O, is left out of the interval.
const NOTABLE: f64 = 0.01;
/// They are much of a recording's size.
const MOST_IN_AN_INTERVAL: usize = 32;

type Waits = BTreeMap<Resource, Nanos>;

fn cpu_time() -> Nanos {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Nanos::secs(time.tv_sec as u64) + Nanos(time.tv_nsec as u64)
}

/// The microseconds at the end of the line that begins with `key`: `some … total=5`, or `throttled_usec 5`.
fn micros(text: &str, key: &str) -> Option<Nanos> {
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(Nanos::micros(line.rsplit([' ', '=']).next()?.parse().ok()?))
}

/// Empty if the cgroup has gone, or the kernel keeps no pressure.
fn read_waits(folder: &Path) -> Waits {
    let mut waits = Waits::new();
    let mut read = |file: &str, keys: &[(&str, Resource)]| {
        let mut buffer = [0; 1024];
        let length = File::open(folder.join(file)).and_then(|mut file| file.read(&mut buffer)).unwrap_or(0);
        let text = str::from_utf8(&buffer[..length]).unwrap_or_default();
        waits.extend(keys.iter().filter_map(|&(key, resource)| Some((resource, micros(text, key)?))));
    };
    read("io.pressure", &[("some", Resource::Io)]);
    read("cpu.pressure", &[("some", Resource::Cpu), ("full", Resource::CpuFull)]);
    read("memory.pressure", &[("some", Resource::Memory)]);
    read("cpu.stat", &[("throttled_usec", Resource::CpuLimit)]);
    waits
}

/// Adds the cgroups that have no children, where the processes are, and those above them that have a `cpu.max`.
fn search(root: &Path, path: &Path, found: &mut BTreeSet<Cgroup>) {
    let entries = fs::read_dir(root.join(path)).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let child = path.join(entry.file_name());
        // A folder has two links, and one more for each folder in it.
        let has_children = entry.metadata().is_ok_and(|about| about.nlink() > 2);
        let is_limited = || fs::read(entry.path().join("cpu.max")).is_ok_and(|max| !max.starts_with(b"max"));
        if found.len() < MOST_TENANTS && (!has_children || is_limited()) {
            found.extend(child.to_str().map(|child| Cgroup::new(&format!("/{child}"))));
        }
        if has_children {
            search(root, &child, found);
        }
    }
}

/// A tenant's last reading.
#[derive(Default)]
struct Reading {
    /// `None` before the first.
    time: Option<Moment>,
    totals: Waits,
    has_waited: bool,
}

impl Reading {
    /// What has been added since the last one.
    fn renew(&mut self, totals: Waits, now: Moment) -> Option<Pressure> {
        let before = std::mem::replace(self, Self { time: Some(now), totals, has_waited: false });
        // A cgroup that was made again under the same name starts from zero.
        let added = |(&resource, total): (&Resource, &Nanos)| {
            Some((resource, Nanos(total.0.checked_sub(before.totals.get(&resource).unwrap_or(total).0)?)))
        };
        let waits: Waits = self.totals.iter().map(added).collect::<Option<_>>()?;
        let pressure = Pressure { tenant: None, observed: now - before.time?, waits };
        self.has_waited = pressure.longest_wait().share_of(pressure.observed) >= NOTABLE;
        (!pressure.waits.is_empty()).then_some(pressure)
    }
}

/// What to read.
#[derive(Clone)]
pub struct PressureRequest {
    /// Where the host's cgroups are mounted.
    pub root: PathBuf,
    /// The tenants that have just done I/O.
    pub busy: BTreeSet<Cgroup>,
}

/// Follows the tenants of the host.
#[derive(Default)]
pub struct PressureReader {
    readings: BTreeMap<Cgroup, Reading>,
    /// The number of cgroups at the last search, when that was, and the earliest time for the next.
    searched: Option<(String, Moment, Moment)>,
}

impl PressureReader {
    fn search_if_due(&mut self, root: &Path, now: Moment) {
        let stat = fs::read_to_string(root.join("cgroup.stat")).unwrap_or_default();
        let count = stat.lines().next().unwrap_or_default();
        if let Some((known, last, next)) = &self.searched
            && (now < *next || known == count && now - *last < SEARCH_LASTS)
        {
            return;
        }
        let began = cpu_time();
        let mut found = BTreeSet::from([Cgroup::new(Pressures::HOST)]);
        search(root, Path::new(""), &mut found);
        self.readings.retain(|cgroup, reading| reading.has_waited || found.contains(cgroup));
        // Few cgroups are searched for at once, so that a job that has just begun is not missed.
        let pause = if found.len() <= MOST_IN_AN_INTERVAL {
            Nanos::ZERO
        } else {
            (cpu_time() - began).times(SEARCH_PAUSE)
        };
        found.into_iter().for_each(|cgroup| _ = self.readings.entry(cgroup).or_default());
        self.searched = Some((count.to_owned(), now, now + pause));
    }

    /// The waits of the tenants whose turn it is.
    pub fn read(&mut self, PressureRequest { root, busy }: &PressureRequest) -> Pressures {
        self.search_if_due(root, clock::moment());
        let began = cpu_time();
        for cgroup in busy.iter().take(MOST_TENANTS.saturating_sub(self.readings.len())) {
            self.readings.entry(cgroup.clone()).or_default();
        }
        let is_wanted = |cgroup: &Cgroup| cgroup.as_str() == Pressures::HOST || busy.contains(cgroup);
        let (mut first, mut rest): (Vec<_>, Vec<_>) =
            self.readings.iter_mut().partition(|(cgroup, reading)| reading.has_waited || is_wanted(cgroup));
        first.order_by_key(|(cgroup, reading)| (cgroup.as_str() != Pressures::HOST, reading.time));
        rest.order_by_key(|(_, reading)| reading.time);
        let mut pressures = Pressures::default();
        for (turn, budget) in [(first, BUDGET.times(0.5)), (rest, BUDGET)] {
            for (done, (cgroup, reading)) in turn.into_iter().enumerate() {
                if done >= LEAST_READ && cpu_time() - began >= budget {
                    break;
                }
                let totals = read_waits(&root.join(cgroup.as_str().trim_start_matches('/')));
                // One that waited last time is kept too, or its ratio would be of its bad times alone.
                let had_waited = reading.has_waited;
                let pressure = reading.renew(totals, clock::moment());
                let kept = pressure.filter(|_| reading.has_waited || had_waited || is_wanted(cgroup));
                pressures.0.extend(kept.map(|pressure| (cgroup.clone(), pressure)));
            }
        }
        pressures.keep_greatest(MOST_IN_AN_INTERVAL, |_, pressure| pressure.longest_wait());
        pressures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a synthetic cgroup that has waited so long for I/O, and twice as long for its limit.
    fn write(root: &Path, path: &str, micros: u64) {
        let folder = root.join(path);
        fs::create_dir_all(&folder).unwrap();
        let psi = format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={micros}\nfull avg10=0.00 total=1\n");
        fs::write(folder.join("io.pressure"), psi).unwrap();
        fs::write(folder.join("cpu.stat"), format!("nr_throttled 3\nthrottled_usec {}\n", 2 * micros))
            .unwrap();
    }

    #[test]
    fn each_of_many_tenants_gets_its_turn_and_loses_no_time() {
        let root = tempfile::tempdir().unwrap();
        let request = PressureRequest { root: root.path().into(), busy: BTreeSet::new() };
        (0..200).for_each(|job| write(root.path(), &format!("job{job}"), 5));
        let mut reader = PressureReader::default();
        let mut sum_of_a_round = || {
            let mut sum = Pressures::default();
            (0..=200 / LEAST_READ)
                .for_each(|_| nvmelag_core::model::Merge::merge_from(&mut sum, &reader.read(&request)));
            sum
        };
        assert_eq!(sum_of_a_round(), Pressures::default());
        write(root.path(), "job177", 60_000_005);
        let sum = sum_of_a_round();
        let waits = [(Resource::Io, Nanos::secs(60)), (Resource::CpuLimit, Nanos::secs(120))];
        assert_eq!((sum.0.len(), &sum.0[&Cgroup::new("/job177")].waits), (1, &waits.into()));
    }

    #[test]
    fn a_cgroup_that_was_made_again_gives_no_reading() {
        let mut reading = Reading::default();
        let mut renew = |millis, second| {
            reading.renew([(Resource::Io, Nanos::millis(millis))].into(), Moment(0) + Nanos::secs(second))
        };
        let ratios =
            [(500, 1), (750, 2), (10, 3)].map(|(millis, second)| renew(millis, second)?.ratio(Resource::Io));
        assert_eq!(ratios, [None, Some(0.25), None]);
    }
}
