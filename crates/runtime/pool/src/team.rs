//! How callers and workers share loops, by work stealing. `tests/interleavings.rs` checks this file with a model
//! checker.
//!
//! Each worker has a mailbox, which is empty, holds an offer of a loop, or shows that the worker has taken that loop. A
//! caller offers its loop to as many idle workers as it can use, and the others are not disturbed. At the end it
//! withdraws the offers that are still open, and waits only for the workers that took one.
//!
//! A caller that makes an offer and a worker that falls asleep each write one flag and then read the other's, with a
//! fence between, so that no offer is slept through.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicBool, AtomicPtr, AtomicUsize, Thread, fence, park, spin_wait};

/// Beyond this many members, neighbours share a queue, which bounds the search for tasks to steal.
const MAX_QUEUES: usize = 16;

/// It only decides how many threads work, and orders nothing, so the model checker does not follow it.
type Headcount = std::sync::atomic::AtomicUsize;

/// The workers, and whoever calls.
pub struct Team {
    mailboxes: Box<[Mailbox]>,
    /// The threads from outside that are in a loop.
    callers: Headcount,
}

#[repr(align(128))]
struct Mailbox {
    /// Null, or a loop that lives on its caller's stack. The lowest bit is set once the worker has taken it.
    job: AtomicPtr<Job<'static>>,
    asleep: AtomicBool,
}

fn taken(job: *mut Job<'static>) -> *mut Job<'static> {
    job.map_addr(|address| address | 1)
}

/// The next of the tasks that one member takes first. Handing the same range to the same thread in each loop keeps a
/// layer's output in the cache of the core that reads it next.
#[repr(align(128))]
struct Queue(AtomicUsize);

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// The threads that the tasks were shared out among, with the caller.
    planned: usize,
    /// The caller, and the workers that have had an offer and have not left for another caller.
    members: Headcount,
    queues: [Queue; MAX_QUEUES],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Counts as a caller while it lives.
pub struct Caller<'a>(&'a Team);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, Relaxed);
    }
}

impl Team {
    /// A team of `size - 1` workers.
    pub fn new(size: usize) -> Self {
        let mailbox = |_| Mailbox { job: AtomicPtr::new(ptr::null_mut()), asleep: AtomicBool::new(false) };
        Self { mailboxes: (1..size).map(mailbox).collect(), callers: Headcount::new(0) }
    }

    pub fn size(&self) -> usize {
        self.mailboxes.len() + 1
    }

    pub fn enter(&self) -> Caller<'_> {
        self.callers.fetch_add(1, Relaxed);
        Caller(self)
    }

    /// The threads that are due to each caller, itself among them, once `newcomers` more have entered.
    #[inline]
    pub fn share(&self, newcomers: usize) -> usize {
        match self.callers.load(Relaxed) + newcomers {
            0 | 1 => self.size(),
            callers => self.size().div_ceil(callers),
        }
    }

    /// Runs a loop of at least one task on up to `limit` threads, and no more than a caller's share, which may change
    /// as it goes. `workers` are the threads that serve the mailboxes.
    pub fn run(&self, count: usize, limit: usize, task: &(dyn Fn(usize) + Sync), workers: &[Thread]) {
        let wanted = || self.share(0).min(limit).min(count);
        let planned = wanted();
        let queues = std::array::from_fn(|queue| Queue(AtomicUsize::new(queue_start(queue, count, planned))));
        let job = Job { task, count, planned, members: Headcount::new(1), queues, panic: Mutex::new(None) };
        let offer = ptr::from_ref(&job).cast_mut().cast::<Job<'static>>();
        let mut reach = 0;
        job.work(0, || {
            let missing = wanted().saturating_sub(job.members.load(Relaxed));
            if missing > 0 {
                reach = reach.max(self.recruit(&job, offer, missing, workers));
            }
            true
        });
        for mailbox in &self.mailboxes[..reach] {
            if mailbox.job.load(Relaxed) == offer {
                let _ = mailbox.job.compare_exchange(offer, ptr::null_mut(), Relaxed, Relaxed);
            }
            while !spin_wait(|| mailbox.job.load(Acquire) != taken(offer)) {}
        }
        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }

    /// Offers a loop to up to `missing` idle workers. Gives the number of mailboxes up to the last that got an offer.
    fn recruit(&self, job: &Job, offer: *mut Job<'static>, mut missing: usize, workers: &[Thread]) -> usize {
        let mut reach = 0;
        for (index, (mailbox, worker)) in self.mailboxes.iter().zip(workers).enumerate() {
            let is_idle = mailbox.job.load(Relaxed).is_null();
            if !is_idle || mailbox.job.compare_exchange(ptr::null_mut(), offer, Release, Relaxed).is_err() {
                continue;
            }
            fence(SeqCst);
            if mailbox.asleep.load(Relaxed) {
                worker.unpark();
            }
            job.members.fetch_add(1, Relaxed);
            reach = index + 1;
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
        reach
    }

    /// The life of the worker of one mailbox: it takes the loops that are offered, for as long as `keep_running` holds.
    pub fn serve(&self, index: usize, keep_running: impl Fn() -> bool) {
        let mailbox = &self.mailboxes[index];
        let has_offer = || !mailbox.job.load(Relaxed).is_null();
        while keep_running() {
            if !spin_wait(has_offer) {
                mailbox.asleep.store(true, Relaxed);
                fence(SeqCst);
                if !has_offer() {
                    park();
                }
                mailbox.asleep.store(false, Relaxed);
            }
            let seen = mailbox.job.load(Relaxed);
            if !seen.is_null()
                && let Ok(offer) = mailbox.job.compare_exchange(seen, taken(seen), Acquire, Relaxed)
            {
                // SAFETY: the caller keeps the job alive for as long as the mailbox shows it as taken.
                let job = unsafe { &*offer };
                job.work(index + 1, || !job.leave_if_over(self.share(0)));
                mailbox.job.store(ptr::null_mut(), Release);
            }
        }
    }
}

fn queue_start(queue: usize, count: usize, planned: usize) -> usize {
    let queues = planned.min(MAX_QUEUES);
    if queue < queues { (count * queue).div_ceil(queues) } else { count }
}

impl Job<'_> {
    /// Runs the tasks of a member's own queue, then steals what is left in the others'. It stops early unless `stays`
    /// holds before each, which for the caller it always does.
    fn work(&self, member: usize, mut stays: impl FnMut() -> bool) {
        let queues = self.planned.min(MAX_QUEUES);
        let own = member % self.planned * queues / self.planned;
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for queue in (own..queues).chain(0..own) {
                let end = queue_start(queue + 1, self.count, self.planned);
                let next = &self.queues[queue].0;
                while next.load(Relaxed) < end {
                    if !stays() {
                        return;
                    }
                    let task = next.fetch_add(1, Relaxed);
                    if task < end {
                        (self.task)(task);
                    }
                }
            }
        }));
        if let Err(payload) = outcome
            && let Ok(mut slot) = self.panic.lock()
        {
            *slot = Some(payload);
        }
    }

    /// Gives up a worker's place if the loop has more members than its share, so that a new caller finds it idle.
    fn leave_if_over(&self, share: usize) -> bool {
        let members = self.members.load(Relaxed);
        members > share && self.members.compare_exchange(members, members - 1, Relaxed, Relaxed).is_ok()
    }
}
