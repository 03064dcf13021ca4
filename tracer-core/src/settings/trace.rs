//! Which disks to trace, and what counts as too slow.

use serde::Deserialize;

use super::{Globs, duration, some_duration};
use crate::model::{Device, Nanos, STALL, Selection, TraceDetail, Volume};

/// The `[trace]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceConfig {
    pub enabled: bool,
    pub devices: Globs,
    pub exclude: Globs,
    #[serde(deserialize_with = "duration")]
    pub stall: Nanos,
    pub detail: TraceDetail,
    /// The older way to ask for [`TraceDetail::Totals`].
    pub totals_only: bool,
    #[serde(deserialize_with = "some_duration")]
    pub p99_objective: Option<Nanos>,
    /// What `-d` was given. It takes the place of `devices` and `exclude`.
    #[serde(skip)]
    pub selection: Selection,
}

impl Default for TraceConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            devices: Globs::default(),
            exclude: Globs::default(),
            stall: STALL,
            detail: TraceDetail::default(),
            totals_only: false,
            p99_objective: None,
            selection: Selection::default(),
        }
    }
}

impl TraceConfig {
    /// What `detail` and `totals_only` ask for together.
    pub fn wanted_detail(&self) -> TraceDetail {
        if self.totals_only { TraceDetail::Totals } else { self.detail }
    }

    /// Whether the disk is to be traced.
    pub fn selects(&self, device: &Device) -> bool {
        if !self.selection.is_everything() {
            return self.selection.contains(device);
        }
        let is_in = |globs: &Globs| device.names().any(|name| globs.matches(name));
        (self.devices.is_empty() || is_in(&self.devices) || self.lists_volume_of(device))
            && !is_in(&self.exclude)
    }

    /// A volume only brings its members in. To exclude it leaves them, since other volumes may lie on them.
    fn lists_volume_of(&self, device: &Device) -> bool {
        let mut names = device.volumes.iter().flat_map(Volume::names);
        names.any(|name| self.devices.matches(&name) || self.devices.matches(&format!("/dev/{name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_brings_its_members_in_and_does_not_take_them_out() {
        let volume = Volume { name: "dm-0".into(), label: Some("vg-db".into()) };
        let member = Device { volumes: vec![volume], ..Device::named("sda") };
        let config = |text: &str| toml::from_str::<TraceConfig>(text).unwrap();
        for name in ["dm-0", "vg-*", "/dev/vg/db", "/dev/mapper/vg-db"] {
            let listing = config(&format!("devices = ['{name}']"));
            assert!(listing.selects(&member) && !listing.selects(&Device::named("sdb")), "{name}");
        }
        assert!(config("exclude = ['dm-*']").selects(&member));
        assert!(!config("devices = ['dm-0']\nexclude = ['sda']").selects(&member));
    }
}
