//! A real Prometheus that scrapes a daemon, with the shipped rules.

use serde_json::Value;

use crate::{Background, Daemon, ROOT, Scratch, items, run, wait_for};

pub struct Prometheus {
    address: String,
    _process: Background,
    _folder: Scratch,
}

impl Prometheus {
    pub fn scraping(daemon: &Daemon, options: &str) -> Self {
        let folder = Scratch::default();
        let config = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{ROOT}/deploy/prometheus/rules.yml']
scrape_configs: [{{job_name: nvmelag, static_configs: [{{targets: ['{}']}}]}}]",
            daemon.listen
        );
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

    #[track_caller]
    fn query(&self, query: &str) -> Vec<Value> {
        let answer =
            run(format!("curl -s http://{}/api/v1/query --data-urlencode 'query={query}'", self.address))
                .json();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        items(&answer["data"]["result"]).to_vec()
    }

    /// Waits until the query gives something.
    #[track_caller]
    pub fn value(&self, query: &str) -> f64 {
        wait_for(query, || self.query(query).pop())["value"][1].as_str().unwrap().parse().unwrap()
    }
}
