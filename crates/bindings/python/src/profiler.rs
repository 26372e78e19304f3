//! The profiler's events and totals, in the forms that `mx.profiler` writes.

use parking_lot::Mutex;
use pyo3::prelude::*;
use remx::cuda::nvtx;
use remx::profile::{self, Kind, Subject};
use remx::profile_report::{self, Totals};
use remx::runtime::registry;

use crate::errors::{Interruption, detached};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<NvtxRange>()?;
    module.add_function(wrap_pyfunction!(nvtx_mark, module)?)?;
    module.add_function(wrap_pyfunction!(profile_watch, module)?)?;
    module.add_function(wrap_pyfunction!(profile_clock, module)?)?;
    module.add_function(wrap_pyfunction!(profile_record, module)?)?;
    module.add_function(wrap_pyfunction!(profile_trace, module)?)?;
    module.add_function(wrap_pyfunction!(profile_totals, module)?)
}

#[pyfunction]
fn profile_watch(eager: bool, graphs: bool, memory: bool) {
    let subjects = [(eager, Subject::Eager), (graphs, Subject::Graph), (memory, Subject::Memory)];
    let watched: Vec<_> = subjects.into_iter().filter(|(on, _)| *on).map(|(_, subject)| subject).collect();
    profile::watch(&watched);
}

#[pyfunction]
fn profile_clock() -> f64 {
    profile::now()
}

/// The kinds of event, by the letters that Chrome's traces give them.
const PHASES: [(char, Kind); 3] = [('X', Kind::Span), ('C', Kind::Level), ('i', Kind::Mark)];

#[pyfunction]
fn profile_record(phase: char, category: &str, name: &str, start: f64, value: f64) {
    let kind = PHASES.iter().find(|known| known.0 == phase).map_or(Kind::Mark, |known| known.1);
    profile::record((kind, category.into(), name.into()), start, value);
}

/// A range for NVIDIA's profilers, from now until `end`.
#[pyclass(frozen, module = "mxnet._core")]
struct NvtxRange(Mutex<Option<nvtx::Range>>);

#[pymethods]
impl NvtxRange {
    #[new]
    fn new(name: &str) -> Self {
        Self(Mutex::new(nvtx::Range::begin(name)))
    }

    fn end(&self) {
        self.0.lock().take();
    }
}

#[pyfunction]
fn nvtx_mark(name: &str) {
    nvtx::mark(name);
}

/// Waits for the work that has been timed, in a way that Ctrl-C ends. A fault is for those who read its results.
fn await_timers() -> remx::Result {
    let is_interruption =
        |error: &remx::Error| std::error::Error::source(error).is_some_and(|it| it.is::<Interruption>());
    registry::synchronize_all().or_else(|error| if is_interruption(&error) { Err(error) } else { Ok(()) })
}

/// The events so far, in the JSON of Chrome's traces.
#[pyfunction]
fn profile_trace(py: Python<'_>, clear: bool) -> PyResult<Vec<u8>> {
    detached(py, || await_timers().map(|()| profile_report::trace(clear).into_bytes()))
}

/// The totals so far, as JSON or as a table.
#[pyfunction]
fn profile_totals(py: Python<'_>, clear: bool, json: bool, sort_by: &str, ascending: bool) -> PyResult<String> {
    detached(py, || {
        await_timers()?;
        let totals = Totals::take(clear, sort_by, ascending)?;
        Ok(if json { totals.json() } else { totals.table() })
    })
}
