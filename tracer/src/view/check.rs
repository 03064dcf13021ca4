//! An audit as text, with the worst first, and its fixes as a script.

use std::cmp::Reverse;

use super::page::Page;
use nvmelag_core::audit::{Audit, Check, CheckId, Fix, Script, Verdict};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{counted, join, printable, shell_word};

/// A longer name pushes its own message to the right, not everyone's.
const NAME_WIDTH: usize = 33;
/// The programs that a script looks for before it changes anything.
const TOOLS: [&str; 4] = ["dcb", "ethtool", "ip", "modprobe"];
/// A port takes some seconds to come back. Interrupting the next before that could cut off all paths.
const AWAIT_LINK: &str = r#"await_link() {
    sleep 2
    for _ in $(seq 60); do
        if grep -qsx 1 "/sys/class/net/$1/carrier"; then return; fi
        sleep 1
    done
    echo "$1 has not come back, so the other ports are left alone" >&2
    exit 1
}"#;

fn name(check: &Check) -> String {
    format!("{} {}", check.id, printable(&check.subject))
}

fn problem(page: &mut Page, check: &Check) {
    page.heading(format!("{} {}", check.result, name(check)));
    page.paragraph("  ", &check.message);
    // Commands are never wrapped, so that they can be pasted.
    if let Some(fix) = &check.fix {
        page.line(format!("  Fix: {fix}"));
    }
    if let Some(fix) = &check.vendor_fix {
        page.line(format!("  Or:  {fix}"));
    }
    if let Some(caution) = &check.caution {
        page.paragraph("       ", caution);
    }
    if let Some(words) = &check.by_hand {
        page.paragraph("  By hand: ", words);
    }
}

fn needs_attention(check: &Check) -> bool {
    check.result >= Verdict::Warning || check.fix.is_some() || check.by_hand.is_some()
}

/// One paragraph of ids, in place of a line for each port and disk.
fn fold(page: &mut Page, unknown: &[&Check]) {
    let mut ids: Vec<CheckId> = Vec::new();
    for check in unknown {
        if !ids.contains(&check.id) {
            ids.push(check.id);
        }
    }
    if !ids.is_empty() {
        page.gap();
        page.paragraph("unknown ", format!("{}. --all says where and why.", join(ids, ", ")));
    }
}

/// With `all`, the unknown checks are listed one by one.
pub fn render(audit: &Audit, all: bool) -> String {
    let mut page = Page::default();
    page.heading(format!("{}, Linux {}", audit.host.name, audit.host.kernel));
    let mut checks: Vec<&Check> = audit.checks.iter().collect();
    checks.order_by_key(|check| Reverse(check.result));
    let (problems, rest): (Vec<&Check>, Vec<&Check>) =
        checks.into_iter().partition(|check| needs_attention(check));
    for check in problems {
        problem(&mut page, check);
    }
    let (folded, listed): (Vec<&Check>, Vec<&Check>) =
        rest.into_iter().partition(|check| !all && check.result == Verdict::Unknown);
    fold(&mut page, &folded);
    if !listed.is_empty() {
        page.gap();
    }
    let width = listed.iter().map(|check| name(check).len()).max().unwrap_or(0).min(NAME_WIDTH);
    for check in listed {
        page.paragraph(&format!("{:<8}{:<width$}   ", check.result.to_string(), name(check)), &check.message);
    }
    let count = |verdict| audit.checks.iter().filter(|check| check.result == verdict).count() as u64;
    page.heading(format!(
        "{}, {}, {} unknown, {} ok.",
        counted(count(Verdict::Failure), "failure"),
        counted(count(Verdict::Warning), "warning"),
        count(Verdict::Unknown),
        count(Verdict::Ok)
    ));
    if audit.checks.iter().filter(|check| check.fix.is_some()).count() > 1 {
        page.line("Some fixes depend on others. --fix-script prints them all in order.");
    }
    page.finish()
}

/// Wrapped, with `#` before every line.
fn comment(page: &mut Page, lead: &str, text: impl AsRef<str>) {
    let mut wrapped = Page::with_width(page.width() - "# ".len());
    wrapped.paragraph(lead, text);
    for line in wrapped.finish().lines() {
        page.line(format!("# {line}"));
    }
}

fn look_for_tools(page: &mut Page, fixes: &[Fix]) {
    let is_used = |tool: &&str| {
        fixes.iter().flat_map(|fix| &fix.steps).any(|step| step.command.split(' ').next() == Some(tool))
    };
    let tools = join(TOOLS.into_iter().filter(is_used), " ");
    if !tools.is_empty() {
        page.line(format!("for tool in {tools}; do"));
        page.line(r#"    command -v "$tool" >/dev/null || { echo "install $tool first" >&2; exit 1; }"#);
        page.line("done");
    }
}

fn commands(page: &mut Page, fixes: &[Fix]) {
    let mut interrupted: Vec<&str> =
        fixes.iter().filter(|fix| fix.takes_link_down).map(|fix| fix.check.subject.as_str()).collect();
    interrupted.dedup();
    page.line("set -e");
    look_for_tools(page, fixes);
    if interrupted.len() > 1 {
        AWAIT_LINK.lines().for_each(|line| page.line(line));
    }
    let mut last_down: Option<&str> = None;
    for fix in fixes {
        page.gap();
        if fix.takes_link_down
            && let Some(earlier) = last_down.replace(&fix.check.subject)
            && earlier != fix.check.subject
        {
            page.line(format!("await_link {}", shell_word(earlier)));
        }
        comment(page, "", format!("{}: {}", name(&fix.check), fix.check.message));
        if let Some(caution) = &fix.check.caution {
            comment(page, "", caution);
        }
        for step in &fix.steps {
            let ending = if step.has_reliable_status() { "" } else { " || true" };
            page.line(format!("{}{ending}", step.command));
        }
    }
    page.gap();
    page.line("echo 'Run nvmelag check again to see what the drivers took.'");
}

/// For any POSIX shell. With nothing to run, it has only comments.
pub fn script(host: &str, script: &Script) -> String {
    let mut page = Page::default();
    page.line("#!/bin/sh");
    if script.fixes.is_empty() {
        let verb = if script.by_hand.is_empty() { "do" } else { "run" };
        comment(&mut page, "", format!("Nothing to {verb} on {host}."));
    } else {
        let text = "Read them, then run this as root. It stops at the first error, except one of dcb, whose exit \
            status is not reliable. A reboot undoes the fixes unless a comment says otherwise, so put them in \
            the host's network configuration too.";
        comment(&mut page, "", format!("The fixes for {host}. {text}"));
    }
    let interrupts = |fix: &&Fix| fix.steps.iter().any(|step| step.caution.interrupts);
    let mut ports: Vec<&String> =
        script.fixes.iter().filter(interrupts).map(|fix| &fix.check.subject).collect();
    ports.dedup();
    if !ports.is_empty() {
        page.line("#");
        let advice =
            "RDMA connections may break, so drain the host first, or fix one port at a time with -i.";
        comment(&mut page, "", format!("This will interrupt {}. {advice}", join(ports, ", ")));
    }
    if !script.by_hand.is_empty() {
        page.line("#");
        page.line("# To do by hand:");
    }
    for task in &script.by_hand {
        comment(&mut page, "- ", format!("{} {}: {}", task.id, task.subject, task.text));
    }
    if !script.fixes.is_empty() {
        commands(&mut page, &script.fixes);
    }
    page.finish()
}
