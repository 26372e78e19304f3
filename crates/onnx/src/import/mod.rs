//! Import from ONNX.
//!
//! A model becomes an ordinary [`Symbol`], in three stages: `file` decodes it, `resolve` checks it and brings it into
//! one form for all operator sets, and `translate` builds the symbol. A node becomes one of MXNet's operators where
//! `native` finds one that means the same, and otherwise an operator named `_onnx_...`, from `operators`.
//!
//! ONNX passes shapes around as tensors, but a trace needs them as numbers. So a node such as `Reshape` carries the
//! nodes that compute its shape within itself (`formula`), and runs them while it is traced. It then needs nothing but
//! the shapes of its inputs, as any other operator does, and the plan holds no trace of that arithmetic.

mod file;
mod formula;
mod messages;
mod native;
mod operators;
mod resolve;
mod translate;
mod upgrade;

use std::path::Path;

use file::ModelFile;
pub use file::{Description, Port};
use remx_io::local_path;
use remx_symbol::Symbol;
use remx_tensor::{DeviceId, Result, Tensor, placement};

/// A model that was read from ONNX.
pub struct Imported {
    /// The graph.
    pub symbol: Symbol,
    /// The value of each variable that is no input. Those that training leaves alone are auxiliary states.
    pub parameters: Vec<(String, Tensor)>,
    /// What the file says of its inputs and outputs.
    pub description: Description,
}

/// Reads a model. If it has operators that remx lacks, the error lists them all.
pub fn import(path: &Path) -> Result<Imported> {
    let file = ModelFile::open(local_path(path))?;
    let run = || {
        let description = file.describe();
        let (symbol, parameters) = translate::translate(resolve::resolve(&file)?, &description)?;
        Ok(Imported { symbol, parameters, description })
    };
    placement::scope(DeviceId::Cpu, run).map_err(|error| file.blame(error))
}

/// Reads the inputs and outputs of a model, whatever operators it has.
pub fn describe(path: &Path) -> Result<Description> {
    Ok(ModelFile::open(local_path(path))?.describe())
}

/// The names of the ONNX operators that can be imported, sorted.
pub fn importable_operators() -> Vec<&'static str> {
    let mut names: Vec<_> = operators::Row::all().map(|row| row.name).chain(upgrade::REWRITTEN).collect();
    names.sort_unstable();
    names
}
