//! Writing results to files and to stdout.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::private;

/// What [`replace`] writes first. It is one fixed name, so that a crash cannot leave more than one behind.
pub const PARTIAL: &str = ".partial";

/// Every option that names an output file takes `-` for stdout.
pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// For output that is not text. `what` is such as "a recording".
pub fn refuse_terminal(path: &Path, what: &str) -> Result<()> {
    ensure!(
        !is_stdout(path) || !io::stdout().is_terminal(),
        "{what} is not for a terminal: redirect stdout, or give a file"
    );
    Ok(())
}

/// An empty file that only its owner can read. A device or a pipe is opened as it is.
fn open_private(path: &Path) -> Result<File> {
    let file =
        File::options().write(true).create(true).truncate(false).mode(private::FILE_MODE).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Ok(file);
    }
    if private::is_shared(&found) {
        // Others may have the old file open, and a new mode would not stop them from reading.
        if !path.is_symlink() && fs::remove_file(path).is_ok() {
            return Ok(private::create_new(path)?);
        }
        if let Err(error) = file.set_permissions(Permissions::from_mode(private::FILE_MODE)) {
            let user = rustix::process::geteuid();
            ensure!(
                user.is_root() || found.uid() == user.as_raw(),
                "it is another user's file, so it cannot be made private"
            );
            log::warn!("the file system does not let {} be made private: {error}", path.display());
        }
    }
    file.set_len(0)?;
    Ok(file)
}

/// Opens a file that the user named, or stdout. `-o` is one key away from `-d`, so a disk is refused.
pub fn create(path: &Path) -> Result<File> {
    if is_stdout(path) {
        return Ok(io::stdout().as_fd().try_clone_to_owned().context("cannot write to stdout")?.into());
    }
    let is_disk = fs::metadata(path).is_ok_and(|found| found.file_type().is_block_device());
    ensure!(!is_disk, "{} is a block device, and nvmelag does not write to those", path.display());
    open_private(path).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes the whole of a file that the user named, or prints it.
pub fn write(path: &Path, mut content: impl Read) -> Result<()> {
    if is_stdout(path) {
        return to_stdout(|out| io::copy(&mut content, out).map(drop));
    }
    io::copy(&mut content, &mut create(path)?).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

/// Writes a file of our own so that, even after a power cut, it is either as it was or whole.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let partial = path.with_file_name(PARTIAL);
    // One that was left behind would pass its mode on, and a link would be followed.
    let _ = fs::remove_file(&partial);
    let mut file = private::create_new(&partial)?;
    let written = write(&mut file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))?;
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

/// A reader that has gone away, as `head` does, is no error.
fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    to_stdout(|out| out.write_all(bytes.as_ref()))
}

/// Prints as it goes, since the JSON of many hosts runs to hundreds of megabytes.
pub fn print_json(result: &impl Serialize) -> Result<()> {
    to_stdout(|out| {
        serde_json::to_writer_pretty(&mut *out, result)?;
        out.write_all(b"\n")
    })
}

/// Prints a result as JSON, or else as the text that `view` makes of it.
pub fn present<T: Serialize>(result: &T, json: bool, view: impl FnOnce(&T) -> String) -> Result<()> {
    if json { print_json(result) } else { print(view(result)) }
}

/// The same, for when stdout carries a recording.
pub fn present_on_stderr<T: Serialize>(
    result: &T,
    json: bool,
    view: impl FnOnce(&T) -> String,
) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(result)? + "\n" } else { view(result) };
    io::stderr().write_all(text.as_bytes()).context("cannot write to stderr")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    fn write_for_all(path: &Path) {
        fs::write(path, "what it held before").unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }

    #[test]
    fn a_file_is_private_whether_it_is_new_or_replaced_or_behind_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let [new, old, linked, link] = ["new", "old", "linked", "link"].map(|name| folder.path().join(name));
        write_for_all(&old);
        write_for_all(&linked);
        symlink(&linked, &link).unwrap();
        let earlier_reader = File::open(&old).unwrap();
        for path in [&new, &old, &link] {
            write(path, &b"names"[..]).unwrap();
            assert_eq!((mode(path), fs::read(path).unwrap()), (0o600, b"names".to_vec()));
        }
        assert!(link.is_symlink());
        assert_eq!(io::read_to_string(earlier_reader).unwrap(), "what it held before");
    }

    #[test]
    fn a_partial_file_that_was_left_behind_does_not_pass_its_mode_on() {
        let folder = tempfile::tempdir().unwrap();
        write_for_all(&folder.path().join(PARTIAL));
        let path = folder.path().join("record");
        replace(&path, |file| file.write_all(b"names")).unwrap();
        assert_eq!(mode(&path), 0o600);
    }
}
