//! Each fast kernel against plain loops in double precision, on random shapes.

mod chains;
mod splits;

use fastrand::Rng;
use remx_kernels::conv::{Algorithm, Conv, Filter, Prepared};
use remx_kernels::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use remx_kernels::simd::Real;
use remx_kernels::window::{Axis, Windows};
use remx_kernels::{copy, pooling, softmax};

fn values<T: Real>(rng: &mut Rng, len: usize) -> Vec<T> {
    (0..len).map(|_| num_traits::cast(rng.f64() * 2.0 - 1.0).unwrap()).collect()
}

/// Values of which a share are zero, as after ReLU.
fn rectified<T: Real>(rng: &mut Rng, len: usize, zeros: f64) -> Vec<T> {
    values(rng, len).into_iter().map(|value| if zeros > 0.0 && rng.f64() < zeros { T::zero() } else { value }).collect()
}

fn wide<T: Real>(value: T) -> f64 {
    value.to_f64().unwrap()
}

fn unwritten<T: Real>(len: usize) -> Vec<T> {
    vec![T::nan(); len]
}

#[track_caller]
fn assert_close<T: Real>(found: &[T], wanted: &[f64], case: impl std::fmt::Debug) {
    let allowed = 200.0 * wide(T::epsilon()) * wanted.iter().fold(1.0, |top: f64, value| top.max(value.abs()));
    assert_eq!(found.len(), wanted.len());
    for (at, (&found, &wanted)) in found.iter().zip(wanted).enumerate() {
        assert!((wide(found) - wanted).abs() <= allowed, "element {at} is {found}, not {wanted}, in {case:?}");
    }
}

/// An epilogue with a random choice of parts.
struct Finish<T> {
    parts: [Option<Vec<T>>; 3],
    gates: bool,
    clamp: Option<(T, T)>,
    columns: usize,
}

impl<T: Real> Finish<T> {
    fn new(rng: &mut Rng, rows: usize, columns: usize) -> Self {
        let parts = [columns, columns, rows * columns].map(|len| rng.bool().then(|| values(rng, len)));
        let gates = parts[2].as_ref().is_some_and(|residual| residual.first() > Some(&T::zero()));
        Self { parts, gates, clamp: (rng.u8(..4) == 0).then(|| (T::zero(), T::one() + T::one())), columns }
    }

    fn fast(&self) -> Epilogue<'_, T> {
        let [scale, shift, residual] = self.parts.each_ref().map(Option::as_deref);
        Epilogue { scale, shift, residual, gates: self.gates, clamp: self.clamp }
    }

    fn plain(&self, sums: &[f64]) -> Vec<f64> {
        let part = |index: usize, at: usize, absent| self.parts[index].as_ref().map_or(absent, |part| wide(part[at]));
        let finish = |(at, sum): (usize, &f64)| {
            let value = sum * part(0, at % self.columns, 1.0) + part(1, at % self.columns, 0.0);
            let value = if self.gates && part(2, at, 1.0) <= 0.0 {
                0.0
            } else if self.gates {
                value
            } else {
                value + part(2, at, 0.0)
            };
            self.clamp.map_or(value, |(low, high)| value.clamp(wide(low), wide(high)))
        };
        sums.iter().enumerate().map(finish).collect()
    }
}

fn check_gemm<T: Real>(rng: &mut Rng, [m, k, n]: [usize; 3], flips: [bool; 2], finished: bool, zeros: f64) {
    let a = rectified::<T>(rng, m * k, zeros);
    let b = values::<T>(rng, k * n);
    let lhs = if flips[0] { Matrix::row_major(&a, k, m).transposed() } else { Matrix::row_major(&a, m, k) };
    let rhs = if flips[1] { Matrix::row_major(&b, n, k).transposed() } else { Matrix::row_major(&b, k, n) };
    let term = |i: usize, p: usize, j: usize| {
        wide(a[if flips[0] { p * m + i } else { i * k + p }]) * wide(b[if flips[1] { j * k + p } else { p * n + j }])
    };
    let sums: Vec<f64> = (0..m * n).map(|at| (0..k).map(|p| term(at / n, p, at % n)).sum()).collect();
    let finish = Finish::new(rng, m, n);
    let packed = Packed::new(1, |_| rhs.clone()).unwrap();
    let finish = if finished { finish } else { Finish { parts: [None, None, None], clamp: None, ..finish } };
    for rhs in [Rhs::Plain(&rhs), Rhs::Packed(&packed, 0)] {
        let mut out = unwritten(m * n);
        gemm::matmul(&lhs, rhs, finish.fast(), Output::row_major(&mut out, m, n)).unwrap();
        assert_close(&out, &finish.plain(&sums), (m, k, n, flips));
    }
}

