//! Layers that normalise each example by itself.

use crate::prelude::*;

/// The output, followed by the mean and the standard deviation in this shape if they are wanted.
fn with_statistics(normalized: Normalized, eps: f64, shape: Option<&[usize]>) -> Result<Outputs> {
    let Normalized { output, mean, variance } = &normalized;
    let Some(shape) = shape else {
        return Ok(normalized.output.into());
    };
    // As in MXNet, no gradient flows through the statistics.
    let deviation = map_to(output.dtype(), [&variance.detach()], |[variance]| (variance + eps).sqrt())?;
    Ok(smallvec![output.clone(), mean.detach().cast(output.dtype())?.reshape(shape)?, deviation.reshape(shape)?])
}

/// States that the output has the shape of the data, and that `gamma` and `beta` have this length.
fn scaled_and_shifted(facts: &mut Facts, len: Option<usize>) -> Result {
    (1..3).try_for_each(|input| facts.require(input, [len]))?;
    facts.same([0])
}

/// Fails unless the data has examples, channels, and at least one more axis.
pub(super) fn check_image(x: &Tensor) -> Result {
    ensure!(x.rank() >= 3, "data has shape {}, but needs at least 3 dimensions", Tuple(x.shape()));
    Ok(())
}

/// Standardises along one axis, then scales by `gamma` and shifts by `beta` along it.
#[derive(Attrs)]
#[op(
    "LayerNorm",
    alias = "_npx_layer_norm",
    inputs(data, gamma, beta),
    outputs = if self.output_mean_var { 3 } else { 1 },
    saved_outputs = 3,
    output_names = ["output", "mean", "std"]
)]
struct LayerNorm {
    /// The axis.
    #[attr(default = -1)]
    axis: isize,
    /// Added to the variance.
    #[attr(default = 1e-5)]
    eps: f64,
    /// Also give the mean and the standard deviation.
    #[attr(default = false)]
    output_mean_var: bool,
}

impl Operator for LayerNorm {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let axis = args[0].axis(self.axis)?;
        let y = x.normalize(&[axis], &args[1].along(axis, x.rank())?, &args[2].along(axis, x.rank())?, self.eps)?;
        with_statistics(y, self.eps, self.output_mean_var.then(|| x.reduced_shape(&[axis])).as_deref())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        scaled_and_shifted(facts, facts.input(0).dim(self.axis))
    }
}

/// Standardises each group of channels of each example, then scales it by `gamma` and shifts it by `beta`.
///
/// `gamma` and `beta` have one entry for each group, as in MXNet 1.9, or one for each channel, as in MXNet 2.0.
#[derive(Attrs)]
#[op(
    "GroupNorm",
    inputs(data, gamma, beta),
    outputs = if self.output_mean_var { 3 } else { 1 },
    saved_outputs = 3,
    output_names = ["output", "mean", "std"]
)]
struct GroupNorm {
    /// The number of groups.
    #[attr(default = 1)]
    num_groups: usize,
    /// Added to the variance.
    #[attr(default = 1e-5)]
    eps: f64,
    /// Also give the mean and the standard deviation.
    #[attr(default = false)]
    output_mean_var: bool,
}

impl Operator for GroupNorm {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let groups = self.num_groups;
        check_image(x)?;
        let channels = x.shape()[1];
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            "{channels} channels cannot form num_groups={groups} groups"
        );
        let grouped = x.replace_axes(1..2, &[groups, channels / groups])?;
        let axes = Dims::from_iter(2..grouped.rank());
        let spread = |vector: &Tensor| {
            vector.reshape(&[&[1, groups, vector.size() / groups][..], &vec![1; x.rank() - 2]].concat())
        };
        let mut y = grouped.normalize(&axes, &spread(&args[1])?, &spread(&args[2])?, self.eps)?;
        y.output = y.output.reshape(x.shape())?;
        with_statistics(y, self.eps, self.output_mean_var.then_some(&grouped.shape()[..2]))
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let per_channel = facts.input(0).dim(1).filter(|&channels| facts.input(1).dim(0) == Some(channels));
        let is_open = facts.input(0).dim(1).is_none() && facts.input(1).dim(0).is_some();
        scaled_and_shifted(facts, if is_open { facts.input(1).dim(0) } else { per_channel.or(Some(self.num_groups)) })
    }
}

/// Standardises each channel of each example, then scales it by `gamma` and shifts it by `beta`.
#[derive(Attrs)]
#[op("InstanceNorm", inputs(data, gamma, beta), saved_outputs = 3)]
struct InstanceNorm {
    /// Added to the variance.
    #[attr(default = 0.001)]
    eps: f64,
}

impl Operator for InstanceNorm {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let rank = args[0].rank();
        check_image(x)?;
        let gamma = args[1].along(1, rank)?;
        let beta = args[2].along(1, rank)?;
        Ok(x.normalize(&Dims::from_iter(2..rank), &gamma, &beta, self.eps)?.output.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        scaled_and_shifted(facts, facts.input(0).dim(1))
    }
}

#[derive(Choice, Clone, Copy)]
enum Over {
    Instance,
    Channel,
    Spatial,
}

/// Divides by a Euclidean norm: `x / sqrt(sum(x * x) + eps)`.
#[derive(Attrs)]
#[op("L2Normalization", inputs(data), saved_outputs = 2)]
struct L2Normalization {
    /// Added to the sum of squares.
    #[attr(default = 1e-10)]
    eps: f64,
    /// The sum runs over a whole example, over the channels at one position, or over the positions of one channel.
    #[attr(default = Over::Instance)]
    mode: Over,
}

impl Operator for L2Normalization {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let axes: Dims = match self.mode {
            Over::Instance => (1..x.rank()).collect(),
            Over::Channel => smallvec![x.axis(1)?],
            Over::Spatial => (x.axis(2)?..x.rank()).collect(),
        };
        let [squares] = sum_many([x], &x.reduced_shape(&axes), |[x]| [x.square()])?;
        Ok(x.div(&squares.map(|sum| (sum + self.eps).sqrt())?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}
