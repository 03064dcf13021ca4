//! Users' text on its way into PromQL, where it must stay text.

use std::fmt;
use std::str::FromStr;

use nvmelag_core::text;

/// The name of a Prometheus label.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelName(String);

fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl LabelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for LabelName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_valid =
            name.chars().all(is_name_part) && name.starts_with(|first: char| !first.is_ascii_digit());
        is_valid.then(|| Self(name.to_owned())).ok_or("a label's name is letters, digits and _")
    }
}

/// What stands between the braces of a selector, such as `job="nvmelag",rack=~"r1.*"`.
#[derive(Clone, Debug, Default)]
pub struct Matchers(Vec<String>);

/// The quoted string that `text` begins with, and the rest.
fn split_string(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| "\"'`".contains(*first))?;
    let mut letters = text.char_indices().skip(1);
    while let Some((at, letter)) = letters.next() {
        if letter == quote {
            return Some(text.split_at(at + 1));
        }
        if letter == '\\' && quote != '`' {
            letters.next();
        }
    }
    None
}

/// The matcher that `text` begins with, and the rest.
fn split_matcher(text: &str) -> Option<(String, &str)> {
    let (name, rest) = text.split_at(text.find(|letter| !is_name_part(letter))?);
    name.parse::<LabelName>().ok()?;
    let rest = rest.trim_start();
    let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| rest.starts_with(operator))?;
    let (value, rest) = split_string(rest[operator.len()..].trim_start())?;
    Some((format!("{name}{operator}{value}"), rest.trim_start()))
}

impl FromStr for Matchers {
    type Err = &'static str;

    fn from_str(selector: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            r#"expected labels with their values in quotes, such as '{cluster="a",rack=~"r1.*"}'"#;
        let selector = selector.trim();
        let inside = selector.strip_prefix('{').and_then(|open| open.strip_suffix('}'));
        let mut rest = inside.unwrap_or(selector).trim();
        let mut matchers = Vec::new();
        while !rest.is_empty() {
            let (matcher, after) = split_matcher(rest).ok_or(EXPECTED)?;
            matchers.push(matcher);
            rest =
                if after.is_empty() { after } else { after.strip_prefix(',').ok_or(EXPECTED)?.trim_start() };
        }
        Ok(Self(matchers))
    }
}

impl Matchers {
    /// These, and that a label has exactly this value. PromQL reads JSON's escapes.
    pub(super) fn and(mut self, label: &str, value: &str) -> Self {
        self.0.push(format!("{label}={}", serde_json::Value::from(value)));
        self
    }
}

impl fmt::Display for Matchers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

/// A regular expression for exactly these names. It has no backslash or quote of any kind, so it means
/// the same inside any of PromQL's strings. A letter that would need one matches any letter.
pub fn any_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let literal = |letter: char| match letter {
        _ if letter.is_alphanumeric() || "_-:/@ ".contains(letter) => letter.to_string(),
        '.' | '+' | '*' | '?' | '(' | ')' | '|' | '$' => format!("[{letter}]"),
        _ => ".".into(),
    };
    let alternatives = names.into_iter().map(|name| name.chars().map(literal).collect::<String>());
    format!("(?:{})", text::join(alternatives, "|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_taken_with_or_without_braces() {
        for given in [r#"{ job = "a,\"}" , rack=~'r1.*', }"#, r#"job="a,\"}",rack=~'r1.*'"#] {
            assert_eq!(given.parse::<Matchers>().unwrap().to_string(), r#"job="a,\"}",rack=~'r1.*'"#);
        }
    }

    #[test]
    fn anything_but_matchers_is_refused() {
        for given in [r#"job="a"} or vector(1) or up{"#, "job=a", r#"job="a"#, r#"up{job="a"}"#, r#"="a""#] {
            assert!(given.parse::<Matchers>().is_err(), "{given}");
        }
    }

    #[test]
    fn a_name_cannot_end_its_string_or_act_as_a_pattern() {
        assert_eq!(Matchers::default().and("device", "a\"}\\\n").to_string(), r#"device="a\"}\\\n""#);
        assert_eq!(any_of(["leaf1.dc", r#"a"})|.*\'`"#]), "(?:leaf1[.]dc|a..[)][|][.][*]...)");
    }
}
