//! Gradient descent, with and without momentum, and its variants that have no state of squares.

use super::step::{Outcome, Step};
use super::{averaged, clipped, decayed, scaled};
use crate::prelude::*;

/// What is done to a gradient before anything else: a factor, and then a limit.
#[derive(Clone, Copy)]
struct Descent(f64, f64);

impl Descent {
    /// How far plain descent moves the weight back.
    fn pull<'p>(self, w: Expr<'p>, g: Expr<'p>, lr: impl IntoExpr<'p>, wd: impl IntoExpr<'p>) -> Expr<'p> {
        decayed(clipped(scaled(g, self.0), self.1), w, wd) * lr
    }

    fn plain(self, step: &Step, lr: f64, wd: f64) -> Result<Outcome> {
        step.run(|[w, g]| [w - self.pull(w, g, lr, wd)])
    }

    fn heavy(self, step: &Step, lr: f64, wd: f64, momentum: f64) -> Result<Outcome> {
        step.run(|[w, g, mom]| coast(w, mom, momentum, self.pull(w, g, lr, wd)))
    }
}

/// The weight and its momentum after a pull.
fn coast<'p>(w: Expr<'p>, mom: Expr<'p>, momentum: f64, pull: Expr<'p>) -> [Expr<'p>; 2] {
    let mom = momentum * mom - pull;
    [w + mom, mom]
}

update! {
    /// A step of gradient descent: `weight - lr · (grad + wd · weight)`.
    sgd_update (weight, grad),
    mp_sgd_update (weight, grad, mut weight32);
    (lr, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, lazy_update = true) =>
    move |step| Descent(rescale_grad, clip_gradient).plain(&step.lazy(lazy_update)?, lr, wd)
}

update! {
    /// A step with momentum: `mom = momentum · mom - lr · (grad + wd · weight)`, then `weight + mom`.
    sgd_mom_update (weight, grad, mut mom),
    mp_sgd_mom_update (weight, grad, mut mom, mut weight32);
    (lr, momentum = 0.0, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, lazy_update = true) =>
    move |step| Descent(rescale_grad, clip_gradient).heavy(&step.lazy(lazy_update)?, lr, wd, momentum)
}

update! {
    /// `sgd_update` or its `mp_` form for several weights, with the inputs of one after those of another.
    multi_sgd_update (weight, grad),
    multi_mp_sgd_update (weight, grad, mut weight32);
    (lrs, wds, rescale_grad = 1.0, clip_gradient = -1.0, num_weights = 1) for num_weights =>
    move |step| Descent(rescale_grad, clip_gradient).plain(&step, step.own("lrs", &lrs)?, step.own("wds", &wds)?)
}

update! {
    /// `sgd_mom_update` or its `mp_` form for several weights, with the inputs of one after those of another.
    multi_sgd_mom_update (weight, grad, mut mom),
    multi_mp_sgd_mom_update (weight, grad, mut mom, mut weight32);
    (lrs, wds, momentum = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, num_weights = 1) for num_weights =>
    move |step| {
        Descent(rescale_grad, clip_gradient).heavy(&step, step.own("lrs", &lrs)?, step.own("wds", &wds)?, momentum)
    }
}

update! {
    /// `multi_sgd_update` or its `mp_` form, with the learning rates and the weight decays as two last inputs.
    preloaded_multi_sgd_update (weight, grad, shared lrs, shared wds),
    preloaded_multi_mp_sgd_update (weight, grad, mut weight32, shared lrs, shared wds);
    (rescale_grad = 1.0, clip_gradient = -1.0, num_weights = 1) for num_weights =>
    move |step| {
        let descent = Descent(rescale_grad, clip_gradient);
        step.with_own("lrs")?.with_own("wds")?.run(|[w, g, lr, wd]| [w - descent.pull(w, g, lr, wd)])
    }
}

update! {
    /// `multi_sgd_mom_update` or its `mp_` form, with the learning rates and the weight decays as two last inputs.
    preloaded_multi_sgd_mom_update (weight, grad, mut mom, shared lrs, shared wds),
    preloaded_multi_mp_sgd_mom_update (weight, grad, mut mom, mut weight32, shared lrs, shared wds);
    (momentum = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, num_weights = 1) for num_weights =>
    move |step| {
        let descent = Descent(rescale_grad, clip_gradient);
        let step = step.with_own("lrs")?.with_own("wds")?;
        step.run(|[w, g, mom, lr, wd]| coast(w, mom, momentum, descent.pull(w, g, lr, wd)))
    }
}

