//! `status`, `silence`, `unsilence` and `accept`, which need a running daemon.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cli;
use crate::config::Config;
use crate::daemon::{Client, ControlRequest, Done};
use crate::files::output;
use crate::view;
use crate::view::page::Page;
use nvmelag_core::guard::silence::Silence;
use nvmelag_core::status::{SilenceStatus, Status};
use nvmelag_core::text;

const MAX_REASON: usize = 500;

pub fn status(options: &cli::Status, config: &Config) -> Result<ExitCode> {
    let status: Status = Client::connect(&config.runtime_dir)?.ask(&ControlRequest::Status)?;
    output::present(&status, options.json, |status| view::status::render(status, Timestamp::now()))?;
    Ok(super::found(if options.strict { status.is_strictly_alarming() } else { status.is_alarming() }))
}

/// The change holds in either case, so this is no failure.
fn warn_if_unsaved(unsaved: Option<String>) {
    if let Some(problem) = unsaved {
        log::warn!("this will not outlast a restart of the daemon: {problem}");
    }
}

/// The daemon has another working folder.
fn absolute(word: &str) -> Result<String> {
    let is_relative_path = word == "." || word.starts_with("./") || word.starts_with("../");
    Ok(if is_relative_path { std::fs::canonicalize(word)?.display().to_string() } else { word.to_owned() })
}

fn change_silences(request: &ControlRequest, lead: &str, config: &Config) -> Result<ExitCode> {
    let done: Done<Vec<SilenceStatus>> = Client::connect(&config.runtime_dir)?.ask(request)?;
    let mut page = Page::default();
    for silence in &done.subjects {
        page.paragraph("", format!("{lead}: {}", view::status::silence_line(silence)));
    }
    if done.subjects.is_empty() {
        page.line("Nothing is silenced.");
    }
    output::print(page.finish())?;
    warn_if_unsaved(done.unsaved);
    Ok(ExitCode::SUCCESS)
}

pub fn silence(options: &cli::Silence, config: &Config) -> Result<ExitCode> {
    let (selector, reason, since) = (absolute(&options.selector)?, options.reason.clone(), Timestamp::now());
    ensure!(
        reason.as_ref().is_none_or(|text| text.len() <= MAX_REASON),
        "--reason takes at most {MAX_REASON} bytes"
    );
    let silence = Silence { selector, since, until: options.length.after(since), reason };
    change_silences(&ControlRequest::Silence(silence), "Silenced", config)
}

pub fn unsilence(selector: Option<String>, config: &Config) -> Result<ExitCode> {
    let selector = selector.map(|word| absolute(&word)).transpose()?;
    change_silences(&ControlRequest::Unsilence(selector), "No longer silenced", config)
}

pub fn accept(selector: &str, config: &Config) -> Result<ExitCode> {
    let done: Done<Vec<String>> =
        Client::connect(&config.runtime_dir)?.ask(&ControlRequest::Accept(absolute(selector)?))?;
    let mut page = Page::default();
    page.paragraph(
        "",
        format!(
            "The present latency of {} is now normal, and is not compared with other disks. Objectives, stalls and \
             errors still count.",
            text::join(&done.subjects, ", ")
        ),
    );
    output::print(page.finish())?;
    warn_if_unsaved(done.unsaved);
    Ok(ExitCode::SUCCESS)
}
