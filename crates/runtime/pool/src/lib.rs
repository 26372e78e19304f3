//! The thread pool: parallel loops, with the calling thread as one of the workers.
//!
//! A loop wakes no more workers than it has tasks for, and never waits for one that has not started on it. Threads that
//! call at once get equal shares of the pool. A loop with fewer tasks than threads leaves the rest to the loops inside
//! those tasks. A forked child forgets its parent's threads and starts its own.

mod census;
mod sync;
mod team;

use std::cell::Cell;
use std::marker::PhantomData;
use std::num::NonZero;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::{env, ptr};

pub use census::{Census, account, census};
use team::Team;

/// The fewest elements worth a task in a loop that does little to each.
pub const GRAIN: usize = 1 << 14;

/// Up to this many threads can share work that is split along one dimension.
pub const FEW_THREADS: usize = 4;

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// The threads that the running task may use, with its own. It is zero outside any loop.
    static BUDGET: Cell<usize> = const { Cell::new(0) };
}

/// Restores the budget from before it was set.
struct Budget(usize);

impl Budget {
    fn set(threads: usize) -> Self {
        Self(BUDGET.replace(threads))
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        BUDGET.set(self.0);
    }
}

/// The number of threads in the pool: `OMP_NUM_THREADS`, or else the CPUs that this process may use, up
/// to `MXNET_OMP_MAX_THREADS`.
pub fn threads() -> usize {
    Pool::get().team.size()
}

/// The threads that a loop would have if it began now.
#[inline]
pub fn available() -> usize {
    match BUDGET.get() {
        0 => Pool::get().team.share(1),
        budget => budget,
    }
}

/// Calls `task(i)` once for each `i` below `count`. A panic in a task resumes on the caller.
#[inline]
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    if count <= 1 || !Pool::get().try_run(count, &task) {
        (0..count).for_each(task);
    }
}

/// [`for_each`] for tasks that can fail. Gives the error of the lowest task that did.
pub fn try_for_each<E: Send>(count: usize, task: impl Fn(usize) -> Result<(), E> + Sync) -> Result<(), E> {
    let first: Mutex<Option<(usize, E)>> = Mutex::new(None);
    for_each(count, |i| {
        if let Err(error) = task(i)
            && let Ok(mut first) = first.lock()
            && first.as_ref().is_none_or(|(earlier, _)| i < *earlier)
        {
            *first = Some((i, error));
        }
    });
    first.into_inner().ok().flatten().map_or(Ok(()), |(_, error)| Err(error))
}

/// [`try_for_each`] for tasks that have parallel loops of their own. If the tasks cannot be shared out evenly among a
/// few threads, they run one after another, and the threads share those loops. Many threads would find too little in
/// them.
pub fn try_spread<E: Send>(count: usize, task: impl Fn(usize) -> Result<(), E> + Sync) -> Result<(), E> {
    let threads = available();
    let whole = count.is_multiple_of(threads) || count >= 4 * threads || threads > FEW_THREADS;
    if whole { try_for_each(count, task) } else { (0..count).try_for_each(task) }
}

/// Calls `task(i, chunk)` for each chunk of `len` elements, of which the last may be short.
pub fn for_each_chunk<T: Send>(data: &mut [T], len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let total = data.len();
    let len = len.max(1);
    let shared = Disjoint::new(data);
    // SAFETY: each task has a chunk of its own.
    for_each(total.div_ceil(len), |i| task(i, unsafe { shared.slice(i * len, len.min(total - i * len)) }));
}

/// A slice that several tasks write at once, each in its own parts.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: whoever takes a part promises that no other task has it.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Shares `data` between tasks.
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// The `len` elements from `offset`. Panics if they are out of bounds.
    ///
    /// # Safety
    /// Nothing else may use these elements while the result lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "handing out disjoint parts is the purpose")]
    pub unsafe fn slice(&self, offset: usize, len: usize) -> &mut [T] {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }

    /// The address of the first element.
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }
}

struct Pool {
    team: Team,
    workers: OnceLock<Vec<Thread>>,
}

