//! A real Prometheus that scrapes a daemon, with the shipped rules.

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use crate::{Background, Daemon, ROOT, Scratch, items, wait_for};

pub struct Prometheus {
    address: String,
    _process: Background,
    _folder: Scratch,
}

impl Prometheus {
    pub fn scraping(daemon: &Daemon, options: &str) -> Self {
        Self::scraping_all(&[&daemon.listen], options)
    }

    pub fn scraping_all(addresses: &[&str], options: &str) -> Self {
        let config = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{ROOT}/deploy/prometheus/rules.yml']
scrape_configs: [{{job_name: nvmelag, static_configs: [{{targets: {addresses:?}}}]}}]"
        );
        Self::serving(Scratch::default(), &config, options)
    }

    /// Its samples are in `data` in the folder.
    pub fn serving(folder: Scratch, config: &str, options: &str) -> Self {
        let files = format!(
            "--config.file={} --storage.tsdb.path={folder}/data",
            folder.write("prometheus.yml", config)
        );
        let process =
            Background::start(format!("prometheus {files} --web.listen-address=127.0.0.1:0 {options}"));
        let address = process.wait_for_log("msg=\"Listening on\"").rsplit('=').next().unwrap().into();
        process.wait_for_log("Server is ready");
        Self { address, _process: process, _folder: folder }
    }

    /// Debian's VictoriaMetrics, which has the same API. `config` says what it scrapes.
    pub fn victoria_metrics(folder: Scratch, config: &str) -> Self {
        // It does not say which port it was given.
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let process = Background::start(format!(
            "{ROOT}/target/unpacked/victoria-metrics/usr/bin/victoria-metrics -httpListenAddr={address} \
             -storageDataPath={folder}/data -retentionPeriod=100y -enableTCP6 -loggerLevel=ERROR -search.latencyOffset=1s -promscrape.config={}",
            folder.write("scrape.yml", config)
        ));
        wait_for("VictoriaMetrics", || TcpStream::connect(&address).ok());
        Self { address, _process: process, _folder: folder }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        // Not with curl: in a guest, starting it takes far longer than the query.
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut encoded = String::new();
        for byte in query.bytes() {
            write!(encoded, "%{byte:02x}").unwrap();
        }
        stream.write_all(format!("GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let response = std::io::read_to_string(stream).unwrap();
        let (_, body) = response.split_once("\r\n\r\n").unwrap();
        let answer: Value = serde_json::from_str(body).unwrap_or_else(|_| panic!("{query}: {response}"));
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        items(&answer["data"]["result"]).to_vec()
    }

    /// Waits until the query gives something.
    #[track_caller]
    pub fn value(&self, query: &str) -> f64 {
        wait_for(query, || self.query(query).pop())["value"][1].as_str().unwrap().parse().unwrap()
    }
}
