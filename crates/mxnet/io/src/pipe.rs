//! Reading a pipe to its end. The wait for a writer is bounded, and the wait for its data can be interrupted.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use remx_tensor::{Result, ensure, interrupt};

const WRITER_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_MILLISECONDS: libc::c_int = 50;

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_fifo())
}

/// All that is written to a pipe, in a file that has no name.
pub fn drain(path: &Path) -> Result<File> {
    // A plain `open` would wait for a writer, however long that takes.
    let mut pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut copy = tempfile::tempfile()?;
    let mut block = vec![0; 1 << 16];
    let mut had_writer = false;
    let start = Instant::now();
    loop {
        interrupt::check()?;
        had_writer |= poll(&pipe);
        match pipe.read(&mut block) {
            Ok(0) if had_writer => break,
            Ok(0) => {
                let seconds = WRITER_TIMEOUT.as_secs();
                ensure!(
                    start.elapsed() < WRITER_TIMEOUT,
                    "it is a pipe that no writer has opened in {seconds} seconds"
                );
            }
            Ok(len) => {
                had_writer = true;
                copy.write_all(&block[..len])?;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => had_writer = true,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    copy.rewind()?;
    Ok(copy)
}

/// Waits briefly, and says whether a writer has sent data or hung up.
fn poll(pipe: &File) -> bool {
    let mut request = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one request, for a file that is open.
    unsafe { libc::poll(&raw mut request, 1, POLL_MILLISECONDS) > 0 }
}
