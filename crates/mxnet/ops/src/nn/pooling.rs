//! Pooling.

use remx_tensor::primitive::Window;

use super::window::{ImageLayout, places, windows, zero_padded};
use crate::prelude::*;

#[derive(Choice, Clone, Copy, PartialEq)]
enum PoolType {
    Max,
    Avg,
    Sum,
    Lp,
}

#[derive(Choice, Clone, Copy, PartialEq)]
enum Convention {
    Valid,
    Full,
    Same,
}

/// Summarises each window of images of one to three dimensions.
#[derive(Attrs)]
#[op("Pooling", alias = "_npx_pooling", inputs(data), saved_outputs = 1 + usize::from(self.saves_maxima()))]
pub(crate) struct Pooling {
    /// The size of a window along each axis.
    #[attr(default)]
    kernel: Dims,
    /// The summary. `lp` is the `p_value`-norm.
    #[attr(default = PoolType::Max)]
    pool_type: PoolType,
    /// Make the whole image one window.
    #[attr(default = false)]
    global_pool: bool,
    _cudnn_off: Hint,
    /// `valid` drops a last window that does not fit, `full` keeps it, and `same` has one for each stride.
    #[attr(default = Convention::Valid)]
    pooling_convention: Convention,
    /// The distance between windows. By default, 1.
    #[attr(default)]
    stride: Dims,
    /// The padding at both ends of each axis.
    #[attr(default)]
    pad: Dims,
    /// The order of the norm for `lp`.
    p_value: Option<usize>,
    /// Whether the padding counts in an average, as it does by default.
    count_include_pad: Option<bool>,
    /// The order of the axes. By default the channels come second.
    layout: Option<ImageLayout>,
}

/// Whether the first or the last of `count` windows lies wholly outside an axis.
fn misses(len: usize, window: &Window, count: usize) -> bool {
    window.size <= window.pad || count.saturating_sub(1) * window.stride >= len + window.pad
}

impl Pooling {
    fn output_len(&self, len: usize, window: &Window) -> Result<usize> {
        if self.pooling_convention == Convention::Same {
            ensure!(window.pad == 0, "pooling_convention='same' cannot have a pad");
            return Ok(len.div_ceil(window.stride));
        }
        let whole = places(len, window)?;
        let rest = (len + 2 * window.pad - window.size) % window.stride;
        Ok(whole + usize::from(self.pooling_convention == Convention::Full && rest > 0))
    }

    /// Whether MXNet's JSON counts a second output, which tells where each maximum came from.
    fn saves_maxima(&self) -> bool {
        let is_plain = (1..=3).contains(&self.kernel.len()) && ImageLayout::channel_axis(self.layout) == 1;
        self.pool_type == PoolType::Max && is_plain
    }

    /// How many positions of each window count towards an average.
    fn counts(&self, len: usize, window: &Window, outputs: usize) -> Result<Tensor> {
        let (low, high) = if self.count_include_pad == Some(false) {
            (window.pad, len + window.pad)
        } else {
            (0, len + 2 * window.pad)
        };
        Tensor::iota(outputs)?.map(|output| {
            let start = output * window.stride as i64;
            ((start + window.size as i64).min(high as i64) - start.max(low as i64)).max(1_i64)
        })
    }

    fn norm(&self, x: &Tensor, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let Some(p @ 1..) = self.p_value else { bail!("pool_type='lp' needs a positive p_value") };
        // As in MXNet, the powers keep their signs, and a window of zeros has no gradient.
        sum(&x.map(|x| x.pow(p as f64))?)?.map(|total| match p {
            1 => total,
            2 => total.select(total.select(total, 1.0).sqrt(), 0.0),
            3 => total.select(total.select(total, 1.0).cbrt(), 0.0),
            _ => total.select(total.select(total, 1.0).pow(1.0 / p as f64), 0.0),
        })
    }

    fn global(&self, x: &Tensor) -> Result<Tensor> {
        let axes: Dims = (2..x.rank()).collect();
        match self.pool_type {
            PoolType::Max => {
                let pixels = x.flatten_from(2)?;
                pixels.take_along(2, &pixels.argsort(2, true, 1)?, Bounds::Clip)?.reshape(&x.reduced_shape(&axes))
            }
            PoolType::Avg => x.mean(&axes),
            PoolType::Sum => x.sum(&axes),
            PoolType::Lp => self.norm(x, |powers| powers.sum(&axes)),
        }
    }

