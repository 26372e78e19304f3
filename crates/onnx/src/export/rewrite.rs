//! Puts stand-ins in place of the operators whose own trace would hold for one size only.
//!
//! A recurrent layer is traced step by step, a resize takes short cuts at some sizes, and control flow needs data. A
//! stand-in is tensor code too, with a [`marker`] for what ONNX does in one node.

use remx_symbol::{Entry, Nested, Symbol};
use remx_tensor::operator::{Signature, Typing};
use remx_tensor::{Args, DType, Facts, Layout, Op, Operator, Outputs, Result, Shape, Tensor, Tensors, bail, trace};
use rustc_hash::FxHashMap;

use super::probe::blame;
use super::{control, recurrent, regions, resize};

/// The start of the name of each [`marker`].
pub const MARKER: &str = "onnx.";

/// A host step that is only traced, and that `steps.rs` translates.
pub fn marker(name: &'static str, inputs: &[&Tensor], outputs: &[(DType, &[usize])]) -> Result<Tensors> {
    Tensor::host(name, (), inputs, outputs, |(), _, _| bail!("only an ONNX runtime can compute this"))
}

/// The shape of an operator's first output, found without adding to the present trace.
pub fn output_shape(op: &Op, args: &Args) -> Result<Shape> {
    let run = || {
        let placeholder = |x: &Tensor| Ok(trace::placeholder(x.dtype(), Layout::row_major(x.shape())?));
        op.apply(&args.iter().map(placeholder).collect::<Result<Vec<_>>>()?, args.mode, None)
    };
    let ((outputs, _), _) = trace::trace(run)?;
    Ok(outputs[0].shape().into())
}

/// An operator with another `lower`.
struct StandIn {
    original: Op,
    lower: fn(&Op, &Args) -> Result<Outputs>,
}

impl Signature for StandIn {
    fn count(&self, input: usize) -> usize {
        self.original.count(input)
    }

    fn outputs(&self) -> usize {
        self.original.outputs()
    }

    fn output_type(&self, index: usize) -> Typing {
        self.original.output_type(index)
    }
}

impl Operator for StandIn {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        (self.lower)(&self.original, args)
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        self.original.infer(facts)
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        self.original.infer_types(inputs, outputs)
    }
}

/// A slice may take the whole of an axis at some lengths, and only at the others would a later reshape have to copy it.
fn copied(op: &Op, args: &Args) -> Result<Outputs> {
    op.lower(args)?.iter().map(|part| part.map(|x| x)).collect()
}

fn stand_in(op: &Op) -> Result<Op> {
    let lower = match op.name() {
        "RNN" => recurrent::lower,
        "ROIPooling" => regions::lower_pooling,
        "_contrib_AdaptiveAvgPooling2D" => resize::lower_adaptive,
        "_contrib_BilinearResize2D" => resize::lower_bilinear,
        "slice" | "slice_axis" | "slice_like" | "Crop" => copied,
        // Only its sparse gradient needs data.
        "Embedding" | "_contrib_SparseEmbedding" if op.is_opaque() => |op: &Op, args: &Args| op.lower(args),
        _ => return Ok(op.clone()),
    };
    Op::define_with(op.definition(), op.attrs().clone(), |_| Ok(Box::new(StandIn { original: op.clone(), lower })))
}

/// The outputs of a new node.
pub fn apply(op: Op, name: &str, inputs: Vec<Entry>) -> Result<Vec<Entry>> {
    let inputs: Vec<_> = inputs.into_iter().map(|entry| Symbol { outputs: vec![entry] }).collect();
    Ok(Symbol::apply(op, name, &inputs.iter().map(Some).collect::<Vec<_>>())?.outputs)
}

/// The outputs of a copy of a graph that has stand-ins. Any `arguments` replace its variables, in order.
pub fn rewrite(symbol: &Symbol, arguments: &[Entry]) -> Result<Vec<Entry>> {
    let mut arguments = arguments.iter().cloned();
    let mut copies = FxHashMap::<usize, Vec<Entry>>::default();
    for node in symbol.nodes() {
        let inputs: Vec<_> = node.inputs.iter().map(|input| copies[&input.node.id()][input.output].clone()).collect();
        let outputs = match &node.op {
            None => vec![arguments.next().unwrap_or_else(|| Entry { node: node.clone(), output: 0 })],
            Some(op) => match op.downcast::<Nested>() {
                Some(nested) => {
                    control::inline(op, nested, &node.name, &inputs).map_err(|error| blame(&node, error))?
                }
                None => apply(stand_in(op)?, &node.name, inputs)?,
            },
        };
        copies.insert(node.id(), outputs);
    }
    Ok(symbol.outputs.iter().map(|entry| copies[&entry.node.id()][entry.output].clone()).collect())
}
