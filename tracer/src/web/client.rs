//! Posts to one server, over HTTP or HTTPS.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use nvmelag_core::model::Nanos;
use ureq::http::header::RETRY_AFTER;
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, PemItem, TlsConfig, parse_pem};
use ureq::typestate::WithBody;
use ureq::unversioned::transport::DefaultConnector;
use ureq::{Agent, Body, RequestBuilder};

use super::resolver::RememberingResolver;
use super::token::{Token, read_secret};
use crate::config::Url;

const TIMEOUT: Duration = Duration::from_secs(5);
/// For a receiver that limits its rate and does not say for how long.
const USUAL_RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

/// A failure after which it is no use to try again at once.
#[derive(Debug)]
pub enum Refusal {
    Final(String),
    /// With the time that the server has asked for.
    RateLimited(Duration),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Final(why) => f.write_str(why),
            Self::RateLimited(_) => write!(f, "it answered {}", StatusCode::TOO_MANY_REQUESTS),
        }
    }
}

impl std::error::Error for Refusal {}

/// The header has seconds or a date.
fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let until =
        || Some(Nanos::between(now, rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?).into());
    let wait = header.trim().parse().ok().map(Duration::from_secs).or_else(until)?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

/// Once it is made, it depends on no file.
pub struct Client {
    agent: Agent,
    url: Url,
    token: Option<Token>,
    /// In place of the one in the URL.
    password: Option<String>,
    resolver: RememberingResolver,
}

fn authorities(ca_file: Option<&Path>) -> Result<Vec<Certificate<'static>>> {
    let Some(path) = ca_file else {
        return Ok(rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .map(|der| Certificate::from_der(der).to_owned())
            .collect());
    };
    let pem = fs::read(path).with_context(|| format!("cannot read ca_file {}", path.display()))?;
    let certificates = parse_pem(&pem)
        .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None });
    let certificates: Vec<_> = certificates.collect();
    ensure!(!certificates.is_empty(), "ca_file {} holds no PEM certificate", path.display());
    Ok(certificates)
}

impl Client {
    pub fn new(url: Url, token_file: Option<PathBuf>, ca_file: Option<&Path>) -> Result<Self> {
        let token = token_file.map(|path| Token::open("token_file", path)).transpose()?;
        let uri = url.with_secrets();
        let roots = if uri.scheme_str() == Some("https") { authorities(ca_file)? } else { Vec::new() };
        #[allow(deprecated, reason = "the provider with post-quantum key exchange is a large C build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        // A redirect could take the token elsewhere.
        let mut config = Agent::config_builder()
            .tls_config(tls.root_certs(roots.into()).build())
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("nvmelag/", env!("CARGO_PKG_VERSION")));
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
            config = config.proxy(None);
        }
        let resolver = RememberingResolver::default();
        let agent = Agent::with_parts(config.build(), DefaultConnector::default(), resolver.clone());
        Ok(Self { agent, url, token, password: None, resolver })
    }

    /// The URL must name the user.
    pub fn with_password_file(self, path: &Path) -> Result<Self> {
        ensure!(
            self.url.credentials().is_some(),
            "--password-file needs a user in the URL, as in https://user@host"
        );
        Ok(Self { password: Some(read_secret("--password-file", path)?), ..self })
    }

    /// Learns the address to connect to, before a storm can get in the way of that.
    pub fn look_up_host(&self) {
        let uri = self.url.with_secrets();
        match self.agent.config().proxy() {
            Some(proxy) if !proxy.is_no_proxy(uri) => self.resolver.addresses(proxy.uri(), TIMEOUT),
            _ => self.resolver.addresses(uri, TIMEOUT),
        };
    }

    fn request(&self, url: &Url) -> RequestBuilder<WithBody> {
        let request = self.agent.post(url.with_secrets());
        let authorization = match (&self.token, url.credentials()) {
            (Some(token), _) => format!("Bearer {}", token.current()),
            (None, Some((user, password))) => {
                let password = self.password.clone().map_or(password, String::into_bytes);
                format!("Basic {}", BASE64_STANDARD.encode([user, password].join(&b':')))
            }
            (None, None) => return request,
        };
        request.header("Authorization", authorization)
    }

    /// Posts a form to `path` below the client's URL, and gives the response whatever its status.
    pub fn ask(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        form: Vec<(&str, String)>,
        timeout: Duration,
    ) -> Result<Response<Body>> {
        let mut request = self.request(&self.url.join(path)).config().timeout_global(Some(timeout)).build();
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        request.send_form(form).map_err(|error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                anyhow!("its URL, token or headers cannot be used")
            }
            other => other.into(),
        })
    }

    /// Its error may be a [`Refusal`].
    pub fn post(&self, body: &str) -> Result<()> {
        let response = self.request(&self.url).content_type("application/json").send(body).map_err(
            |error| match error {
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                    anyhow!(Refusal::Final("its URL or token cannot be used".into()))
                }
                other => anyhow!("{other}"),
            },
        )?;
        let asked = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
        match (response.status(), asked) {
            (status, _) if status.is_success() => Ok(()),
            (StatusCode::TOO_MANY_REQUESTS, _) | (StatusCode::SERVICE_UNAVAILABLE, Some(_)) => {
                bail!(Refusal::RateLimited(asked.unwrap_or(USUAL_RETRY_AFTER)))
            }
            (status, _) if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                bail!("it answered {status}")
            }
            (status, _) => bail!(Refusal::Final(format!("it answered {status}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let wait =
            |header| retry_after(header, "2027-01-02T10:00:00Z".parse().unwrap()).map(|wait| wait.as_secs());
        assert_eq!(
            [" 7", "Sat, 02 Jan 2027 10:00:30 GMT", "86400", "soon"].map(wait),
            [Some(7), Some(30), Some(300), None]
        );
    }
}
