//! `check --persist`: the systemd unit that restores a host's RoCE settings.

use nvmelag_core::audit::BootSteps;
use nvmelag_core::text::{printable, shell_word};

/// A port that was interrupted gets this long for its link, before NVMe connections are made.
const LINK_SECONDS: u32 = 60;

/// As it must stand between double quotes in `ExecStart`.
fn escaped(shell: &str) -> String {
    shell
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('%', "%%")
        .replace('$', "$$")
        .replace('\n', "\\n")
}

/// A command that fails makes the unit fail, but the others still run.
pub fn render(host: &str, ports: &[BootSteps]) -> String {
    let mut commands = vec!["status=0".to_owned()];
    for step in ports.iter().flat_map(|port| &port.steps) {
        let or_else = if step.has_reliable_status() { "status=1" } else { "true" };
        commands.push(format!("{} || {or_else}", step.command));
    }
    for BootSteps { port, has_link, .. } in ports {
        let folder = shell_word(&format!("/sys/class/net/{port}"));
        commands.push(format!("test -e {folder} || status=1"));
        if *has_link {
            let has_link = format!("grep -qsx 1 {folder}/carrier");
            commands.push(format!("for _ in $(seq {LINK_SECONDS}); do {has_link} && break; sleep 1; done"));
        }
    }
    let script: Vec<String> =
        commands.iter().map(|command| format!("    {}; \\\n", escaped(command))).collect();
    format!(
        r#"# The RoCE settings of {host}, from `nvmelag check --persist`. Print it again after you change them. To install it:
#     nvmelag check --persist > /etc/systemd/system/nvmelag-roce.service
#     systemctl enable nvmelag-roce.service
# Do not start it now: that would interrupt the ports.

[Unit]
Description=Restore the RoCE settings of this host's ports
Wants=network-online.target
After=network-online.target
Before=nvmf-autoconnect.service nvmet.service remote-fs-pre.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStartPre=/bin/sh -c "command -v dcb"
ExecStart=/bin/sh -c "\
{script}    exit $$status"

[Install]
WantedBy=multi-user.target
"#,
        host = printable(host),
        script = script.concat()
    )
}
