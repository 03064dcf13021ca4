//! The paths that each namespace is known to have had, as they outlast the daemon. Nothing on the host shows
//! a path that the kernel has given up, so a restart would otherwise take the loss for normal.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Baseline, Identity, Redundancy, Tracked};
use crate::model::Moment;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KnownNamespace {
    identity: Identity,
    paths: u32,
    standby: u32,
    interfaces: BTreeSet<String>,
    configured: Option<u32>,
    is_short: bool,
}

/// What [`Redundancy`] has learned. It is stored, so a field keeps its name and its meaning.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownPaths(Vec<KnownNamespace>);

impl Redundancy {
    pub fn known_paths(&self) -> KnownPaths {
        let present = self.present.iter().map(|each| (each, each.1.shortage.is_some()));
        let all = present.chain(self.missing.iter().map(|each| (each, true)));
        let describe = |((identity, tracked), is_short): ((&Identity, &Tracked), bool)| KnownNamespace {
            identity: identity.clone(),
            paths: tracked.baseline.paths,
            standby: tracked.baseline.standby,
            interfaces: tracked.interfaces.clone(),
            configured: tracked.configured,
            is_short,
        };
        KnownPaths(all.map(describe).collect())
    }

    /// Goes on from what an earlier run knew.
    pub fn resume(known: KnownPaths, now: Moment) -> Self {
        let mut redundancy = Self::default();
        for KnownNamespace { identity, paths, standby, interfaces, configured, is_short } in known.0 {
            let baseline = Baseline { paths, standby: standby.min(paths), fewer_standby_since: None };
            let tracked = Tracked { baseline, interfaces, configured, shortage: None, last_seen: now };
            if is_short { &mut redundancy.missing } else { &mut redundancy.present }
                .insert(identity, tracked);
        }
        redundancy
    }
}
