//! The names that the headers give to numbers and handles.

use std::ffi::{c_uint, c_void};

/// A count or a length.
pub type mx_uint = u32;
/// A count, in NNVM's calls.
pub type nn_uint = c_uint;
/// An element of the default type.
pub type mx_float = f32;
/// A length of 64 bits.
pub type dim_t = i64;

/// An array.
pub type NDArrayHandle = *mut c_void;
/// A graph, or an operator that awaits its inputs.
pub type SymbolHandle = *mut c_void;
/// A graph that is bound to arrays.
pub type ExecutorHandle = *mut c_void;
/// A compiled graph.
pub type CachedOpHandle = *mut c_void;
/// An open iterator.
pub type DataIterHandle = *mut c_void;
/// A key-value store.
pub type KVStoreHandle = *mut c_void;
/// A checkpoint that is ready to run.
pub type PredictorHandle = *mut c_void;
/// The arrays of a file.
pub type NDListHandle = *mut c_void;
/// A domain, a task, a frame, an event or a counter of the profiler.
pub type ProfileHandle = *mut c_void;
/// An operator without its attributes. It is never freed.
pub type AtomicSymbolCreator = *mut c_void;
/// NNVM's name for `AtomicSymbolCreator`.
pub type OpHandle = *mut c_void;
/// A kind of iterator. It is never freed.
pub type DataIterCreator = *mut c_void;
