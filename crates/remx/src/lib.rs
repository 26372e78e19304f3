//! Arrays, automatic differentiation and compiled graphs, compatible with MXNet.
//!
//! An [`Array`] is mutable, and [`call`] applies one of MXNet's operators to arrays, by its name:
//!
//! ```
//! use remx::autograd::{self, GradReq};
//! use remx::{Array, Storage, attrs, call};
//!
//! let x = Array::from_slice(&[1.0_f32, 2.0, 3.0], &[3])?;
//! x.attach_grad(GradReq::Write, Storage::Dense)?;
//! let y = autograd::record(|| call("_power_scalar", attrs!(scalar = 2), &[&x]))?;
//! autograd::backward(&[(&y, None)], false)?;
//! assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), remx::Error>(())
//! ```
//!
//! A [`Tensor`] is an immutable value with typed methods, such as [`Tensor::matmul`] and [`Tensor::map`]. Operators are
//! written against it, and so can be any computation of your own.
//!
//! A [`graph::Symbol`] is a graph of operators, which is what MXNet's `-symbol.json` files hold. [`graph::compile`]
//! turns one into a fused operator, and [`io::arrays`] reads and writes `.params` files. The example `spiral` uses all
//! of these to train a model.

pub mod profile_report;

// The operators register themselves when they are linked.
use remx_ops as _;
use remx_tensor::runtime::registry::{self, CpuBackend, register};

register!(CpuBackend(&remx_cpu::Cpu));
register!(remx_gpu::BACKEND);
register!(remx_cuda::INTERFACE);
#[cfg(feature = "gpu")]
register!(remx_portable::INTERFACE);

pub use remx_cuda as cuda;
pub use remx_gpu::outside_batch;
pub use remx_io as io;
pub use remx_kvstore as kvstore;
pub use remx_onnx as onnx;
pub use remx_symbol as graph;
pub use remx_tensor::*;

/// Whether this build drives GPUs through Vulkan or Metal, beside CUDA.
pub const HAS_PORTABLE_GPU: bool = cfg!(feature = "gpu");

/// Applies an operator that has one result. [`Op`] serves for several results, and for repeated calls.
pub fn call(name: &str, attrs: Attrs, inputs: &[&Array]) -> Result<Array> {
    let op = Op::new(name, attrs)?;
    ensure!(op.outputs() == 1, "{name} has {} results. Use Op::call to get them all", op.outputs());
    Ok(op.call(inputs)?.swap_remove(0))
}

/// Returns once all work is done. If a result has failed and nobody has read it, this gives its error.
pub fn wait_all() -> Result {
    registry::synchronize_all()?;
    failure::take_unseen().map_or(Ok(()), Err)
}

/// The largest freed block that an allocator should keep for a while, in KiB. mimalloc's own limit is 32 MiB, so each
/// step on a large batch would get its activations from the system again, page by page.
pub const MAX_KEPT_KIB: i32 = 512 << 10;
