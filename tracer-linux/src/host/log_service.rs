//! Reads a drive's log pages for a daemon that may not.
//!
//! An admin command needs `CAP_SYS_ADMIN`, with which a program could also erase the drive. So the daemon's unit
//! lacks it, and systemd starts a process that has it, and no network, for each connection to a socket.
//!
//! A request is a line with a controller and a page, such as `nvme0 2`. The answer is a byte that says whether
//! the drive gave the page, and then the page.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::net::UnixStream;

use super::{controllers, smart};
use nvmelag_core::guard::drive_health::{LogPage, Page};

/// As in `nvmelag-health.socket`.
const SOCKET: &str = "/run/nvmelag-health.socket";
const LONGEST_REQUEST: u64 = 32;

/// Answers requests until the input ends. It fails if it may not send admin commands either.
pub fn serve(mut input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    loop {
        let mut line = String::new();
        if input.by_ref().take(LONGEST_REQUEST).read_line(&mut line)? == 0 {
            return Ok(());
        }
        let request = line.trim_end().split_once(' ');
        let request = request.and_then(|(name, page)| Some((name, LogPage::from_repr(page.parse().ok()?)?)));
        let (name, page) =
            request.ok_or_else(|| io::Error::other(format!("{line:?} names no controller and log page")))?;
        let page = match controllers::is_live_drive(name).then(|| smart::read_page(name, page)) {
            Some(Err(error)) if smart::is_refusal(&error) => return Err(error),
            answer => answer.and_then(Result::ok),
        };
        output.write_all(&[page.is_some().into()])?;
        output.write_all(&page.unwrap_or([0; _]))?;
        output.flush()?;
    }
}

/// A connection to the service. Its process ends when this is dropped.
pub struct LogService(UnixStream);

impl LogService {
    pub fn connect() -> Option<Self> {
        UnixStream::connect(SOCKET).ok().map(Self)
    }

    /// `Ok(None)` if the drive did not give the page.
    pub fn read_page(&mut self, controller: &str, which: LogPage) -> io::Result<Option<Page>> {
        self.0.write_all(format!("{controller} {}\n", which as u8).as_bytes())?;
        let (mut is_given, mut page) = ([0], [0; _]);
        self.0.read_exact(&mut is_given)?;
        self.0.read_exact(&mut page)?;
        Ok((is_given != [0]).then_some(page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_pages_of_local_drives_are_read() {
        let answer = |request: &str| {
            let mut output = Vec::new();
            serve(request.as_bytes(), &mut output).map(|()| output).ok()
        };
        assert_eq!(answer("../null 2\nnvme9999 192\n"), Some(vec![0; 2 * 513]));
        assert_eq!([answer("nvme9999 7\n"), answer("nvme9999\n")], [None, None]);
    }
}
