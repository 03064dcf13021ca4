//! The thresholds of diagnosis, each with its unit and its reason. There is a module for each step of the
//! pipeline, and in it a section for each file.

pub mod time {
    use nvmelag_core::model::Nanos;

    /// The most spans that are remembered of one thing.
    pub const MAX_SPANS: usize = 64;
    /// An incident must reach this far into a window to be shown in it. The clocks are read a moment apart.
    pub const LEAST_OVERLAP: Nanos = Nanos::millis(50);
    /// The two clocks are read a moment apart, so adjacent intervals do not touch exactly.
    pub const ADJACENT: Nanos = Nanos::millis(200);
    /// Two troubles coincide if they overlap for this share of the shorter, and this share of the longer.
    pub const OF_SHORTER: f64 = 0.5;
    pub const OF_LONGER: f64 = 0.25;
    /// Starts have a period if this share of the gaps between them are within a fifth of the middle one.
    pub const EVEN_SHARE: f64 = 0.7;
    pub const EVEN: f64 = 0.2;
}

pub mod topology {
    use nvmelag_core::model::Nanos;

    /// Intervals last a second, so hosts cannot date anything more closely.
    pub const CLOCK_RESOLUTION: Nanos = Nanos::SECOND;
    /// A device counts as healthy if it was busy and quick for this share of another's trouble.
    pub const LEAST_COVERAGE: f64 = 0.5;
}

pub mod measure {
    use jiff::SignedDuration;
    use nvmelag_core::model::Nanos;

    // backing.rs
    /// A disk is backed up if its requests waited for this share of the time that they then took.
    pub const BACKED_UP: f64 = 0.5;

    // clock.rs
    /// The two clocks are read a moment apart, so a smaller jump is no step.
    pub const TOLERANCE: SignedDuration = SignedDuration::from_millis(500);
    /// The oldest steps are forgotten beyond this.
    pub const MAX_STEPS: usize = 1000;

    // exports.rs
    /// A namespace has gone after this long without a command. A spike of it has ended as idle by then.
    pub const NAMESPACE_LINGERS: Nanos = Nanos::secs(900);
    /// An initiator is behind its port for this long after it was last seen.
    pub const INITIATOR_LINGERS: Nanos = Nanos::secs(10);

    // series.rs
    /// What any request costs a device, in bytes, besides those that it moves.
    pub const WORK_PER_REQUEST: f64 = 4096.0;
    /// The same for a discard, whose size says little.
    pub const WORK_PER_DISCARD: f64 = 1024.0 * 1024.0;
    /// The bucket that holds a whole second has its middle this far below it.
    pub const STALL_BUCKET_ERROR: f64 = 0.97;
    /// A queue counts as full from this share of its capacity.
    pub const FULL: f64 = 0.9;

    // users.rs
    /// A window keeps this many of those that did the most work, and as many of those that spent the most time.
    pub const MOST_KEPT: usize = 32;

    // waits.rs
    /// Waits are slept, so a mean below this is the cost of submitting, or a rare event.
    pub const LEAST_WAIT: Nanos = Nanos::millis(1);
    /// Senders wait for a tag from this mean share of the tags in use: waiters are woken in batches.
    pub const READS_FILL: f64 = 0.5;
    /// Write-back throttling lets writes have three quarters of a queue.
    pub const WRITES_FILL: f64 = 0.8;
}

pub mod baseline {
    use std::f64::consts::LN_2;

    // average.rs
    /// The short memory, in calm intervals.
    pub const MEMORY: f64 = 120.0;
    /// How far a settled logarithm may move in one interval: a doubling takes six hours.
    pub const MAX_DRIFT: f64 = std::f64::consts::LN_2 / (6.0 * 3600.0);

    // capacity.rs
    /// A normal says what a series delivers, and whether it keeps its depth, from this many intervals.
    pub const LEAST_FOR_CURVE: u64 = 5;
    /// The curve has a knee where 1.6 times the depth or more raised the rate by no more than this power of that.
    /// The first is a logarithm.
    pub const DEEPER: f64 = 0.47;
    pub const KNEE_GAIN: f64 = 0.6;
    /// Or where the latency is three times what it was at a lower rate. A logarithm.
    pub const KNEE_LATENCY: f64 = 1.1;
    /// The knee must be within 1.3 times of the highest rate. A logarithm.
    pub const NEAR_TOP: f64 = 0.26;

    // device.rs
    /// Enough for a load that swings a hundredfold in a day.
    pub const MAX_NORMALS: usize = 16;
    /// Pause comes in spells. What counts is whether it began with the trouble, so few intervals are remembered.
    pub const PAUSE_MEMORY: f64 = 10.0;
    /// A request that is still out has held up an interval if it has been out for this share of it, and for this
    /// many times as long as any that ended.
    pub const HELD_SHARE: f64 = 0.25;
    pub const HELD_TIMES: f64 = 4.0;

    // distribution.rs
    /// The share of its weight that a request keeps from one interval to the next.
    pub const KEPT: f32 = 1.0 - 1.0 / 600.0;
    /// Less than this is as good as forgotten.
    pub const NEGLIGIBLE: f32 = 0.01;

    // load.rs
    /// Demand or size within this factor (1.4, as a logarithm) is like load.
    pub const LIKE: f64 = 0.34;
    /// So is a mix in which the other series' work has changed by no more than this share of all work.
    pub const LIKE_MIX: f64 = 0.25;
    /// At a load that has not been seen before, twice the latency is no surprise.
    pub const UNFAMILIAR: f64 = LN_2;
    /// More demand excuses no more than a doubling besides. Beyond that, requests mostly wait for one another.
    pub const MOST_FOR_DEMAND: f64 = LN_2;
    /// With fewer requests in flight than this, a series was as good as idle, and says little about a load.
    pub const IDLE_DEPTH: f64 = 0.05;

    // normal.rs
    /// A normal can be judged against once it has this many intervals and requests.
    pub const LEAST_INTERVALS: u64 = 3;
    pub const LEAST_REQUESTS: u64 = 20;
    /// It has a p99 to judge against from this many requests.
    pub const LEAST_FOR_P99: u64 = 100;
    /// The long memory of the tail starts once a p99 rests on this many requests.
    pub const LEAST_FOR_LONG_TAIL: f64 = 1000.0;
    /// A program keeps its depth if it has this many requests in flight, and that varies this much less than its rate.
    pub const KEPT_DEPTH: f64 = 0.5;
    pub const STEADIER: f64 = 0.7;
    /// From this depth on, it is enough that it varies no more: few programs ask at a fixed rate for so much.
    pub const SURELY_KEPT_DEPTH: f64 = 16.0;
    /// Turns a mean absolute deviation into a standard one.
    pub const DEVIATION_TO_SIGMA: f64 = 1.25;

    // stored.rs
    /// Baselines that wait for their disk to come back. Beyond this, no more are kept.
    pub const MAX_WAITING: usize = 1024;

    // users.rs
    /// Beyond this many, those that do the least are forgotten.
    pub const MOST_REMEMBERED: usize = 256;
    /// A user has surged when it does this many times its usual work.
    pub const SURGE: f64 = 3.0;
    /// On a device at its limit it cannot. There it is enough to do this many times as much, with [`SURGE`]
    /// times as many requests in flight.
    pub const MORE_DONE: f64 = 1.5;
    /// The share of a harmless peak that is remembered from one interval to the next: it fades in ten minutes.
    pub const PEAK_KEPT: f64 = 1.0 - 1.0 / 600.0;
    /// A user's latency is known from this many intervals and requests.
    pub const LEAST_USER_INTERVALS: u64 = 3;
    pub const LEAST_USER_REQUESTS: u64 = 20;
    /// Requests that have grown this many times are other requests.
    pub const LARGER: f64 = 1.5;
}

