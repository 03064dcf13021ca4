//! Finds names and their counts in text, however it was quoted, tabulated, joined or wrapped.
//!
//! Lines cannot be relied on, so the text is read as words and the gaps between them. A count is the
//! word after its name. Where other digits stand so near that they might be part of it, or another
//! reading, the count is doubted and never guessed.

use crate::guard::watchdog::dialect;

/// What mail, chat, web pages and JSON put in place of plain characters.
const ESCAPES: [(&str, &str); 11] = [
    ("\r\n", "\n"),
    ("\r", "\n"),
    ("\\r", " "),
    ("\\n", " "),
    ("\\t", " "),
    ("\\_", "_"),
    ("\u{200b}", ""),
    ("\u{ff1a}", ":"),
    ("&nbsp;", " "),
    ("&gt;", ">"),
    ("&quot;", "\""),
];
const HTML_TAGS: [&str; 7] = ["<br>", "<br/>", "<br />", "<td>", "</td>", "<tr>", "</tr>"];

/// A name that was found, and what stood after it.
pub struct Entry {
    /// Counted from 1.
    pub line: usize,
    pub name: String,
    pub value: Value,
    /// It stands before its number as `grep -n` or `rg` writes a file before the number of a line.
    pub may_be_a_file: bool,
}

/// What follows a name.
#[derive(PartialEq)]
pub enum Value {
    Count(u64),
    /// No number follows, as in prose or in the head of a table.
    Missing,
    /// Why the number cannot be trusted, as the rest of a sentence about the name.
    Doubtful(String),
}

/// A run of the characters that names and numbers are made of.
struct Word {
    text: String,
    line: usize,
    /// What stands between it and the word before it, or the start of its line.
    gap: String,
    /// Its line is a command that searches for names.
    is_in_command: bool,
}

impl Word {
    fn is_number(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_digit())
    }

    /// Whether it may be the rest of `previous`, cut off by a terminal's edge.
    fn may_continue(&self, previous: &Self) -> bool {
        self.line == previous.line + 1 && self.gap.is_empty()
    }
}

/// `grep --color=always` leaves these.
fn without_colour(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        plain.push_str(part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest));
    }
    plain
}

/// The text as it was before it was coloured or escaped.
pub fn plain(text: &str) -> String {
    let mut text = without_colour(text);
    for (escape, meant) in ESCAPES.into_iter().chain(HTML_TAGS.map(|tag| (tag, " "))) {
        text = text.replace(escape, meant);
    }
    text
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

pub fn word_count(text: &str) -> usize {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).count()
}

/// The length of the word that `text` begins with. Lost line breaks glue a count to the next name.
fn word_length(text: &str) -> usize {
    let length = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let rest = &text[digits..length];
    let is_glued = digits > 0
        && rest.starts_with(|c: char| c.is_ascii_alphabetic())
        && (rest.contains('_') || text[length..].starts_with(':'));
    if is_glued { digits } else { length }
}

fn words(text: &str) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    for (line, mut rest) in (1..).zip(text.lines()) {
        let is_in_command = rest.contains("grep");
        while let Some(start) = rest.find(is_in_word) {
            let end = start + word_length(&rest[start..]);
            let text = rest[start..end].to_ascii_lowercase();
            let word = Word { text, line, gap: rest[..start].to_owned(), is_in_command };
            rest = &rest[end..];
            match words.last_mut() {
                Some(last)
                    if word.may_continue(last)
                        && dialect::is_known(&format!("{}{}", last.text, word.text)) =>
                {
                    last.text.push_str(&word.text);
                    last.line = line;
                }
                _ => words.push(word),
            }
        }
    }
    words
}

/// A queue's own counter, as in `[3]: rx_pause: 1`, is not the port's. A log's `sh[3]:` is no queue.
fn is_of_a_queue(before: &[Word], name: &Word) -> bool {
    let Some(queue) = before.last() else { return false };
    let follows_a_word =
        queue.gap == "[" && before.iter().rev().nth(1).is_some_and(|word| word.line == queue.line);
    name.gap.starts_with("]:") && queue.is_number() && queue.gap.ends_with('[') && !follows_a_word
}

