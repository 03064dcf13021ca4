//! Reads the configuration, and explains what is wrong with it.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::{Config, WebhookConfig, WebhookFormat};
use crate::files::input;
use nvmelag_core::model::{Nanos, TraceDetail};
use nvmelag_core::settings::QuarantineMode;
use nvmelag_core::text;

const DEFAULT_PATH: &str = "/etc/nvmelag/config.toml";
const MAX_MIB: u64 = 1;

/// In a folder that cannot be read, a file only seems to be missing.
fn is_surely_missing(path: &Path) -> bool {
    !path.exists() && path.parent().is_some_and(|folder| folder.read_dir().is_ok() || !folder.exists())
}

/// Only the default file may be missing.
pub fn read(given: Option<&Path>) -> Result<String> {
    let path = given.unwrap_or(Path::new(DEFAULT_PATH));
    if given.is_none() && is_surely_missing(path) {
        return Ok(String::new());
    }
    input::read(path, MAX_MIB).with_context(|| format!("cannot read the configuration {}", path.display()))
}

pub fn load(given: Option<&Path>) -> Result<Config> {
    let path = given.unwrap_or(Path::new(DEFAULT_PATH));
    parse(&read(given)?).map_err(|(line, problem)| anyhow!("{}:{line}: {problem}", path.display()))
}

/// Only the two directories, if need be: a mistake elsewhere must not keep a NIC from being restored.
pub fn load_leniently(given: Option<&Path>) -> Result<Config> {
    load(given).or_else(|error| {
        let source = read(given)?;
        let directories = source
            .lines()
            .filter(|line| key_of(line).is_some_and(|key| ["state_dir", "runtime_dir"].contains(&key)));
        let Ok(config) = parse(&text::join(directories, "\n")) else { return Err(error) };
        log::warn!("{error:#}; going on with state_dir {}", config.state_dir.display());
        Ok(config)
    })
}

/// For a file that cannot be parsed: a mistake in it must not undo `drive_health = false`.
pub fn allows_drive_health(source: &str) -> bool {
    let code = source.lines().filter_map(|line| line.split('#').next());
    let mut values = code.filter_map(|code| Some(code.split_once("drive_health")?.1));
    values.all(|value| value.trim_start_matches([' ', '\t', '=']).starts_with("true"))
}

/// An error has its line number.
pub fn parse(source: &str) -> Result<Config, (usize, String)> {
    let has_bad_bytes =
        |line: &str| line.split('#').next().is_some_and(|code| code.contains(char::REPLACEMENT_CHARACTER));
    if let Some(line) = source.lines().position(has_bad_bytes) {
        return Err((line + 1, "this line is not UTF-8: save the file as UTF-8".into()));
    }
    let config: Config = toml::from_str(source).map_err(|error| explain(source, &error))?;
    match flaw(&config) {
        Some((key, problem)) => Err((line_of(source, key), format!("{key}: {problem}"))),
        None => Ok(config),
    }
}

/// The number of the line that sets a dotted key, or else of one that mentions it, or else 1.
fn line_of(source: &str, key: &str) -> usize {
    let last = key.rsplit('.').next().unwrap_or(key);
    let setting = source.lines().position(|line| key_of(line).is_some_and(|found| found.ends_with(last)));
    let line = setting.or_else(|| source.lines().position(|line| line.contains(last)));
    line.map_or(1, |line| line + 1)
}

fn key_of(line: &str) -> Option<&str> {
    let key = line.split_once('=')?.0.trim();
    key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)).then_some(key)
}