pub mod detect {
    use nvmelag_core::model::Nanos;

    use super::baseline::LEAST_FOR_P99;

    // admin.rs
    /// Trouble begins with a command if that was counted up to this long before it or, since the first slow
    /// interval is not known exactly, after it.
    pub const NEAR: Nanos = Nanos::secs(2);
    /// Commands are remembered for this long, since mild trouble takes a while to prove.
    pub const REMEMBERED: Nanos = Nanos::secs(120);
    /// If this many intervals of the time before had commands, trouble would follow one by chance alone.
    pub const ROUTINE: usize = 10;
    pub const ROUTINE_WITHIN: Nanos = Nanos::secs(20);

    // detector.rs
    /// A test of how many requests took longer than a multiple of a normal percentile.
    pub struct TailTest {
        /// It is of p99.9, and not of p99.
        pub is_p999: bool,
        /// The percentile is not known well enough from fewer requests.
        pub least_requests: u64,
        pub multiple: f64,
        /// The share of the requests that may be beyond it.
        pub tolerated: f64,
        /// Requests that wait together are one event, so the alarm takes at least this many intervals.
        pub intervals: f64,
    }

    /// A sum of this much is an alarm. Gains are shares of it.
    pub const ALARM: f64 = 1.0;
    /// From this sum on, an alarm is likely enough to take a closer look.
    pub const NEAR_ALARM: f64 = 0.4;
    /// What each sum loses in an interval in which the series has no request.
    pub const IDLE_LOSS: f64 = 0.02;
    /// The typical latency counts as raised from about 1.5 times its normal. This and the next are logarithms.
    pub const LEAST_SHIFT: f64 = 0.39;
    /// One interval counts as no more than a hundredfold, so that a lone request proves nothing.
    pub const MOST_SHIFT: f64 = 4.6;
    /// A shift must also be this many of the normal's own standard deviations.
    pub const SHIFT_SIGMAS: f64 = 3.0;
    /// But 1.8 times the normal is slow on the noisiest host. It only has to last longer there.
    pub const SURE_SHIFT: f64 = 0.6;
    /// Added to the least shift for a normal of one interval, and less as it has more.
    pub const YOUNG_NORMAL_DOUBT: f64 = 0.3;
    /// The excess shift, summed over intervals, that makes an alarm: twenty times for one, twice for nine.
    pub const SHIFT_TO_ALARM: f64 = 2.5;
    /// On a noisy series it is this many times the variance, which keeps the rate of false alarms the same.
    pub const VARIANCES_TO_ALARM: f64 = 14.0;
    /// Other writes have become more if there are twice as many a second. A logarithm.
    pub const MORE_WRITES: f64 = 0.69;
    /// An interval with fewer requests than this counts for less.
    pub const FULL_COUNT: f64 = 10.0;
    /// Unless they are few because each took so long. They then count by the share of the interval that they
    /// filled, but for no more than this, so that one interval is not enough.
    pub const MOST_GAIN_OF_FEW: f64 = ALARM / 3.0;
    /// What users feel is known only as a mean, so it counts from three times the normal and takes two intervals.
    pub const LEAST_TENANT_SLOWDOWN: f64 = 1.1;
    pub const MOST_TENANT_GAIN: f64 = ALARM / 2.0;
    /// Slow requests beyond the tolerated share that make an alarm.
    pub const REQUESTS_TO_ALARM: f64 = 10.0;
    /// At a low depth, a long request keeps others from being made. Each second of it counts as this many.
    pub const REQUESTS_PER_SLOW_SECOND: f64 = 4.0;
    /// A tail that comes and goes still adds up, as long as it is there more than one interval in this many.
    pub const TAIL_PATIENCE: f64 = 6.0;
    /// A tail that is raised in no more than this share of calm intervals is a full surprise.
    pub const RARE: f64 = 0.005;
    /// How many calm intervals that share is taken over.
    pub const RARITY_MEMORY: f64 = 1200.0;
    /// The further out, the sooner. A healthy drive's p99 varies severalfold from one second to the next.
    pub const TAIL_TESTS: [TailTest; 4] = [
        TailTest {
            is_p999: false,
            least_requests: LEAST_FOR_P99,
            multiple: 4.0,
            tolerated: 0.006,
            intervals: 5.0,
        },
        TailTest {
            is_p999: false,
            least_requests: LEAST_FOR_P99,
            multiple: 10.0,
            tolerated: 0.005,
            intervals: 2.0,
        },
        TailTest {
            is_p999: false,
            least_requests: LEAST_FOR_P99,
            multiple: 50.0,
            tolerated: 0.005,
            intervals: 1.0,
        },
        TailTest { is_p999: true, least_requests: 3000, multiple: 8.0, tolerated: 0.0008, intervals: 4.0 },
    ];
    /// A request all but stalled if it took [`HELD`], and this many times the normal p99. One is chance. Two
    /// within a minute make an alarm, however few requests are slow.
    pub const HELD_TIMES_P99: f64 = 15.0;
    pub const HELD_GAIN: f64 = 0.75;
    pub const HELD_LOSS: f64 = 0.5 / 60.0;
    /// So many calm intervals are assumed at first, so that one early blip does not look common.
    pub const ASSUMED_CALM: f64 = 30.0;

    // episode.rs
    /// A metric counts as raised in an interval from this many times its usual value.
    pub const RAISED: f64 = 1.5;
    /// What is there within this many intervals of an episode's start began with it. Counters are read
    /// apart from requests, and a storm takes half a second to prove.
    pub const ONSET_INTERVALS: u32 = 2;
    /// An episode ends after this many calm intervals, or this many times its own usual gap.
    pub const CALM_TO_END: u32 = 3;
    pub const LONGEST_GAP: u32 = 15;
    /// A spell is three times slower than the time before it, of which this is the logarithm. A new one begins after
    /// this many intervals without one, less a half for the error of the clock.
    pub const SPELL: f64 = 1.1;
    pub const BETWEEN_SPELLS: f64 = 2.5;
    /// Noise that comes up to this long before an episode's first spell does not move that spell's start.
    pub const BEFORE_A_SPELL: Nanos = Nanos::secs(10);
    /// An episode is one of saturation if this share of its intervals were.
    pub const MOSTLY_SATURATED: f64 = 0.6;
    /// An episode of one stall is longer than that by the intervals at its ends, and by the backlog after it.
    pub const AROUND_A_STALL: Nanos = Nanos::secs(3);
    /// A drive that is slow for longer than this after an admin command has something else wrong with it.
    pub const AFTER_ADMIN_COMMAND: Nanos = Nanos::secs(60);

    // faults.rs
    /// More of those than this in an interval are no mere trial.
    pub const MOST_TRIALS: u64 = 4;
    /// One retry is a blip. The alarm takes this many, and the count falls by [`RETRIES_FORGIVEN`] an interval.
    pub const RETRIES_TO_ALARM: f64 = 4.0;
    pub const RETRIES_FORGIVEN: f64 = 0.1;
    /// In a storm, a request that takes this long was held by it, even if it was the only one in flight.
    pub const HELD: Nanos = Nanos::millis(200);

