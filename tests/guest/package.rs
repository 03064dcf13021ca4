//! The installed packages, outside the checkout.

use nvmelag_tests::{Background, Scratch, Value, device, fio, items, run, sh, wait_until};

use crate::hardware::{HeatAlarm, has, time_out_the_local_drive};
use crate::neighbours::Lldpd;
use crate::wire::assert_round_trips;
use crate::{Lab, knob_of, pfc_is_on};

/// systemd as process 1 of a namespace. It knows only nvmelag's units, so it starts nothing else.
pub struct Systemd(Background);

impl Systemd {
    pub fn boot() -> Self {
        sh("mkdir -p /run/units/nvmelag{,-health@}.service.d; cd /run/units; ln -s /usr/lib/systemd/system/nvmelag* .; touch log
            for name in sysinit basic; do echo -e '[Unit]\\nDefaultDependencies=no' > $name.target; done
            echo -e '[Service]\\nStandardOutput=append:/run/units/log' > nvmelag.service.d/no-journal.conf
            echo -e '[Service]\\nStandardError=append:/run/units/log' > nvmelag-health@.service.d/no-journal.conf");
        let systemd = Self(Background::start(
            "env container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/none \
             unshare --pid --uts --kill-child --mount-proc /lib/systemd/systemd --unit=basic.target",
        ));
        wait_until("systemd", || run(systemd.inside("systemctl is-active basic.target")).code == Some(0));
        systemd
    }

    pub fn inside(&self, command: &str) -> String {
        let init = format!("$(< /proc/{0}/task/{0}/children)", self.0.id());
        format!("nsenter --pid --mount --target {init} env PATH=/usr/sbin:/usr/bin {command}")
    }

    pub fn wait_for_log(text: &str) {
        wait_until(text, || std::fs::read_to_string("/run/units/log").unwrap().contains(text));
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        run(self.inside("systemctl stop nvmelag"));
        print!("{}", run("cat /run/units/log; rm -r /run/units /run/systemd").stdout);
    }
}

/// As an NTP daemon would: to within 5 ms, which grows from here on.
fn declare_clock_in_step() {
    // SAFETY: the struct holds only numbers.
    let mut state: libc::timex = unsafe { std::mem::zeroed() };
    (state.modes, state.maxerror) = (libc::ADJ_STATUS | libc::ADJ_MAXERROR, 5000);
    // SAFETY: `state` may be written.
    assert_eq!(unsafe { libc::adjtimex(&raw mut state) }, libc::TIME_OK);
}

#[test]
fn the_installed_deb_traces_nvme_over_rdma_and_handles_a_storm_under_systemd() {
    let lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; soft_roce pfc0 pfc1; target r $(null_disk a 0); connect rdma 1 r --keep-alive-tmo=120
         mkdir -p /run/dpkg/{info,updates}; dpkg --admindir=/run/dpkg --force-depends --install $PACKAGES/nvmelag_*.deb >&2
         test -s /usr/share/man/man1/nvmelag-trace.1.gz -a -s /usr/share/bash-completion/completions/nvmelag",
    );
    std::fs::write("/etc/nvmelag/config.toml", crate::FULL).unwrap();
    let _lldpd = Lldpd::start();
    Lldpd::hear_switch(1, "leaf-1", "swp1");
    declare_clock_in_step();
    let _heat = HeatAlarm::on();
    let systemd = Systemd::boot();
    let inside = |command: &str| run(systemd.inside(command));
    inside("systemctl start nvmelag").exits(0);
    let status = inside("nvmelag status --json").exits(0).json();
    let sources = status["sources"].as_object().unwrap();
    assert!(sources.values().all(Value::is_null) && sources.contains_key("rdma"), "{status:#}");
    assert_eq!(items(&status["ports"]).len(), 2);
    fio(&lab.disks[0], "--number_ios=100");
    wait_until("the reads", || {
        let report = inside("nvmelag report --json").json();
        device(&report, &lab.disks[0])["stages"]["driver"]["count"] == 100
            && report["targets"][0]["count"] == 100
    });
    // The sandbox hides /dev and allows no kprobe.
    let report = inside("nvmelag report --json").json();
    assert_round_trips(&report, device(&report, &lab.disks[0]), 100.0);
    let target = &report["targets"][0];
    assert!(target["ports"][0] == "pfc1" && target["namespaces"][0]["backing_disks"][0] == "a", "{target:#}");

    wait_until("the switch port and the clock's error", || {
        let report = inside("nvmelag report --json").json();
        report["ports"][0]["neighbour"]["port"] == "swp1"
            && report["clock_error_ns"].as_u64() >= Some(5_000_000)
    });

