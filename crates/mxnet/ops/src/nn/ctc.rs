//! Connectionist temporal classification (Graves et al., 2006).

use crate::host::{check_range, for_each_example};
use crate::prelude::*;

#[derive(Choice, Clone, Copy, PartialEq)]
enum Blank {
    First,
    Last,
}

/// For each sequence, minus the log of the probability of its labels, summed over all their alignments.
///
/// The data has the shape (steps, batch, classes) and holds scores before softmax. The label has the shape (batch,
/// most labels). Labels that do not fit into their steps have a loss of zero.
#[derive(Attrs)]
#[op(
    "CTCLoss",
    alias = "ctc_loss",
    alias = "_contrib_CTCLoss",
    alias = "_contrib_ctc_loss",
    inputs(data, label, data_lengths(when = self.use_data_lengths), label_lengths(when = self.use_label_lengths)),
    saved_outputs = 2,
    numbered_outputs = true
)]
struct CtcLoss {
    /// Take the number of steps of each sequence as an input.
    #[attr(default = false)]
    use_data_lengths: bool,
    /// Take the number of labels of each sequence as an input. Otherwise they end at the first padding.
    #[attr(default = false)]
    use_label_lengths: bool,
    /// The class of the blank. Labels are padded with 0 if it is the first, and with -1 if it is the last.
    #[attr(default = Blank::First)]
    blank_label: Blank,
}

/// The log-probability of what cannot happen.
const NEVER: f64 = f64::NEG_INFINITY;

/// The logarithm of the sum of three exponentials.
fn log_sum([a, b, c]: [f64; 3]) -> f64 {
    let ordered = |a: f64, b: f64| if a < b { (a, b) } else { (b, a) };
    let (first, high) = ordered(a, b);
    let (second, high) = ordered(c, high);
    if first == NEVER && second == NEVER {
        return high;
    }
    let share = |term: f64| if term == NEVER { 0.0 } else { (term - high).exp() };
    high + (1.0 + share(first) + share(second)).ln()
}

/// The alignments of one sequence. Its states are the labels, with a blank before, between and after them.
struct Lattice<'a> {
    labels: &'a [f64],
    /// For each step, the log-probability of the blank and then of each label.
    scores: &'a [f64],
    columns: usize,
    steps: usize,
}

impl Lattice<'_> {
    fn states(&self) -> usize {
        2 * self.labels.len() + 1
    }

    /// Where the score of a state lies.
    fn position(&self, step: usize, state: usize) -> usize {
        step * self.columns + if state % 2 == 1 { state / 2 + 1 } else { 0 }
    }

    /// The log-probability of all the paths that lead up to each state of each step, without the score of that step.
    /// Backwards, both steps and states are numbered from the end.
    fn paths(&self, backwards: bool) -> Result<Vec<f64>> {
        let states = self.states();
        let turned = |at: usize, len: usize| if backwards { len - 1 - at } else { at };
        let label = |state: usize| self.labels[turned(state, states) / 2];
        let mut paths = fallible::filled(NEVER, self.steps * states)?;
        paths[..states.min(2)].fill(0.0);
        for step in 1..self.steps {
            let (before, now) = paths[(step - 1) * states..].split_at_mut(states);
            let score = |state| self.scores[self.position(turned(step - 1, self.steps), turned(state, states))];
            // The paths through the last state, and through the one before that.
            let [mut advancing, mut skipping] = [NEVER; 2];
            for (state, total) in now[..states].iter_mut().enumerate() {
                // A blank may be left out only between two different labels.
                let may_skip = state % 2 == 1 && state > 1 && label(state) != label(state - 2);
                let staying = before[state] + score(state);
                *total = log_sum([staying, advancing, if may_skip { skipping } else { NEVER }]);
                skipping = advancing;
                advancing = staying;
            }
        }
        Ok(paths)
    }

    /// Gives the loss, and adds its derivative by each score to `slopes` unless that is empty.
    fn loss(&self, slopes: &mut [f64]) -> Result<f64> {
        let repeats = self.labels.windows(2).filter(|pair| pair[0] == pair[1]).count();
        if self.steps == 0 || self.labels.len() + repeats > self.steps {
            return Ok(0.0);
        }
        let forwards = self.paths(false)?;
        let states = self.states();
        let through =
            |step: usize, state: usize| forwards[step * states + state] + self.scores[self.position(step, state)];
        let ending = |back: usize| states.checked_sub(back).map_or(NEVER, |state| through(self.steps - 1, state));
        let total = log_sum([ending(1), ending(2), NEVER]);
        if !slopes.is_empty() {
            for (step, backwards) in self.paths(true)?.rchunks(states).enumerate() {
                for (state, after) in backwards.iter().rev().enumerate() {
                    slopes[self.position(step, state)] -= (through(step, state) + after - total).exp();
                }
            }
        }
        Ok(-total)
    }
}