    // harm.rs
    /// Harm is the logarithm of the slowdown beyond what healthy drives reach, summed over seconds. That is threefold,
    /// or fourfold under writes, which fill a cache and start garbage collection.
    pub const HEALTHY: f64 = 1.1;
    pub const HEALTHY_WHILE_WRITTEN: f64 = 1.4;
    /// It is twofold where each request takes a second in a deep queue.
    pub const HEALTHY_AT_A_SECOND: f64 = 0.7;
    /// This much is a warning: tenfold for 42 s, or for 55 s under writes.
    pub const HARM_TO_WARN: f64 = 50.0;
    /// A slowdown counts as no more than thirtyfold, so a warning takes at least 22 s.
    pub const MOST_HARM: f64 = 3.4;
    /// Taken from the slowdown against a normal of one interval, and less as it has more.
    pub const HARM_DOUBT: f64 = 1.0;
    /// A second counts in full from this many requests, or if one was in flight throughout.
    pub const FULL_RATE: f64 = 10.0;
    /// What the sum loses in a second without requests.
    pub const IDLE_RELIEF: f64 = 0.1;
    /// A device is under writes, and those are judged by themselves, if they hold this share of the device's time.
    pub const NOTABLE_WRITES: f64 = 0.25;

    // judged.rs
    /// Writes, flushes and discards are minor with fewer than this in flight, and less than this share of all.
    pub const MINOR_DEPTH: f64 = 0.1;
    pub const MINOR_SHARE: f64 = 0.1;

    // queues.rs
    /// Typical latencies are kept in steps of this logarithm, which is a tenth.
    pub const LEVEL_STEP: f64 = 0.1;
    /// The sums are halved this often, so that a daemon's are of the last hours.
    pub const HALF_LIFE: Nanos = Nanos::secs(3600);

    // recovery.rs
    /// The wait if only a burst of load or of discards was slow. Another such burst may not come for days.
    pub const AWAIT_AFTER_BURST: Nanos = Nanos::secs(10);
    /// It takes as many quick requests as would have had this many slow ones among them, within the next two bounds.
    pub const SLOW_ONES_MISSED: f64 = 3.0;
    pub const LEAST_REQUESTS: u64 = 10;
    pub const MOST_REQUESTS: u64 = 1000;
    /// A disk that has rested may be quick for a moment, so this many intervals must pass from the first quick one.
    pub const LEAST_INTERVALS: u32 = 3;
    /// A request was in the slow tail from this many times the normal p99.
    pub const TAIL: f64 = 4.0;

    // saturation.rs
    /// A saturated series has 1.3 times its normal depth or more. This and the next three are logarithms.
    pub const LEAST_DEEPER: f64 = 0.26;
    /// A rate has risen from 1.15 times the best so far, if it is not noisier than that.
    pub const LEAST_GAIN: f64 = 0.14;
    /// A series is at its most within 1.2 times of it.
    pub const AS_MUCH: f64 = 0.18;
    /// Past the knee a device may deliver less, through contention and by chance: down to two thirds.
    pub const NEAR_CAPACITY: f64 = 0.4;
    /// But the rate falls by no more than this power of the rise in depth, and this many of its usual deviations.
    pub const LOST_PER_DEPTH: f64 = 0.3;
    pub const LOST_SIGMAS: f64 = 1.5;
    /// Requests wait for one another only with about one in flight all the time.
    pub const LEAST_DEPTH: f64 = 0.8;
    /// From this many in flight, saturation is told of even if the load is new, once it has doubled the latency.
    pub const DEEP: f64 = 4.0;
    /// The saturated series holds this share of the requests in flight that were added.
    pub const MOST_OF_DEPTH: f64 = 0.5;
    /// A rate is at a cap if its range over this many intervals is less than this many of its usual deviations.
    /// By chance it would be about three.
    pub const CAP_INTERVALS: usize = 6;
    pub const CAP_STEADINESS: f64 = 0.3;

    // step.rs
    /// An episode is mild below fivefold. This and the next are logarithms.
    pub const MILD: f64 = 1.6;
    /// A step is 2.2 times the recent slowdown, for this many seconds.
    pub const STEP: f64 = 0.8;
    pub const STEP_SECONDS: f64 = 5.0;
    /// The recent slowdown is known from this many seconds, and follows about the last so many.
    pub const SETTLED: f64 = 10.0;
    pub const LEVEL_MEMORY: f64 = 15.0;

    // storms.rs
    /// The oldest are forgotten beyond this.
    pub const MAX_STORMS: usize = 1000;
    /// A quarantine this long after the last pause was for that storm: a NIC may take seconds to change.
    pub const QUARANTINE_DELAY: Nanos = Nanos::secs(10);

    // switches.rs
    /// Fewer pause frames than this are a burst, which marking is too slow to prevent.
    pub const FEWEST_PAUSE_FRAMES: f64 = 1000.0;
    /// A switch's counters are refreshed and scraped up to this long after what they count.
    pub const COUNTER_DELAY: Nanos = Nanos::secs(90);

    // tenant_slowdown.rs
    /// Those who surged must hold this share of the requests in flight to crowd anybody out.
    pub const CROWDS: f64 = 0.5;
    /// On a target whose disk is backed up, that is a second sign. A user then counts as slowed from 1.3 times
    /// its normal, and not from three. This is the logarithm of their ratio.
    pub const BACKED_UP_BONUS: f64 = 0.84;
    /// One wait of a second is a frozen queue if it is this many times the normal mean.
    pub const FROZEN: f64 = 50.0;

    // tracker.rs
    /// The most intervals that wait to be called calm or troubled.
    pub const MAX_UNDECIDED: usize = 120;
    /// This much more of the time paused than usual is a reason to look closer.
    pub const NOTABLE_PAUSE: f64 = 0.1;
    /// A device without a request for this long is idle.
    pub const IDLE_AFTER: Nanos = Nanos::secs(10);
    /// A target that falls silent this soon before a storm is called one was cut off by it.
    pub const CUT_OFF_WITHIN: Nanos = Nanos::secs(2);
    /// A change that has lasted this long is taken for the new normal.
    pub const NEW_NORMAL_AFTER: Nanos = Nanos::secs(24 * 3600);
    /// A tail of another device would show on this one from this many times its p99.
    pub const VISIBLE_TAIL: f64 = 4.0;
    /// A delay of most requests would show from this share of its median.
    pub const VISIBLE_SHIFT: f64 = 0.5;

    // wake_ups.rs
    /// Linux lets an NVMe drive sleep after 100 ms, and more deeply after 2 s. Beyond the second, all are alike.
    pub const LEAST_IDLE: Nanos = Nanos::millis(100);
    pub const LONGEST_IDLE: Nanos = Nanos::secs(4);
    /// With more requests in flight than this, they may be few only because each is slow.
    pub const MOST_IDLE_DEPTH: f64 = 0.12;
    /// A wake-up takes at least this long, and this many times as long as a request to the busy drive.
    pub const LEAST_WAKE_UP: Nanos = Nanos::micros(500);
    pub const WAKE_UP_TIMES: f64 = 5.0;
    /// And this many times as long as the last requests to the busy drive, however slow those were.
    pub const BEYOND_BUSY: f64 = 3.0;
    /// Linux uses no power state that takes over 100 ms to enter and leave, and a bucket is up to 3% off.
    pub const LONGEST_WAKE_UP: Nanos = Nanos::millis(105);
    /// A drive sleeps if this share of the intervals after an idle time were slow, and at least this many. The
    /// same share and number of quick ones show that it does not.
    pub const MOST_WAKE: f64 = 0.75;
    pub const LEAST_WAKE_UPS: usize = 5;
    /// So many intervals are remembered for each length of idle time.
    pub const IDLE_KEPT: usize = 64;
    /// The logarithm of the busy drive's quickest latency rises by this much an interval: a doubling in two hours.
    pub const AWAKE_DRIFT: f64 = 1e-4;
    /// The busy drive's tail is a mean over this many intervals.
    pub const TAIL_MEMORY: f64 = 10.0;

