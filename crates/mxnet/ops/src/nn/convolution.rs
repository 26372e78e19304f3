//! Convolution and its transpose.

use remx_tensor::primitive::{Convolution as Form, Window};

use super::window::{ImageLayout, per_axis, windows};
use crate::prelude::*;

/// Slides filters over images of one to three dimensions, and adds a bias to each output channel.
#[derive(Attrs)]
#[op("Convolution", alias = "_npx_convolution", inputs(data, weight, bias(unless = self.no_bias)))]
pub(crate) struct Convolution {
    /// The size of a filter along each axis.
    kernel: Dims,
    /// The distance between windows. By default, 1.
    #[attr(default)]
    stride: Dims,
    /// The distance between the taps of a filter. By default, 1.
    #[attr(default)]
    dilate: Dims,
    /// The zeros added at both ends of each axis.
    #[attr(default)]
    pad: Dims,
    /// The number of output channels.
    num_filter: usize,
    /// Splits the channels into groups that are convolved separately.
    #[attr(default = 1)]
    num_group: usize,
    _workspace: Hint,
    /// Leave out the bias input.
    #[attr(default = false)]
    no_bias: bool,
    _cudnn_tune: Hint,
    _cudnn_off: Hint,
    /// The order of the axes of the data and the weight. By default the channels come second.
    layout: Option<ImageLayout>,
}

/// The channels of one group.
pub fn share(side: &str, channels: Option<usize>, attribute: &str, groups: usize) -> Result<Option<usize>> {
    ensure!(groups > 0, "{attribute} needs to be positive");
    let count = channels.unwrap_or(0);
    ensure!(
        count.is_multiple_of(groups),
        "the {count} {side} channels cannot be divided into {attribute}={groups} groups"
    );
    Ok(channels.map(|channels| channels / groups))
}

/// The shape of an image or a filter, from its first axis, its channels and the rest.
fn shape_of(
    layout: Option<ImageLayout>,
    first: Option<usize>,
    channels: Option<usize>,
    rest: impl Iterator<Item = Option<usize>>,
) -> Partial {
    let last = ImageLayout::channel_axis(layout) < 0;
    [first].into_iter().chain((!last).then_some(channels)).chain(rest).chain(last.then_some(channels)).collect()
}

/// Whether each group of a convolution is a few weighted sums of planes that lie apart, as a change of colour space is.
/// The CPU's kernels would first move the channels last, and then fill few lanes with them.
fn mixes_planes(x: &Tensor, filter: &Tensor, bias: Option<&Tensor>, form: &Form) -> bool {
    const MAX_FILTERS_PER_GROUP: usize = 24;
    let ([_, channels, lens @ ..], [filters @ (1..), inputs, taps @ ..]) = (x.shape(), filter.shape()) else {
        return false;
    };
    let is_pointwise = form.windows.iter().all(|window| (window.size, window.stride, window.pad) == (1, 1, 0));
    let fits = lens.len() == form.windows.len() && taps.len() == lens.len() && filter.size() == filters * inputs;
    (is_pointwise && fits && inputs.checked_mul(form.groups) == Some(*channels))
        && (filters.is_multiple_of(form.groups) && filters / form.groups <= MAX_FILTERS_PER_GROUP)
        && (x.layout().is_row_major() && x.size() > 0 && lens.iter().product::<usize>() >= 256)
        && (x.dtype() == x.dtype().real() && filter.dtype() == x.dtype())
        && bias.is_none_or(|bias| bias.shape() == [*filters] && bias.dtype() == x.dtype())
        && trace::is_for_cpu()
}

fn mix_planes(x: &Tensor, filter: &Tensor, bias: Option<&Tensor>, groups: usize) -> Result<Tensor> {
    let [filters, inputs] = [0, 1].map(|axis| filter.shape()[axis]);
    let planes = x.flatten_from(2)?.replace_axes(1..2, &[groups, inputs])?;
    let sums = filter.reshape(&[groups, filters / groups, inputs])?.matmul(&planes)?;
    let y = sums.merge_axes(1..3)?.replace_axes(2..3, &x.shape()[2..])?;
    match bias {
        Some(bias) => y.add(&bias.along(1, y.rank())?),
        None => Ok(y),
    }
}

