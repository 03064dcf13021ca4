//! Takes URLs, tokens and keys out of all that goes into a bundle.
//!
//! The configuration itself never goes in. But names, notes, events and kernel messages are other people's text.
//!
//! | A secret of the configuration that | Is removed |
//! |---|---|
//! | Is in the [`Vocabulary`], such as `interval` or `123456` | Only with a name that a person chose and that contains it. The whole name goes |
//! | Is some other plain word | With the rest of its word, and in the kernel's log with its message, since what is around it could give it away |
//! | Is anything else | By itself, wherever it is |

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use nvmelag_core::order::OrderBy;
use nvmelag_core::recording::{Reader, without_call_names};
use toml::Value;

use super::vocabulary::Vocabulary;
use crate::files::input;
use nvmelag_linux::timed_task::TimedTask;

const REMOVED: &str = "[removed]";
/// The rest of the word after one of these is a secret: NVMe's own keys, and what is called so.
const MARKS: [&str; 10] = [
    "dhhc-1:",
    "nvmetlskey-1:",
    "bearer ",
    "token=",
    "secret=",
    "password=",
    "passwd=",
    "apikey=",
    "api_key=",
    "api-key=",
];
/// Anything shorter would be found in harmless text.
const SHORTEST_SECRET: usize = 6;
/// A part of a URL's path or query is taken for a secret from this length up. Shorter ones are words.
const SHORTEST_PART_OF_URL: usize = 16;
/// How long to wait for a token's file, which may be on the disk that is sick.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(1);

/// The JSON keys whose values are names that people chose.
const NAME_KEYS: [&str; 6] = ["host", "nqn", "hostnqn", "mounts", "label", "switch"];

/// Knows this host's own secrets, and the look of others.
#[derive(Default)]
pub struct Redactor {
    vocabulary: Vocabulary,
    /// The secrets that are in the vocabulary, and the names that are too.
    common: Vec<String>,
    /// The other secrets, longest first.
    secrets: Vec<String>,
    /// The names that contain one of `common`, longest first.
    names: Vec<String>,
    /// Each name or word that was removed whole. Its mark has its number, so that two do not become one.
    numbers: RefCell<BTreeMap<String, usize>>,
}

/// Where the word that goes on at `start` ends.
fn end_of_word(text: &str, start: usize) -> usize {
    let is_end = |c: char| c.is_whitespace() || "\"<>`".contains(c);
    text[start..].find(is_end).map_or(text.len(), |length| start + length)
}

fn remove_urls(text: &mut String) {
    while let Some(colon) = text.find("://") {
        let start = text[..colon].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+').len();
        text.replace_range(start..end_of_word(text, colon), REMOVED);
    }
}

fn remove_after(mark: &str, text: &mut String) {
    let mut done = 0;
    while let Some(found) =
        text.as_bytes()[done..].windows(mark.len()).position(|at| at.eq_ignore_ascii_case(mark.as_bytes()))
    {
        let start = done + found + mark.len();
        let past_quote = start + usize::from(text[start..].starts_with('"'));
        text.replace_range(past_quote..end_of_word(text, past_quote), REMOVED);
        done = past_quote + REMOVED.len();
    }
}

/// The password in a URL, and the long parts of its path and query.
fn secrets_of_url(text: &str) -> Vec<String> {
    let Some((_, url)) = text.split_once("://") else { return Vec::new() };
    let (authority, rest) = url.split_once(['/', '?']).unwrap_or((url, ""));
    let password = authority.rsplit_once('@').and_then(|(login, _)| login.rsplit(':').next());
    let parts = rest.split(['/', '?', '&', '=']).filter(|part| part.len() >= SHORTEST_PART_OF_URL);
    password.into_iter().chain(parts).map(String::from).collect()
}

