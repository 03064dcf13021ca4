//! Hooks and webhooks, tried with `test-event`.

use nvmelag_tests::{
    Background, Daemon, Fio, Loop, Receiver, Scratch, Value, metric, sh, wait_for, wait_until,
};

use crate::{ALONE, as_nobody};

#[test]
fn a_hook_gets_the_event_as_text_and_none_of_the_bpf_capabilities() {
    const BPF_AND_PERFMON: u64 = 3 << 38;
    let folder = Scratch::default();
    let script = folder.write("hook", format!("cat > {folder}/$NVMELAG_ROLE; echo \"$1 $NVMELAG_TEST $NVMELAG_LABELS_RACK\"; grep CapPrm /proc/self/status"));
    let config = format!(
        "{ALONE}labels = {{ rack = '$(id)' }}\n[[hook]]\ncommand = ['sh', '{script}', '; id']\nroles = ['source']"
    );
    for program in [as_nobody(&folder, ",+bpf,+perfmon"), "nvmelag".into()] {
        let daemon = Daemon::start_in(Scratch::default(), &program, &config);
        assert!(daemon.ask("test-event --role victim").exits(0).stdout.contains("No hook"));
        assert!(daemon.ask("test-event").exits(0).stdout.contains("hook:0 (sh): delivered"));
        let event: Value = serde_json::from_str(&folder.read("source")).unwrap();
        assert!(
            event["test"] == true && event["event"] == "storm_started" && folder.read("victim").is_empty()
        );
        daemon.process.wait_for_log("; id true $(id)");
        let permitted = daemon
            .process
            .wait_for_log("CapPrm")
            .split('\t')
            .nth(1)
            .map(|hex| u64::from_str_radix(hex, 16).unwrap());
        assert_eq!(permitted.unwrap() & BPF_AND_PERFMON, 0);
        assert!(
            daemon.events().iter().all(|line| line["version"] == 1),
            "the hook's output is not among the events"
        );
    }
}

#[test]
fn a_hook_that_hangs_is_killed_with_its_children() {
    let folder = Scratch::default();
    let hook = format!(
        "[[hook]]\ncommand = ['sh', '-c', 'sleep 1000 & echo $! > {folder}/child; wait']\ntimeout = '2s'\nevents = ['io_stalled']"
    );
    let daemon = Daemon::start(&format!("{ALONE}{hook}"));
    assert!(daemon.ask("test-event --event io_stalled").exits(2).stdout.contains("killed at its timeout"));
    let child = format!("/proc/{}/cmdline", folder.read("child").trim());
    wait_until("its child to die", || std::fs::read(&child).unwrap_or_default().is_empty());
    assert_eq!(
        metric(&daemon.metrics(), "nvmelag_deliveries_total{receiver=\"hook:0\",outcome=\"failed\"}"),
        Some(1.0)
    );
}

#[test]
fn a_webhook_is_retried_and_its_secrets_are_sent_but_never_shown() {
    let (receiver, folder) = (Receiver::start(&[503, 200, 404]), Scratch::default());
    let webhook = format!(
        "url = 'http://{}/s3cret?key=s3cret'\ntoken_file = '{}'",
        receiver.address,
        folder.write("token", "t0ken\n")
    );
    let daemon = Daemon::start_in(
        folder,
        "nvmelag -v",
        &format!("{ALONE}[[webhook]]\n{webhook}\nevents = ['storm_started']"),
    );
    daemon.ask("test-event").exits(0);
    let requests = receiver.requests();
    assert!(requests.len() == 2 && requests[0].1 == requests[1].1 && requests[1].1["interface"] == "test0");
    assert!(requests[1].0.starts_with("POST /s3cret?key=s3cret ") && requests[1].0.contains("Bearer t0ken"));
    let refused = daemon.ask("test-event").exits(2);
    daemon.process.wait_for_log("it answered 404");
    let shown = [refused.stdout, daemon.process.stderr(), daemon.metrics()].concat();
    assert!(
        receiver.requests().len() == 3 && !shown.contains("s3cret") && !shown.contains("t0ken"),
        "{shown}"
    );
}

