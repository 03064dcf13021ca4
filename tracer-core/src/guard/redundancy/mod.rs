//! Namespaces that have fewer paths than they had, or than `expect.paths` asks for.
//!
//! `path_lost` ends when the kernel gives up on a controller and deletes it, and from then on nothing
//! on the host shows that it existed. So paths are counted for each namespace, whatever their names.
//!
//! An array with ANA may keep a path inaccessible until another fails. Such a standby counts, but
//! only as many as the namespace usually has: one more is a path that has stopped serving.

mod known;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::known::KnownPaths;
use super::namespace::{Namespace, PathState};
use crate::model::{Detail, Event, Moment, Nanos, Now, Reason};
use crate::settings::{Expect, expected_paths};

/// Paths connect, disconnect and change their ANA state one after another, within this time.
const GRACE: Nanos = Nanos::secs(3);
/// While an array hands a namespace over, both paths may serve. After this long it is the new normal.
const SETTLED: Nanos = Nanos::secs(60);
/// How long a namespace that went while short of paths is still owed them if it comes back.
const REMEMBERED: Nanos = Nanos::secs(3600);

/// What makes a namespace the same one. Its name may go to another after a disconnect.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Identity {
    InSubsystem { nqn: String, nsid: u32 },
    Named(String),
}

impl Identity {
    fn of(namespace: &Namespace) -> Self {
        let in_subsystem = |path: &PathState| {
            // Local drives of one make have been known to share an NQN.
            let nqn = path.device.nqn.clone().filter(|_| path.device.transport.is_fabric())?;
            Some(Self::InSubsystem { nqn, nsid: path.device.nsid? })
        };
        // A dm-multipath device stays what it is when its paths go.
        let mut native = namespace.paths.iter().filter(|path| path.device.member_of.is_none());
        native.find_map(in_subsystem).unwrap_or_else(|| Self::Named(namespace.name.into()))
    }
}

/// A namespace's paths, by what they can do.
#[derive(Clone, Copy, Default)]
struct Count {
    usable: u32,
    standby: u32,
    broken: u32,
}

impl Count {
    fn of(namespace: &Namespace) -> Self {
        let mut count = Self::default();
        for path in &namespace.paths {
            match path.unusable {
                None => count.usable += 1,
                Some(why) if why.may_be_standby() => count.standby += 1,
                Some(_) => count.broken += 1,
            }
        }
        count
    }

    fn connected(self) -> u32 {
        self.usable + self.standby
    }
}

/// What is normal for a namespace.
struct Baseline {
    paths: u32,
    /// How many of those may be on standby.
    standby: u32,
    fewer_standby_since: Option<Moment>,
}

impl Baseline {
    /// A path that is down at first sight was up once, and may have been a standby.
    fn new(count: Count) -> Self {
        Self {
            paths: count.connected() + count.broken,
            standby: count.standby + count.broken,
            fewer_standby_since: None,
        }
    }

    fn learn(&mut self, now: Moment, count: Count) {
        if count.connected() > self.paths {
            let added = count.connected() - self.paths;
            self.paths += added;
            self.standby = count.standby.clamp(self.standby, self.standby + added);
        }
        if count.connected() < self.paths || count.standby >= self.standby {
            self.fewer_standby_since = None;
            return;
        }
        let since = *self.fewer_standby_since.get_or_insert(now);
        if now - since >= SETTLED {
            self.standby = count.standby;
        }
    }

    /// The paths that serve, or stand by as usual. With none that serves, a standby is no comfort.
    fn live_paths(&self, count: Count) -> u32 {
        if count.usable == 0 { 0 } else { count.usable + count.standby.min(self.standby) }
    }
}

/// A time with too few paths.
struct Shortage {
    since: Moment,
    /// Once it has outlasted [`GRACE`].
    announced: Option<Event>,
}

struct Tracked {
    baseline: Baseline,
    /// All that its fabric paths have used, so that `[[expect]]` still applies when one has gone.
    interfaces: BTreeSet<String>,
    configured: Option<u32>,
    shortage: Option<Shortage>,
    last_seen: Moment,
}

impl Tracked {
    fn new(now: Moment, count: Count) -> Self {
        let baseline = Baseline::new(count);
        Self { baseline, interfaces: BTreeSet::new(), configured: None, shortage: None, last_seen: now }
    }

