//! Prometheus's standard query API, which Thanos, Mimir and VictoriaMetrics have too.

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use nvmelag_core::model::Nanos;
use nvmelag_diagnosis::sources::prometheus::{Query, TimeSeries};

use super::Client;
use super::series_reader::{Limit, MAX_ANSWER_MIB, MemoryBudget, ReadError, read_response};

/// The server gets this long past its own limit to say that it has reached it.
const GRACE: Nanos = Nanos::secs(2);

/// Some releases list remarks on style among their warnings, such as that a counter's name lacks `_total`.
const REMARK: &str = "PromQL info";
/// So many of an answer's warnings are kept.
const MAX_WARNINGS: usize = 10;

/// What a query gave.
pub struct Answer {
    pub series: Vec<TimeSeries>,
    /// Such as that a store did not answer, so that series may be missing.
    pub warnings: Vec<String>,
}

/// A server to ask.
pub struct Prometheus {
    pub client: Client,
    /// Mimir's tenant.
    pub org_id: Option<String>,
    /// For each query.
    pub timeout: Nanos,
    pub memory: MemoryBudget,
}

impl Prometheus {
    pub fn ask(&self, query: &Query) -> Result<Answer> {
        let mut answer = self.ask_once(query)?;
        if let Some(end) = query.of_its_end() {
            let end = self.ask_once(&end)?;
            TimeSeries::append(&mut answer.series, end.series);
            answer.warnings.extend(end.warnings);
        }
        Ok(answer)
    }

    fn ask_once(&self, query: &Query) -> Result<Answer> {
        log::debug!("asking for {}", query.promql);
        let second = |time: Timestamp| time.as_second().to_string();
        let mut form = vec![("query", query.promql.clone()), ("timeout", self.timeout.seconds().to_string())];
        let path = if let Some((start, step)) = query.range {
            form.extend([
                ("start", second(start)),
                ("end", second(query.end)),
                ("step", step.seconds().to_string()),
                // VictoriaMetrics would move the range to whole steps, for its cache.
                ("nocache", "1".into()),
            ]);
            "/api/v1/query_range"
        } else {
            form.push(("time", second(query.end)));
            "/api/v1/query"
        };
        let headers: Vec<_> = self.org_id.iter().map(|id| ("X-Scope-OrgID", id.as_str())).collect();
        let response = self.client.ask(path, &headers, form, (self.timeout + GRACE).into())?;
        let status = response.status();
        if response.body().content_length().is_some_and(|length| length > MAX_ANSWER_MIB << 20) {
            bail!(Limit::Answer);
        }
        let response = match read_response(response.into_body().into_reader(), &self.memory) {
            Ok(response) if response.status.is_some() => response,
            _ if [401, 403].contains(&status.as_u16()) => {
                bail!("it answered {status}: see --token-file, --password-file and --org-id")
            }
            _ if !status.is_success() => bail!("it answered {status}"),
            Err(ReadError::TooLarge(limit)) => bail!(limit),
            Err(ReadError::Json(error)) if error.is_io() || error.is_eof() => {
                bail!("its answer could not be read to the end: {error}")
            }
            _ => bail!("its answer is not that of Prometheus's query API"),
        };
        if response.status.as_deref() != Some("success") {
            return Err(response
                .error
                .map_or_else(|| anyhow!("it answered {status}"), |error| anyhow!(error)));
        }
        let series = response.series.context("its answer has no data")?;
        let warnings = response.warnings.into_iter().filter(|warning| !warning.starts_with(REMARK));
        let partial = response.is_partial.then(|| "some of its storage nodes did not answer".to_owned());
        let warnings = warnings.take(MAX_WARNINGS).chain(partial).collect();
        Ok(Answer { series, warnings })
    }
}
