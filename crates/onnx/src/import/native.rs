//! Finds MXNet's own operator for a node, or for a few nodes that spell one layer. Each rule holds only where the two
//! mean exactly the same, and gives `None` elsewhere.

use remx_symbol::Entry;
use remx_tensor::operator::{Dims, List};
use remx_tensor::{Attrs, DType, Result, Shape, Tuple, attrs};

use super::resolve::{Node, ValueId};
use super::translate::{Translator, apply};

/// The operators without attributes that only have another name.
const RENAMED: [(&str, &str); 16] = [
    ("Abs", "abs"),
    ("Add", "broadcast_add"),
    ("Ceil", "ceil"),
    ("Cos", "cos"),
    ("Div", "broadcast_div"),
    ("Erf", "erf"),
    ("Exp", "exp"),
    ("Floor", "floor"),
    ("Log", "log"),
    ("Mul", "broadcast_mul"),
    ("Neg", "negative"),
    ("Reciprocal", "reciprocal"),
    ("Sign", "sign"),
    ("Sin", "sin"),
    ("Sqrt", "sqrt"),
    ("Sub", "broadcast_sub"),
];

/// Arithmetic with a number: the operator for a number that comes second, and for one that comes first.
const WITH_NUMBER: [(&str, &str, Option<&str>); 5] = [
    ("Add", "_plus_scalar", Some("_plus_scalar")),
    ("Sub", "_minus_scalar", Some("_rminus_scalar")),
    ("Mul", "_mul_scalar", Some("_mul_scalar")),
    ("Div", "_div_scalar", Some("_rdiv_scalar")),
    // The base of a power may be an integer beside any exponent, so this rule is only for whole exponents.
    ("Pow", "_power_scalar", None),
];

/// A call of one of MXNet's operators.
struct Layer {
    op: &'static str,
    attrs: Attrs,
    inputs: Vec<ValueId>,
    /// The constants that follow those, which the layer learns.
    weights: Vec<ValueId>,
    /// The auxiliary states that follow those.
    states: Vec<ValueId>,
    /// Whether the first weight is stored transposed.
    transposes: bool,
}

impl Layer {
    fn new(op: &'static str, attrs: Attrs, input: ValueId) -> Self {
        Self { op, attrs, inputs: vec![input], weights: Vec::new(), states: Vec::new(), transposes: false }
    }

    fn learning(self, weights: impl IntoIterator<Item = Option<ValueId>>) -> Self {
        Self { weights: weights.into_iter().flatten().collect(), ..self }
    }
}

fn attr<T: remx_tensor::operator::Attribute>(node: &Node, name: &str) -> Option<T> {
    node.attrs.get(name).ok().flatten()
}

impl<'g> Translator<'g> {
    pub fn native(&mut self, node: &Node) -> Result<Option<Entry>> {
        let is_single = node.outputs[1..].iter().all(|&output| self.values[output].uses == 0);
        let Some(layer) = self.layer(node).filter(|_| is_single) else { return Ok(None) };
        if layer.transposes {
            let weight = &mut self.values[layer.weights[0]].constant;
            *weight = weight.as_ref().map(|weight| weight.t()).transpose()?;
        }
        for &weight in &layer.weights {
            self.values[weight].is_weight = true;
        }
        let mut entries = Vec::new();
        for &input in layer.inputs.iter().chain(&layer.weights) {
            entries.push(self.entry(input)?);
        }
        for &state in &layer.states {
            entries.push(self.parameter(state)?);
        }
        Ok(apply(layer.op, layer.attrs, &self.values[node.outputs[0]].name, &entries)?.into_iter().next())
    }

