//! Counts how some work would be split among more threads than a machine has. Nothing is timed: tasks state their work.

use std::cell::Cell;

/// How work was split. The work of a task leaves out that of the parallel loops inside it, and all that no loop has
/// shared out counts as one task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// The tasks that had work.
    pub tasks: usize,
    /// All the work.
    pub work: usize,
    /// The work of the largest task.
    pub largest: usize,
    /// The work from the start to the end, if each task goes to the thread that is free first.
    pub span: usize,
}

thread_local! {
    /// The tasks that have ended. Its span is that of the running task so far.
    static COUNTS: Cell<Option<Census>> = const { Cell::new(None) };
    /// The work of the running task.
    static OWN_WORK: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work` on this thread, but split as for a pool of `threads`.
pub fn census(threads: usize, work: impl FnOnce()) -> Census {
    COUNTS.set(Some(Census::default()));
    let _budget = super::Budget::set(threads);
    run_task(work);
    COUNTS.take().unwrap_or_default()
}

/// States that the running task does about as much work as this many multiplications, in case of a [`census`].
#[inline]
pub fn account(work: usize) {
    if let Some(counts) = COUNTS.get() {
        COUNTS.set(Some(Census { work: counts.work + work, span: counts.span + work, ..counts }));
        OWN_WORK.set(OWN_WORK.get() + work);
    }
}

pub(crate) fn is_active() -> bool {
    COUNTS.get().is_some()
}

#[cold]
pub(crate) fn run_loop(count: usize, threads: usize, task: &dyn Fn(usize)) {
    let mut ends = vec![replace_span(0); threads.min(count)];
    for index in 0..count {
        run_task(|| task(index));
        if let Some(earliest) = ends.iter_mut().min() {
            *earliest += replace_span(0);
        }
    }
    replace_span(ends.into_iter().max().unwrap_or(0));
}

fn run_task(task: impl FnOnce()) {
    let outer = OWN_WORK.replace(0);
    task();
    let work = OWN_WORK.replace(outer);
    let mut counts = COUNTS.get().unwrap_or_default();
    counts.tasks += usize::from(work > 0);
    counts.largest = counts.largest.max(work);
    COUNTS.set(Some(counts));
}

fn replace_span(span: usize) -> usize {
    let counts = COUNTS.get().unwrap_or_default();
    COUNTS.set(Some(Census { span, ..counts }));
    counts.span
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::for_each;

    #[test]
    fn a_nested_loop_is_shared_among_the_threads_that_the_outer_one_leaves() {
        let work = || {
            account(1);
            for_each(2, |_| for_each(3, |_| account(10)));
        };
        assert_eq!(census(1, work), Census { tasks: 1, work: 61, largest: 61, span: 61 });
        assert_eq!(census(2, work), Census { tasks: 3, work: 61, largest: 30, span: 31 });
        assert_eq!(census(4, work), Census { tasks: 7, work: 61, largest: 10, span: 21 });
    }
}
