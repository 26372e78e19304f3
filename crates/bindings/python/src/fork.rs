//! Makes `fork` wait for the threads that run without the GIL, so that the child inherits none of their locks.

#![cfg_attr(not(unix), allow(unused, reason = "only Unix forks"))]

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// A fork waits this long for other threads' operators. One that is longer still can only block a child that uses the
/// very array that it is writing.
const FORK_TIMEOUT: Duration = Duration::from_secs(5);

/// The threads that are in remx without the GIL. Only they can hold one of its locks while another thread forks.
static BUSY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Counts this thread in [`BUSY`]. It begins under the GIL, so none begins while Python forks.
pub struct Busy(());

impl Busy {
    pub fn begin() -> Self {
        Self::set(true);
        Self(())
    }

    /// Gives what held before.
    fn set(busy: bool) -> bool {
        let before = IS_BUSY.replace(busy);
        match (before, busy) {
            (false, true) => drop(BUSY.fetch_add(1, Relaxed)),
            (true, false) => drop(BUSY.fetch_sub(1, Release)),
            _ => {}
        }
        before
    }

    /// Takes the GIL. A thread that waits for it is not busy, or a fork would wait for that thread in turn.
    pub fn attach<R>(work: impl for<'py> FnOnce(Python<'py>) -> R) -> R {
        let was_busy = Self::set(false);
        Python::attach(|py| {
            let result = work(py);
            Self::set(was_busy);
            result
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        Self::set(false);
    }
}

#[cfg(unix)]
pub extern "C" fn before_fork() {
    let start = Instant::now();
    while BUSY.load(Acquire) > usize::from(IS_BUSY.get()) && start.elapsed() < FORK_TIMEOUT {
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[cfg(unix)]
pub extern "C" fn in_child() {
    BUSY.store(usize::from(IS_BUSY.get()), Relaxed);
}
