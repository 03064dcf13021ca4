//! Where the lines of a text came from. Tools that gather several files or hosts say so in a prefix or a
//! heading, and counters of different origins must not be read as one port's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Result, bail};

use super::scan::{Entry, Value};
use crate::guard::watchdog::dialect;
use crate::order::IntoOrdered;

/// Interface names begin with one of these, and then have a digit.
const INTERFACE_STEMS: [&str; 10] = ["eth", "eno", "ens", "enp", "enx", "em", "ib", "ibp", "ibs", "bond"];
/// In a file's name these tell which reading it is, or nothing, and never whose it is.
const NEUTRAL_WORDS: &str = "before after first second old new pre post start end early earlier late later prev \
    previous now next base baseline initial final a b s t r z ethtool stat stats statistics counters reading sample \
    snap snapshot dump run out output txt text log csv tmp";
const COUNTER_WORDS: [&str; 10] =
    ["rx", "tx", "prio", "priority", "pause", "packet", "traffic", "discard", "drop", "error"];
const RULE_CHARACTERS: [char; 6] = ['-', '=', ':', '*', '#', '_'];
const ONE_PORT: &str = "give one reading of one port";

/// A way in which a text names an origin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// At the start of each line, as from `grep -H`, `pdsh` or `clush`.
    Prefix,
    /// A number there, as from `srun --label`.
    Rank,
    /// On a line above, as from `tail`, `more`, `dshbak`, `pssh` or Ansible.
    Heading,
    /// In a line of prose or a command above.
    Interface,
    /// An interface's name elsewhere in a counter's own line.
    Column,
    /// The host in a shell's prompt.
    Prompt,
}

/// What a text says of where its counters came from.
#[derive(Default)]
pub struct Origin(BTreeMap<Mark, String>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

fn interfaces_in(text: &str) -> BTreeSet<&str> {
    let has_stem = |word: &str, stem| {
        word.strip_prefix(stem).is_some_and(|rest: &str| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    words(text).filter(|word| INTERFACE_STEMS.iter().any(|stem| has_stem(word, *stem))).into_set()
}

/// The names in a prefix, without the numbers of lines, times and process ids.
fn names_in(prefix: &str) -> String {
    let is_name = |word: &&str| {
        word.parse::<IpAddr>().is_ok() || word.contains(|c: char| c.is_alphabetic() && !"TZ".contains(c))
    };
    let parts = prefix.split_whitespace().flat_map(|word| {
        let bare = word.trim_end_matches(':');
        let is_address = bare.parse::<IpAddr>().is_ok();
        bare.split(move |c| !is_address && ":|,;[]\"'>".contains(c))
    });
    // `grep -n -A` writes `file-12-` before a line of context.
    let names = parts.map(|part| match part.strip_suffix('-') {
        Some(rest) => rest.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('-').unwrap_or(rest),
        None => part,
    });
    crate::text::join(names.filter(is_name), " ")
}

/// What stands before a line's first counter, unless it is prose.
fn prefix_of<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let prefix = &line[..line.to_ascii_lowercase().find(name)?];
    let ends_as_a_field = prefix.trim_end_matches([' ', '"']).ends_with([':', '|', ',', ';', ']', '-', '\t']);
    let is_one_name = prefix.split_whitespace().count() == 1 && prefix.contains(|c: char| c.is_ascii_digit());
    (ends_as_a_field || is_one_name).then_some(prefix)
}

fn is_rule(line: &str) -> bool {
    line.trim().len() >= 3 && line.trim().chars().all(|c| RULE_CHARACTERS.contains(&c))
}

/// Whether a name is that of a counter or a kind of counters, and so names no origin.
fn is_of_counters(name: &str) -> bool {
    let bare = |word: &str| {
        word.to_ascii_lowercase().trim_end_matches(|c: char| c == 's' || c.is_ascii_digit()).to_owned()
    };
    words(name).any(|word| COUNTER_WORDS.contains(&&*bare(word)))
}

/// The name in a line without counters, if it is a heading that names a file or a host.
fn heading_of<'a>(line: &'a str, above: &str, below: &str) -> Option<&'a str> {
    let line = line.trim().trim_start_matches(['>', ' ']);
    if let Some(file) = line.strip_prefix("==>") {
        return Some(file.trim_end_matches("<==").trim());
    }
    if let Some((host, _)) = line.split_once(" | ").filter(|_| line.ends_with(">>")) {
        return Some(host);
    }
    if let Some((_, host)) = line.split_once("[SUCCESS] ") {
        return Some(host);
    }
    let name = line.trim_matches(|c: char| RULE_CHARACTERS.contains(&c) || " []<>`".contains(c));
    if is_rule(above) && is_rule(below) {
        return Some(name).filter(|name| !name.is_empty() && !is_of_counters(name));
    }
    let (label, name) = name.rsplit_once(' ').unwrap_or(("", name));
    let label = label.trim_end_matches([':', ' ']).to_ascii_lowercase();
    let is_labelled = ["host", "node", "server", "port", "interface", "file"].contains(&&*label);
    let is_framed = line.starts_with(RULE_CHARACTERS) && line.ends_with(RULE_CHARACTERS);
    // `rg` writes a file's name above its numbered lines.
    let is_above_a_number = below.split_once(':').is_some_and(|(number, _)| number.parse::<u32>().is_ok());
    // A wrapped line may hold the end of a name, and a heading may name a kind of counter.
    let is_name = (is_framed || is_above_a_number || name.contains(|c: char| c.is_ascii_digit() || c == '.'))
        && !is_of_counters(name)
        && name.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c))
        && !names_in(name).is_empty();
    (is_labelled || label.is_empty() && is_name).then_some(name)
}

