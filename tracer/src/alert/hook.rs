//! Runs an operator's program for an event, with no shell in between.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use wait_timeout::ChildExt;

use super::Notice;
use crate::config::HookConfig;
use nvmelag_core::model::Priority;
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text;
use nvmelag_linux::program::{self, NOT_EXECUTABLE, NOT_FOUND};

/// A program that is missing should not be found out in the middle of a storm.
pub fn check(hook: &HookConfig) -> Result<()> {
    let program = &hook.command[0];
    if program.contains('/') {
        return access(program, Access::EXEC_OK)
            .map_err(io::Error::from)
            .with_context(|| format!("cannot run {program}"));
    }
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let is_found =
        std::env::split_paths(&folders).any(|folder| access(folder.join(program), Access::EXEC_OK).is_ok());
    ensure!(
        is_found,
        "cannot run {program}: it is not on the PATH (`command` is a list of arguments, and no shell splits it)"
    );
    Ok(())
}

/// `NVMELAG_EVENT` and so on. An object's fields follow its name, and a list is joined by commas.
fn variables(name: &str, value: &Value) -> Vec<(String, String)> {
    let plain = |value: &Value| {
        value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\0', "\u{fffd}"))
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| variables(&format!("{name}_{}", key.to_uppercase()), value))
            .collect(),
        Value::Array(items) => vec![(name.into(), text::join(items.iter().map(plain), ","))],
        Value::Null if name == "NVMELAG_PRIORITY" => vec![(name.into(), Priority::label(None))],
        Value::Null => Vec::new(),
        value => vec![(name.into(), plain(value))],
    }
}

pub fn run(hook: &HookConfig, notice: &Notice) -> Result<()> {
    let mut environment: BTreeMap<OsString, OsString> = std::env::vars_os().into_map();
    environment.remove(OsStr::new("NOTIFY_SOCKET"));
    for (name, value) in variables("NVMELAG", &serde_json::to_value(notice)?) {
        environment.insert(name.into(), value.into());
    }
    let words: Vec<OsString> = hook.command.iter().map(OsString::from).collect();
    let mut command = program::command(&words, &environment).context("cannot start it")?;
    // Our stdout is for events alone. The group lets a timeout end the hook's children too.
    command.stdin(Stdio::piped()).stdout(io::stderr()).process_group(0);
    let mut child = command.spawn().context("cannot start it")?;
    if let Some(mut stdin) = child.stdin.take() {
        // An event fits in a pipe. A hook need not read it, and is not waited for if it does not.
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let _ = stdin.write_all((notice.to_json() + "\n").as_bytes());
    }
    let Some(status) = child.wait_timeout(hook.timeout.into())? else {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        bail!("it was killed at its timeout of {}", hook.timeout);
    };
    match status.code() {
        Some(0) => Ok(()),
        Some(NOT_FOUND) => bail!("it ended with {status}: it, or a program that it needs, was not found"),
        Some(NOT_EXECUTABLE) => {
            bail!("it ended with {status}: it, or a program that it needs, cannot be run")
        }
        _ => bail!("it ended with {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_becomes_a_variable_and_stays_text() {
        let event = serde_json::json!({"event": "$(x)", "priority": null, "paths": ["a", "b"], "evidence": {"packets": 0, "paused_ratio": null}});
        let shown = text::join(
            variables("NVMELAG", &event).iter().map(|(name, value)| format!("{name}={value}")),
            " ",
        );
        assert_eq!(
            shown,
            "NVMELAG_EVENT=$(x) NVMELAG_EVIDENCE_PACKETS=0 NVMELAG_PATHS=a,b NVMELAG_PRIORITY=global"
        );
    }
}
