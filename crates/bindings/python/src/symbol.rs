//! The base class of `Symbol`.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use remx::graph::{Graph, Symbol, nest};
use remx::{DType, Mode, Partial, Storage, invalid};

use crate::errors::guard;

type Attrs = BTreeMap<String, String>;

/// A shape with `None` for what is unknown.
type Lens = Option<Vec<Option<usize>>>;

/// Methods that give a symbol give an instance of this class, which Python wraps in the class that it needs.
#[pyclass(name = "Symbol", module = "mxnet._core", subclass, frozen, weakref)]
pub struct PySymbol(Mutex<Symbol>);

impl From<Symbol> for PySymbol {
    fn from(symbol: Symbol) -> Self {
        Self(Mutex::new(symbol))
    }
}

impl PySymbol {
    pub fn symbol(&self) -> Symbol {
        self.0.lock().clone()
    }

    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Symbol> {
        let wrong = |_| PyTypeError::new_err(format!("a Symbol is needed, not {}", object.get_type()));
        Ok(object.cast::<Self>().map_err(wrong)?.get().symbol())
    }

    fn all(objects: &[Bound<'_, PyAny>]) -> PyResult<Vec<Symbol>> {
        objects.iter().map(Self::of).collect()
    }

    pub fn replace(&self, symbol: Symbol) {
        *self.0.lock() = symbol;
    }
}

fn types(codes: Vec<Option<i64>>) -> remx::Result<Vec<Option<DType>>> {
    codes.into_iter().map(|code| code.map(DType::from_code).transpose()).collect()
}

#[pymethods]
impl PySymbol {
    /// Another handle to the same graph, or an empty one for a pickle to fill.
    #[new]
    #[pyo3(signature = (handle = None))]
    fn new(handle: Option<&Bound<'_, Self>>) -> Self {
        handle.map(|handle| handle.get().symbol()).unwrap_or_default().into()
    }

    fn _become(&self, other: &Bound<'_, Self>) {
        self.replace(other.get().symbol());
    }

    #[staticmethod]
    fn _variable(name: &str) -> Self {
        Symbol::variable(name).into()
    }

    #[staticmethod]
    fn _group(symbols: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Symbol::group(&Self::all(&symbols)?).into())
    }

    #[staticmethod]
    fn _from_json(text: &str) -> PyResult<Self> {
        guard(|| Symbol::from_json(text)).map(Self::from)
    }

    /// A node of an operator that holds subgraphs.
    #[staticmethod]
    fn _nest(
        op: &str,
        attrs: Attrs,
        subgraphs: Vec<Bound<'_, PyAny>>,
        inputs: Vec<Bound<'_, PyAny>>,
        name: &str,
        extra: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let subgraphs = Self::all(&subgraphs)?;
        let inputs = Self::all(&inputs)?;
        let inputs: Vec<_> = inputs.iter().map(Some).collect();
        guard(|| Symbol::apply_with(nest(op, attrs.iter().collect(), subgraphs)?, name, &inputs, extra)).map(Self::from)
    }

    /// The calls that were made in a subgraph's scope, and a group of what each of their variables stands for.
    fn _cut(&self, scope: &str) -> (Self, Self) {
        let (body, sources) = self.symbol().cut(scope);
        (body.into(), sources.into())
    }

    /// Tells each output from every other that is alive.
    fn _ids(&self) -> Vec<(usize, usize)> {
        self.symbol().outputs.iter().map(|entry| (entry.node.id(), entry.output)).collect()
    }

    fn _partition(&self, operators: Vec<String>) -> PyResult<Self> {
        let operators: Vec<_> = operators.iter().map(String::as_str).collect();
        guard(|| self.symbol().partition(&operators)).map(Self::from)
    }

    fn _renamed(&self, name: &str) -> PyResult<Self> {
        guard(|| self.symbol().renamed(name)).map(Self::from)
    }

    fn _without_amp_casts(&self) -> Self {
        self.symbol().without_amp_casts().into()
    }

    fn _to_json(&self) -> PyResult<String> {
        guard(|| self.symbol().to_json(Mode::current().numpy_shapes))
    }