    fn layer(&self, node: &Node) -> Option<Layer> {
        let x = node.input(0)?;
        let unary = |op, attrs| Some(Layer::new(op, attrs, x));
        let axis = attr::<i64>(node, "axis");
        match node.row.name {
            "Conv" | "ConvTranspose" => self.convolution(node),
            "MaxPool" | "AveragePool" => pooling(node),
            "GlobalAveragePool" => unary("Pooling", attrs!(global_pool = "True", pool_type = "avg", kernel = "()")),
            "Gemm" | "MatMul" => self.dense(node),
            "Add" => self.biased_dense(node).or_else(|| self.spelled_layer_norm(node)).or_else(|| self.plain(node)),
            "DequantizeLinear" => self.fake_quantize(node),
            "BatchNormalization" => self.batch_norm(node),
            "LayerNormalization"
                if axis.unwrap_or(-1) == -1 && attr(node, "stash_type").unwrap_or(DType::F32) == DType::F32 =>
            {
                self.layer_norm(x, node.input(1)?, node.input(2)?, attr(node, "epsilon").unwrap_or(1e-5))
            }
            "InstanceNormalization" => {
                node.inputs[1..].iter().flatten().try_for_each(|&weight| self.weight_shape(weight).map(drop))?;
                let layer = Layer::new("InstanceNorm", attrs!(eps = attr(node, "epsilon").unwrap_or(1e-5)), x);
                // Exporters spell group normalisation so, with ones and zeros that were never learnt.
                let is_learnt = self.values[node.input(1)?].is_weight;
                is_learnt.then(|| layer.learning([node.input(1), node.input(2)]))
            }
            "Relu" | "Sigmoid" | "Tanh" => unary("Activation", attrs!(act_type = node.row.name.to_lowercase())),
            "LeakyRelu" => unary("LeakyReLU", attrs!(act_type = "leaky", slope = attr(node, "alpha").unwrap_or(0.01))),
            "Elu" => unary("LeakyReLU", attrs!(act_type = "elu", slope = attr(node, "alpha").unwrap_or(1.0))),
            "Gelu" if node.attrs.text("approximate") != Some("tanh") => unary("LeakyReLU", attrs!(act_type = "gelu")),
            "Clip" => unary("clip", attrs!(a_min = self.number(node.input(1)?)?, a_max = self.number(node.input(2)?)?)),
            "Softmax" | "LogSoftmax" if axis == Some(-1) || node.attrs.text("flatten").is_none() => {
                let op = if node.row.name == "Softmax" { "softmax" } else { "log_softmax" };
                unary(op, attrs!(axis = axis.unwrap_or(-1)))
            }
            "Dropout" if node.input(2).is_none_or(|mode| self.is_false(mode)) => {
                unary("Dropout", attrs!(p = node.input(1).map_or(Some(0.5), |ratio| self.number(ratio))?))
            }
            "Transpose" => unary("transpose", attrs!(axes = node.attrs.text("perm").unwrap_or("()"))),
            "Flatten" if axis.unwrap_or(1) == 1 => unary("Flatten", attrs!()),
            "Cast" => unary("Cast", attrs!(dtype = attr::<DType>(node, "to")?)),
            "Concat" => self.on_all_inputs(node, "Concat", attrs!(num_args = node.inputs.len(), dim = axis?)),
            _ => self.plain(node),
        }
    }

    fn plain(&self, node: &Node) -> Option<Layer> {
        if let Some(layer) = self.with_number(node) {
            return Some(layer);
        }
        self.on_all_inputs(node, RENAMED.iter().find(|names| names.0 == node.row.name)?.1, attrs!())
    }

    /// A literal reads better in the node that uses it than in one of its own.
    fn on_all_inputs(&self, node: &Node, op: &'static str, attrs: Attrs) -> Option<Layer> {
        let inputs = node.inputs.iter().map(|input| input.filter(|&input| self.literal(input).is_none()));
        Some(Layer { inputs: inputs.collect::<Option<_>>()?, ..Layer::new(op, attrs, node.input(0)?) })
    }

    fn with_number(&self, node: &Node) -> Option<Layer> {
        let &(name, second, first) = WITH_NUMBER.iter().find(|names| names.0 == node.row.name)?;
        let [a, b] = [node.input(0)?, node.input(1)?];
        match (self.number(a), self.number(b)) {
            (_, Some(number)) if name != "Pow" || number.fract() == 0.0 => {
                Some(Layer::new(second, attrs!(scalar = format!("{number:?}")), a))
            }
            (Some(number), _) => Some(Layer::new(first?, attrs!(scalar = format!("{number:?}")), b)),
            _ => None,
        }
    }

    /// The value of a floating-point constant with no axes.
    fn number(&self, value: ValueId) -> Option<f64> {
        self.literal(value).filter(|literal| literal.rank() == 0 && literal.dtype().is_float())?.item().ok()
    }

    fn is_false(&self, value: ValueId) -> bool {
        self.literal(value).is_some_and(|literal| literal.item::<f64>().is_ok_and(|flag| flag == 0.0))
    }

    /// The shape of a constant that a layer could learn.
    fn weight_shape(&self, value: ValueId) -> Option<Shape> {
        let constant = self.values[value].constant.as_ref()?;
        (constant.dtype().is_float() && constant.size() > 0).then(|| constant.shape().into())
    }

    fn is_vector(&self, value: ValueId, len: usize) -> bool {
        self.weight_shape(value).is_some_and(|shape| shape[..] == [len])
    }

