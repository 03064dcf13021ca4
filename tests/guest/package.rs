//! The installed package, with the commands and capabilities of its systemd unit.

use nvmelag_tests::{Background, Signal, device, fio, run, sh, wait_until};

use crate::Lab;

#[test]
fn the_installed_deb_traces_nvme_over_rdma_and_handles_a_storm() {
    let lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; soft_roce pfc0 pfc1; target r $(null_disk a 0); connect rdma 1 r
         mkdir -p /run/dpkg/{info,updates}; dpkg --admindir=/run/dpkg --force-depends --install $PACKAGES/nvmelag_*.deb >&2
         echo \"quarantine = { mode = 'on', priorities = [3], spare_last_path = false }\" >> /etc/nvmelag/config.toml",
    );
    let setting =
        |key: &str| sh(format!("sed -n 's/^{key}=-\\?//p' /usr/lib/systemd/system/nvmelag.service"));
    let capabilities = setting("CapabilityBoundingSet").to_lowercase().replace("cap_", ",+").replace(' ', "");
    let as_unit = |key| {
        format!(
            "env --chdir=/ PATH=/usr/bin setpriv --no-new-privs --bounding-set=-all{capabilities} {}",
            setting(key)
        )
    };
    let mut daemon = Background::start(as_unit("ExecStart"));
    let says = |event: &str| {
        wait_until(event, || daemon.stdout().concat().contains(&format!("\"event\":\"{event}\"")));
    };
    says("ready");
    fio(&lab.disks[0], "--number_ios=100");
    wait_until("the reads", || {
        device(&run("cd /; /usr/bin/nvmelag report --json").json(), &lab.disks[0])["stages"]["driver"]["count"]
            == 100
    });
    sh("storm pfc0 tx");
    says("quarantine_applied");
    daemon.stop(Signal::KILL);
    assert!(sh("dcb pfc show dev pfc0").contains("3:off"));
    assert!(sh(format!("{}; dcb pfc show dev pfc0", as_unit("ExecStopPost"))).contains("3:on"));
    sh("test -s /usr/share/man/man1/nvmelag-trace.1.gz -a -s /usr/share/bash-completion/completions/nvmelag
        dpkg --admindir=/run/dpkg --purge nvmelag; test ! -e /usr/bin/nvmelag -a ! -e /etc/nvmelag/config.toml");
}
