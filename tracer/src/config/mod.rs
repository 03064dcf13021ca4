//! The configuration file.

mod load;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
#[cfg(test)]
pub use load::parse;
pub use load::{load, load_leniently};
use serde::Deserialize;
pub use values::{Globs, Url};
use values::{duration, some_duration};

use crate::model::{Device, Dscp, EventKind, Nanos, PriorityMask, Role, STALL};
use crate::threads;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    pub runtime_dir: PathBuf,
    pub host: String,
    pub labels: BTreeMap<String, String>,
    pub trace: TraceConfig,
    pub metrics: MetricsConfig,
    pub watchdog: WatchdogConfig,
    pub quarantine: QuarantineConfig,
    pub recorder: RecorderConfig,
    #[serde(rename = "hook")]
    pub hooks: Vec<HookConfig>,
    #[serde(rename = "webhook")]
    pub webhooks: Vec<WebhookConfig>,
    pub alertmanager: AlertmanagerConfig,
    pub expect: Vec<Expect>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 10420).into(),
            state_dir: "/var/lib/nvmelag".into(),
            runtime_dir: "/run/nvmelag".into(),
            host: crate::host::name(),
            labels: BTreeMap::new(),
            trace: TraceConfig::default(),
            metrics: MetricsConfig::default(),
            watchdog: WatchdogConfig::default(),
            quarantine: QuarantineConfig::default(),
            recorder: RecorderConfig::default(),
            hooks: Vec::new(),
            webhooks: Vec::new(),
            alertmanager: AlertmanagerConfig::default(),
            expect: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceConfig {
    pub enabled: bool,
    pub devices: Globs,
    pub exclude: Globs,
    #[serde(deserialize_with = "duration")]
    pub stall: Nanos,
    pub totals_only: bool,
    #[serde(deserialize_with = "some_duration")]
    pub p99_objective: Option<Nanos>,
}

impl Default for TraceConfig {
    fn default() -> Self {
        let (devices, exclude) = Default::default();
        Self { enabled: true, devices, exclude, stall: STALL, totals_only: false, p99_objective: None }
    }
}

impl TraceConfig {
    pub fn selects(&self, device: &Device) -> bool {
        let is_in = |globs: &Globs| device.names().any(|name| globs.matches(name));
        (self.devices.is_empty() || is_in(&self.devices)) && !is_in(&self.exclude)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    pub per_queue: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WatchdogConfig {
    pub enabled: bool,
    pub interfaces: Globs,
    pub exclude: Globs,
    #[serde(deserialize_with = "duration")]
    pub detect: Nanos,
    #[serde(deserialize_with = "duration")]
    pub restore: Nanos,
    #[serde(deserialize_with = "some_duration")]
    pub nic_stall_timeout: Option<Nanos>,
}

impl Default for WatchdogConfig {
    fn default() -> Self {
        let (interfaces, exclude) = Default::default();
        let (detect, restore) = (Nanos::millis(400), Nanos::secs(2));
        Self { enabled: true, interfaces, exclude, detect, restore, nic_stall_timeout: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QuarantineMode {
    Off,
    DryRun,
    On,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuarantineConfig {
    pub mode: QuarantineMode,
    pub priorities: PriorityMask,
    #[serde(deserialize_with = "duration")]
    pub hold: Nanos,
    pub max_per_hour: u32,
    pub spare_last_path: bool,
}

impl Default for QuarantineConfig {
    fn default() -> Self {
        let (mode, priorities) = (QuarantineMode::Off, PriorityMask::default());
        Self { mode, priorities, hold: Nanos::secs(60), max_per_hour: 3, spare_last_path: true }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecorderConfig {
    #[serde(deserialize_with = "duration")]
    pub keep: Nanos,
    pub max_disk: ByteSize,
    pub max_memory: ByteSize,
}

impl Default for RecorderConfig {
    fn default() -> Self {
        Self { keep: Nanos::secs(30 * 60), max_disk: ByteSize::mib(256), max_memory: ByteSize::mib(48) }
    }
}

fn hook_timeout() -> Nanos {
    Nanos::secs(60)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookConfig {
    pub command: Vec<String>,
    #[serde(default)]
    pub events: Vec<EventKind>,
    #[serde(default)]
    pub roles: Vec<Role>,
    #[serde(default, deserialize_with = "duration")]
    pub cooldown: Nanos,
    #[serde(default = "hook_timeout", deserialize_with = "duration")]
    pub timeout: Nanos,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    pub url: Url,
    #[serde(default)]
    pub events: Vec<EventKind>,
    #[serde(default)]
    pub roles: Vec<Role>,
    #[serde(default, deserialize_with = "duration")]
    pub cooldown: Nanos,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertmanagerConfig {
    pub urls: Vec<Url>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

/// How some interfaces are meant to be set up.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    pub interfaces: Globs,
    pub priorities: Option<PriorityMask>,
    pub dscp: Vec<Dscp>,
    pub mtu: Option<u32>,
    pub switch: Option<Switch>,
}

/// The thresholds of the switch port, which a host cannot read.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Switch {
    pub k_min: Option<ByteSize>,
    pub k_max: Option<ByteSize>,
    pub xoff: Option<ByteSize>,
    pub headroom: Option<ByteSize>,
    pub cable_metres: Option<f64>,
}

/// The configuration in force, which a reload replaces.
#[derive(Clone)]
pub struct Live(Arc<Mutex<Arc<Config>>>);

impl Live {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(config))))
    }

    pub fn get(&self) -> Arc<Config> {
        threads::lock(&self.0).clone()
    }

    pub fn set(&self, config: Config) {
        *threads::lock(&self.0) = Arc::new(config);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::project_file;

    /// Every key below `table`, as the parser lists them when it meets an unknown one.
    fn keys(table: &str) -> Vec<String> {
        let header = match table {
            "" => String::new(),
            "hook" | "webhook" | "expect" => format!("[[{table}]]"),
            "expect.switch" => "[[expect]]\n[expect.switch]".into(),
            _ => format!("[{table}]"),
        };
        let error = toml::from_str::<Config>(&format!("{header}\nunheard_of = 1")).err();
        let Some(listed) =
            error.as_ref().and_then(|error| error.message().strip_prefix("unknown field `unheard_of`"))
        else {
            return vec![table.into()];
        };
        listed
            .split('`')
            .skip(1)
            .step_by(2)
            .flat_map(|key| keys(format!("{table}.{key}").trim_start_matches('.')))
            .collect()
    }

    #[test]
    fn the_manual_lists_every_key_and_no_other() {
        let manual = project_file("docs/configuration.md");
        let listed: Vec<&str> =
            manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
        assert_eq!(listed, keys(""));
    }

    #[test]
    fn the_sample_file_has_every_key_and_shows_the_real_defaults() {
        let sample = project_file("deploy/config.toml");
        let lines =
            || sample.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
        assert!(
            keys("").iter().all(|key| sample.contains(&format!("{} = ", key.rsplit('.').next().unwrap())))
        );
        parse(&crate::text::join(lines(), "\n")).unwrap();
        let defaults =
            lines().take_while(|line| *line != "[[hook]]").filter(|line| !line.contains("# example"));
        assert_eq!(
            format!("{:?}", parse(&crate::text::join(defaults, "\n")).unwrap()),
            format!("{:?}", Config::default())
        );
    }
}
