//! Export to ONNX.
//!
//! A graph is traced, and its primitives are translated, so few operators need an exporter of their own. A trace
//! knows only concrete lengths. To leave some open, the graph is traced at several sizes, the *probes*, and the traces
//! are translated in step: a number that differs between them becomes a formula in the lengths that ONNX sees at run
//! time. The probes lie near the given lengths, and at both ends of the range that the graph accepts.

mod axes;
mod builder;
mod control;
mod detection;
mod exporter;
mod extremes;
mod model;
mod nodes;
mod primitives;
mod probe;
mod programs;
mod recurrent;
mod regions;
mod resize;
mod rewrite;
mod size;
mod steps;
mod subgraphs;
mod views;
mod wire;

pub use model::Model;
use remx_symbol::{Entry, Symbol};
use remx_tensor::{DType, Result, Tensor};
use rustc_hash::FxHashMap;
pub use wire::OPSET;

/// A variable that the exported model takes when it is run.
pub struct Input {
    /// The variable's name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// For each axis, a length that the graph works with, and whether others will be given.
    pub axes: Vec<(usize, Freedom)>,
}

/// Whether an axis of an [`Input`] can have other lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freedom {
    /// It cannot.
    Fixed,
    /// It can, together with such axes of other inputs as the graph needs to be equal to it.
    Free,
    /// It is free if the graph allows that.
    FreeIfPossible,
    /// It can, together with all axes of this name.
    Named(String),
}

/// What is to be exported.
struct Request<'a> {
    /// The graph, with its stand-ins.
    symbol: Symbol,
    output_names: Vec<String>,
    inputs: &'a [Input],
    parameters: FxHashMap<&'a str, Tensor>,
}

/// Translates a graph as it runs for inference. A variable that is neither an input nor a parameter, such as a label,
/// must have no effect on the outputs.
pub fn export<'a>(
    symbol: &Symbol,
    inputs: &[Input],
    parameters: impl IntoIterator<Item = (&'a str, Tensor)>,
) -> Result<Model> {
    let stored = |(name, value): (&'a str, Tensor)| Ok((name, value.detach().dense()?.contiguous()?));
    let request = Request {
        symbol: Symbol { outputs: rewrite::rewrite(symbol, &[])? },
        output_names: symbol.outputs.iter().map(Entry::name).collect(),
        inputs,
        parameters: parameters.into_iter().map(stored).collect::<Result<_>>()?,
    };
    request.translate(&request.open_axes()?)
}
