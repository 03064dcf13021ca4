//! JSON-RPC over a Unix socket, with a deadline and a size limit on each call.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Process;

const DEADLINE: Duration = Duration::from_secs(5);
const MOST_MIB: u64 = 16;
/// SPDK looks at its socket each 4 ms, so calls are sent together. So many fit its buffer.
const AT_ONCE: usize = 32;
const NO_SUCH_METHOD: i64 = -32601;

/// A connection to one SPDK.
pub struct Client {
    stream: UnixStream,
    /// `None` if it is outside this PID namespace.
    pub process: Option<Process>,
    pub is_root: bool,
    /// The methods that this release lacks.
    lacking: BTreeSet<&'static str>,
}

#[derive(Deserialize)]
struct Response {
    id: usize,
    result: Option<Box<RawValue>>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: i64,
}

/// Ends all reading at one time, however slowly the bytes come.
struct Until<'a>(&'a UnixStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.0.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.0.read(buffer)
    }
}

/// rustix cannot give the process id 0, which stands for one in another namespace.
fn peer_of(stream: &UnixStream) -> io::Result<libc::ucred> {
    let (mut peer, mut length) =
        (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let socket = std::os::fd::AsRawFd::as_raw_fd(stream);
    // SAFETY: `peer` has room for `length` bytes.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut length)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

impl Client {
    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // This also bounds the wait for a listener whose queue is full.
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(DEADLINE))?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let stream = UnixStream::from(socket);
        let peer = peer_of(&stream)?;
        let process = (peer.pid > 0).then_some(Process(peer.pid as u32));
        Ok(Self { stream, process, is_root: peer.uid == 0, lacking: BTreeSet::new() })
    }

    fn exchange(&mut self, calls: &[(&'static str, Value)]) -> Result<Vec<Option<Box<RawValue>>>> {
        let wanted: Vec<_> =
            calls.iter().enumerate().filter(|(_, (method, _))| !self.lacking.contains(method)).collect();
        let requests = wanted.iter().map(|(id, (method, params))| {
            let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
            if !params.is_null() {
                request["params"] = params.clone();
            }
            request.to_string()
        });
        self.stream.write_all(requests.collect::<String>().as_bytes()).context("it takes no call")?;
        let mut input = Until(&self.stream, Instant::now() + DEADLINE).take(MOST_MIB << 20);
        let responses =
            serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, &mut input)).into_iter();
        let responses: Result<Vec<Response>, _> = responses.take(wanted.len()).collect();
        let responses = match responses {
            Ok(all) if all.len() == wanted.len() => Ok(all),
            _ if input.limit() == 0 => Err(anyhow!("its answer is larger than {MOST_MIB} MiB")),
            Err(error)
                if matches!(
                    error.io_error_kind(),
                    Some(io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
                ) =>
            {
                Err(anyhow!("it has not answered within {} s", DEADLINE.as_secs()))
            }
            Err(error) if !error.is_eof() && !error.is_io() => {
                Err(anyhow!("its answer is not JSON-RPC: {error}"))
            }
            _ => Err(anyhow!("it has closed the connection")),
        };
        let mut results: Vec<_> = calls.iter().map(|_| None).collect();
        for Response { id, result, error } in responses? {
            *results.get_mut(id).context("it has answered a call that was not made")? = result;
            if error.is_some_and(|error| error.code == NO_SUCH_METHOD) {
                self.lacking.insert(calls[id].0);
            }
        }
        Ok(results)
    }

    /// The result of each, or `None` where SPDK refuses it. After an error the connection is of no more use.
    pub fn call_all(&mut self, calls: &[(&'static str, Value)]) -> Result<Vec<Option<Box<RawValue>>>> {
        let mut results = Vec::new();
        for some in calls.chunks(AT_ONCE) {
            results.extend(self.exchange(some)?);
        }
        Ok(results)
    }

    pub fn call<T: DeserializeOwned>(&mut self, method: &'static str, params: Value) -> Result<Option<T>> {
        parse(method, self.exchange(&[(method, params)])?.remove(0).as_deref())
    }
}

pub fn parse<T: DeserializeOwned>(method: &str, result: Option<&RawValue>) -> Result<Option<T>> {
    let parsed = result.map(|json| serde_json::from_str(json.get())).transpose();
    parsed.with_context(|| format!("its answer to {method} is not understood"))
}
