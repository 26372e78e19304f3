//! The thread pool's protocol under loom, which tries the orders in which threads can run and see each other's writes.
//! It fails on a data race, and on a thread that never wakes.

#[path = "../src/team.rs"]
mod team;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::thread;
use sync::AtomicBool;
use team::Team;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};

    // loom's own `unpark` is forgotten if its thread yields before it parks, which the real one is not.
    loom::lazy_static! {
        static ref UNPARKED: loom::sync::Notify = loom::sync::Notify::new();
    }

    /// The only worker.
    pub struct Thread;

    impl Thread {
        pub fn unpark(&self) {
            UNPARKED.notify();
        }
    }

    pub fn park() {
        UNPARKED.wait();
    }

    pub fn spin_wait(condition: impl Fn() -> bool) -> bool {
        condition() || {
            loom::thread::yield_now();
            false
        }
    }
}

/// Plain memory that each task has to itself.
struct Counts([UnsafeCell<usize>; 2]);

// SAFETY: that the accesses do not race is what loom checks.
unsafe impl Sync for Counts {}

/// Runs a loop as the pool does, and checks that each task has run once by the time that it returns.
fn run_loop(team: &Team, also: impl Fn(usize) + Sync) {
    let counts = &Counts([0, 0].map(UnsafeCell::new));
    // SAFETY: as above.
    let add = |task: usize| { counts }.0[task].with_mut(|count| unsafe { (*count += 1, *count).1 });
    let run_task = |task| {
        add(task);
        also(task);
    };
    team.run(2, usize::MAX, &run_task, &[sync::Thread]);
    assert_eq!([add(0), add(1)], [2, 2]);
}

/// Checks a scenario on a team of two, whose worker makes two rounds, or fewer if the scenario ends first.
fn check(preemptions: usize, scenario: fn(&Arc<Team>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let team = Arc::new(Team::new(2));
        let has_ended = Arc::new(AtomicBool::new(false));
        let worker = thread::spawn({
            let team = team.clone();
            let has_ended = has_ended.clone();
            let rounds = Cell::new(0);
            move || team.serve(0, || rounds.replace(rounds.get() + 1) < 2 && !has_ended.load(Acquire))
        });
        scenario(&team);
        has_ended.store(true, Release);
        sync::Thread.unpark();
        worker.join().unwrap();
    });
}

#[test]
fn a_worker_never_outlives_a_loop() {
    check(2, |team| (0..2).for_each(|_| run_loop(team, |_| {})));
}

#[test]
fn a_worker_wakes_for_an_offer() {
    check(2, |team| {
        // The first task cannot end until another thread has run the second.
        let second = Notify::new();
        let is_done = AtomicBool::new(false);
        run_loop(team, |task| {
            if task == 1 {
                is_done.store(true, Release);
                second.notify();
            }
            while !is_done.load(Acquire) {
                second.wait();
            }
        });
    });
}

/// Only one enters, as with a nested loop, so that the share of each is the whole team and both make offers.
#[test]
fn callers_compete_for_a_worker() {
    check(1, |team| {
        let shared = team.clone();
        let rival = thread::spawn(move || {
            let _caller = shared.enter();
            run_loop(&shared, |_| {});
        });
        run_loop(team, |_| {});
        rival.join().unwrap();
    });
}

#[test]
fn a_worker_leaves_when_a_second_caller_enters() {
    check(2, |team| {
        let _caller = team.enter();
        let second = OnceLock::new();
        run_loop(team, |_| _ = second.get_or_init(|| team.enter()));
    });
}