impl Operator for Convolution {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let form =
            Form { windows: windows(&self.kernel, &self.stride, &self.dilate, &self.pad)?, groups: self.num_group };
        let filter = args[1].move_axis(args[1].axis(ImageLayout::channel_axis(self.layout))?, 1)?;
        let bias = args.get(2);
        let convolve = |x: &Tensor| {
            if mixes_planes(x, &filter, bias, &form) {
                mix_planes(x, &filter, bias, form.groups)
            } else {
                x.conv(&filter, bias, &form)
            }
        };
        Ok(ImageLayout::channels_second(self.layout, &args[0], convolve)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let channels = ImageLayout::channel_axis(self.layout);
        let filters = Some(self.num_filter);
        facts.require(0, Partial::of_rank(self.kernel.len() + 2))?;
        let data = facts.input(0);
        let inputs = share("output", filters, "num_group", self.num_group).and(share(
            "input",
            data.dim(channels),
            "num_group",
            self.num_group,
        ))?;
        facts.require(1, shape_of(self.layout, filters, inputs, self.kernel.iter().copied().map(Some)))?;
        facts.require(2, [filters])?;
        if facts.is_call() {
            return Ok(());
        }
        let windows = windows(&self.kernel, &self.stride, &self.dilate, &self.pad)?;
        let axes = || windows.iter().zip(if channels < 0 { 1.. } else { 2.. });
        let lens = axes().map(|(w, axis)| Some((data.dim(axis)? + 2 * w.pad).checked_sub(w.span())? / w.stride + 1));
        facts.produce(0, shape_of(self.layout, data.dim(0), filters, lens))?;
        // The input follows from the output only where no stride has rounded it.
        let output = facts.output(0);
        let lens = axes().map(|(w, axis)| match w.stride {
            1 => (output.dim(axis)? + w.span() - 1).checked_sub(2 * w.pad),
            _ => None,
        });
        facts.require(0, shape_of(self.layout, output.dim(0), None, lens))
    }
}

member!(
    /// The older name of `Convolution`.
    Convolution_v1 (data, weight, bias) Convolution => |layer| layer
);

/// The transpose of a convolution, which makes images larger.
#[derive(Attrs)]
#[op("Deconvolution", alias = "_npx_deconvolution", inputs(data, weight, bias(unless = self.no_bias)))]
struct Deconvolution {
    /// The size of a filter along each axis.
    kernel: Dims,
    /// The distance in the output between neighbouring inputs. By default, 1.
    #[attr(default)]
    stride: Dims,
    /// The distance between the taps of a filter. By default, 1.
    #[attr(default)]
    dilate: Dims,
    /// What is cut from both ends of each axis of the output.
    #[attr(default)]
    pad: Dims,
    /// What is added to the far end of each axis of the output.
    #[attr(default)]
    adj: Dims,
    /// The size of the output, from which `pad` and `adj` then follow.
    #[attr(default)]
    target_shape: Dims,
    /// The number of output channels.
    num_filter: usize,
    /// Splits the channels into groups that are convolved separately.
    #[attr(default = 1)]
    num_group: usize,
    _workspace: Hint,
    /// Leave out the bias input.
    #[attr(default = true)]
    no_bias: bool,
    _cudnn_tune: Hint,
    _cudnn_off: Hint,
    /// The order of the axes of the data and the weight. By default the channels come second.
    layout: Option<ImageLayout>,
}

impl Deconvolution {
    fn transpose(&self, x: &Tensor, filter: &Tensor) -> Result<Tensor> {
        let mut windows = windows(&self.kernel, &self.stride, &self.dilate, &self.pad)?;
        let adj = per_axis("adj", &self.adj, windows.len(), 0)?;
        let mut lens = per_axis("target_shape", &self.target_shape, windows.len(), 0)?;
        for (axis, (window @ &mut Window { stride, .. }, len)) in windows.iter_mut().zip(&mut lens).enumerate() {
            let full = (x.shape()[axis + 2].saturating_mul(stride).saturating_add(window.span())).checked_sub(stride);
            let too_small =
                || invalid!("data of shape {} is too small for this padding or target_shape", Tuple(x.shape()));
            match *len {
                0 => {
                    *len = full
                        .and_then(|full| full.checked_add(adj[axis])?.checked_sub(2 * window.pad))
                        .ok_or_else(too_small)?
                }
                len => window.pad = full.and_then(|full| full.checked_sub(len)).ok_or_else(too_small)?.div_ceil(2),
            }
        }
        x.conv_transpose(filter, &Form { windows, groups: self.num_group }, &lens)
    }
}

impl Operator for Deconvolution {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let filter = args[1].move_axis(args[1].axis(ImageLayout::channel_axis(self.layout))?, 1)?;
        let y = ImageLayout::channels_second(self.layout, &args[0], |x| {
            let y = self.transpose(x, &filter)?;
            args.get(2).map_or(Ok(y.clone()), |bias| y.add(&bias.along(1, y.rank())?))
        })?;
        Ok(y.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(0, Partial::of_rank(self.kernel.len() + 2))?;
        let inputs = facts.input(0).dim(ImageLayout::channel_axis(self.layout));
        let outputs = share("input", inputs, "num_group", self.num_group).and(share(
            "output",
            Some(self.num_filter),
            "num_group",
            self.num_group,
        ))?;
        facts.require(1, shape_of(self.layout, inputs, outputs, self.kernel.iter().copied().map(Some)))?;
        facts.require(2, [self.num_filter])
    }
}
