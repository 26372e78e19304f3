//! An operator as a Python function, for arrays or for symbols. Its signature and documentation come from the registry.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use remx::graph::Symbol;
use remx::operator::Definition;
use remx::{Array, Attrs, Op, bail};
use smallvec::SmallVec;

use crate::amp::Autocast;
use crate::array::PyArray;
use crate::classes::{check_same_kind, wrap_array, wrap_arrays, wrap_symbol};
use crate::deferred_compute::{defer, is_deferred_compute};
use crate::errors::{guard, sized};
use crate::recent::RecentOps;
use crate::symbol::PySymbol;
use crate::{hooks, text};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Function>()?;
    module.add_function(wrap_pyfunction!(operator_names, module)?)
}

/// Every name and alias in the registry.
#[pyfunction]
fn operator_names() -> Vec<&'static str> {
    Definition::all_names().collect()
}

#[pyclass(frozen, module = "mxnet._core")]
pub struct Function {
    definition: &'static Definition,
    /// The name or alias that it was asked for by, which also names the nodes that it makes.
    #[pyo3(get)]
    operator: String,
    #[pyo3(get)]
    symbolic: bool,
    numpy: bool,
    has_num_args: bool,
    recent: RecentOps,
}

type Object<'py> = Bound<'py, PyAny>;

/// The arguments of a call, sorted by their roles.
#[derive(Default)]
struct Arguments<'py> {
    /// The inputs that were given by position, where `None` leaves one out.
    positional: SmallVec<[Option<Object<'py>>; 4]>,
    named: Vec<(String, Object<'py>)>,
    attrs: Attrs,
    out: Option<Object<'py>>,
    name: Option<Object<'py>>,
    attr: Option<Object<'py>>,
}

#[pymethods]
impl Function {
    #[new]
    #[pyo3(signature = (operator, symbolic = false, numpy = false))]
    fn new(operator: String, symbolic: bool, numpy: bool) -> PyResult<Self> {
        let definition = guard(|| Definition::find(&operator))?;
        let has_num_args = definition.has_attr("num_args");
        Ok(Self { definition, operator, symbolic, numpy, has_num_args, recent: RecentOps::new() })
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> PyResult<Object<'py>> {
        if !self.symbolic && is_deferred_compute() {
            return defer(args.py(), "call", (&self.operator, self.numpy, args, kwargs));
        }
        let mut call = self.sort(args, kwargs)?;
        if self.has_num_args && call.attrs.text("num_args").is_none() {
            call.attrs.set("num_args", (call.positional.iter().flatten().count() + call.named.len()).to_string());
        }
        if self.symbolic { self.on_symbols(args.py(), call) } else { self.on_arrays(args.py(), call) }
    }

    /// Makes the function a method when it is the attribute of a class.
    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<Object<'py>>,
        _owner: Option<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        static METHOD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let Some(instance) = instance else { return Ok(this.into_any()) };
        METHOD.import(this.py(), "types", "MethodType")?.call1((&this, instance))
    }

    /// Its name without the prefix that chooses a namespace.
    #[getter]
    fn __name__(&self) -> &str {
        let prefixes = ["_contrib_", "_linalg_", "_sparse_", "_image_", "_npx_", "_np_"];
        prefixes.iter().find_map(|prefix| self.operator.strip_prefix(prefix)).unwrap_or(&self.operator)
    }

    #[getter]
    fn __signature__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        hooks::SIGNATURE.get(this.py())?.call1((this,))
    }

    /// What the operator does.
    #[getter]
    fn summary(&self) -> &'static str {
        self.definition.doc
    }

    /// The name of each input, and whether it is a list.
    #[getter]
    fn inputs(&self) -> Vec<(&'static str, bool)> {
        self.definition.inputs.iter().map(|input| (input.name, input.list)).collect()
    }

    /// The name, the values, the default and the meaning of each attribute.
    #[getter]
    fn attributes(&self) -> Vec<(&'static str, String, Option<&'static str>, &'static str)> {
        self.definition
            .attrs
            .unwrap_or_default()
            .iter()
            .map(|attr| (attr.name, (attr.expected)(), attr.default, attr.doc))
            .collect()
    }

    fn __getnewargs__(&self) -> (&str, bool, bool) {
        (&self.operator, self.symbolic, self.numpy)
    }

    fn __repr__(&self) -> String {
        format!("<operator {} for {}>", self.operator, if self.symbolic { "symbols" } else { "arrays" })
    }
}

impl Function {
    fn is_input(&self, value: &Object) -> bool {
        if self.symbolic { value.is_instance_of::<PySymbol>() } else { value.is_instance_of::<PyArray>() }
    }

    #[cold]
    fn wrong_input(&self, which: impl std::fmt::Display, value: &Object) -> PyErr {
        let needed = if self.symbolic { "a Symbol" } else { "an NDArray" };
        let given = value.get_type();
        PyTypeError::new_err(format!("{}: {which} needs to be {needed}, but is of {given}", self.operator))
    }

