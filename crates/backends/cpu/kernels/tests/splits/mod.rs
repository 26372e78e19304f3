//! How the layers of the benchmarks are split among 16 and 64 threads, whatever the machine has.
//! `cargo test -p remx-kernels splits -- --nocapture` prints the counts.

use fastrand::Rng;
use remx_kernels::conv::{Conv, Filter, Prepared};
use remx_kernels::gemm::thin::{Kernel, Strided};
use remx_kernels::gemm::{self, Epilogue, Matrix, Output, Packed, Rhs};
use remx_kernels::pool::{Census, census};
use remx_kernels::window::{Axis, Windows};

use super::{axis, unwritten, values};

/// A thread is not worth waking for fewer multiplications than this, which take about 25 µs.
const WORK_PER_THREAD: usize = 1 << 20;

/// Checks that a kernel has a task for at least half of the threads that it has work for, that none holds up the
/// others, and that the split changes no bit of the result.
fn check(name: String, len: usize, kernel: impl Fn(&mut [f32])) {
    let mut alone = unwritten(len);
    census(1, || kernel(&mut alone));
    for threads in [16, 64] {
        let mut shared = unwritten(len);
        let Census { tasks, work, largest, span } = census(threads, || kernel(&mut shared));
        let useful = threads.min(work / WORK_PER_THREAD) as f64;
        let share = largest as f64 / work as f64;
        let speedup = work as f64 / span as f64;
        let report = format!(
            "{name:48} {threads} threads: {tasks:4} tasks, the largest {:4.1}%, at best {speedup:4.1}x",
            100.0 * share
        );
        println!("{report}");
        assert!(alone == shared, "{report}");
        assert!(2.0 * tasks as f64 >= useful && share * useful <= 2.0 && 2.5 * speedup >= useful, "{report}");
    }
}

/// Takes the batch, the side, the inputs, the outputs, the size of the filter, the stride and the groups.
fn check_layer(sizes: [usize; 7], trains: bool) {
    let [batch, side, inputs, outputs, size, stride, groups] = sizes;
    let rng = &mut Rng::with_seed(1);
    let side = axis(side, size, stride, 1, size / 2);
    let windows = Windows { batch, axes: [Axis::UNIT, side, side] };
    let conv = Conv { windows, in_channels: inputs, out_channels: outputs, groups };
    let tap = inputs / groups * outputs;
    let [x, dy, weights] = [windows.input_pixels() * inputs, windows.output_pixels() * outputs, size * size * tap]
        .map(|len| values::<f32>(rng, len));
    let taps = [0, size * tap, tap].map(|stride| stride as isize);
    let filter = Filter { data: &weights, start: 0, output: 1, input: outputs as isize, taps };
    let prepared = (!trains).then(Prepared::default);
    let algorithm = conv.algorithms::<f32>(!trains)[0];
    let plain = Epilogue::default();
    check(format!("{sizes:?} forward"), dy.len(), |y| {
        conv.forward(algorithm, &x, filter, prepared.as_ref(), plain, y).unwrap()
    });
    if trains {
        check(format!("{sizes:?} filter gradient"), weights.len(), |dw| {
            conv.weight_gradient(algorithm, &x, &dy, dw).unwrap()
        });
        check(format!("{sizes:?} input gradient"), x.len(), |dx| {
            conv.input_gradient(algorithm, &dy, filter, plain, dx).unwrap()
        });
    }
}

#[test]
fn layers_of_resnet_and_mobilenet_in_inference() {
    for sizes in [
        [1, 224, 3, 64, 7, 2, 1],
        [1, 56, 64, 256, 1, 1, 1],
        [1, 56, 256, 64, 1, 1, 1],
        [1, 14, 1024, 256, 1, 1, 1],
        [1, 7, 512, 2048, 1, 1, 1],
        [1, 56, 64, 64, 3, 1, 1],
        [1, 28, 128, 128, 3, 1, 1],
        [1, 14, 256, 256, 3, 1, 1],
        [1, 7, 512, 512, 3, 1, 1],
        [16, 14, 256, 256, 3, 1, 1],
        [1, 112, 16, 96, 1, 1, 1],
        [1, 56, 144, 24, 1, 1, 1],
        [1, 112, 96, 96, 3, 2, 96],
        [1, 56, 144, 144, 3, 1, 144],
    ] {
        check_layer(sizes, false);
    }
}

#[test]
fn layers_of_resnet_in_training() {
    for sizes in [
        [16, 32, 64, 64, 3, 1, 1],
        [16, 32, 64, 128, 3, 2, 1],
        [16, 16, 128, 128, 3, 1, 1],
        [16, 8, 256, 256, 3, 1, 1],
        [16, 4, 512, 512, 3, 1, 1],
    ] {
        check_layer(sizes, true);
    }
}

#[test]
fn dense_layers_of_bert_the_lstm_the_recommender_and_the_decoder() {
    let rng = &mut Rng::with_seed(2);
    for [m, k, n] in [[128, 768, 2304], [128, 3072, 768], [700, 256, 10_000], [20, 256, 1024], [1024, 160, 256]] {
        let [x, weight, dy] = [m * k, n * k, m * n].map(|len| values::<f32>(rng, len));
        let x = Matrix::row_major(&x, m, k);
        let weight = Matrix::row_major(&weight, n, k).transposed();
        let dy = Matrix::row_major(&dy, m, n).transposed();
        let packed = Packed::new(1, |_| weight.clone()).unwrap();
        for (name, lhs, rhs, columns) in [
            ("packed", &x, Rhs::Packed(&packed, 0), n),
            ("plain", &x, Rhs::Plain(&weight), n),
            ("weight gradient", &dy, Rhs::Plain(&x), k),
        ] {
            check(format!("{:?} {name}", [m, k, n]), lhs.rows() * columns, |out| {
                gemm::matmul(lhs, rhs, Epilogue::default(), Output::row_major(out, lhs.rows(), columns)).unwrap()
            });
        }
    }
    let [k, n] = [512, 10_000];
    let [x, weight] = [k, n * k].map(|len| values::<f32>(rng, len));
    let transposed = Strided::row_major(&weight, n, k).transposed();
    for (kernel, rhs) in [(Kernel::Dot, transposed), (Kernel::Axpy, Strided::row_major(&weight, k, n))] {
        check(format!("{:?} {kernel:?}", [1, k, n]), n, |out| {
            kernel.matmul(Strided::row_major(&x, 1, k), rhs, out).unwrap()
        });
    }
}
