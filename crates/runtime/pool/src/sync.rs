//! What the team is built from. A test builds it from a model checker's versions instead.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
pub use std::thread::{Thread, park};
use std::time::{Duration, Instant};

/// How long an idle worker stays awake. It covers the Python code between two calls, because waking a thread takes
/// as long as a small layer does.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// Waits for a condition without sleeping, for a short while, and says whether it came true.
pub fn spin_wait(condition: impl Fn() -> bool) -> bool {
    let mut since = None;
    while !(0..200).any(|_| {
        std::hint::spin_loop();
        condition()
    }) {
        if since.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return false;
        }
        std::thread::yield_now();
    }
    true
}
