//! Local response normalisation, which damps each channel by the activity of its neighbours.

use remx_kernels::local_response as kernels;

use crate::prelude::*;

/// Local response normalisation: `x / (knorm + alpha * m) ** beta`, where `m` is the mean square of nearby channels.
#[derive(Attrs)]
#[op("LRN", inputs(data), saved_outputs = 2)]
struct LocalResponse {
    /// The weight of the mean square.
    #[attr(default = 1e-4)]
    alpha: f64,
    /// The power.
    #[attr(default = 0.75)]
    beta: f64,
    /// The constant term.
    #[attr(default = 2.0)]
    knorm: f64,
    /// The number of channels in a window, which is odd. Those beyond the ends count as zeros.
    nsize: usize,
}

impl Operator for LocalResponse {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        ensure!(self.nsize % 2 == 1, "nsize is {}, but needs to be odd", self.nsize);
        super::normalization::check_image(x)?;
        let reach = x.shape()[1].min(self.nsize / 2);
        let weight = self.alpha / self.nsize as f64;
        if self.beta == 0.75 && x.dtype() == DType::F32 && x.size() > 0 && !x.requires_grad() && trace::is_for_cpu() {
            return Ok(self.in_one_pass(x, reach, weight)?.into());
        }
        let sums = window_sums(&x.to_real()?.map(|x| x.square())?, reach)?;
        Ok(x.zip(&sums, |x, sum| self.damped(x, self.knorm + sum * weight))?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

impl LocalResponse {
    /// The result from the CPU's kernel, which has no gradient.
    fn in_one_pass(&self, x: &Tensor, reach: usize, weight: f64) -> Result<Tensor> {
        let axis = stored_channel_axis(x);
        let stored = x.move_axis(1, axis)?;
        let kernel = kernels::LocalResponse {
            channels: x.shape()[1],
            stride: stored.shape()[axis + 1..].iter().product(),
            reach,
            constant: self.knorm as f32,
            weight: weight as f32,
        };
        let outputs = [(DType::F32, stored.shape())];
        let y = Tensor::host("local_response", kernel, &[&stored], &outputs, |kernel, inputs, outputs| {
            Ok(kernel.forward(inputs[0].values(), outputs[0].values())?)
        })?;
        y[0].move_axis(axis, 1)
    }

    fn damped<'p>(&self, x: Expr<'p>, base: Expr<'p>) -> Expr<'p> {
        // Nearly every network has this power, and two square roots take a fraction of the time of any other.
        if self.beta == 0.75 { x / (base.sqrt() * base.sqrt().sqrt()) } else { x * base.pow(-self.beta) }
    }
}

/// The channels stay where they are in memory: outermost in an example, or innermost.
fn stored_channel_axis(x: &Tensor) -> usize {
    if x.layout().is_row_major() { 1 } else { x.rank() - 1 }
}

/// The sum of the channels within `reach` of each. It is its own transpose, and so its own gradient.
fn window_sums(x: &Tensor, reach: usize) -> Result<Tensor> {
    let axis = stored_channel_axis(x);
    let stored = x.detach().move_axis(1, axis)?;
    let margin = stored.narrow(axis, 0, reach)?.full_like(0_i64)?;
    let padded = Tensor::concat(&[margin.clone(), stored, margin], axis)?;
    let shifted = |by| padded.narrow(axis, by, x.shape()[1]);
    let mut sums = shifted(0)?;
    let mut next = 1;
    while next <= 2 * reach {
        let [a, b] = [shifted(next)?, shifted(next + 1)?];
        if next + 3 <= 2 * reach {
            let [c, d] = [shifted(next + 2)?, shifted(next + 3)?];
            sums = map([&sums, &a, &b, &c, &d], |[sum, a, b, c, d]| sum + a + b + c + d)?;
            next += 4;
        } else {
            sums = map([&sums, &a, &b], |[sum, a, b]| sum + a + b)?;
            next += 2;
        }
    }
    let sums = sums.move_axis(axis, 1)?;
    Ok(sums.with_gradient(&[x], Keep::Nothing, move |call| Ok(grads![window_sums(&call.grad(0)?, reach)?])))
}
