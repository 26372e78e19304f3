//! Chained layers against the same layers run one at a time, which are checked against plain loops.

use fastrand::Rng;
use remx_kernels::conv::chain::{self, Layer, Weights};
use remx_kernels::conv::{Conv, Filter, Prepared};
use remx_kernels::pool::census;
use remx_kernels::window::{Axis, Windows};

use super::{Finish, axis, unwritten, values};

/// A dense convolution, a depthwise one or pooling, and a pointwise convolution.
fn random_sizes(rng: &mut Rng, max_side: usize) -> Vec<Conv> {
    let batch = rng.usize(1..4);
    let mut sides = [(); 2].map(|()| rng.usize(max_side / 2..max_side));
    let mut channels = rng.usize(2..12);
    let mut layer = |rng: &mut Rng, size: usize, outputs: Option<usize>| {
        let stride = rng.usize(1..3);
        let [height, width] = sides.map(|side| axis(side, size, stride, 1, rng.usize(..=size / 2)));
        let windows = Windows { batch, axes: [Axis::UNIT, height, width] };
        let groups = if outputs.is_some() { 1 } else { channels };
        let sizes = Conv { windows, in_channels: channels, out_channels: outputs.unwrap_or(channels), groups };
        sides = [height.output, width.output];
        channels = sizes.out_channels;
        sizes
    };
    let forms = [(rng.usize(1..4), Some(rng.usize(2..150))), (rng.usize(1..6), None), (1, Some(rng.usize(2..40)))];
    forms.map(|(size, outputs)| layer(rng, size, outputs)).into()
}

#[test]
fn a_chain_gives_the_bits_of_its_layers_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..40 {
        // The larger images have several bands.
        let sizes = random_sizes(rng, if case % 4 == 0 { 130 } else { 44 });
        let owned: Vec<_> = sizes
            .iter()
            .map(|conv| {
                let weights =
                    values::<f32>(rng, conv.windows.taps() * conv.in_channels / conv.groups * conv.out_channels);
                (weights, Prepared::default(), Finish::new(rng, conv.windows.output_pixels(), conv.out_channels))
            })
            .collect();
        let mut layers = Vec::new();
        for (&sizes, (data, prepared, finish)) in sizes.iter().zip(&owned) {
            let tap = (data.len() / sizes.windows.taps()) as isize;
            let taps = [0, sizes.windows.axes[2].size as isize * tap, tap];
            let filter = Filter { data, start: 0, output: 1, input: sizes.out_channels as isize, taps };
            let is_pooling = sizes.groups > 1 && case % 3 == 0;
            let weights = Weights { filter, prepared: Some(prepared), epilogue: finish.fast() };
            layers.push(Layer { sizes, weights: (!is_pooling).then_some(weights) });
        }
        assert!(sizes.iter().all(chain::can_chain::<f32>));

        let x = values::<f32>(rng, sizes[0].windows.input_pixels() * sizes[0].in_channels);
        let run = |layers: &[Layer<f32>], x: &[f32]| {
            let last = layers[layers.len() - 1].sizes;
            let mut y = unwritten(last.windows.output_pixels() * last.out_channels);
            chain::forward(layers, x, &mut y).unwrap();
            y
        };
        let wanted = layers.chunks(1).fold(x.clone(), |x, layer| run(layer, &x));
        assert!(run(&layers, &x) == wanted, "{sizes:?}");
        for threads in [1, 3, 5] {
            census(threads, || assert!(run(&layers, &x) == wanted, "{sizes:?} on {threads} threads"));
        }
    }
}
