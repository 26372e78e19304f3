//! The CPU kernels.
//!
//! Kernels take slices and sizes, and know nothing of operators or gradients. Their results depend on the SIMD
//! level, which is chosen at run time, but never on timing or on the number of threads.

#[cfg(target_arch = "x86_64")]
pub mod amx;
pub mod bf16;
pub mod conv;
pub mod copy;
pub mod fold;
pub mod gemm;
pub mod in_place;
pub mod layer_norm;
pub mod local_response;
pub mod math;
pub mod merge;
pub mod partition;
pub mod philox;
pub mod pooling;
pub mod random;
pub mod recurrent;
pub mod simd;
pub mod softmax;
pub mod spmm;
pub mod triangular;
pub mod window;

mod epilogue;
mod grid;
mod transpose;

pub use grid::Grid;
pub use remx_memory::{Aligned, OutOfMemory};
pub use remx_pool as pool;

/// A kernel fails only for want of scratch memory.
pub type Result<T = ()> = std::result::Result<T, OutOfMemory>;

/// Makes room for `more` elements in a vector that is as long as some data.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result {
    let bytes = (values.len() as u128 + more as u128) * size_of::<T>() as u128;
    values.try_reserve(more).map_err(|_| OutOfMemory { bytes })
}
