//! Every instruction set that this CPU has meets plain loops, on seeded random layers.

use fastrand::Rng;
use remx_kernels::conv::{Conv, Filter};
use remx_kernels::math::erf;
use remx_kernels::simd::{dispatch, level};
use remx_kernels::window::{Axis, Windows};

use crate::microkernel::{InstructionSet, available};
use crate::{Kind, Packed, Step, Values, convolve};

struct Layer {
    conv: Conv,
    x: Vec<u8>,
    is_signed: bool,
    /// By output channel, tap and input channel.
    weights: Vec<i8>,
}

impl Layer {
    fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kinds = [(1, 3, 20), (1, 64, 48), (3, 8, 5), (96, 1, 1), (19, 1, 1), (2, 1, 3), (1, 1, 1), (1, 16, 112)];
        let more = [(2, 64, 32), (400, 1, 1), (1, 128, 16), (1, 13, 90), (1, 64, 64)];
        let (groups, inputs, outputs) = *kinds.iter().chain(&more).cycle().nth(seed as usize).unwrap();
        let rank = [1, 2, 2, 2, 3][rng.usize(..5)];
        let is_pointwise = rng.u8(..4) == 0;
        let mut axes = [Axis::UNIT; 3];
        for axis in &mut axes[3 - rank..] {
            if !is_pointwise {
                axis.size = rng.usize(1..=6 - rank);
                axis.stride = rng.usize(1..3);
                axis.dilation = rng.usize(1..3);
                axis.pad = rng.usize(..4);
            }
            let span = (axis.size - 1) * axis.dilation + 1;
            axis.input = span.saturating_sub(2 * axis.pad).max(1) + rng.usize(..[0, 300, 12, 3][rank]);
            axis.output = (axis.input + 2 * axis.pad - span) / axis.stride + 1;
        }
        let windows = Windows { batch: rng.usize(1..3), axes };
        Self::filled(Conv { windows, in_channels: groups * inputs, out_channels: groups * outputs, groups }, rng)
    }

    /// A 3 × 3 filter with stride one, on enough pixels for Winograd's algorithm.
    fn tiled(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut axis = || {
            let (output, pad) = (rng.usize(13..30), rng.usize(..4));
            Axis { input: output + 2 - 2 * pad, output, size: 3, pad, ..Axis::UNIT }
        };
        let windows = Windows { axes: [Axis::UNIT, axis(), axis()], batch: rng.usize(1..3) };
        Self::filled(
            Conv { windows, in_channels: 2 * rng.usize(8..30), out_channels: rng.usize(16..90), groups: 1 },
            rng,
        )
    }

    fn filled(conv: Conv, mut rng: Rng) -> Self {
        let inputs = conv.in_channels / conv.groups;
        // Half of the values are the ends of their range, where 16-bit sums would saturate.
        let is_signed = rng.bool();
        // Weights up to 32 have the headroom for AVX2's fastest kernel, and those up to 33 have not.
        let (low, high) = [(-128, 127), (-32, 32), (-33, 33)][rng.usize(..3)];
        let mut draw = |low: i32, high: i32| [low, high, rng.i32(low..=high), rng.i32(low..=high)][rng.usize(..4)];
        let lowest = if is_signed { -128 } else { 0 };
        let x = (0..conv.windows.input_pixels() * conv.in_channels).map(|_| draw(lowest, lowest + 255) as u8).collect();
        let weights = (0..conv.out_channels * conv.windows.taps() * inputs).map(|_| draw(low, high) as i8).collect();
        Self { conv, x, is_signed, weights }
    }

    fn exact_sums(&self) -> Vec<i32> {
        let Conv { windows, in_channels, out_channels, groups } = &self.conv;
        let inputs = in_channels / groups;
        let x: Vec<i32> = self.x.iter().map(|&x| if self.is_signed { (x as i8).into() } else { x.into() }).collect();
        let source = |mut pixel: usize, mut tap: usize| {
            let mut source = 0;
            let mut stride = 1;
            for axis in windows.axes.iter().rev() {
                let padded = pixel % axis.output * axis.stride + tap % axis.size * axis.dilation;
                source += stride * padded.checked_sub(axis.pad).filter(|&at| at < axis.input)?;
                stride *= axis.input;
                pixel /= axis.output;
                tap /= axis.size;
            }
            Some(source + pixel * stride)
        };
        let mut sums = vec![0; windows.output_pixels() * out_channels];
        for (pixel, sums) in sums.chunks_mut(*out_channels).enumerate() {
            for tap in 0..windows.taps() {
                let Some(source) = source(pixel, tap) else { continue };
                for (channel, sum) in sums.iter_mut().enumerate() {
                    let x = &x[source * in_channels + channel / (out_channels / groups) * inputs..][..inputs];
                    let weights = &self.weights[(channel * windows.taps() + tap) * inputs..];
                    *sum += x.iter().zip(weights).map(|(x, &weight)| x * i32::from(weight)).sum::<i32>();
                }
            }
        }
        sums
    }

    fn run(&self, set: &InstructionSet, steps: &[Step], kind: Kind) -> Vec<u8> {
        let conv = &self.conv;
        let [depth, height, width] = conv.windows.axes.map(|axis| axis.size as isize);
        let inputs = (conv.in_channels / conv.groups) as isize;
        let taps = [height * width * inputs, width * inputs, inputs];
        let filter = Filter { data: &self.weights, start: 0, output: depth * taps[0], input: 1, taps };
        let packed = Packed::for_set(set, conv, filter).unwrap();
        let size = if kind == Kind::Bytes { 1 } else { 4 };
        let mut out = vec![0x55; conv.windows.output_pixels() * conv.out_channels * size];
        convolve(conv, &self.x, self.is_signed, &packed, steps, kind, &mut out).unwrap();
        out
    }
}

