//! Reading the kernel's small files. What is absent, unreadable or not what it should be is `None`.

use std::fs;
use std::path::Path;
use std::str::FromStr;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned();
    (!text.is_empty()).then_some(text)
}

pub fn parse<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// The selected word of a list such as `none [mq-deadline]`, or the only word.
pub fn choice(path: impl AsRef<Path>) -> Option<String> {
    let text = text(path)?;
    let selected = text.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    Some(selected.map_or(text.as_str(), |(word, _)| word).to_owned())
}

/// The CPUs of a list such as `0-3,8`.
pub fn cpu_list(path: impl AsRef<Path>) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in text(path)?.split(',').map(str::trim) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// The names in a folder, sorted.
pub fn list(path: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// The last part of where a link points.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// Makes the files of a synthetic sysfs.
#[cfg(test)]
pub fn write_all(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
}
