//! A live trace, as `trace` and `top` run it.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Result;

use crate::cli::Devices;
use crate::config::{Config, Globs, Live};
use crate::host::select;
use crate::model::{Event, Nanos, Setup};
use crate::nic::{Purpose, Watch};
use crate::observe::{Observer, Sighting};
use crate::probe::Options;

pub struct Session {
    observer: Observer,
    watch: Option<Watch>,
    pause_events: Receiver<Event>,
    /// Those of the interval under way.
    events: Vec<Event>,
}

impl Session {
    /// Devices on the command line take the place of those in the configuration.
    pub fn attach(mut config: Config, devices: &Devices, options: Options) -> Result<Self> {
        if !devices.names.is_empty() {
            config.trace.devices = Globs::exactly(&select::devices(&devices.names)?);
            config.trace.exclude = Globs::default();
        }
        let (sender, pause_events) = mpsc::channel();
        let config = Live::new(config);
        let start = || Watch::start(config.clone(), Purpose::Observe, move |event| drop(sender.send(event)));
        let watch = config.get().watchdog.enabled.then(start).transpose()?;
        let mut observer = Observer::new(config, watch.clone());
        observer.attach(options)?;
        watch.iter().for_each(|watch| watch.settle(Nanos::millis(200)));
        Ok(Self { observer, watch, pause_events, events: Vec::new() })
    }

    /// The NICs' settings are read only for a recording.
    pub fn begin(&mut self, is_recorded: bool) -> Result<Setup> {
        let nics = if is_recorded { self.observer.nic_settings() } else { BTreeMap::new() };
        let setup = Setup { nics, ..self.observer.setup() };
        self.observer.begin()?;
        Ok(setup)
    }

    pub fn patience(&self) -> Duration {
        self.observer.patience()
    }

    fn with_events(&mut self, mut sighting: Sighting) -> Sighting {
        sighting
            .events
            .extend(self.pause_events.try_iter().map(|event| event.with_paths(self.observer.devices())));
        self.events.extend(sighting.events.iter().cloned());
        if let Some(interval) = &mut sighting.interval {
            interval.events = std::mem::take(&mut self.events);
        }
        sighting
    }

    pub fn look(&mut self) -> Result<Sighting> {
        self.observer.look().map(|sighting| self.with_events(sighting))
    }

    pub fn finish(&mut self) -> Result<Sighting> {
        let sighting = self.observer.finish()?;
        self.watch.iter().for_each(Watch::stop);
        Ok(self.with_events(sighting))
    }
}
