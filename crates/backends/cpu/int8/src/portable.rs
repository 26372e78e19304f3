//! Plain loops, which the compiler turns into widening multiplications.

use std::array::from_fn;

use crate::depthwise::weave_bytes;
use crate::epilogue::{Epilogue, Lanes};
use crate::microkernel::{Block, Dot, Inputs, InstructionSet, MicroKernel, Tiling, read};
use crate::stage::Staging;
use crate::{PANEL, Sums};

const GENERAL: MicroKernel =
    MicroKernel { multiply: multiply::<false>, staging: Staging::Wide, interleave: 1, panels: 1 };

pub const KERNELS: InstructionSet = InstructionSet {
    run_unit: 1,
    general: GENERAL,
    with_headroom: None,
    depthwise: MicroKernel { multiply: multiply::<true>, staging: Staging::Unsigned, ..GENERAL },
    weave: weave_bytes,
    winograd: None,
};

unsafe fn multiply<const IS_DEPTHWISE: bool>(block: &Block, epilogue: &Epilogue) {
    // SAFETY: the promises of `Multiply`.
    unsafe { Tiling::new(block, &[2]).finish::<Portable<IS_DEPTHWISE>, Floats, 2, 1>(epilogue) }
}

struct Portable<const IS_DEPTHWISE: bool>;

impl<const IS_DEPTHWISE: bool> Dot for Portable<IS_DEPTHWISE> {
    const DEPTH: usize = 1;
    const WIDTH: usize = if IS_DEPTHWISE { 1 } else { 2 };
    const IS_DEPTHWISE: bool = IS_DEPTHWISE;
    type Totals = Sums;
    type Weights = [i16; PANEL];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { read::<[i8; PANEL]>(panel) }.map(i16::from)
    }

    #[inline(always)]
    unsafe fn add(totals: Sums, (run, pixel): Inputs, weights: &Self::Weights) -> Sums {
        // SAFETY: the caller's promise.
        let inputs: [i16; PANEL] = unsafe {
            if IS_DEPTHWISE { read::<[u8; PANEL]>(run.add(pixel)).map(i16::from) } else { [read(run.add(pixel)); _] }
        };
        // The product of two bytes fits 16 bits.
        from_fn(|lane| totals[lane].wrapping_add(inputs[lane].wrapping_mul(weights[lane]).into()))
    }
}

pub type Floats = [f32; PANEL];

impl Lanes for Floats {
    #[inline(always)]
    fn of_floats(values: &Self) -> Self {
        *values
    }

    #[inline(always)]
    fn of_sums(sums: &Sums) -> Self {
        sums.map(|sum| sum as f32)
    }

    #[inline(always)]
    fn of_unsigned(bytes: &[u8; PANEL]) -> Self {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn of_signed(bytes: &[i8; PANEL]) -> Self {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        from_fn(|lane| self[lane] + other[lane])
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        from_fn(|lane| self[lane] * other[lane])
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        from_fn(|lane| {
            let raised = if self[lane] < low[lane] { low[lane] } else { self[lane] };
            if raised > high[lane] { high[lane] } else { raised }
        })
    }

    #[inline(always)]
    fn floats(self) -> Self {
        self
    }

    #[inline(always)]
    fn bytes(self) -> [u8; PANEL] {
        self.map(|x| x.round_ties_even() as i32 as u8)
    }
}
