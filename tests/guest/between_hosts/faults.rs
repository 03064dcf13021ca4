//! A reader on this host, its target on another, and the faults that can come between them.

use jiff::{SignedDuration, Timestamp};
use nvmelag_tests::incidents::During;
use nvmelag_tests::{
    Fio, Host, Scratch, Value, disk_stat, number, sh, wait_for_held_reads, wait_for_reads, wait_until,
};

use crate::Lab;

pub const NQN: &str = "nqn.2026-01.org.example:between";
/// What a slow disk or wire adds to each read, in milliseconds. It is less than TCP's timeout here.
pub const DELAY_MS: u64 = 350;
/// A calm time has so many reads, and so many milliseconds of reading: diagnosis counts both.
const CALM_READS: u64 = 200;
const CALM_MS: u64 = 6000;
/// The reads of a slow time, which take seven seconds.
const SLOW_READS: u64 = 20;
/// A hang and a storm last this long, by the clock of the read that is stuck. With one length for both, the
/// traffic would repeat, and recordings could be lined up with one end's hang at the other end's storm.
const HANG: SignedDuration = SignedDuration::from_secs(5);
const STORM: SignedDuration = SignedDuration::from_secs(3);
/// A read that takes this long under loss has waited for a timeout.
const TIMED_OUT: SignedDuration = SignedDuration::from_millis(300);
/// Loss lasts until such reads have taken this long together, which is about as long as a slow time.
const LOST_TO_TIMEOUTS: SignedDuration = SignedDuration::from_secs(8);

#[derive(Clone, Copy)]
pub enum Transport {
    Tcp,
    Rdma,
}

/// Two hosts, connected.
pub struct Hosts {
    pub target: Host,
    pub disk: String,
    pub path: String,
    transport: Transport,
    _lab: Lab,
}

impl Hosts {
    pub fn over(transport: Transport) -> Self {
        Self::connected(transport, "")
    }

    /// Its worker is on CPU 0.
    pub fn with_one_tcp_queue() -> Self {
        Self::connected(Transport::Tcp, "--nr-io-queues=1")
    }

    /// The target exports a device-mapper table over its disk, since that can change while it is in use.
    fn connected(transport: Transport, options: &str) -> Self {
        let (name, prepare) = match transport {
            // The usual 200 ms for a lost segment would not stand out on a busy machine.
            Transport::Tcp => ("tcp", "ip route replace 10.0.0.0/24 dev pfc0 rto_min 400ms"),
            Transport::Rdma => ("rdma", "soft_roce pfc0"),
        };
        let lab = Lab::with(&format!(
            r#"add_hosts target; join_segment; pfc_knob pfc0 traffic_prio 3; {prepare}
            on target 'join_segment; pfc_knob pfc0 traffic_prio 3; {prepare}; modprobe dm-delay
                dmsetup --noudevsync create volume --table "0 2097152 delay $(null_disk media 10000000) 0 0"
                target {NQN} /dev/dm-0; export_target {name} {NQN}'
            connect_to target {name} {NQN} --keep-alive-tmo=120 {options}"#
        ));
        let path = sh("basename /sys/block/nvme*c*n1");
        Self { target: Host::named("target"), disk: lab.disks[0].clone(), path, transport, _lab: lab }
    }

    /// One read at a time: with more, soft-RoCE resets its connection when packets are held or lost.
    pub fn read(&self) -> Reader<'_> {
        let folder = Scratch::default();
        let log = format!("--write_lat_log={folder}/fio --log_unix_epoch=1");
        Reader { hosts: self, fio: Fio::start(&self.disk, &self.path, &log), folder }
    }
}

/// Puts a host's clock ahead, until it is dropped.
pub struct WrongClock(Host);

impl WrongClock {
    const SECONDS: u8 = 7;

    pub fn on(host: Host) -> Self {
        host.sh(format!("date -s '+{} seconds'", Self::SECONDS));
        Self(host)
    }

    /// The least and the most seconds that it is ahead. Guests' clocks are seconds apart to begin with.
    pub fn ahead(&self) -> [f64; 2] {
        let before = Timestamp::now();
        let theirs: Timestamp = self.0.sh("date --utc +%FT%T.%NZ").parse().unwrap();
        [Timestamp::now(), before].map(|ours| theirs.duration_since(ours).as_secs_f64())
    }
}

impl Drop for WrongClock {
    fn drop(&mut self) {
        self.0.run(format!("date -s '-{} seconds'", Self::SECONDS));
    }
}

/// The load, while it runs. Each fault is followed by a calm time.
pub struct Reader<'a> {
    hosts: &'a Hosts,
    fio: Fio,
    folder: Scratch,
}

