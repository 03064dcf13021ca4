//! The daemon's history in `state_dir`: every incident, and coarse figures for each minute and each hour.
//!
//! | Folder | Holds |
//! |---|---|
//! | `minutes/` | A recording for each hour and each run of the daemon, named by its start |
//! | `hours/` | The sum of each of those that is finished, under the same name |
//! | `incidents/` | A file for each incident, named by its id |

mod past;
#[cfg(test)]
mod tests;
mod writer;

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nvmelag_core::analysis::report::StoredIncident;
use nvmelag_core::order::OrderBy;
use nvmelag_linux::host::sysfs;

pub use self::past::{Past, Question, Recent};
pub use self::writer::Writer;
use crate::files::stamped;

const MINUTES: &str = "minutes";
const HOURS: &str = "hours";
const INCIDENTS: &str = "incidents";

/// The folder of a daemon's history.
#[derive(Clone)]
pub struct History {
    state_dir: PathBuf,
}

impl History {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned() }
    }

    fn folder(&self, kind: &str) -> PathBuf {
        self.state_dir.join("history").join(kind)
    }

    /// The recordings in one folder with their starts, oldest first.
    fn recordings(&self, kind: &str) -> Vec<(Timestamp, PathBuf)> {
        let folder = self.folder(kind);
        let dated = |name: String| Some((stamped::parse(&name)?.0, folder.join(name)));
        let mut files: Vec<_> = sysfs::list(&folder).into_iter().filter_map(dated).collect();
        files.sort();
        files
    }

    /// The oldest time that it has figures of.
    pub fn since(&self) -> Option<Timestamp> {
        [MINUTES, HOURS].into_iter().filter_map(|kind| Some(self.recordings(kind).first()?.0)).min()
    }

    fn incident_file(&self, id: &str) -> PathBuf {
        self.folder(INCIDENTS).join(format!("{id}.json"))
    }

    /// Each with the time at which it was last written.
    fn incident_files(&self) -> Vec<(Timestamp, PathBuf)> {
        let dated = |name: String| {
            let path = self.incident_file(name.strip_suffix(".json")?);
            Some((fs::metadata(&path).ok()?.modified().ok()?.try_into().ok()?, path))
        };
        sysfs::list(self.folder(INCIDENTS)).into_iter().filter_map(dated).collect()
    }

    /// Those that had not ended by `since`, newest first, with `running` in the place of what is stored of them.
    /// The second list says which files could not be read.
    pub fn incidents(
        &self,
        since: Timestamp,
        running: Vec<StoredIncident>,
    ) -> (Vec<StoredIncident>, Vec<String>) {
        let (mut all, mut problems) = (running, Vec::new());
        let followed = all.len();
        for (_, path) in self.incident_files().into_iter().filter(|(written, _)| *written >= since) {
            let stored =
                fs::read(&path).map_err(Into::into).and_then(|json| StoredIncident::from_json(&json));
            match stored {
                Ok(stored) => {
                    match all[..followed].iter_mut().find(|each| each.incident.id == stored.incident.id) {
                        Some(current) => *current = current.clone().after(&stored),
                        None => all.push(stored.as_past()),
                    }
                }
                Err(error) => {
                    problems.push(format!("the incident in {} is left out: {error:#}", path.display()));
                }
            }
        }
        all.retain(|each| each.incident.ongoing || each.incident.end >= since);
        all.order_by_key(|each| std::cmp::Reverse(each.incident.start));
        (all, problems)
    }
}
