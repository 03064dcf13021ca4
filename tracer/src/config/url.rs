//! The addresses of receivers, which may hold secrets.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::http::Uri;

/// An HTTP or HTTPS address. Only its scheme, host and port are ever shown: the rest may be secret.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(Uri);

impl Url {
    pub fn with_secrets(&self) -> &Uri {
        &self.0
    }

    /// The user and the password in it, with their `%` escapes undone.
    pub fn credentials(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let (both, _) = self.0.authority()?.as_str().rsplit_once('@')?;
        let (user, password) = both.split_once(':').unwrap_or((both, ""));
        Some((percent_decode_str(user).collect(), percent_decode_str(password).collect()))
    }

    /// With `path` added to its own.
    pub fn join(&self, path: &str) -> Self {
        let base = self.0.path().trim_end_matches('/').trim_end_matches(path);
        let query = self.0.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query = format!("{base}{path}{query}").parse().ok();
        Uri::from_parts(parts).map_or_else(|_| self.clone(), Self)
    }
}

impl TryFrom<String> for Url {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_web = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|h| !h.is_empty())
        };
        Uri::from_str(&text).ok().filter(is_web).map(Self).ok_or("expected an http or https URL")
    }
}

impl FromStr for Url {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme_str().unwrap_or_default(), self.0.host().unwrap_or_default())?;
        if let Some(port) = self.0.port() {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_sent_as_it_was_before_it_was_escaped() {
        let url: Url = "https://me:p%40ss%2F:w@prometheus.example".parse().unwrap();
        assert_eq!(url.credentials(), Some((b"me".to_vec(), b"p@ss/:w".to_vec())));
    }

    #[test]
    fn a_url_shows_no_secret_and_keeps_it_when_joined() {
        let url = Url::try_from("https://me:pw@am.example:9093/t0ken/?key=k".to_owned()).unwrap();
        assert_eq!(format!("{url} {url:?}"), "https://am.example:9093 https://am.example:9093");
        let joined = url.join("/api/v2/alerts");
        assert_eq!(joined.with_secrets(), "https://me:pw@am.example:9093/t0ken/api/v2/alerts?key=k");
        assert_eq!(joined.join("/api/v2/alerts"), joined);
    }
}