fn explain(source: &str, error: &toml::de::Error) -> (usize, String) {
    let start = source.floor_char_boundary(error.span().map_or(0, |span| span.start));
    let line = source[..start].matches('\n').count();
    let key = source.lines().take(line + 1).filter_map(key_of).last();
    let is_on_a_key = !source.lines().nth(line).is_some_and(|line| line.trim_start().starts_with('['));
    let named = key.filter(|_| is_on_a_key).map(|key| format!("{key}: ")).unwrap_or_default();
    let message = error.message();
    // serde's words are: unknown field `a`, expected one of `b`, `c`
    let mut quoted = message.split('`').skip(1).step_by(2);
    let guess = quoted.next().and_then(|wrong| Some((wrong, text::nearest(wrong, quoted)?)));
    let problem = match guess {
        Some((wrong, near)) if message.starts_with("unknown field") => {
            format!("unknown key `{wrong}`: the nearest valid key is `{near}`")
        }
        Some((wrong, near)) if message.starts_with("unknown variant") => {
            format!("{named}unknown value `{wrong}`: the nearest valid one is `{near}`")
        }
        _ => format!("{named}{message}").replace("expected u32", "expected a whole number"),
    };
    // A value of the wrong type is quoted back, and a URL may hold a secret.
    let parts = problem.split('"').map(|part| if part.contains("://") { "…" } else { part });
    (line + 1, text::join(parts, "\""))
}

/// Whether Alertmanager takes the name, and alerts do not already use it.
fn is_free_label(name: &str) -> bool {
    const TAKEN: [&str; 9] =
        ["alertname", "host", "severity", "interface", "priority", "direction", "role", "device", "test"];
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !TAKEN.contains(&name)
}

