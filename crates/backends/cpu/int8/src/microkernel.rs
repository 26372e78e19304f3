//! What a micro-kernel is, the loops that they share, and the choice among them.

use std::array::from_fn;
use std::mem::transmute_copy;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use remx_kernels::simd::prefetch;

use crate::depthwise::Weave;
use crate::epilogue::{Epilogue, Lanes, Place};
use crate::stage::Staging;
use crate::{PANEL, Sums, winograd};

/// The bytes of a cache line.
const LINE: usize = 64;
/// The most panels of a strip.
pub const MAX_PANELS: usize = 4;

/// A block of pixels, and the strip that they are multiplied with.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The staged image, from the first channel that the strip reads.
    pub image: *const u8,
    /// The byte at which each pixel's window starts.
    pub pixels: &'a [usize],
    /// The element of the output at which each pixel starts, counted from the place's first pixel.
    pub outputs: &'a [usize],
    /// The runs of adjacent inputs in a window. Those in the padding may be left out.
    pub runs: &'a [Run],
    /// The inputs of a run.
    pub run_len: usize,
    /// The panels, one after another.
    pub strip: &'a [i8],
    /// What the sums of each panel start from.
    pub start: &'a [Sums],
    pub place: Place,
    /// Where some bytes that are needed next start, and how many there are. They are fetched meanwhile.
    pub upcoming: (*const i8, usize),
}

impl<'a> Block<'a> {
    /// A block for [`Stored`], whose image is the sums of one panel.
    pub fn of_sums(sums: &'a [Sums], pixels: &'a [usize], outputs: &'a [usize], place: Place) -> Self {
        let image = sums.as_ptr().cast();
        let start = &[[0; PANEL]];
        Self { image, pixels, outputs, runs: &[], run_len: 0, strip: &[], start, place, upcoming: (ptr::null(), 0) }
    }
}

/// Where some adjacent inputs start.
#[derive(Clone, Copy)]
pub struct Run {
    /// The byte within a window.
    pub input: usize,
    /// The row of a panel.
    pub row: usize,
}

/// Sums a block, and runs the epilogue. Every run must be readable, the CPU must have the instructions, and nothing
/// else may use the block's place in the output meanwhile.
pub type Multiply = unsafe fn(&Block, &Epilogue);

#[derive(Clone, Copy)]
pub struct MicroKernel {
    pub multiply: Multiply,
    pub staging: Staging,
    /// How many successive weights of one output channel lie together in a panel.
    pub interleave: usize,
    /// The most panels of a strip.
    pub panels: usize,
}

/// The kernels of an instruction set.
#[derive(Clone, Copy)]
pub struct InstructionSet {
    /// Runs are padded with zeros to a multiple of this.
    pub run_unit: usize,
    pub general: MicroKernel,
    /// A faster one, for weights that pass [`has_headroom`](crate::pack::has_headroom).
    pub with_headroom: Option<MicroKernel>,
    /// For a filter to each channel. A run is then one tap, or a column of four rows, as `interleave` says.
    pub depthwise: MicroKernel,
    pub weave: Weave,
    /// Only where words are multiplied nearly as fast as bytes, and a strip is one panel.
    pub winograd: Option<winograd::Kernels>,
}

/// The instruction sets that this CPU has, by name, with the best last.
pub fn available() -> Vec<(&'static str, InstructionSet)> {
    let sets = [("portable", crate::portable::KERNELS)].into_iter();
    #[cfg(target_arch = "x86_64")]
    let sets = sets.chain(crate::x86::available());
    #[cfg(target_arch = "aarch64")]
    let sets = sets.chain(crate::arm::available());
    sets.collect()
}

/// The instruction set in use: the best, unless `REMX_SIMD` names another.
pub static CHOSEN: LazyLock<InstructionSet> = LazyLock::new(|| {
    let sets = available();
    let wanted = std::env::var("REMX_SIMD").unwrap_or_default();
    sets.iter().find(|set| set.0 == wanted).unwrap_or(&sets[sets.len() - 1]).1
});

