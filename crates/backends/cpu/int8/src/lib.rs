//! The CPU's kernels for 8-bit integers: convolution, of which a GEMM is the case of one tap, and maximum pooling.
//!
//! Sums are exact, so results depend on neither the instruction set nor the number of threads. The weights are
//! [`Packed`] once into panels of 16 output channels. The driver stages the image in the form that a micro-kernel
//! reads, has that sum a block of pixels against a panel, and runs the epilogue while the sums are in the L1 cache.

mod bytes;
mod driver;
mod epilogue;
mod microkernel;
mod pack;
mod stage;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use bytes::{max_pool, truncate};
pub use driver::convolve;
pub use epilogue::{Kind, Step, Values};
pub use pack::Packed;

/// The output channels of a panel.
const PANEL: usize = 16;

/// The sums of one pixel against a panel.
type Sums = [i32; PANEL];
