//! A web server on loopback that keeps what is posted to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct Receiver {
    pub address: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = receiver.requests.clone();
        std::thread::spawn(move || {
            for (stream, status) in
                listener.incoming().flatten().zip(statuses.iter().chain(std::iter::repeat(&200)))
            {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request);
                let body = if *status == 200 { body } else { "" };
                let length = body.len();
                // The client may hang up on a body that is too large.
                let _ = write!(
                    &stream,
                    "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
                );
            }
        });
        receiver
    }

    /// The head and body of each request so far.
    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}
