//! Imports run in one direction: each module uses only those before it in the table in `lib.rs`.
#![expect(clippy::disallowed_methods, reason = "it reads the source")]

use std::path::{Path, PathBuf};

const LAYERS: [&str; 11] = [
    "params",
    "time",
    "topology",
    "measure",
    "baseline",
    "detect",
    "finding",
    "attribute",
    "localize",
    "incident",
    "sources",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn no_module_imports_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layer = |text: &str| LAYERS.iter().position(|name| text.starts_with(name));
    for file in files(&source).iter().filter(|file| !file.ends_with("lib.rs")) {
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap();
        let own = layer(name).unwrap_or_else(|| panic!("{name} is in no layer"));
        let text = std::fs::read_to_string(file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            assert!(layer(path).is_some_and(|used| used <= own), "{name} imports crate::{path}");
        }
    }
}