/// The first key whose value is of the right type but cannot work.
fn flaw(config: &Config) -> Option<(&'static str, &'static str)> {
    let Config { trace, watchdog, quarantine, .. } = config;
    let within = |value: Nanos, least_millis, most_seconds| {
        (Nanos::millis(least_millis)..=Nanos::secs(most_seconds)).contains(&value)
    };
    let is_on = quarantine.mode == QuarantineMode::On;
    let is_timeout = |timeout: Nanos| timeout == Nanos::ZERO || within(timeout, 1, 65);
    let is_cable = |metres: f64| (0.0..=100_000.0).contains(&metres);
    let is_pagerduty = |webhook: &WebhookConfig| webhook.format == WebhookFormat::Pagerduty;
    let every_webhook = |holds: &dyn Fn(&WebhookConfig) -> bool| config.webhooks.iter().all(holds);
    let rules = [
        (!config.host.is_empty(), "host", "must not be empty"),
        (!config.state_dir.as_os_str().is_empty(), "state_dir", "must not be empty"),
        (!config.runtime_dir.as_os_str().is_empty(), "runtime_dir", "must not be empty"),
        (
            config.labels.keys().all(|name| is_free_label(name)),
            "labels",
            "a name must be letters, digits and _, and not one that alerts already have",
        ),
        (
            config.listen_cert_file.is_some() == config.listen_key_file.is_some(),
            "listen_cert_file",
            "and `listen_key_file` go together",
        ),
        (within(trace.stall, 100, 3600), "trace.stall", "must be from 100ms to 1h"),
        (
            !trace.totals_only || trace.detail != Some(TraceDetail::Auto),
            "trace.totals_only",
            "cannot be true beside detail = \"auto\"",
        ),
        (trace.p99_objective != Some(Nanos::ZERO), "trace.p99_objective", "must be more than 0"),
        (
            within(watchdog.detect, 100, 60),
            "watchdog.detect",
            "must be from 100ms to 60s, so that several reads fit in it",
        ),
        (within(watchdog.restore, 100, 3600), "watchdog.restore", "must be from 100ms to 1h"),
        (
            watchdog.nic_stall_timeout.is_none_or(is_timeout),
            "watchdog.nic_stall_timeout",
            "must be from 1ms to 65s, or 0s for off",
        ),
        (
            !is_on || !quarantine.priorities.is_empty(),
            "quarantine.mode",
            "\"on\" needs `priorities`, such as [3]",
        ),
        (!is_on || watchdog.enabled, "quarantine.mode", "\"on\" needs the watchdog to be enabled"),
        (within(quarantine.hold, 1000, 3600), "quarantine.hold", "must be from 1s to 1h"),
        (quarantine.max_per_hour > 0, "quarantine.max_per_hour", "must be at least 1"),
        (
            config.hooks.iter().all(|hook| hook.command.first().is_some_and(|name| !name.is_empty())),
            "hook.command",
            "must name a program",
        ),
        (config.hooks.iter().all(|hook| hook.timeout > Nanos::ZERO), "hook.timeout", "must be more than 0"),
        (
            every_webhook(&|each| each.url.is_some() || each.url_file.is_some() || is_pagerduty(each)),
            "webhook",
            "needs `url` or `url_file`",
        ),
        (
            every_webhook(&|each| each.url.is_none() || each.url_file.is_none()),
            "webhook.url_file",
            "cannot stand beside `url`",
        ),
        (
            every_webhook(&|each| each.routing_key_file.is_some() == is_pagerduty(each)),
            "webhook.format",
            "\"pagerduty\" and `routing_key_file` go together",
        ),
        (config.expect.iter().all(|expect| expect.paths != Some(0)), "expect.paths", "must be at least 1"),
        (
            config
                .expect
                .iter()
                .all(|e| e.switch.and_then(|switch| switch.cable_metres).is_none_or(is_cable)),
            "expect.switch.cable_metres",
            "must be from 0 to 100000",
        ),
    ];
    rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, problem)| (key, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(source: &str) -> String {
        let (line, problem) = parse(source).unwrap_err();
        format!("{line}: {problem}")
    }

    #[test]
    fn errors_name_the_line_the_key_and_what_would_do() {
        for (source, expected) in [
            ("\n[watchdog]\ndetct = \"1s\"", "3: unknown key `detct`: the nearest valid key is `detect`"),
            ("[watchdg]", "1: unknown key `watchdg`: the nearest valid key is `watchdog`"),
            (
                "[watchdog]\ndetect = \"soon\"",
                "2: detect: \"soon\" is not a duration such as 400ms, 10s or 5m",
            ),
            ("[trace]\nstall = 5", "2: stall: expected a duration in quotes, such as \"400ms\" or \"10s\""),
            ("[quarantine]\npriorities = [\n 3,\n 9]", "2: priorities: 9 is not a priority from 0 to 7"),
            (
                "[quarantine]\nmode = \"dryrun\"",
                "2: mode: unknown value `dryrun`: the nearest valid one is `dry-run`",
            ),
            ("[quarantine]\nmode = \"on\"", "2: quarantine.mode: \"on\" needs `priorities`, such as [3]"),
            (
                "[watchdog]\n\ndetect = \"1ms\"",
                "3: watchdog.detect: must be from 100ms to 60s, so that several reads fit in it",
            ),
            ("[[objective]]\npercentile = 99", "1: missing field `latency`"),
            (
                "[[objective]]\nlatency = '1ms'\n[[objective]]\nlatency = '0s'",
                "4: latency: must be more than 0",
            ),
            (
                "[[objective]]\npercentile = 0.99",
                "2: percentile: must be at least 1 and less than 100, such as 99.9, and not 0.99",
            ),
            ("[[objective]]\nop = 'reads'", "2: op: unknown value `reads`: the nearest valid one is `read`"),
            (
                "[[objective]]\nfor = 30",
                "2: for: expected a duration in quotes, such as \"400ms\" or \"10s\"",
            ),
            ("[[expect]]\npaths = 0", "2: expect.paths: must be at least 1"),
            ("[[hook]]\ncommand = []", "2: hook.command: must name a program"),
        ] {
            assert_eq!(error(source), expected);
        }
    }

    #[test]
    fn a_broken_file_still_forbids_admin_commands() {
        let sources =
            ["[", "[\n#drive_health = false", "[\ndrive_health = true", "trace = { drive_health=false"];
        assert_eq!(sources.map(allows_drive_health), [true, true, true, false]);
    }

    #[test]
    fn a_url_is_never_quoted_back() {
        for source in ["[alertmanager]\nurls = \"https://x/s3cret\"", "[[webhook]]\nurl = \"ftp://x/s3cret\""]
        {
            assert!(
                error(source).starts_with("2: url") && !error(source).contains("s3cret"),
                "{}",
                error(source)
            );
        }
    }

    #[test]
    fn a_file_from_windows_works() {
        let config =
            parse(&text::decode(b"\xef\xbb\xbf# caf\xe9\r\n[watchdog]\r\ndetect = \"1s\"\r\n")).unwrap();
        assert_eq!(config.watchdog.detect, Nanos::SECOND);
    }
}
