//! A thread that makes batches ahead of their reader.
//!
//! The thread runs on across the ends of epochs. Each batch comes with the position after it, from which a new thread
//! can take over: after a reset in the middle of an epoch, and in the child of a fork.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{process, thread};

use remx_tensor::{Result, invalid};

use super::batch::Batch;
use super::epochs::{Epochs, Progress, Source};

/// A position among the batches of any source.
trait Position: Send + Sync {
    fn step(&mut self) -> Result<Option<Batch>>;
    fn reset(&mut self) -> bool;
    fn copy(&self) -> Box<dyn Position>;
}

impl<S: Source> Position for (Arc<Epochs<S>>, Progress<S::Cursor>) {
    fn step(&mut self) -> Result<Option<Batch>> {
        self.0.step(&mut self.1)
    }

    fn reset(&mut self) -> bool {
        self.1.reset()
    }

    fn copy(&self) -> Box<dyn Position> {
        Box::new(self.clone())
    }
}

/// A batch or the end of an epoch, and the position after it.
type Step = Result<(Option<Batch>, Box<dyn Position>)>;

#[derive(Default)]
struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    steps: VecDeque<Step>,
    /// Whether the reader has left.
    closed: bool,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whatever stops the thread, but for its reader's leaving, is the last step in the queue.
    fn fill(&self, mut position: Box<dyn Position>, capacity: usize) {
        loop {
            let state = self.changed.wait_while(self.lock(), |state| state.steps.len() >= capacity && !state.closed);
            if state.unwrap_or_else(PoisonError::into_inner).closed {
                return;
            }
            let step = guarded(|| Ok((position.step()?, position.copy())));
            let failed = step.is_err();
            self.lock().steps.push_back(step);
            self.changed.notify_all();
            if failed {
                return;
            }
        }
    }
}

/// The reader's end of a queue. In the child of a fork it is never touched, because its lock may be held for ever.
struct Producer {
    queue: Arc<Queue>,
    process: u32,
}

impl Drop for Producer {
    fn drop(&mut self) {
        if self.process == process::id() {
            self.queue.lock().closed = true;
            self.queue.changed.notify_all();
        }
    }
}

/// A way to wait for the next batch without holding the iterator.
pub struct Watch(Option<Arc<Queue>>);

impl Watch {
    /// Waits at most `timeout`, and says whether [`Batches::next_batch`] would return at once.
    pub fn ready_within(&self, timeout: Duration) -> bool {
        self.0.as_ref().is_none_or(|queue| {
            let waited = queue.changed.wait_timeout_while(queue.lock(), timeout, |state| state.steps.is_empty());
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            !state.steps.is_empty()
        })
    }
}

/// An iterator over epochs of batches.
pub struct Batches {
    /// The position after the last step that was taken.
    position: Box<dyn Position>,
    ended: bool,
    failed: bool,
    capacity: usize,
    producer: Option<Producer>,
}

impl Batches {
    pub(super) fn new<S: Source>(epochs: Epochs<S>, capacity: usize) -> Result<Self> {
        let position = Box::new((Arc::new(epochs), Progress::first()));
        let mut batches = Self { position, ended: false, failed: false, capacity: capacity.max(1), producer: None };
        batches.queue()?;
        Ok(batches)
    }

    /// The queue of this process's thread, which is started if there is none.
    fn queue(&mut self) -> Result<Arc<Queue>> {
        if let Some(producer) = self.producer.as_ref().filter(|producer| producer.process == process::id()) {
            return Ok(producer.queue.clone());
        }
        let queue = Arc::<Queue>::default();
        let position = self.position.copy();
        let capacity = self.capacity;
        let filled = queue.clone();
        let spawned = thread::Builder::new().name("remx batches".into()).spawn(move || filled.fill(position, capacity));
        spawned.map_err(|error| invalid!("its thread did not start, for lack of memory or of threads: {error}"))?;
        self.producer = Some(Producer { queue: queue.clone(), process: process::id() });
        Ok(queue)
    }

    /// A way to wait for the next batch.
    pub fn watch(&mut self) -> Result<Watch> {
        Ok(Watch(if self.ended { None } else { Some(self.queue()?) }))
    }

    /// The next batch, or `None` from the end of the epoch until a reset. An error too stays until a reset.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let batch = self.peek()?;
        if !self.ended {
            let queue = self.queue()?;
            if let Some(Ok((_, position))) = queue.lock().steps.pop_front() {
                self.position = position;
                self.ended = batch.is_none();
            }
            queue.changed.notify_all();
        }
        Ok(batch)
    }

    /// What [`Self::next_batch`] will give.
    pub fn peek(&mut self) -> Result<Option<Batch>> {
        let Watch(Some(queue)) = self.watch()? else { return Ok(None) };
        let state = queue.changed.wait_while(queue.lock(), |state| state.steps.is_empty());
        let batch = match &state.unwrap_or_else(PoisonError::into_inner).steps[0] {
            Ok((batch, _)) => batch.as_ref().map(Batch::try_clone).transpose(),
            Err(error) => Err(error.clone()),
        };
        self.failed = batch.is_err();
        batch
    }

    /// Starts a new epoch.
    pub fn reset(&mut self) -> Result {
        self.ended = false;
        let moved = self.position.reset();
        let failed = std::mem::take(&mut self.failed);
        if moved || failed {
            self.producer = None;
        }
        self.queue().map(drop)
    }
}

/// Turns a panic, which a decoder might have on a damaged file, into an error.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(invalid!("reading a batch failed in a way that is worth reporting: {}", text.unwrap_or("no message")))
    })
}

/// Does the jobs on up to `threads` threads. Of several errors, it gives that of the earliest job.
///
/// The kernels' pool is not used, because a network that found it busy would run on one core.
pub(super) fn in_parallel<J: Send>(
    threads: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> Result + Sync,
) -> Result {
    let jobs = Mutex::new(jobs.enumerate());
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let run = || std::iter::from_fn(next).find_map(|(at, job)| Some((at, guarded(|| work(job)).err()?)));
    thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, run).ok()).collect();
        let failures = run().into_iter().chain(helpers.into_iter().filter_map(|helper| helper.join().ok()?));
        failures.min_by_key(|(at, _)| *at).map_or(Ok(()), |(_, error)| Err(error))
    })
}
