//! The kinds of value that the configuration is made of.

use std::fmt;
use std::str::FromStr;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Deserializer};
use ureq::http::Uri;

use crate::model::Nanos;

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Nanos, D::Error> {
    let quoted = |_| serde::de::Error::custom("expected a duration in quotes, such as \"400ms\" or \"10s\"");
    String::deserialize(deserializer).map_err(quoted)?.parse().map_err(serde::de::Error::custom)
}

pub fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Nanos>, D::Error> {
    duration(deserializer).map(Some)
}

/// Shell patterns for names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs(GlobSet);

impl Globs {
    /// Patterns that match these names and no others.
    pub fn exactly(names: &[String]) -> Self {
        let patterns: Vec<String> =
            names.iter().map(|name| globset::escape(name).replace('\\', "\\\\")).collect();
        patterns.try_into().expect("escaped names are valid patterns")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = globset::Error;
    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        let globs: Result<Vec<Glob>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
        GlobSet::new(globs?).map(Self)
    }
}

/// An HTTP or HTTPS address. Only its scheme, host and port are ever shown: the rest may be secret.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(Uri);

impl Url {
    pub fn with_secrets(&self) -> &Uri {
        &self.0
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

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme_str().unwrap_or_default(), self.0.host().unwrap_or_default())?;
        self.0.port().map_or(Ok(()), |port| write!(f, ":{port}"))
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
    fn a_url_shows_no_secret_and_keeps_it_when_joined() {
        let url = Url::try_from("https://me:pw@am.example:9093/t0ken/?key=k".to_owned()).unwrap();
        assert_eq!(format!("{url} {url:?}"), "https://am.example:9093 https://am.example:9093");
        let joined = url.join("/api/v2/alerts");
        assert_eq!(joined.with_secrets(), "https://me:pw@am.example:9093/t0ken/api/v2/alerts?key=k");
        assert_eq!(joined.join("/api/v2/alerts"), joined);
    }

    #[test]
    fn exact_names_are_not_patterns() {
        let globs = Globs::exactly(&["a*[{".into(), "b\\".into()]);
        assert!(globs.matches("a*[{") && globs.matches("b\\") && !globs.matches("ab[{"));
    }
}
