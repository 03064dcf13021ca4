//! The message that one of Slack's incoming webhooks takes.

use nvmelag_core::model::Severity;
use nvmelag_core::text::printable;
use serde_json::json;

use super::Notice;

/// Slack reads these three as the start of a link or a mention, such as `<!channel>`.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn message(notice: &Notice) -> String {
    let event = &notice.event;
    let level = match event.severity {
        _ if event.test => "TEST",
        Severity::Critical => "CRITICAL",
        Severity::Warning => "WARNING",
        Severity::Info if event.is_end() => "ENDED",
        Severity::Info => "INFO",
    };
    let labels = notice.labels.iter().map(|(name, value)| format!(", {name}={value}"));
    let place: String = std::iter::once(notice.host.clone()).chain(labels).collect();
    let incident = event.incident.as_ref().map(|id| format!(" (incident {id})")).unwrap_or_default();
    let mut text = escaped(&format!("{level}: {} on {place}: {}{incident}", event.kind(), event.message));
    if let Some(step) = &notice.next_step {
        text = format!("{text}\nNext: {}", escaped(step));
    }
    json!({ "text": text, "mrkdwn": false }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_name_cannot_mention_anybody() {
        let config = Config { host: "<!channel> & co".into(), ..Config::default() };
        let message = message(&Notice::new(nvmelag_core::testing::storm("eth0", "3-tx"), &config));
        assert!(message.contains("CRITICAL: storm_started on &lt;!channel&gt; &amp; co:"), "{message}");
    }
}