impl Pool {
    fn get() -> &'static Self {
        loop {
            // SAFETY: a published pool is never freed.
            if let Some(pool) = unsafe { POOL.load(Acquire).as_ref() } {
                return pool;
            }
            forget_pool_after_fork();
            // The loser of a race leaks a pool that has no threads yet. A lock here could be held across a fork.
            let _ = POOL.compare_exchange(ptr::null_mut(), Box::into_raw(Box::new(Self::new())), SeqCst, SeqCst);
        }
    }

    fn new() -> Self {
        let setting =
            |name: &str| -> Option<NonZero<usize>> { env::var(name).ok()?.split(',').next()?.trim().parse().ok() };
        // This obeys the affinity mask and the quota of a cgroup.
        let available = thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        let limit = setting("MXNET_OMP_MAX_THREADS").unwrap_or(available);
        let count = setting("OMP_NUM_THREADS").unwrap_or(available.min(limit));
        Self { team: Team::new(count.get().min(1024)), workers: OnceLock::new() }
    }

    /// Runs a loop of several tasks on the pool, unless there is only one thread for it.
    fn try_run(&'static self, count: usize, task: &(dyn Fn(usize) + Sync)) -> bool {
        let budget = BUDGET.get();
        let is_nested = budget > 0;
        if budget == 1 || (!is_nested && self.team.size() == 1) {
            return false;
        }
        let _caller = (!is_nested).then(|| self.team.enter());
        let threads = if is_nested { budget } else { self.team.share(0) };
        let per_task = (threads / count).max(1);
        let run_task = |index| {
            let _budget = Budget::set(per_task);
            task(index);
        };
        if census::is_active() {
            census::run_loop(count, threads, &run_task);
        } else {
            let limit = if is_nested { budget } else { usize::MAX };
            self.team.run(count, limit, &run_task, self.workers.get_or_init(|| self.spawn()));
        }
        true
    }

    /// Starts as many workers as the system allows; the others' tasks are stolen.
    fn spawn(&'static self) -> Vec<Thread> {
        let start = |member: usize| {
            let serve = move || self.team.serve(member - 1, || true);
            thread::Builder::new().name(format!("remx-{member}")).spawn(serve)
        };
        (1..self.team.size()).map_while(|member| Some(start(member).ok()?.thread().clone())).collect()
    }
}

fn forget_pool_after_fork() {
    #[cfg(unix)]
    {
        use std::sync::atomic::AtomicBool;

        static REGISTERED: AtomicBool = AtomicBool::new(false);
        extern "C" fn forget() {
            POOL.store(ptr::null_mut(), SeqCst);
        }
        if !REGISTERED.swap(true, SeqCst) {
            // SAFETY: the handler does one atomic store, which is allowed in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_task_runs_once_even_when_loops_nest_and_compete() {
        let count_visits = || {
            for count in [0, 1, 2, 7, 300] {
                let visits: Vec<_> = (0..count * 3).map(|_| AtomicUsize::new(0)).collect();
                for_each(count, |i| for_each(3, |j| _ = visits[i * 3 + j].fetch_add(1, Relaxed)));
                assert!(visits.iter().all(|visit| visit.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count_visits)));
    }

    fn team_of(size: usize) -> (&'static Team, &'static [Thread]) {
        let pool = Box::leak(Box::new(Pool { team: Team::new(size), workers: OnceLock::new() }));
        let pool: &'static Pool = pool;
        (&pool.team, pool.workers.get_or_init(|| pool.spawn()))
    }

    #[test]
    fn a_loop_of_a_few_tasks_has_only_as_many_threads() {
        let (team, workers) = team_of(24);
        let all_started = Barrier::new(3);
        let ids = Mutex::new(Vec::new());
        let task = |_| {
            ids.lock().unwrap().push(thread::current().id());
            all_started.wait();
        };
        team.run(3, usize::MAX, &task, workers);
        let expected = [thread::current().id(), workers[0].id(), workers[1].id()];
        assert!(expected.iter().all(|id| ids.lock().unwrap().contains(id)));
    }

    #[test]
    fn a_second_caller_gets_half_of_a_team_that_is_busy() {
        let (team, workers) = team_of(4);
        let all_started = Barrier::new(5);
        let has_helper = AtomicBool::new(false);
        let first_round = AtomicUsize::new(0);
        // Neither loop ends before a worker has passed from the first to the second.
        let pause_until_helped = || {
            if !has_helper.load(Relaxed) {
                thread::sleep(Duration::from_millis(1));
            }
        };
        let first = |_| {
            if first_round.fetch_add(1, Relaxed) < 4 {
                all_started.wait();
            }
            pause_until_helped();
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                let _caller = team.enter();
                team.run(400_000, usize::MAX, &first, workers);
            });
            all_started.wait();
            let _caller = team.enter();
            assert_eq!(team.share(0), 2);
            let own = thread::current().id();
            let second = |_| {
                has_helper.fetch_or(thread::current().id() != own, Relaxed);
                pause_until_helped();
            };
            team.run(50_000, usize::MAX, &second, workers);
            assert!(has_helper.swap(true, Relaxed));
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        assert!(panic::catch_unwind(|| for_each(64, |i| assert_ne!(i, 63))).is_err());
        assert_eq!(try_for_each(64, |i| if i % 10 == 9 { Err(i) } else { Ok(()) }), Err(9));
    }
}
