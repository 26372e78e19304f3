//! The kernels for bfloat16 against plain loops. The factors are small integers, so that every sum is exact.

use remx_kernels::bf16::{narrow, round, widen};

fn widened(values: &[u16]) -> Vec<f32> {
    let mut wide = vec![0.0; values.len()];
    widen(values, &mut wide);
    wide
}

#[test]
fn conversions_round_to_the_nearest_and_ties_to_even() {
    let all: Vec<u16> = (0..=u16::MAX).collect();
    for lower_half in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
        let wide: Vec<f32> = widened(&all).iter().map(|value| f32::from_bits(value.to_bits() | lower_half)).collect();
        let mut found = vec![0; all.len()];
        let mut rounded = vec![0.0; all.len()];
        narrow(&wide, &mut found);
        round(&wide, &mut rounded);
        for (at, &below) in all.iter().enumerate() {
            assert_eq!(rounded[at].to_bits(), u32::from(found[at]) << 16);
            if wide[at].is_nan() {
                assert!(rounded[at].is_nan());
            } else {
                let rounds_up = lower_half > 0x8000 || (lower_half == 0x8000 && below % 2 == 1);
                assert_eq!(found[at], below + u16::from(rounds_up));
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod products {
    use fastrand::Rng;
    use remx_kernels::Grid;
    use remx_kernels::conv::{Conv, Filter, bf16 as conv};
    use remx_kernels::gemm::bf16::{Floats, FloatsMut, Packed, Place, Sink, is_available, matmul};
    use remx_kernels::gemm::{Epilogue, Matrix};
    use remx_kernels::window::{Axis, Windows};

    use super::*;

    fn integers(rng: &mut Rng, len: usize) -> Vec<u16> {
        (0..len).map(|_| (f32::from(rng.i8(-4..=4)).to_bits() >> 16) as u16).collect()
    }

    /// What a kernel writes through a sink with no epilogue.
    fn sums_of(len: usize, kernel: impl FnOnce(&mut Sink) -> remx_kernels::Result) -> Vec<f32> {
        let mut sums = vec![f32::NAN; len];
        kernel(&mut Sink::new(Epilogue::default(), None, FloatsMut::F32(&mut sums))).unwrap();
        sums
    }

    /// A matrix by rows, by columns or with gaps along both, and its elements row after row. The gaps hold NaN.
    fn matrix<'a>(rng: &mut Rng, rows: usize, columns: usize, data: &'a mut Vec<u16>) -> (Matrix<'a, u16>, Vec<f32>) {
        let [down, across] = rng.choice([[columns + 1, 1], [columns, 1], [1, rows], [2 * columns, 2]]).unwrap();
        let values = integers(rng, rows * columns);
        *data = vec![0x7fc0; 2 * rows * columns + rows + 1];
        for (at, &value) in values.iter().enumerate() {
            data[1 + at / columns * down + at % columns * across] = value;
        }
        (Matrix::new(data, 1, Grid::line(rows, down as isize), Grid::line(columns, across as isize)), widened(&values))
    }

    #[test]
    fn gemms_of_any_size_and_layout() {
        if !is_available() {
            return;
        }
        let mut rng = Rng::with_seed(1);
        for case in 0..200 {
            let limits = rng.choice([[30, 70, 140], [420, 40, 70], [8, 2300, 70], [3, 1100, 600]]).unwrap();
            let [m, k, n] = limits.map(|limit| rng.usize(1..limit));
            let [mut lhs, mut rhs] = [Vec::new(), Vec::new()];
            let (lhs, a) = matrix(&mut rng, m, k, &mut lhs);
            let (rhs, b) = matrix(&mut rng, k, n, &mut rhs);
            let rhs = Packed::new(&rhs).unwrap();
            let place = Place::row_major(m, n);
            let sum = |at: usize| (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum();
            let sums: Vec<f32> = (0..m * n).map(sum).collect();
            assert!(sums_of(m * n, |sink| matmul(&lhs, &rhs, sink, &place)) == sums, "{m} × {k} × {n}");

            let [scale, shift] = [n; 2].map(|len| widened(&integers(&mut rng, len)));
            let narrow_residual = integers(&mut rng, m * n);
            let residual = widened(&narrow_residual);
            let gates = case % 3 == 0;
            let finish = |at: usize| {
                let value = sums[at] * scale[at % n] + shift[at % n];
                let value = if gates { value * f32::from(residual[at] > 0.0) } else { value + residual[at] };
                value.clamp(-100.0, 999.0)
            };
            let mut expected = vec![0.0; m * n];
            round(&(0..m * n).map(finish).collect::<Vec<_>>(), &mut expected);
            let clamp = Some((-100.0, 999.0));
            let epilogue = Epilogue { scale: Some(&scale), shift: Some(&shift), residual: None, gates, clamp };
            let given = if case % 2 == 0 { Floats::Bf16(&narrow_residual) } else { Floats::F32(&residual) };
            let mut found = vec![0; m * n];
            matmul(&lhs, &rhs, &mut Sink::new(epilogue, Some(given), FloatsMut::Bf16(&mut found)), &place).unwrap();
            assert!(widened(&found) == expected, "the epilogue of {m} × {k} × {n}");
        }
    }

    fn any_convolution(rng: &mut Rng) -> Conv {
        let mut axis = || {
            let [size, stride, dilation] = [4, 3, 3].map(|limit| rng.usize(1..limit));
            let pad = rng.usize(0..size);
            let span = (size - 1) * dilation + 1;
            let input = span + rng.usize(0..7);
            Axis { input, output: (input + 2 * pad - span) / stride + 1, size, stride, dilation, pad }
        };
        let axes = [Axis::UNIT, axis(), axis()];
        let [groups, inputs, outputs] = match rng.usize(0..3) {
            0 => [rng.usize(1..100), 1, 1],
            _ => [rng.usize(1..3), rng.usize(1..24), rng.usize(1..70)],
        };
        let windows = Windows { batch: rng.usize(1..3), axes };
        Conv { windows, in_channels: groups * inputs, out_channels: groups * outputs, groups }
    }

    /// Visits the positions of the input, the weight and the output in each product.
    fn for_each_product(conv: &Conv, mut visit: impl FnMut(usize, usize, usize)) {
        let [_, height, width] = conv.windows.axes;
        let inputs = conv.in_channels / conv.groups;
        for pixel in 0..conv.windows.output_pixels() {
            for tap in 0..conv.windows.taps() {
                let Some(row) = height.source(pixel / width.output % height.output, tap / width.size) else { continue };
                let Some(column) = width.source(pixel % width.output, tap % width.size) else { continue };
                let source = (pixel / width.output / height.output * height.input + row) * width.input + column;
                for output in 0..conv.out_channels {
                    let first = source * conv.in_channels + output / (conv.out_channels / conv.groups) * inputs;
                    for input in 0..inputs {
                        let weight = (tap * inputs + input) * conv.out_channels + output;
                        visit(first + input, weight, pixel * conv.out_channels + output);
                    }
                }
            }
        }
    }

    #[test]
    fn convolutions_and_their_gradients() {
        if !is_available() {
            return;
        }
        let mut rng = Rng::with_seed(2);
        let mut passes = [0; 3];
        for _ in 0..150 {
            let sizes = any_convolution(&mut rng);
            let tap = sizes.in_channels / sizes.groups * sizes.out_channels;
            let x = integers(&mut rng, sizes.windows.input_pixels() * sizes.in_channels);
            let w = integers(&mut rng, sizes.windows.taps() * tap);
            let dy = integers(&mut rng, sizes.windows.output_pixels() * sizes.out_channels);
            let wide = [&x, &w, &dy].map(|values| widened(values));
            let [mut dx, mut dw, mut y] = wide.each_ref().map(|values| vec![0.0; values.len()]);
            for_each_product(&sizes, |input, weight, output| {
                y[output] += wide[0][input] * wide[1][weight];
                dx[input] += wide[2][output] * wide[1][weight];
                dw[weight] += wide[2][output] * wide[0][input];
            });

            let taps = [0, sizes.windows.axes[2].size * tap, tap].map(|stride| stride as isize);
            let filter = Filter { data: &w, start: 0, output: 1, input: sizes.out_channels as isize, taps };
            if conv::suits_forward(&sizes) {
                let weights = conv::Weights::new(&sizes, filter).unwrap();
                assert!(sums_of(y.len(), |sink| conv::forward(&sizes, &x, &weights, sink)) == y, "{sizes:?}");
                passes[0] += 1;
            }
            if conv::suits_input_gradient(&sizes) {
                assert!(sums_of(x.len(), |sink| conv::input_gradient(&sizes, &dy, filter, sink)) == dx, "{sizes:?}");
                passes[1] += 1;
            }
            if conv::suits_weight_gradient(&sizes) {
                assert!(sums_of(w.len(), |sink| conv::weight_gradient(&sizes, &x, &dy, sink)) == dw, "{sizes:?}");
                passes[2] += 1;
            }
        }
        assert!(passes.iter().all(|&count| count >= 10), "{passes:?}");
    }
}