fn check_sums(sets: &[(&str, InstructionSet)], layers: impl Iterator<Item = Layer>) {
    for (seed, layer) in layers.enumerate() {
        let exact = layer.exact_sums();
        for (name, set) in sets {
            assert!(layer.run(set, &[], Kind::Sums) == bytemuck::cast_slice(&exact), "{name}, seed {seed}");
        }
    }
}

#[test]
fn sums_are_exact() {
    check_sums(&available(), (0..260).map(Layer::random));
}

#[test]
fn sums_of_winograds_tiles_are_exact() {
    check_sums(&available(), (0..24).map(Layer::tiled));
}

/// Winograd's algorithm keeps 26 bits of a sum, which these layers fill or just outgrow.
#[test]
fn the_largest_sums_are_exact() {
    let side = Axis { input: 16, output: 16, size: 3, pad: 1, ..Axis::UNIT };
    let windows = Windows { batch: 1, axes: [Axis::UNIT, side, side] };
    let layer = |(in_channels, x, weight): (usize, i16, i8)| Layer {
        conv: Conv { windows, in_channels, out_channels: 16, groups: 1 },
        x: vec![x as u8; windows.input_pixels() * in_channels],
        is_signed: x < 0,
        weights: vec![weight; 16 * 9 * in_channels],
    };
    let cases = [(114, 255, -128), (114, 255, 127), (116, 255, -128), (226, -128, -128), (228, -128, -128)];
    check_sums(&available(), cases.into_iter().map(layer));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn sums_are_exact_on_a_model_of_amx() {
    use crate::x86::amx::{kernels, model};

    if is_x86_feature_detected!("avx512vnni") {
        check_sums(&[("amx", kernels::<model::Model>())], (0..130).map(Layer::random));
        assert!(model::PRODUCTS.get() > 0);
    }
}

fn apply(step: &Step, x: f32, at: usize, channel: usize) -> f32 {
    match *step {
        Step::Scale(factors) => x * factors[channel],
        Step::Shift(terms) => x + terms[channel],
        Step::Mul(factor) => x * factor,
        Step::Add(term) => x + term,
        Step::Clamp(low, high) => x.clamp(low, high),
        Step::Residual(Values::F32(all), factor) => x + all[at] * factor,
        Step::Residual(Values::U8(all), factor) => x + f32::from(all[at]) * factor,
        Step::Residual(Values::I8(all), factor) => x + f32::from(all[at]) * factor,
        Step::Gelu => 0.5 * x * (1.0 + dispatch!(level(), simd => erf(simd, x * std::f32::consts::FRAC_1_SQRT_2))),
    }
}

#[test]
fn an_epilogue_rounds_as_its_steps_do() {
    for seed in 0..142 {
        let layer = if seed < 130 { Layer::random(seed) } else { Layer::tiled(seed) };
        let sums = layer.exact_sums();
        let channels = layer.conv.out_channels;
        let mut rng = Rng::with_seed(!seed);
        let scale: Vec<_> = (0..channels).map(|_| (rng.f32() - 0.5) * 1e-3).collect();
        let mut shift: Vec<_> = (0..channels).map(|_| rng.f32()).collect();
        shift[rng.usize(..channels)] = [f32::NAN, f32::INFINITY, 0.0][rng.usize(..3)];
        let bytes: Vec<_> = sums.iter().map(|_| rng.u8(..)).collect();
        let floats: Vec<_> = sums.iter().map(|_| rng.f32() * 100.0).collect();

        let mut steps = vec![Step::Scale(&scale), Step::Shift(&shift)];
        let residuals = [Values::F32(&floats), Values::U8(&bytes), Values::I8(bytemuck::cast_slice(&bytes))];
        steps.extend(residuals.get(rng.usize(..4)).map(|&values| Step::Residual(values, 0.03)));
        steps.extend([Step::Gelu, Step::Add(0.3)].get(rng.usize(..6)));
        let (kind, last): (_, &[Step]) = match rng.u8(..4) {
            0 => (Kind::Floats, &[]),
            1 => (Kind::Floats, &[Step::Clamp(-1.0, 6.0)]),
            2 => (Kind::Bytes, &[Step::Mul(9.5), Step::Clamp(0.0, 255.0)]),
            _ => (Kind::Bytes, &[Step::Mul(9.5), Step::Clamp(-128.0, 127.0)]),
        };
        steps.extend(last);

        let result =
            |(at, &sum): (usize, &i32)| steps.iter().fold(sum as f32, |x, step| apply(step, x, at, at % channels));
        let wanted: Vec<_> = sums.iter().enumerate().map(result).collect();
        for (name, set) in available() {
            let found = layer.run(&set, &steps, kind);
            let is_right = if kind == Kind::Bytes {
                found.iter().zip(&wanted).all(|(&found, wanted)| found == wanted.round_ties_even() as i32 as u8)
            } else {
                let found = found.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes));
                found.zip(&wanted).all(|(found, &wanted)| found == wanted || (found.is_nan() && wanted.is_nan()))
            };
            assert!(is_right, "{name}, seed {seed}");
        }
    }
}
