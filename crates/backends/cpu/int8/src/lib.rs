//! The CPU's kernels for 8-bit integers: convolution, of which a GEMM is the case of one tap, and maximum pooling.
//!
//! Sums are exact, so results depend on neither the instruction set nor the number of threads. The weights are
//! [`Packed`] once into panels of 16 output channels. A driver stages the image in the form that a micro-kernel reads,
//! has that sum a block of pixels against a strip of adjacent panels, and runs the epilogue while the sums are in
//! registers. On AVX2, 3 × 3 filters go through [`winograd`] instead.

#[cfg(target_arch = "aarch64")]
mod arm;
mod bytes;
mod dense;
mod depthwise;
mod epilogue;
mod microkernel;
mod pack;
mod portable;
mod stage;
#[cfg(test)]
mod tests;
mod winograd;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use bytes::max_pool;
pub use epilogue::{Kind, Step, Values};
pub use pack::Packed;
use remx_kernels::conv::Conv;
use remx_kernels::{Result, pool};

use crate::epilogue::Epilogue;

/// The output channels of a panel.
const PANEL: usize = 16;

/// The sums of one pixel against a panel.
type Sums = [i32; PANEL];

/// Convolves a channels-last image of `u8`, or of `i8` if `is_signed`, into the bytes of a channels-last output.
///
/// `weights` must have been packed for the same channels, groups, taps and dilation. No axis may be empty.
pub fn convolve(
    conv: &Conv,
    x: &[u8],
    is_signed: bool,
    weights: &Packed,
    steps: &[Step],
    kind: Kind,
    out: &mut [u8],
) -> Result {
    assert_eq!(x.len(), conv.windows.input_pixels() * conv.in_channels);
    assert!(weights.fits(conv));
    let epilogue = Epilogue::new(steps, kind, conv.windows.output_pixels(), conv.out_channels, out);
    if let Some(kernels) = winograd::kernels_for(conv, is_signed, weights) {
        return winograd::convolve(kernels, conv, x, is_signed, weights, &epilogue);
    }
    let is_interleaved = weights.runs.is_depthwise && weights.runs.taps == depthwise::ROWS;
    let driver = if is_interleaved { depthwise::convolve } else { dense::convolve };
    driver(conv, x, is_signed, weights, &epilogue)
}

/// The tasks to cut some multiplications into. A small layer has one for each thread, because stealing a task moves its
/// data to another core, which costs more than the wait that it saves.
fn task_count(work: usize) -> usize {
    const MIN_WORK_PER_THREAD: usize = 1 << 18;
    const MIN_STOLEN_WORK: usize = 1 << 24;
    let threads = pool::available().min(work / MIN_WORK_PER_THREAD);
    if threads <= 1 { 1 } else { threads * (work / threads / MIN_STOLEN_WORK).clamp(1, 8) }
}
