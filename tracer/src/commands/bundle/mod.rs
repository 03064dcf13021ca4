//! `nvmelag bundle`: one archive for a vendor or a bug report. A part that cannot be had is left out.

mod archive;
pub mod gather;
mod redact;
mod smart_text;
mod step;
mod vocabulary;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use nvmelag_core::model::Nanos;
use nvmelag_core::order::OrderBy;
use nvmelag_linux::clock;

use self::archive::{Contents, Destination};
use self::gather::{Gathered, KERNEL_LOG};
use self::redact::Redactor;
use self::step::{MemoryFile, Step};
use self::vocabulary::Vocabulary;
use crate::cli;
use crate::config::{self, Config};
use crate::files::output;

const RECORDING: &str = "recording.nvmelag";
const PAGE: &str = "report.html";

/// Starts the steps, and takes in what they give.
struct Bundle<'a> {
    options: &'a cli::Bundle,
    /// The configuration that the steps are given, if not the default file.
    config_path: Option<PathBuf>,
}

/// All that the steps gave, before it is redacted.
struct Parts {
    /// Why a daemon that answered gave no recording.
    snapshot_error: Option<Error>,
    /// What it is, and its bytes.
    recording: Result<(String, Vec<u8>)>,
    /// Each with its name, and what it is.
    json: [(&'static str, &'static str, Result<String>); 2],
    files: Vec<Gathered>,
}

impl Parts {
    /// What to remove depends on all the parts, since a word that goes from one must go from each.
    fn redactor(&self, secrets: Vec<String>, mut vocabulary: Vocabulary, host: &str) -> Redactor {
        for Gathered { name, content } in &self.files {
            vocabulary.add(name);
            // The other files hold only counters and versions.
            if let Ok((_, text)) = content
                && name != KERNEL_LOG
            {
                vocabulary.add(text);
            }
        }
        let mut redactor = Redactor::new(secrets, vocabulary);
        redactor.note_name(host);
        if let Ok((_, recording)) = &self.recording {
            redactor.note_names_in_recording(recording);
        }
        for json in self.json.iter().filter_map(|(_, _, json)| json.as_ref().ok()) {
            redactor.note_names_in_json(json);
        }
        redactor
    }
}

/// The files of a step of `gather`. `name` stands for those that it did not get to.
fn files_of(name: String, step: Step) -> Vec<Gathered> {
    let outcome = step.finish();
    let files = serde_json::Deserializer::from_slice(&outcome.printed).into_iter().map_while(Result::ok);
    let mut files: Vec<Gathered> = files.collect();
    // Each port's two readings together, and still in their order.
    files.order_by_key(|file| file.name.rsplitn(3, '.').last().map(String::from));
    files.extend(outcome.ending.err().map(|why| Gathered { name, content: Err(format!("{why:#}")) }));
    files
}

fn text_of(step: Step) -> Result<String> {
    Ok(String::from_utf8(step.finish().whole()?)?)
}