    // warm_up.rs
    /// A level is the median of this many intervals in a row.
    pub const RUN: usize = 3;
    /// Or of this many, unless they are the last.
    pub const LASTING_RUN: usize = 15;
    /// The start was troubled if its mean latency was this many times the best level.
    pub const SLOW_START: f64 = 2.0;
    /// Intervals within this many times the best level stand for the normal.
    pub const NEAR_BEST: f64 = 1.4;
    /// On a noisy host the best level is luck, so both widen by this many usual steps between intervals.
    pub const NOISE_STEPS: f64 = 4.0;
    /// The mean of fewer requests is too much a matter of chance.
    pub const LEAST_FOR_MEAN: u64 = 10;
}

pub mod finding {
    /// A cause with less than this share is not worth naming as a runner-up.
    pub const LEAST_SHARE: f64 = 0.1;
    /// The share that the runner-up keeps when the choice between two causes is only possible.
    pub const DOUBT: f64 = 0.4;
    /// A cause is proven if more than this much of its share was measured, and likely from the second.
    pub const PROVEN_PART: f64 = 0.75;
    pub const LIKELY_PART: f64 = 0.5;
}

pub mod attribute {
    /// An SPDK reactor that has work for this share of the time makes commands wait.
    pub const SATURATED_REACTOR: f64 = 0.9;
    /// SPDK is short of buffers from this many waits for each command.
    pub const WAITS_PER_COMMAND: f64 = 0.1;
    use nvmelag_core::model::Nanos;

    // acknowledgements.rs
    /// With up to this share of the lost time the wire is ruled out, and from the second it is the cause.
    pub const WIRE_CLEARED: f64 = 0.25;
    /// mlx5's adaptive moderation holds an interrupt back for up to this long, which looks like time on the wire.
    pub const MODERATION: Nanos = Nanos(32_000);
    /// From this mean depth a path has a command in flight so often that a cut of its wire is likely to meet one.
    pub const MOSTLY_IN_FLIGHT: f64 = 0.3;
    /// A keep-alive is sent within half of its timeout, so a dead wire is reset within this many timeouts.
    pub const KEEP_ALIVE_TIMEOUTS: f64 = 2.0;
    pub const WIRE_BLAMED: f64 = 0.65;
    /// A sample speaks for the slow requests if it should hold this many of them, and surely with the second.
    pub const SOME_SAMPLES: f64 = 3.0;
    pub const ENOUGH_SAMPLES: f64 = 8.0;
    /// Above this mean size, requests spend much of their time on data, which a rate limit delays by itself.
    pub const LARGE_BYTES: f64 = 32.0 * 1024.0;
    /// A wire that delays TCP by this much shows in its counters.
    pub const SURELY_COUNTED: Nanos = Nanos::millis(600);

    // added_wait.rs
    /// Throttling reacts to a slow device. It is a cause of its own if it cost this many times as much.
    pub const FAR_MORE: f64 = 10.0;

    // affected_users.rs
    /// A user is affected if its mean latency rose this many times.
    pub const SLOWER: f64 = 1.5;
    /// An incident names no more than this many.
    pub const MOST_NAMED: usize = 5;

    // against_baseline.rs
    /// A request belongs to the slow tail from this many times the normal p99.
    pub const TAIL: f64 = 2.5;
    /// Without a normal, the slow requests are those within this share of the longest.
    pub const NEAR_LONGEST: f64 = 0.125;
    /// A request in flight was never seen to end if it was this many times older than any that did.
    pub const UNFINISHED: f64 = 1.5;
    /// A device stage that has grown this many times, with less done, explains a queue that backs up.
    pub const SLOWED: f64 = 2.0;
    pub const LESS_DONE: f64 = 0.8;
    /// Stages that hold all but this share of the lost time are taken as they are.
    pub const UNSTAGED: f64 = 0.1;
    /// A sample speaks for the rest if its requests lost at least this share of what the average one did.
    pub const REPRESENTATIVE: f64 = 0.25;
    /// A request in flight speaks for the slow ones if it was seen at this share of the longest.
    pub const SEEN_WAITING: f64 = 0.25;
    /// A request that took longer than this stood still.
    pub const STOOD_STILL: Nanos = Nanos::millis(500);
    /// It is a stall if such requests lost this share of the time.
    pub const STALLED_SHARE: f64 = 1.0 / 3.0;

    // both_ends.rs
    /// A path that went down while its target had held a command for this long was reset by a timeout.
    pub const HUNG: Nanos = Nanos::secs(3);

    // case.rs
    /// With the target on this host, up to this share at either end is within the error of comparing means.
    pub const TARGET_NOISE: f64 = 0.25;

    // contrary.rs
    /// A hypothesis with evidence against it keeps this share, which leaves it behind a cause that is in doubt.
    pub const CONTRADICTED: f64 = 0.25;
    /// A quick device counts against a cause if that would have slowed this many of its requests a second.
    pub const SLOW_EACH_SECOND: f64 = 3.0;

    // episode.rs
    /// A stage with less than this share of the lost time is not worth a line.
    pub const NOTABLE_STAGE: f64 = 0.1;
    /// A failed request weighs as much as this many seconds of delay, when incidents are ranked.
    pub const SECONDS_PER_ERROR: f64 = 1.0;
    /// A delay is a tail if it fell on less than this share of the requests.
    pub const TAIL_SHARE: f64 = 0.5;

    // fabric.rs
    /// A signal that is there in this share of an episode's intervals is there throughout.
    pub const THROUGHOUT: f64 = 0.6;
    /// A lane that was in a storm for this share of the time while the path was fine is not what stopped it.
    pub const HARMLESSLY_HELD: f64 = 0.7;
    /// A storm has held a device if the device stage has this share of the lost time.
    pub const HELD_IN_DEVICE: f64 = 0.5;
    /// A pause also delays the requests behind those that it held, while its backlog drains.
    pub const REQUESTS_HIT_PER_PAUSED: f64 = 6.0;
    /// No request waits for much longer than all the pause of a second.
    pub const DELAY_PER_PAUSED: f64 = 4.0;
    /// Pause frames that come this many times as fast as usual, and at least this fast, may be the cause.
    pub const FRAMES_RISE: f64 = 10.0;
    pub const LEAST_FRAMES_PER_SECOND: f64 = 100.0;
    /// Loss must be this many events, and this many times its usual rate.
    pub const LEAST_LOSS: f64 = 3.0;
    pub const LOSS_RISE: f64 = 3.0;
    /// A lost packet delays its own request and, on a busy queue, some of those behind it.
    pub const REQUESTS_PER_LOSS: (f64, f64) = (2.0, 12.0);
    /// This much more of the time paused, or this many more marks a second, may be congestion.
    pub const SOME_PAUSE: f64 = 0.01;
    pub const SOME_MARKS: f64 = 10.0;
    /// A path does not use a priority that has fewer packets than this for each of its requests.
    pub const UNUSED_PRIORITY: f64 = 0.01;

