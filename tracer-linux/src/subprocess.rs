//! Work that may never return, done in a process of its own.
//!
//! A thread that waits for a stalled disk cannot be killed, and keeps its whole process from ending.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// The bytes that `work` gives, or an error of kind `TimedOut` if it takes longer than `patience`.
///
/// `work` runs in a copy of this process that has no other thread, so it must take no lock that another
/// thread may hold, such as the log's.
pub fn run(patience: Duration, work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(patience))?;
    // SAFETY: the C library keeps its allocator usable after a fork, and `work` takes no other lock.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    if child == 0 {
        // Whoever reads this command's output must not wait for the child to close it.
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            // SAFETY: both descriptors are open, and nothing here owns the standard streams.
            unsafe { libc::dup2(theirs.as_raw_fd(), stream) };
        }
        if let Ok(bytes) = catch_unwind(AssertUnwindSafe(work)) {
            let _ = theirs.write_all(&bytes);
        }
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(0) };
    }
    drop(theirs);
    let mut bytes = Vec::new();
    if ours.read_to_end(&mut bytes).is_err() {
        // SAFETY: the child has not been waited for, so the id is still its own. Once its disk returns,
        // it ends without another step.
        unsafe { libc::kill(child, libc::SIGKILL) };
        return Err(io::ErrorKind::TimedOut.into());
    }
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    Ok(bytes)
}
