//! The two ways to run a symbol.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use remx::autograd::GradReq;
use remx::graph::{Binding, Executor, Monitor, Symbol, compile, monitored};
use remx::{Array, Mode, Op, invalid};

use crate::array::PyArray;
use crate::classes::{context, wrap_array, wrap_arrays};
use crate::deferred_compute::{defer, is_deferred_compute};
use crate::errors::{detached, guard, in_python};
use crate::symbol::PySymbol;

type Object<'py> = Bound<'py, PyAny>;

/// A monitor that calls `callback(name, operator, array)`. As in MXNet, the names are bytes, and only an executor
/// shows its variables and gradients.
fn monitor(callback: Py<PyAny>, inputs: bool, of_executor: bool) -> Monitor {
    let show = move |name: &str, operator: &str, value| {
        let array = Array::here(value)?;
        Mode { recording: false, ..Mode::current() }.scope(|| {
            in_python(|py| {
                let [name, operator] = [name, operator].map(|text| PyBytes::new(py, text.as_bytes()));
                callback.call1(py, (name, operator, wrap_array(py, array, false)?)).map(drop)
            })
        })
    };
    Monitor { show: Arc::new(show), inputs, variables: of_executor, gradients: of_executor }
}

/// A symbol as one operator, which autograd records as any other. Its inputs are those of `list_inputs`.
#[pyclass(frozen, module = "mxnet._core")]
pub struct Compiled {
    op: Op,
    symbol: Symbol,
}

#[pymethods]
impl Compiled {
    #[new]
    #[pyo3(signature = (symbol, callback = None, monitor_all = false))]
    fn new(symbol: &Object, callback: Option<Py<PyAny>>, monitor_all: bool) -> PyResult<Self> {
        let symbol = PySymbol::of(symbol)?;
        let op = match callback {
            Some(callback) => monitored(&symbol, monitor(callback, monitor_all, false)),
            None => compile(&symbol),
        };
        Ok(Self { op, symbol })
    }

    #[pyo3(signature = (inputs, numpy = false))]
    fn __call__<'py>(this: &Bound<'py, Self>, inputs: Vec<Object<'py>>, numpy: bool) -> PyResult<Bound<'py, PyList>> {
        let py = this.py();
        let Self { op, symbol } = this.get();
        if is_deferred_compute() {
            return Ok(defer(py, "graph", (this, PySymbol::from(symbol.clone()), inputs, numpy))?.cast_into()?);
        }
        let inputs = PyArray::all(&inputs)?;
        wrap_arrays(py, detached(py, || op.call(&inputs))?, numpy)
    }
}

#[pyclass(name = "Executor", frozen, module = "mxnet._core")]
pub struct PyExecutor(Mutex<Executor>);

impl PyExecutor {
    fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut Executor) -> remx::Result<R> + Send) -> PyResult<R> {
        let busy = || invalid!("the executor is already running. Give each thread its own");
        detached(py, || work(&mut *self.0.try_lock().ok_or_else(busy)?))
    }
}

#[pymethods]
impl PyExecutor {
    /// Takes a value, a gradient array or `None`, and a `grad_req`, for each of `list_inputs`.
    #[new]
    fn new(symbol: &Object, bindings: Vec<(Object, Option<Object>, String)>, ctx: &Object) -> PyResult<Self> {
        let bind = |(value, grad, request): &(Object, Option<Object>, String)| {
            let request = guard(|| GradReq::named(request))?;
            let grad = grad.as_ref().map(PyArray::of).transpose()?.map(|grad| (grad.detach(), request));
            Ok(Binding { value: PyArray::of(value)?.detach(), grad })
        };
        let symbol = PySymbol::of(symbol)?;
        let bindings = bindings.iter().map(bind).collect::<PyResult<_>>()?;
        let context = context(ctx)?;
        guard(|| Executor::new(&symbol, bindings, context)).map(|executor| Self(Mutex::new(executor)))
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        wrap_arrays(py, self.with(py, |executor| Ok(executor.outputs().to_vec()))?, false)
    }

    fn place_outputs(&self, py: Python<'_>, group2ctx: BTreeMap<String, Object>) -> PyResult<()> {
        let groups = group2ctx.into_iter().map(|(group, ctx)| Ok((group, context(&ctx)?))).collect::<PyResult<_>>()?;
        self.with(py, |executor| executor.place_outputs(&groups))
    }

    fn write_to(&self, py: Python<'_>, outputs: Vec<Object>) -> PyResult<()> {
        let outputs = PyArray::all(&outputs)?.into_iter().map(Array::detach).collect();
        self.with(py, |executor| executor.write_to(outputs))
    }

    fn set_monitor(&self, py: Python<'_>, callback: Py<PyAny>, monitor_all: bool) -> PyResult<()> {
        self.with(py, |executor| {
            executor.set_monitor(monitor(callback, monitor_all, true));
            Ok(())
        })
    }

    fn forward(&self, py: Python<'_>, training: bool) -> PyResult<()> {
        self.with(py, |executor| executor.forward(training))
    }

    fn backward(&self, py: Python<'_>, head_grads: Vec<Object>, training: bool) -> PyResult<()> {
        let head_grads = PyArray::all(&head_grads)?;
        self.with(py, |executor| {
            remx::ensure!(
                training || !executor.used_batch_statistics(),
                "backward(is_train=False) cannot follow a forward pass for training that took statistics of its \
                 batch, as BatchNorm does. Give forward and backward the same is_train"
            );
            executor.backward(&head_grads)
        })
    }
}
