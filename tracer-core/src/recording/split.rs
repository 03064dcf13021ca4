//! Finds the records in a recording's text, and measures each before anything parses it.
//!
//! It follows braces and quotes rather than lines, so that a file that went through `jq` opens too.

use anyhow::{Result, bail};

use super::limits::RecordSize;
use super::unpack::Unpacker;

/// How far the search for the end of a record has come.
#[derive(Default)]
struct Scan {
    /// Its `bytes` are those that have been looked at.
    size: RecordSize,
    /// How many objects are open.
    depth: usize,
    /// Where the string that is open began.
    string_start: Option<usize>,
}

impl Scan {
    /// Goes on through `text`, which begins with the record. `true` once its end is found.
    fn advance(&mut self, text: &[u8]) -> bool {
        while let Some(rest) = text.get(self.size.bytes..) {
            let found = match self.string_start {
                Some(_) => rest.iter().position(|byte| matches!(byte, b'"' | b'\\')),
                None => memchr::memchr3(b'"', b'{', b'}', rest),
            };
            let Some(offset) = found else {
                self.size.bytes = text.len();
                break;
            };
            self.size.bytes += offset + 1;
            match (rest[offset], self.string_start) {
                (b'\\', _) => self.size.bytes += 1,
                (b'"', None) => self.string_start = Some(self.size.bytes),
                (b'"', Some(start)) => {
                    self.string_start = None;
                    self.size.strings += 1;
                    self.size.longest_string = self.size.longest_string.max(self.size.bytes - 1 - start);
                }
                (b'{', _) => {
                    self.depth += 1;
                    self.size.objects += 1;
                }
                _ => self.depth -= 1,
            }
            if self.depth == 0 && self.string_start.is_none() {
                return true;
            }
        }
        false
    }
}

/// Gives the records of a file one by one.
pub struct Splitter<'a> {
    unpacker: Unpacker<'a>,
    text: Vec<u8>,
    /// How much of `text` has been given out.
    used: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(unpacker: Unpacker<'a>) -> Self {
        Self { unpacker, text: Vec::new(), used: 0 }
    }

    /// See [`Unpacker::is_past_what_was_written`].
    pub fn is_past_what_was_written(&mut self) -> bool {
        self.unpacker.is_past_what_was_written()
    }

    fn read_more(&mut self) -> Result<bool> {
        self.text.drain(..self.used);
        self.used = 0;
        Ok(self.unpacker.read_chunk(&mut self.text)?)
    }

    /// Skips white space, and gives the byte after it. `None` at the end of the file.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        let mut skipped = RecordSize::default();
        loop {
            // Zeroes are here if a file was packed after a power cut had left them.
            let rest = &self.text[self.used..];
            if let Some(offset) = rest.iter().position(|&byte| !byte.is_ascii_whitespace() && byte != 0) {
                self.used += offset;
                return Ok(Some(self.text[self.used]));
            }
            skipped.bytes += rest.len();
            skipped.check()?;
            self.used = self.text.len();
            if !self.read_more()? {
                return Ok(None);
            }
        }
    }

    /// `None` at the end of the file, also if that comes in the middle of a record.
    pub fn next_record(&mut self) -> Result<Option<&mut [u8]>> {
        match self.peek()? {
            None => return Ok(None),
            Some(b'{' | b'"') => {}
            Some(other) => bail!("a record begins with `{}`", other.escape_ascii()),
        }
        let mut scan = Scan::default();
        loop {
            let is_whole = scan.advance(&self.text[self.used..]);
            scan.size.check()?;
            if is_whole {
                let start = self.used;
                self.used += scan.size.bytes;
                return Ok(Some(&mut self.text[start..self.used]));
            }
            if !self.read_more()? {
                return self.check_last().map(|()| None);
            }
        }
    }

    /// A record that lost a brace or a quote seems to run on to the end, like one that was cut.
    fn check_last(&self) -> Result<()> {
        let rest = &self.text[self.used..];
        let written = memchr::memchr(0, rest).unwrap_or(rest.len());
        let has_more_lines = rest[..written].trim_ascii_end().contains(&b'\n');
        match serde_json::from_slice::<serde::de::IgnoredAny>(&rest[..written]) {
            Err(error) if has_more_lines && !error.is_eof() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