/// Goes by the look of keys and values, so that it also knows a URL among a hook's arguments.
fn find_secrets(key: &str, value: &Value, secrets: &mut Vec<String>) {
    match value {
        Value::Table(table) => table.iter().for_each(|(key, value)| find_secrets(key, value, secrets)),
        Value::Array(values) => values.iter().for_each(|value| find_secrets(key, value, secrets)),
        Value::String(path) if key.ends_with("_file") && key != "ca_file" => {
            let path = PathBuf::from(path);
            if let Some(Ok(content)) = TimedTask::default().run(TOKEN_TIMEOUT, move || input::read(&path, 1))
            {
                secrets.extend(secrets_of_url(content.trim()));
                secrets.push(content.trim().to_owned());
            }
        }
        Value::String(text) => secrets.extend(secrets_of_url(text)),
        _ => {}
    }
}

/// The secrets of the configuration with this text, as far as they can be read.
pub fn secrets_of(configuration: &str) -> Vec<String> {
    // A mistake in one line must not hide the secrets of the others.
    let tables: Vec<toml::Table> = match configuration.parse() {
        Ok(table) => vec![table],
        Err(_) => configuration.lines().filter_map(|line| line.parse().ok()).collect(),
    };
    let mut secrets = Vec::new();
    for table in tables {
        find_secrets("", &Value::Table(table), &mut secrets);
    }
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets
}

fn is_plain_word(secret: &str) -> bool {
    secret.chars().all(char::is_alphabetic)
}

/// The format's keys look like this. The other keys are names, such as a cgroup's.
fn is_field_name(key: &str) -> bool {
    key.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}

/// Whether a reader would refuse this string with a mark in it.
fn is_time_or_address(text: &str) -> bool {
    text.parse::<Timestamp>().is_ok() || text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok()
}

fn sort_longest_first(texts: &mut [String]) {
    texts.order_by_key(|text| std::cmp::Reverse(text.len()));
}

/// Copies JSON with each string as `change` makes it, which is also told whether the string is a key.
/// Numbers, order and layout stay as they are.
fn map_strings(json: &str, mut change: impl FnMut(String, bool) -> String) -> Result<String> {
    let mut changed = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(quote) = rest.find('"') {
        changed.push_str(&rest[..quote]);
        let mut strings = serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
        let string = strings.next().transpose()?.unwrap_or_default();
        rest = &rest[quote + strings.byte_offset()..];
        changed.push_str(&serde_json::to_string(&change(string, rest.trim_start().starts_with(':')))?);
    }
    Ok(changed + rest)
}

fn lines_of(recording: &[u8]) -> impl Iterator<Item = io::Result<String>> {
    BufReader::new(MultiGzDecoder::new(recording)).lines()
}

fn read_to_the_end(recording: &[u8]) -> Result<()> {
    let (_, mut reader) = Reader::open(recording)?;
    while reader.next_interval()?.is_some() {}
    Ok(())
}

impl Redactor {
    pub fn new(mut secrets: Vec<String>, vocabulary: Vocabulary) -> Self {
        sort_longest_first(&mut secrets);
        let is_common = |secret: &String| REMOVED.contains(secret) || vocabulary.contains(secret);
        let (common, secrets) = secrets.into_iter().partition(is_common);
        Self { vocabulary, common, secrets, ..Self::default() }
    }

    /// Every name must be noted before anything is redacted, so that it goes from every file.
    pub fn note_name(&mut self, name: &str) {
        if self.common.iter().any(|secret| name.contains(secret))
            && !self.names.iter().chain(&self.common).any(|known| known == name)
        {
            // Removing a name that is also in the vocabulary would damage other text.
            let list = if self.vocabulary.contains(name) { &mut self.common } else { &mut self.names };
            list.push(name.into());
            sort_longest_first(list);
        }
    }

    /// JSON that is damaged is refused when it is redacted.
    pub fn note_names_in_json(&mut self, json: &str) {
        let mut is_name = false;
        let _ = map_strings(json, |string, is_key| {
            if is_key {
                is_name = NAME_KEYS.contains(&string.as_str());
            } else if is_name {
                self.note_name(&string);
            }
            string
        });
    }

