//! `nvmelag pfc`: its answer and its exit status, for live ports and for saved text alike.

mod live;
mod saved;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use crate::cli::Pfc;
use crate::config::Config;
use crate::files::output;
use crate::view;
use crate::view::page::Page;
use nvmelag_core::analysis::report::{PortReport, PriorityReport};
use nvmelag_core::guard::watchdog::losses::Losses;
use nvmelag_core::model::{Direction, Nanos, PauseState};

/// What one port lost.
#[derive(Serialize)]
struct PortLosses {
    interface: Option<String>,
    #[serde(flatten)]
    losses: Losses,
}

/// All that `pfc` shows, in the shape of its JSON.
#[derive(Serialize)]
struct Answer {
    version: u32,
    pfc: Vec<PriorityReport>,
    ports: Vec<PortReport>,
    /// Of the ports that count them.
    losses: Vec<PortLosses>,
    /// Lossless traffic was lost. Totals never say so, since their losses may be long past.
    #[serde(skip)]
    has_lost_traffic: bool,
    /// The storms that the NIC has counted itself, in saved text.
    #[serde(skip_serializing_if = "Option::is_none")]
    nic_storms: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// Why a storm may lie hidden.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    doubts: Vec<String>,
    /// Why a loss of lossless traffic may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    loss_doubts: Vec<String>,
    #[serde(skip)]
    heading: String,
}

impl Answer {
    fn new(heading: String, pfc: Vec<PriorityReport>) -> Self {
        Self {
            version: 1,
            pfc,
            ports: Vec::new(),
            losses: Vec::new(),
            has_lost_traffic: false,
            nic_storms: None,
            notes: Vec::new(),
            doubts: Vec::new(),
            loss_doubts: Vec::new(),
            heading,
        }
    }

    /// `length` is the time in which they were lost, unless they are totals.
    fn add_losses(&mut self, interface: Option<&str>, losses: Losses, length: Option<Nanos>) {
        if let Some(length) = length {
            self.has_lost_traffic |= losses.is_alarming(length);
            let name = interface.map(|name| format!("{name}: ")).unwrap_or_default();
            self.loss_doubts.extend(losses.doubt().map(|doubt| format!("{name}{doubt}")));
            // The pause that a port sends is what protects the packets that it receives.
            let sent = self.pfc.iter_mut().filter(|row| row.direction == Direction::Tx);
            for row in sent.filter(|row| row.interface.as_deref() == interface) {
                let is_global = row.priority.is_none() && !losses.has_pfc;
                let own = losses.discarded(|each| {
                    each.lossless == Some(true) && (is_global || each.priority == row.priority)
                });
                row.discarding = own.is_some_and(|packets| packets > 0);
            }
        }
        if losses.is_counted() {
            self.losses.push(PortLosses { interface: interface.map(String::from), losses });
        }
    }

    fn render(&self) -> String {
        let mut page = Page::default();
        page.heading(&self.heading);
        if !self.pfc.is_empty() {
            view::pfc::table(&mut page, self.pfc.iter());
        }
        for note in &self.notes {
            page.paragraph("  ", note);
        }
        view::pfc::ports(&mut page, &self.ports);
        let losses: Vec<_> =
            self.losses.iter().map(|port| (port.interface.as_deref(), &port.losses)).collect();
        view::pfc::losses(&mut page, &losses);
        page.finish()
    }

    /// A storm or a loss that was found outranks a doubt, and a doubt is never an all-clear.
    fn verdict(&self) -> Result<ExitCode> {
        let is_alarming = |row: &PriorityReport| {
            row.quarantined || matches!(row.state, Some(PauseState::Suspect | PauseState::Storm))
        };
        if self.has_lost_traffic || self.pfc.iter().any(is_alarming) {
            return Ok(super::found(true));
        }
        let is_blind =
            !self.pfc.is_empty() && self.pfc.iter().all(|row| row.state == Some(PauseState::Unknown));
        if let Some(doubt) = self.doubts.first() {
            let verdict =
                if is_blind { "no priority could be judged" } else { "a storm cannot be ruled out" };
            bail!("{verdict}: {doubt}");
        }
        ensure!(
            !is_blind,
            "no priority could be judged: the counters were absent, stale or reset, or the link was down"
        );
        if let Some(doubt) = self.loss_doubts.first() {
            bail!("a loss of lossless traffic cannot be ruled out: {doubt}");
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn run(options: &Pfc, config: Config) -> Result<ExitCode> {
    let answer = match &options.before {
        Some(before) => saved::answer(options, before, config.watchdog.detect)?,
        None => live::answer(options, config)?,
    };
    if !options.watch {
        output::present(&answer, options.json, Answer::render)?;
    }
    answer.verdict()
}