#[test]
fn gemm_on_random_shapes() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..150 {
        let limits = [[20, 20, 80], [300, 40, 150], [14, 2600, 70], [30, 300, 700], [40, 5000, 40]][case % 5];
        let sizes = limits.map(|limit| rng.usize(..limit));
        let flips = [rng.bool(), rng.bool()];
        check_gemm::<f32>(rng, sizes, flips, case % 2 == 0, 0.0);
        check_gemm::<f64>(rng, sizes, flips, case % 2 == 0, 0.0);
    }
}

#[test]
fn gemm_of_tall_transposed_matrices() {
    let rng = &mut Rng::with_seed(8);
    for (case, sizes) in [[256, 7, 800], [1031, 5, 777], [512, 270, 200], [1025, 1, 800]].into_iter().enumerate() {
        check_gemm::<f32>(rng, sizes, [true, case % 2 == 0], case < 2, 0.0);
        check_gemm::<f64>(rng, sizes, [true, case % 2 == 1], case >= 2, 0.0);
    }
    // The rows of a tile come from different taps.
    let windows = Windows { batch: 1, axes: [Axis::UNIT, axis(4, 2, 2, 1, 1), axis(6, 2, 2, 2, 0)] };
    check_convolution::<f32>(rng, Conv { windows, in_channels: 128, out_channels: 770, groups: 1 });
}

#[test]
fn gemm_of_a_few_rows_by_a_large_transposed_matrix() {
    let rng = &mut Rng::with_seed(13);
    for case in 0..12 {
        let rows = rng.usize(2..=48);
        let limits = [[500, 200], [2600, 150], [400, 1500]][case % 3];
        let sizes = [rows, rng.usize(384..=limits[0]), rng.usize(144..=limits[1])];
        check_gemm::<f32>(rng, sizes, [false, true], false, 0.0);
        check_gemm::<f64>(rng, sizes, [false, true], false, 0.0);
    }
}

#[test]
fn packing_a_weight_beforehand_leaves_a_layer_s_sums_as_they_were() {
    let rng = &mut Rng::with_seed(14);
    for [m, k, n] in [[2, 130, 50], [20, 1100, 701], [33, 2500, 128], [9, 1100, 48]].repeat(10) {
        let x = values::<f32>(rng, m * k);
        let weight = values::<f32>(rng, n * k);
        let finish = Finish::new(rng, m, n);
        let lhs = Matrix::row_major(&x, m, k);
        let rhs = Matrix::row_major(&weight, n, k).transposed();
        let packed = Packed::new(1, |_| rhs.clone()).unwrap();
        let [first, later] = [Rhs::Plain(&rhs), Rhs::Packed(&packed, 0)].map(|rhs| {
            let mut out = unwritten(m * n);
            gemm::matmul(&lhs, rhs, finish.fast(), Output::row_major(&mut out, m, n)).unwrap();
            out
        });
        assert_eq!(first, later);
    }
}

