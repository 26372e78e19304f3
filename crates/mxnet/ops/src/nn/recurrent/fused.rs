//! A recurrent layer as one host step, and its gradient as another. On the CPU, launching the kernels of each step of a
//! small layer would take several times as long as they run.

use remx_kernels::recurrent::{self, Gates, Layer, States};
use remx_tensor::ir::composite::{self, RnnCell};

use super::{Sweep, stepwise};
use crate::prelude::*;

/// The inputs of the forward step before the states: the projections of the inputs, the weight and the bias.
const STATES: usize = 3;

/// The attributes of both steps.
#[derive(Clone, Copy, Debug)]
struct Form {
    gates: Gates,
    backwards: bool,
}

pub fn is_applicable(sweep: &Sweep) -> bool {
    let clips = sweep.cell.clip_min != f64::NEG_INFINITY || sweep.cell.clip_max != f64::INFINITY;
    !clips && !sweep.cell.clip_nan && sweep.of_inputs.dtype() == DType::F32 && trace::is_for_cpu()
}

/// [`stepwise::run`] for a layer that [`is_applicable`], with no projection and no lengths.
pub fn run(sweep: &Sweep, states: &mut Tensors) -> Result<Tensor> {
    let gates = match sweep.cell.gates {
        composite::Gates::Relu => Gates::Relu,
        composite::Gates::Tanh => Gates::Tanh,
        composite::Gates::Lstm => Gates::Lstm,
        composite::Gates::Gru => Gates::Gru,
    };
    let form = Form { gates, backwards: sweep.backwards };
    let inputs: Vec<_> = [&sweep.of_inputs, &sweep.weight, &sweep.bias].into_iter().chain(&*states).collect();
    let [steps, batch, _] = sweep.of_inputs.dims("data")?;
    let size = sweep.weight.shape()[1];
    let is_recorded = inputs.iter().any(|input| input.requires_grad());
    let shapes = [size, if is_recorded { size * gates.saved_per_unit() } else { 0 }].map(|len| [steps, batch, len]);
    let mut forms = vec![(DType::F32, &shapes[0][1..]); states.len()];
    forms.extend(shapes.iter().map(|shape| (DType::F32, &shape[..])));

    let mut outputs = Tensor::host("rnn_layer", form, &inputs, &forms, forward)?;
    let saved = outputs.remove(states.len() + 1);
    let cell = sweep.cell;
    tape::record(&mut outputs, &inputs, Keep::All, move |call| {
        if call.pass().differentiable { gradient_by_steps(cell, form, call) } else { gradient(form, &saved, call) }
    });
    let y = outputs.remove(states.len());
    *states = outputs;
    Ok(y)
}

fn gradient(form: Form, saved: &Tensor, call: &Backward) -> Result<Grads> {
    let count = call.inputs() - STATES;
    let given = (0..=count).map(|output| call.grad(output)).collect::<Result<Tensors>>()?;
    let weight = call.input(1);
    let inputs: Vec<_> = [saved, &weight, &given[count]].into_iter().chain(&given[..count]).collect();
    let mut forms = vec![(DType::F32, call.shape(STATES)); count];
    forms.extend(
        [call.shape(0), if form.gates == Gates::Gru { call.shape(0) } else { &[0] }].map(|shape| (DType::F32, shape)),
    );
    let results = Tensor::host("rnn_layer_gradient", form, &inputs, &forms, backward)?;

    let of_states = results[count + usize::from(form.gates == Gates::Gru)].merge_axes(0..2)?;
    let of_weight = || {
        let first = call.input(STATES).expand_dims(0)?;
        let others = call.output(count).narrow(0, usize::from(form.backwards), call.shape(0)[0] - 1)?;
        let old = Tensor::concat(&if form.backwards { [others, first] } else { [first, others] }, 0)?;
        of_states.t()?.matmul(&old.merge_axes(0..2)?)
    };
    let of_bias = call.if_needed(2, || of_states.sum_to(call.shape(2)))?;
    let mut grads = grads![results[count].clone(), call.if_needed(1, of_weight)?, of_bias];
    grads.extend(results.into_iter().take(count).map(Some));
    Ok(grads)
}

