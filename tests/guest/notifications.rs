//! A real storm, and mocks that enforce Slack's and PagerDuty's rate limits.

use std::time::Duration;

use nvmelag_tests::{Daemon, Receiver, Scratch, Signal, sh, wait_for};

use crate::{Lab, NO_TRACE};

/// One daemon stands for all the victims: each of its webhooks has a queue of its own, as another host's would.
#[test]
fn the_source_of_a_storm_pages_first_and_at_once_however_many_victims_there_are() {
    const VICTIMS: usize = 200;
    let (_lab, folder) = (Lab::with("pfc_nics; wire 1 pfc0 pfc1"), Scratch::default());
    let slack = Receiver::limited_to(1, Duration::from_secs(1));
    let pagerduty = Receiver::limited_to(120, Duration::from_mins(1));
    let webhooks = format!(
        "[[webhook]]\nformat = 'slack'\nurl = 'http://{}'
         [[webhook]]\nformat = 'pagerduty'\nurl = 'http://{}'\nrouting_key_file = '{}'\n",
        slack.address,
        pagerduty.address,
        folder.write("key", "k3y")
    );
    let start = |port: &str, copies| {
        Daemon::start(&format!(
            "{NO_TRACE}host = '{port}'\nwatchdog.interfaces = ['{port}']\n{}",
            webhooks.repeat(copies)
        ))
    };
    let (mut victims, mut source) = (start("pfc1", VICTIMS), start("pfc0", 1));
    // A silence never covers a source.
    source.ask("silence pfc0 --for 1h").exits(0);
    sh("storm pfc1 rx");
    victims.next("storm_started");
    sh("storm pfc0 tx");

    let message =
        wait_for("Slack", || slack.requests().first().cloned()).1["text"].as_str().unwrap().to_owned();
    assert!(
        message.starts_with("CRITICAL: storm_started on pfc0") && message.contains("\nNext: "),
        "{message}"
    );
    let page = wait_for("PagerDuty", || pagerduty.requests().first().cloned()).1;
    assert_eq!(page["payload"]["source"], "pfc0", "{page}");
    assert_eq!(slack.refusals() + pagerduty.refusals(), 0);

    // A daemon that stops has not seen the storm end.
    source.process.stop(Signal::TERM).exits(0);
    assert!(slack.requests().iter().all(|(_, body)| !body.to_string().contains("ENDED")));
}