    // faults.rs
    /// An error or a retry also delays about this many requests.
    pub const REQUESTS_PER_ERROR: f64 = 2.0;

    // host.rs
    /// `nvme_core.io_timeout`, unless someone has changed it.
    pub const DEFAULT_TIMEOUT: Nanos = Nanos::secs(30);
    /// The kernel rounds its timer up to a whole second, and a bucket is up to 3% off.
    pub const TIMER_SLACK: Nanos = Nanos::millis(1100);
    pub const BUCKET_ERROR: f64 = 0.04;
    /// A wire counts as dead if TCP left data unacknowledged for this share of the wait for a timeout. The
    /// first part of each wait is not counted, and a hung disk behind a working wire adds nothing.
    pub const DEAD_WIRE_SHARE: f64 = 0.25;
    /// The same where acknowledgements are unknown. TCP backs off, so a dead wire makes only a few.
    pub const DEAD_WIRE_RETRANSMITS: u64 = 3;
    /// A drive that writes this many times what it is sent spends most of its writes on garbage collection.
    pub const NOTABLE_AMPLIFICATION: f64 = 3.0;
    /// With less, the drive's routine writes and the 512 kB steps of its count would decide that ratio.
    pub const LEAST_BYTES_WRITTEN: u64 = 100_000_000;
    /// Nobody sets a shorter timeout than this.
    pub const LEAST_TIMEOUT: Nanos = Nanos::millis(1950);
    /// A guessed timeout leaves the drive itself as the runner-up.
    pub const GUESS: f64 = 0.6;
    /// This much more of all CPU time going to the hypervisor delays every interrupt.
    pub const STOLEN: f64 = 0.2;

    // worker.rs
    /// A worker's mean wait for a CPU has risen if it is this many times the usual one.
    pub const WORKER_WAIT_RISE: f64 = 2.0;
    /// A wait that accounts for less of the lost time is not told: on a busy host there is always some.
    pub const LEAST_WORKER_SHARE: f64 = 0.25;

    // hypothesis.rs
    /// A rule that accounts for this share takes all: the rest is within the error of its arithmetic.
    pub const ENOUGH: f64 = 0.6;

    // limits.rs
    /// A rate is at its limit from this share of it, or from the second if bios were seen to be held.
    pub const AT_LIMIT: f64 = 0.9;
    pub const AT_LIMIT_IF_HELD: f64 = 0.7;
    /// The kernel rounds a small limit up, and counts a bio that is split once. Beyond this, it does not bind.
    pub const BEYOND_LIMIT: f64 = 2.0;
    /// Where the limit could not be read, this share of the tenant's requests must have been held.
    pub const MOSTLY_HELD: f64 = 0.5;
    /// It is told after this many intervals and requests, or after [`LONG_ENOUGH`] intervals in any case.
    pub const LEAST_INTERVALS: u32 = 3;
    pub const LEAST_REQUESTS: u64 = 20;
    pub const LONG_ENOUGH: u32 = 6;
    /// It is over after this long below the limit.
    pub const OVER_AFTER: Nanos = Nanos::millis(2900);
    /// No more limits than this are followed at once.
    pub const MOST_FOLLOWED: usize = 256;

    // neighbours.rs
    /// The culprit is who brought this share of the added work.
    pub const MOST_OF_IT: f64 = 0.7;
    /// A flood of like requests holds this share of those in flight.
    pub const FLOODS: f64 = 0.5;
    /// Requests are heavier than others from this many times their size, and from this size.
    pub const LARGER: f64 = 4.0;
    pub const LARGE_NEIGHBOUR_BYTES: f64 = 32.0 * 1024.0;

    // peers.rs
    /// Like devices differ by up to a quarter. This is the logarithm of 1.38, between that and 1.5.
    pub const LEAST_DIFFERENCE: f64 = 0.32;
    /// A normal is compared once it rests on this many requests.
    pub const LEAST_PEER_REQUESTS: u64 = 100;
    /// A device stays slower, which is a warning, once that is known from this many intervals.
    pub const STAYS_SLOWER: u64 = 30;
    /// A difference must exceed the least by this many of its own standard errors.
    pub const STANDARD_ERRORS: f64 = 2.0;
    /// A device is compared with no more than this many others, which keeps a large host's time linear.
    pub const MAX_PEERS: usize = 16;
    /// One controller may offer namespaces on unlike media. Only this many that agree set a standard.
    pub const LEAST_NAMESPACES: usize = 3;

    // queues.rs
    /// Queues are compared after this long.
    pub const LEAST_LENGTH: Nanos = Nanos::secs(2);
    /// The doubt about the typical latency of one request, as a logarithm. It shrinks with their number.
    pub const DOUBT_OF_ONE: f64 = 2.0;
    /// A queue must be this much slower (a logarithm) than any choice of series and intervals could make it.
    pub const BEYOND_UNLIKE: f64 = 0.12;
    /// A slow queue delays even this share of its requests, the quickest.
    pub const QUICKEST_SHARE: f64 = 0.05;
    /// A queue that is full for this long is worth telling.
    pub const LEAST_FULL: Nanos = Nanos::millis(2900);
    /// Queues are not compared if episodes took more than this share of the time.
    pub const MOST_TROUBLED: f64 = 0.25;

    // remainder.rs
    /// A sample of the stages proves where the time went if it has this share of the requests.
    pub const MOSTLY_STAGED: f64 = 0.5;
    /// A delay is a steady one if even the quickest requests had this share of it.
    pub const COMMON_TO_ALL: f64 = 0.5;

    // service_time.rs
    /// The disks are to blame from this share of the lost time. A command may need two requests in turn.
    pub const ON_DISK: f64 = 0.35;
    /// Commands that fetch nothing clear the wire if each lost this share of what the writes did.
    pub const ALSO_SLOW: f64 = 0.25;
    /// A smaller rise of the target's mean may be noise, and so is not scaled up to all its commands.
    pub const TARGET_RISE: f64 = 1.3;

    // symptom.rs
    /// A percentile is shown only if this many requests lie beyond it.
    pub const LEAST_BEYOND: f64 = 2.0;
    /// A higher percentile tells a rise only if it rose this many times as much as a lower one.
    pub const CLEARLY_MORE: f64 = 2.0;
    /// A percentile has risen at this many times its normal.
    pub const LEAST_RISE: f64 = 1.25;
    /// From this many slow requests on, they are a slow time and not a few that stalled.
    pub const LEAST_ALIKE: u64 = 5;
    /// A series is too slight to head an incident below this share of both the worst latency and the lost time.
    pub const SLIGHT: f64 = 0.1;
    /// A rise of softirq time by less than this share of all CPU time is not worth a line.
    pub const NOTABLE_SOFTIRQ: f64 = 0.05;
    /// Stages and totals are read a moment apart, so their counts may differ by this much without any sampling.
    pub const NEARLY_ALL: f64 = 0.99;

    // waits.rs
    /// A wait matters from this share of the total. Write-back has one thread wait behind many requests.
    pub const LEAST_SHARE: f64 = 0.5;
    /// And somebody must be waiting for this share of the time.
    pub const LEAST_WAITING: f64 = 0.25;
    /// It is told once it has been so in this many intervals, and is over after this long without.
    pub const LEAST_WAIT_INTERVALS: u32 = 3;
    pub const WAIT_OVER_AFTER: Nanos = Nanos::millis(2900);

