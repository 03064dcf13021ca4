//! A web server on loopback that keeps what is posted to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

const RATE_LIMITED: u16 = 429;

pub struct Receiver {
    pub address: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
    refusals: Arc<AtomicUsize>,
}

fn read_request(stream: &TcpStream) -> (String, Value) {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
        .unwrap();
    let body = std::io::read_to_string(reader.take(length)).unwrap();
    let head = head.join("\n");
    let body =
        if head.lines().any(|line| line.to_lowercase().starts_with("content-type") && line.ends_with("json"))
        {
            serde_json::from_str(&body).unwrap()
        } else {
            body.into()
        };
    (head, body)
}

impl Receiver {
    /// Answers with each of `statuses` in turn, and then with 200.
    pub fn start(statuses: &'static [u16]) -> Self {
        Self::answering(statuses, "")
    }

    /// The same, with a body for each 200.
    pub fn answering(statuses: &'static [u16], body: &'static str) -> Self {
        let mut statuses = statuses.iter().copied();
        Self::serving(body, move || statuses.next().unwrap_or(200))
    }

    /// A mock that takes `count` requests in any `period`, as Slack and PagerDuty do. It answers 429 to the others, and
    /// keeps none of those.
    pub fn limited_to(count: usize, period: Duration) -> Self {
        let mut taken: Vec<Instant> = Vec::new();
        Self::serving("", move || {
            taken.retain(|time| time.elapsed() < period);
            let has_room = taken.len() < count;
            taken.extend(has_room.then(Instant::now));
            if has_room { 200 } else { RATE_LIMITED }
        })
    }

    fn serving(body: &'static str, mut status: impl FnMut() -> u16 + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let receiver = Self { address, requests: Arc::default(), refusals: Arc::default() };
        let (requests, refusals) = (receiver.requests.clone(), receiver.refusals.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (request, status) = (read_request(&stream), status());
                let wait = if status == RATE_LIMITED {
                    refusals.fetch_add(1, Ordering::Relaxed);
                    "Retry-After: 1\r\n"
                } else {
                    requests.lock().unwrap().push(request);
                    ""
                };
                let body = if status == 200 { body } else { "" };
                let length = body.len();
                // The client may hang up on a body that is too large.
                let _ = write!(
                    &stream,
                    "HTTP/1.1 {status} X\r\n{wait}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
                );
            }
        });
        receiver
    }

    /// How many requests came too soon.
    pub fn refusals(&self) -> usize {
        self.refusals.load(Ordering::Relaxed)
    }

    /// The head and body of each request so far.
    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}
