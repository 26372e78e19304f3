//! Calibration by Kullback-Leibler divergence: where to clip, so that quantizing changes a histogram least.

use crate::prelude::*;

/// What a level that holds nothing counts as holding, so that no divergence is infinite.
const SMOOTHING: f64 = 1e-4;

/// The threshold at which clipping and quantizing changes a histogram least, and the Kullback-Leibler divergence.
///
/// The histogram has an odd number of bins, which lie evenly around zero.
#[derive(Attrs)]
#[op(
    "_contrib_calibrate_entropy",
    alias = "_npx_contrib_calibrate_entropy",
    inputs(hist, hist_edges),
    outputs = 2,
    output_names = ["threshold", "divergence"],
    output_types = [Fixed(DType::F32)]
)]
struct CalibrateEntropy {
    /// The number of levels that the values are quantized to, which is odd.
    #[attr(default = 255)]
    num_quantized_bins: usize,
}

impl Operator for CalibrateEntropy {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [bins] = args[0].dims("hist")?;
        let levels = self.num_quantized_bins;
        let fits = bins % 2 == 1 && levels % 2 == 1 && levels <= bins;
        ensure!(
            fits,
            "hist has {bins} bins and num_quantized_bins is {levels}, but both need to be odd, and hist longer"
        );
        let [counts, edges] = [0, 1].map(|input| args[input].detach().cast(DType::F64));
        let results: [(DType, &[usize]); 2] = [(DType::F32, &[1]); 2];
        Tensor::host("calibrate_entropy", levels, &[&counts?, &edges?], &results, |&levels, inputs, outputs| {
            let histogram = Histogram::new(inputs[0].values())?;
            let middle = histogram.counts.len() / 2;
            let mut best = (middle, f64::INFINITY);
            for half in levels / 2..=middle {
                interrupt::check()?;
                let divergence = histogram.divergence(middle - half, middle + half, levels);
                if divergence < best.1 {
                    best = (half, divergence);
                }
            }
            outputs[0].values()[0] = inputs[1].values::<f64>()[middle + best.0 + 1] as f32;
            outputs[1].values()[0] = best.1 as f32;
            Ok(())
        })
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [facts.input(0).dim(0).map(|bins| bins + 1)])
    }
}

/// Totals over some bins.
#[derive(Clone, Copy, Default)]
struct Totals {
    mass: f64,
    occupied: f64,
    /// The sum of `count · ln(count)`.
    weighted_logs: f64,
}

/// A histogram with running totals, so that a divergence takes time by the levels and not by the bins.
struct Histogram<'a> {
    counts: &'a [f64],
    before: Vec<Totals>,
}

impl<'a> Histogram<'a> {
    fn new(counts: &'a [f64]) -> Result<Self> {
        ensure!(counts.iter().all(|count| (0.0..f64::INFINITY).contains(count)), "hist needs to hold counts");
        let mut totals = Totals::default();
        let running = (0..counts.len() + 1).map(|bin| {
            let before = totals;
            if let Some(&count) = counts.get(bin).filter(|&&count| count > 0.0) {
                totals.mass += count;
                totals.occupied += 1.0;
                totals.weighted_logs += count * count.ln();
            }
            before
        });
        Ok(Self { counts, before: fallible::collect(running)? })
    }

    fn between(&self, start: usize, end: usize) -> Totals {
        let [from, to] = [self.before[start], self.before[end]];
        Totals {
            mass: to.mass - from.mass,
            occupied: to.occupied - from.occupied,
            weighted_logs: to.weighted_logs - from.weighted_logs,
        }
    }

    /// Compares two distributions over the bins from `first` to `last`. In the reference, those two also hold all that
    /// lies beyond them. The other spreads the mass of each level evenly over its bins that are not empty. As in MXNet,
    /// it leaves out the first bin's own mass, and the last level takes the bins that are left over.
    fn divergence(&self, first: usize, last: usize, levels: usize) -> f64 {
        let width = (last + 1 - first) / levels;
        let total = self.between(0, self.counts.len()).mass;
        let kept = self.between(first + 1, last + 1).mass;
        if kept == 0.0 {
            return f64::INFINITY;
        }
        let mut sum = 0.0;
        let mut quantized = 0.0;
        for level in 0..levels {
            let start = first + level * width;
            let end = if level + 1 == levels { last + 1 } else { start + width };
            let own = self.between(start.max(first + 1), end);
            let mean = if own.occupied > 0.0 { own.mass / own.occupied } else { SMOOTHING };
            let inner = self.between(start.max(first + 1), end.min(last));
            let below = if level == 0 { self.between(0, first + 1).mass } else { 0.0 };
            let above = if level + 1 == levels { self.between(last, self.counts.len()).mass } else { 0.0 };
            sum += inner.weighted_logs - inner.mass * mean.ln();
            quantized += inner.occupied * mean;
            for clipped in [below, above].into_iter().filter(|&mass| mass > 0.0) {
                sum += clipped * (clipped / mean).ln();
                quantized += mean;
            }
        }
        sum / total + (quantized / total).ln()
    }
}
