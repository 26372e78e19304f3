//! Batch normalisation, under its four names.

use remx_tensor::operator::{Definition, InputInfo, Table, register};

use crate::prelude::*;

#[derive(Attrs)]
pub(crate) struct Options {
    /// Added to the variance.
    #[attr(default = 0.001)]
    eps: f64,
    /// The share of the moving statistics that each step keeps.
    #[attr(default = 0.9)]
    momentum: f64,
    /// Take `gamma` as 1.
    #[attr(default = true)]
    fix_gamma: bool,
    /// Use the moving statistics in training too, and leave them as they are.
    #[attr(default = false)]
    use_global_stats: bool,
    /// Also give the mean, and the inverse of the standard deviation.
    #[attr(default = false)]
    output_mean_var: bool,
    /// The axis of the channels.
    #[attr(default = 1)]
    axis: isize,
    _cudnn_off: Hint,
    _min_calib_range: Hint,
    _max_calib_range: Hint,
}

#[derive(Attrs)]
struct SyncOptions {
    /// Added to the variance.
    #[attr(default = 0.001)]
    eps: f64,
    /// The share of the moving statistics that each step keeps.
    #[attr(default = 0.9)]
    momentum: f64,
    /// Take `gamma` as 1.
    #[attr(default = true)]
    fix_gamma: bool,
    /// Use the moving statistics in training too, and leave them as they are.
    #[attr(default = false)]
    use_global_stats: bool,
    /// Also give the mean and the variance.
    #[attr(default = false)]
    output_mean_var: bool,
    /// The number of devices that share a batch. In training, each of them has to make the call.
    #[attr(default = 1)]
    ndev: usize,
    /// The name by which the calls of one layer on those devices find each other.
    key: Option<String>,
}

#[derive(PartialEq)]
enum Variant {
    Plain,
    Rectified,
    /// The third output is the variance itself.
    Old,
    /// As the old one, with a batch that is spread over several devices.
    Shared {
        devices: usize,
        key: String,
    },
}

struct BatchNorm(Options, Variant);

impl Signature for BatchNorm {
    fn outputs(&self) -> usize {
        if self.0.output_mean_var { 3 } else { 1 }
    }

    fn saved_outputs(&self) -> usize {
        3 + usize::from(self.1 == Variant::Rectified)
    }

    fn output_name(&self, index: usize) -> String {
        ["output", "mean", "var", "workspace"][index].into()
    }

    fn output_type(&self, index: usize) -> Typing {
        if index == 0 { Typing::Shared } else { Typing::Real }
    }
}

impl Operator for BatchNorm {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let Self(Options { eps, momentum, fix_gamma, use_global_stats, output_mean_var, axis, .. }, ref variant) =
            *self;
        ensure!(
            !(fix_gamma && args.any_sparse()),
            "fix_gamma=True cannot have sparse inputs. Make them dense, or pass fix_gamma=False"
        );
        let x = &args[0];
        let axis = x.axis(axis)?;
        let spread = |vector: &Tensor| vector.along(axis, x.rank());
        let gamma = if fix_gamma { args[1].full_like(1_i64)? } else { args[1].clone() };
        let beta = &args[2];
        // An empty batch has no statistics, and must not turn the moving ones into NaN.
        let has_batch = x.size() > 0 || self.is_collective();
        let (y, mean, variance) = if args.mode.training && !use_global_stats && has_batch {
            let others: Dims = (0..x.rank()).filter(|&other| other != axis).collect();
            let Normalized { output, mean, variance } = match variant {
                Variant::Shared { devices, key } => {
                    let moving = [&spread(&args[3].detach())?, &spread(&args[4].detach())?];
                    let [mean, variance] = shared_moments(x, &others, moving, key, *devices)?;
                    let scale =
                        map([&variance, &spread(&gamma)?], |[variance, gamma]| gamma / (variance + eps).sqrt())?;
                    let terms = [x, &mean, &scale, &spread(beta)?];
                    Normalized {
                        output: map(terms, |[x, mean, scale, beta]| (x - mean) * scale + beta)?,
                        mean,
                        variance,
                    }
                }
                _ => x.normalize(&others, &spread(&gamma)?, &spread(beta)?, eps)?,
            };
            let mean = mean.detach().flatten()?;
            let variance = variance.detach().flatten()?;
            args.change(3, &mean, Change::BlendInBackward { momentum });
            args.change(4, &variance, Change::BlendInBackward { momentum });
            if fix_gamma {
                // MXNet stores the ones, so that weight decay does not pile up in a checkpoint.
                args.change(1, &gamma, Change::BlendInBackward { momentum: 0.0 });
            }
            (output, mean, variance)
        } else {
            let mean = args[3].detach();
            let variance = args[4].detach();
            let [scale, shift] =
                map_many([&gamma.to_real()?, beta, &mean, &variance], |[gamma, beta, mean, variance]| {
                    let scale = gamma / (variance + eps).sqrt();
                    [scale, beta - mean * scale]
                })?;
            (map([x, &spread(&scale)?, &spread(&shift)?], |[x, scale, shift]| x * scale + shift)?, mean, variance)
        };
        let y = if *variant == Variant::Rectified { y.map(|y| y.relu())? } else { y };
        Ok(match variant {
            _ if !output_mean_var => y.into(),
            Variant::Old | Variant::Shared { .. } => smallvec![y, mean, variance],
            _ => smallvec![y, mean, variance.map(|variance| 1.0 / (variance + eps).sqrt())?],
        })
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let channels = facts.input(0).dim(self.0.axis);
        (1..5).try_for_each(|input| facts.require(input, [channels]))?;
        facts.same([0])
    }

    fn is_collective(&self) -> bool {
        matches!(self.1, Variant::Shared { .. }) && !self.0.use_global_stats
    }
}

