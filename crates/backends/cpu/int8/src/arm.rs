//! The micro-kernels for NEON, and for its extensions `dotprod` and `i8mm`, whose intrinsics are not stable.
//!
//! The compiler vectorises the portable epilogue for NEON.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use crate::microkernel::{Block, Dot, Inputs, InstructionSet, MicroKernel, Prefetcher, Tiles, entry_point, read};
use crate::portable::{Floats, KERNELS as PORTABLE};
use crate::stage::Staging;
use crate::{PANEL, Sums};

/// Those that this CPU has, with the best last.
pub fn available() -> Vec<(&'static str, InstructionSet)> {
    let mut set =
        InstructionSet { run_unit: 4, general: MicroKernel { multiply: words, ..PORTABLE.general }, ..PORTABLE };
    let mut sets = vec![("neon", set)];
    if !is_aarch64_feature_detected!("dotprod") {
        return sets;
    }
    set.run_unit = 8;
    set.general = MicroKernel { multiply: dots, staging: Staging::Signed, interleave: 4, ..set.general };
    set.depthwise = MicroKernel { multiply: dots_depthwise, ..set.general };
    sets.push(("dotprod", set));
    if is_aarch64_feature_detected!("i8mm") {
        set.general = MicroKernel { multiply: matrices, staging: Staging::Unsigned, interleave: 8, ..set.general };
        sets.push(("i8mm", set));
    }
    sets
}

entry_point!(words, "neon", Words, Floats, [4, 2, 1] x 1);
entry_point!(dots, "dotprod", Dots, Floats, [4, 2, 1] x 1);
entry_point!(dots_depthwise, "dotprod", DepthwiseDots, Floats, [4, 2, 1] x 1);
entry_point!(matrices, "neon,i8mm", Matrices, Floats, [4, 2, 1] x 1);

type Totals = [int32x4_t; 4];

/// `smlal` on operands widened to 16 bits.
struct Words;

impl Dot for Words {
    const DEPTH: usize = 4;
    const WIDTH: usize = 2;
    type Totals = Totals;
    type Weights = [[int16x8_t; 2]; 4];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read::<[int8x16_t; 4]>(panel).map(|row| [vmovl_s8(vget_low_s8(row)), vmovl_high_s8(row)]) }
    }

    #[inline(always)]
    unsafe fn add(totals: Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Totals {
        #[inline]
        #[target_feature(enable = "neon")]
        fn add_one<const LANE: i32>([a, b, c, d]: Totals, inputs: int16x4_t, [low, high]: [int16x8_t; 2]) -> Totals {
            [
                vmlal_lane_s16::<LANE>(a, vget_low_s16(low), inputs),
                vmlal_high_lane_s16::<LANE>(b, low, inputs),
                vmlal_lane_s16::<LANE>(c, vget_low_s16(high), inputs),
                vmlal_high_lane_s16::<LANE>(d, high, inputs),
            ]
        }
        // SAFETY: the caller's promise.
        unsafe {
            let inputs = read(run.add(pixel));
            let totals = add_one::<0>(totals, inputs, weights[0]);
            let totals = add_one::<1>(totals, inputs, weights[1]);
            let totals = add_one::<2>(totals, inputs, weights[2]);
            add_one::<3>(totals, inputs, weights[3])
        }
    }
}

/// `sdot` with four inputs for all channels.
struct Dots;

impl Dot for Dots {
    const DEPTH: usize = 8;
    const WIDTH: usize = 1;
    type Totals = Totals;
    type Weights = [[int8x16_t; 4]; 2];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    #[inline]
    #[target_feature(enable = "dotprod")]
    unsafe fn add(mut totals: Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Totals {
        // SAFETY: the caller's promise.
        let inputs: int8x8_t = unsafe { read(run.add(pixel)) };
        macro_rules! add_four {
            ($lane:literal) => {
                for (total, &weights) in totals.iter_mut().zip(&weights[$lane]) {
                    // SAFETY: the CPU has the instruction.
                    unsafe {
                        asm!(
                            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
                            inout(vreg) *total, in(vreg) weights, in(vreg) inputs, const $lane,
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                }
            };
        }
        add_four!(0);
        add_four!(1);
        totals
    }
}

/// `sdot` with four inputs for each channel.
struct DepthwiseDots;

impl Dot for DepthwiseDots {
    const DEPTH: usize = 4;
    const WIDTH: usize = 1;
    const IS_DEPTHWISE: bool = true;
    type Totals = Totals;
    type Weights = [int8x16_t; 4];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read(panel) }
    }

    #[inline]
    #[target_feature(enable = "dotprod")]
    unsafe fn add(mut totals: Totals, (run, pixel): Inputs, weights: &Self::Weights) -> Totals {
        // SAFETY: the caller's promise.
        unsafe {
            let inputs: [int8x16_t; 4] = read(run.add(pixel));
            for (quarter, total) in totals.iter_mut().enumerate() {
                asm!(
                    "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                    inout(vreg) *total, in(vreg) weights[quarter], in(vreg) inputs[quarter],
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        totals
    }
}

/// `usmmla`, which multiplies eight inputs of two pixels with the weights of two channels. Its four sums are the first
/// pixel's and then the second's.
struct Matrices;

impl Tiles for Matrices {
    #[inline]
    #[target_feature(enable = "neon,i8mm")]
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        _: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS] {
        const DEPTH: usize = 8;
        const { assert!(ROWS <= 4 && PANELS == 1) };
        let mut totals = [[vdupq_n_s32(0); PANEL / 2]; 2];
        // SAFETY: the caller's promise. A panel has a row for each input of each run.
        unsafe {
            for run in block.runs {
                let mut panel = block.strip.as_ptr().add(run.row * PANEL);
                for step in 0..block.run_len / DEPTH {
                    let inputs = block.image.add(run.input + step * DEPTH);
                    let weights: [int8x16_t; PANEL / 2] = read(panel);
                    for (pair, totals) in totals.iter_mut().enumerate().take(ROWS.div_ceil(2)) {
                        let first = read(inputs.add(pixels[2 * pair]));
                        let both = vcombine_u8(first, read(inputs.add(pixels[(2 * pair + 1).min(ROWS - 1)])));
                        for (total, &weights) in totals.iter_mut().zip(&weights) {
                            asm!(
                                "usmmla {:v}.4s, {:v}.16b, {:v}.16b",
                                inout(vreg) *total, in(vreg) both, in(vreg) weights,
                                options(pure, nomem, nostack, preserves_flags),
                            );
                        }
                    }
                    panel = panel.add(DEPTH * PANEL);
                }
            }
        }
        // SAFETY: a vector is four plain sums.
        let totals = unsafe { transmute::<[[int32x4_t; PANEL / 2]; 2], [[[[i32; 2]; 2]; PANEL / 2]; 2]>(totals) };
        let mut sums = [[block.start[0]; PANELS]; ROWS];
        for (row, sums) in sums.iter_mut().enumerate() {
            for (channel, sum) in sums[0].iter_mut().enumerate() {
                *sum = sum.wrapping_add(totals[row / 2][channel / 2][row % 2][channel % 2]);
            }
        }
        sums
    }
}