#[test]
fn gemm_with_many_zeros() {
    let rng = &mut Rng::with_seed(10);
    for case in 0..24 {
        let least = [[130, 40, 420], [16, 1300, 128], [60, 140, 256], [250, 70, 128]][case % 4];
        let sizes = least.map(|len| if case < 8 { len } else { rng.usize(len..len + 50) });
        check_gemm::<f32>(rng, sizes, [case / 4 % 2 == 0, case % 3 == 0], case % 5 > 0, [0.6, 0.9, 1.0][case / 8]);
    }
    for (size, stride, inputs, outputs, groups) in [(1, 2, 130, 140, 1), (3, 2, 33, 135, 1), (2, 1, 140, 270, 2)] {
        let side = axis(13 * stride, size, stride, 1, size / 2);
        let conv = Conv {
            windows: Windows { batch: 1, axes: [Axis::UNIT, side, side] },
            in_channels: inputs,
            out_channels: outputs,
            groups,
        };
        check_rectified_convolution::<f32>(rng, conv, 0.7);
    }
}

#[test]
fn zero_times_infinity_is_nan_among_many_zeros() {
    let rng = &mut Rng::with_seed(11);
    let [m, k, n] = [100, 128, 256];
    let mut a = rectified::<f32>(rng, m * k, 0.8);
    let mut b = values::<f32>(rng, k * n);
    a[5 * k + 70] = f32::NAN;
    b[3 * n + 200] = f32::INFINITY;
    let lhs = Matrix::row_major(&a, m, k);
    let rhs = Matrix::row_major(&b, k, n);
    for rhs in [Rhs::Plain(&rhs), Rhs::Packed(&Packed::new(1, |_| rhs.clone()).unwrap(), 0)] {
        let mut out = vec![0.0; m * n];
        gemm::matmul(&lhs, rhs, Epilogue::default(), Output::row_major(&mut out, m, n)).unwrap();
        for (row, column) in (0..m * n).map(|at| (at / n, at % n)) {
            assert_eq!(out[row * n + column].is_nan(), row == 5 || (column == 200 && a[row * k + 3] == 0.0));
        }
    }
}

#[test]
fn a_row_has_the_same_sums_whether_or_not_the_others_are_zero() {
    let rng = &mut Rng::with_seed(12);
    let [m, k, n] = [100, 300, 256];
    let dense = values::<f32>(rng, m * k);
    let b = values::<f32>(rng, k * n);
    let first_row = rectified::<f32>(rng, k, 0.5);
    let [among_zeros, among_others] = [vec![0.0; m * k], dense].map(|mut a| {
        let mut out = unwritten(m * n);
        a[..k].copy_from_slice(&first_row);
        let lhs = Matrix::row_major(&a, m, k);
        let rhs = Matrix::row_major(&b, k, n);
        gemm::matmul(&lhs, Rhs::Plain(&rhs), Epilogue::default(), Output::row_major(&mut out, m, n)).unwrap();
        out
    });
    assert_eq!(among_zeros[..n], among_others[..n]);
}

fn axis(input: usize, size: usize, stride: usize, dilation: usize, pad: usize) -> Axis {
    let reach = (size - 1) * dilation + 1;
    let input = input.max(reach.saturating_sub(2 * pad));
    Axis { input, output: (input + 2 * pad - reach) / stride + 1, size, stride, dilation, pad }
}

fn random_windows(rng: &mut Rng) -> Windows {
    let rank = rng.usize(1..=3);
    let mut axes = [Axis::UNIT; 3];
    for slot in &mut axes[3 - rank..] {
        *slot = axis(rng.usize(1..24 / rank), rng.usize(1..5), rng.usize(1..4), rng.usize(1..3), rng.usize(..3));
    }
    Windows { batch: rng.usize(..4), axes }
}

/// Calls `visit(output pixel, tap, input pixel)` for everything under every window.
fn visit_taps(windows: &Windows, mut visit: impl FnMut(usize, usize, usize)) {
    let [d, h, w] = windows.axes;
    for output in 0..windows.output_pixels() {
        let line = output / w.output;
        let image = output / (w.output * h.output * d.output);
        for tap in 0..windows.taps() {
            let depth = d.source(line / h.output % d.output, tap / (w.size * h.size));
            let height = h.source(line % h.output, tap / w.size % h.size);
            let width = w.source(output % w.output, tap % w.size);
            if let (Some(depth), Some(height), Some(width)) = (depth, height, width) {
                visit(output, tap, ((image * d.input + depth) * h.input + height) * w.input + width);
            }
        }
    }
}

