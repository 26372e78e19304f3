//! Hands eager calls to `_internal/deferred_compute.py` while a thread is in MXNet 2.0's deferred compute mode. That
//! module makes the call with the mode off, and gives each result the node that computes it.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::hooks;

/// The threads that are in the mode, so that others need not look up their own.
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(is_deferred_compute, module)?)?;
    module.add_function(wrap_pyfunction!(set_deferred_compute, module)?)
}

/// Whether eager calls on this thread also build a graph.
#[pyfunction]
#[inline]
pub fn is_deferred_compute() -> bool {
    THREADS.load(Relaxed) != 0 && IS_ON.get()
}

/// Sets `is_deferred_compute`, and returns what held before.
#[pyfunction]
fn set_deferred_compute(on: bool) -> bool {
    let before = IS_ON.replace(on);
    if on && !before {
        THREADS.fetch_add(1, Relaxed);
    } else if before && !on {
        THREADS.fetch_sub(1, Relaxed);
    }
    before
}

/// Calls the module's function of this name.
#[cold]
pub fn defer<'py>(py: Python<'py>, name: &str, args: impl PyCallArgs<'py>) -> PyResult<Bound<'py, PyAny>> {
    hooks::DEFERRED_COMPUTE.get(py)?.call1((name,))?.call1(args)
}
