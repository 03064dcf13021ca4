//! Log lines on stderr.

use std::io::Write;
use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};

use nvmelag_core::text::printable;

/// Takes each line in place of stderr.
type Outlet = Box<dyn Fn(String) + Send + Sync>;

struct Logger(OnceLock<Outlet>);

static LOGGER: Logger = Logger(OnceLock::new());

impl Log for Logger {
    /// Libraries are left out: an HTTP client logs whole URLs, and those may hold secrets.
    /// The probes' lines come past the `log` macros, and so past their check of the level.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("nvmelag") && metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        let line = format!("nvmelag: {level}{}", printable(&record.args().to_string()));
        match self.0.get() {
            Some(outlet) if record.level() != Level::Error => outlet(line),
            _ => drop(writeln!(std::io::stderr(), "{line}")),
        }
    }

    fn flush(&self) {}
}

pub fn init(verbose: bool) {
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

/// Sends all later lines to `outlet`, except the error that ends the program.
pub fn divert(outlet: impl Fn(String) + Send + Sync + 'static) {
    let _ = LOGGER.0.set(Box::new(outlet));
}