    /// What `expect.paths` asks of the namespace.
    fn configured(&mut self, namespace: &Namespace, expects: &[Expect]) -> Option<u32> {
        let mut is_fabric = false;
        for path in namespace.paths.iter().filter(|path| path.device.transport.is_fabric()) {
            is_fabric = true;
            self.interfaces.extend(path.device.interfaces().map(String::from));
        }
        expected_paths(expects, &self.interfaces).filter(|_| is_fabric)
    }

    fn observe(&mut self, now: Now, namespace: &Namespace, expects: &[Expect]) -> Option<Event> {
        let count = Count::of(namespace);
        self.last_seen = now.moment;
        self.baseline.learn(now.moment, count);
        let live = self.baseline.live_paths(count);

        // A new `expect.paths` that the namespace meets is the operator's word that this is how it should be.
        let configured = self.configured(namespace, expects);
        let is_accepted = configured != self.configured && configured.is_some_and(|paths| paths <= live);
        let is_lowered = is_accepted || configured.unwrap_or(0) < self.configured.unwrap_or(0);
        self.configured = configured;
        if is_accepted {
            self.baseline.paths = live;
        }

        let expected = self.baseline.paths.max(configured.unwrap_or(0));
        // A lone path has no redundancy to lose: `path_lost` and `io_stalled` tell of it.
        if live >= expected || expected < 2 {
            let reason = if is_lowered { Reason::Operator } else { Reason::Recovered };
            return self.end(now, reason);
        }
        let shortage = self.shortage.get_or_insert(Shortage { since: now.moment, announced: None });
        if shortage.announced.is_some() || now.moment - shortage.since < GRACE {
            return None;
        }
        shortage.announced = Some(lost(now, namespace, live, expected, self.baseline.paths));
        shortage.announced.clone()
    }

    fn end(&mut self, now: Now, reason: Reason) -> Option<Event> {
        let shortage = self.shortage.take()?;
        let start = shortage.announced?;
        let name = start.detail.device()?;
        let lasted = now.moment - shortage.since;
        let message = match reason {
            Reason::Recovered => format!("{name} has all its paths again after {lasted}."),
            Reason::Operator => format!("{name} has the paths that the configuration now expects."),
            Reason::Shutdown => {
                format!("{name} was still short of paths after {lasted}, when nvmelag stopped.")
            }
            _ => format!("{name} has gone, after {lasted} with too few paths."),
        };
        start.end(now.time, lasted, reason, message)
    }
}

fn lost(now: Now, namespace: &Namespace, live: u32, expected: u32, had: u32) -> Event {
    let name = namespace.name;
    let basis = if expected > had { "that expect.paths asks for" } else { "that it had" };
    let why = match namespace.unusable_paths() {
        unusable if unusable.is_empty() => "the rest are not connected".into(),
        unusable => unusable,
    };
    let message = format!(
        "{name} has {live} of the {expected} paths {basis} ({why}). \
         If that is intended, set expect.paths to match and reload."
    );
    let detail = Detail::RedundancyLost { device: name.into(), live_paths: live, expected_paths: expected };
    Event::new(now.time, detail, message).identified(name)
}

/// Turns looks at the disks into `redundancy_lost` and `redundancy_restored`.
#[derive(Default)]
pub struct Redundancy {
    present: BTreeMap<Identity, Tracked>,
    /// Those that went while they were short of paths.
    missing: BTreeMap<Identity, Tracked>,
}

impl Redundancy {
    /// `paths` are all of the host's disks.
    pub fn observe(&mut self, now: Now, paths: &[PathState], expects: &[Expect]) -> Vec<Event> {
        let mut events = Vec::new();
        let mut gone = std::mem::take(&mut self.present);
        for namespace in Namespace::group(paths).iter().filter(|namespace| namespace.is_multipath()) {
            let identity = Identity::of(namespace);
            let known = gone.remove(&identity).or_else(|| self.missing.remove(&identity));
            let mut tracked = known.unwrap_or_else(|| Tracked::new(now.moment, Count::of(namespace)));
            events.extend(tracked.observe(now, namespace, expects));
            self.present.insert(identity, tracked);
        }
        // One that was whole until it went has been disconnected on purpose, and is forgotten.
        for (identity, mut tracked) in gone {
            if let Some(end) = tracked.end(now, Reason::DeviceGone) {
                events.push(end);
                self.missing.insert(identity, tracked);
            }
        }
        self.missing.retain(|_, tracked| now.moment - tracked.last_seen < REMEMBERED);
        events
    }

    /// Ends all that is under way.
    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        self.present.values_mut().filter_map(|tracked| tracked.end(now, Reason::Shutdown)).collect()
    }
}
