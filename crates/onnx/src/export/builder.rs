//! Adds nodes and constants to a model, and works out at run time the lengths that are not fixed.

use remx_tensor::{DType, Result, Scalar, Tensor, invalid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{Attr, Call, Model, Node, Subgraph, type_code};
use super::size::Size;

/// A length is looked for among products of up to this many others.
const MAX_FACTORS: usize = 4;
/// Equal constants of up to this many elements are stored once.
const MAX_SHARED: usize = 16;

pub type Attrs = Vec<(&'static str, Attr)>;

/// A value in the model.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
}

impl Value {
    pub fn typed(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn shaped(self, shape: &[Size]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }
}

#[derive(Default)]
pub struct Builder {
    pub model: Model,
    /// The node of MXNet's graph that new values are named after.
    pub scope: String,
    names: FxHashSet<String>,
    counts: FxHashMap<String, usize>,
    constants: FxHashMap<(DType, Vec<usize>, Vec<u8>), Value>,
    /// The input of each `Reshape`, by the name of its output.
    reshaped: FxHashMap<String, Value>,
    /// The same for each `Cast` of a float to `F64`, which loses nothing.
    widened: FxHashMap<String, Value>,
    visible: Visible,
}

/// The values that new nodes can reuse.
#[derive(Clone, Default)]
struct Visible {
    calls: FxHashMap<Call, String>,
    /// The lengths that vary, each with a value and the axis of it that has that length.
    lengths: Vec<(Size, Value, i64)>,
    formulas: FxHashMap<Size, Option<Value>>,
}

/// Where a subgraph begins.
pub struct Mark {
    nodes: usize,
    visible: Visible,
}

pub fn varies(what: &str) -> remx_tensor::Error {
    invalid!("{what} changes with the length of a dynamic axis in a way that cannot be exported. Keep that axis fixed")
}

impl Builder {
    /// A name that nothing has yet, which is `wanted` if possible.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let count = self.counts.entry(wanted.to_owned()).or_default();
        while name.is_empty() || !self.names.insert(name.clone()) {
            *count += 1;
            name = format!("{wanted}_{count}");
        }
        name
    }

    /// Adds a node, even if there is one like it, and gives the name of its last output.
    pub fn push(&mut self, call: Call, outputs: usize) -> String {
        self.push_all(call, outputs, Vec::new()).swap_remove(outputs - 1)
    }

    /// [`Self::push`] for a node that may have subgraphs. It gives the names of all its outputs.
    pub fn push_all(&mut self, call: Call, outputs: usize, subgraphs: Vec<(&'static str, Subgraph)>) -> Vec<String> {
        let wanted = format!("{}/{}", self.scope, call.op);
        let outputs: Vec<_> = (0..outputs).map(|_| self.claim(&wanted)).collect();
        self.model.nodes.push(Node { call, outputs: outputs.clone(), subgraphs });
        outputs
    }

    pub fn mark(&self) -> Mark {
        Mark { nodes: self.model.nodes.len(), visible: self.visible.clone() }
    }

    /// Takes out the nodes that were added since a mark, and forgets their values.
    pub fn take_since(&mut self, mark: Mark) -> Vec<Node> {
        self.visible = mark.visible;
        self.model.nodes.split_off(mark.nodes)
    }

    pub fn call(op: &'static str, inputs: &[&Value], attrs: Attrs) -> Call {
        Call { op, inputs: inputs.iter().map(|input| input.name.clone()).collect(), attrs }
    }

    /// The result of an operator, which is taken to have the type and shape of its first input.
    pub fn node(&mut self, op: &'static str, inputs: &[&Value], attrs: Attrs) -> Value {
        let call = Self::call(op, inputs, attrs);
        let name = self.visible.calls.get(&call).cloned().unwrap_or_else(|| self.push(call.clone(), 1));
        self.visible.calls.insert(call, name.clone());
        Value { name, ..inputs[0].clone() }
    }

    /// The result of an operator that broadcasts its inputs, with the type of the last.
    pub fn pointwise(&mut self, op: &'static str, inputs: &[&Value]) -> Value {
        let mut shape = vec![Size::ONE; inputs.iter().map(|input| input.shape.len()).max().unwrap_or(0)];
        for input in inputs {
            let pairs = shape.iter_mut().rev().zip(input.shape.iter().rev());
            pairs.filter(|pair| *pair.1 != Size::ONE).for_each(|(len, own)| *len = *own);
        }
        self.node(op, inputs, vec![]).shaped(&shape).typed(inputs[inputs.len() - 1].dtype)
    }

    pub fn initializer(&mut self, name: &str, tensor: Tensor) -> Value {
        let shape = tensor.shape().iter().map(|&len| Size::from(len as i64)).collect();
        let value = Value { name: self.claim(name), dtype: tensor.dtype(), shape };
        self.model.initializers.push((value.name.clone(), tensor));
        value
    }

    pub fn constant(&mut self, tensor: Tensor) -> Result<Value> {
        if tensor.size() > MAX_SHARED {
            return Ok(self.initializer(&format!("{}/constant", self.scope), tensor));
        }
        let key = (tensor.dtype(), tensor.shape().to_vec(), tensor.with_bytes(<[u8]>::to_vec)?);
        let value = self.constants.get(&key).cloned().unwrap_or_else(|| self.initializer("constant", tensor));
        self.constants.insert(key, value.clone());
        Ok(value)
    }

    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<Value> {
        self.constant(Tensor::full(dtype, &[], value)?)
    }

    pub fn integers(&mut self, values: &[i64]) -> Result<Value> {
        self.constant(Tensor::vector(values)?)
    }

    pub fn cast(&mut self, value: &Value, dtype: DType) -> Value {
        if value.dtype == dtype {
            return value.clone();
        }
        if let Some(origin) = self.widened.get(&value.name).filter(|origin| origin.dtype == dtype) {
            return origin.clone().shaped(&value.shape);
        }
        let result = self.node("Cast", &[value], vec![("to", Attr::Int(type_code(dtype)))]).typed(dtype);
        if value.dtype.is_float() && dtype == DType::F64 {
            self.widened.insert(result.name.clone(), value.clone());
        }
        result
    }

    pub fn reshape(&mut self, value: &Value, shape: &[Size]) -> Result<Value> {
        if value.shape == shape {
            return Ok(value.clone());
        }
        if let Some(origin) = self.reshaped.get(&value.name).cloned() {
            return self.reshape(&origin, shape);
        }
        // ONNX works out one length by itself.
        let mut lens = shape.to_vec();
        let mut open = (0..shape.len()).filter(|&axis| shape[axis].fixed().is_none());
        let inferred = open.clone().find(|&axis| self.formula(shape[axis]).is_none()).or(open.next());
        if let Some(axis) = inferred {
            lens[axis] = Size::from(-1);
        }
        let lens = self.sizes(&lens)?;
        let result = self.node("Reshape", &[value, &lens], vec![]).shaped(shape);
        self.reshaped.insert(result.name.clone(), value.clone());
        Ok(result)
    }

    pub fn transpose(&mut self, value: &Value, order: &[usize]) -> Value {
        let shape: Vec<_> = order.iter().map(|&axis| value.shape[axis]).collect();
        let order = Attr::Ints(order.iter().map(|&axis| axis as i64).collect());
        self.node("Transpose", &[value], vec![("perm", order)]).shaped(&shape)
    }

    pub fn expand(&mut self, value: &Value, shape: &[Size]) -> Result<Value> {
        if Size::product(&value.shape) == Size::product(shape) {
            return self.reshape(value, shape);
        }
        let lens = self.sizes(shape)?;
        Ok(self.node("Expand", &[value, &lens], vec![]).shaped(shape))
    }

    /// The `I64` numbers below `len`.
    pub fn range(&mut self, len: Size) -> Result<Value> {
        let [start, end, step] = [Size::ZERO, len, Size::ONE].map(|number| self.size(number));
        Ok(self.node("Range", &[&start?, &end?, &step?], vec![]).shaped(&[len]))
    }

    /// Notes the lengths of a value, for formulas to use.
    pub fn learn(&mut self, value: &Value) {
        for (&len, axis) in value.shape.iter().zip(0..) {
            if len.fixed().is_none() && self.visible.lengths.iter().all(|known| known.0 != len) {
                self.visible.lengths.push((len, value.clone(), axis));
                self.visible.formulas.retain(|_, formula| formula.is_some());
            }
        }
    }

    /// A number as an `I64` scalar.
    pub fn size(&mut self, size: Size) -> Result<Value> {
        if let Some(fixed) = size.fixed() {
            return self.scalar(DType::I64, fixed);
        }
        let vector = self.sizes(&[size])?;
        self.reshape(&vector, &[])
    }

    /// Numbers as an `I64` vector.
    pub fn sizes(&mut self, sizes: &[Size]) -> Result<Value> {
        if let Some(fixed) = sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>() {
            return self.integers(&fixed);
        }
        let parts = sizes.iter().map(|&size| self.formula(size).ok_or_else(|| varies("a shape")));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let [only] = &parts[..] else {
            let whole = self.concat(&parts.iter().collect::<Vec<_>>(), 0);
            return Ok(whole.shaped(&[Size::from(sizes.len() as i64)]));
        };
        Ok(only.clone())
    }

    /// A vector that holds one number, if that is a linear function of some product of known lengths.
    pub fn formula(&mut self, size: Size) -> Option<Value> {
        if let Some(fixed) = size.fixed() {
            return self.integers(&[fixed]).ok();
        }
        let formula = self.visible.formulas.get(&size).cloned().unwrap_or_else(|| self.derive(size));
        self.visible.formulas.insert(size, formula.clone());
        formula
    }

    fn derive(&mut self, size: Size) -> Option<Value> {
        // A value's own length is right even where a line would go below zero.
        let own = self.visible.lengths.iter().position(|known| known.0 == size).map(|at| (vec![at], [1, 0, 1]));
        let (factors, line) =
            own.or_else(|| (1..=MAX_FACTORS).find_map(|count| self.search(size, Size::ONE, 0, count)))?;
        let mut product = None;
        for factor in factors {
            let (_, value, axis) = self.visible.lengths[factor].clone();
            let len = self.len_of(&value, axis).shaped(&[Size::ONE]);
            product = Some(product.map_or(len.clone(), |product| self.pointwise("Mul", &[&product, &len])));
        }
        let mut value = product?;
        let [scale, shift, divisor] = line;
        for (op, number, identity) in [("Mul", scale, 1), ("Add", shift, 0), ("Div", divisor, 1)] {
            if number != identity {
                let number = self.integers(&[number]).ok()?;
                value = self.pointwise(op, &[&value, &number]);
            }
        }
        Some(value)
    }

    /// Finds `count` lengths, from `first` on, that turn `term` into a product that `size` is linear in.
    fn search(&self, size: Size, term: Size, first: usize, count: usize) -> Option<(Vec<usize>, [i64; 3])> {
        if count == 0 {
            return Some((Vec::new(), size.line_through(term)?));
        }
        (first..self.visible.lengths.len()).find_map(|factor| {
            let (mut factors, line) = self.search(size, term * self.visible.lengths[factor].0, factor, count - 1)?;
            factors.push(factor);
            Some((factors, line))
        })
    }
}