    /// The node that gives a value, if it is of this kind and the value has so many readers.
    fn made_by(&self, value: ValueId, op: &str, uses: usize) -> Option<&'g Node> {
        self.producer(value).filter(|node| node.row.name == op && self.values[value].uses == uses)
    }

    /// The node of this kind that gives one input of a commutative node alone, and the other input.
    fn either_made_by(&self, node: &Node, op: &str) -> Option<(&'g Node, ValueId)> {
        let [a, b] = [node.input(0)?, node.input(1)?];
        [(a, b), (b, a)].into_iter().find_map(|(made, other)| Some((self.made_by(made, op, 1)?, other)))
    }

    fn convolution(&self, node: &Node) -> Option<Layer> {
        let shape = self.weight_shape(node.input(1)?)?;
        let [first, second, kernel @ ..] = &shape[..] else { return None };
        let groups = attr::<usize>(node, "group").unwrap_or(1);
        let is_transposed = node.row.name == "ConvTranspose";
        let filters = if is_transposed { second.checked_mul(groups)? } else { *first };
        let fits = node.input(2).is_none_or(|bias| self.is_vector(bias, filters))
            && node.attrs.text("output_shape").is_none()
            && attr::<Dims>(node, "kernel_shape").is_none_or(|stated| stated[..] == *kernel);
        let mut attrs = window_attrs(node, kernel).filter(|_| fits)?;
        attrs = attrs.with("num_filter", filters).with("num_group", groups).with("no_bias", node.input(2).is_none());
        for (own, mxnets) in [("dilations", "dilate"), ("output_padding", "adj")] {
            if let Some(value) = node.attrs.text(own) {
                attrs.set(mxnets, value);
            }
        }
        let op = if is_transposed { "Deconvolution" } else { "Convolution" };
        Some(Layer::new(op, attrs, node.input(0)?).learning([node.input(1), node.input(2)]))
    }

    /// `Gemm` or `MatMul` with a matrix of weights.
    fn dense(&self, node: &Node) -> Option<Layer> {
        let weight = node.input(1)?;
        let [rows, columns] = self.weight_shape(weight)?[..] else { return None };
        let transposes = !attr(node, "transB").unwrap_or(false);
        let units = if transposes { columns } else { rows };
        let fits = ["alpha", "beta"].iter().all(|factor| attr(node, factor).unwrap_or(1.0) == 1.0)
            && !attr(node, "transA").unwrap_or(false)
            && node.input(2).is_none_or(|bias| self.is_vector(bias, units))
            // A constant that `MatMul` reads may be a fixed map, such as a bank of filters.
            && (node.row.name == "Gemm" || self.values[weight].is_weight)
            && (!transposes || self.values[weight].uses == 1);
        let attrs = attrs!(num_hidden = units, no_bias = node.input(2).is_none(), flatten = false);
        let layer = Layer::new("FullyConnected", attrs, node.input(0)?).learning([Some(weight), node.input(2)]);
        fits.then_some(Layer { transposes, ..layer })
    }

    /// An `Add` of a bias to a `MatMul` that has become `FullyConnected`, and whose weight is transposed already.
    fn biased_dense(&self, add: &Node) -> Option<Layer> {
        let (matmul, bias) = self.either_made_by(add, "MatMul")?;
        let weight = matmul.input(1)?;
        let [units, _] = self.weight_shape(weight)?[..] else { return None };
        let fits = self.became(matmul.outputs[0], "FullyConnected") && self.is_vector(bias, units);
        let layer = Layer::new("FullyConnected", attrs!(num_hidden = units, flatten = false), matmul.input(0)?);
        (fits && self.values[bias].is_weight).then(|| layer.learning([Some(weight), Some(bias)]))
    }

    /// A `QuantizeLinear` that is undone at once. As two nodes, the integers between them would stop the gradient.
    fn fake_quantize(&self, undo: &Node) -> Option<Layer> {
        let quantize = self.producer(undo.input(0)?).filter(|node| node.row.name == "QuantizeLinear")?;
        let form = |node: &Node| {
            let is_plain = ["output_dtype", "precision"].iter().all(|name| node.attrs.text(name).is_none());
            is_plain.then(|| (attr::<i64>(node, "axis").unwrap_or(1), attr::<usize>(node, "block_size").unwrap_or(0)))
        };
        let (axis, block_size) = form(quantize).filter(|&own| form(undo) == Some(own))?;
        let inputs = vec![quantize.input(0)?, quantize.input(1)?, quantize.input(2)?];
        let fits = self.are_equal(inputs[1], undo.input(1)?) && self.are_equal(inputs[2], undo.input(2)?);
        let layer = Layer::new("_onnx_FakeQuantize", attrs!(axis = axis, block_size = block_size), inputs[0]);
        fits.then_some(Layer { inputs, ..layer })
    }

    /// Whether two values are one, or are equal constants.
    fn are_equal(&self, a: ValueId, b: ValueId) -> bool {
        let contents = |value: ValueId| {
            let constant = self.values[value].constant.as_ref()?;
            Some((constant.dtype(), constant.shape(), constant.to_vec::<f64>().ok()?))
        };
        a == b || contents(a).is_some_and(|own| contents(b) == Some(own))
    }

    fn batch_norm(&self, node: &Node) -> Option<Layer> {
        let [channels] = self.weight_shape(node.input(1)?)?[..] else { return None };
        let states = vec![node.input(3)?, node.input(4)?];
        let fits = node.inputs[2..].iter().flatten().all(|&vector| self.is_vector(vector, channels))
            && states.iter().all(|&state| self.values[state].uses == 1)
            && !attr(node, "training_mode").unwrap_or(false)
            && node.outputs.len() == 1
            && !self.is_in_subgraph();
        let eps = attr(node, "epsilon").unwrap_or(1e-5);
        let attrs = attrs!(eps = eps, momentum = attr(node, "momentum").unwrap_or(0.9), fix_gamma = false);
        let layer = Layer::new("BatchNorm", attrs, node.input(0)?).learning([node.input(1), node.input(2)]);
        fits.then_some(Layer { states, ..layer })
    }

    fn layer_norm(&self, x: ValueId, gamma: ValueId, beta: ValueId, eps: f64) -> Option<Layer> {
        // A single element could be broadcast.
        let [len @ (2..)] = self.weight_shape(gamma)?[..] else { return None };
        let fits = self.is_vector(beta, len) && self.values[gamma].is_weight;
        fits.then(|| Layer::new("LayerNorm", attrs!(axis = -1, eps = eps), x).learning([Some(gamma), Some(beta)]))
    }

    /// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps) · gamma + beta`, as sets before 17 have to spell it.
    fn spelled_layer_norm(&self, add: &Node) -> Option<Layer> {
        let (mul, beta) = self.either_made_by(add, "Mul")?;
        let (div, gamma) = self.either_made_by(mul, "Div")?;
        let centred = div.input(0)?;
        let sub = self.made_by(centred, "Sub", 2)?;
        let x = sub.input(0)?;
        let sqrt = self.made_by(div.input(1)?, "Sqrt", 1)?;
        let (variance, eps) = self.either_made_by(self.made_by(sqrt.input(0)?, "Add", 1)?, "ReduceMean")?;
        let pow = self.made_by(self.mean_of_last_axis(variance)?, "Pow", 1)?;
        let exponent = self.literal(pow.input(1)?).filter(|exponent| exponent.rank() == 0)?.item::<f64>().ok()?;
        let mean = self.made_by(sub.input(1)?, "ReduceMean", 1)?;
        if self.mean_of_last_axis(mean)? != x || pow.input(0)? != centred || exponent != 2.0 {
            return None;
        }
        self.layer_norm(x, gamma, beta, self.number(eps)?)
    }

    /// What a `ReduceMean` averages, if it does so along the last axis and keeps that.
    fn mean_of_last_axis(&self, mean: &Node) -> Option<ValueId> {
        let axes = self.literal(mean.input(1)?)?.to_vec::<i64>().ok()?;
        mean.input(0).filter(|_| axes == [-1] && attr(mean, "keepdims").unwrap_or(true))
    }
}

