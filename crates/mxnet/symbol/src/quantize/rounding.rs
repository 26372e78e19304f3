//! Rounds weights so that their errors cancel, with no need for data.
//!
//! Neighbouring pixels are alike, and after ReLU all inputs have one sign. So most of what rounding adds to an output is
//! the sum of its weights' errors times a common input. Rounding a few near ties the other way removes that sum.

/// The furthest that a weight ends from its real value.
pub const MAX_ERROR: f32 = 0.75;

/// The integers, within ±127, for the weights of one output. Each input has `taps` of them in a row.
pub fn round(weights: &[f32], taps: usize, integers: &mut [i8]) {
    for (integer, weight) in integers.iter_mut().zip(weights) {
        *integer = (weight.clamp(-127.0, 127.0) + 0.5_f32.copysign(*weight)) as i8;
    }
    let mut candidates = Vec::new();
    if taps > 1 {
        for (weights, integers) in weights.chunks(taps).zip(integers.chunks_mut(taps)) {
            balance(weights, integers, &mut candidates);
        }
    }
    balance(weights, integers, &mut candidates);
}

/// Moves the integers that are nearest to a tie by one, until they have the sum of the weights.
fn balance(weights: &[f32], integers: &mut [i8], candidates: &mut Vec<(f32, usize)>) {
    let errors = || weights.iter().zip(&*integers).map(|(weight, &integer)| weight - f32::from(integer));
    let missing = errors().sum::<f32>().round();
    if missing == 0.0 {
        return;
    }
    let direction = missing.signum() as i8;
    let can_move = |&(error, at): &(f32, usize)| error > 1.0 - MAX_ERROR && integers[at] != 127 * direction;
    candidates.clear();
    candidates.extend(errors().map(|error| error * f32::from(direction)).zip(0..).filter(can_move));
    let count = missing.abs() as usize;
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    }
    for &(_, at) in candidates.iter().take(count) {
        integers[at] += direction;
    }
}
