//! The GEMM of bfloat16 operands, with sums in `f32`, for x86-64.
//!
//! One instruction multiplies two adjacent steps of `k`, so a pair of them travels as one 32-bit element, in panels
//! and tasks like those of `f32`. The result is narrower than the sums, so those stay in scratch memory until the
//! epilogue. Each takes its terms in the order of `k`, however the work is cut. The instructions take a denormal factor
//! as zero, and flush a denormal sum or bfloat16 result to zero.

mod driver;
mod microkernel;
mod pack;
mod sink;

use std::arch::x86_64::__mmask32;
use std::sync::LazyLock;

pub use driver::matmul;
pub use pack::Packed;
pub use sink::{Floats, FloatsMut, Place, Sink};

use crate::amx::Extension;
use crate::simd::level;

/// The sums in a vector.
const LANES: usize = 16;
/// The bfloat16 in a vector, or in a row of a tile.
pub(crate) const DEPTH: usize = 2 * LANES;
/// The most columns of a panel.
pub(crate) const MAX_NR: usize = 4 * LANES;

/// One row's sums under a panel.
pub(crate) type Sums = [f32; MAX_NR];

#[derive(Clone, Copy, PartialEq)]
enum InstructionSet {
    Avx512,
    Amx,
}

static INSTRUCTION_SET: LazyLock<Option<InstructionSet>> = LazyLock::new(|| {
    if level().as_avx512().is_none() || !is_x86_feature_detected!("avx512bf16") {
        None
    } else if Extension::Bf16.is_present() {
        // On the Xeons with AMX, `vdpbf16ps` multiplies at half the rate of `f32`.
        Extension::Bf16.is_enabled().then_some(InstructionSet::Amx)
    } else {
        Some(InstructionSet::Avx512)
    }
});

/// Whether this CPU has instructions that make these kernels faster than those of `f32`. If not, they panic.
pub fn is_available() -> bool {
    INSTRUCTION_SET.is_some()
}

pub(crate) fn uses_amx() -> bool {
    INSTRUCTION_SET.expect("the CPU has no instructions for bfloat16") == InstructionSet::Amx
}

/// Picks the first `len` elements of a vector, or all.
#[inline(always)]
pub(crate) fn mask_of(len: usize) -> __mmask32 {
    ((1_u64 << len.min(DEPTH)) - 1) as u32
}
