//! Shell patterns that select disks and interfaces.

use globset::{Glob, GlobSet};
use serde::Deserialize;

/// Shell patterns for names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs {
    set: GlobSet,
    patterns: Vec<String>,
}

impl Globs {
    /// Patterns that match these names and no others.
    pub fn exactly(names: &[String]) -> Self {
        let patterns: Vec<String> =
            names.iter().map(|name| globset::escape(name).replace('\\', "\\\\")).collect();
        patterns.try_into().expect("escaped names are valid patterns")
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// Each pattern as it was written, and by itself.
    pub fn each(&self) -> impl Iterator<Item = (&str, Self)> {
        self.patterns.iter().filter_map(|pattern| Some((&**pattern, vec![pattern.clone()].try_into().ok()?)))
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = globset::Error;
    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        let globs: Result<Vec<Glob>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
        Ok(Self { set: GlobSet::new(globs?)?, patterns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_names_are_not_patterns() {
        let globs = Globs::exactly(&["a*[{".into(), "b\\".into()]);
        assert!(globs.matches("a*[{") && globs.matches("b\\") && !globs.matches("ab[{"));
    }
}
