//! What a file held that this release does not know.

use std::collections::BTreeSet;

use serde_ignored::Path;

use super::UnknownEvent;

/// More names than this would tell a reader nothing new, and a file can hold millions.
const MAX_NAMES: usize = 50;
const MAX_NAME_CHARS: usize = 64;

/// Gathers the unknown while a file is read.
#[derive(Default)]
pub struct UnknownFields {
    /// Each after the key that it was found under, as in `host.switch_drops` or `transport.ib`.
    pub names: BTreeSet<String>,
    /// Whether `names` is full, and there were others.
    pub has_more_names: bool,
    /// Those that can only be listed. Whoever reads intervals takes them from here after each.
    pub events: Vec<UnknownEvent>,
}

impl UnknownFields {
    /// Notes an unknown `name`, found under the key `kind`.
    pub fn add(&mut self, kind: &str, name: &str) {
        let mut label: String = kind.chars().take(MAX_NAME_CHARS).collect();
        if !label.is_empty() {
            label.push('.');
        }
        label.extend(name.chars().take(MAX_NAME_CHARS));
        if self.names.len() < MAX_NAMES {
            self.names.insert(label);
        } else if !self.names.contains(&label) {
            self.has_more_names = true;
        }
    }

    /// Notes a key that no shape has.
    pub(super) fn add_key(&mut self, path: &Path) {
        let mut keys = std::iter::successors(Some(path), |path| parent(path)).filter_map(|path| match path {
            Path::Map { key, .. } => Some(key.as_str()),
            _ => None,
        });
        let name = keys.next().unwrap_or_default();
        // The numbers of disks and queues would make many names of one.
        let kind = keys.find(|key| key.parse::<u64>().is_err()).unwrap_or_default();
        self.add(kind, name);
    }
}

fn parent<'a>(path: &'a Path<'a>) -> Option<&'a Path<'a>> {
    match path {
        Path::Root => None,
        Path::Seq { parent, .. }
        | Path::Map { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => Some(parent),
    }
}
