//! Reading ONNX models.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyList;
use remx::onnx::{self, Description, Imported, Port};
use remx::{Array, Context};

use crate::classes::{wrap_arrays, wrap_symbol};
use crate::errors::detached;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(load_onnx, module)?)?;
    module.add_function(wrap_pyfunction!(describe_onnx, module)?)?;
    module.add_function(wrap_pyfunction!(importable_onnx_operators, module)?)
}

/// The name, the shape and ONNX's type code of each input or output.
type Ports = Vec<(String, Option<Vec<Option<usize>>>, i32)>;

/// The producer, the inputs and the outputs.
type Described = (String, Ports, Ports);

fn plain(Description { producer, inputs, outputs }: Description) -> Described {
    let ports = |ports: Vec<Port>| ports.into_iter().map(|port| (port.name, port.shape, port.type_code)).collect();
    (producer, ports(inputs), ports(outputs))
}

/// The symbol, the names and the values of its parameters, and its description.
type Loaded<'py> = (Bound<'py, PyAny>, Vec<String>, Bound<'py, PyList>, Described);

#[pyfunction]
fn load_onnx(py: Python<'_>, path: PathBuf) -> PyResult<Loaded<'_>> {
    let (symbol, names, arrays, description) = detached(py, || {
        let Imported { symbol, parameters, description } = onnx::import(&path)?;
        let (names, values): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        let arrays = values.into_iter().map(|value| Array::new(value, Context::default()));
        Ok((symbol, names, arrays.collect::<remx::Result<Vec<_>>>()?, description))
    })?;
    Ok((wrap_symbol(py, symbol, false)?, names, wrap_arrays(py, arrays, false)?, plain(description)))
}

#[pyfunction]
fn describe_onnx(py: Python<'_>, path: PathBuf) -> PyResult<Described> {
    detached(py, || onnx::describe(&path)).map(plain)
}

#[pyfunction]
fn importable_onnx_operators() -> Vec<&'static str> {
    onnx::importable_operators()
}
