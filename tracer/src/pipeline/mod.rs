//! The one way from the kernel to intervals and events, which `trace`, `top` and the daemon share.

mod journal;
mod observer;
mod poller;
mod port_jobs;
mod requests;
mod selectors;
mod serving;
mod spdk;
mod volumes;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nvmelag_core::model::{Event, Interval, SlowRequest};

pub use self::journal::Journal;
pub use self::observer::Observer;
use self::observer::Poll;
pub use self::watch::{Purpose, Watch};
use crate::config::Live;

/// Tells whoever should hear of an event, and adds it to the journal. It must not block.
pub type Announce = Arc<dyn Fn(Event) + Send + Sync>;

/// What has come out of the pipeline since the last call.
#[derive(Default)]
pub struct Output {
    /// The slow requests that have ended.
    pub slow: Vec<SlowRequest>,
    /// Once a second, with all the events of that second.
    pub interval: Option<Interval>,
}

/// Its user calls [`Self::poll`] whenever [`Self::timeout`] has passed, and [`Self::finish`] at the end.
pub struct Pipeline {
    pub observer: Observer,
    watch: Option<Watch>,
    announce: Announce,
    journal: Journal,
}

impl Pipeline {
    /// `watch` runs by itself, and needs nothing from the pipeline.
    pub fn new(config: Live, watch: Option<Watch>, announce: Announce, journal: Journal) -> Self {
        Self { observer: Observer::new(config, watch.clone()), watch, announce, journal }
    }

    /// How long until [`Self::poll`] has something to do.
    pub fn timeout(&self) -> Duration {
        self.observer.timeout()
    }

    /// Looks at the sources if it is time to.
    pub fn poll(&mut self) -> Result<Output> {
        let poll = self.observer.poll()?;
        Ok(self.pass_on(poll))
    }

    /// Ends the interval now, however short it is.
    pub fn close_early(&mut self) -> Result<Output> {
        let poll = self.observer.close_early()?;
        Ok(self.pass_on(poll))
    }

    /// The rest of the last interval, with the ends of all that was under way.
    pub fn finish(&mut self) -> Result<Output> {
        let poll = self.observer.finish()?;
        if let Some(watch) = &self.watch {
            watch.stop();
        }
        Ok(self.pass_on(poll))
    }

    fn pass_on(&mut self, poll: Poll) -> Output {
        let Poll { events, slow, mut interval } = poll;
        for event in events {
            (self.announce)(event);
        }
        if let Some(interval) = &mut interval {
            let neighbours = self.observer.neighbours().now();
            let events = self.journal.take().into_iter().map(|event| event.with_neighbour(&neighbours));
            interval.events = events.map(|event| event.with_paths(self.observer.devices())).collect();
        }
        Output { slow, interval }
    }
}
