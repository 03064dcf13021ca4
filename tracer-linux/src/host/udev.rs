//! The links that udev makes in `/dev`, from its database, for a sandbox that hides `/dev` itself.

use std::collections::BTreeMap;
use std::path::Path;

use super::{stack, sysfs};

/// By link, such as `disk/by-id/NAME`: its priority and the `major:minor` of its block device.
pub(super) struct Links(BTreeMap<String, (i32, String)>);

impl Links {
    pub(super) fn read() -> Self {
        Self::in_database(Path::new("/run/udev/data"))
    }

    /// Where several devices claim a link, as the paths of a LUN do, the highest priority has it.
    fn in_database(database: &Path) -> Self {
        let mut links = BTreeMap::new();
        for file in sysfs::list(database) {
            let Some(number) = file.strip_prefix('b') else { continue };
            let record = sysfs::text(database.join(&file)).unwrap_or_default();
            let priority = record.lines().find_map(|line| line.strip_prefix("L:")?.parse().ok()).unwrap_or(0);
            for link in record.lines().filter_map(|line| line.strip_prefix("S:")) {
                if links.get(link).is_none_or(|&(other, _)| other < priority) {
                    links.insert(link.to_owned(), (priority, number.to_owned()));
                }
            }
        }
        Self(links)
    }

    /// The name of the disk that a link leads to.
    pub(super) fn disk(&self, link: &str) -> Option<String> {
        stack::disk_at(&Path::new("/sys/dev/block").join(&self.0.get(link)?.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_belongs_to_its_highest_claim() {
        let mock = tempfile::tempdir().unwrap();
        for (file, record) in [("b8:0", "S:disk/by-id/a\nS:disk/by-id/b"), ("b253:0", "S:disk/by-id/a\nL:50")]
        {
            std::fs::write(mock.path().join(file), record).unwrap();
        }
        let owners: Vec<String> =
            Links::in_database(mock.path()).0.into_values().map(|(_, disk)| disk).collect();
        assert_eq!(owners, ["253:0", "8:0"]);
    }
}
