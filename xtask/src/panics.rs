//! Picks the reasons for failures out of the output of tests, for the last lines of a run.

/// So many lines of each message are kept, and so many characters of each line.
const LINES: usize = 5;
const WIDTH: usize = 300;

fn is_panic(line: &str) -> bool {
    line.starts_with("thread '") && line.contains(" panicked at ")
}

/// `assert_eq!` prints its two values after the message, which may be a whole report.
fn is_compared_value(line: &str) -> bool {
    line.starts_with("  left: ") || line.starts_with(" right: ")
}

fn indented(line: &str) -> String {
    let cut = line.char_indices().nth(WIDTH).map(|(end, _)| format!("{}...", &line[..end]));
    format!("\n    {}", cut.as_deref().unwrap_or(line))
}

/// The test, the place and the first lines of each panic, each line after a line end. Without a panic, the
/// output's last lines.
pub fn excerpt(output: &str) -> String {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let panics = lines.chunk_by(|_, next| !is_panic(next)).filter(|chunk| is_panic(chunk[0]));
    let mut kept: Vec<&str> = Vec::new();
    for panic in panics {
        let (first, rest) = panic.split_at(panic.len().min(1 + LINES));
        kept.extend(first.iter().take_while(|line| !line.starts_with("note: run with")));
        kept.extend(rest.iter().filter(|line| is_compared_value(line)));
    }
    if kept.is_empty() {
        kept.extend(&lines[lines.len().saturating_sub(LINES)..]);
    }
    kept.into_iter().map(indented).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_report_pushes_out_neither_the_values_nor_the_next_panic() {
        let (report, long) = ("  \"key\": 1,\n".repeat(500), "é".repeat(5000));
        let output = format!(
            "running 2 tests\n\nthread 'a::one' (7) panicked at a.rs:3:5:\nassertion failed: [\n{report}]\n  left: {long}\n right: 2\n\
             thread 'a::two' (8) panicked at a.rs:9:5:\ntimed out\nnote: run with `RUST_BACKTRACE=1`\nfailures:\n"
        );
        let excerpt = excerpt(&output);
        assert!(
            excerpt.starts_with("\n    thread 'a::one' (7) panicked at a.rs:3:5:\n    assertion failed: [")
        );
        let end = "é...\n     right: 2\n    thread 'a::two' (8) panicked at a.rs:9:5:\n    timed out";
        assert!(excerpt.ends_with(end) && excerpt.len() < 1000, "{excerpt}");
    }

    #[test]
    fn without_a_panic_the_last_lines_are_kept() {
        assert_eq!(excerpt("1\n2\n3\n4\n5\n\nthe end\n"), "\n    2\n    3\n    4\n    5\n    the end");
    }
}