/// `db1`, of `root@db1:~#` or `[root@db1 ~]#`.
fn prompt_host(line: &str) -> Option<&str> {
    let (prompt, _) = line.split_once("# ").or_else(|| line.split_once("$ "))?;
    prompt.split_once('@')?.1.split([':', ' ', ']']).next()
}

/// What is left of a name without the words, numbers and times that tell two readings apart.
fn identity(name: &str) -> Vec<String> {
    if name.parse::<IpAddr>().is_ok() {
        return vec![name.into()];
    }
    let mut kept = Vec::new();
    let mut follows_kept = false;
    for word in words(&names_in(name)).map(str::to_ascii_lowercase) {
        let stem = word.trim_matches(|c: char| c.is_ascii_digit());
        let is_neutral = NEUTRAL_WORDS.split(' ').any(|neutral| neutral == stem);
        // A short number is a part of the name before it, as in `node-2`, but not in `eth0-2`.
        let follows_interface = kept.last().is_some_and(|last: &String| !interfaces_in(last).is_empty());
        follows_kept =
            if stem.is_empty() { follows_kept && !follows_interface && word.len() < 4 } else { !is_neutral };
        if follows_kept {
            kept.push(word);
        }
    }
    kept
}

impl Origin {
    fn note(&mut self, mark: Mark, name: &str, line: usize) -> Result<()> {
        let first = self.0.entry(mark).or_insert_with(|| name.to_owned());
        if first != name {
            bail!("it has counters of both {first} and, from line {line}, {name}: {ONE_PORT}");
        }
        Ok(())
    }