impl Reader<'_> {
    pub fn calm(&self) {
        let reading_ms = || disk_stat(&self.hosts.path)[3];
        // A read that a fault has held adds all its time when it ends.
        wait_for_reads(&self.hosts.path, 2);
        let enough = reading_ms() + CALM_MS;
        wait_for_reads(&self.hosts.path, CALM_READS);
        wait_until("a calm time", || reading_ms() >= enough);
    }

    fn fault(&self, host: Host, begin: &str, wait: impl FnOnce(), mend: &str) -> During {
        host.sh(begin);
        let start = Timestamp::now();
        wait();
        let end = Timestamp::now();
        host.sh(mend);
        self.calm();
        During { start, end }
    }

    fn slow_reads(&self) {
        wait_for_reads(&self.hosts.path, SLOW_READS);
    }

    fn a_stuck_read(&self, length: SignedDuration) {
        wait_for_held_reads(&self.hosts.path, length, length);
    }

    pub fn slow_disk(&self) -> During {
        let delay = |ms: u64| {
            format!(
                "dmsetup --noudevsync reload volume --table '0 2097152 delay /dev/media 0 {ms}'
                dmsetup --noudevsync resume --nolockfs volume"
            )
        };
        self.fault(self.hosts.target, &delay(DELAY_MS), || self.slow_reads(), &delay(0))
    }

    /// A real-time process polls for 300 ms at a time on the CPU of that host's worker.
    pub fn starved_worker(&self, host: Host) -> During {
        let begin = r"touch /run/polling; [[ -p /run/never ]] || mkfifo /run/never
            cpu=$(grep -sh 'H+\?-\?nvmet\?_tcp_wq' /proc/[0-9]*/comm | sed -E 's|kworker/([0-9]+):.*|\1|' | sort | head -1)
            taskset -c $cpu chrt -f 50 bash -c 'while [[ -e /run/polling ]]; do
                end=$((${EPOCHREALTIME/./} + 300000)); while ((${EPOCHREALTIME/./} < end)); do :; done
                read -rt 0.02 <>/run/never
            done' >/dev/null 2>&1 &";
        self.fault(host, begin, || self.slow_reads(), "rm /run/polling")
    }

    pub fn slow_wire(&self) -> During {
        self.fault(Host::Local, &format!("delay pfc0 {DELAY_MS}ms"), || self.slow_reads(), "delay pfc0 0")
    }

    pub fn hung_target(&self) -> During {
        let suspend = "dmsetup --noudevsync suspend --nolockfs volume";
        self.fault(
            self.hosts.target,
            suspend,
            || self.a_stuck_read(HANG),
            "dmsetup --noudevsync resume volume",
        )
    }

    /// Of what the target sends. Loss is random and often mended at once, so it lasts until it has hurt.
    pub fn loss(&self) -> During {
        let lose = match self.hosts.transport {
            // Never two in a row, or the back-off would make a stall of it.
            Transport::Tcp => "loss pfc0 gemodel 25% 100%",
            Transport::Rdma => "loss pfc0 10%",
        };
        self.fault(
            self.hosts.target,
            lose,
            || wait_for_held_reads(&self.hosts.path, TIMED_OUT, LOST_TO_TIMEOUTS),
            "loss pfc0 0",
        )
    }

    /// The test NIC only counts pause, so the wire is held for as long as it says.
    pub fn storming_target(&self) -> During {
        let storm = "hold pfc0; pfc_knob pfc0 traffic_prio 8; storm pfc0 tx";
        self.fault(
            self.hosts.target,
            storm,
            || self.a_stuck_read(STORM),
            "calm pfc0 tx; pfc_knob pfc0 traffic_prio 3; release pfc0",
        )
    }

    pub fn stop(self) -> Witness {
        let report = self.fio.stop();
        let log = self.folder.read("fio_lat.1.log");
        let reads = log.lines().map(|line| {
            let mut fields = line.split(", ").map(|field| field.parse::<i64>().unwrap());
            (Timestamp::from_millisecond(fields.next().unwrap()).unwrap(), fields.next().unwrap() as f64)
        });
        Witness { reads: reads.collect(), report }
    }
}

/// What fio saw.
pub struct Witness {
    report: Value,
    /// When each read ended, and its nanoseconds.
    reads: Vec<(Timestamp, f64)>,
}

impl Witness {
    pub fn count(&self) -> f64 {
        number(&self.report["read"]["total_ios"])
    }

    /// The longest of the reads that were in flight at some moment of a fault, in nanoseconds.
    pub fn longest(&self, during: During) -> f64 {
        let began = |&(end, ns): &(Timestamp, f64)| end - SignedDuration::from_nanos(ns as i64);
        let hit = self.reads.iter().filter(|read| read.0 > during.start && began(read) < during.end);
        hit.map(|&(_, ns)| ns).fold(0.0, f64::max)
    }
}
