//! Finds the process or the job that a user names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nvmelag_core::model::{Cgroup, PodNames, Tenant};
use nvmelag_core::text;

use super::mounts::Mounts;
use super::sysfs;
use super::tenants::{LOG_FOLDERS, is_cgroup_root};

/// A cgroup as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CgroupFolder {
    pub id: u64,
    /// The root has 0.
    pub depth: u64,
}

/// The process that has a thread of this id.
pub fn process_of(thread: u32) -> Result<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let process = String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    process.with_context(|| format!("there is no process {thread}"))
}

/// The cgroup at a path, or else the uppermost cgroups that have `word` as their name in reports or as their folder's.
pub fn cgroups_called(word: &str) -> Result<Vec<CgroupFolder>> {
    let root = Mounts::read().points_of("cgroup2").map(PathBuf::from).find(|point| is_cgroup_root(point));
    let mut pods = PodNames::default();
    let [pod_folders, container_links] = LOG_FOLDERS.map(sysfs::list);
    pods.learn(&pod_folders, &container_links);
    search(
        &root.context("--cgroup needs the host's cgroup v2 hierarchy, and it is not mounted here")?,
        word,
        &pods,
    )
}

fn search(root: &Path, word: &str, pods: &PodNames) -> Result<Vec<CgroupFolder>> {
    let folder = |path: &Path| {
        let id = fs::metadata(root.join(path)).ok().filter(fs::Metadata::is_dir)?.ino();
        Some(CgroupFolder { id, depth: path.components().count() as u64 })
    };
    let given = Path::new(word);
    let path = given.strip_prefix(root).or(given.strip_prefix("/")).unwrap_or(given);
    let is_plain = !word.is_empty() && !word.split('/').any(|part| matches!(part, "." | ".."));
    if let Some(found) = folder(path).filter(|_| is_plain) {
        return Ok(vec![found]);
    }
    let (mut found, mut known, mut pending) = (Vec::new(), Vec::new(), vec![PathBuf::new()]);
    while let Some(parent) = pending.pop() {
        let entries = fs::read_dir(root.join(&parent)).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = parent.join(entry.file_name());
            let cgroup = Cgroup::new(&format!("/{}", path.display()));
            let name = Tenant::of(&cgroup, pods).map(|tenant| tenant.name);
            if name.as_deref() == Some(word) || entry.file_name() == word {
                found.extend(folder(&path));
            } else {
                known.extend(name.into_iter().chain([cgroup.to_string()]));
                pending.push(path);
            }
        }
    }
    let nearest = || text::nearest(word, known.iter().map(String::as_str));
    ensure!(
        !found.is_empty(),
        "no cgroup has the path or the name {word}{}",
        nearest().map(|name| format!("; the nearest is {name}")).unwrap_or_default()
    );
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_found_by_its_path_its_name_or_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let job = root.path().join("system.slice/slurmstepd.scope/job_42");
        fs::create_dir_all(job.join("step_0")).unwrap();
        let found = |word| search(root.path(), word, &PodNames::default()).map_err(|error| error.to_string());
        let expected = CgroupFolder { id: fs::metadata(&job).unwrap().ino(), depth: 3 };
        for word in ["job 42", "job_42", "/system.slice/slurmstepd.scope/job_42/", job.to_str().unwrap()] {
            assert_eq!(found(word), Ok(vec![expected]), "{word}");
        }
        assert_eq!(
            found("job 43").unwrap_err(),
            "no cgroup has the path or the name job 43; the nearest is job 42"
        );
        assert!(found("/..").is_err() && found("").is_err());
    }
}