    /// Refuses a text whose known counters have several origins.
    pub fn of(text: &str, entries: &[Entry]) -> Result<Self> {
        // By line: the name of its first counter, and whether it has a known one.
        let mut counters = BTreeMap::<usize, (&str, bool)>::new();
        let lines: Vec<&str> = text.lines().collect();
        for entry in entries.iter().filter(|entry| matches!(entry.value, Value::Count(_))) {
            let is_known = dialect::is_known(&entry.name);
            // `clush -b` writes a host and a count between two rules.
            let is_ruled = |index: Option<usize>| {
                index.and_then(|index| lines.get(index)).is_some_and(|line| is_rule(line))
            };
            let is_heading = is_ruled(entry.line.checked_sub(2)) && is_ruled(Some(entry.line));
            if is_known || entry.name.contains('_') && !entry.may_be_a_file && !is_heading {
                counters.entry(entry.line).or_insert((&entry.name, false)).1 |= is_known;
            }
        }
        let mut origin = Self::default();
        let mut above = BTreeMap::<Mark, &str>::new();
        let mut ranks = Vec::new();
        let mut gathered = None;
        for (index, &line) in lines.iter().enumerate() {
            let Some(&(name, is_known)) = counters.get(&(index + 1)) else {
                let beside =
                    |index: Option<usize>| index.and_then(|index| lines.get(index)).copied().unwrap_or("");
                let heading = heading_of(line, beside(index.checked_sub(1)), beside(Some(index + 1)));
                let interfaces = Vec::from_iter(interfaces_in(line));
                // A host's heading may stand above an interface's.
                above.extend(heading.filter(|name| interfaces != [*name]).map(|name| (Mark::Heading, name)));
                above.extend(prompt_host(line).map(|host| (Mark::Prompt, host)));
                match interfaces[..] {
                    [only] => _ = above.insert(Mark::Interface, only),
                    [first, second, ..] if words(line).any(|word| ["do", "cat", "grep"].contains(&word)) => {
                        gathered = Some((first, second));
                    }
                    _ => {}
                }
                continue;
            };
            if !is_known {
                continue;
            }
            let prefix = prefix_of(line, name).unwrap_or_default();
            let names = names_in(prefix);
            if !names.is_empty() {
                origin.note(Mark::Prefix, &names, index + 1)?;
            }
            for interface in interfaces_in(&line[prefix.len()..]) {
                origin.note(Mark::Column, interface, index + 1)?;
            }
            let number = prefix.trim().strip_suffix(':').and_then(|number| number.parse::<u16>().ok());
            ranks.extend(number.map(|number| (number, index + 1)));
            for (&mark, name) in &above {
                origin.note(mark, name, index + 1)?;
            }
        }
        // Unlike the number of a line, a rank comes again.
        if ranks.iter().map(|(number, _)| number).into_set().len() < ranks.len() {
            for (number, line) in ranks {
                origin.note(Mark::Rank, &format!("`{number}:`"), line)?;
            }
        }
        if let Some((first, second)) = gathered
            .filter(|_| !origin.0.contains_key(&Mark::Prefix) && !origin.0.contains_key(&Mark::Heading))
        {
            bail!("its command reads both {first} and {second}: {ONE_PORT}");
        }
        ensure_one_dump(&lines, entries)?;
        Ok(origin)
    }

    /// Refuses two readings that name different origins. `before.txt` and `after.txt` name none.
    pub fn ensure_same(&self, later: &Self) -> Result<()> {
        let differ = |first: &str, second: &str| {
            let (first, second) = (identity(first), identity(second));
            !first.iter().all(|word| second.contains(word)) && !second.iter().all(|word| first.contains(word))
        };
        let has_interface = |name: &str| !interfaces_in(name).is_empty();
        for (&mark, first) in &self.0 {
            for (&later_mark, second) in &later.0 {
                let is_different = if has_interface(first) && has_interface(second) && mark != later_mark {
                    interfaces_in(first) != interfaces_in(second)
                } else {
                    mark == later_mark
                        && if mark == Mark::Rank { first != second } else { differ(first, second) }
                };
                if is_different {
                    bail!(
                        "the first reading is of {first} and the second of {second}: give two readings of one \
                         port, or if they are, remove those names from the text"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Each run of `ethtool -S` begins with the same line. The same dump twice does no harm.
fn ensure_one_dump(lines: &[&str], entries: &[Entry]) -> Result<()> {
    let is_start = |line: &str| line.to_ascii_lowercase().contains("nic statistics");
    let starts: Vec<usize> =
        (1..).zip(lines).filter(|(_, line)| is_start(line)).map(|(number, _)| number).collect();
    let mut dumps = BTreeMap::<usize, BTreeSet<&str>>::new();
    let is_counter =
        |entry: &&Entry| matches!(entry.value, Value::Count(_)) && dialect::is_known(&entry.name);
    for entry in entries.iter().filter(is_counter) {
        let earlier = starts.partition_point(|&start| start <= entry.line);
        dumps.entry(earlier.checked_sub(1).map_or(0, |place| starts[place])).or_default().insert(&entry.name);
    }
    let mut dumps = dumps.iter().filter(|&(&start, _)| start > 0);
    if let Some((_, first)) = dumps.next()
        && let Some((line, _)) = dumps.find(|(_, names)| *names != first)
    {
        bail!("another output of `ethtool -S` begins on line {line}: {ONE_PORT}");
    }
    Ok(())
}
