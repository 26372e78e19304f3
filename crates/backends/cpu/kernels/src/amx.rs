//! What the kernels for Intel's Advanced Matrix Extensions share: detection, Linux's permission, and the shape of tiles.
//!
//! No such kernel has been run, on a CPU or an emulator, so they are off unless `REMX_AMX=1` asks for them.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;
use std::sync::LazyLock;

use crate::simd::level;

/// The rows of every tile.
pub const TILE_ROWS: usize = 16;
/// The bytes of a tile's row.
pub const TILE_ROW_BYTES: usize = 64;

/// A part of AMX. The discriminant is its bit in EDX of CPUID's leaf 7.
#[derive(Clone, Copy)]
pub enum Extension {
    /// `tdpbf16ps`.
    Bf16 = 22,
    /// The tile registers, with their loads and stores.
    Tile = 24,
    /// `tdpbusd` and its kin.
    Int8 = 25,
}

impl Extension {
    /// Whether the CPU has it, beside an AVX-512 that is in use.
    pub fn is_present(self) -> bool {
        #[allow(unused_unsafe, reason = "CPUID is safe only in newer versions of Rust")]
        // SAFETY: every x86-64 CPU has CPUID, and one with AVX-512 has this leaf.
        let features = || unsafe { __cpuid_count(7, 0) }.edx;
        level().as_avx512().is_some() && features() >> self as u32 & 1 == 1
    }

    /// Whether kernels may use it.
    pub fn is_enabled(self) -> bool {
        static HAS_TILES: LazyLock<bool> = LazyLock::new(|| {
            std::env::var("REMX_AMX").as_deref() == Ok("1") && Extension::Tile.is_present() && request_permission()
        });
        *HAS_TILES && self.is_present()
    }
}

/// Linux keeps the tiles' state only for a process that has asked. The permission covers its threads and its forks.
#[cfg(target_os = "linux")]
fn request_permission() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: this request takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn request_permission() -> bool {
    false
}

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
pub struct Configuration {
    /// The family of layouts, of which there is one.
    pub palette: u8,
    /// The row at which an interrupted load resumes, and reserved bytes.
    pub zeros: [u8; 15],
    /// The bytes of a row of each tile.
    pub row_bytes: [u16; 16],
    /// The rows of each tile.
    pub rows: [u8; 16],
}

/// Gives each of the eight tiles the full size.
pub static FULL_TILES: Configuration = {
    let mut configuration = Configuration { palette: 1, zeros: [0; _], row_bytes: [0; _], rows: [0; _] };
    let mut tile = 0;
    while tile < 8 {
        configuration.row_bytes[tile] = TILE_ROW_BYTES as u16;
        configuration.rows[tile] = TILE_ROWS as u8;
        tile += 1;
    }
    configuration
};

/// While this lives, each of its thread's eight tiles has the full size. A thread has one at a time.
pub struct Tiles(PhantomData<*const ()>);

impl Tiles {
    /// Configures and zeroes the tiles.
    ///
    /// # Safety
    /// An extension must be [enabled](Extension::is_enabled).
    pub unsafe fn configure() -> Self {
        // SAFETY: the caller's promise, and the compiler keeps nothing in tiles.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &raw const FULL_TILES, options(nostack, readonly)) };
        Self(PhantomData)
    }
}

impl Drop for Tiles {
    /// Released tiles need not be saved when the thread is switched out.
    fn drop(&mut self) {
        // SAFETY: the promise made to `configure`.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}
