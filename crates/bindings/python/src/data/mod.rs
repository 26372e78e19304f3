//! Records, pictures and iterators.

mod batches;
mod pictures;
mod records;

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use remx::io::csv;
use remx::io::text::Lines;
use remx::{Array, Context};

use crate::classes::wrap_array;
use crate::errors::{detached, guard};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<batches::Batches>()?;
    module.add_class::<records::RecordReader>()?;
    module.add_class::<records::RecordWriter>()?;
    module.add_class::<TextLines>()?;
    module.add_function(wrap_pyfunction!(batches::describe_iterator, module)?)?;
    module.add_function(wrap_pyfunction!(pictures::decode_picture, module)?)?;
    module.add_function(wrap_pyfunction!(pictures::encode_picture, module)?)?;
    module.add_function(wrap_pyfunction!(pictures::imdecode, module)?)?;
    module.add_function(wrap_pyfunction!(records::fail_at_exit, module)?)?;
    module.add_function(wrap_pyfunction!(records::index_path, module)?)?;
    module.add_function(wrap_pyfunction!(read_csv, module)?)
}

/// A copy. Unlike `PyBytes::new`, it raises `MemoryError`.
pub fn python_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    // SAFETY: the pointer and the length are those of a slice, and the call gives a new reference to bytes, or null.
    unsafe {
        let object = pyo3::ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as isize);
        Ok(Bound::from_owned_ptr_or_err(py, object)?.cast_into_unchecked())
    }
}

/// The number and the bytes of each line of a file that is not blank.
#[pyclass(module = "mxnet._core")]
struct TextLines(Lines);

#[pymethods]
impl TextLines {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || Lines::of(path).map(Self))
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<(u64, Bound<'py, PyBytes>)>> {
        let Some(line) = guard(|| self.0.read())? else { return Ok(None) };
        guard(|| line.parse(|_| Ok(())))?;
        Ok(Some((line.number, python_bytes(py, line.bytes())?)))
    }
}

/// The rows of a CSV file, and the first of any lines of empty cells that close it.
#[pyfunction]
fn read_csv<'py>(py: Python<'py>, path: PathBuf, dtype: &str) -> PyResult<(Bound<'py, PyAny>, Option<u64>)> {
    let table = detached(py, || csv::read(&path, dtype.parse()?))?;
    let values = guard(|| Array::new(table.values, Context::default()))?;
    Ok((wrap_array(py, values, false)?, table.empty_from_line))
}
