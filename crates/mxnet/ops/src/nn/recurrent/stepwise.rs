//! A recurrent layer as tensor code, one step after another.

use std::sync::{Arc, OnceLock};

use super::Sweep;
use crate::prelude::*;

/// Gives the output of every step, and updates the states. `running` says which sequences have not ended at each step.
pub fn run(
    sweep: &Sweep,
    states: &mut Tensors,
    projection: Option<&Tensor>,
    running: Option<&Tensor>,
) -> Result<Tensor> {
    let [steps, batch, _] = sweep.of_inputs.dims("data")?;
    let of_inputs = sweep.of_inputs.merge_axes(0..2)?.split(0, vec![batch; steps])?;
    let mut recurrence = Stepwise::new(&sweep.weight, Some(&sweep.bias), steps, batch)?;
    let mut projection = projection.map(|weight| Stepwise::new(weight, None, steps, batch)).transpose()?;
    let mut outputs = vec![states[0].clone(); steps];
    for step in (0..steps).map(|count| if sweep.backwards { steps - 1 - count } else { count }) {
        interrupt::check()?;
        let mut next = of_inputs[step].rnn_cell(&recurrence.apply(step, &states[0])?, states, sweep.cell)?;
        if let Some(projection) = &mut projection {
            next[0] = projection.apply(step, &next[0])?;
        }
        if let Some(running) = running {
            let running = running.narrow(0, step, 1)?.squeeze(0)?;
            for (new, old) in next.iter_mut().zip(&*states) {
                *new = map([new, old, &running], |[new, old, running]| running.select(new, old))?;
            }
        }
        outputs[step] = next[0].clone();
        *states = next;
    }
    [recurrence].into_iter().chain(projection).try_for_each(Stepwise::finish)?;
    let y = Tensor::concat(&outputs, 0)?.replace_axes(0..1, &[steps, batch])?;
    running.map_or(Ok(y.clone()), |running| y.zip(running, |y, running| running.select(y, 0.0)))
}

/// A linear map that is applied once at each step, and whose weight's gradient is one GEMM over all the steps.
struct Stepwise {
    weight: Tensor,
    bias: Option<Tensor>,
    /// Stand-ins for the results, through which their gradients are collected.
    collectors: Tensors,
    inputs: Vec<Tensor>,
    all_inputs: Arc<OnceLock<Tensor>>,
}

impl Stepwise {
    fn new(weight: &Tensor, bias: Option<&Tensor>, steps: usize, batch: usize) -> Result<Self> {
        let all_inputs = Arc::<OnceLock<Tensor>>::default();
        let rows = Tensor::zeros(weight.dtype(), &[steps * batch, weight.shape()[0]])?;
        let inputs = all_inputs.clone();
        let parameters: List<_> = [weight].into_iter().chain(bias).collect();
        let rows = rows.with_gradient(&parameters, Keep::Nothing, move |call| {
            let grad = call.grad(0)?;
            let inputs = if call.pass().differentiable { None } else { inputs.get() };
            let weight = inputs.map(|inputs| grad.t()?.matmul(inputs)).transpose()?;
            Ok(grads![weight, call.if_needed(1, || grad.sum_to(call.shape(1)))?])
        });
        let collectors = rows.split(0, vec![batch; steps])?;
        let inputs = vec![rows; steps];
        Ok(Self { weight: weight.clone(), bias: bias.map(Tensor::detach), collectors, inputs, all_inputs })
    }

    fn apply(&mut self, step: usize, x: &Tensor) -> Result<Tensor> {
        self.inputs[step] = x.detach();
        let y = x.detach().linear(&self.weight.detach(), self.bias.as_ref())?;
        Ok(y.with_gradient(&[x, &self.weight, &self.collectors[step]], Keep::Only(&[0, 1]), |call| {
            let grad = call.grad(0)?;
            // Higher orders need the weight's gradient to be linked to each step's input.
            let weight = call.pass().differentiable.then(|| grad.t()?.matmul(&call.input(0))).transpose()?;
            Ok(grads![call.if_needed(0, || grad.matmul(&call.input(1)))?, weight, grad])
        }))
    }

    fn finish(self) -> Result {
        if self.weight.requires_grad() && !self.inputs.is_empty() {
            let all = Tensor::concat(&self.inputs, 0)?;
            self.all_inputs.get_or_init(|| all);
        }
        Ok(())
    }
}