fn check_convolution<T: Real>(rng: &mut Rng, conv: Conv) {
    check_rectified_convolution::<T>(rng, conv, 0.0);
}

fn check_rectified_convolution<T: Real>(rng: &mut Rng, conv: Conv, zeros: f64) {
    let Conv { windows, in_channels: inputs, out_channels: outputs, groups } = conv;
    let taps = windows.taps();
    let seen = inputs / groups;
    let [x, dy] =
        [windows.input_pixels() * inputs, windows.output_pixels() * outputs].map(|len| rectified::<T>(rng, len, zeros));
    let weights = values::<T>(rng, outputs * seen * taps);
    let [output, input, tap] = if rng.bool() { [seen * taps, taps, 1] } else { [1, outputs, seen * outputs] };
    let [_, height, width] = windows.axes.map(|axis| axis.size);
    let strides = [tap * height * width, tap * width, tap].map(|stride| stride as isize);
    let filter = Filter { data: &weights, start: 0, output: output as isize, input: input as isize, taps: strides };

    let mut y = vec![0.0; dy.len()];
    let mut dx = vec![0.0; x.len()];
    let mut dw = vec![0.0; weights.len()];
    visit_taps(&windows, |to, t, from| {
        for (o, i) in (0..outputs).flat_map(|o| (0..seen).map(move |i| (o, i))) {
            let from = from * inputs + o / (outputs / groups) * seen + i;
            let to = to * outputs + o;
            let weight = wide(weights[o * output + i * input + t * tap]);
            y[to] += wide(x[from]) * weight;
            dx[from] += wide(dy[to]) * weight;
            dw[(t * seen + i) * outputs + o] += wide(x[from]) * wide(dy[to]);
        }
    });

    let finishes = [(windows.output_pixels(), outputs), (windows.input_pixels(), inputs)];
    let mut finishes = finishes.map(|(rows, columns)| Finish::new(rng, rows, columns));
    for algorithm in conv.algorithms::<T>(false) {
        let finish = &finishes[0];
        for prepared in [None, Some(&Prepared::default())] {
            let mut found = unwritten(y.len());
            conv.forward(algorithm, &x, filter, prepared, finish.fast(), &mut found).unwrap();
            assert_close(&found, &finish.plain(&y), (algorithm, conv));
        }

        let finish = &finishes[1];
        let mut found = unwritten(dx.len());
        conv.input_gradient(algorithm, &dy, filter, finish.fast(), &mut found).unwrap();
        assert_close(&found, &finish.plain(&dx), (algorithm, conv));

        found = unwritten(dw.len());
        conv.weight_gradient(algorithm, &x, &dy, &mut found).unwrap();
        assert_close(&found, &dw, (algorithm, conv));
        // A clamp hides the size of the sums, which the error of an algorithm that suits them badly is measured by.
        finishes.iter_mut().for_each(|finish| finish.clamp = None);
    }
}

#[test]
fn convolutions_and_their_gradients() {
    let rng = &mut Rng::with_seed(2);
    for case in 0..240 {
        let (groups, inputs, outputs) = match case % 3 {
            0 => (1, rng.usize(1..24), rng.usize(1..40)),
            1 => (rng.usize(2..4), rng.usize(1..6), rng.usize(1..20)),
            _ => (rng.usize(1..130), 1, 1),
        };
        let conv =
            Conv { windows: random_windows(rng), in_channels: inputs * groups, out_channels: outputs * groups, groups };
        if case % 4 == 0 { check_convolution::<f64>(rng, conv) } else { check_convolution::<f32>(rng, conv) }
    }
}

#[test]
fn convolutions_in_many_small_groups() {
    let rng = &mut Rng::with_seed(15);
    for case in 0..60 {
        let groups = rng.usize(8..36);
        let mut windows = random_windows(rng);
        if case % 2 == 0 {
            let side = axis(rng.usize(1..20), 3, 1, rng.usize(1..3), rng.usize(..3));
            windows = Windows { batch: 2, axes: [Axis::UNIT, side, side] };
        }
        let [in_channels, out_channels] = [(); 2].map(|()| groups * rng.usize(1..[6, 6, 18][case % 3]));
        let conv = Conv { windows, in_channels, out_channels, groups };
        if case % 5 == 0 { check_convolution::<f64>(rng, conv) } else { check_convolution::<f32>(rng, conv) }
    }
}