/// The values as `F64`, checked to lie from 0 to `most`.
fn checked(name: &'static str, values: &Tensor, most: usize) -> Result<Tensor> {
    check_range(name, values, 0.0..=most as f64, |name, value, range| {
        invalid!("{name} holds {value}, but needs numbers from 0 to {}", range.end())
    })
}

impl CtcLoss {
    /// The `I64` number of labels of each sequence, without their padding.
    fn label_counts(&self, args: &Args, labels: &Tensor) -> Result<Tensor> {
        let [batch, most] = labels.dims("label")?;
        if self.use_label_lengths {
            return checked("label_lengths", &args[args.len() - 1], most)?.cast(DType::I64);
        }
        if most == 0 {
            return Tensor::zeros(DType::I64, &[batch]);
        }
        let padding: i64 = if self.blank_label == Blank::First { 0 } else { -1 };
        let ends = labels.zip(&Tensor::iota(most)?, |label, at| label.eq(padding).select(at, most as i64))?;
        ends.reduce(Reducer::Min, &[1])?.reshape(&[batch])
    }
}

impl Operator for CtcLoss {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [steps, batch, classes] = args[0].dims("data")?;
        ensure!(classes > 0, "data of shape {} has no class for the blank", Tuple(args[0].shape()));
        let labels = args[1].detach().cast(DType::I64)?;
        let columns = args[1].shape()[1] + 1;
        let blank = if self.blank_label == Blank::First { 0 } else { classes as i64 - 1 };
        let wanted = Tensor::concat(&[Tensor::full(DType::I64, &[batch, 1], blank)?, labels.clone()], 1)?;
        let mut data = args[0].to_real()?;
        if self.use_data_lengths {
            // The padding may hold anything, even NaN, and gets no gradient.
            let inputs = [&data, &Tensor::iota(steps)?.along(0, 3)?, &args[2].detach().cast(DType::I64)?.along(1, 3)?];
            data = map(inputs, |[x, step, length]| step.lt(length).select(x, 0.0))?;
        }
        let scores = data.log_softmax(2)?.take_along(2, &wanted.expand_dims(0)?, Bounds::Clip)?;
        let scores = scores.swap_axes(0, 1)?;

        let label_counts = self.label_counts(args, &labels)?;
        let inputs = [&labels, &Tensor::iota(columns - 1)?, &label_counts.along(0, 2)?];
        let labels =
            checked("label", &map(inputs, |[label, at, count]| at.lt(count).select(label, 0_i64))?, classes - 1)?;
        let step_counts = if self.use_data_lengths {
            checked("data_lengths", &args[2], steps)?
        } else {
            Tensor::full(DType::F64, &[batch], steps as f64)?
        };
        let slopes = [if scores.requires_grad() { steps } else { 0 }, columns];
        let inputs = [&scores, &labels, &step_counts, &label_counts];
        let [loss, slopes] = for_each_example("ctc_loss", (), &[], inputs, [&[], &slopes], |(), inputs, outputs| {
            let [scores, labels, step_count, label_count] = inputs;
            let [loss, slopes] = outputs;
            let columns = labels.len() + 1;
            let labels = &labels[..label_count[0] as usize];
            loss[0] = Lattice { labels, scores, columns, steps: step_count[0] as usize }.loss(slopes)?;
            Ok(())
        })?;
        let loss = loss.with_gradient(&[&scores], Keep::Inputs, move |call| {
            let slopes = slopes.clone().without_gradient(&[&call.input(0)], "the gradient of the CTC loss");
            Ok(grads![slopes.mul(&call.grad(0)?.along(0, 3)?)?])
        });
        Ok(loss.cast(args[0].dtype())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(0, Partial::of_rank(3))?;
        let batch = facts.input(0).dim(1);
        facts.require(1, [batch, None])?;
        (2..4).try_for_each(|lengths| facts.require(lengths, [batch]))?;
        facts.produce(0, [batch])
    }
}
