//! Adam and its relatives, which keep averages of the gradient and of its square.

use super::step::{Outcome, Step};
use super::{averaged, clipped, decayed, scaled};
use crate::prelude::*;

/// The share that is kept of each average, and what keeps the divisor from zero.
#[derive(Clone, Copy)]
pub struct Moments {
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
}

impl Moments {
    /// The two averages after another gradient.
    pub fn advance<'p>(self, g: Expr<'p>, mean: Expr<'p>, var: Expr<'p>) -> [Expr<'p>; 2] {
        [averaged(mean, g, self.beta1), averaged(var, g.square(), self.beta2)]
    }

    /// A value in units of the gradient's usual size.
    pub fn ratio<'p>(self, x: Expr<'p>, var: Expr<'p>) -> Expr<'p> {
        x / (var.sqrt() + self.epsilon)
    }

    /// The weight and the averages after a step of Adam.
    fn adam<'p>(self, [w, g, mean, var]: [Expr<'p>; 4], lr: f64, penalty: [f64; 3], mxnet2: bool) -> [Expr<'p>; 3] {
        let [mean, var] = self.advance(penalized(w, g, penalty, mxnet2), mean, var);
        [w - lr * self.ratio(mean, var), mean, var]
    }

    /// A step of AdamW. A scale of zero or one that is not finite skips it, which is how loss scaling drops a batch.
    fn decoupled(self, step: Step, [lr, wd, eta]: [f64; 3], clip_gradient: f64) -> Result<Outcome> {
        step.with_only("rescale_grad")?.run(|[w, g, mean, var, scale]| {
            let [new_mean, new_var] = self.advance(clipped(g * scale, clip_gradient), mean, var);
            let new = w - eta * decayed(lr * self.ratio(new_mean, new_var), w, wd);
            unless_dropped(scale, [new, new_mean, new_var], [w, mean, var])
        })
    }

    /// The weight and the averages after a step of AdaBelief.
    fn belief<'p>(self, [w, g, mean, var]: [Expr<'p>; 4], lr: f64) -> [Expr<'p>; 3] {
        let mean = averaged(mean, g, self.beta1);
        let var = averaged(var, (g - mean).square(), self.beta2) + self.epsilon;
        [w - lr * self.ratio(mean, var), mean, var]
    }

    /// A step of AdaBelief whose scale is an input, as that of AdamW is.
    fn scaled_belief(self, step: Step, [lr, wd, eta]: [f64; 3], clip_gradient: f64) -> Result<Outcome> {
        step.with_only("rescale_grad")?.run(|[w, g, mean, var, scale]| {
            let g = penalized(w, g * scale, [wd, 1.0, clip_gradient], false);
            unless_dropped(scale, self.belief([w, g, mean, var], eta * lr), [w, mean, var])
        })
    }
}

/// The new values, or the old ones if the gradient's scale is zero or not finite.
fn unless_dropped<'p>(scale: Expr<'p>, new: [Expr<'p>; 3], old: [Expr<'p>; 3]) -> [Expr<'p>; 3] {
    let usable = scale.ne(0.0) * scale.abs().lt(f64::INFINITY);
    std::array::from_fn(|at| usable.select(new[at], old[at]))
}

/// The gradient as most adaptive rules take it. MXNet 1.9 adds the decay before the limit applies, and 2.0 after.
pub fn penalized<'p>(w: Expr<'p>, g: Expr<'p>, [wd, rescale_grad, clip_gradient]: [f64; 3], mxnet2: bool) -> Expr<'p> {
    let g = scaled(g, rescale_grad);
    if mxnet2 { decayed(clipped(g, clip_gradient), w, wd) } else { clipped(decayed(g, w, wd), clip_gradient) }
}

update! {
    /// A step of Adam: `weight - lr · mean / (√var + epsilon)`. The caller folds the correction of bias into `lr`.
    adam_update (weight, grad, mut mean, mut var);
    (lr, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0,
     lazy_update = true, mxnet2 = false) =>
    move |step| step.lazy(lazy_update)?.run(|operands| {
        Moments { beta1, beta2, epsilon }.adam(operands, lr, [wd, rescale_grad, clip_gradient], mxnet2)
    })
}

update! {
    /// `adam_update` for several dense weights. MXNet has no such operator.
    _multi_adam_update (weight, grad, mut mean, mut var);
    (lrs, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wds, rescale_grad = 1.0, clip_gradient = -1.0, num_weights = 1,
     mxnet2 = false) for num_weights =>
    move |step| {
        let lr = step.own("lrs", &lrs)?;
        let wd = step.own("wds", &wds)?;
        let moments = Moments { beta1, beta2, epsilon };
        step.run(|operands| moments.adam(operands, lr, [wd, rescale_grad, clip_gradient], mxnet2))
    }
}

