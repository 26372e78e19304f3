//! The union of the indices of two sparse arrays.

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
            while let (Some(&x), Some(&y)) = (of_a.get(i), of_b.get(j)) {
                indices[count] = x.min(y);
                places_a[i] = count as i64;
                places_b[j] = count as i64;
                i += usize::from(x <= y);
                j += usize::from(y <= x);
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