    // saturation.rs
    /// A slowdown that the healthy drives of the real set did not show.
    pub struct BeyondHealthy {
        pub factor: f64,
        pub seconds: f64,
        /// The intervals that the normal must rest on: a job's first seconds are often its quickest.
        pub baseline: u64,
    }
    pub const BEYOND_HEALTHY: [BeyondHealthy; 2] = [
        BeyondHealthy { factor: 5.0, seconds: 2.5, baseline: 8 },
        BeyondHealthy { factor: 2.2, seconds: 9.5, baseline: 30 },
    ];
    pub const BEYOND_HEALTHY_WHILE_WRITTEN: [BeyondHealthy; 2] = [
        BeyondHealthy { factor: 25.0, seconds: 5.5, baseline: 8 },
        BeyondHealthy { factor: 6.0, seconds: 14.5, baseline: 30 },
    ];
    /// A drive is written to if writes hold this share of its time.
    pub const FEW_WRITES: f64 = 0.05;

    // workload.rs
    /// Other I/O has arrived when it does this many times its usual work.
    pub const SURGE: f64 = 3.0;
    /// It is heavy enough to matter at this share of the work that the affected one usually does, or at this
    /// many bytes of work a second. Less than that may hardly be noticed by any device.
    pub const HEAVY_SHARE: f64 = 0.5;
    pub const HEAVY_WORK: f64 = 50e6;
    /// It must be there in this share of the episode's intervals.
    pub const LOAD_THROUGHOUT: f64 = 0.6;
    /// Writes that have grown slowly must be there in this share of them.
    pub const MORE_WRITES_THROUGHOUT: f64 = 0.8;
    /// A series does clearly more than usual from this many times as much.
    pub const MORE_DONE: f64 = 1.5;
    /// A device that gets as much done as before has not slowed.
    pub const AS_MUCH: f64 = 0.9;
}

pub mod volumes {
    use nvmelag_core::model::Nanos;

    // mod.rs
    /// As for a disk, a stall is over after this long a calm.
    pub const STALL_OVER_AFTER: Nanos = Nanos::secs(3);
    /// A volume that no interval has had for this long is forgotten, with its normal.
    pub const FORGOTTEN_AFTER: Nanos = Nanos::secs(24 * 3600);

    // slowdown.rs
    /// An interval is slow from this many times the normal mean. The means of healthy writes move twofold.
    pub const SLOWER: f64 = 3.0;
    /// The kernel times a volume's requests in ticks of up to 10 ms, so less lost time than this is rounding.
    pub const LEAST_LOST: Nanos = Nanos::millis(40);
    /// For the same reason, no normal is taken to be less than this.
    pub const LEAST_NORMAL: Nanos = Nanos::micros(100);
    /// No healthy layer adds this much without a queue, so it needs no normal to be slow.
    pub const NEVER_NORMAL: Nanos = Nanos::millis(20);
    /// The layers below may have taken this share of a slow mean. A write to RAID 5 or to a snapshot takes
    /// two or three of their requests in turn.
    pub const BELOW_SHARE: f64 = 0.25;
    /// So many intervals make a normal, a slowdown and a recovery.
    pub const LEAST_INTERVALS: u32 = 3;
    /// Each burst of write-back saturates dm-crypt for a few seconds.
    pub const LEAST_SATURATED: u32 = 15;
    /// A normal is the average of about this many intervals.
    pub const LEARNED_OVER: u32 = 600;
    /// A slowdown is a warning from so many times the normal, with so much time of its own, for so long.
    pub const WARNINGS: [(f64, Nanos, Nanos); 2] =
        [(8.0, Nanos::ZERO, Nanos::secs(100)), (100.0, Nanos::millis(100), Nanos::secs(20))];
    /// A volume is saturated if it has this many requests in flight, and does `MORE_WORK` times its usual work,
    /// or `AS_MUCH` of it and at least `BUSY_WORK` requests a second.
    pub const BUSY_DEPTH: f64 = 4.0;
    pub const MORE_WORK: f64 = 2.0;
    pub const AS_MUCH: f64 = 0.7;
    pub const BUSY_WORK: f64 = 200.0;
    /// So many bytes are as much work as one more request.
    pub const BYTES_PER_REQUEST: f64 = 16_384.0;
    /// The requests that a stall has held end within this, and are no slowdown.
    pub const AFTER_HOLD: Nanos = Nanos::millis(2500);
    /// A slow volume has fallen idle after this long without such requests.
    pub const IDLE_AFTER: Nanos = Nanos::secs(10);
    pub const NEW_NORMAL_AFTER: Nanos = Nanos::secs(24 * 3600);

    // explain.rs
    /// An array's work explains a finding if it covers this share of it.
    pub const DURING_WORK: f64 = 0.5;
    /// A drive that slows within this of the work's start is slow because of it. md speeds up over some seconds.
    pub const BEGINS_WITH_WORK: Nanos = Nanos::secs(10);
    pub const MOST_WORK_KEPT: usize = 256;
}

pub mod localize {
    /// What one path adds to a component's score, or takes from it. A host may miss a mild fault, so a path
    /// with no incident counts for half of an affected one. One that was measured to be quick counts for two.
    pub const AFFECTED_WEIGHT: usize = 2;
    pub const QUIET_WEIGHT: usize = 1;
    pub const HEALTHY_WEIGHT: usize = 4;
    /// A component with this share of the best score cannot be told from the best.
    pub const AS_GOOD: f64 = 0.9;
    /// Unless this share of a component's busy paths was affected, it is only possible.
    pub const MOST_PATHS: f64 = 0.6;
}

pub mod incident {
    use nvmelag_core::model::Nanos;

    // across_hosts.rs
    /// A path may stay slow for this long after a storm, while its timers back off.
    pub const AFTERMATH: Nanos = Nanos::secs(5);
    /// Two things are in step if they are this close, beyond what the clocks allow for.
    pub const IN_STEP: Nanos = Nanos::SECOND;
    /// Initiators notice a slow target no longer than this before the target does.
    pub const SAME_ONSET: Nanos = Nanos::secs(60);

    // link.rs
    /// Paths that lose one link go down within this time of one another: each has its own timeouts.
    pub const FAILOVER_SPREAD: Nanos = Nanos::secs(15);

    // one_host.rs
    /// The devices of one host notice one fault up to this far apart.
    pub const SLACK: Nanos = Nanos::secs(2);
    /// Lanes whose storms begin within this time of one another are in one storm.
    pub const STORM_SPREAD: Nanos = Nanos::secs(10);
    /// A newcomer to a group is compared with no more than this many of its first members, and of its last.
    pub const MEMBERS_ASKED: usize = 32;
    /// How many kinds of healthy peer an incident lists.
    pub const PEERS_SHOWN: usize = 2;
    /// Drives of this many controllers do not slow together by chance.
    pub const LEAST_DRIVES: usize = 3;

