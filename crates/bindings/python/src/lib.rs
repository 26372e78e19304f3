//! `mxnet._core`: the Python face of remx. What runs on every call is here; what users read or subclass is in Python.

mod amp;
mod arithmetic;
mod array;
mod autograd;
mod classes;
mod cuda_arrays;
mod custom;
mod data;
mod deferred_compute;
mod deploy;
mod dlpack;
mod engine;
mod errors;
mod files;
mod fork;
mod function;
mod gpu;
mod graph;
mod hooks;
mod kvstore;
mod nccl;
mod onnx_import;
mod profiler;
mod quantize;
mod recent;
mod remote;
mod rtc;
mod subscript;
mod symbol;
mod text;
mod tracing;

use libmimalloc_sys::{mi_option_arena_purge_immediate_size, mi_option_set_default};
use pyo3::prelude::*;

/// It keeps freed pages at hand, so that the buffers of one training step serve the next.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule(gil_used = true)]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: this only sets a number, which is in KiB.
    unsafe { mi_option_set_default(mi_option_arena_purge_immediate_size, remx::MAX_KEPT_KIB.into()) };
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<array::PyArray>()?;
    module.add_class::<symbol::PySymbol>()?;
    module.add_class::<graph::Compiled>()?;
    module.add_class::<graph::PyExecutor>()?;
    amp::register(module)?;
    autograd::register(module)?;
    cuda_arrays::register(module)?;
    data::register(module)?;
    deferred_compute::register(module)?;
    deploy::register(module)?;
    onnx_import::register(module)?;
    dlpack::register(module)?;
    engine::register(module)?;
    gpu::register(module)?;
    files::register(module)?;
    hooks::register(module)?;
    kvstore::register(module)?;
    nccl::register(module)?;
    profiler::register(module)?;
    quantize::register(module)?;
    rtc::register(module)?;
    tracing::register(module)?;
    function::register(module)
}
