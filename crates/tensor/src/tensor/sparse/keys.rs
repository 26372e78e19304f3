//! Sorting and searching the keys that say where stored values belong.

use remx_ir::Result;

use crate::fallible;

/// Fewer keys than this are sorted by comparison.
const MIN_RADIX_SORT_LEN: usize = 128;

/// The most bits that one pass of the radix sort takes, so that its counters stay in the first-level cache.
const MAX_DIGIT_BITS: u32 = 11;

/// The positions of a list of keys, grouped by key.
pub struct Groups {
    /// The distinct keys, rising.
    pub keys: Vec<i64>,
    /// Where each group starts in `order`, and where the last ends.
    pub starts: Vec<i64>,
    /// The positions, which keep their order within a group.
    pub order: Vec<i64>,
}

impl Groups {
    /// Groups keys that are not negative, in time proportional to their number.
    pub fn of(keys: &[i64]) -> Result<Self> {
        let bits = |value: u64| u64::BITS - value.leading_zeros();
        let low = bits(keys.len() as u64);
        let high = bits(keys.iter().fold(0, |all, &key| all | key as u64));
        if keys.len() < MIN_RADIX_SORT_LEN || low + high > u64::BITS || keys.is_sorted() {
            let mut order = fallible::collect(0..keys.len() as i64)?;
            order.sort_unstable_by_key(|&at| (keys[at as usize], at));
            return Self::of_sorted(order.iter().map(|&at| (keys[at as usize], at)));
        }
        // A key and its position share one word, which halves what each pass moves.
        let words = fallible::collect(keys.iter().enumerate().map(|(at, &key)| (key as u64) << low | at as u64))?;
        let words = radix_sorted(words, low, high)?;
        Self::of_sorted(words.iter().map(|&word| ((word >> low) as i64, (word & ((1 << low) - 1)) as i64)))
    }

    /// Groups rising keys, each with its position. Whether a key repeats cannot be predicted, so nothing branches on
    /// it.
    fn of_sorted(pairs: impl ExactSizeIterator<Item = (i64, i64)> + Clone) -> Result<Self> {
        let len = pairs.len();
        let mut count = 0;
        let mut last = -1;
        let mut keys = fallible::filled(0, len)?;
        let mut starts = fallible::filled(0, len + 1)?;
        for ((key, _), at) in pairs.clone().zip(0..) {
            keys[count] = key;
            starts[count] = at;
            count += usize::from(std::mem::replace(&mut last, key) != key);
        }
        starts[count] = len as i64;
        keys.truncate(count);
        starts.truncate(count + 1);
        Ok(Self { keys, starts, order: fallible::collect(pairs.map(|pair| pair.1))? })
    }

    /// The first position of each group; then the other positions, and the number of the group of each.
    pub fn firsts_and_repeats(&self) -> Result<[Vec<i64>; 3]> {
        let mut firsts = fallible::with_capacity(self.keys.len())?;
        let mut repeats = fallible::with_capacity(self.order.len() - self.keys.len())?;
        let mut groups = fallible::with_capacity(repeats.capacity())?;
        for (ends, group) in self.starts.windows(2).zip(0..) {
            firsts.push(self.order[ends[0] as usize]);
            for &repeat in &self.order[ends[0] as usize + 1..ends[1] as usize] {
                repeats.push(repeat);
                groups.push(group);
            }
        }
        Ok([firsts, repeats, groups])
    }
}

/// Sorts words stably by some bits, of which there is at least one, from bit `first` up.
fn radix_sorted(mut words: Vec<u64>, first: u32, bits: u32) -> Result<Vec<u64>> {
    let width = bits.div_ceil(bits.div_ceil(MAX_DIGIT_BITS));
    let mut sorted = fallible::filled(0, words.len())?;
    for shift in (first..first + bits).step_by(width as usize) {
        let digit = |word: u64| (word >> shift) as usize & ((1 << width) - 1);
        let mut next = vec![0; 1 << width];
        let mut total = 0;
        words.iter().for_each(|&word| next[digit(word)] += 1);
        next.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        for &word in &words {
            let place = &mut next[digit(word)];
            sorted[*place] = word;
            *place += 1;
        }
        std::mem::swap(&mut words, &mut sorted);
    }
    Ok(words)
}

/// The keys that are in both of two rising lists.
pub fn common(mut a: &[i64], mut b: &[i64]) -> Result<Vec<i64>> {
    let mut keys = fallible::with_capacity(a.len().min(b.len()))?;
    while let (Some(&of_a), Some(&of_b)) = (a.first(), b.first()) {
        if of_a == of_b {
            keys.push(of_a);
        }
        a = &a[usize::from(of_a <= of_b)..];
        b = &b[usize::from(of_b <= of_a)..];
    }
    Ok(keys)
}

/// The position of each wanted key among rising ones, or -1. Wanted keys that rise too seldom need a search.
pub fn places(keys: &[i64], wanted: &[i64]) -> Result<Vec<i64>> {
    if keys.len() <= wanted.len() && wanted.is_sorted() {
        return places_by_merging(keys, wanted);
    }
    let mut next = 0;
    let place = |key: &i64| {
        let is_next = keys[..next].last().is_none_or(|last| last < key) && keys.get(next).is_none_or(|own| key <= own);
        let at = if is_next { next } else { keys.partition_point(|own| own < key) };
        let found = keys.get(at) == Some(key);
        next = at + usize::from(found);
        if found { at as i64 } else { -1 }
    };
    fallible::collect(wanted.iter().map(place))
}

/// [`places`] for rising keys on both sides. Which side is behind cannot be predicted, so nothing branches on it.
fn places_by_merging(keys: &[i64], wanted: &[i64]) -> Result<Vec<i64>> {
    let mut places = fallible::filled(-1, wanted.len())?;
    let mut at = 0;
    let mut next = 0;
    while at < keys.len() && next < wanted.len() {
        let is_behind = keys[at] < wanted[next];
        places[next] = std::hint::select_unpredictable(keys[at] == wanted[next], at as i64, -1);
        at += usize::from(is_behind);
        next += usize::from(!is_behind);
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_agree_with_a_stable_sort() {
        for (count, limit) in [(0, 1), (50, 9), (3000, 2), (3000, 5000), (3000, 1 << 52), (3000, i64::MAX)] {
            let keys: Vec<_> =
                (0..count).map(|at: i64| at.wrapping_mul(0x5851_F42D_4C95_7F2D).rem_euclid(limit)).collect();
            let mut order: Vec<_> = (0..count).collect();
            order.sort_by_key(|&at| keys[at as usize]);
            let groups = Groups::of(&keys).unwrap();
            assert_eq!(groups.order, order);
            let found = places(&groups.keys, &keys).unwrap();
            assert!(found.iter().zip(&keys).all(|(&at, &key)| groups.keys[at as usize] == key));
        }
    }

    #[test]
    fn a_missing_key_has_no_place() {
        assert_eq!(places(&[2, 3, 7], &[0, 2, 2, 4, 7, 9, 3]).unwrap(), [-1, 0, 0, -1, 2, -1, 1]);
        assert_eq!(places(&[2, 3, 7], &[0, 2, 2, 4, 7, 9]).unwrap(), [-1, 0, 0, -1, 2, -1]);
    }
}