impl Bundle<'_> {
    /// `words` are nvmelag's arguments. It is given `watching` on top of the timeout.
    fn start(&self, words: &[&str], watching: Nanos) -> Step {
        let config = self.config_path.iter().flat_map(|path| [OsStr::new("--config"), path.as_os_str()]);
        let arguments: Vec<&OsStr> = config.chain(words.iter().map(OsStr::new)).collect();
        Step::start(&arguments, self.options.timeout + watching)
    }

    fn duration_argument(&self) -> String {
        format!("{}ns", self.options.duration.0)
    }

    fn trace(&self) -> Result<Vec<u8>> {
        let file = MemoryFile::holding(&[])?;
        let (duration, path) = (self.duration_argument(), file.path().display().to_string());
        let mut words = vec!["trace", "--duration", &duration, "-o", &path];
        words.extend(self.options.with_call_names.then_some("--calls"));
        self.start(&words, self.options.duration).finish().whole()?;
        Ok(file.read()?)
    }

    /// The daemon's recording, once it covers the two readings of the counters.
    fn snapshot(&self) -> Result<Vec<u8>> {
        std::thread::sleep(self.options.duration.into());
        self.start(&["snapshot", "-o", "-"], Nanos::ZERO).finish().whole()
    }

    /// It is made from the redacted recording, so that it needs no redacting itself.
    fn page(&self, recording: &[u8]) -> Result<Vec<u8>> {
        let file = MemoryFile::holding(recording).context("cannot copy the recording")?;
        self.start(&["report", &file.path().display().to_string(), "--html", "-"], Nanos::ZERO)
            .finish()
            .whole()
    }

    /// All steps run side by side, so those that hang cost one timeout between them.
    fn collect(&self) -> Parts {
        let (apart, duration) = (self.duration_argument(), self.options.duration);
        let status = self.start(&["status", "--json"], Nanos::ZERO);
        let check = self.start(&["check", "--json"], Nanos::ZERO);
        let mut steps = vec![
            ("versions.txt".to_owned(), self.start(&["gather", "versions"], Nanos::ZERO)),
            (KERNEL_LOG.into(), self.start(&["gather", "kernel"], Nanos::ZERO)),
            ("nic/".into(), self.start(&["gather", "nics", &apart], duration)),
            ("rdma/".into(), self.start(&["gather", "rdma", &apart], duration)),
        ];
        let controllers = gather::local_controllers();
        for name in &controllers {
            steps.push((format!("smart/{name}.txt"), self.start(&["gather", "smart", name], Nanos::ZERO)));
        }

        let status = text_of(status);
        let (recording, snapshot_error) = match status.is_ok().then(|| self.snapshot()) {
            Some(Ok(recording)) => (Ok(("what the daemon's flight recorder held".into(), recording)), None),
            failure => {
                let traced = self.trace().map(|recording| (format!("a trace of {duration}"), recording));
                (traced, failure.and_then(Result::err))
            }
        };
        let json = [
            ("status.json", "the daemon's `status --json`", status),
            ("check.json", "the audit of `check --json`", text_of(check)),
        ];
        let mut files: Vec<Gathered> =
            steps.into_iter().flat_map(|(name, step)| files_of(name, step)).collect();
        if controllers.is_empty() {
            let content = Err("this host has no NVMe drive of its own".into());
            files.push(Gathered { name: "smart/".into(), content });
        }
        Parts { snapshot_error, recording, json, files }
    }

    fn redact(&self, parts: Parts, redactor: &Redactor) -> Contents {
        let mut contents = Contents::default();
        let mut add = |name: &str, about: &str, redacted: Result<Vec<u8>>| match redacted {
            Ok(bytes) => contents.hold(redactor.text(name), redactor.text(about), bytes),
            Err(why) => contents.lack(redactor.text(name), redactor.text(&format!("{why:#}"))),
        };
        if let Some(why) = parts.snapshot_error {
            add("the daemon's recording", "", Err(why));
        }
        match parts
            .recording
            .and_then(|(about, bytes)| Ok((about, redactor.recording(&bytes, self.options.with_call_names)?)))
        {
            Ok((about, recording)) => {
                let page = self.page(&recording);
                add(RECORDING, &format!("{about}, for `nvmelag report`"), Ok(recording));
                add(PAGE, "its report, for a browser", page);
            }
            Err(why) => add(&format!("{RECORDING} and {PAGE}"), "", Err(why)),
        }
        for (name, about, json) in parts.json {
            add(name, about, json.and_then(|json| redactor.json(&json)).map(String::into_bytes));
        }
        for Gathered { name, content } in parts.files {
            match content {
                Ok((about, log)) if name == KERNEL_LOG => {
                    add(&name, &about, Ok(redactor.kernel_log(&log).into()));
                }
                Ok((about, text)) => add(&name, &about, Ok(redactor.text(&text).into())),
                Err(why) => add(&name, "", Err(Error::msg(why))),
            }
        }
        contents
    }
}

/// A stand-in for a configuration that cannot be used, which still finds the daemon if it can.
fn stand_in(path: Option<&Path>) -> Result<MemoryFile> {
    let config = config::load_leniently(path).unwrap_or_else(|error| {
        log::warn!("{error:#}; going on with the defaults");
        Config::default()
    });
    let runtime_dir = toml::Value::String(config.runtime_dir.display().to_string());
    let drive_health = config::read(path).is_ok_and(|source| config::allows_drive_health(&source));
    Ok(MemoryFile::holding(
        format!("runtime_dir = {runtime_dir}\ntrace.drive_health = {drive_health}\n").as_bytes(),
    )?)
}

pub fn run(options: &cli::Bundle, config_path: Option<&Path>) -> Result<ExitCode> {
    let destination = Destination::of(&options.output)?;
    // A file that the user has named must be readable, or its secrets could not be removed.
    let source = match config::read(config_path) {
        Err(_) if config_path.is_none() => String::new(),
        source => source?,
    };
    let secrets = redact::secrets_of(&source);
    let vocabulary = if secrets.is_empty() { Vocabulary::default() } else { Vocabulary::of_this_host()? };
    let config = config::load(config_path).ok();
    let defaults = config.is_none().then(|| stand_in(config_path)).transpose()?;
    let config_path = defaults.as_ref().map(MemoryFile::path).or(config_path.map(Path::to_owned));
    let bundle = Bundle { options, config_path };

    log::info!("watching for {}; nothing is changed", options.duration);
    let parts = bundle.collect();
    let redactor = parts.redactor(secrets, vocabulary, &config.unwrap_or_default().host);
    let mut contents = bundle.redact(parts, &redactor);
    if defaults.is_some() {
        // The error itself may quote a secret.
        contents.note("The configuration could not be used, so the defaults were.".into());
    }
    let is_to_stdout = matches!(destination, Destination::Stdout);
    destination.write(&contents, clock::now().time)?;
    if is_to_stdout {
        io::stderr().write_all(contents.listing().as_bytes())?;
    } else {
        output::print(format!(
            "Wrote {}, a gzipped tar file.\n{}",
            options.output.display(),
            contents.listing()
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