    pub fn note_names_in_recording(&mut self, recording: &[u8]) {
        if !self.common.is_empty() {
            lines_of(recording).map_while(Result::ok).for_each(|line| self.note_names_in_json(&line));
        }
    }

    fn mark_for(&self, removed: &str) -> String {
        let mut numbers = self.numbers.borrow_mut();
        let next = numbers.len() + 1;
        format!("{REMOVED}#{}", numbers.entry(removed.into()).or_insert(next))
    }

    fn remove_words_with(&self, secret: &str, line: &mut String) {
        let is_of_word = |c: char| c.is_alphanumeric() || "-_./".contains(c);
        while let Some(found) = line.find(secret) {
            let start = line[..found].trim_end_matches(is_of_word).len();
            let end = line.len() - line[found..].trim_start_matches(is_of_word).len();
            let word = line[start..end].trim_end_matches('.');
            let (range, mark) = (start..start + word.len(), self.mark_for(word));
            line.replace_range(range, &mark);
        }
    }

    pub fn text(&self, text: &str) -> String {
        let redact_line = |line: &str| {
            let mut line = line.to_owned();
            remove_urls(&mut line);
            for name in &self.names {
                if line.contains(name) {
                    line = line.replace(name, &self.mark_for(name));
                }
            }
            for secret in &self.secrets {
                if is_plain_word(secret) {
                    self.remove_words_with(secret, &mut line);
                } else {
                    line = line.replace(secret, REMOVED);
                }
            }
            if line.contains([':', '=', ' ']) {
                MARKS.iter().for_each(|mark| remove_after(mark, &mut line));
            }
            line
        };
        text.split_inclusive('\n').map(redact_line).collect()
    }

    /// The kernel's sentences are public, so anyone could look up a word that one of them lacks.
    pub fn kernel_log(&self, log: &str) -> String {
        let redact_line = |line: &str| {
            if self.secrets.iter().any(|secret| is_plain_word(secret) && line.contains(secret)) {
                let time = line.find("] ").map_or("", |end| &line[..end + 2]);
                return format!("{time}{REMOVED}\n");
            }
            self.text(line)
        };
        log.split_inclusive('\n').map(redact_line).collect()
    }

    pub fn json(&self, json: &str) -> Result<String> {
        map_strings(json, |string, is_key| {
            if is_key && is_field_name(&string) {
                return string;
            }
            let redacted = self.text(&string);
            if redacted != string && is_time_or_address(&string) { string } else { redacted }
        })
    }

    /// Fails rather than give a recording that does not open.
    pub fn recording(&self, recording: &[u8], keeps_call_names: bool) -> Result<Vec<u8>> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        let mut is_changed = false;
        for line in lines_of(recording) {
            let line = line?;
            let redacted =
                if keeps_call_names { self.json(&line)? } else { self.json(&without_call_names(&line)?)? };
            is_changed |= redacted != line;
            writeln!(packed, "{redacted}")?;
        }
        let packed = packed.finish()?;
        if is_changed {
            // The reader's error could show where a secret was.
            read_to_the_end(&packed).ok().context("it would not open without its secrets")?;
        }
        Ok(packed)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const STORED: &[u8] = include_bytes!("../../../../tracer-core/formats/recording-v1.nvmelag");

    fn unpack(packed: &[u8]) -> String {
        let mut text = String::new();
        MultiGzDecoder::new(packed).read_to_string(&mut text).unwrap();
        text
    }

    fn redactor(secret: &str, known: &str) -> Redactor {
        let mut vocabulary = Vocabulary::default();
        vocabulary.add(known);
        Redactor::new(vec![secret.into()], vocabulary)
    }

