//! What a micro-kernel is, the loop that they all share, the portable ones, and the choice among them.

use std::sync::LazyLock;

use remx_kernels::simd::prefetch;

use crate::stage::Staging;
use crate::{PANEL, Sums};

/// The bytes of a cache line, and of the smallest panel that is fetched ahead.
const LINE: usize = 64;
const MIN_PREFETCHED: usize = 2048;

/// A block of pixels, and the panel that they are multiplied with.
pub struct Block<'a> {
    /// The staged image, from the first channel that the panel reads.
    pub image: *const u8,
    /// The byte at which each pixel's window starts.
    pub pixels: &'a [usize],
    /// The byte, within a window, at which each run of adjacent inputs starts.
    pub runs: &'a [usize],
    /// The inputs of a run.
    pub run_len: usize,
    pub panel: &'a [i8],
    /// What every sum starts from.
    pub start: Sums,
}

/// Writes the sums of each pixel of a block. Every run must be readable, and the CPU must have the instructions.
pub type Multiply = unsafe fn(&Block, &mut [Sums]);

#[derive(Clone, Copy)]
pub struct MicroKernel {
    pub multiply: Multiply,
    pub staging: Staging,
    /// How many successive weights of one output channel lie together in a panel.
    pub interleave: usize,
}

/// The micro-kernels of an instruction set.
#[derive(Clone, Copy)]
pub struct InstructionSet {
    pub general: MicroKernel,
    /// A faster one, for weights that pass [`has_headroom`](crate::pack::has_headroom).
    pub with_headroom: Option<MicroKernel>,
    /// For a filter to each channel. A run is then one tap of 16 channels, and there is an even number of them.
    pub depthwise: MicroKernel,
}

const PORTABLE: InstructionSet = InstructionSet {
    general: MicroKernel { multiply: multiply::<Portable, 2>, staging: Staging::Wide, interleave: 1 },
    with_headroom: None,
    depthwise: MicroKernel { multiply: depthwise, staging: Staging::Unsigned, interleave: 1 },
};

/// The instruction set in use.
pub static CHOSEN: LazyLock<InstructionSet> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if let Some(set) = crate::x86::instruction_set() {
        return set;
    }
    PORTABLE
});

/// Where the inputs of a step lie, as an address and a pixel's offset from it. The pixels of a tile share the address.
pub type Inputs = (*const u8, usize);

/// One step of the dot products of a pixel with a panel.
pub trait Dot {
    /// The inputs that a step takes, which divides 8, and the bytes of each.
    const DEPTH: usize;
    const WIDTH: usize;
    /// [`Sums`], in registers.
    type Totals: Copy;
    type Weights;

    /// # Safety
    /// `DEPTH` rows of a panel must be readable, and the CPU must have the instructions.
    unsafe fn load(panel: *const i8) -> Self::Weights;

    /// # Safety
    /// `DEPTH` inputs must be readable, and the CPU must have the instructions.
    unsafe fn add(totals: Self::Totals, inputs: Inputs, weights: &Self::Weights) -> Self::Totals;
}

/// A [`Multiply`] that keeps the sums of `ROWS` pixels in registers.
#[inline(always)]
pub unsafe fn multiply<D: Dot, const ROWS: usize>(block: &Block, sums: &mut [Sums]) {
    let (tiles, rest) = block.pixels.as_chunks::<ROWS>();
    let (tile_sums, rest_sums) = sums.as_chunks_mut::<ROWS>();
    // The tiles share the work of fetching the next panel, which would otherwise hold up its first tile.
    let lines = if block.panel.len() < MIN_PREFETCHED || tiles.len() < 4 { 0 } else { block.panel.len() / LINE };
    let share = lines.div_ceil(tiles.len().max(1));
    let mut ahead = block.panel.as_ptr_range().end;
    // SAFETY: the promises of `Multiply`.
    unsafe {
        for (pixels, sums) in tiles.iter().zip(tile_sums) {
            for _ in 0..share {
                prefetch(ahead);
                ahead = ahead.wrapping_add(LINE);
            }
            *sums = tile::<D, ROWS>(block, pixels);
        }
        for (&pixel, sums) in rest.iter().zip(rest_sums) {
            [*sums] = tile::<D, 1>(block, &[pixel]);
        }
    }
}

#[inline(always)]
unsafe fn tile<D: Dot, const ROWS: usize>(block: &Block, pixels: &[usize; ROWS]) -> [Sums; ROWS] {
    const { assert!(size_of::<D::Totals>() == size_of::<Sums>()) };
    // SAFETY: the promises of `Multiply`. A panel has a row for each input of each run, and totals are plain sums.
    unsafe {
        let mut totals: [D::Totals; ROWS] = [std::mem::transmute_copy(&block.start); ROWS];
        let mut panel = block.panel.as_ptr();
        for &run in block.runs {
            let mut inputs = block.image.add(run);
            for _ in 0..block.run_len / D::DEPTH {
                let weights = D::load(panel);
                for (totals, &pixel) in totals.iter_mut().zip(pixels) {
                    *totals = D::add(*totals, (inputs, pixel), &weights);
                }
                inputs = inputs.add(D::DEPTH * D::WIDTH);
                panel = panel.add(D::DEPTH * PANEL);
            }
        }
        std::mem::transmute_copy(&totals)
    }
}

/// Plain loops, which the compiler turns into widening multiplications.
struct Portable;

impl Dot for Portable {
    const DEPTH: usize = 1;
    const WIDTH: usize = 2;
    type Totals = Sums;
    type Weights = [i16; PANEL];

    #[inline(always)]
    unsafe fn load(panel: *const i8) -> Self::Weights {
        // SAFETY: the caller's promise.
        unsafe { panel.cast::<[i8; PANEL]>().read() }.map(i16::from)
    }

    #[inline(always)]
    unsafe fn add(totals: Sums, (run, pixel): Inputs, weights: &Self::Weights) -> Sums {
        // SAFETY: the caller's promise.
        let input = unsafe { run.add(pixel).cast::<i16>().read_unaligned() };
        // The product of two bytes fits 16 bits.
        std::array::from_fn(|lane| totals[lane].wrapping_add(input.wrapping_mul(weights[lane]).into()))
    }
}

unsafe fn depthwise(block: &Block, sums: &mut [Sums]) {
    for (&pixel, sums) in block.pixels.iter().zip(sums) {
        *sums = block.start;
        for (&run, weights) in block.runs.iter().zip(block.panel.as_chunks::<PANEL>().0) {
            // SAFETY: the promises of `Multiply`.
            let inputs = unsafe { block.image.add(pixel + run).cast::<[u8; PANEL]>().read() };
            for ((sum, input), &weight) in sums.iter_mut().zip(inputs).zip(weights) {
                *sum = sum.wrapping_add(i32::from(input) * i32::from(weight));
            }
        }
    }
}