    // recur.rs
    /// What comes back within this time never really left.
    pub const SOON: Nanos = Nanos::secs(30);
    /// A creep has pauses of up to this length.
    pub const PAUSE_IN_CREEP: Nanos = Nanos::secs(10);
    /// A spell has pauses of up to this share of its length, and up to this long.
    pub const PAUSE_IN_SPELL: f64 = 0.5;
    pub const LONGEST_PAUSE_IN_SPELL: Nanos = Nanos::secs(60);
    /// A spell whose stages were not sampled goes with one that is within this many spells and this much time.
    pub const NEIGHBOURS: isize = 16;
    pub const NEAR_IN_TIME: Nanos = Nanos::secs(120);
    /// From this many times it is a pattern, however far apart they are within the hour.
    pub const LEAST_OCCURRENCES: usize = 3;
    /// An occurrence is new if it is this many times slower than a pattern's, or the second if both are brief.
    pub const WORSE: f64 = 1.35;
    pub const FAR_WORSE: f64 = 10.0;
    /// It is also new if it lasts this long, and this many times as long as the pattern's.
    pub const LASTING: Nanos = Nanos::secs(20);
    pub const LONGER: f64 = 4.0;

    // switches.rs
    /// A port is the only suspect of a storm if it received this many times the pause of any other.
    pub const STANDS_OUT: f64 = 10.0;
}

/// Judging an operator's objectives.
pub mod objective {
    use nvmelag_core::model::Nanos;

    /// Fewer requests than this say nothing of any percentile.
    pub const LEAST_REQUESTS: u64 = 20;
    /// The slow requests must outnumber those allowed by this many standard deviations of their count, and by
    /// [`EXTRA_SLOW`] more. A stretch begins with a slow one, so without these a low rate would miss by chance.
    pub const SIGMAS: f64 = 2.0;
    pub const EXTRA_SLOW: f64 = 2.0;
    /// Intervals are a second long only roughly.
    pub const LENGTH_TOLERANCE: Nanos = Nanos::millis(100);
    /// `auto` attaches the stage probes this long before a miss, so that the page can name a cause.
    pub const LEAD: Nanos = Nanos::secs(3);
    /// However long `for` is, this much calm ends a miss, well before the wait for a recovery runs out.
    pub const LONGEST_CALM: Nanos = Nanos::secs(300);
    /// With no request for this long, the state is unknown.
    pub const UNKNOWN_AFTER_IDLE: Nanos = Nanos::secs(30);
}

pub mod host {
    use nvmelag_core::model::Nanos;

    // analysis.rs
    /// The first minute is held back, in case the run began in trouble and that ends within it.
    pub const WARM_UP_INTERVALS: usize = 60;
    /// A host with thousands of disks holds back fewer intervals, and one with many queues too.
    pub const WARM_UP_HISTOGRAMS: usize = 20_000;
    /// The most incidents that are shown.
    pub const MAX_INCIDENTS: usize = 100;

    // diagnosis.rs
    /// Beyond this many ended episodes, those that lost the least time are forgotten.
    pub const MAX_EPISODES: usize = 5000;
    /// A slowdown is too small to tell of if it is less than fourfold, brief, and adds little to each request.
    pub const SMALL_RISE: f64 = 4.0;
    pub const SMALL_LENGTH: Nanos = Nanos::millis(9500);
    pub const SMALL_DELAY: Nanos = Nanos::micros(250);
    /// A standing wait belongs to an episode that covers this share of it.
    pub const WITHIN_EPISODE: f64 = 0.5;

    // monitor.rs
    /// `status` lists an incident for this long after its end.
    pub const REMEMBERED: Nanos = Nanos::secs(3600);
    /// Throttling that has gone on for this long is how the host is set up. It would keep `status --strict`
    /// failing for ever, so from then on only reports tell of it.
    pub const ROUTINE_AFTER: Nanos = Nanos::secs(900);

    // spikes.rs
    /// The first seconds of an occurrence may show another cause than its pattern has. So a disk's further `info`
    /// spikes are announced only at this age, or at their end.
    pub const CAUSE_SETTLES: Nanos = Nanos::secs(10);
    /// A warning that has come back stays open for this many times the gap before it, within [`HELD_OPEN`].
    pub const GAPS_HELD_OPEN: f64 = 3.0;
    pub const HELD_OPEN: (Nanos, Nanos) = (Nanos::secs(60), Nanos::secs(900));
}

pub mod recordings {
    use nvmelag_core::model::Nanos;

    // clocks.rs
    /// Rates are compared in cells of this many seconds, summed over this many, since the two ends begin their
    /// intervals at different moments.
    pub const CELL: f64 = 0.5;
    pub const SMOOTHED: usize = 6;
    /// How far apart the clocks are looked for, in cells, and how many of the last seconds are compared. A
    /// minute comes first. Ten minutes cost more for each second, so fewer are compared.
    pub const SEARCHES: [(isize, f64); 2] = [(120, 86_400.0), (1200, 1200.0)];
    /// The error of a clock that nothing keeps in step, and the most that is allowed for.
    pub const UNKEPT_ERROR: Nanos = Nanos::millis(2500);
    pub const WORST_ERROR: Nanos = Nanos::secs(5);
    /// A clock that could not be lined up may be this far off, whatever its kernel says.
    pub const UNCHECKED_ERROR: Nanos = Nanos::secs(300);
    /// A shift must leave this many cells in common, and half of the shorter recording.
    pub const LEAST_CELLS: usize = 14;
    /// They must also share this much of the shorter one, since short stretches agree by chance.
    pub const LEAST_SHARED: f64 = 0.5;
    /// The correlation at which two series are of the same commands.
    pub const AGREEMENT: f64 = 0.9;
    /// A shift must at least halve what disagrees without it.
    pub const IMPROVEMENT: f64 = 0.5;
    /// A periodic load agrees at many shifts. Those that disagree up to this much more than the best tie.
    pub const TIE: (f64, f64) = (1.5, 0.002);
    /// A series that varies by less than this share has nothing to line up.
    pub const FLAT: f64 = 0.005;
    /// Intervals last a second, so a smaller difference cannot be told from none.
    pub const RESOLUTION: f64 = 1.0;
    /// Without join keys, so many of a target's controllers are tried.
    pub const CONTROLLERS_TRIED: usize = 3;

    // clock_reading.rs
    /// A snapshot ends up to this many seconds before it is taken: an interval, and as much for a busy daemon.
    pub const SNAPSHOT_AGE: f64 = 2.0;

    // far_end.rs
    /// A target's counter must be this many times its usual rate.
    pub const RISE: f64 = 3.0;
    pub const LEAST_RETRANSMITS: f64 = 3.0;
    /// A lost packet costs each request in flight at most about this many seconds, back-off included.
    pub const SECONDS_PER_LOSS: f64 = 0.6;
    /// Pause counts from this share of the time on. It delays each request in flight by at most this many
    /// times its own length, while the backlog drains.
    pub const LEAST_PAUSE: f64 = 0.02;
    pub const DELAY_PER_PAUSED: f64 = 6.0;
    /// A target's disk was slow in a path's trouble if the two share this much of the longer one.
    pub const SAME_TROUBLE: f64 = 0.5;
    /// A delay fell on every request if that of the quickest ones explains this share of the lost time.
    pub const COMMON_TO_ALL: f64 = 0.5;
    /// What is usual for a counter comes from so many seconds around the trouble.
    pub const USUAL_SECONDS: f64 = 60.0;

    // machines.rs
    /// Two copies of a recording differ in at most this many intervals, at the ends of what they share.
    pub const RAGGED_ENDS: usize = 2;

    // observe.rs
    /// So many of each host's findings are compared with their targets, those that lost the most time.
    pub const FINDINGS_COMPARED: usize = 256;

    // overview.rs
    /// A target whose recording lacks more than this many seconds of its initiator's is worth a warning.
    pub const NOTABLE_SECONDS: f64 = 10.0;