    #[test]
    fn urls_keys_and_what_is_called_a_secret_go_and_the_rest_stays() {
        for (text, expected) in [
            ("é https://me:pw@h.example/t?k=1 and s3://b/x\n", "é [removed] and [removed]\n"),
            ("key DHHC-1:00:c2VjcmV0: of nqn.2014-08.org:a", "key DHHC-1:[removed] of nqn.2014-08.org:a"),
            (
                "Bearer abc, TOKEN=\"x\" dhchap_secret=",
                "Bearer [removed] TOKEN=\"[removed]\" dhchap_secret=[removed]",
            ),
            ("traddr=10.0.0.1,trsvcid=4420 /srv/db", "traddr=10.0.0.1,trsvcid=4420 /srv/db"),
        ] {
            assert_eq!(Redactor::default().text(text), expected);
        }
    }

    #[test]
    fn the_configurations_secrets_go_wherever_they_are_and_its_plain_words_stay() {
        let folder = tempfile::tempdir().unwrap();
        let token = folder.path().join("token");
        std::fs::write(&token, "t0ken-value\n").unwrap();
        let config = format!(
            "webhook = [{{ url = 'https://me:pa55word@h.example/events/0123456789abcdef', token_file = '{}' }}]",
            token.display()
        );
        let text = Redactor::new(secrets_of(&config), Vocabulary::default())
            .text("events: /jobs/t0ken-value-1 pa55word 0123456789abcdef");
        assert_eq!(text, "events: /jobs/[removed]-1 [removed] [removed]");
        assert!(secrets_of(&format!("a mistake\n{config}")).contains(&"pa55word".into()));
    }

    #[test]
    fn json_keeps_its_shape_whatever_is_escaped() {
        let json = r#"{"z": 123456, "http:\/\/a": ["pa55word", "say \"x://y\" \\"]}"#;
        let expected = r#"{"z": 123456, "[removed]": ["[removed]", "say \"[removed]\" \\"]}"#;
        assert_eq!(redactor("pa55word", "").json(json).unwrap(), expected);
    }

    #[test]
    fn a_recording_without_secrets_keeps_every_byte_of_its_text() {
        assert!(unpack(&Redactor::default().recording(STORED, false).unwrap()) == unpack(STORED));
    }

    #[test]
    fn a_secret_that_is_a_word_of_the_format_or_a_part_of_a_time_leaves_no_mark() {
        let text = unpack(STORED);
        let time = &text.split_once(r#""start":""#).unwrap().1[..19];
        let words = ["interval", "nvmelag", "devices", "completion", &time[..7], &time[5..], "000000"];
        let redactor = Redactor::new(words.map(String::from).into(), Vocabulary::of_this_host().unwrap());
        assert!(unpack(&redactor.recording(STORED, false).unwrap()) == text);
        let sentence = "nvmelag saw no completion on 2 devices in this interval";
        assert_eq!(redactor.text(sentence), sentence);
    }

    #[test]
    fn a_name_with_a_common_secret_in_it_goes_whole_and_stays_apart_from_others() {
        let json =
            r#"{"storage": {"mounts": ["/a/storage", "/b/storage"], "note": "storage on /b/storage"}}"#;
        let mut redactor = redactor("storage", "storage");
        redactor.note_names_in_json(json);
        assert_eq!(
            redactor.json(json).unwrap(),
            r#"{"storage": {"mounts": ["[removed]#1", "[removed]#2"], "note": "storage on [removed]#2"}}"#
        );
    }

    #[test]
    fn what_is_around_a_plain_word_does_not_give_it_away() {
        let redactor = redactor("postgres", "");
        assert_eq!(redactor.text("It is on /var/lib/postgresql."), "It is on [removed]#1.");
        let log = "[    1.000000] nvme0: task postgres blocked\n[    2.000000] nvme0: reset\n";
        assert_eq!(redactor.kernel_log(log), "[    1.000000] [removed]\n[    2.000000] nvme0: reset\n");
    }
}