/// Walks through the next strip during a block, whose first tile would otherwise wait for it to come from memory.
pub struct Prefetcher {
    next: *const i8,
    /// The bytes to move on for each input, in sixteenths.
    pace: usize,
}

impl Prefetcher {
    /// The tiles of a block share the work.
    #[inline(always)]
    fn new(block: &Block, tiles: usize) -> Self {
        let (next, bytes) = block.upcoming;
        let inputs = tiles * block.runs.len() * block.run_len;
        Self { next, pace: if bytes == 0 { 0 } else { (16 * bytes).div_ceil(inputs.max(1)) } }
    }

    /// Takes the turn of a step of `depth` inputs.
    #[inline(always)]
    fn step(&mut self, depth: usize) {
        prefetch(self.next);
        self.next = self.next.wrapping_add((self.pace * depth).div_ceil(16).min(LINE));
    }
}

/// A way to sum a tile, which is as much of a block as the registers hold.
pub trait Tiles {
    /// The sums of `ROWS` pixels against `PANELS` panels.
    ///
    /// # Safety
    /// As for [`Multiply`], and the strip must have that many panels.
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        prefetcher: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS];
}

/// Sums that have been computed already, and only need the epilogue.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 uses Winograd's algorithm"))]
pub struct Stored;

impl Tiles for Stored {
    #[inline(always)]
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        _: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS] {
        // SAFETY: the caller's promise.
        from_fn(|row| unsafe { read(block.image.add(pixels[row])) })
    }
}

/// The pixels of a block that are still to be done, and the tiles that they are to make: as few as can be, of nearly
/// equal heights, since a short one waits for its weights.
pub struct Tiling<'a> {
    block: &'a Block<'a>,
    /// The heights that a tile may have, the tallest first.
    heights: &'a [usize],
    done: usize,
    tiles_left: usize,
    prefetcher: Prefetcher,
}

impl<'a> Tiling<'a> {
    #[inline(always)]
    pub fn new(block: &'a Block, heights: &'a [usize]) -> Self {
        let tiles = block.pixels.len().div_ceil(heights[0]);
        Self { block, heights, done: 0, tiles_left: tiles, prefetcher: Prefetcher::new(block, tiles) }
    }

    /// Finishes the tiles of the next height, which is `ROWS`. One that would reach past the block repeats a pixel.
    ///
    /// # Safety
    /// As for [`Tiles::sum`].
    #[inline(always)]
    pub unsafe fn finish<T: Tiles, L: Lanes, const ROWS: usize, const PANELS: usize>(&mut self, epilogue: &Epilogue) {
        let block = self.block;
        self.heights = &self.heights[1..];
        let shorter = self.heights.first().copied().unwrap_or(0);
        let count = block.pixels.len().saturating_sub(self.done + self.tiles_left * shorter).div_ceil(ROWS - shorter);
        let mut filled;
        for _ in 0..count {
            let rest = [&block.pixels[self.done..], &block.outputs[self.done..]];
            let [pixels, outputs] = match rest.map(<[usize]>::first_chunk::<ROWS>) {
                [Some(pixels), Some(outputs)] => [pixels, outputs],
                _ => {
                    filled = rest.map(repeat_last);
                    filled.each_ref()
                }
            };
            epilogue.prefetch::<ROWS, PANELS>(block.place, outputs);
            // SAFETY: the caller's promise.
            unsafe {
                epilogue.finish::<L, ROWS, PANELS>(&T::sum(block, pixels, &mut self.prefetcher), block.place, outputs)
            };
            self.done += ROWS;
        }
        self.tiles_left -= count;
    }
}

#[cold]
fn repeat_last<const ROWS: usize>(values: &[usize]) -> [usize; ROWS] {
    from_fn(|row| values[row.min(values.len() - 1)])
}