/// A host step has no gradient of its own, so for higher orders the layer is computed again, on the tape.
fn gradient_by_steps(cell: RnnCell, form: Form, call: &Backward) -> Result<Grads> {
    let inputs: Vec<_> = (0..call.inputs()).map(|input| call.input(input).with_own_grad_fn()).collect();
    let [of_inputs, weight, bias] = [0, 1, 2].map(|input| inputs[input].clone());
    let mut outputs: Tensors = inputs[STATES..].iter().cloned().collect();
    let y =
        stepwise::run(&Sweep { cell, backwards: form.backwards, of_inputs, weight, bias }, &mut outputs, None, None)?;
    outputs.push(y);
    let seeds: Vec<_> = (0..call.outputs()).map(|output| call.grad_if_any(output).cloned()).collect();
    Ok(tape::differentiate(&inputs, &outputs, &seeds, tape::Pass { retain: true, differentiable: true }, &[])?.into())
}

/// Gives the last states, the output of every step, and what each saves.
fn forward(form: &Form, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let (layer, mut states, [y, saved]) = unpack(form, inputs, outputs);
    let mut pass = recurrent::Forward::new(layer, inputs[2].values())?;
    for step in order(layer.steps, form.backwards) {
        interrupt::check()?;
        pass.step(of_step(inputs[0].values(), step, &layer), &mut states, of_step_mut(saved, step, &layer))?;
        of_step_mut(y, step, &layer).copy_from_slice(states.hidden);
    }
    Ok(())
}

/// Takes what was saved, the weight, and the gradients of the outputs and of the last states. Gives those of the first
/// states, of the inputs' projections, and of the states' projections where they differ.
fn backward(form: &Form, inputs: &[Operand], outputs: &mut [Output]) -> Result {
    let (layer, mut states, [dx, dh]) = unpack(form, inputs, outputs);
    let mut pass = recurrent::Backward::new(layer)?;
    for step in order(layer.steps, !form.backwards) {
        interrupt::check()?;
        let [saved, dy] = [0, 2].map(|input| of_step(inputs[input].values(), step, &layer));
        pass.step(saved, dy, &mut states, of_step_mut(dx, step, &layer), of_step_mut(dh, step, &layer))?;
    }
    Ok(())
}

/// The layer of either step, its first outputs as states that start from its last inputs, and its two other outputs.
fn unpack<'a>(
    form: &Form,
    inputs: &[Operand<'a>],
    outputs: &'a mut [Output],
) -> (Layer<'a>, States<'a>, [&'a mut [f32]; 2]) {
    let [steps, batch] = [0, 1].map(|axis| inputs[0].shape()[axis]);
    let layer = Layer { gates: form.gates, weight: inputs[1].values(), size: inputs[1].row_len(), batch, steps };
    let (states, others) = outputs.split_last_chunk_mut().expect("two outputs follow the states");
    let mut states = states.iter_mut().zip(&inputs[STATES..]).map(|(state, first)| {
        let state = state.values::<f32>();
        state.copy_from_slice(first.values());
        state
    });
    let states = States { hidden: states.next().unwrap_or_default(), memory: states.next().unwrap_or_default() };
    (layer, states, others.each_mut().map(Output::values))
}

fn order(steps: usize, backwards: bool) -> impl Iterator<Item = usize> {
    (0..steps).map(move |count| if backwards { steps - 1 - count } else { count })
}

fn of_step<'a>(all: &'a [f32], step: usize, layer: &Layer) -> &'a [f32] {
    let len = all.len() / layer.steps;
    &all[step * len..][..len]
}

fn of_step_mut<'a>(all: &'a mut [f32], step: usize, layer: &Layer) -> &'a mut [f32] {
    let len = all.len() / layer.steps;
    &mut all[step * len..][..len]
}
