//! Small helpers for words and numbers in messages.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use thousands::Separable;

use crate::model::Nanos;

/// Text from outside, made harmless to a terminal: control characters become visible escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The last two ranges reorder the text around them.
    let unsafe_char =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_char) {
        return text.into();
    }
    text.chars().map(|c| if unsafe_char(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The text of a file that someone saved on any system: UTF-8 or UTF-16, with or without a BOM.
pub fn decode(bytes: &[u8]) -> String {
    let encoding = match bytes {
        [0, 1..=127, 0, ..] => encoding_rs::UTF_16BE,
        [1..=127, 0, _, 0, ..] => encoding_rs::UTF_16LE,
        _ => encoding_rs::UTF_8,
    };
    encoding.decode(bytes).0.into_owned()
}

/// A string that C ended with a zero byte.
pub fn from_c(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    number.separate_with_commas()
}

/// `1 request`, `2 requests`.
pub fn counted(number: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", grouped(number)),
        None => format!("{} {noun}s", grouped(number)),
    }
}

/// A share from 0 to 1. Only none shows as 0%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 0.1 => "<0.1%".into(),
        value if value > 0.0 && value < 9.95 => format!("{value:.1}%"),
        value => format!("{value:.0}%"),
    }
}

/// `14:02:11 UTC`. A report reads the same wherever it is made.
pub fn clock_time(time: jiff::Timestamp) -> String {
    time.strftime("%H:%M:%S UTC").to_string()
}

/// `3.42 s`, or from two minutes on `12m 5s`.
pub fn length(length: Nanos) -> String {
    if length < Nanos::secs(120) {
        return length.to_string();
    }
    humantime::format_duration(Duration::from_secs(length.seconds().round() as u64)).to_string()
}

pub fn bytes(amount: u64) -> String {
    bytesize::ByteSize(amount).to_string().replace(".0 ", " ")
}

/// A word for a command that someone will paste into a shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &&str| strsim::jaro_winkler(word, candidate);
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Serializes a type through `Display` and `FromStr`, so that it can be a JSON key.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Eight hexadecimal digits that stand for a longer name.
pub fn short_id(name: &str) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{:08x}", checksum.sum())
}

/// Adds `id` to those that are `taken`, or else the first free one that follows from it.
pub fn take_id(mut id: String, taken: &mut std::collections::BTreeSet<String>) -> String {
    while !taken.insert(id.clone()) {
        id = short_id(&id);
    }
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_newlines_stay_text() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é\""), "a\\u{1b}[2J\\nb\\u{202e}é\"");
    }

    #[test]
    fn a_small_share_is_not_shown_as_none() {
        assert_eq!([0.0, 0.000_06, 0.015, 0.92].map(percent), ["0%", "<0.1%", "1.5%", "92%"]);
    }
}