/// The mean and the variance over some axes of the whole batch, of which `x` is one device's part. The parts may differ
/// in size. If all are empty, these are the `moving` ones.
fn shared_moments(x: &Tensor, axes: &[usize], moving: [&Tensor; 2], key: &str, devices: usize) -> Result<[Tensor; 2]> {
    let groups = x.reduced_shape(axes);
    let count = axes.iter().map(|&axis| x.shape()[axis]).product::<usize>() as f64;
    // Distances from the part's own mean do not cancel. Any centre gives the same moments, so it needs no gradient.
    let [total] = sum_many([&x.detach()], &groups, |[x]| [x])?;
    let centre = total.map(|total| total / count.max(1.0))?;
    let [plain, squares] = sum_many([x, &centre], &groups, |[x, centre]| [x - centre, (x - centre).square()])?;
    // The sums about zero would cancel in single precision.
    let own = map_many([&plain.cast(DType::F64)?, &squares, &centre], |[plain, squares, centre]| {
        [plain.lift(count), plain + centre * count, squares + centre * (2.0 * plain + centre * count)]
    })?;
    let all = Tensor::concat(&own, 0)?.sum_across_contexts(key, devices)?.split(0, [groups[0]; 3])?;
    let inputs = [&all[0], &all[1], &all[2], moving[0], moving[1]];
    let [mean, variance] = map_many(inputs, |[count, plain, squares, moving_mean, moving_variance]| {
        let mean = plain / count.max(1.0);
        let variance = (squares / count.max(1.0) - mean.square()).max(0.0);
        [count.eq(0.0).select(moving_mean, mean), count.eq(0.0).select(moving_variance, variance)]
    })?;
    Ok([mean.cast(centre.dtype())?, variance.cast(centre.dtype())?])
}

const PLAIN: Definition = Definition {
    name: "BatchNorm",
    aliases: &["_npx_batch_norm"],
    doc: "Standardises each channel, then scales it by `gamma` and shifts it by `beta`.\n\n\
        Training uses the statistics of the batch, and its backward pass moves the moving statistics towards them.\n\
        Inference uses the moving statistics.",
    inputs: &[
        InputInfo::plain("data"),
        InputInfo::plain("gamma").typed(Typing::Real),
        InputInfo::plain("beta").typed(Typing::Real),
        InputInfo { aux: true, init: Some("zero"), ..InputInfo::plain("moving_mean").typed(Typing::Real) },
        InputInfo { aux: true, init: Some("one"), ..InputInfo::plain("moving_var").typed(Typing::Real) },
    ],
    attrs: Some(Options::ATTRS),
    build: |attrs| Ok(Box::new(BatchNorm(Options::read(attrs)?, Variant::Plain))),
};

register!(PLAIN);
register!(Definition {
    name: "BatchNorm_v1",
    aliases: &[],
    doc: "The older form of `BatchNorm`. Its third output is the variance itself.",
    build: |attrs| Ok(Box::new(BatchNorm(Options::read(attrs)?, Variant::Old))),
    ..PLAIN
});
register!(Definition {
    name: "_contrib_BatchNormWithReLU",
    aliases: &[],
    doc: "`BatchNorm`, followed by `relu`.",
    build: |attrs| Ok(Box::new(BatchNorm(Options::read(attrs)?, Variant::Rectified))),
    ..PLAIN
});
register!(Definition {
    name: "_contrib_SyncBatchNorm",
    aliases: &[],
    doc: "`BatchNorm` for a batch that is spread over devices.\n\n\
        In training, the statistics and gradients are those of the whole batch. The devices may make their calls one\n\
        after another or in threads, and a result can be read once all have.",
    attrs: Some(SyncOptions::ATTRS),
    build: |attrs| {
        let SyncOptions { eps, momentum, fix_gamma, use_global_stats, output_mean_var, ndev, key } =
            Table::read(attrs)?;
        let options = Options { eps, momentum, fix_gamma, use_global_stats, output_mean_var, ..Table::read(attrs)? };
        let variant =
            if ndev > 1 { Variant::Shared { devices: ndev, key: key.unwrap_or_default() } } else { Variant::Old };
        Ok(Box::new(BatchNorm(options, variant)))
    },
    ..PLAIN
});
