//! PostgreSQL commits on a disk of another host, which becomes slow. `tests/host/faults` replays it.

use std::fs;

use nvmelag_tests::{Background, Host, ROOT, Signal, Tracer, json, run, sh, wait_until};

use crate::Lab;

const NQN: &str = "nqn.2026-01.org.example:database";
const AS_NOBODY: &str = "setpriv --reuid=nobody --regid=nogroup --clear-groups";
const CALM_INTERVALS: usize = 35;
const SLOW_COMMITS: usize = 25;

/// Stops the database and unmounts its log when dropped.
struct Database(Background);

impl Drop for Database {
    fn drop(&mut self) {
        self.0.stop(Signal::QUIT);
        run("umount /srv/wal /run/pg/package && rm -r /run/pg");
    }
}

/// The target's disk is a loop device over dm-delay, since that can change while it is in use.
#[test]
#[ignore = "records for `tests/host/faults`"]
fn postgres_on_a_slow_target() {
    let _lab = Lab::with(&format!(
        r#"add_hosts target; join_segment
        on target 'join_segment; modprobe -a dm-delay loop; truncate -s 128M /run/media
            dmsetup --noudevsync create slow --table "0 262144 delay $(losetup -f --show /run/media) 0 0"
            target {NQN} $(losetup -f --show --direct-io=on /dev/dm-0); export_target tcp {NQN}'
        disk=$(connect_to target tcp {NQN} --keep-alive-tmo=120)
        mkfs.ext4 -q -E nodiscard,assume_storage_prezeroed=1 $disk; mkdir -p /srv/wal /run/pg; mount $disk /srv/wal
        mkdir /run/pg/package; mount --bind {ROOT}/target/unpacked/postgresql-15 /run/pg/package
        chown nobody /srv/wal /run/pg"#
    ));
    let (target, programs) = (Host::named("target"), "/run/pg/package/usr/lib/postgresql/15/bin");
    sh(format!(
        "cd /; {AS_NOBODY} {programs}/initdb --no-sync --no-locale --wal-segsize=1 -X /srv/wal/pg_wal /run/pg/data"
    ));
    let database = Database(Background::start(format!(
        "{AS_NOBODY} {programs}/postgres -D /run/pg/data -k /run/pg -h ''"
    )));
    database.0.wait_for_log("ready to accept connections");
    let psql = "/usr/lib/postgresql/15/bin/psql -X -q -h /run/pg -U nobody postgres";
    sh(format!("{psql} -c 'create table t (n int)'"));

    let mut tracers = [Tracer::start("--calls"), Tracer::start_on(target, "-d loop1 -d nqn.*")];
    let mut client = Background::start(format!(
        r"bash -c 'exec stdbuf -oL {psql} < <(echo \\timing; yes insert into t values \(1\)\; 2>&-)'"
    ));
    tracers[0].wait_for_intervals(CALM_INTERVALS);
    let delay = |millis| {
        let table = format!("0 262144 delay /dev/loop0 0 {millis}");
        target.sh(format!(
            "dmsetup --noudevsync reload slow --table '{table}'; dmsetup --noudevsync resume --nolockfs slow"
        ));
    };
    delay(200);
    let before = client.stdout().len();
    wait_until("slow commits", || client.stdout().len() >= before + SLOW_COMMITS);
    delay(0);
    tracers[0].wait_for_intervals(8);
    let millis = |line: &str| line.strip_prefix("Time: ")?.split(' ').next()?.parse::<f64>().ok();
    let longest_ms = client.stop(Signal::TERM).stdout.lines().filter_map(millis).fold(0.0, f64::max);

    let stem = format!("{ROOT}/target/postgres_on_a_slow_target");
    for (tracer, ending) in tracers.iter_mut().zip(["nvmelag", "target.nvmelag"]) {
        tracer.stop();
        fs::copy(tracer.recording(), format!("{stem}.{ending}")).unwrap();
    }
    assert!(longest_ms >= 200.0, "{longest_ms}");
    fs::write(
        format!("{stem}.label.json"),
        format!("{:#}\n", json!({"witness": {"longest_ns": longest_ms * 1e6}})),
    )
    .unwrap();
}
