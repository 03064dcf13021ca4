//! What a bundle holds and lacks, and its file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use nvmelag_core::text;
use tempfile::NamedTempFile;

use crate::files::{output, private};

const FOLDER: &str = "nvmelag-bundle";
const LISTING: &str = "contents.txt";

/// The files of a bundle. All that is given to it has been redacted.
#[derive(Default)]
pub struct Contents {
    /// Each with its name, and what it is.
    held: Vec<(String, String, Vec<u8>)>,
    /// Each with its name, and why.
    lacking: Vec<(String, String)>,
    notes: Vec<String>,
}

impl Contents {
    pub fn hold(&mut self, name: String, about: String, bytes: Vec<u8>) {
        self.held.push((name, about, bytes));
    }

    pub fn lack(&mut self, name: String, why: String) {
        self.lacking.push((name, why));
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn listing(&self) -> String {
        let mut lines = vec!["It holds:".to_owned()];
        for (name, about, bytes) in &self.held {
            lines.push(format!("  {name} ({}): {about}", text::bytes(bytes.len() as u64)));
        }
        if !self.lacking.is_empty() {
            lines.push("It lacks:".into());
            lines.extend(self.lacking.iter().map(|(name, why)| format!("  {name}: {why}")));
        }
        lines.extend(self.notes.iter().cloned());
        lines.push(
            "The configuration, URLs, tokens and keys are left out. Names and addresses are not: those of"
                .into(),
        );
        lines.push("this host, its targets, switches, mount points and tenants.".into());
        text::join(lines.iter().map(|line| text::printable(line)), "\n") + "\n"
    }

    fn pack(&self, out: impl Write, time: Timestamp) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
        let listing = format!("Made by `nvmelag bundle` at {time:.0}.\n{}", self.listing());
        let files = self.held.iter().map(|(name, _, bytes)| (name.as_str(), bytes.as_slice()));
        for (name, bytes) in [(LISTING, listing.as_bytes())].into_iter().chain(files) {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(private::FILE_MODE);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(time.as_second() as u64);
            archive.append_data(&mut header, Path::new(FOLDER).join(name), bytes)?;
        }
        archive.into_inner()?.finish()?.flush()
    }
}

/// Where a bundle goes.
pub enum Destination {
    Stdout,
    /// A new file takes this one's place, so that no earlier owner or reader keeps a way in.
    Replace(PathBuf),
    /// A link, pipe or device, which is written through.
    Open(PathBuf, File),
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A private file beside `path`.
fn partial(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".nvmelag-").tempfile_in(folder)
}

impl Destination {
    /// Fails at once if it cannot be written.
    pub fn of(path: &Path) -> Result<Self> {
        output::refuse_terminal(path, "an archive")?;
        if output::is_stdout(path) {
            return Ok(Self::Stdout);
        }
        if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            return Ok(Self::Open(path.to_owned(), output::create(path)?));
        }
        partial(path).map_err(|error| io::Error::from(error.kind())).with_context(|| cannot_write(path))?;
        Ok(Self::Replace(path.to_owned()))
    }

    /// As a gzipped tar file.
    pub fn write(self, contents: &Contents, time: Timestamp) -> Result<()> {
        match self {
            Self::Stdout => contents.pack(io::stdout().lock(), time).context("cannot write to stdout"),
            Self::Open(path, file) => contents.pack(file, time).with_context(|| cannot_write(&path)),
            Self::Replace(path) => {
                let replace = |mut file: NamedTempFile| {
                    contents.pack(file.as_file_mut(), time)?;
                    Ok(file.persist(&path)?)
                };
                partial(&path).and_then(replace).map(drop).with_context(|| cannot_write(&path))
            }
        }
    }
}