#[test]
fn dilated_convolutions_that_reach_far_outside() {
    let rng = &mut Rng::with_seed(16);
    for case in 0..60 {
        let mut side = || {
            let dilation = rng.usize(2..30);
            axis(rng.usize(1..25), rng.usize(2..5), 1 + case % 3 / 2, dilation, rng.usize(dilation..2 * dilation))
        };
        let axes = [Axis::UNIT, if case % 2 == 0 { side() } else { Axis::UNIT }, side()];
        let windows = Windows { batch: rng.usize(1..4), axes };
        let conv = Conv { windows, in_channels: rng.usize(1..12), out_channels: rng.usize(2..20), groups: 1 };
        if case % 5 == 0 { check_convolution::<f64>(rng, conv) } else { check_convolution::<f32>(rng, conv) }
    }
}

#[test]
fn depthwise_convolutions_by_common_filters() {
    let rng = &mut Rng::with_seed(9);
    for case in 0..300 {
        let size = [3, 5, 7][case % 3];
        let stride = 1 + case / 3 % 2;
        let channels = rng.usize(16..40);
        let height = axis(rng.usize(1..6), rng.usize(1..6), rng.usize(1..3), rng.usize(1..3), rng.usize(..4));
        let width = axis(rng.usize(4..40), size, stride, 1, rng.usize(..=size / 2));
        let windows = Windows { batch: rng.usize(..3), axes: [Axis::UNIT, height, width] };
        let conv = Conv { windows, in_channels: channels, out_channels: channels, groups: channels };
        if case % 5 == 0 { check_convolution::<f64>(rng, conv) } else { check_convolution::<f32>(rng, conv) }
    }
}

#[test]
fn convolutions_of_images_that_are_taken_in_parts() {
    let rng = &mut Rng::with_seed(17);
    // Padded one at a time; too wide for a band of lines; in a block of tiles for each thread, under a large filter.
    for [batch, side, stride, inputs, outputs, groups] in
        [[3, 66, 2, 16, 3, 1], [2, 9, 1, 256, 256, 256], [64, 2, 1, 171, 173, 1]]
    {
        let side = axis(side, 3, stride, 1, 1);
        let windows = Windows { batch, axes: [Axis::UNIT, side, side] };
        check_convolution::<f32>(rng, Conv { windows, in_channels: inputs, out_channels: outputs, groups });
    }
}

#[test]
fn filters_as_large_as_their_images() {
    let rng = &mut Rng::with_seed(7);
    for (batch, side, size, inputs) in [(70, 7, 7, 9), (1, 120, 119, 2), (9, 40, 30, 13)] {
        let windows = Windows { batch, axes: [Axis::UNIT, axis(side, size, 1, 1, 0), axis(side, size, 1, 1, 0)] };
        check_convolution::<f32>(rng, Conv { windows, in_channels: inputs, out_channels: 2, groups: 1 });
    }
}

#[test]
fn winograd_convolutions_and_their_gradients() {
    let rng = &mut Rng::with_seed(6);
    let mut used = std::collections::HashSet::new();
    for case in 0..24 {
        let (batch, side, channels) =
            [(2, 14, 16..70), (50, 4, 70..90), (3, 40, 16..34), (1, 12, 170..190)][case % 4].clone();
        let [height, width] = [(); 2].map(|()| axis(rng.usize(side / 2..side), 3, 1, 1, rng.usize(..3)));
        let windows = Windows { batch, axes: [Axis::UNIT, height, width] };
        let conv =
            Conv { windows, in_channels: rng.usize(channels.clone()), out_channels: rng.usize(channels), groups: 1 };
        used.extend(conv.algorithms::<f32>(false));
        check_convolution::<f32>(rng, conv);
    }
    assert!(used.contains(&Algorithm::Winograd2) && used.contains(&Algorithm::Winograd4));
}