    fn windowed(&self, x: &Tensor) -> Result<Tensor> {
        // MXNet takes any number of zeros for no padding.
        let pad = if self.pad.iter().all(|&pad| pad == 0) { &Dims::new() } else { &self.pad };
        let windows = windows(&self.kernel, &self.stride, &Dims::new(), pad)?;
        let axes = || x.shape()[2..].iter().copied().zip(&windows);
        let lens = axes().map(|(len, window)| self.output_len(len, window)).collect::<Result<Dims>>()?;
        let sum = |x: &Tensor| x.pool(Reducer::Sum, &windows, &lens);
        match self.pool_type {
            // A window that holds only padding gives the lowest number, where minus infinity would soon be NaN.
            PoolType::Max if axes().zip(&lens).any(|((len, window), &count)| misses(len, window, count)) => {
                x.pool(Reducer::Max, &windows, &lens)?.map(|y| y.max(f64::from(f32::MIN)))
            }
            PoolType::Max if overlap_widely(&windows) && !x.requires_grad() && trace::is_for_cpu() => {
                max_by_axes(x, &windows, &lens)
            }
            PoolType::Max => x.pool(Reducer::Max, &windows, &lens),
            PoolType::Sum => sum(x),
            PoolType::Lp => self.norm(x, sum),
            PoolType::Avg => {
                let sums = sum(x)?;
                let mut counts = Tensor::full(x.dtype().real(), &[], 1_i64)?;
                for (axis, (len, window)) in axes().enumerate() {
                    counts = counts.mul(&self.counts(len, window, lens[axis])?.along(axis, lens.len())?)?;
                }
                sums.div(&counts)
            }
        }
    }
}

/// Whether a pass for each axis reads less than half of what one pass over whole windows does, as in a pyramid's 5 × 5
/// to 13 × 13 windows with stride one.
fn overlap_widely(windows: &[Window]) -> bool {
    matches!(windows, [down, across] if down.size.min(across.size) >= 5 && down.stride == 1)
}

fn max_by_axes(x: &Tensor, windows: &[Window], lens: &[usize]) -> Result<Tensor> {
    const NONE: Window = Window { size: 1, stride: 1, dilation: 1, pad: 0 };
    let rows = x.pool(Reducer::Max, &[NONE, windows[1]], &[x.shape()[2], lens[1]])?;
    rows.pool(Reducer::Max, &[windows[0], NONE], lens)
}

impl Operator for Pooling {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        ensure!(args[0].rank() >= 3, "data has shape {}, but needs at least 3 dimensions", Tuple(args[0].shape()));
        let pool = if self.global_pool { Self::global } else { Self::windowed };
        // The sum behind an average or a norm need not fit the type of the result.
        let has_sums = matches!(self.pool_type, PoolType::Avg | PoolType::Lp);
        let x = if has_sums && args[0].dtype().is_float() { args[0].to_real()? } else { args[0].clone() };
        Ok(ImageLayout::channels_second(self.layout, &x, |x| pool(self, x))?.cast(args[0].dtype())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if !self.global_pool && !self.kernel.is_empty() {
            facts.require(0, Partial::of_rank(self.kernel.len() + 2))?;
        }
        Ok(())
    }
}

/// The older form of `Pooling`, for images of two dimensions.
///
/// Its padding is zeros, which a maximum sees too, and an average always divides by the size of the kernel.
#[derive(Attrs)]
#[op("Pooling_v1", inputs(data))]
struct OldPooling {
    /// The height and the width of a window.
    #[attr(default)]
    kernel: Dims,
    /// The summary: `max`, `avg` or `sum`.
    #[attr(default = PoolType::Max)]
    pool_type: PoolType,
    /// Make the whole image one window.
    #[attr(default = false)]
    global_pool: bool,
    /// `valid` drops a last window that does not fit, and `full` keeps it.
    #[attr(default = Convention::Valid)]
    pooling_convention: Convention,
    /// The distance between windows. By default, 1.
    #[attr(default)]
    stride: Dims,
    /// The zeros added at both ends of each axis.
    #[attr(default)]
    pad: Dims,
}

impl Operator for OldPooling {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let &Self { pool_type, global_pool, pooling_convention, .. } = self;
        x.dims::<4>("data")?;
        let pooling = |pool_type, pad: &Dims| Pooling {
            kernel: self.kernel.clone(),
            stride: self.stride.clone(),
            pad: pad.clone(),
            pool_type,
            global_pool,
            pooling_convention,
            _cudnn_off: Hint,
            p_value: None,
            count_include_pad: None,
            layout: None,
        };
        if global_pool {
            return Ok(pooling(pool_type, &self.pad).global(x)?.into());
        }
        let [rows, columns] = windows(&self.kernel, &self.stride, &Dims::new(), &self.pad)?[..] else {
            bail!("kernel is {}, but needs 2 dimensions", Tuple(&self.kernel));
        };
        let y = match pool_type {
            PoolType::Max => pooling(pool_type, &Dims::new()).windowed(&zero_padded(x, &[rows.pad, columns.pad])?)?,
            PoolType::Avg => {
                let sums = pooling(PoolType::Sum, &self.pad).windowed(&x.to_real()?)?;
                sums.map(|sum| sum / (rows.size * columns.size) as f64)?.cast(x.dtype())?
            }
            _ => pooling(pool_type, &self.pad).windowed(x)?,
        };
        Ok(y.into())
    }
}
