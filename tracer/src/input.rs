//! Reading the text files that users name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

/// The text of a file that someone saved on any system: UTF-8 or UTF-16, with or without a BOM.
pub fn decode(bytes: &[u8]) -> String {
    let encoding = match bytes {
        [0, 1..=127, 0, ..] => encoding_rs::UTF_16BE,
        [1..=127, 0, _, 0, ..] => encoding_rs::UTF_16LE,
        _ => encoding_rs::UTF_8,
    };
    encoding.decode(bytes).0.into_owned()
}

/// See [`decode`]. The limit keeps a wrong path, such as a disk's, from filling the memory.
pub fn read(path: &Path, max_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_mib << 20, "it is larger than {max_mib} MiB");
    Ok(decode(&bytes))
}
