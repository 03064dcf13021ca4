//! The daemon's present state, in the shape of `status --json`.

use serde::{Deserialize, Serialize};

use super::hub::Hub;
use crate::clock;
use crate::model::{Event, EventKind, Nanos, Pause, PauseState, Sources};
use crate::quarantine::Holding;
use crate::recording::{SavedRecording, Store};
use crate::report::{PortReport, PriorityReport};
use crate::threads::lock;

/// Over the last second.
#[derive(Serialize, Deserialize)]
pub struct DeviceStatus {
    pub name: String,
    pub usable: bool,
    pub iops: Option<f64>,
    pub p99_ns: Option<Nanos>,
    pub oldest_inflight_ns: Option<Nanos>,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub nvmelag: String,
    pub host: String,
    pub uptime_seconds: f64,
    pub recorded_seconds: f64,
    /// Each source's problem, or null.
    pub sources: Sources,
    pub devices: Vec<DeviceStatus>,
    pub pfc: Vec<PriorityReport>,
    pub ports: Vec<PortReport>,
    /// The events that have started and not ended.
    pub active: Vec<Event>,
    pub quarantines: Vec<Holding>,
    pub recordings: Vec<SavedRecording>,
}

impl Status {
    pub(super) fn of(hub: &Hub) -> Self {
        let config = hub.config.get();
        let (pfc, ports) = hub.with_watchdog(|watchdog| {
            let lanes = watchdog
                .ports()
                .iter()
                .flat_map(|(name, port)| port.lanes.iter().map(move |lane| (name, lane)));
            let rows = lanes.map(|(name, (&lane, watch))| {
                PriorityReport::new(Some(name), lane, &Pause { state: Some(watch.state()), ..watch.totals })
            });
            (rows.collect(), PortReport::all(watchdog))
        });
        let devices = {
            let totals = lock(&hub.totals);
            let each = totals.latest.iter().filter_map(|(id, latest)| {
                Some(DeviceStatus {
                    name: totals.activity.devices.get(id)?.device.name.clone(),
                    usable: latest.is_usable,
                    iops: totals.is_tracing.then_some(latest.iops),
                    p99_ns: latest.p99,
                    oldest_inflight_ns: totals.is_complete.then_some(latest.oldest),
                })
            });
            each.collect()
        };
        let recorded_seconds = lock(&hub.recorded).0.seconds();
        Self {
            version: 1,
            nvmelag: env!("CARGO_PKG_VERSION").into(),
            host: config.host.clone(),
            uptime_seconds: (clock::moment() - hub.started).seconds(),
            recorded_seconds,
            sources: hub.sources(),
            devices,
            pfc,
            ports,
            active: hub.active(),
            quarantines: hub.holding(),
            recordings: Store::in_state_dir(&config.state_dir).list(),
        }
    }

    pub fn is_alarming(&self) -> bool {
        self.pfc.iter().any(|row| row.state >= Some(PauseState::Suspect))
            || self.active.iter().any(|event| event.kind == EventKind::IoStalled)
            || !self.quarantines.is_empty()
    }
}