    let resets = time_out_the_local_drive();
    wait_until("the kernel's log and the drive's SMART log", || {
        let report = inside("nvmelag report --json").json();
        let counters = &report["context"]["controllers"]["nvme0"]["counters"];
        [&counters["lost_interrupts"], &counters["throttle_events"]].iter().all(|count| count.is_u64())
            && counters["timeout_resets"].as_f64() == Some(resets)
            && has(&report["incidents"], "cause", "controller_reset")
            && has(&report["degraded"], "kind", "heat_alarm")
    });

    sh("echo 'quarantin = 1' > /etc/nvmelag/config.toml");
    inside("systemctl reload nvmelag").exits(1);
    sh("echo \"quarantine = { mode = 'on', priorities = [3], spare_last_path = false, hold = '1h' }
        hook = [{ command = ['echo', 'the hook ran'], events = ['storm_started'] }]\" > /etc/nvmelag/config.toml");
    inside("systemctl reload nvmelag").exits(0);
    Systemd::wait_for_log("the configuration is reloaded");
    sh("storm pfc0 tx");
    ["the hook ran", "quarantine_applied", "recording_saved"].into_iter().for_each(Systemd::wait_for_log);
    assert!(!pfc_is_on());

    // The stop step restores the NIC, before the next daemon could.
    sh("calm pfc0 tx");
    inside("systemctl kill --signal=KILL nvmelag").exits(0);
    Systemd::wait_for_log("\nThe quarantine of priority 3 on pfc0 is released");
    assert!(pfc_is_on());
    wait_until("the restart", || inside("nvmelag quarantine pfc0 3 --yes").code == Some(0));

    inside("dpkg --admindir=/run/dpkg --purge nvmelag").exits(0);
    assert!(pfc_is_on() && inside("systemctl is-active nvmelag").stdout == "inactive");
    sh("test ! -e /usr/bin/nvmelag -a ! -e /etc/nvmelag/config.toml");
}

#[test]
fn the_unit_of_check_persist_restores_the_settings_of_new_ports_under_systemd() {
    const NEW_PORTS: &str =
        "pfc_nics; echo mlx5 >/sys/class/net/pfc0/fake/profile; echo ice >/sys/class/net/pfc1/fake/profile
        ip link set pfc0 up; ip link set pfc1 up; soft_roce pfc0 pfc1";
    // The witnesses are the tools, and not nvmelag.
    let settings = || {
        sh("for port in pfc0 pfc1; do
                for part in pfc ets app dcbx; do dcb $part show dev $port; done; dcb buffer show dev $port || true
                ethtool -a $port; cat /sys/class/net/$port/mtu; cat /sys/kernel/config/rdma_cm/rxe_$port/ports/1/* || true
            done; ethtool --get-tunable pfc0 pfc-prevention-tout")
    };
    let (_lab, folder) = (Lab::with(NEW_PORTS), Scratch::default());
    let config = folder.write("config.toml", "[[expect]]\npriorities = [3]\ndscp = [26]\nmtu = 9000");
    let check = format!("nvmelag --config {config} check --skip tracing-stages --skip scheduler");
    let warned = run(format!("{check} --persist")).exits(0).stderr;
    assert!(
        warned.contains("the unit keeps what `check --fix-script` would change: pfc-priority pfc0"),
        "{warned}"
    );
    sh(format!("{check} --fix-script | sh"));
    let (wanted, unit) = (settings(), run(format!("{check} --persist")).exits(0));
    assert_eq!(unit.stderr, "");
    println!("{}", unit.stdout);

    sh(format!("(set +e; teardown; true); {NEW_PORTS}; mkdir /run/units"));
    assert_ne!(settings(), wanted);
    std::fs::write("/run/units/nvmelag-roce.service", unit.stdout + "\n").unwrap();
    let systemd = Systemd::boot();
    run(systemd.inside("systemctl start nvmelag-roce")).exits(0);
    assert_eq!(settings(), wanted);
    assert_eq!(["pfc0", "pfc1"].map(|port| knob_of(port, "refusals")), [0, 0]);
}

#[test]
fn the_rpm_installs_what_the_tarball_holds_and_removes_it() {
    let _lab = Lab::with("");
    sh("cd /; rpm --dbpath=/run/rpm --install --nodeps $PACKAGES/nvmelag-*.rpm
        /usr/bin/nvmelag daemon --check-config
        mkdir /run/unpacked; tar -xzf $PACKAGES/nvmelag-*.tar.gz -C /run/unpacked
        for file in $(find /run/unpacked -type f -printf '/%P\\n'); do cmp $file /run/unpacked$file; done
        test -x /run/unpacked/usr/bin/nvmelag
        rpm --dbpath=/run/rpm --erase nvmelag; rm -r /run/unpacked
        test ! -e /usr/bin/nvmelag -a ! -e /usr/share/nvmelag -a ! -e /usr/share/doc/nvmelag");
}
