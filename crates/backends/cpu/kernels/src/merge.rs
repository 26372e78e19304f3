//! The union of the indices of two sparse arrays.

use std::hint::select_unpredictable;

use crate::{Aligned, Result};

/// Lists of rising indices, such as the rows of a CSR matrix.
#[derive(Clone, Copy)]
pub struct Lists<'a> {
    /// Where each list starts, and where the last ends.
    pub starts: &'a [i64],
    /// The lists, one after another.
    pub indices: &'a [i64],
}

/// The union of each pair of lists.
pub struct Union {
    /// Where each list starts, and where the last ends.
    pub starts: Aligned<i64>,
    indices: Aligned<i64>,
    /// For each side, where each of its indices lies among those of the union.
    pub places: [Aligned<i64>; 2],
}

impl Union {
    /// Merges two sides that have equally many lists.
    pub fn of(a: Lists, b: Lists) -> Result<Self> {
        let mut starts = Aligned::zeroed(a.starts.len())?;
        let mut all_indices = Aligned::zeroed(a.indices.len() + b.indices.len())?;
        let mut places = [Aligned::zeroed(a.indices.len())?, Aligned::zeroed(b.indices.len())?];
        let indices = &mut all_indices[..];
        let [places_a, places_b] = places.each_mut().map(|places| &mut places[..]);
        let [mut i, mut j, mut count] = [0_usize; 3];
        for list in 1..starts.len() {
            let of_a = &a.indices[..a.starts[list] as usize];
            let of_b = &b.indices[..b.starts[list] as usize];
            // Which side is behind cannot be predicted. So both are placed, and the one that is ahead is placed again.
            // Each side's next index is loaded a round ahead, so that a comparison does not wait for the load.
            let at = |list: &[i64], position: usize| list.get(position).copied().unwrap_or_default();
            let [mut x, mut y] = [at(of_a, i), at(of_b, j)];
            while i < of_a.len() && j < of_b.len() {
                indices[count] = x.min(y);
                places_a[i] = count as i64;
                places_b[j] = count as i64;
                let [a_moves, b_moves] = [x <= y, y <= x];
                x = select_unpredictable(a_moves, at(of_a, i + 1), x);
                y = select_unpredictable(b_moves, at(of_b, j + 1), y);
                i += usize::from(a_moves);
                j += usize::from(b_moves);
                count += 1;
            }
            let (rest, places) =
                if i < of_a.len() { (&of_a[i..], &mut places_a[i..]) } else { (&of_b[j..], &mut places_b[j..]) };
            for (&index, place) in rest.iter().zip(places) {
                indices[count] = index;
                *place = count as i64;
                count += 1;
            }
            [i, j] = [of_a.len(), of_b.len()];
            starts[list] = count as i64;
        }
        Ok(Self { starts, indices: all_indices, places })
    }

    /// The lists, one after another.
    pub fn indices(&self) -> &[i64] {
        &self.indices[..self.starts.last().map_or(0, |&end| end as usize)]
    }
}
