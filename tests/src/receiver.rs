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
    (head.join("\n"), serde_json::from_reader(reader.take(length)).unwrap())
}

impl Receiver {
    /// Answers with each of `statuses` in turn, and then with 200.
    pub fn start(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = receiver.requests.clone();
        std::thread::spawn(move || {
            for (stream, status) in
                listener.incoming().flatten().zip(statuses.iter().chain(std::iter::repeat(&200)))
            {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request);
                write!(&stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                    .unwrap();
            }
        });
        receiver
    }

    /// The head and body of each request so far.
    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}
