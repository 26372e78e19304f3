//! Attention within a sliding window, as in Longformer.
//!
//! Arrays have the shape (batch, steps, heads, ...). Slot `j` in the window of step `i` stands for the step
//! `i + dilation · (j - w)`. Memory grows with the window, and never with the square of the steps.

use std::iter::Sum;
use std::ops::{AddAssign, Mul};

use remx_kernels::pool::{self, GRAIN};

use crate::host::check_range;
use crate::prelude::*;

#[derive(Attrs, Clone, Copy, Debug)]
struct Window {
    /// The number of slots before each step.
    w: usize,
    /// Whether as many come after it too.
    symmetric: bool,
}

impl Window {
    fn slots(self) -> usize {
        self.w.saturating_mul(if self.symmetric { 2 } else { 1 }).saturating_add(1)
    }

    /// The batch, steps and heads of an array that has a score in each slot.
    fn check_scores(self, scores: &Tensor) -> Result<[usize; 3]> {
        let [batch, steps, heads, slots] = scores.dims("score")?;
        ensure!(slots == self.slots(), "score has {slots} slots, but w={} makes {}", self.w, self.slots());
        Ok([batch, steps, heads])
    }
}

fn checked_dilation(dilation: &Tensor, heads: usize) -> Result<Tensor> {
    ensure!(dilation.shape() == [heads], "dilation has shape {}, but needs ({heads},)", Tuple(dilation.shape()));
    check_range("dilation", dilation, 1..=i64::from(i32::MAX), |name, value, range| {
        invalid!("a {name} is {value}, but needs to be from 1 to {}", range.end())
    })
}

/// The products of a banded matrix. The gradient of each is made of the other two.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    /// The band of `left · rightᵀ`.
    Band,
    /// `band · right`.
    Apply,
    /// `bandᵀ · right`.
    ApplyTransposed,
}

impl Product {
    fn of(self, left: &Tensor, right: &Tensor, dilation: &Tensor, window: Window) -> Result<Tensor> {
        let mut shape = right.shape().to_vec();
        if self == Self::Band {
            shape[3] = window.slots();
        }
        let inputs = [&left.detach(), &right.detach(), dilation];
        let outputs = [(right.dtype(), &shape[..])];
        let mut result = Tensor::host("banded_matmul", (self, window), &inputs, &outputs, |attrs, inputs, outputs| {
            let &(product, window) = attrs;
            with_real!(inputs[0].dtype, T => product.run::<T>(window, inputs, outputs[0].values()));
            Ok(())
        })?;
        let dilation = dilation.clone();
        Ok(result.swap_remove(0).with_gradient(&[left, right], Keep::Inputs, move |call| {
            let [left, right, head] = [call.input(0), call.input(1), call.grad(0)?];
            let rules = match self {
                Self::Band => [(Self::Apply, &head, &right), (Self::ApplyTransposed, &head, &left)],
                Self::Apply => [(Self::Band, &head, &right), (Self::ApplyTransposed, &left, &head)],
                Self::ApplyTransposed => [(Self::Band, &right, &head), (Self::Apply, &left, &head)],
            };
            let grad = |input: usize| {
                let (product, left, right) = rules[input];
                call.if_needed(input, || product.of(left, right, &dilation, window))
            };
            Ok(grads![grad(0)?, grad(1)?])
        }))
    }

    fn run<T: Element + Mul<Output = T> + AddAssign + Sum>(self, window: Window, inputs: &[Operand], result: &mut [T]) {
        let [steps, heads, size] = [1, 2, 3].map(|axis| inputs[1].shape()[axis]);
        let [left, right] = [0, 1].map(|input| inputs[input].values::<T>());
        let dilations = inputs[2].values::<i64>();
        let slots = window.slots();
        if result.is_empty() {
            return;
        }
        let row_len = if self == Self::Band { slots } else { size };
        let direction = if self == Self::ApplyTransposed { -1 } else { 1 };
        let rows_per_task = (GRAIN / (slots * size).max(1)).max(1);
        pool::for_each_chunk(result, rows_per_task * row_len, |task, rows| {
            for (values, row) in rows.chunks_exact_mut(row_len).zip(task * rows_per_task..) {
                let step = row / heads % steps;
                for slot in 0..slots {
                    let distance = (direction * dilations[row % heads]).saturating_mul(slot as i64 - window.w as i64);
                    let Some(other) = step.checked_add_signed(distance as isize).filter(|&other| other < steps) else {
                        continue;
                    };
                    let other_row = row - step * heads + other * heads;
                    let vector = &right[other_row * size..][..size];
                    if self == Self::Band {
                        values[slot] = left[row * size..][..size].iter().zip(vector).map(|(&a, &b)| a * b).sum();
                    } else {
                        let weight = left[if self == Self::Apply { row } else { other_row } * slots + slot];
                        values.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += weight * value);
                    }
                }
            }
        });
    }
}

struct Attend(Product, Window);

impl Signature for Attend {}

impl Operator for Attend {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let &Self(product, window) = self;
        let [left, right] = [&args[0], &args[1]];
        let [batch, steps, heads, _] = right.dims(if product == Product::Band { "key" } else { "value" })?;
        let fits = match product {
            Product::Band => left.shape() == right.shape(),
            _ => window.check_scores(left)? == [batch, steps, heads],
        };
        ensure!(fits, "the shapes {} and {} do not go together", Tuple(left.shape()), Tuple(right.shape()));
        left.check_same_dtype(right)?;
        let dilation = checked_dilation(&args[2], heads)?;
        Ok(product.of(&left.to_real()?, &right.to_real()?, &dilation, window)?.cast(left.dtype())?.into())
    }
}

member!(
    /// The product of each query with the keys in its window, of shape (batch, steps, heads, slots). A slot beyond
    /// either end of the sequence is zero.
    ///
    /// `query` and `key` have the shape (batch, steps, heads, size), and `dilation` has a number for each head. There
    /// are `2w + 1` slots if `symmetric`, and otherwise `w + 1`.
    _contrib_sldwin_atten_score | _npx_sldwin_atten_score (query, key, dilation: Any) Window
        => |window| Attend(Product::Band, window)
);
member!(
    /// The values in each step's window, weighted by their scores and summed, of shape (batch, steps, heads, size).
    _contrib_sldwin_atten_context | _npx_sldwin_atten_context (score, value, dilation: Any) Window
        => |window| Attend(Product::Apply, window)
);

struct Mask(Window);

impl Signature for Mask {}

impl Operator for Mask {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let Self(window) = *self;
        let [batch, steps, heads] = window.check_scores(&args[0])?;
        let lens = &args[2];
        ensure!(lens.shape() == [batch], "valid_length has shape {}, but needs ({batch},)", Tuple(lens.shape()));
        let lens = lens.detach().cast(DType::I64)?.along(0, 4)?;
        let step = Tensor::iota(steps)?.along(1, 4)?;
        let dilation = checked_dilation(&args[1], heads)?.along(2, 4)?;
        let slot = Tensor::iota(window.slots())?;
        let mask = map([&lens, &step, &dilation, &slot], |[len, step, dilation, slot]| {
            let other = step + dilation * (slot - window.w as i64);
            step.lt(len) * other.ge(0_i64) * other.lt(len)
        })?;
        Ok(mask.cast(args[0].dtype())?.into())
    }
}

member!(
    /// Ones for the scores whose step and slot both lie within the `valid_length` of their sequence, and otherwise
    /// zeros.
    _contrib_sldwin_atten_mask_like | _npx_sldwin_atten_mask_like
        (score, dilation: Any, valid_length: Any) Window => Mask
);