/// The kernel, stride and padding of a node that pads both ends of each axis alike.
fn window_attrs(node: &Node, kernel: &[usize]) -> Option<Attrs> {
    let rank = kernel.len();
    let pads = attr::<List<i64>>(node, "pads").unwrap_or_else(|| List::from_elem(0, 2 * rank));
    let (before, after) = pads.split_at_checked(rank)?;
    let fits = before == after && matches!(node.attrs.text("auto_pad"), None | Some("NOTSET"));
    let stride = attr(node, "strides").unwrap_or_else(|| Dims::from_elem(1, rank));
    fits.then(|| attrs!(kernel = Tuple(kernel), stride = Tuple(&stride), pad = Tuple(before)))
}

fn pooling(node: &Node) -> Option<Layer> {
    let is_dilated = attr::<Dims>(node, "dilations").is_some_and(|steps| steps.iter().any(|&step| step != 1));
    // With `ceil_mode`, MXNet keeps a last window that starts in the padding, and ONNX drops it.
    if is_dilated || attr(node, "ceil_mode").unwrap_or(false) {
        return None;
    }
    let attrs = window_attrs(node, &attr::<Dims>(node, "kernel_shape")?)?;
    let attrs = match node.row.name {
        "MaxPool" => attrs.with("pool_type", "max"),
        _ => attrs.with("pool_type", "avg").with("count_include_pad", attr(node, "count_include_pad").unwrap_or(false)),
    };
    Some(Layer::new("Pooling", attrs, node.input(0)?))
}
