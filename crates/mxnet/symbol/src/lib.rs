//! Symbolic graphs: building them, reading and writing them as JSON, inferring their shapes, and running them.
//!
//! A [`Symbol`] keeps the operators that the user wrote. [`compile`] turns it into an operator of its own, which
//! stands behind both hybridized blocks and the [`Executor`].

pub mod amp;
mod compile;
mod control;
mod executor;
mod graph;
mod groups;
mod infer;
mod json;
mod memo;
mod monitor;
mod onednn;
mod partition;
pub mod quantize;
mod storage;
mod symbol;

pub use compile::compile;
pub use control::{Flow, Nested, nest};
pub use executor::{Binding, Executor};
pub use graph::Graph;
pub use infer::Inferred;
pub use monitor::{Monitor, monitored};
pub use symbol::{Entry, Node, Symbol};
