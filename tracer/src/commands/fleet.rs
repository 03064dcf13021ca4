//! `nvmelag fleet`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use nvmelag_core::text;
use nvmelag_diagnosis::sources::prometheus::{
    Answers, DataWarning, FleetSnapshot, Query, QueryKind, Scope, window,
};
use nvmelag_linux::clock;

use super::parallel;
use crate::cli::Fleet;
use crate::config::{Config, Url};
use crate::files::output;
use crate::view::fleet::FleetReport;
use crate::web::{Answer, Client, Limit, MemoryBudget, Prometheus};

/// Prometheus runs twenty queries at once, and others need it too, most of all in an incident.
const QUERIES_AT_ONCE: usize = 4;
const ASK_LESS: &str = "A shorter --since or a narrower --match asks less of it.";

/// The answers so far, and what was wrong with them.
#[derive(Default)]
struct Gathered {
    answers: Answers,
    /// By error: what is unknown because of it.
    failures: BTreeMap<String, BTreeSet<String>>,
    warnings: BTreeSet<String>,
}

impl Gathered {
    fn add(&mut self, kind: QueryKind, result: Result<Answer>) {
        match result {
            Ok(Answer { series, warnings }) => {
                self.answers.insert(kind, series);
                self.warnings.extend(warnings);
            }
            Err(error) => {
                self.failures.entry(format!("{error:#}")).or_default().insert(kind.subject());
            }
        }
    }

    fn ask(&mut self, prometheus: &Prometheus, queries: &[Query]) {
        let ask = |query: &Query| (query.kind, prometheus.ask(query));
        for (kind, result) in parallel::map(queries.iter().collect(), QUERIES_AT_ONCE, ask) {
            self.add(kind, result);
        }
    }

    fn problems(&self) -> Vec<String> {
        let failures = self.failures.iter().map(|(error, subjects)| {
            let subjects = text::join(subjects, ", ");
            format!("Prometheus did not answer about {subjects}: {error}. {ASK_LESS}")
        });
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("Prometheus warns, so its answer may be partial: {warning}"));
        failures.chain(warnings).collect()
    }
}

/// `config` is `None` if this user may not read it.
pub fn run(options: &Fleet, config: Option<Config>) -> Result<ExitCode> {
    let config_warning = config.is_none().then_some(DataWarning::UnreadableConfiguration);
    let config = config.unwrap_or_default();
    let url: Url = options.prometheus.parse().map_err(|problem| anyhow!("--prometheus: {problem}"))?;
    let mut scope = Scope {
        window: window(options.since, options.until, clock::now().time)?,
        matchers: options.matchers.clone().unwrap_or_default(),
        cluster_label: options.cluster_label.clone(),
        has_native_histograms: true,
    };
    let mut client = Client::new(url.clone(), options.token_file.clone(), options.ca_file.as_deref())?;
    if let Some(path) = &options.password_file {
        client = client.with_password_file(path)?;
    }
    let prometheus = Prometheus {
        client,
        org_id: options.org_id.clone(),
        timeout: options.timeout,
        memory: MemoryBudget::default(),
    };

    // Nothing can be said without the first answer, so a server that is no use is asked only once.
    let first = scope.host_queries().swap_remove(0);
    let hosts = prometheus.ask(&first).map_err(|error| {
        let advice = if error.is::<Limit>() { format!(". {ASK_LESS}") } else { String::new() };
        anyhow!("cannot ask Prometheus at {url}: {error:#}{advice}")
    })?;
    let mut gathered = Gathered::default();
    gathered.add(first.kind, Ok(hosts));
    let refusal = prometheus.ask(&scope.native_histogram_query()).err();
    scope.has_native_histograms = refusal.is_none_or(|error| !error.to_string().contains("histogram_"));
    gathered.ask(&prometheus, &scope.host_queries()[1..]);
    let mut later = scope.switch_queries(&config.switches, &gathered.answers);
    later.extend(
        scope.storm_queries(&gathered.answers).into_iter().chain(scope.clock_query(&gathered.answers)),
    );
    gathered.ask(&prometheus, &later);

    let problems = gathered.problems();
    let mut snapshot = FleetSnapshot::new(&scope, &config.switches, &gathered.answers);
    snapshot.warnings.extend(config_warning);
    drop(gathered);
    ensure!(
        !snapshot.clusters.is_empty(),
        "Prometheus at {url} has no nvmelag_build_info for this time{}. {}",
        if options.matchers.is_some() { " that --match selects" } else { "" },
        problems.first().map_or("Does it scrape the daemons?", String::as_str)
    );
    let report = FleetReport::new(&snapshot, scope.window, &problems);
    if let Some(path) = &options.html {
        let query = report.worst.map(|(cluster, disk, span)| scope.chart_query(cluster, disk, span));
        let answer = query.as_ref().and_then(|query| {
            prometheus.ask(query).inspect_err(|error| log::warn!("the page has no chart: {error:#}")).ok()
        });
        let charted = query.as_ref().zip(answer.as_ref().map(|answer| &answer.series[..]));
        output::write(path, report.html(charted).as_bytes())?;
    } else {
        output::present(&report, options.json, |report| report.text(options.all))?;
    }
    let has_incident = !report.incidents.is_empty();
    ensure!(
        has_incident || problems.is_empty(),
        "Prometheus did not answer in full, so there may be an incident"
    );
    let mut hosts = snapshot.clusters.iter().flat_map(|cluster| &cluster.hosts);
    ensure!(
        has_incident || hosts.any(|host| host.is_judged),
        "nothing could be judged: every host is down, or watches neither disks nor ports"
    );
    Ok(super::found(has_incident))
}