/// Whether `next` is a number that belongs with the count that ends in `last`. A line's number or time does not.
fn is_stray_number(last: &Word, next: &Word, then: Option<&Word>) -> bool {
    let gap_after = then.filter(|then| then.line == next.line).map_or("", |then| &then.gap);
    if next.line == last.line {
        next.is_number() && !gap_after.starts_with(':')
    } else {
        let is_digits = next.text.bytes().all(|byte| byte.is_ascii_digit());
        is_digits && next.may_continue(last) && gap_after.trim().is_empty()
    }
}

/// Whether counts stand before their names, so that the number after a name is the next name's.
/// Wrapped text has such lines too, but also some with a name before its count.
fn has_swapped_columns(words: &[Word]) -> bool {
    let is_name = |word: &Word| !word.is_number() && word.text.contains('_');
    let in_one_line = || words.windows(2).filter(|pair| pair[0].line == pair[1].line);
    in_one_line().any(|pair| pair[0].is_number() && is_name(&pair[1]))
        && !in_one_line().any(|pair| is_name(&pair[0]) && pair[1].is_number())
}

fn value_of(rest: &[Word]) -> Value {
    let Some(first) = rest.first().filter(|first| first.is_number()) else { return Value::Missing };
    let mut digits = first.text.trim_end_matches('.').to_owned();
    let mut used = 1;
    // After a comma, more commas may part columns as well as thousands.
    if first.text.len() <= 3 && first.gap.trim() != "," {
        let is_group = |word: &&Word| word.gap == "," && word.is_number() && word.text.len() == 3;
        for group in rest[1..].iter().take_while(is_group) {
            digits.push_str(&group.text);
            used += 1;
        }
    }
    if first.gap.ends_with('-') {
        digits.insert(0, '-');
    }
    let Ok(count) = digits.parse() else { return Value::Doubtful(format!("is {digits:?}, not a count")) };
    match rest.get(used) {
        Some(next) if is_stray_number(&rest[used - 1], next, rest.get(used + 1)) => Value::Doubtful(format!(
            "is followed by both {digits} and {}: give one reading, with each count in one piece",
            next.text
        )),
        _ => Value::Count(count),
    }
}

/// Every counter in [`plain`] text, and every known name that lacks its count.
pub fn entries(text: &str) -> Vec<Entry> {
    let words = words(text);
    let is_swapped = has_swapped_columns(&words);
    let mut entries = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if word.is_number() || is_of_a_queue(&words[..index], word) {
            continue;
        }
        let name = word.text.trim_matches('.');
        let rest = &words[index + 1..];
        let has_colon = rest.first().is_some_and(|next| next.gap.contains([':', '=']));
        if word.is_in_command && !has_colon {
            continue;
        }
        let value = if is_swapped { Value::Missing } else { value_of(rest) };
        let is_counter = matches!(value, Value::Count(_)) && (has_colon || name.contains('_'));
        if is_counter || dialect::is_known(name) {
            let may_be_a_file = match rest {
                [number, then, ..] if number.line > word.line => then.gap.starts_with(':'),
                _ => rest.first().is_some_and(|number| number.gap == ":" || number.gap == "-"),
            };
            entries.push(Entry { line: word.line, name: name.to_owned(), value, may_be_a_file });
        }
    }
    entries
}

/// The interfaces that pasted `ethtool -S` commands name.
pub fn interfaces(text: &str) -> Vec<&str> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let mut names = Vec::new();
    for command in words.windows(3) {
        if !command[0].ends_with("ethtool") || !matches!(command[1], "-S" | "--statistics") {
            continue;
        }
        let name = command[2].split(['|', '>', '`', '"', '\'', ';']).next().unwrap_or_default();
        if !name.is_empty() && !name.starts_with(['$', '-']) {
            names.push(name.trim_end_matches([':', ',']));
        }
    }
    names
}