/// Defines a [`Multiply`] with some target features, from the heights of its tiles for each number of panels.
macro_rules! entry_point {
    ($name:ident, $features:literal, $tiles:ty, $lanes:ty, $([$($rows:literal),+] x $panels:literal),+) => {
        unsafe fn $name(block: &$crate::microkernel::Block, epilogue: &$crate::epilogue::Epilogue) {
            match block.start.len() {
                $($panels => {
                    #[inline(never)]
                    #[target_feature(enable = $features)]
                    unsafe fn run(block: &$crate::microkernel::Block, epilogue: &$crate::epilogue::Epilogue) {
                        let mut tiling = $crate::microkernel::Tiling::new(block, &[$($rows),+]);
                        // SAFETY: the promises of `Multiply`.
                        unsafe { $(tiling.finish::<$tiles, $lanes, $rows, $panels>(epilogue);)+ }
                    }
                    // SAFETY: the promises of `Multiply`.
                    unsafe { run(block, epilogue) }
                })+
                panels => unreachable!("a strip of {panels} panels"),
            }
        }
    };
}
pub(crate) use entry_point;

/// Where the inputs of a step lie, as an address and a pixel's offset from it. The pixels of a tile share the address.
pub type Inputs = (*const u8, usize);

/// One step of the dot products of a pixel with a panel.
pub trait Dot {
    /// The inputs that a step takes, and the bytes of each.
    const DEPTH: usize;
    const WIDTH: usize;
    /// Whether each channel has inputs of its own, which lie one channel after another.
    const IS_DEPTHWISE: bool = false;
    /// [`Sums`], in registers.
    type Totals: Copy;
    type Weights: Copy;

    /// # Safety
    /// `DEPTH` rows of a panel must be readable, and the CPU must have the instructions.
    unsafe fn load(panel: *const i8) -> Self::Weights;

    /// # Safety
    /// The inputs must be readable, and the CPU must have the instructions.
    unsafe fn add(totals: Self::Totals, inputs: Inputs, weights: &Self::Weights) -> Self::Totals;
}

impl<D: Dot> Tiles for D {
    #[inline(always)]
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        prefetcher: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS] {
        const { assert!(size_of::<D::Totals>() == size_of::<Sums>()) };
        let panel_len = block.strip.len() / PANELS;
        let steps = if D::IS_DEPTHWISE { 1 } else { block.run_len / D::DEPTH };
        let between_panels = if D::IS_DEPTHWISE { PANEL * D::DEPTH * D::WIDTH } else { 0 };
        // SAFETY: the caller's promise. A panel has a row for each input of each run, and totals are plain sums.
        unsafe {
            let mut totals: [[D::Totals; PANELS]; ROWS] = [read(block.start.as_ptr()); ROWS];
            for run in block.runs {
                let mut inputs = block.image.add(run.input);
                let mut first_panel = block.strip.as_ptr().add(run.row * PANEL);
                for _ in 0..steps {
                    let mut weights = [D::load(first_panel); PANELS];
                    for (panel, weights) in weights.iter_mut().enumerate().skip(1) {
                        *weights = D::load(first_panel.add(panel * panel_len));
                    }
                    for (totals, &pixel) in totals.iter_mut().zip(pixels) {
                        for (panel, totals) in totals.iter_mut().enumerate() {
                            *totals = D::add(*totals, (inputs.add(panel * between_panels), pixel), &weights[panel]);
                        }
                        if D::IS_DEPTHWISE {
                            // Keeps the next pixel's loads behind these: there are no registers to spare for them.
                            compiler_fence(SeqCst);
                        }
                    }
                    if !D::IS_DEPTHWISE {
                        prefetcher.step(D::DEPTH);
                    }
                    inputs = inputs.add(D::DEPTH * D::WIDTH);
                    first_panel = first_panel.add(D::DEPTH * PANEL);
                }
            }
            transmute_copy(&totals)
        }
    }
}

/// # Safety
/// A `T` must be readable there, at any alignment.
#[inline(always)]
pub unsafe fn read<T>(from: *const impl Sized) -> T {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<T>().read_unaligned() }
}
