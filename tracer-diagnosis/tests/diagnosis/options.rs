//! The environment variables that narrow a run or explain it. `docs/testing.md` lists them.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub struct Options {
    /// Parts of the names of the kinds to run. Empty for all.
    kinds: Vec<String>,
    /// Of each kind.
    pub cases: u64,
    pub first_seed: u64,
    /// How many healthy device-days to run, besides the cases.
    pub days: f64,
    /// Diagnose what `--detail auto` would have seen.
    pub is_auto: bool,
    pub lists_misses: bool,
    /// A folder for a recording of each case.
    pub write_to: Option<PathBuf>,
    /// The folder of the lab's recordings.
    pub recordings: PathBuf,
    /// The folders of the real set.
    pub real_folders: Vec<PathBuf>,
    /// Leave out the real sources that are held out from tuning.
    pub is_tuning: bool,
}

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const LAB_RECORDINGS: &str = "target/fault-matrix";

/// Cargo runs a test in its crate, but a user means the checkout.
fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(CHECKOUT).join(path)
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}")))
}

impl Options {
    /// The quick part, which no variable changes.
    pub fn fixed(cases: u64) -> Self {
        Self {
            kinds: Vec::new(),
            cases,
            first_seed: 0,
            days: 0.0,
            is_auto: false,
            lists_misses: true,
            write_to: None,
            recordings: PathBuf::new(),
            real_folders: Vec::new(),
            is_tuning: false,
        }
    }

    pub fn from_environment() -> Self {
        let kinds: Option<String> = variable("DIAGNOSIS_KINDS");
        Self {
            kinds: kinds.iter().flat_map(|list| list.split(',')).map(String::from).collect(),
            cases: variable("DIAGNOSIS_CASES").unwrap_or(20),
            first_seed: variable("DIAGNOSIS_SEED").unwrap_or(0),
            days: variable("DIAGNOSIS_DAYS").unwrap_or(30.0),
            is_auto: env::var_os("DIAGNOSIS_AUTO").is_some(),
            lists_misses: env::var_os("DIAGNOSIS_MISSES").is_some(),
            write_to: env::var_os("DIAGNOSIS_WRITE").map(in_checkout),
            recordings: in_checkout(env::var_os("DIAGNOSIS_RECORDINGS").unwrap_or(LAB_RECORDINGS.into())),
            real_folders: env::var_os("DIAGNOSIS_REAL")
                .iter()
                .flat_map(env::split_paths)
                .map(in_checkout)
                .collect(),
            is_tuning: env::var_os("DIAGNOSIS_TUNING").is_some(),
        }
    }

    pub fn wants(&self, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|part| kind.contains(part))
    }
}
