//! The nodes that MXNet's oneDNN back end wrote into saved graphs, in place of the calls that it fused.
//!
//! Each keeps those calls as a subgraph, which says what it computes. A quantized one has eight-bit integers for some
//! operands, and the two ends of their ranges as further inputs.

mod quantized;

use std::sync::Arc;

use quantized::Quantized;
use remx_tensor::operator::{Alias, Definition, InputInfo, Port, Signature, Typing, register};
use remx_tensor::{Args, Attrs, DType, Facts, Mode, Op, Operator, Outputs, Partial, Result, Tensor, bail, ensure, map};
use rustc_hash::FxHashSet;

use crate::{Entry, Graph, Node, Symbol};

macro_rules! fused {
    ($($name:ident)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(register!(Definition {
            name: stringify!($name),
            aliases: &[],
            doc: "Calls that MXNet fused for oneDNN, and perhaps quantized. Only saved graphs hold this operator.",
            inputs: &[InputInfo { list: true, ..InputInfo::plain("data") }],
            attrs: None,
            build: |attrs| build(attrs, &only_body(stringify!($name), attrs)?),
        });)*
    };
}

fused! {
    _sg_mkldnn_conv _sg_mkldnn_fully_connected _sg_mkldnn_selfatt_qk _sg_mkldnn_selfatt_valatt
    _sg_onednn_conv _sg_onednn_fully_connected _sg_onednn_selfatt_qk _sg_onednn_selfatt_qk_split
    _sg_onednn_selfatt_valatt _sg_onednn_batch_dot
}

register!(Alias { name: "_sg_onednn_batch_norm", of: "_contrib_BatchNormWithReLU" });

/// Whether an operator of this name is one of these nodes.
pub fn is_fused(name: &str) -> bool {
    NAMES.contains(&name)
}

/// The subgraph of a node that came without one, where its name leaves no choice.
fn only_body(name: &str, attrs: &Attrs) -> Result<Symbol> {
    let (operator, own): (_, &[_]) = match name {
        "_sg_mkldnn_selfatt_qk" => ("_contrib_interleaved_matmul_selfatt_qk", &["heads"]),
        "_sg_mkldnn_selfatt_valatt" => ("_contrib_interleaved_matmul_selfatt_valatt", &["heads"]),
        "_sg_onednn_batch_dot" => ("batch_dot", &["transpose_a", "transpose_b"]),
        _ => bail!("it needs a subgraph, which only a saved graph has"),
    };
    Symbol::apply(Op::new(operator, attrs.iter().filter(|(name, _)| own.contains(name)).collect())?, name, &[])
}

/// The operator of a node with these attributes and this subgraph.
pub fn build(attrs: &Attrs, subgraph: &Symbol) -> Result<Box<dyn Operator>> {
    let body = Arc::new(Body::new(subgraph)?);
    let is_quantized = attrs.get("quantized")?.unwrap_or(false);
    let quantized = is_quantized.then(|| Quantized::new(attrs, &body)).transpose()?;
    Ok(Box::new(Fused { body, quantized }))
}

/// The subgraph of a fused node.
pub fn subgraph(op: &Op) -> Option<&Symbol> {
    op.downcast::<Fused>().map(|fused| &fused.body.symbol)
}

/// The calls that a fused node on real numbers stands for, on these inputs. The last takes the node's name.
pub fn unfused(node: &Node, inputs: &[Entry]) -> Option<Symbol> {
    let Fused { body, quantized: None } = node.op.as_ref()?.downcast()? else { return None };
    let operand_of =
        |variable: &Arc<Node>| body.operands.iter().position(|&at| Arc::ptr_eq(&body.graph.variables[at], variable));
    Some(body.symbol.substitute(Some(&node.name), |variable| Some(inputs[operand_of(variable)?].clone())))
}

/// The steps that oneDNN divides the larger end of a range into.
fn steps(dtype: DType) -> f64 {
    if dtype == DType::U8 { 255.5 } else { 127.5 }
}

/// The real number that 1 stands for among eight-bit integers whose range has these two ends. It has no axes.
fn step(integers: &Tensor, ends: &[Tensor]) -> Result<Tensor> {
    let dtype = integers.dtype();
    ensure!(integers.has_bytes(), "a quantized input is {dtype}, but needs to be int8 or uint8");
    let [low, high] = [0, 1].map(|end| ends[end].detach().reshape(&[]));
    map([&low?, &high?], |[low, high]| low.abs().max(high.abs()) / steps(dtype))
}