    fn sort<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> PyResult<Arguments<'py>> {
        let Definition { inputs, attrs, .. } = self.definition;
        let mut call = Arguments::default();
        let mut args = args.iter();
        let count = if inputs.iter().any(|input| input.list) { usize::MAX } else { inputs.len() };
        for (index, value) in args.by_ref().take(count).enumerate() {
            if value.is_none() {
                call.positional.push(None);
            } else if self.is_input(&value) {
                call.positional.push(Some(value));
            } else {
                return Err(self.wrong_input(format_args!("input {index}"), &value));
            }
        }
        let last: &[_] = if self.symbolic { &["name", "attr"] } else { &["out", "name"] };
        let mut names = attrs.unwrap_or_default().iter().map(|attr| attr.name).chain(last.iter().copied());
        for value in args {
            let name =
                names.next().ok_or_else(|| PyTypeError::new_err(format!("{}: too many arguments", self.operator)))?;
            self.place(&mut call, name, value)?;
        }
        for (name, value) in kwargs.into_iter().flatten() {
            self.place(&mut call, name.cast::<PyString>()?.to_str()?, value)?;
        }
        Ok(call)
    }

    fn place<'py>(&self, call: &mut Arguments<'py>, name: &str, value: Object<'py>) -> PyResult<()> {
        let given = !value.is_none();
        match name {
            "out" => call.out = given.then_some(value),
            "name" => call.name = given.then_some(value),
            "attr" if self.symbolic => call.attr = given.then_some(value),
            _ if self.is_input(&value) => call.named.push((name.into(), value)),
            _ if value.is(hooks::UNSET.get(value.py())?) => {}
            _ if self.definition.inputs.iter().any(|input| input.name == name && !input.list) => {
                return if given { Err(self.wrong_input(name, &value)) } else { Ok(()) };
            }
            "dtype" | "out_dtype" | "ctx" if !given => {}
            "dtype" | "out_dtype" => call.attrs.set(name, text::of_dtype(&value)?),
            _ => call.attrs.set(name, text::of_value(&value, self.symbolic)?),
        }
        Ok(())
    }

    /// Puts each input at its port. Those given by position take the ports that names have left.
    fn arrange<'a, 'py>(&self, op: &Op, call: &'a Arguments<'py>) -> remx::Result<Vec<Option<&'a Object<'py>>>> {
        let ports = op.inputs();
        let mut inputs = vec![None; ports.len()];
        for (name, value) in &call.named {
            let Some(at) = ports.iter().position(|port| port.name == *name) else {
                let names: Vec<_> = ports.iter().map(|port| &port.name[..]).collect();
                bail!("with these attributes there is no input '{name}', only {}", names.join(", "));
            };
            inputs[at] = Some(value);
        }
        let is_port = |index: usize| {
            self.definition.inputs.get(index).is_some_and(|input| ports.iter().any(|port| port.name == input.name))
        };
        let mut positional =
            call.positional.iter().enumerate().filter(|(index, value)| value.is_some() || is_port(*index));
        for (input, (_, value)) in inputs.iter_mut().filter(|input| input.is_none()).zip(&mut positional) {
            *input = value.as_ref();
        }
        inputs.extend(positional.filter_map(|(_, value)| value.as_ref()).map(Some));
        Ok(inputs)
    }

    fn on_arrays<'py>(&self, py: Python<'py>, mut call: Arguments<'py>) -> PyResult<Object<'py>> {
        let op =
            guard(|| self.recent.get(std::mem::take(&mut call.attrs), |attrs| Op::define(self.definition, attrs)))?;
        let inputs: SmallVec<[_; 4]> = if call.named.is_empty() {
            call.positional.iter().flatten().collect()
        } else {
            guard(|| self.arrange(&op, &call).map_err(|error| op.blame(None, error)))?.into_iter().flatten().collect()
        };
        if !self.numpy && !self.operator.starts_with('_') {
            inputs.windows(2).try_for_each(|pair| check_same_kind(pair[0], pair[1]))?;
        }
        let inputs = inputs.into_iter().map(PyArray::of).collect::<PyResult<SmallVec<[&Array; 4]>>>()?;
        let size = if inputs.is_empty() { usize::MAX } else { inputs.iter().map(|input| input.size()).sum() };
        let Some(out) = &call.out else {
            let mut results = match Autocast::current() {
                Some(autocast) if !self.numpy => sized(py, size, || autocast.call(&op, &inputs, Op::call))?,
                _ => sized(py, size, || op.call(&inputs))?,
            };
            return match results.len() {
                1 => wrap_array(py, results.swap_remove(0), self.numpy),
                _ => wrap_arrays(py, results, self.numpy).map(Bound::into_any),
            };
        };
        // A call that writes to `out` has chosen its dtype, so mixed precision leaves it alone.
        let is_list = out.is_instance_of::<PyList>() || out.is_instance_of::<PyTuple>();
        let outs: SmallVec<[Object; 2]> =
            if is_list { out.try_iter()?.collect::<PyResult<_>>()? } else { [out.clone()].into_iter().collect() };
        let outs = outs.iter().map(PyArray::of).collect::<PyResult<SmallVec<[&Array; 2]>>>()?;
        let write = if self.numpy { Op::call_into_converting } else { Op::call_into };
        sized(py, size, || write(&op, &inputs, &outs))?;
        Ok(out.clone())
    }

    /// As in MXNet, `out` is accepted so that one call serves arrays and symbols. A symbol has nothing to write to.
    fn on_symbols<'py>(&self, py: Python<'py>, mut call: Arguments<'py>) -> PyResult<Object<'py>> {
        let (name, extra): (String, Vec<(String, String)>) =
            hooks::NAME_AND_ATTRS.get(py)?.call1((&call.name, &self.operator, &call.attr))?.extract()?;
        let op = guard(|| {
            let mut attrs = std::mem::take(&mut call.attrs);
            Symbol::hide_user_attrs(&mut attrs);
            Op::define(self.definition, attrs)
        })?;
        let inputs = guard(|| self.arrange(&op, &call).map_err(|error| op.blame(Some(&name), error)))?;
        let inputs =
            inputs.into_iter().map(|input| input.map(PySymbol::of).transpose()).collect::<PyResult<Vec<_>>>()?;
        let symbol =
            guard(|| Symbol::apply_with(op, &name, &inputs.iter().map(Option::as_ref).collect::<Vec<_>>(), extra))?;
        wrap_symbol(py, symbol, self.numpy)
    }
}