update! {
    /// A step of Adam whose weight decay bypasses the averages. It is skipped if `rescale_grad` is 0 or not finite.
    _adamw_update (weight, grad, mut mean, mut var, shared rescale_grad),
    _mp_adamw_update (weight, grad, mut mean, mut var, mut weight32, shared rescale_grad);
    (lr, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wd = 0.0, eta, clip_gradient = -1.0) =>
    move |step| Moments { beta1, beta2, epsilon }.decoupled(step, [lr, wd, eta], clip_gradient)
}

update! {
    /// `_adamw_update` or its `mp_` form for several weights, with `rescale_grad` as the last input.
    _multi_adamw_update (weight, grad, mut mean, mut var, shared rescale_grad),
    _multi_mp_adamw_update (weight, grad, mut mean, mut var, mut weight32, shared rescale_grad);
    (lrs, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wds, etas, clip_gradient = -1.0, num_weights = 1)
    for num_weights =>
    move |step| {
        let rates = [step.own("lrs", &lrs)?, step.own("wds", &wds)?, step.own("etas", &etas)?];
        Moments { beta1, beta2, epsilon }.decoupled(step, rates, clip_gradient)
    }
}

update! {
    /// A step of AdaBelief, which is Adam with the gradient's variance in place of its average square.
    _belief_update (weight, grad, mut mean, mut var);
    (lr, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-6, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0) =>
    move |step| step.run(|[w, g, mean, var]| {
        let g = penalized(w, g, [wd, rescale_grad, clip_gradient], false);
        Moments { beta1, beta2, epsilon }.belief([w, g, mean, var], lr)
    })
}

update! {
    /// A step of AdaBelief, scaled by `eta`. It is skipped if `rescale_grad` is 0 or not finite.
    _adabelief_update (weight, grad, mut mean, mut var, shared rescale_grad),
    _mp_adabelief_update (weight, grad, mut mean, mut var, mut weight32, shared rescale_grad);
    (lr, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wd = 0.0, eta, clip_gradient = -1.0) =>
    move |step| Moments { beta1, beta2, epsilon }.scaled_belief(step, [lr, wd, eta], clip_gradient)
}

update! {
    /// `_adabelief_update` or its `mp_` form for several weights, with `rescale_grad` as the last input.
    _multi_adabelief_update (weight, grad, mut mean, mut var, shared rescale_grad),
    _multi_mp_adabelief_update (weight, grad, mut mean, mut var, mut weight32, shared rescale_grad);
    (lrs, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wds, etas, clip_gradient = -1.0, num_weights = 1)
    for num_weights =>
    move |step| {
        let rates = [step.own("lrs", &lrs)?, step.own("wds", &wds)?, step.own("etas", &etas)?];
        Moments { beta1, beta2, epsilon }.scaled_belief(step, rates, clip_gradient)
    }
}

update! {
    /// A step of Adamax, which divides by the largest recent gradient. The caller corrects the bias in `lr`.
    _adamax_update (weight, grad, mut mean, mut peak);
    (lr, beta1 = 0.9, beta2 = 0.999, epsilon = 0.0, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0,
     mxnet2 = false) =>
    move |step| step.run(|[w, g, mean, peak]| {
        let g = penalized(w, g, [wd, rescale_grad, clip_gradient], mxnet2);
        let mean = averaged(mean, g, beta1);
        let peak = (beta2 * peak).max(g.abs());
        [w - lr * mean / (peak + epsilon), mean, peak]
    })
}

update! {
    /// A step of Adam with Nesterov's momentum, along a blend of the gradient and its average.
    _nadam_update (weight, grad, mut mean, mut var);
    (lr, t, grad_share, mean_share, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, wd = 0.0, rescale_grad = 1.0,
     clip_gradient = -1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, mean, var]| {
        let moments = Moments { beta1, beta2, epsilon };
        let g = penalized(w, g, [wd, rescale_grad, clip_gradient], mxnet2);
        let [mean, var] = moments.advance(g, mean, var);
        [w - lr * moments.ratio(grad_share * g + mean_share * mean, var / (1.0 - beta2.powf(t))), mean, var]
    })
}

update! {
    /// A step of Follow the Moving Leader.
    ftml_update (weight, grad, mut d, mut v, mut z);
    (lr, beta1 = 0.6, beta2 = 0.999, epsilon = 1e-8, t, wd = 0.0, rescale_grad = 1.0, clip_grad = -1.0,
     mxnet2 = false) =>
    move |step| step.run(|[w, g, old_d, v, z]| {
        let g = penalized(w, g, [wd, rescale_grad, clip_grad], mxnet2);
        let v = averaged(v, g.square(), beta2);
        let d = (1.0 - beta1.powf(t)) / lr * ((v / (1.0 - beta2.powf(t))).sqrt() + epsilon);
        let z = averaged(z, g, beta1) - (d - beta1 * old_d) * w;
        [-z / d, d, v, z]
    })
}
