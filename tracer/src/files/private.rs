//! Keeps files and folders from other users. Recordings and reports name tenants, mount points and targets.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// Whether its mode gives anyone but its owner a right.
pub fn is_shared(file: &Metadata) -> bool {
    file.mode() & GROUP_AND_OTHERS != 0
}

/// Fails if there is anything at `path`, even a link.
pub fn create_new(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(FILE_MODE).open(path)
}

/// Makes a folder private if it holds only entries with these `names`. One that has other uses, such as
/// `/run` or `/tmp`, keeps its mode.
pub fn restrict_folder(path: &Path, names: &[&str]) -> io::Result<()> {
    let folder = fs::metadata(path)?;
    if !is_shared(&folder) || folder.mode() & STICKY != 0 {
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if !names.iter().any(|own| name == *own) {
            return Ok(());
        }
    }
    fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE))
}
