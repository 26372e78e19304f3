//! The base class of `NDArray` and `mx.np.ndarray`.

mod methods;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use remx::graph::Entry;
use remx::{Array, invalid};

use crate::deferred_compute::{defer, is_deferred_compute};
use crate::errors::exception;
use crate::tracing;

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(name = "Array", module = "mxnet._core", subclass, frozen, weakref)]
#[derive(Default)]
pub struct PyArray {
    array: Slot,
    read_only: AtomicBool,
    /// What stands for it in the graph of deferred compute.
    node: Mutex<Option<Entry>>,
}

/// Filling a `OnceLock` is a twentieth of a call on small arrays, so only an array that is unpickled has one.
#[derive(Clone)]
enum Slot {
    Filled(Array),
    /// Empty between `__new__` and `__setstate__`.
    Unpickled(OnceLock<Box<Array>>),
}

impl Default for Slot {
    fn default() -> Self {
        Self::Unpickled(OnceLock::new())
    }
}

impl Slot {
    #[inline]
    fn get(&self) -> Option<&Array> {
        match self {
            Self::Filled(array) => Some(array),
            Self::Unpickled(array) => array.get().map(Box::as_ref),
        }
    }
}

impl From<Array> for PyArray {
    #[inline]
    fn from(array: Array) -> Self {
        Self { array: Slot::Filled(array), read_only: false.into(), node: Mutex::new(None) }
    }
}

impl PyArray {
    #[inline]
    pub fn array(&self) -> PyResult<&Array> {
        self.array.get().ok_or_else(|| exception(invalid!("this NDArray holds no data")))
    }

    /// The array of an object whose elements are about to be read or written.
    #[inline]
    pub fn operand<'a>(this: &'a Bound<Self>) -> PyResult<&'a Array> {
        tracing::note_use(this)?;
        this.get().array()
    }

    /// [`Self::operand`] for any object.
    #[inline]
    pub fn of<'a>(object: &'a Object) -> PyResult<&'a Array> {
        let wrong = |_| PyTypeError::new_err(format!("an NDArray is needed, not {}", object.get_type()));
        Self::operand(object.cast::<Self>().map_err(wrong)?)
    }

    pub fn all<'a>(objects: &'a [Object]) -> PyResult<Vec<&'a Array>> {
        objects.iter().map(Self::of).collect()
    }

    pub fn fill(&self, array: Array) -> PyResult<()> {
        if let Slot::Unpickled(slot) = &self.array
            && slot.set(Box::new(array)).is_ok()
        {
            return Ok(());
        }
        Err(exception(invalid!("this NDArray already holds data")))
    }

    pub fn for_writing<'a>(this: &'a Bound<Self>) -> PyResult<&'a Array> {
        if this.get().read_only.load(Relaxed) {
            return Err(PyValueError::new_err("the array is read-only"));
        }
        if is_deferred_compute() {
            defer(this.py(), "check_write", (this,))?;
        }
        Self::operand(this)
    }
}
