//! Rules that divide each element's step by the size of its past gradients.

use super::adam::penalized;
use super::step::{rows_of, with_rows};
use super::{averaged, clipped, decayed, scaled};
use crate::prelude::*;

/// The root of a sum of squares, kept from zero. MXNet 1.9 adds `epsilon` under the root, and 2.0 to it.
fn root(squares: Expr<'_>, epsilon: f64, mxnet2: bool) -> Expr<'_> {
    if mxnet2 { squares.sqrt() + epsilon } else { (squares + epsilon).sqrt() }
}

/// The decay that is added to the gradient, as in MXNet 2.0, and that which is added to the step.
fn decays(wd: f64, mxnet2: bool) -> [f64; 2] {
    if mxnet2 { [wd, 0.0] } else { [0.0, wd] }
}

update! {
    /// A step of AdaGrad: `history += grad²`, then `weight - lr · (grad / √(history + epsilon) + wd · weight)`.
    _sparse_adagrad_update (weight, grad, mut history);
    (lr, epsilon = 1e-7, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, mxnet2 = false) =>
    // Without decay, a row that has no gradient stays as it is.
    move |step| step.lazy(wd == 0.0)?.run(|[w, g, history]| {
        let [before, after] = decays(wd, mxnet2);
        let g = penalized(w, g, [before, rescale_grad, clip_gradient], mxnet2);
        let history = history + g.square();
        [w - lr * decayed(g / root(history, epsilon, mxnet2), w, after), history]
    })
}

update! {
    /// A step of RMSProp, which divides the gradient by the root of its average square.
    rmsprop_update (weight, grad, mut n);
    (lr, gamma1 = 0.95, epsilon = 1e-8, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, clip_weights = -1.0,
     mxnet2 = false) =>
    move |step| step.run(|[w, g, n]| {
        let g = penalized(w, g, [wd, rescale_grad, clip_gradient], mxnet2);
        let n = averaged(n, g.square(), gamma1);
        [clipped(w - lr * g / root(n, epsilon, mxnet2), clip_weights), n]
    })
}

update! {
    /// A step of Graves's RMSProp, which divides by the gradient's standard deviation and has momentum.
    rmspropalex_update (weight, grad, mut n, mut g, mut delta);
    (lr, gamma1 = 0.95, gamma2 = 0.9, epsilon = 1e-8, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0,
     clip_weights = -1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, n, mean, delta]| {
        let g = penalized(w, g, [wd, rescale_grad, clip_gradient], mxnet2);
        let n = averaged(n, g.square(), gamma1);
        let mean = averaged(mean, g, gamma1);
        // Rounding can take the variance of a steady gradient below zero.
        let delta = gamma2 * delta - lr * g / ((n - mean.square()).max(0.0) + epsilon).sqrt();
        [clipped(w + delta, clip_weights), n, mean, delta]
    })
}

update! {
    /// A step of AdaDelta, whose size follows the ratio of past steps to past gradients.
    _adadelta_update (weight, grad, mut grads, mut steps);
    (rho = 0.9, epsilon = 1e-5, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, lr = 1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, grads, steps]| {
        let [before, after] = decays(wd, mxnet2);
        let g = penalized(w, g, [before, rescale_grad, clip_gradient], mxnet2);
        let grads = averaged(grads, g.square(), rho);
        let delta = (steps + epsilon).sqrt() / (grads + epsilon).sqrt() * g;
        [w - decayed(scaled(delta, lr), w, after), grads, averaged(steps, delta.square(), rho)]
    })
}

update! {
    /// A step of Follow the Regularized Leader. If all inputs are row-sparse, only the gradient's rows change.
    ftrl_update (weight, grad, mut z, mut n);
    (lr, lamda1 = 0.01, beta = 1.0, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0) =>
    move |step| {
        let lazy = step.has_sparse_weight();
        step.lazy(lazy)?.run(|[w, g, z, old_n]| {
            let g = clipped(scaled(g, rescale_grad), clip_gradient);
            let n = old_n + g.square();
            let z = z + g - (n.sqrt() - old_n.sqrt()) * w / lr;
            [(z.sign() * lamda1 - z) / ((beta + n.sqrt()) / lr + wd) * z.abs().gt(lamda1), z, n]
        })
    }
}

/// A step of AdaGrad with one sum of squares for each row of a matrix.
#[derive(Attrs)]
#[op("_contrib_group_adagrad_update", inputs(weight, grad, history(aux)))]
struct GroupAdaGrad {
    #[doc = meaning!(lr)]
    lr: f64,
    #[doc = meaning!(rescale_grad)]
    #[attr(default = 1.0)]
    rescale_grad: f64,
    #[doc = meaning!(clip_gradient)]
    #[attr(default = -1.0)]
    clip_gradient: f64,
    #[doc = meaning!(epsilon)]
    #[attr(default = 1e-5)]
    epsilon: f64,
    /// Follow MXNet 2.0's rule, which adds `epsilon` to the root and not under it.
    #[attr(default = false)]
    mxnet2: bool,
}

impl Operator for GroupAdaGrad {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        args.iter().try_for_each(|other| args[0].check_same_dtype(other))?;
        let rows = args[1].stored_rows()?;
        let rows = rows.as_ref();
        let grad = rows.map_or_else(|| args[1].detach(), |grad| grad.values.clone());
        let grad = grad.map(|g| clipped(scaled(g, self.rescale_grad), self.clip_gradient))?;
        let history = rows_of(&args[2], rows)?.add(&grad.map(|g| g.square())?.mean(&[1])?)?;
        let inputs = [&rows_of(&args[0], rows)?, &grad, &history];
        let weight = map(inputs, |[w, g, history]| w - self.lr * g / root(history, self.epsilon, self.mxnet2))?;
        args.change(2, &with_rows(&args[2], rows, history)?, Change::Replace);
        Ok(with_rows(&args[0], rows, weight)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(0, Partial::of_rank(2))?;
        facts.same([0, 1])?;
        facts.require(2, [facts.input(0).dim(0), Some(1)])
    }
}