#[test]
fn pooling_and_its_gradients() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..100 {
        let windows = random_windows(rng);
        let channels = rng.usize(1..70);
        // Few distinct values, so that windows have ties.
        let x: Vec<f32> = (0..windows.input_pixels() * channels).map(|_| rng.i8(-3..3).into()).collect();
        let dy = values::<f32>(rng, windows.output_pixels() * channels);
        let mut sums = vec![0.0; dy.len()];
        let mut spread = vec![0.0; x.len()];
        let mut winners = vec![None; dy.len()];
        visit_taps(&windows, |to, _, from| {
            for (to, from) in (0..channels).map(|c| (to * channels + c, from * channels + c)) {
                sums[to] += wide(x[from]);
                spread[from] += wide(dy[to]);
                if winners[to].is_none_or(|best: usize| x[from] > x[best]) {
                    winners[to] = Some(from);
                }
            }
        });
        let mut y = unwritten(dy.len());
        let mut dx = unwritten(x.len());
        pooling::sum(&windows, channels, &x, &mut y).unwrap();
        assert_close(&y, &sums, windows);
        pooling::sum_gradient(&windows, channels, &dy, &mut dx).unwrap();
        assert_close(&dx, &spread, windows);

        pooling::max(&windows, channels, &x, &mut y).unwrap();
        assert_eq!(y, winners.iter().map(|at| at.map_or(f32::NEG_INFINITY, |at| x[at])).collect::<Vec<_>>());
        let mut routed = vec![0.0; x.len()];
        winners.iter().zip(&dy).for_each(|(at, &dy)| at.iter().for_each(|&at| routed[at] += wide(dy)));
        pooling::max_gradient(&windows, channels, &x, &y, &dy, &mut dx).unwrap();
        assert_close(&dx, &routed, windows);
    }
}

#[test]
fn softmax_of_rows() {
    let rng = &mut Rng::with_seed(4);
    for case in 0..60 {
        let [max_rows, max_width] = [[30, 1500], [900, 40], [5, 9000]][case % 3];
        let rows = rng.usize(..max_rows);
        let width = rng.usize(1..max_width);
        let log = rng.bool();
        let x: Vec<f32> = values::<f32>(rng, rows * width).iter().map(|value| 500.0 + 20.0 * value).collect();
        let plain = x.chunks(width).flat_map(|row| {
            let log_total = row.iter().map(|&value| wide(value).exp()).sum::<f64>().ln();
            row.iter().map(move |&value| wide(value) - log_total).map(|value| if log { value } else { value.exp() })
        });
        let mut out = unwritten(x.len());
        softmax::rows(&x, width, log, &mut out);
        assert_close(&out, &plain.collect::<Vec<_>>(), (rows, width, log));
    }
}

#[test]
fn copies_between_permuted_reversed_and_broadcast_layouts() {
    let rng = &mut Rng::with_seed(5);
    for _ in 0..300 {
        let rank = rng.usize(..5);
        let mut axes: Vec<_> = (0..rank)
            .map(|_| copy::Axis { len: rng.usize(1..[0, 70_000, 400, 50, 20][rank]), from: 0, to: 0 })
            .collect();
        let mut len = 1;
        let mut start = 0;
        for axis in &mut axes {
            axis.from = len as isize * [1, 1, 1, 1, 0, -1][rng.usize(..6)];
            start += if axis.from < 0 { len * (axis.len - 1) } else { 0 };
            len *= axis.len;
        }
        rng.shuffle(&mut axes);
        axes.iter_mut().fold(1, |stride, axis| {
            axis.to = stride;
            stride * axis.len as isize
        });
        let from: Vec<u32> = (0..len as u32).collect();
        let mut to = vec![u32::MAX; len];
        copy::strided(&axes, &from, start, &mut to, 0);
        let source = |at: isize| axes.iter().map(|axis| at / axis.to % axis.len as isize * axis.from).sum::<isize>();
        assert!(to.iter().zip(0..).all(|(&value, at)| value as isize == start as isize + source(at)), "{axes:?}");
    }
}
