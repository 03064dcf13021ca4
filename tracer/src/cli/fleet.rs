//! The command line of `fleet`.

use std::path::PathBuf;

use clap::Args;
use nvmelag_core::model::Nanos;
use nvmelag_core::recording::When;
use nvmelag_diagnosis::sources::prometheus::{LabelName, Matchers};

use super::positive;

/// The arguments of `fleet`.
#[derive(Args)]
pub struct Fleet {
    /// Prometheus, or the query API of VictoriaMetrics, Thanos or Mimir, such as http://prometheus:9090
    // Not parsed here, since an error would show the secrets in it.
    #[arg(long, value_name = "URL")]
    #[allow(rustdoc::bare_urls, reason = "it is the text of --help")]
    pub prometheus: String,
    /// Look back this far (10m), or to a time: 10:12:35 in UTC, or RFC 3339
    #[arg(long, value_name = "T", default_value = "1h")]
    pub since: When,
    /// Look up to this time, written as for --since [default: now]
    #[arg(long, value_name = "T")]
    pub until: Option<When>,
    /// Only the hosts that have these labels, such as '{cluster="a"}'
    #[arg(long = "match", value_name = "SELECTOR")]
    pub matchers: Option<Matchers>,
    /// The label that tells clusters apart
    #[arg(long, value_name = "LABEL", default_value = "cluster")]
    pub cluster_label: LabelName,
    /// A file with a bearer token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A file with the password of the user that URL names, as in https://user@host
    #[arg(long, value_name = "FILE", conflicts_with = "token_file")]
    #[allow(rustdoc::bare_urls, reason = "it is the text of --help")]
    pub password_file: Option<PathBuf>,
    /// PEM certificates to trust in place of the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Mimir's tenant, sent as X-Scope-OrgID
    #[arg(long, value_name = "ID")]
    pub org_id: Option<String>,
    /// How long each query may take
    #[arg(long, value_name = "T", default_value = "30s", value_parser = positive)]
    pub timeout: Nanos,
    /// Print every incident and every line, not only the first ten of each
    #[arg(long)]
    pub all: bool,
    /// Print JSON
    #[arg(long, group = "format")]
    pub json: bool,
    /// Write one self-contained HTML file, with a picture of hosts, switches and targets; - is stdout
    #[arg(long, value_name = "OUT", group = "format")]
    pub html: Option<PathBuf>,
}
