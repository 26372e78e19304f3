//! What the operators of a graph say about its values, whatever the inputs. An operator that is not named here says
//! nothing, which costs only speed or precision.

use remx_tensor::Op;
use rustc_hash::FxHashSet;

use super::{ADDITIONS, CONV, DENSE};
use crate::Entry;

/// The inputs whose elements an operator only selects, averages, adds up or moves.
fn passed_on<'a>(op: &Op, inputs: &'a [Entry]) -> Option<&'a [Entry]> {
    match op.name() {
        "Pooling" | "Flatten" | "Reshape" | "_npx_reshape" | "transpose" | "SwapAxis" | "Dropout" => inputs.get(..1),
        "Concat" | "_npi_concatenate" | "_remx_quantized_add" => Some(inputs),
        name => ADDITIONS.contains(&name).then_some(inputs),
    }
}

fn rectifies(op: &Op) -> bool {
    match op.name() {
        "Activation" => matches!(op.attrs().text("act_type"), Some("relu" | "sigmoid" | "softrelu")),
        "clip" => ["a_min", "a_max"].iter().all(|end| matches!(op.attrs().get::<f64>(end), Ok(Some(0.0..)))),
        name => matches!(name, "relu" | "sigmoid"),
    }
}

/// Whether every element of a value is zero or more, or else NaN.
pub fn is_never_negative(value: &Entry) -> bool {
    let mut seen = FxHashSet::default();
    let mut open = vec![value];
    while let Some(value) = open.pop() {
        let Some(op) = &value.node.op else { return false };
        if rectifies(op) || !seen.insert(value.node.id()) {
            continue;
        }
        let Some(sources) = passed_on(op, &value.node.inputs) else { return false };
        open.extend(sources);
    }
    true
}

/// Whether a value is finite, given which of its node's inputs are. Calibration has seen the effect of parameters.
pub fn stays_finite(value: &Entry, is_finite: impl Fn(&Entry) -> bool) -> bool {
    let Some(op) = &value.node.op else { return false };
    let inputs = &value.node.inputs;
    let is_layer = matches!(op.name(), CONV | DENSE | "BatchNorm" | "LayerNorm" | "Activation" | "LeakyReLU" | "clip");
    if is_layer || rectifies(op) {
        return is_finite(&inputs[0]) && inputs[1..].iter().all(|input| input.node.op.is_none());
    }
    passed_on(op, inputs).is_some_and(|sources| sources.iter().all(is_finite))
}
