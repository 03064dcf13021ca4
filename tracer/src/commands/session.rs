//! Starts the pipeline for `trace` and `top`, which have no daemon around it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use nvmelag_core::model::{Event, Nanos, Selection, Setup};
use nvmelag_linux::probe::Options;

use crate::config::{Config, Live};
use crate::pipeline::{Announce, Journal, Pipeline, Purpose, Watch};

/// How long the start waits for the first read of each NIC.
const FIRST_READ_TIMEOUT: Nanos = Nanos::millis(200);

/// Its watchdog changes nothing. Devices on the command line take the place of those in the
/// configuration. `tell` hears of each event as it happens.
pub fn attach(mut config: Config, traced: Selection, options: Options, tell: fn(&Event)) -> Result<Pipeline> {
    let is_chosen = !traced.is_everything();
    if is_chosen {
        (config.trace.devices, config.trace.exclude) = (traced, Selection::default());
    }
    let has_words = !is_chosen || config.objectives.iter().any(|each| !each.devices.is_everything());
    let config = Live::new(config);
    let journal = Journal::default();
    let for_events = journal.clone();
    let announce: Announce = Arc::new(move |event| {
        tell(&event);
        for_events.add(event);
    });
    let mut watch = None;
    if config.get().watchdog.enabled {
        let announce = announce.clone();
        watch = Some(Watch::start(config.clone(), Purpose::Observe, move |event| announce(event))?);
    }
    let mut pipeline = Pipeline::new(config, watch.clone(), announce, journal);
    if has_words {
        pipeline.observer.resolve_selectors();
    }
    pipeline.observer.attach(options)?;
    // With `-d`, the configuration's words are expected to name disks that are not traced.
    if let Some(problem) = pipeline.observer.selector_problem().filter(|_| !is_chosen) {
        log::warn!("{problem}");
    }
    if let Some(watch) = &watch {
        watch.settle(FIRST_READ_TIMEOUT);
    }
    Ok(pipeline)
}

/// Starts the first interval. The NICs' settings are read only for a recording.
pub fn begin(pipeline: &mut Pipeline, is_recorded: bool) -> Result<Setup> {
    let observer = &mut pipeline.observer;
    let nics = if is_recorded { observer.nic_settings() } else { BTreeMap::new() };
    observer.begin()?;
    Ok(Setup { nics, ..observer.setup() })
}
