//! The micro-kernel for AMX. It has only run on a model of the instructions, so `REMX_AMX=1` has to ask for it.
//!
//! Sixteen rows of a panel for VNNI are one tile of weights as they lie, so AVX-512 takes over whatever does not fill a
//! tile: the last pixels of a block, runs that are no multiple of 64 inputs, and depthwise filters.

use std::arch::asm;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use remx_kernels::amx::{Configuration, FULL_TILES, TILE_ROW_BYTES, TILE_ROWS};

use super::avx512::{Avx512, VNNI};
use crate::epilogue::Epilogue;
use crate::microkernel::{Block, InstructionSet, MicroKernel, Prefetcher, Tiles, Tiling, read};
use crate::{PANEL, Sums};

/// Registers 0 to 3 hold the sums of four panels. This one holds the inputs, and the next two take turns with weights.
const INPUTS: u8 = 4;

pub fn kernels<U: TileUnit>() -> InstructionSet {
    InstructionSet { general: MicroKernel { multiply: multiply::<U>, ..VNNI.general }, ..VNNI }
}

/// The tile instructions. Each needs the CPU to have them, and its rows in memory to be valid.
pub trait TileUnit {
    unsafe fn configure(config: &Configuration);
    unsafe fn release();
    unsafe fn load<const TILE: u8>(from: *const u8, stride: usize);
    unsafe fn store<const TILE: u8>(to: *mut u8, stride: usize);
    /// Adds the product of unsigned inputs and signed weights to the sums.
    unsafe fn multiply<const SUMS: u8, const INPUTS: u8, const WEIGHTS: u8>();
}

/// The compiler never uses the tile registers, and keeps these statements in order.
pub struct Hardware;

