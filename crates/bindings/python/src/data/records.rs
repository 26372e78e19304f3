//! RecordIO files.

use std::path::PathBuf;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use remx::io::recordio::{self, Reader, Writer};
use remx::{Result, bail};

use super::python_bytes;
use crate::errors::{detached, guard};
use crate::files::local_path;

/// The file to read as the index of some records.
#[pyfunction]
pub fn index_path(py: Python<'_>, records: PathBuf, index: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    local_path(py, recordio::index_path(&records, &index))
}

/// Makes this process end with status 1, after Python has run its own exit handlers and flushed its files.
#[pyfunction]
pub fn fail_at_exit() {
    static FAILED_PROCESS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn fail() {
        if FAILED_PROCESS.load(Ordering::Relaxed) == process::id() {
            process::exit(1);
        }
    }
    if FAILED_PROCESS.swap(process::id(), Ordering::Relaxed) == 0 {
        // SAFETY: the GIL is held, and `fail` does not use Python.
        unsafe { pyo3::ffi::Py_AtExit(Some(fail)) };
    }
}

/// Reads records by position, so it has no state for threads or forks to disturb.
#[pyclass(frozen, module = "mxnet._core")]
pub struct RecordReader(Reader);

#[pymethods]
impl RecordReader {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || Reader::open(path).map(Self))
    }

    /// The position after the last record.
    #[getter]
    fn end(&self) -> u64 {
        self.0.end()
    }

    /// The record at a position, and the position of the next.
    fn read<'py>(&self, py: Python<'py>, position: u64) -> PyResult<(Bound<'py, PyBytes>, u64)> {
        let mut record = Vec::new();
        let next = detached(py, || self.0.read(position, &mut record))?;
        Ok((python_bytes(py, &record)?, next))
    }
}

/// Writes records, in the process that made it.
#[pyclass(module = "mxnet._core")]
pub struct RecordWriter {
    writer: Option<Writer>,
    process: u32,
}

impl RecordWriter {
    fn writer(&mut self) -> Result<&mut Writer> {
        match &mut self.writer {
            Some(writer) if self.process == process::id() => Ok(writer),
            _ => bail!("a record file can be written only by the process that opened it"),
        }
    }
}

#[pymethods]
impl RecordWriter {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, index: Option<PathBuf>) -> PyResult<Self> {
        detached(py, || {
            let mut writer = Writer::create(path)?;
            if let Some(index) = index {
                writer = writer.with_index(&index)?;
            }
            Ok(Self { writer: Some(writer), process: process::id() })
        })
    }

    /// Whether a write or a commit has raised, after which nothing more can be saved.
    #[getter]
    fn has_failed(&self) -> bool {
        self.writer.as_ref().is_some_and(Writer::has_failed)
    }

    /// Where the next record will start.
    fn position(&mut self) -> PyResult<u64> {
        guard(|| Ok(self.writer()?.position()))
    }

    /// Appends a record, and gives its position.
    fn write(&mut self, record: &[u8]) -> PyResult<u64> {
        let position = self.position()?;
        guard(|| self.writer()?.write(record))?;
        Ok(position)
    }

    /// Lists the record at a position in the index.
    fn index(&mut self, key: &str, position: u64) -> PyResult<()> {
        guard(|| self.writer()?.index(key, position))
    }

    /// Puts the records so far on the disk, under the file's name.
    fn commit(&mut self) -> PyResult<()> {
        guard(|| self.writer()?.commit())
    }
}

impl Drop for RecordWriter {
    fn drop(&mut self) {
        // The child of a fork must neither flush its parent's buffer nor remove its file.
        if self.process != process::id() {
            std::mem::forget(self.writer.take());
        }
    }
}
