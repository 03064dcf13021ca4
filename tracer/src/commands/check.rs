//! `nvmelag check`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::cli::Check;
use crate::config::{Config, Live};
use crate::files::input;
use crate::files::output;
use crate::pipeline::Observer;
use crate::{quarantine, view};
use nvmelag_core::audit::{self, CheckId, Host, Intent, Verdict};
use nvmelag_core::model::{Source, Sources};
use nvmelag_linux::host::select;
use nvmelag_linux::nic::identity;
use nvmelag_linux::probe::{Options, preflight};

const MAX_SAVED_MIB: u64 = 16;

/// Only attaching shows which hooks a kernel allows. The probes are gone again at once.
fn try_probes(config: &Config) -> Option<Sources> {
    if let Err(error) = preflight::check_kernel() {
        return Some([(Source::Block, Some(format!("{error:#}")))].into());
    }
    preflight::check().ok()?;
    let mut observer = Observer::new(Live::new(config.clone()), None);
    Some(match observer.attach(Options::default()) {
        Ok(()) => observer.sources(),
        Err(error) => [(Source::Block, Some(format!("{error:#}")))].into(),
    })
}

/// No fix may turn PFC back on in the middle of a storm.
fn note_quarantines(host: &mut Host, config: &Config) {
    for held in quarantine::held_now(config) {
        let name = identity::find(&held.port).unwrap_or(held.port).interface;
        if let Some(port) = host.ports.get_mut(&name) {
            port.details.quarantined = port.details.quarantined.with(held.priority, true);
        }
    }
}

fn print_script(host: Host, intent: &Intent, skip: &[CheckId]) -> Result<ExitCode> {
    let name = host.name.clone();
    let script = audit::fix_script(host, intent, skip);
    output::print(view::check::script(&name, &script))?;
    // Whoever pipes the script to a shell does not see its comments.
    for task in &script.by_hand {
        log::warn!("by hand: {} {}: {}", task.id, task.subject, task.text);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_unit(host: Host, intent: &Intent, skip: &[CheckId]) -> Result<ExitCode> {
    let ports = audit::boot_steps(&host);
    ensure!(!ports.is_empty(), "no port has RoCE or PFC settings to keep: name one with -i");
    output::print(view::boot_unit::render(&host.name, &ports))?;
    for fix in audit::fix_script(host, intent, skip).fixes {
        if ports.iter().any(|each| each.port == fix.check.subject) {
            let audit::Check { id, subject, message, .. } = fix.check;
            log::warn!("the unit keeps what `check --fix-script` would change: {id} {subject}: {message}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Stands for the checks of `[[expect]]`, of which an unreadable configuration may have any number.
fn unknown_expectations() -> audit::Check {
    audit::Check {
        id: CheckId::ExpectedInterface,
        subject: "configuration".into(),
        result: Verdict::Unknown,
        message:
            "This user may not read the configuration, so nothing was checked against its [[expect]] tables."
                .into(),
        fix: None,
        vendor_fix: None,
        caution: None,
        by_hand: None,
        steps: Vec::new(),
    }
}

/// `config` is `None` if this user may not read it.
pub fn run(options: &Check, config: Option<Config>) -> Result<ExitCode> {
    let has_config = config.is_some();
    ensure!(
        has_config || !options.fix_script,
        "a script made without the configuration could undo what it expects: run this as root, or give --config"
    );
    let config = &config.unwrap_or_default();
    select::interfaces(&options.interfaces.names)?;
    let other = match &options.against {
        Some(path) => Some(input::parse(path, MAX_SAVED_MIB, audit::parse_saved)?),
        None => None,
    };
    let sources = if options.persist || options.skip.contains(&CheckId::TracingStages) {
        None
    } else {
        try_probes(config)
    };
    let mut host = nvmelag_linux::audit::gather(&config.audit_scope(&options.interfaces.names), sources)?;
    note_quarantines(&mut host, config);
    let intent = Intent { expects: &config.expect, good: other.as_ref().map(|other| &other.host) };
    let mut skip = options.skip.clone();
    // An expectation may be about a port that -i has left out.
    if !options.interfaces.names.is_empty() {
        skip.push(CheckId::ExpectedInterface);
    }
    if options.fix_script {
        return print_script(host, &intent, &skip);
    }
    if options.persist {
        return print_unit(host, &intent, &skip);
    }
    let mut audit = audit::judge_for(host, &intent);
    if let Some(other) = &other {
        audit.checks.extend(audit::differences(&audit.host, other));
    }
    audit.checks.retain(|check| !skip.contains(&check.id));
    if !has_config && !options.skip.contains(&CheckId::ExpectedInterface) {
        audit.checks.push(unknown_expectations());
    }
    output::present(&audit, options.json, |audit| view::check::render(audit, options.all))?;
    let least_alarming = if options.strict { Verdict::Warning } else { Verdict::Failure };
    Ok(super::found(audit.checks.iter().any(|check| check.result >= least_alarming)))
}