impl TileUnit for Hardware {
    #[inline(always)]
    unsafe fn configure(config: &Configuration) {
        // SAFETY: the caller's promise.
        unsafe { asm!("ldtilecfg [{}]", in(reg) config, options(readonly, nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn release() {
        // SAFETY: the caller's promise.
        unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn load<const TILE: u8>(from: *const u8, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + {} * 1]",
                const TILE, in(reg) from, in(reg) stride,
                options(readonly, nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn store<const TILE: u8>(to: *mut u8, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tilestored [{} + {} * 1], tmm{}", in(reg) to, in(reg) stride, const TILE, options(nostack, preserves_flags));
        }
    }

    #[inline(always)]
    unsafe fn multiply<const SUMS: u8, const INPUTS: u8, const WEIGHTS: u8>() {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "tdpbusd tmm{}, tmm{}, tmm{}",
                const SUMS, const INPUTS, const WEIGHTS,
                options(nomem, nostack, preserves_flags),
            );
        }
    }
}

#[target_feature(enable = "avx512bw,avx512vl")]
unsafe fn multiply<U: TileUnit>(block: &Block, epilogue: &Epilogue) {
    // SAFETY: the promises of `Multiply`.
    unsafe {
        if !block.run_len.is_multiple_of(TILE_ROW_BYTES) || block.pixels.len() < TILE_ROWS {
            return (VNNI.general.multiply)(block, epilogue);
        }
        U::configure(&FULL_TILES);
        let done = block.pixels.len() / TILE_ROWS * TILE_ROWS;
        let whole = Block { pixels: &block.pixels[..done], outputs: &block.outputs[..done], ..*block };
        let mut tiling = Tiling::new(&whole, &[TILE_ROWS]);
        match block.start.len() {
            1 => tiling.finish::<Amx<U>, Avx512, TILE_ROWS, 1>(epilogue),
            2 => tiling.finish::<Amx<U>, Avx512, TILE_ROWS, 2>(epilogue),
            3 => tiling.finish::<Amx<U>, Avx512, TILE_ROWS, 3>(epilogue),
            _ => tiling.finish::<Amx<U>, Avx512, TILE_ROWS, 4>(epilogue),
        }
        U::release();
        (VNNI.general.multiply)(
            &Block { pixels: &block.pixels[done..], outputs: &block.outputs[done..], ..*block },
            epilogue,
        );
    }
}

struct Amx<U>(PhantomData<U>);

impl<U: TileUnit> Tiles for Amx<U> {
    #[inline(always)]
    unsafe fn sum<const ROWS: usize, const PANELS: usize>(
        block: &Block,
        pixels: &[usize; ROWS],
        _: &mut Prefetcher,
    ) -> [[Sums; PANELS]; ROWS] {
        // An instruction names its registers, so the loop over panels is written out.
        macro_rules! each_panel {
            (|$panel:ident| $body:expr) => { each_panel!($panel, $body, 0 1 2 3) };
            ($panel:ident, $body:expr, $($number:literal)+) => {$(
                if $number < PANELS {
                    const $panel: u8 = $number;
                    $body;
                }
            )+};
        }
        assert_eq!(ROWS, TILE_ROWS);
        let panel_len = block.strip.len() / PANELS;
        // The rows of a tile lie evenly apart. Windows from two lines of an image may not, and are then copied.
        let stride = pixels[1] - pixels[0];
        let is_even = pixels.windows(2).all(|pair| pair[1] - pair[0] == stride);
        let mut gathered = [[0_u8; TILE_ROW_BYTES]; ROWS];
        let mut sums = MaybeUninit::<[[Sums; PANELS]; ROWS]>::uninit();
        // SAFETY: the caller's promise. A run is whole rows of a tile, and the stores fill `sums`.
        unsafe {
            each_panel!(|P| U::load::<P>(block.start.as_ptr().add(P.into()).cast(), 0));
            for run in block.runs {
                let mut weights = block.strip.as_ptr().add(run.row * PANEL).cast::<u8>();
                for at in (run.input..run.input + block.run_len).step_by(TILE_ROW_BYTES) {
                    if is_even {
                        U::load::<INPUTS>(block.image.add(pixels[0] + at), stride);
                    } else {
                        for (row, &pixel) in gathered.iter_mut().zip(pixels) {
                            *row = read(block.image.add(pixel + at));
                        }
                        U::load::<INPUTS>(gathered.as_ptr().cast(), TILE_ROW_BYTES);
                    }
                    each_panel!(|P| {
                        const WEIGHTS: u8 = INPUTS + 1 + P % 2;
                        U::load::<WEIGHTS>(weights.add(usize::from(P) * panel_len), TILE_ROW_BYTES);
                        U::multiply::<P, INPUTS, WEIGHTS>();
                    });
                    weights = weights.add(TILE_ROW_BYTES * PANEL);
                }
            }
            let first = sums.as_mut_ptr().cast::<Sums>();
            each_panel!(|P| U::store::<P>(first.add(P.into()).cast(), PANELS * size_of::<Sums>()));
            sums.assume_init()
        }
    }
}

/// The instructions in software, which reads the configuration by its bytes as a CPU does.
#[cfg(test)]
pub mod model {
    use std::cell::{Cell, RefCell};

    use super::{Configuration, TileUnit};

    thread_local! {
        /// The rows of each register. There are no registers until they are configured.
        static TILES: RefCell<Vec<Vec<Vec<u8>>>> = const { RefCell::new(Vec::new()) };
        /// How many products this thread has made.
        pub static PRODUCTS: Cell<usize> = const { Cell::new(0) };
    }

    pub struct Model;

    impl TileUnit for Model {
        unsafe fn configure(config: &Configuration) {
            // SAFETY: it is 64 bytes with no gaps.
            let bytes: [u8; 64] = unsafe { std::mem::transmute_copy(config) };
            assert_eq!(bytes[0], 1);
            assert!([1..16, 32..48, 56..64].into_iter().flatten().all(|reserved| bytes[reserved] == 0));
            let tile = |tile: usize| {
                let row_bytes = u16::from_le_bytes([bytes[16 + 2 * tile], bytes[17 + 2 * tile]]);
                assert!(row_bytes <= 64 && bytes[48 + tile] <= 16);
                vec![vec![0; row_bytes.into()]; bytes[48 + tile].into()]
            };
            TILES.set((0..8).map(tile).collect());
        }

        unsafe fn release() {
            TILES.take();
        }

        unsafe fn load<const TILE: u8>(from: *const u8, stride: usize) {
            TILES.with_borrow_mut(|tiles| {
                for (at, row) in tiles[usize::from(TILE)].iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { from.add(at * stride).copy_to(row.as_mut_ptr(), row.len()) };
                }
            });
        }

        unsafe fn store<const TILE: u8>(to: *mut u8, stride: usize) {
            TILES.with_borrow(|tiles| {
                for (at, row) in tiles[usize::from(TILE)].iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { to.add(at * stride).copy_from(row.as_ptr(), row.len()) };
                }
            });
        }

        unsafe fn multiply<const SUMS: u8, const INPUTS: u8, const WEIGHTS: u8>() {
            PRODUCTS.set(PRODUCTS.get() + 1);
            TILES.with_borrow_mut(|tiles| {
                let [sums, inputs, weights] = tiles.get_disjoint_mut([SUMS, INPUTS, WEIGHTS].map(usize::from)).unwrap();
                assert_eq!(
                    [sums.len(), sums[0].len(), inputs[0].len()],
                    [inputs.len(), weights[0].len(), 4 * weights.len()]
                );
                for (sums, inputs) in sums.iter_mut().zip(inputs) {
                    for (column, sum) in sums.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                        let product =
                            |k: usize| i32::from(inputs[k]) * i32::from(weights[k / 4][4 * column + k % 4] as i8);
                        *sum =
                            i32::from_le_bytes(*sum).wrapping_add((0..inputs.len()).map(product).sum()).to_le_bytes();
                    }
                }
            });
        }
    }
}