/// Builds the `dequantize` of a saved graph, if it reads one of oneDNN's operators, whose half step it then undoes.
pub fn dequantize(name: &str, attrs: &Attrs, inputs: &[Entry]) -> Option<Result<Op>> {
    struct Dequantize;
    impl Signature for Dequantize {
        fn output_type(&self, _: usize) -> Typing {
            Typing::Fixed(DType::F32)
        }
    }
    impl Operator for Dequantize {
        fn lower(&self, args: &Args) -> Result<Outputs> {
            Ok(step(&args[0], &args[1..])?.mul(&args[0].detach())?.into())
        }

        fn infer(&self, facts: &mut Facts) -> Result {
            facts.same([0])
        }
    }
    let source = inputs.get(1).filter(|_| name == "_contrib_dequantize")?.node.op.as_ref()?.name();
    let has_half_step = is_fused(source) || source == "_contrib_quantize_v2" || source.contains("_quantized_");
    has_half_step.then(|| Op::define_with(Definition::find(name)?, attrs.clone(), |_| Ok(Box::new(Dequantize))))
}

struct Body {
    symbol: Symbol,
    graph: Graph,
    /// The variable that each of the node's operands is.
    operands: Vec<usize>,
    /// The position of the `Convolution` or the `FullyConnected` among the calls.
    layer: Option<usize>,
}

impl Body {
    fn new(symbol: &Symbol) -> Result<Self> {
        symbol.single()?;
        let graph = Graph::new(symbol);
        let layer = graph.calls.iter().position(|call| matches!(call.op.name(), "Convolution" | "FullyConnected"));
        let first = layer.map_or(&[][..], |at| &graph.calls[at].inputs);
        ensure!(first.iter().all(|&value| value < graph.variables.len()), "its layer has to read the node's inputs");
        ensure!(graph.calls.iter().all(|call| !call.op.is_opaque()), "its subgraph holds what oneDNN never fused");
        // The layer's own inputs come first, even where a residual is the left operand of its sum.
        let mut seen = FxHashSet::default();
        let operands = first.iter().copied().chain(0..graph.variables.len()).filter(|&at| seen.insert(at)).collect();
        Ok(Self { symbol: symbol.clone(), graph, operands, layer })
    }

    /// Puts what is known of the node's operands in the order of the variables.
    fn arrange<T: Clone>(&self, operands: &[T]) -> Vec<T> {
        let mut variables = operands[..self.operands.len()].to_vec();
        for (&variable, operand) in self.operands.iter().zip(operands) {
            variables[variable] = operand.clone();
        }
        variables
    }
}

struct Fused {
    body: Arc<Body>,
    quantized: Option<Quantized>,
}

impl Signature for Fused {
    fn ports(&self) -> Option<Vec<Port>> {
        let variables = self.body.symbol.variables();
        let port = |name, aux| Port { name, aux, init: None };
        let operands = self.body.operands.iter().map(|&at| port(variables[at].0.name.clone(), variables[at].1));
        let ranged = self.quantized.iter().flat_map(Quantized::ranged);
        let ends = ranged.flat_map(|at| ["min", "max"].map(|end| port(format!("{end}{at}"), false)));
        Some(operands.chain(ends).collect())
    }

    fn outputs(&self) -> usize {
        self.quantized.as_ref().map_or(1, Quantized::outputs)
    }

    fn output_name(&self, index: usize) -> String {
        ["output", "min_output", "max_output"][index].into()
    }
}

impl Operator for Fused {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        // A fused BatchNorm always uses its moving statistics.
        let mode = Mode { training: false, ..args.mode };
        if let Some(quantized) = &self.quantized {
            return quantized.run(args, mode);
        }
        let graph = &self.body.graph;
        let mut frame = graph.frame(&self.body.arrange(args));
        (0..graph.calls.len()).try_for_each(|index| graph.run_call(index, &mut frame, mode, None))?;
        Ok(frame.read(&graph.outputs)?.into_iter().collect())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let operands = &self.body.operands;
        (operands.len()..facts.inputs()).try_for_each(|end| facts.require(end, [1]))?;
        if facts.is_call() {
            return Ok(());
        }
        let shapes: Vec<Partial> = (0..operands.len()).map(|at| facts.input(at)).collect();
        let types = vec![Some(DType::F32); operands.len()];
        let found = self.body.graph.infer(&self.body.arrange(&shapes), &types, facts.mode)?;
        for (at, &variable) in operands.iter().enumerate() {
            facts.require(at, found.variables[variable].0.clone())?;
        }
        facts.produce(0, found.outputs[0].0.clone())?;
        (1..self.outputs()).try_for_each(|end| facts.produce(end, [1]))
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        let Some(quantized) = &self.quantized else { return false };
        quantized.infer_types(inputs, outputs);
        true
    }

    fn is_opaque(&self) -> bool {
        self.quantized.as_ref().is_some_and(Quantized::has_real_weight)
    }
}
