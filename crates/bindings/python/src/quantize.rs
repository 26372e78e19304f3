//! The three steps that quantize a graph. See [`remx::graph::quantize`].

use std::collections::{HashMap, HashSet};

use pyo3::prelude::*;
use remx::Array;
use remx::graph::quantize::{self, Layer, Options, Parameters, Signedness, Statistics};

use crate::array::PyArray;
use crate::classes::{is_numpy, wrap_array, wrap_symbol};
use crate::errors::{detached, guard};
use crate::symbol::PySymbol;

type Object<'py> = Bound<'py, PyAny>;
type Arrays<'py> = HashMap<String, Object<'py>>;
/// The fields of a [`Layer`].
type PlainLayer = (String, &'static str, Option<String>, Option<String>);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(quantize_layers, module)?)?;
    module.add_function(wrap_pyfunction!(quantize_weights, module)?)?;
    module.add_function(wrap_pyfunction!(calibrate_layers, module)?)
}

fn read(arrays: &Arrays) -> PyResult<Parameters> {
    let tensor = |array: &Object| PyArray::of(array).and_then(|array| guard(|| Ok(array.read()?.detach())));
    arrays.iter().map(|(name, array)| Ok((name.clone(), tensor(array)?))).collect()
}

fn wrap(py: Python<'_>, tensors: Parameters) -> PyResult<Arrays<'_>> {
    let array = |tensor| wrap_array(py, guard(|| Array::here(tensor))?, false);
    tensors.into_iter().map(|(name, tensor)| Ok((name, array(tensor)?))).collect()
}

/// A graph whose layers read `int8` weights, and what became of each layer.
#[pyfunction]
fn quantize_layers<'py>(
    graph: &Object<'py>,
    parameters: Arrays<'py>,
    excluded_nodes: HashSet<String>,
    excluded_operators: Vec<String>,
    by_channel: bool,
    embeddings: bool,
) -> PyResult<(Object<'py>, Vec<PlainLayer>)> {
    let symbol = PySymbol::of(graph)?;
    let parameters = read(&parameters)?;
    let options = Options { excluded_nodes, excluded_operators, by_channel, embeddings };
    let (quantized, layers) = guard(|| quantize::quantize_layers(&symbol, &parameters, &options))?;
    let plain = |Layer { name, operator, data, obstacle }| (name, operator, data, obstacle);
    Ok((wrap_symbol(graph.py(), quantized, is_numpy(graph)?)?, layers.into_iter().map(plain).collect()))
}

/// The `int8` weights of such a graph, and their scales.
#[pyfunction]
fn quantize_weights<'py>(graph: &Object<'py>, parameters: Arrays<'py>) -> PyResult<Arrays<'py>> {
    let symbol = PySymbol::of(graph)?;
    let parameters = read(&parameters)?;
    wrap(graph.py(), detached(graph.py(), || quantize::quantize_weights(&symbol, &parameters))?)
}

/// Such a graph with fixed ranges, and its new parameters. See [`Statistics`] for the means.
#[pyfunction]
fn calibrate_layers<'py>(
    graph: &Object<'py>,
    parameters: Arrays<'py>,
    ranges: HashMap<String, (f64, f64)>,
    mut means: HashMap<String, [Vec<f32>; 2]>,
    signed: bool,
) -> PyResult<(Object<'py>, Arrays<'py>)> {
    let py = graph.py();
    let symbol = PySymbol::of(graph)?;
    let parameters = read(&parameters)?;
    let signedness = if signed { Signedness::Signed } else { Signedness::Unsigned };
    let mut statistics = HashMap::new();
    for (name, range) in ranges {
        let means = means.remove(&name).unwrap_or_default();
        statistics.insert(name, Statistics { range, means });
    }
    let (calibrated, made) = detached(py, || quantize::calibrate(&symbol, &parameters, &statistics, signedness))?;
    Ok((wrap_symbol(py, calibrated, is_numpy(graph)?)?, wrap(py, made)?))
}
