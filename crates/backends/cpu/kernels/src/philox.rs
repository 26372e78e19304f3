//! Philox 4x32-10 (Salmon et al., 2011): random bits as a pure function of a key and a position.

/// The 128 bits at `position` in stream `stream` of `seed`.
#[inline(always)]
pub fn bits(seed: u64, stream: u64, position: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    let mut state = [position as u32, (position >> 32) as u32, stream as u32, (stream >> 32) as u32];
    for _ in 0..10 {
        let a = u64::from(state[0]) * 0xD251_1F53;
        let b = u64::from(state[2]) * 0xCD9E_8D57;
        state = [(b >> 32) as u32 ^ state[1] ^ key[0], b as u32, (a >> 32) as u32 ^ state[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    state
}

/// The [`bits`] at `first` and the positions after it, a vector of positions at a time.
pub fn fill(seed: u64, stream: u64, first: u64, out: &mut [[u32; 4]]) {
    crate::vectorized!(for (at, group) in out.iter_mut().enumerate() {
        *group = bits(seed, stream, first.wrapping_add(at as u64));
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_the_published_answers() {
        assert_eq!(super::bits(0, 0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(super::bits(u64::MAX, u64::MAX, u64::MAX), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
