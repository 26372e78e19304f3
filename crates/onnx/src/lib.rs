//! ONNX's files.

mod export;
mod import;
mod proto;

pub use export::{Freedom, Input, Model, OPSET, export};
pub use import::{Description, Imported, Port, describe, import, importable_operators};
