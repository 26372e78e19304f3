//! MXNet's operators, a file to a family. Linking this crate registers them; `Op::new` finds one by name.

#[macro_use]
mod family;

mod contrib;
mod domain;
mod host;
mod image;
mod linalg;
mod nn;
mod numpy;
mod optimizer;
mod quantized;
mod random;
mod sparse;
mod tensor;

/// What every family uses.
mod prelude {
    pub use remx_tensor::operator::{Change, Dims, Hint, List, Signature, Typing};
    pub use remx_tensor::primitive::{Bounds, Reducer};
    pub use remx_tensor::*;
}
