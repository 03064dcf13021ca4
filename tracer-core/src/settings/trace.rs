//! Which disks to trace, and what counts as too slow.

use serde::Deserialize;

use super::{duration, some_duration};
use crate::model::{Device, Nanos, STALL, Selection, Target, TraceDetail};

/// The `[trace]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent settings")]
pub struct TraceConfig {
    pub enabled: bool,
    pub devices: Selection,
    pub exclude: Selection,
    #[serde(deserialize_with = "duration")]
    pub stall: Nanos,
    /// Its default depends on the command.
    pub detail: Option<TraceDetail>,
    /// The older way to ask for [`TraceDetail::Totals`].
    pub totals_only: bool,
    #[serde(deserialize_with = "some_duration")]
    pub p99_objective: Option<Nanos>,
    /// Whether nvmelag may send a local drive an admin command.
    pub drive_health: bool,
    /// Whether the daemon times calls while there is trouble.
    pub calls_in_trouble: bool,
}

impl Default for TraceConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            devices: Selection::default(),
            exclude: Selection::default(),
            stall: STALL,
            detail: None,
            totals_only: false,
            p99_objective: None,
            drive_health: true,
            calls_in_trouble: true,
        }
    }
}

impl TraceConfig {
    /// What `detail` and `totals_only` ask for together, or else `usual`.
    pub fn detail_or(&self, usual: TraceDetail) -> TraceDetail {
        if self.totals_only { TraceDetail::Totals } else { self.detail.unwrap_or(usual) }
    }

    /// Whether the disk is to be traced.
    pub fn selects(&self, device: &Device) -> bool {
        self.devices.contains(device) && !self.exclude.excludes(device)
    }

    /// Whether a controller of this host's target is followed: by its own words, or by a disk under it.
    pub fn selects_target(&self, target: &Target) -> bool {
        let mut disks =
            target.namespaces.values().flat_map(|served| &served.backing).flat_map(|backing| &backing.disks);
        let is_selected = self.devices.is_everything()
            || self.devices.names_target(target)
            || disks.any(|name| self.selects(&Device::named(name)));
        is_selected && !self.exclude.names_target(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Transport, Volume};
    use crate::testing::path;

    fn config(text: &str) -> TraceConfig {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn both_lists_take_the_words_of_the_command_line() {
        let disk = Device {
            address: Some("traddr=10.0.1.2,trsvcid=4420".into()),
            mounts: vec!["/srv/db".into()],
            volumes: vec![Volume { name: "dm-0".into(), label: Some("vg-db".into()) }],
            ..path("nvme1c1n1", Transport::Tcp)
        };
        let other = Device::named("sdb");
        for word in
            ["/dev/nvme1n1", "nqn.*:one", "10.0.1.2:4420", "eth0", "/srv/db/", "dm-0", "/dev/vg/*", "vg-db"]
        {
            let [listing, excluding] =
                ["devices", "exclude"].map(|key| config(&format!("{key} = ['{word}']")));
            assert!(listing.selects(&disk) && !listing.selects(&other), "{word}");
            assert!(!excluding.selects(&disk) && excluding.selects(&other), "{word}");
        }
        assert!(toml::from_str::<TraceConfig>("devices = ['nvme[']").is_err());
    }

    #[test]
    fn excluding_dm_devices_leaves_their_members() {
        let volume = Volume { name: "dm-0".into(), label: Some("mpatha".into()) };
        let member = Device { volumes: vec![volume], member_of: Some("dm-0".into()), ..Device::named("sda") };
        for word in ["dm-*", "dm-0"] {
            let config = config(&format!("exclude = ['{word}']"));
            assert!(config.selects(&member) && !config.selects(&Device::named("dm-0")), "{word}");
        }
        assert!(!config("devices = ['dm-0']\nexclude = ['sda']").selects(&member));
    }
}