/// `cert` and `key` for loopback, and their authority `ca.pem`.
pub fn make_certificates(folder: &Scratch) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    sh(format!(
        "cd {folder}; {new} -subj /CN=authority -keyout ca.key -out ca.pem
         {new} -subj /CN=server -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1,IP:::1 -addext basicConstraints=CA:false -keyout key -out cert"
    ));
}

/// Puts TLS before a receiver, and gives its address.
pub fn https_front(receiver: &Receiver, folder: &Scratch) -> (Background, String) {
    make_certificates(folder);
    let front = Background::start(format!(
        "socat -d -d OPENSSL-LISTEN:0,bind=127.0.0.1,fork,verify=0,cert={folder}/cert,key={folder}/key TCP:{}",
        receiver.address
    ));
    let address = front.wait_for_log("listening on").rsplit(' ').next().unwrap().to_owned();
    (front, address)
}

#[test]
fn https_trusts_the_given_authority_and_no_stranger() {
    let (receiver, folder) = (Receiver::start(&[]), Scratch::default());
    let (_front, address) = https_front(&receiver, &folder);
    let url = format!("url = 'https://{address}'");
    let daemon =
        Daemon::start(&format!("{ALONE}[[webhook]]\n{url}\nca_file = '{folder}/ca.pem'\n[[webhook]]\n{url}"));
    assert_eq!(wait_for("the event", || receiver.requests().pop()).1["event"], "ready");
    assert!(
        daemon.process.wait_for_log("webhook:1").contains("certificate") && receiver.requests().len() == 1
    );
}

#[test]
fn a_webhook_goes_out_with_the_last_token_and_address_while_their_files_hang() {
    let receiver = Receiver::start(&[]);
    let folder = Scratch::default();
    let token = folder.write("token", "first");
    let url = format!("http://{}", receiver.address.replace("127.0.0.1", "localhost"));
    let config =
        format!("{ALONE}[[webhook]]\nurl = '{url}'\ntoken_file = '{token}'\nevents = ['storm_started']");
    let daemon = Daemon::start_in(Scratch::default(), "unshare --mount nvmelag", &config);
    let sends = |token: &str| {
        daemon.ask("test-event").exits(0);
        receiver.requests().pop().unwrap().0.contains(&format!("Bearer {token}"))
    };
    folder.write("token", "rotated");
    wait_until("the new token", || sends("rotated"));
    // Opening a pipe blocks, as a file on a stalled disk does. Only the daemon sees these mounts.
    sh(format!(
        "mkfifo {folder}/pipe
         for file in {token} /etc/hosts; do nsenter --mount --target {} mount --bind {folder}/pipe $file; done",
        daemon.process.id()
    ));
    assert!(sends("rotated") && sends("rotated"));
    daemon.process.wait_for_log("does not answer; the last token is used");
}

#[test]
fn a_hook_whose_program_has_gone_fails_with_the_cause() {
    let folder = Scratch::default();
    sh(format!("cp /bin/true {folder}/hook"));
    let daemon =
        Daemon::start(&format!("{ALONE}[[hook]]\ncommand = ['{folder}/hook']\nevents = ['storm_started']"));
    sh(format!("rm {folder}/hook"));
    assert!(daemon.ask("test-event").exits(2).stdout.contains("was not found"));
}

