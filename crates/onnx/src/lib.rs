//! ONNX's files.

mod export;
mod proto;

pub use export::{Freedom, Input, Model, OPSET, export};