    /// The name of the node that gives the outputs, or `None` for a group.
    #[getter]
    fn name(&self) -> Option<String> {
        self.symbol().node().map(|node| node.name.clone())
    }

    /// The name of each output.
    fn list_outputs(&self) -> Vec<String> {
        self.symbol().outputs.iter().map(|entry| entry.name()).collect()
    }

    #[getter]
    fn _output_count(&self) -> usize {
        self.0.lock().outputs.len()
    }

    /// The name of each variable, and whether it is an auxiliary state.
    fn _variables(&self) -> Vec<(String, bool)> {
        self.symbol().variables().into_iter().map(|(node, aux)| (node.name.clone(), aux)).collect()
    }

    /// The name, the operator and the attributes of each node.
    fn _nodes(&self) -> Vec<(String, Option<&'static str>, Attrs)> {
        self.symbol()
            .nodes()
            .iter()
            .map(|node| (node.name.clone(), node.op.as_ref().map(|op| op.name()), node.attrs()))
            .collect()
    }

    fn _attrs(&self) -> Attrs {
        self.symbol().node().map(|node| node.attrs()).unwrap_or_default()
    }

    fn _set(&self, name: &str, value: &str) -> PyResult<()> {
        guard(|| {
            self.symbol().node().ok_or_else(|| invalid!("a group of symbols has no attributes"))?.set_attr(name, value)
        })
    }

    fn _select(&self, outputs: Vec<usize>) -> Self {
        let all = self.0.lock();
        Symbol { outputs: outputs.iter().filter_map(|&at| all.outputs.get(at).cloned()).collect() }.into()
    }

    fn _internals(&self) -> Self {
        self.symbol().internals().into()
    }

    fn _children(&self) -> Self {
        self.symbol().children().into()
    }

    /// A copy of the graph, with other symbols in place of the variables of these names.
    fn _substitute(&self, name: Option<&str>, replacements: HashMap<String, Bound<'_, Self>>) -> PyResult<Self> {
        guard(|| {
            let entry =
                |(name, symbol): (&String, &Bound<Self>)| Ok((name.clone(), symbol.get().symbol().single()?.clone()));
            let entries = replacements.iter().map(entry).collect::<remx::Result<HashMap<_, _>>>()?;
            Ok(self.symbol().substitute(name, |variable| entries.get(&variable.name).cloned()).into())
        })
    }

    /// From MXNet's form of a shape and a type code for each variable, those of the variables and of the outputs.
    fn _infer(&self, shapes: Vec<Option<Vec<i64>>>, codes: Vec<Option<i64>>) -> PyResult<[Vec<(Lens, usize)>; 2]> {
        let mode = Mode { numpy_shapes: Mode::current().numpy_shapes, ..Mode::default() };
        let partial =
            |lens: Option<Vec<i64>>| lens.map(|lens| Partial::from_mxnet(&lens, mode.numpy_shapes)).unwrap_or_default();
        let shapes: Vec<_> = shapes.into_iter().map(partial).collect();
        let found = guard(|| Graph::new(&self.symbol()).infer(&shapes, &types(codes)?, mode))?;
        let plain = |(shape, dtype): (Partial, DType)| (shape.dims().map(<[_]>::to_vec), dtype as usize);
        Ok([found.variables, found.outputs].map(|values| values.into_iter().map(plain).collect()))
    }

    /// For each variable, whether its gradient is row-sparse, given how some are stored.
    fn _row_sparse_gradients(&self, stypes: Vec<Option<String>>) -> PyResult<Vec<bool>> {
        guard(|| {
            let given = stypes.iter().map(|stype| stype.as_deref().map(Storage::named).transpose());
            Ok(Graph::new(&self.symbol()).row_sparse_gradients(&given.collect::<remx::Result<Vec<_>>>()?))
        })
    }

    fn _infer_types(&self, codes: Vec<Option<i64>>) -> PyResult<[Vec<Option<usize>>; 2]> {
        let found = guard(|| Graph::new(&self.symbol()).infer_types(&types(codes)?))?;
        Ok([found.variables, found.outputs]
            .map(|values| values.into_iter().map(|dtype| Some(dtype? as usize)).collect()))
    }
}
