//! Python values as the text of attributes.

use compact_str::{CompactString, ToCompactString};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyRange, PyString, PyTuple, PyType};
use remx::invalid;

use crate::errors::exception;
use crate::hooks;

/// A list may hold itself.
const MAX_NESTING: usize = 64;

/// Whether this is a Python number or a NumPy scalar.
pub fn is_number(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance(hooks::NUMBER_CLASSES.get(value.py())?)?)
}

/// What `str` gives, except that NumPy 2 does not get to write `np.int64(3)` inside a tuple. Floats take Python's own
/// form only where it is `kept`, because Rust's is quicker and means the same.
#[inline]
pub fn of_value(value: &Bound<'_, PyAny>, kept: bool) -> PyResult<CompactString> {
    of_nested(value, kept, 0)
}

fn of_nested(value: &Bound<'_, PyAny>, kept: bool, depth: usize) -> PyResult<CompactString> {
    if depth > MAX_NESTING {
        return Err(exception(invalid!("an attribute has lists deeper than the limit of {MAX_NESTING}")));
    }
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(text.to_str()?.into());
    }
    if let Ok(number) = value.cast_exact::<PyInt>()
        && let Ok(number) = number.extract::<i64>()
    {
        return Ok(number.to_compact_string());
    }
    if let Ok(truth) = value.cast::<PyBool>() {
        return Ok(if truth.is_true() { "True" } else { "False" }.into());
    }
    if !kept && let Ok(number) = value.cast_exact::<PyFloat>() {
        return Ok(number.value().to_compact_string());
    }
    let py = value.py();
    let is_tuple = value.is_instance_of::<PyTuple>();
    if is_tuple || value.is_instance_of::<PyList>() {
        let mut text = CompactString::from(if is_tuple { "(" } else { "[" });
        let mut count = 0;
        for item in value.try_iter()? {
            if count > 0 {
                text.push_str(", ");
            }
            text.push_str(&of_nested(&item?, kept, depth + 1)?);
            count += 1;
        }
        text.push_str(match count {
            _ if !is_tuple => "]",
            1 => ",)",
            _ => ")",
        });
        return Ok(text);
    }
    if !value.is_none()
        && !is_number(value)?
        && value.hasattr(intern!(py, "__len__"))?
        && !value.is_instance_of::<PyType>()
    {
        if value.hasattr(intern!(py, "tolist"))? {
            return of_nested(&value.call_method0(intern!(py, "tolist"))?, kept, depth + 1);
        }
        if value.is_instance_of::<PyRange>() {
            return of_value(PyTuple::new(py, value.extract::<Vec<i64>>()?)?.as_any(), kept);
        }
    }
    Ok(value.str()?.to_str()?.into())
}

/// The name of anything that NumPy takes as a dtype.
pub fn of_dtype(value: &Bound<'_, PyAny>) -> PyResult<CompactString> {
    of_value(&hooks::DTYPE_NAME.get(value.py())?.call1((value,))?, true)
}
