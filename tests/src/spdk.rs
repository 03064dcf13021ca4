//! A client for a real SPDK, and a mock that speaks the shapes of its releases 20.07 and 26.05.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use base64::Engine;
use serde_json::{Value, json};

use crate::{Scratch, sh};

pub const NQN: &str = "nqn.2026-01.org.example:spdk";
/// Ticks are microseconds.
const TICK_RATE: u64 = 1_000_000;

/// The shell command that makes one call to the SPDK at `socket`, and prints its answer.
pub fn call(socket: &str, method: &str, params: &Value) -> String {
    let mut request = json!({"jsonrpc": "2.0", "id": 1, "method": method});
    if !params.is_null() {
        request["params"] = params.clone();
    }
    format!("echo '{request}' | socat -t 120 - UNIX-CONNECT:{socket}")
}

/// The result of a call to an SPDK on this host.
#[track_caller]
pub fn ask(socket: &str, method: &str, params: &Value) -> Value {
    let answer: Value = serde_json::from_str(&sh(call(socket, method, params))).unwrap();
    assert!(answer["error"].is_null(), "{method}: {answer}");
    answer["result"].clone()
}

/// What the mock says, which a test may change.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub struct State {
    pub is_recent: bool,
    /// Its one bdev does so many reads for each call of `bdev_get_iostat`, of so many microseconds.
    pub pace: (u64, u64),
    pub reads: u64,
    read_ticks: u64,
    pub is_saturated: bool,
    pub lacks_buffers: bool,
    busy: u64,
    idle: u64,
    retries: u64,
    /// The reads in its histogram, if that is on. It puts all of them at 1,028 ticks.
    pub histogram: Option<u64>,
    pub hangs: bool,
    /// In the place of each answer.
    pub garbage: Option<String>,
    pub methods: Vec<String>,
}

impl State {
    fn iostat(&mut self, ticks: u64) -> Value {
        let (reads, micros) = self.pace;
        (self.reads, self.read_ticks) = (self.reads + reads, self.read_ticks + reads * micros);
        self.histogram = self.histogram.map(|count| count + reads);
        let mut bdev = json!({
            "name": "Nvme0n1", "num_read_ops": self.reads, "bytes_read": self.reads * 4096, "read_latency_ticks": self.read_ticks,
            "num_write_ops": 0, "bytes_written": 0, "write_latency_ticks": 0,
            "num_unmap_ops": 0, "bytes_unmapped": 0, "unmap_latency_ticks": 0,
        });
        if self.is_recent {
            bdev["io_error"] = json!({});
        }
        json!({"tick_rate": TICK_RATE, "ticks": ticks, "bdevs": [bdev]})
    }

    fn buckets(&self) -> Option<Value> {
        let first_range = if self.is_recent { 2 } else { 0 };
        let mut counts = vec![0; 16 * 128];
        counts[(4 - first_range) * 128] = self.histogram?;
        let bytes: Vec<u8> = counts.into_iter().flat_map(u64::to_ne_bytes).collect();
        let histogram = base64::prelude::BASE64_STANDARD.encode(bytes);
        Some(if self.is_recent {
            json!({"histogram": histogram, "granularity": 7, "min_range": first_range, "max_range": 17, "tsc_rate": TICK_RATE})
        } else {
            json!({"histogram": histogram, "bucket_shift": 7, "tsc_rate": TICK_RATE})
        })
    }

    /// A result, or the code of an error.
    fn answer(&mut self, method: &str, params: &Value, ticks: u64) -> Result<Value, i64> {
        let address =
            |host: &str| json!({"trtype": "TCP", "adrfam": "IPv4", "traddr": host, "trsvcid": "4420"});
        Ok(match (method, self.is_recent) {
            ("bdev_get_iostat", _) => self.iostat(ticks),
            ("bdev_get_histogram", _) => self.buckets().ok_or(-12)?,
            ("bdev_enable_histogram", _) => {
                self.histogram = (params["enable"] == true).then_some(0);
                json!(true)
            }
            ("framework_get_reactors", _) => {
                *(if self.is_saturated { &mut self.busy } else { &mut self.idle }) += TICK_RATE;
                json!({"tick_rate": TICK_RATE, "reactors": [{"lcore": 1, "busy": self.busy, "idle": self.idle}]})
            }
            ("nvmf_get_stats", false) => {
                json!({"poll_groups": [{"admin_qpairs": 1, "pending_bdev_io": 0, "transports": []}]})
            }
            ("nvmf_get_stats", true) => json!({"poll_groups": [{
                "admin_qpairs": 1, "current_admin_qpairs": 1, "pending_bdev_io": 0, "completed_nvme_io": self.reads,
                "transports": [{"trtype": "TCP"}],
            }]}),
            ("nvmf_get_subsystems", _) => json!([
                {"nqn": "nqn.2014-08.org.nvmexpress.discovery", "listen_addresses": []},
                {"nqn": NQN, "listen_addresses": [address("127.0.0.1")], "namespaces": [{"nsid": 1, "bdev_name": "Nvme0n1"}]},
            ]),
            ("iobuf_get_stats", true) => {
                self.retries += u64::from(self.lacks_buffers) * self.pace.0;
                json!([{"module": "nvmf_TCP", "small_pool": {"retry": self.retries}, "large_pool": {"retry": 0}}])
            }
            ("nvmf_subsystem_get_controllers", true) => {
                json!([{"cntlid": 1, "hostnqn": "nqn.2026-01.org.example:app"}])
            }
            ("nvmf_subsystem_get_qpairs", true) => {
                json!([{"cntlid": 1, "qid": 0, "listen_address": address("127.0.0.1"), "peer_address": address("127.0.0.2")}])
            }
            _ => return Err(-32601),
        })
    }
}

/// A mock of one SPDK with one subsystem.
pub struct Mock {
    pub socket: String,
    state: Arc<Mutex<State>>,
    _folder: Scratch,
}

fn converse(stream: &UnixStream, state: &Mutex<State>, began: Instant) {
    for request in serde_json::Deserializer::from_reader(stream).into_iter::<Value>().map_while(Result::ok) {
        while state.lock().unwrap().hangs {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let (mut state, method) = (state.lock().unwrap(), request["method"].as_str().unwrap());
        state.methods.push(method.into());
        let response = match state.answer(method, &request["params"], began.elapsed().as_micros() as u64) {
            Ok(result) => json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
            Err(code) => {
                json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": "no"}})
            }
        };
        let text = state.garbage.clone().unwrap_or(format!("{response}\n"));
        drop(state);
        let _ = { stream }.write_all(text.as_bytes());
    }
}

impl Mock {
    pub fn start(is_recent: bool) -> Self {
        let (folder, state) =
            (Scratch::default(), Arc::new(Mutex::new(State { is_recent, ..State::default() })));
        let socket = format!("{folder}/spdk.sock");
        let (listener, shared, began) = (UnixListener::bind(&socket).unwrap(), state.clone(), Instant::now());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || converse(&stream, &state, began));
            }
        });
        Self { socket, state, _folder: folder }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn calls_of(&self, method: &str) -> usize {
        self.state().methods.iter().filter(|each| *each == method).count()
    }

    /// Waits until it has been read so many more times.
    pub fn wait_for_readings(&self, count: usize) {
        let before = self.calls_of("bdev_get_iostat");
        crate::wait_until("readings", || self.calls_of("bdev_get_iostat") >= before + count);
    }
}
