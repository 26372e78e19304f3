//! The intermediate representation, as plain data.
//!
//! A [`Graph`] is a list of [`Node`]s in SSA form. Each applies an [`Operation`] to strided [`View`]s of earlier
//! values. A graph prints as text and parses from it, which is how passes are tested. A [`Plan`] is a graph that is
//! ready for a device.

pub mod composite;
mod derivative;
mod dtype;
pub mod epilogue;
mod error;
mod expr;
mod graph;
mod layout;
mod operation;
mod plan;
pub mod primitive;
pub mod program;
mod text;

pub use composite::Composite;
pub use dtype::{Bool, DType, Element, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use expr::{Builder, Expr, IntoExpr};
pub use graph::{Graph, Node, Origin, Phase, ValueId, View};
pub use half::{bf16, f16};
pub use layout::{Layout, Shape, Slice, Strides, Tuple, broadcast_shapes, copy_axes};
pub use operation::{HostCall, Operation, Support};
pub use plan::{Donation, NodeMemory, Plan};
pub use primitive::Primitive;
pub use program::Program;
