//! The CPU back end: it turns each operation into calls of kernels, on the calling thread and the pool.

#[macro_use]
mod dtypes;

mod attention;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod chains;
mod convert;
mod cross_entropy;
mod device;
mod elementary;
mod folding;
mod gemm;
mod image;
mod indexing;
mod integer;
mod interpreter;
mod lanes;
mod map;
mod movement;
mod narrow;
mod normalize;
mod optimizer;
mod prefetch;
mod random;
mod rectifier;
mod reduce;
mod resize;
mod scan;
mod sort;
mod space;
mod special;
mod superinstructions;
mod tuning;
mod widen;

pub use device::Cpu;
