//! The `sh` blocks of the guides, run as a reader would paste them. The guide to Kubernetes needs a cluster, and
//! `kubernetes.rs` follows it there.

use std::fs;

use nvmelag_tests::{Background, Prometheus, ROOT, Scratch, run, sh};

use crate::package::Systemd;
use crate::{Lab, Undo, pfc_is_on};

/// The guest is one host with no other users and no package lists. Exit status 1 only says that something was found.
const STAND_INS: &str = r#"set -exo pipefail
    sudo() { "$@"; }
    apt() { mkdir -p /run/dpkg/{info,updates}; dpkg --admindir=/run/dpkg --force-depends --install "$2"; }
    nvmelag() { /usr/bin/nvmelag "$@" || [[ $? == 1 ]]; }
    printf '#!/bin/sh\nshift; exec "$@"' > ssh; chmod +x ssh
    export PATH=$PWD:$PATH SYSTEMCTL_INSTALL_CLIENT_SIDE=1"#;

fn blocks(guide: &str, language: &str) -> String {
    let text = fs::read_to_string(format!("{ROOT}/docs/guides/{guide}.md")).unwrap();
    let found: String =
        text.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n"))).collect();
    assert!(!found.is_empty(), "{guide} has no {language}");
    found
}

struct Reader {
    folder: Scratch,
    systemd: Option<Systemd>,
    /// Each of the guides' examples, and what stands for it in the lab.
    names: Vec<(&'static str, String)>,
}

impl Reader {
    fn new() -> Self {
        let names = [("ens1f0", "pfc0"), ("nvme1n1", "quick"), ("--runtime=10", "--runtime=5")];
        Self {
            folder: Scratch::default(),
            systemd: None,
            names: names.map(|(old, new)| (old, new.into())).into(),
        }
    }

    /// Gives all that the guide's commands printed.
    fn follow(&self, guide: &str) -> String {
        let commands = self.names.iter().fold(blocks(guide, "sh"), |text, (old, new)| text.replace(old, new));
        let script = self.folder.write("guide.sh", format!("cd {}\n{STAND_INS}\n{commands}", self.folder));
        let command = format!("bash {script} 2>&1");
        let output = run(self.systemd.as_ref().map_or(command.clone(), |systemd| systemd.inside(&command)));
        println!("{}", output.stdout);
        output.exits(0).stdout
    }
}

#[test]
fn every_guide_is_followed_here_or_in_the_cluster() {
    let guides = sh(format!("cd {ROOT}/docs/guides; basename -s .md *"));
    let source = include_str!("guides.rs");
    let left_out: Vec<_> =
        guides.lines().filter(|name| !source.contains(&format!("follow({name:?})"))).collect();
    assert_eq!(left_out, ["kubernetes"]);
}

#[test]
fn the_guides_work_from_an_installed_package() {
    let _lab = Lab::with(
        "pfc_nics; echo mlx5 >/sys/class/net/pfc0/fake/profile; ip link set pfc0 up; ip link set pfc1 up; soft_roce pfc0
         null_disk quick 0; mkfs.ext4 -qF $GUEST_DISK 64M; mkdir -p /srv/db /sys/fs/cgroup/postgresql.service; mount $GUEST_DISK /srv/db",
    );
    let _undo = Undo(
        "umount /srv/db; rmdir /sys/fs/cgroup/postgresql.service; dpkg --admindir=/run/dpkg --purge nvmelag
         rm -rf /etc/nvmelag /var/lib/nvmelag /run/nvmelag /etc/systemd/system/{,*/}nvmelag*",
    );
    let _load = Background::start(
        "fio --name=db --directory=/srv/db --size=4m --direct=1 --rw=randread --rate_iops=30 --time_based --runtime=1h --thread",
    );
    let mut reader = Reader::new();
    sh(format!("cp $PACKAGES/nvmelag_*.deb {}", reader.folder));
    assert!(reader.follow("first-trace").contains("/srv/db"));
    reader.systemd = Some(Systemd::boot());
    assert!(reader.follow("deploy").contains("nvmelag_source_up{source=\"block\"} 1"));

    let scrapes = blocks("deploy", "yaml").replace(r#""app1:10420", "store1:10420""#, r#""127.0.0.1:10420""#);
    let prometheus = Prometheus::serving(Scratch::default(), &scrapes, "");
    reader.names.push(("http://prometheus:9090", prometheus.url()));
    reader.follow("notifications");
    Systemd::wait_for_log("this host sends a pause storm");
    assert!(reader.follow("slow-application").contains("/srv/db/nvmelag-test"));
    reader.follow("pfc-and-ecn");
    assert!(sh("dcb app show dev pfc0 dscp-prio").contains(":3"));
    assert!(reader.follow("quarantine").contains("3:off") && pfc_is_on());
    assert!(reader.follow("prove-a-fix").contains("depth-64.nvmelag"));
    prometheus.value("nvmelag_host_info{cluster=\"a\"}");
    reader.follow("paged");
    sh(format!("cd {}; tar -tzf bundle.tar.gz; nvmelag report slow.nvmelag", reader.folder));
}
