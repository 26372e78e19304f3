//! Saving and loading.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use remx::io::arrays::{self, Saved};
use remx::io::npy;

use crate::array::PyArray;
use crate::classes::wrap_array;
use crate::data::python_bytes;
use crate::errors::detached;

type Object<'py> = Bound<'py, PyAny>;

/// The arrays of a file, and their names if it has any.
type Contents<'py> = (Vec<Option<Object<'py>>>, Vec<String>);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    remx::io::remote::register(&crate::remote::Fsspec);
    module.add_function(wrap_pyfunction!(is_stream, module)?)?;
    module.add_function(wrap_pyfunction!(load_arrays, module)?)?;
    module.add_function(wrap_pyfunction!(local_path, module)?)?;
    module.add_function(wrap_pyfunction!(parse_arrays, module)?)?;
    module.add_function(wrap_pyfunction!(read_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(save_arrays, module)?)?;
    module.add_function(wrap_pyfunction!(save_npy, module)?)?;
    module.add_function(wrap_pyfunction!(save_npz, module)?)?;
    module.add_function(wrap_pyfunction!(save_bytes, module)?)
}

/// The path that a `file://` URL stands for, or any other path as it is.
#[pyfunction]
pub fn local_path(py: Python<'_>, path: PathBuf) -> PyResult<Object<'_>> {
    // PyO3 would decode it as UTF-8, which in another locale names another file.
    let bytes = remx::io::local_path(&path).as_os_str().as_encoded_bytes();
    py.import("os")?.call_method1("fsdecode", (bytes,))
}

/// Whether a path is a pipe, or an `s3://` or `hdfs://` URL.
#[pyfunction]
fn is_stream(path: PathBuf) -> bool {
    remx::io::is_stream(&path)
}

/// The contents of a file or a stream.
#[pyfunction]
fn read_bytes(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyBytes>> {
    python_bytes(py, &detached(py, || remx::io::read_file(path))?)
}

fn contents(py: Python<'_>, saved: Saved, numpy: bool) -> PyResult<Contents<'_>> {
    let arrays = saved.arrays.into_iter().map(|array| array.map(|array| wrap_array(py, array, numpy)).transpose());
    Ok((arrays.collect::<PyResult<_>>()?, saved.names))
}

#[pyfunction]
#[pyo3(signature = (path, numpy = false))]
fn load_arrays(py: Python<'_>, path: PathBuf, numpy: bool) -> PyResult<Contents<'_>> {
    contents(py, detached(py, || arrays::load(path))?, numpy)
}

#[pyfunction]
#[pyo3(signature = (bytes, numpy = false))]
fn parse_arrays<'py>(py: Python<'py>, bytes: &[u8], numpy: bool) -> PyResult<Contents<'py>> {
    contents(py, detached(py, || arrays::from_bytes(bytes))?, numpy)
}

#[pyfunction]
fn save_arrays(py: Python<'_>, path: PathBuf, values: Vec<Object>, names: Vec<String>) -> PyResult<()> {
    let values = PyArray::all(&values)?;
    detached(py, || arrays::save(path, &values, &names))
}

#[pyfunction]
fn save_npy(py: Python<'_>, path: PathBuf, value: Object) -> PyResult<()> {
    let value = PyArray::of(&value)?;
    detached(py, || npy::save(path, value))
}

#[pyfunction]
fn save_npz(py: Python<'_>, path: PathBuf, values: Vec<Object>, names: Vec<String>) -> PyResult<()> {
    let values = PyArray::all(&values)?;
    detached(py, || {
        remx::ensure!(names.len() == values.len(), "there are {} names for {} arrays", names.len(), values.len());
        npy::save_archive(path, names.iter().map(String::as_str).zip(values))
    })
}

/// Replaces a file only once the new one is whole and on the disk.
#[pyfunction]
fn save_bytes(py: Python<'_>, path: PathBuf, bytes: &[u8]) -> PyResult<()> {
    detached(py, || remx::io::write_atomically(&path, |file| Ok(file.write_all(bytes)?)))
}
