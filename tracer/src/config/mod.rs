//! The configuration file.

mod load;
mod url;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

#[cfg(test)]
pub use load::parse;
pub use load::{allows_drive_health, load, load_leniently, read};
use nvmelag_linux::audit::Scope;
use serde::Deserialize;
pub use url::Url;

use nvmelag_core::model::{EventKind, Nanos, Objective, Role, Severity};
use nvmelag_core::settings::{
    Expect, HistoryConfig, QuarantineConfig, RecorderConfig, SpdkConfig, SwitchesConfig, TraceConfig,
    WatchdogConfig, duration,
};
use nvmelag_linux::threads;

/// The whole configuration file, with a default for each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub listen_token_file: Option<PathBuf>,
    pub listen_cert_file: Option<PathBuf>,
    pub listen_key_file: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub runtime_dir: PathBuf,
    pub host: String,
    pub labels: BTreeMap<String, String>,
    pub trace: TraceConfig,
    pub spdk: SpdkConfig,
    pub metrics: MetricsConfig,
    pub watchdog: WatchdogConfig,
    pub quarantine: QuarantineConfig,
    pub recorder: RecorderConfig,
    pub history: HistoryConfig,
    #[serde(rename = "objective")]
    pub objectives: Vec<Objective>,
    #[serde(rename = "hook")]
    pub hooks: Vec<HookConfig>,
    #[serde(rename = "webhook")]
    pub webhooks: Vec<WebhookConfig>,
    pub alertmanager: AlertmanagerConfig,
    pub remote: RemoteConfig,
    pub switches: SwitchesConfig,
    pub expect: Vec<Expect>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 10420).into(),
            listen_token_file: None,
            listen_cert_file: None,
            listen_key_file: None,
            state_dir: "/var/lib/nvmelag".into(),
            runtime_dir: "/run/nvmelag".into(),
            host: nvmelag_linux::host::name(),
            labels: BTreeMap::new(),
            trace: TraceConfig::default(),
            spdk: SpdkConfig::default(),
            metrics: MetricsConfig::default(),
            watchdog: WatchdogConfig::default(),
            quarantine: QuarantineConfig::default(),
            recorder: RecorderConfig::default(),
            history: HistoryConfig::default(),
            objectives: Vec::new(),
            hooks: Vec::new(),
            webhooks: Vec::new(),
            alertmanager: AlertmanagerConfig::default(),
            remote: RemoteConfig::default(),
            switches: SwitchesConfig::default(),
            expect: Vec::new(),
        }
    }
}

impl Config {
    /// With the one that `trace.p99_objective` stands for.
    pub fn all_objectives(&self) -> Vec<Objective> {
        self.objectives.iter().cloned().chain(self.trace.p99_objective.map(Objective::p99)).collect()
    }

    /// What an audit looks at: the interfaces in `only`, or with none all that are not excluded.
    pub fn audit_scope<'a>(&'a self, only: &'a [String]) -> Scope<'a> {
        Scope { host: &self.host, only, exclude: &self.watchdog.exclude, expect: &self.expect }
    }
}

/// The `[metrics]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    pub per_queue: bool,
    /// How many of the busiest tenants to export.
    pub cgroups: usize,
}

/// The `[remote]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RemoteConfig {
    /// Runs a command on the host that takes the place of `{host}`.
    pub command: Vec<String>,
}

impl Default for RemoteConfig {
    fn default() -> Self {
        Self { command: vec!["ssh".into(), "{host}".into()] }
    }
}

fn hook_timeout() -> Nanos {
    Nanos::secs(60)
}

/// A `[[hook]]` table: a program that is run for events.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookConfig {
    pub command: Vec<String>,
    #[serde(default)]
    pub events: Vec<EventKind>,
    #[serde(default)]
    pub roles: Vec<Role>,
    pub min_severity: Option<Severity>,
    #[serde(default, deserialize_with = "duration")]
    pub cooldown: Nanos,
    #[serde(default = "hook_timeout", deserialize_with = "duration")]
    pub timeout: Nanos,
}

/// What a webhook's receiver expects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    /// The event's own JSON.
    #[default]
    Event,
    Slack,
    Pagerduty,
}

/// A `[[webhook]]` table: an address to which events are posted.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    pub url: Option<Url>,
    pub url_file: Option<PathBuf>,
    #[serde(default)]
    pub format: WebhookFormat,
    pub routing_key_file: Option<PathBuf>,
    #[serde(default)]
    pub events: Vec<EventKind>,
    #[serde(default)]
    pub roles: Vec<Role>,
    pub min_severity: Option<Severity>,
    #[serde(default, deserialize_with = "duration")]
    pub cooldown: Nanos,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

/// The `[alertmanager]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertmanagerConfig {
    pub urls: Vec<Url>,
    pub min_severity: Option<Severity>,
    /// Alertmanager tells nobody of an alert that is resolved within its `group_wait`, which is 30 s by default.
    #[serde(deserialize_with = "duration")]
    pub min_firing: Nanos,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl Default for AlertmanagerConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            min_severity: None,
            min_firing: Nanos::secs(45),
            token_file: None,
            ca_file: None,
        }
    }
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
    use nvmelag_core::testing::project_file;

    /// Every key below `table`, as the parser lists them when it meets an unknown one.
    fn keys(table: &str) -> Vec<String> {
        let header = match table {
            "" => String::new(),
            "objective" | "hook" | "webhook" | "expect" => format!("[[{table}]]"),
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
        let manual = project_file("docs/reference/configuration.md");
        let (table, _) = manual.split_once("\n## ").unwrap();
        let listed: Vec<&str> =
            table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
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
        parse(&nvmelag_core::text::join(lines(), "\n")).unwrap();
        let defaults =
            lines().take_while(|line| *line != "[[objective]]").filter(|line| !line.contains("# example"));
        assert_eq!(
            format!("{:?}", parse(&nvmelag_core::text::join(defaults, "\n")).unwrap()),
            format!("{:?}", Config::default())
        );
    }
}
