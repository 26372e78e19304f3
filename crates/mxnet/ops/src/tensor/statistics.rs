//! Summaries of an array: moments, histograms, and whether it is finite.

use super::creation::evenly_spaced;
use super::reshape::{at_least_vector, distinct_axes};
use crate::prelude::*;

/// The mean and the variance along some axes.
#[derive(Attrs)]
#[op("moments", inputs(data), outputs = 2)]
struct Moments {
    /// The axes. By default, all.
    axes: Option<List<isize>>,
    /// Keep those axes, with length one.
    #[attr(default = false)]
    keepdims: bool,
}

impl Operator for Moments {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = args[0].to_real()?;
        let axes = match &self.axes {
            Some(axes) if !axes.is_empty() => distinct_axes(&x, axes)?,
            _ => (0..x.rank()).collect(),
        };
        let mean = x.mean(&axes)?;
        let variance = x.zip(&mean, |x, mean| (x - mean).square())?.mean(&axes)?;
        let kept = (0..x.rank()).filter(|axis| self.keepdims || !axes.contains(axis));
        let shape: Shape = kept.map(|axis| mean.shape()[axis]).collect();
        [&mean, &variance]
            .into_iter()
            .map(|moment| at_least_vector(moment.reshape(&shape)?.cast(args[0].dtype())?))
            .collect()
    }
}

/// How many elements fall between each pair of neighbouring edges, as `I64`. The last bin includes its upper edge.
pub(crate) fn count_between(x: &Tensor, edges: &Tensor) -> Result<Tensor> {
    let [count] = edges.dims("bins")?;
    ensure!(count >= 2, "bins needs at least two edges");
    let x = x.detach().cast(DType::F64)?;
    let edges = edges.detach().cast(DType::F64)?;
    let counts = Tensor::host("histogram", (), &[&x, &edges], &[(DType::I64, &[count - 1])], |(), inputs, outputs| {
        let count = inputs[1].shape()[0];
        let edges = inputs[1].values::<f64>();
        let counts = outputs[0].values::<i64>();
        ensure!(edges.is_sorted(), "the edges of the bins need to rise");
        let last = count - 2;
        let bins_per_unit = (count - 1) as f64 / (edges[count - 1] - edges[0]);
        for &x in inputs[0].values::<f64>().iter().filter(|x| (edges[0]..=edges[count - 1]).contains(x)) {
            // Bins are mostly equal, which saves the search.
            let guess = (((x - edges[0]) * bins_per_unit) as u32 as usize).min(last);
            let is_right = edges[guess] <= x && x < edges[guess + 1];
            counts[if is_right { guess } else { edges[1..=last].partition_point(|&edge| edge <= x) }] += 1;
        }
        Ok(())
    })?;
    Ok(counts[0].clone())
}

/// Counts the elements in each bin, and gives the counts and the edges of the bins.
#[derive(Attrs)]
#[op(
    "_histogram",
    inputs(data, bins(when = self.bin_cnt.is_none(), dtype = Any)),
    outputs = 2,
    output_types = [Fixed(DType::I64), Shared]
)]
struct Histogram {
    /// The number of equal bins. Without it, `bins` gives their edges.
    bin_cnt: Option<usize>,
    /// The lowest and the highest edge of equal bins.
    range: Option<List<f64>>,
}

impl Operator for Histogram {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let edges = match (self.bin_cnt, self.range.as_deref()) {
            (None, _) => args[1].detach(),
            (Some(count @ 1..), Some(&[low, high])) if low <= high && (high - low).is_finite() => {
                let margin = if low == high { 0.5 } else { 0.0 };
                evenly_spaced(DType::F64, low - margin, high + margin, count.saturating_add(1), true)?
            }
            _ => bail!("bin_cnt needs to be positive, and to come with a finite range of (lowest, highest)"),
        };
        Ok(smallvec![count_between(&args[0], &edges)?, edges.cast(args[0].dtype())?])
    }
}

fn all_finite(args: &Args, init_output: bool) -> Result<Outputs> {
    let mut faults = match args.out {
        Some(so_far) if !init_output => map_to(DType::F32, [&so_far.reshape(&[1])?], |[finite]| finite.eq(0.0))?,
        _ => Tensor::zeros(DType::F32, &[1])?,
    };
    for x in args.iter() {
        let x = if x.is_sparse_on_gpu() { x.stored_values().unwrap_or(x) } else { x };
        // The product is NaN for an infinity too.
        let [count] = sum_many([&x.detach()], &vec![1; x.rank()], |[x]| [(x * 0.0).is_nan()])?;
        faults = faults.add(&count.reshape(&[1])?)?;
    }
    Ok(faults.map(|count| count.eq(0.0))?.into())
}

/// 1 if no element is infinite or NaN, and otherwise 0.
#[derive(Attrs)]
#[op("all_finite", inputs(data), output_types = [Fixed(DType::F32)], reads_out = !self.init_output)]
struct AllFinite {
    /// Start afresh. Otherwise a 0 that is already in `out` stays.
    #[attr(default = true)]
    init_output: bool,
}

/// 1 if no element of any array is infinite or NaN, and otherwise 0.
#[derive(Attrs)]
#[op(
    "multi_all_finite",
    inputs(array_(count = self.num_arrays)),
    output_types = [Fixed(DType::F32)],
    reads_out = !self.init_output
)]
struct MultiAllFinite {
    /// The number of arrays.
    #[attr(default = 1)]
    num_arrays: usize,
    /// Start afresh. Otherwise a 0 that is already in `out` stays.
    #[attr(default = true)]
    init_output: bool,
}

impl Operator for AllFinite {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        all_finite(args, self.init_output)
    }
}

impl Operator for MultiAllFinite {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        all_finite(args, self.init_output)
    }
}
