//! Local response normalisation, which damps each channel by the activity of its neighbours.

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
        let sums = window_sums(&x.to_real()?.map(|x| x.square())?, reach)?;
        Ok(x.zip(&sums, |x, sum| self.damped(x, self.knorm + sum * weight))?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

impl LocalResponse {
    fn damped<'p>(&self, x: Expr<'p>, base: Expr<'p>) -> Expr<'p> {
        // Nearly every network has this power, and two square roots take a fraction of the time of any other.
        if self.beta == 0.75 { x / (base.sqrt() * base.sqrt().sqrt()) } else { x * base.pow(-self.beta) }
    }
}

/// The sum of the channels within `reach` of each. It is its own transpose, and so its own gradient.
fn window_sums(x: &Tensor, reach: usize) -> Result<Tensor> {
    // The channels stay where they are in memory: outermost in an example, or innermost.
    let axis = if x.layout().is_row_major() { 1 } else { x.rank() - 1 };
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