update! {
    /// `preloaded_multi_sgd_update` for one weight, of which only the rows of a row-sparse gradient change.
    _preloaded_lazy_sgd_update (weight, grad, shared lrs, shared wds);
    (rescale_grad = 1.0, clip_gradient = -1.0) =>
    move |step| {
        let descent = Descent(rescale_grad, clip_gradient);
        step.lazy(true)?.with_own("lrs")?.with_own("wds")?.run(|[w, g, lr, wd]| [w - descent.pull(w, g, lr, wd)])
    }
}

update! {
    /// `_preloaded_lazy_sgd_update` with momentum.
    _preloaded_lazy_sgd_mom_update (weight, grad, mut mom, shared lrs, shared wds);
    (momentum = 0.0, rescale_grad = 1.0, clip_gradient = -1.0) =>
    move |step| {
        let descent = Descent(rescale_grad, clip_gradient);
        let step = step.lazy(true)?.with_own("lrs")?.with_own("wds")?;
        step.run(|[w, g, mom, lr, wd]| coast(w, mom, momentum, descent.pull(w, g, lr, wd)))
    }
}

update! {
    /// A step with Nesterov's momentum, which looks one step of the momentum ahead.
    nag_mom_update (weight, grad, mut mom),
    mp_nag_mom_update (weight, grad, mut mom, mut weight32);
    (lr, momentum = 0.0, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, mom]| {
        let pull = |w| Descent(rescale_grad, clip_gradient).pull(w, g, lr, wd);
        let new = w + momentum * (momentum * mom - pull(w)) - pull(w);
        // In MXNet 1.9 the momentum takes its decay from the weight that has just been written.
        [new, momentum * mom - pull(if mxnet2 { w } else { new })]
    })
}

update! {
    /// A step against the sign of the gradient: `(1 - lr · wd) · weight - lr · sign(grad)`.
    signsgd_update (weight, grad);
    (lr, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0) =>
    move |step| step.run(|[w, g]| [(1.0 - lr * wd) * w - lr * clipped(scaled(g, rescale_grad), clip_gradient).sign()])
}

update! {
    /// A step against the sign of the average gradient.
    signum_update (weight, grad, mut mom);
    (lr, momentum = 0.0, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, wd_lh = 0.0) =>
    move |step| step.run(|[w, g, mom]| {
        let mom = averaged(mom, Descent(rescale_grad, clip_gradient).pull(w, g, -1.0, wd), momentum);
        [(1.0 - lr * wd_lh) * w + lr * mom.sign(), mom]
    })
}

/// The pull of delay-compensated descent, which adds an estimate of how the gradient changed since `previous`.
fn compensated<'p>(
    [w, g, previous]: [Expr<'p>; 3],
    descent: Descent,
    [lr, wd, lamda]: [f64; 3],
    mxnet2: bool,
) -> Expr<'p> {
    let bare = descent.pull(w, g, 1.0, 0.0);
    let g = decayed(bare, w, wd);
    let slope = if mxnet2 { g } else { bare };
    lr * (g + lamda * slope.square() * (w - previous))
}

update! {
    /// A step of descent that makes up for the gradient being that of an earlier weight.
    _dcasgd_update (weight, grad, mut previous);
    (lr, lamda = 0.04, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, previous]| {
        [w - compensated([w, g, previous], Descent(rescale_grad, clip_gradient), [lr, wd, lamda], mxnet2), w]
    })
}

update! {
    /// `_dcasgd_update` with momentum.
    _dcasgd_mom_update (weight, grad, mut mom, mut previous);
    (lr, momentum = 0.0, lamda = 0.04, wd = 0.0, rescale_grad = 1.0, clip_gradient = -1.0, mxnet2 = false) =>
    move |step| step.run(|[w, g, mom, previous]| {
        let pull = compensated([w, g, previous], Descent(rescale_grad, clip_gradient), [lr, wd, lamda], mxnet2);
        let [new, mom] = coast(w, mom, momentum, pull);
        [new, mom, w]
    })
}
