//! From what `-d` was given to the disks and targets that it selects.

use anyhow::{Result, anyhow};
use nvmelag_core::model::{Device, Selection};
use nvmelag_linux::host::select::{self, Resolved, Resolver};
use nvmelag_linux::host::{disks, exports};

use crate::cli::Devices;
use crate::view::names::first_few;

/// An error lists this many of the subsystems that this host serves.
const NQNS_NAMED: usize = 40;

/// A recording may be another host's, so this host's links, partitions and paths say nothing about it.
pub fn in_recording(devices: &Devices) -> Selection {
    Selection::new(devices.names.clone())
}

/// For what the daemon has seen here, which may include disks that have gone since.
pub fn on_this_host(devices: &Devices) -> Selection {
    select::resolve(&devices.names)
}

/// What `trace` and `top` are to observe.
#[derive(Default)]
pub struct Chosen {
    pub traced: Selection,
    /// Everything, unless a word is about this host's target, whose commands are all traced.
    pub shown: Selection,
}

/// Fails with what is known, since `word` is none of that.
fn refuse(word: &Resolved, present: &[&Device]) -> Result<()> {
    let unknown = match &word.obstacle {
        Some(obstacle) => Err(anyhow!("{obstacle}")),
        None => Selection::from_iter([word.selector.clone()]).require(&present.iter().copied()),
    };
    let exported: Vec<String> = exports::backings().into_keys().collect();
    if exported.is_empty() {
        return unknown;
    }
    unknown.map_err(|unknown| anyhow!("{unknown}; this host serves {}", first_few(&exported, NQNS_NAMED)))
}

/// Fails unless each word selects a disk or a subsystem that is here now, or could be an initiator.
pub fn to_trace(devices: &Devices) -> Result<Chosen> {
    if devices.names.is_empty() {
        return Ok(Chosen::default());
    }
    let disks = disks::all();
    let present: Vec<&Device> = disks.values().map(|disk| &*disk.device).collect();
    let words = Resolver::default().resolve(&devices.names, &present);
    for word in &words {
        if word.is_unknown {
            refuse(word, &present)?;
        } else if word.selector.is_guess() {
            let given = word.selector.given();
            log::info!("{given} is no disk or subsystem of this host, so it is taken for an initiator");
        }
    }
    let traced: Selection = words.iter().map(|word| word.selector.clone()).collect();
    // A report finds the disks that an initiator uses in its commands.
    let to_show = |word: Resolved| {
        if word.selector.is_guess() { word.selector.standing_for(Vec::new()) } else { word.selector }
    };
    let is_for_target = words.iter().any(|word| word.selector.is_for_target());
    let shown = if is_for_target { words.into_iter().map(to_show).collect() } else { Selection::default() };
    Ok(Chosen { traced, shown })
}
