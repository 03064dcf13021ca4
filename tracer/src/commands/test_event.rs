//! `test-event`: has the daemon send an event about nothing, and says where it arrived.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::alert::Delivery;
use crate::cli::TestEvent;
use crate::config::Config;
use crate::daemon::{Client, ControlRequest};
use crate::files::output;
use crate::view::page::Page;

pub fn run(options: &TestEvent, config: &Config) -> Result<ExitCode> {
    let deliveries: Vec<Delivery> =
        Client::connect(&config.runtime_dir)?.ask(&ControlRequest::TestEvent(options.event, options.role))?;
    let mut page = Page::default();
    page.line(format!("The daemon printed a test of {}.", options.event));
    for Delivery { receiver, target, error } in &deliveries {
        page.line(format!(
            "{receiver} ({target}): {}",
            error.as_ref().map_or("delivered".into(), |error| format!("failed: {error}"))
        ));
    }
    if deliveries.is_empty() {
        page.line("No hook, webhook or Alertmanager took it.");
    }
    output::print(page.finish())?;
    ensure!(
        deliveries.iter().all(|delivery| delivery.error.is_none()),
        "the test did not reach every receiver"
    );
    Ok(ExitCode::SUCCESS)
}