#[test]
fn slack_gets_text_of_warnings_and_worse_at_a_url_from_a_file() {
    let (receiver, folder) = (Receiver::start(&[]), Scratch::default());
    let url = folder.write("url", format!("\u{feff}http://{}/services/s3cret\r\n", receiver.address));
    let config = format!("{ALONE}[[webhook]]\nformat = 'slack'\nurl_file = '{url}'");
    let daemon = Daemon::start_in(folder, "nvmelag", &config);
    assert!(daemon.ask("test-event --event recording_saved").exits(0).stdout.contains("No hook"));
    assert!(!daemon.ask("test-event").exits(0).stdout.contains("s3cret"));
    let [(head, body)] = &receiver.requests()[..] else { panic!("{:?}", receiver.requests()) };
    assert!(head.starts_with("POST /services/s3cret "), "{head}");
    assert!(body["text"].as_str().unwrap().starts_with("TEST: storm_started on "), "{body}");
}

#[test]
fn pagerduty_gets_an_incident_and_its_resolution_under_one_key() {
    let (receiver, folder) = (Receiver::start(&[]), Scratch::default());
    let config = format!(
        "{ALONE}[[webhook]]\nformat = 'pagerduty'\nurl = 'http://{}/v2/enqueue'\nrouting_key_file = '{}'\nevents = ['storm_started']",
        receiver.address,
        folder.write("key", "k3y\n")
    );
    let daemon = Daemon::start_in(folder, "nvmelag", &config);
    daemon.ask("test-event").exits(0);
    daemon.ask("test-event --event storm_ended").exits(0);
    let [(_, trigger), (_, resolve)] = &receiver.requests()[..] else { panic!("{:?}", receiver.requests()) };
    assert!(
        trigger["event_action"] == "trigger" && trigger["payload"]["severity"] == "critical",
        "{trigger}"
    );
    assert!(trigger["payload"]["summary"].is_string() && trigger["payload"]["source"].is_string());
    assert!(
        resolve["event_action"] == "resolve" && resolve["dedup_key"] == trigger["dedup_key"],
        "{resolve}"
    );
    assert!(trigger["routing_key"] == "k3y" && resolve["routing_key"] == "k3y");
}

#[test]
fn a_mock_with_slack_s_rate_limit_gets_every_message_and_is_not_asked_again_too_soon() {
    let slack = Receiver::limited_to(1, std::time::Duration::from_secs(1));
    let daemon =
        Daemon::start(&format!("{ALONE}[[webhook]]\nformat = 'slack'\nurl = 'http://{}'", slack.address));
    for _ in 0..3 {
        daemon.ask("test-event").exits(0);
    }
    assert!(slack.requests().len() == 3 && slack.refusals() <= 2, "{} refusals", slack.refusals());
}

#[test]
fn a_real_alertmanager_on_its_default_waits_tells_of_trouble_that_has_ended_within_seconds() {
    let (receiver, folder) = (Receiver::start(&[]), Scratch::default());
    let routes = format!(
        "route: {{receiver: r}}\nreceivers: [{{name: r, webhook_configs: [{{url: 'http://{}'}}]}}]",
        receiver.address
    );
    let alertmanager = Background::start(format!(
        "prometheus-alertmanager --config.file={} --storage.path={folder} --cluster.listen-address= --web.listen-address=127.0.0.1:0",
        folder.write("am.yml", routes)
    ));
    let address = alertmanager.wait_for_log("msg=\"Listening on\"").rsplit('=').next().unwrap().to_owned();
    let disk = Loop::new("");
    let config = format!("{}alertmanager.urls = ['http://{address}']\n", disk.config());
    // No disk answers in a nanosecond.
    let mut daemon = Daemon::start(&format!("{config}trace.p99_objective = '1ns'"));
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=200");
    let spike = wait_for("a warning", || {
        Some(daemon.next("latency_spike")).filter(|spike| spike["severity"] != "info")
    });
    daemon.reload(&config);
    daemon.end_of("latency_spike_ended", &spike);
    let alert = wait_for("a notification", || receiver.requests().pop()).1["alerts"][0].clone();
    assert!(alert["status"] == "firing" && alert["annotations"]["resolution"].is_string(), "{alert:#}");
}
