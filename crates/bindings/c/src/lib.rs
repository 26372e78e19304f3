//! `libmxnet.so`: MXNet 1.9.1's C interface, over remx.
//!
//! Each public function of the API's modules takes the checked pointers of [`boundary`], and is safe Rust unless only
//! its documentation can say how much a pointer holds. The build script writes an exported wrapper for each, and has
//! cbindgen make the headers from those. C sees a parameter's name without its leading underscore.

#![expect(non_snake_case, clippy::too_many_arguments, reason = "the API is MXNet's")]

mod allocator;
mod arrays;
mod autograd;
mod boundary;
mod calls;
mod executors;
mod inference;
mod invoke;
mod iterators;
mod nnvm;
mod operators;
mod predict;
mod process;
mod profiler;
mod simple_bind;
mod stores;
mod symbols;
#[expect(non_camel_case_types, dead_code, reason = "they are for the headers")]
mod types;

mod prelude {
    pub use std::ffi::{c_int, c_void};
    pub use std::path::Path;

    pub use remx::{Array, Attrs, Context, DType, Mode, Result, Tensor, bail, ensure, invalid};

    pub use crate::boundary::*;
    pub use crate::calls::{exclusive, intern, lend, lend_text, lend_texts};
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each passes on the promises that `boundary` lists")]
#[allow(clippy::redundant_closure, clippy::redundant_slicing, clippy::unnecessary_cast, reason = "it is generated")]
mod exports {
    use std::ffi::{c_char, c_int, c_void};

    use crate::boundary::{Pointer, indptr_len, items_len, pointers, slice};
    use crate::calls::guard;
    use crate::types::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