    // pairing.rs
    /// Counts are compared from this many seconds before the time in question to as many after it.
    pub const CONTEXT: f64 = 10.0;
    /// They are compared in cells of at least this many seconds, and in at most this many cells.
    pub const COUNT_CELL: f64 = 2.0;
    pub const CELLS: usize = 300;
    /// So many commands may be in flight, or fall on the other side of an end.
    pub const STRAY_COMMANDS: f64 = 10.0;
    /// With matching keys, the ends' counts may be this many times apart. The clocks may not be in step.
    pub const KEYED_RATIO: f64 = 2.0;
    /// Without them, a controller is the path's if its count is within this ratio.
    pub const UNKEYED_RATIO: f64 = 1.15;
    /// A rate that falls by this share is more than noise.
    pub const CLEAR_FALL: f64 = 0.25;
    /// The target must then lack this share of the missing commands. Other initiators may take up the rest.
    pub const FALL_AT_TARGET: f64 = 0.5;
    /// Candidates whose counts fit within this share of the best cannot be told from it.
    pub const COUNT_TIE: f64 = 0.03;

    // recorded_host.rs
    /// So many of each host's findings are kept, those that lost the most time.
    pub const FINDINGS_KEPT: usize = 1000;

    // split.rs
    /// Up to this share at either end is within the error of the comparison.
    pub const NOISE: f64 = 0.25;
    /// What is normal comes from so many calm samples on each side of the trouble, and needs so many in all.
    pub const CALM_SAMPLES: usize = 30;
    pub const LEAST_CALM: usize = 2;
    /// A mean that rose by less than this share hides a tail, which the slowest commands then show.
    pub const VISIBLE_IN_MEAN: f64 = 0.25;
    /// Commands other than writes speak for all if they lost this share of the time.
    pub const TELLING_SHARE: f64 = 0.2;
    /// A write of up to this many bytes travels with its command on every transport.
    pub const INLINE_BYTES: f64 = 4096.0;
    /// An unanswered command is looked for every so many seconds, so one that is `STUCK` seconds old may have
    /// grown that much older.
    pub const BETWEEN_LOOKS: f64 = 1.0;
    pub const STUCK: f64 = 0.5;
    /// A target held a stall's command if it had one unanswered for this share of the stall.
    pub const HELD_SHARE: f64 = 0.5;
    /// A target is saturated if its service time rose this many times, and by this share of the initiator's
    /// rise, while it had a command for this share of the time.
    pub const SATURATED_RISE: f64 = 3.0;
    pub const SATURATED_STEEPNESS: f64 = 0.5;
    pub const SATURATED_BUSY: f64 = 0.8;
    /// A target's recording must have this share of the trouble in order to prove anything about it.
    pub const COVERED: f64 = 0.5;

    // traffic.rs
    /// The samples of all hosts together, of about 100 bytes each. 32 hosts of 64 paths fit for ten minutes.
    pub const SAMPLES: usize = 1_500_000;
    /// Intervals that are further apart than this many seconds have a gap between them.
    pub const GAP: f64 = 0.5;
    /// With more of the time than this in no stage, the stages are a sample, and the totals stand in for them.
    pub const MOST_UNSTAGED: f64 = 0.05;

    // track.rs
    /// The ends of intervals are uncertain by this many seconds.
    pub const JITTER: f64 = 0.05;
}

pub mod prometheus {
    use nvmelag_core::model::Nanos;

    // outliers.rs
    /// In public data on slow drives, the bad ones were only about twice as slow as their neighbours.
    pub const SLOWER: f64 = 1.5;
    /// Less than this says more about CPUs and cables than about storage.
    pub const LEAST_EXCESS: Nanos = Nanos::micros(20);
    /// "Always" takes this many steps, and allows this share of them to be exceptions.
    pub const FEWEST_STEPS: usize = 3;
    pub const EXCEPTIONS: f64 = 0.1;
    pub const FEWEST_PEERS: usize = 3;
    /// The peers are the nearest in load, up to this many on each side.
    pub const NEAREST_PEERS: usize = 25;
    /// Loads are alike within these factors, and with about the same share of writes.
    pub const LIKE_THROUGHPUT: f64 = 2.0;
    pub const LIKE_SIZE: f64 = 1.5;
    pub const LIKE_WRITE_SHARE: f64 = 0.2;
    /// A value is odd if the commonest is on at least this many times as many ports.
    pub const OUTNUMBERED: usize = 2;

    // queries.rs
    /// A rate needs two scrapes, which Prometheus allows to be about two minutes apart.
    pub const SHORTEST_RATE: Nanos = Nanos::secs(300);
    /// A storm may keep its own host from being scraped. It is still seen if that host is back within this.
    pub const LONGEST_SILENCE: Nanos = Nanos::secs(600);
    pub const SHORTEST_STEP: Nanos = Nanos::secs(5);
    /// How many steps a window has for what is rare, for switches, and for what every disk has.
    pub const FINE_STEPS: u64 = 60;
    pub const SWITCH_STEPS: u64 = 30;
    pub const COARSE_STEPS: u64 = 12;
    /// The same for the chart of one disk. Around a short incident, that is a step for each scrape.
    pub const CHART_STEPS: u64 = 240;
    /// How many times in a window the hosts' clocks are looked at.
    pub const CLOCK_STEPS: u64 = 120;
    /// Storms are told apart in steps of this length, in at most so many of a long window's steps.
    pub const DETAIL_STEP: Nanos = Nanos::secs(60);
    pub const MOST_DETAILED: usize = 12;
    /// A disk that does less than this many requests a second is idle.
    pub const LEAST_RATE: f64 = 1.0;

    // series.rs
    /// Past this, a step is longer than most incidents are apart, and the queries are too heavy.
    pub const LONGEST_WINDOW_DAYS: u64 = 7;

    // snapshot.rs
    /// A host with less than this share of the scrapes that is usual in its job has gaps.
    pub const MOST_SCRAPES: f64 = 0.9;
    /// Hosts' clocks are off by up to this once they are corrected, with the time that each takes to be sure.
    pub const CLOCK_ERROR: Nanos = Nanos::millis(4500);

    // storms.rs
    /// A storm shows in Prometheus up to a scrape after it began.
    pub const SCRAPE_DELAY: Nanos = Nanos::secs(120);

    // verdicts.rs
    /// A daemon exports an incident for ten minutes after its end. One that went sooner was judged anew.
    pub const WITHDRAWN_WITHIN: Nanos = Nanos::secs(300);
    /// A host's clock is corrected from this difference on. A scrape itself takes some time.
    pub const LEAST_CLOCK_ERROR: Nanos = Nanos::secs(5);
}

/// Waits for a file system itself.
pub mod file_system {
    use nvmelag_core::model::Nanos;

    /// A freeze that has held a thread for this long is a stall. That is its fourth reading: a snapshot's freeze
    /// usually ends before its second.
    pub const FROZEN_STALL: Nanos = Nanos::millis(2500);
    /// A slow call counts as a wait for the layer that took this share of it.
    pub const LEAST_SHARE_OF_CALL: f64 = 0.5;
    /// An interval's slow calls must have waited this long between them. Ordinary commits take a few milliseconds.
    pub const LEAST_PER_INTERVAL: Nanos = Nanos::millis(100);
    /// The waits are over after this long without one. ext4 commits every 5 s.
    pub const QUIET: Nanos = Nanos::secs(6);
}
