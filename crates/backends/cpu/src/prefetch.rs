//! Fetches large operands ahead of an interpreter.
//!
//! An interpreter reads each block in one burst and then only computes, and the CPU's own prefetcher stops when the
//! reads do. Asking for a share of a later block before each instruction keeps memory busy throughout.

use remx_kernels::simd::prefetch;
use smallvec::SmallVec;

/// An operand with fewer bytes than this is likely to be in a core's own cache.
const MIN_BYTES: usize = 1 << 20;
/// How many blocks ahead to fetch.
const DISTANCE: isize = 2;
const LINE: usize = 64;

struct Stream<T> {
    /// Its place among a block's offsets.
    operand: usize,
    origin: *const T,
    /// The offset of the last block. The blocks to come are expected as far apart as the last two were.
    offset: isize,
    next: *const T,
}

pub struct Prefetcher<T> {
    streams: SmallVec<[Stream<T>; 4]>,
    /// The cache lines of a share.
    lines: usize,
}

impl<T> Prefetcher<T> {
    /// For blocks of `len` elements, each fetched in this many shares. With none, nothing is fetched.
    #[inline]
    pub fn new(len: usize, shares: usize) -> Self {
        Self {
            streams: SmallVec::new(),
            lines: if shares == 0 { 0 } else { (len * size_of::<T>()).div_ceil(LINE * shares) },
        }
    }

    /// Follows an operand of `len` elements, if it is large.
    #[inline]
    pub fn follow(&mut self, operand: usize, origin: *const T, len: usize) {
        if self.lines > 0 && len * size_of::<T>() >= MIN_BYTES {
            self.streams.push(Stream { operand, origin, offset: 0, next: origin });
        }
    }

    /// Takes the offsets of the block that is about to run.
    #[inline(always)]
    pub fn start(&mut self, offsets: &[isize]) {
        for stream in &mut self.streams {
            let offset = offsets[stream.operand];
            let stride = offset - std::mem::replace(&mut stream.offset, offset);
            stream.next = stream.origin.wrapping_offset(offset + DISTANCE * stride);
        }
    }

    #[inline(always)]
    pub fn prefetch_share(&mut self) {
        for stream in &mut self.streams {
            (0..self.lines).for_each(|line| prefetch(stream.next.wrapping_byte_add(line * LINE)));
            stream.next = stream.next.wrapping_byte_add(self.lines * LINE);
        }
    }
}
