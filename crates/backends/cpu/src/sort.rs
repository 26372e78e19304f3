//! Sorts each row, or selects its first few elements without sorting the rest.
//!
//! A value and its position are packed into one integer, whose order is that of a stable sort.

use remx_ir::{DType, Element, Result};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::{reserve, vectorized};
use remx_runtime::{Operand, Output};

/// A selection looks at this many elements at once, and passes over them if none can be among the first.
const GROUP: usize = 32;

pub fn run(descending: bool, input: &Operand, out: &mut Output) -> Result {
    match input.dtype {
        DType::F32 if u32::try_from(input.row_len()).is_ok() => sort_rows::<f32, u64>(descending, input, out),
        dtype => with_wide!(dtype, T => sort_rows::<T, u128>(descending, input, out)),
    }
}

/// A key in the high bits, and a position in the low half.
trait Entry: Copy + Ord {
    fn new(key: u64, position: usize) -> Self;
    fn position(self) -> usize;
}

/// For keys whose low half does not matter.
impl Entry for u64 {
    #[inline(always)]
    fn new(key: u64, position: usize) -> Self {
        (key >> 32 << 32) | position as Self
    }

    #[inline(always)]
    fn position(self) -> usize {
        self as u32 as usize
    }
}

impl Entry for u128 {
    #[inline(always)]
    fn new(key: u64, position: usize) -> Self {
        (Self::from(key) << 64) | position as Self
    }

    #[inline(always)]
    fn position(self) -> usize {
        self as usize
    }
}

/// An integer in the order of the values. The two zeros are equal, and NaN is the largest.
#[inline(always)]
fn key<T: Element>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    let bits = match T::DTYPE {
        DType::F32 => u64::from((value.cast::<f32>() + 0.0).to_bits()) << 32,
        DType::F64 => (value.cast::<f64>() + 0.0).to_bits(),
        DType::I64 => return value.cast::<u64>() ^ SIGN,
        _ => return value.cast(),
    };
    let ordered = bits ^ ((bits as i64 >> 63) as u64 | SIGN);
    if value.partial_cmp(&value).is_none() { u64::MAX } else { ordered }
}

fn sort_rows<T: Element, E: Entry>(descending: bool, input: &Operand, out: &mut Output) -> Result {
    let x = input.values::<T>();
    let width = input.row_len();
    let rows = x.len() / width;
    let per_task = GRAIN.div_ceil(4 * width);
    let keep = out.layout.size() / rows;
    let out = Disjoint::new(out.values::<i64>());
    pool::try_for_each(rows.div_ceil(per_task), |task| {
        let mut entries = Vec::<E>::new();
        for index in task * per_task..rows.min((task + 1) * per_task) {
            let row = Row { values: &x[index * width..][..width], descending };
            // SAFETY: each row belongs to one task.
            let out = unsafe { out.slice(index * keep, keep) };
            if keep == 1 {
                out[0] = row.first::<E>().position() as i64;
                continue;
            }
            row.select(keep, &mut entries)?;
            entries.sort_unstable();
            out.iter_mut().zip(&entries).for_each(|(out, entry)| *out = entry.position() as i64);
        }
        Ok(())
    })
}

struct Row<'a, T> {
    values: &'a [T],
    descending: bool,
}

impl<T: Element> Row<'_, T> {
    #[inline(always)]
    fn entry<E: Entry>(&self, position: usize) -> E {
        let key = key(self.values[position]);
        E::new(if self.descending { !key } else { key }, position)
    }

    /// The start of the next group, from `start` on, that may hold a value which comes before the one at `bound`.
    fn skip_groups(&self, start: usize, bound: usize) -> usize {
        let bound = self.values[bound];
        let (groups, _) = self.values[start..].as_chunks::<GROUP>();
        let mut skipped = 0;
        vectorized!(for group in groups {
            // Each of these tests fails if either value is NaN.
            let mut behind = 0_u32;
            if self.descending {
                group.iter().for_each(|&value| behind = behind.wrapping_add((value <= bound).into()));
            } else {
                group.iter().for_each(|&value| behind = behind.wrapping_add((value >= bound).into()));
            }
            if behind as usize != GROUP {
                break;
            }
            skipped += GROUP;
        });
        start + skipped
    }

    fn first<E: Entry>(&self) -> E {
        let len = self.values.len();
        let mut best: E = self.entry(0);
        let mut start = 0;
        loop {
            let end = len.min(start + GROUP);
            best = (start..end).fold(best, |best, position| best.min(self.entry(position)));
            if end == len {
                return best;
            }
            start = self.skip_groups(end, best.position());
        }
    }

    /// Leaves the first `keep` entries, in any order. Candidates are collected until there are twice as many as that.
    /// The last of the better half is then the bound that further ones have to beat.
    fn select<E: Entry>(&self, keep: usize, entries: &mut Vec<E>) -> Result {
        let len = self.values.len();
        let room = 2 * keep + GROUP;
        let mut start = if len < 2 * room { len } else { room };
        entries.clear();
        reserve(entries, start + GROUP)?;
        entries.extend((0..start).map(|position| self.entry::<E>(position)));
        while entries.len() > keep {
            let bound = *entries.select_nth_unstable(keep - 1).1;
            entries.truncate(keep);
            while start < len && entries.len() < room {
                start = self.skip_groups(start, bound.position());
                let end = len.min(start + GROUP);
                entries.extend((start..end).map(|position| self.entry::<E>(position)).filter(|&entry| entry < bound));
                start = end;
            }
        }
        Ok(())
    }
}
