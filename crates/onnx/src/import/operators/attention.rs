//! Attention and rotary positions. Attention is written as two GEMMs round a softmax, which the compiler fuses.

use super::positions;
use super::prelude::*;
use super::shape::padded;

operators! {
    Attention "q k v mask?:fixed past_k? past_v? lengths? -> q k v q" Attention = Attention::lower;
    RotaryEmbedding "x cos:fixed sin:fixed positions? -> x" Rotary = Rotary::lower;
}

/// A tensor of (batch, heads, steps, features), from that or from (batch, steps, heads × features).
fn by_heads(x: &Tensor, heads: Option<usize>) -> Result<Tensor> {
    match (x.shape(), heads) {
        ([_, _, _, _], _) => Ok(x.clone()),
        (&[_, _, width], Some(heads @ 1..)) => x.replace_axes(2..3, &[heads, width / heads])?.swap_axes(1, 2),
        _ => bail!("an input of shape {} needs 4 dimensions, or 3 and a number of heads", Tuple(x.shape())),
    }
}

/// The reverse of [`by_heads`], for a result that has the rank of `input`.
fn like(y: Tensor, input: &Tensor) -> Result<Tensor> {
    if input.rank() == 3 { y.swap_axes(1, 2)?.flatten_from(2) } else { Ok(y) }
}

#[derive(Attrs)]
struct Attention {
    #[attr(default)]
    is_causal: bool,
    kv_num_heads: Option<usize>,
    q_num_heads: Option<usize>,
    /// The stage at which the fourth output shows the scores.
    #[attr(default)]
    qk_matmul_output_mode: usize,
    scale: Option<f64>,
    #[attr(default)]
    softcap: f64,
    /// It is at least single precision, whatever this says.
    softmax_precision: Option<DType>,
    #[attr(default = -1)]
    left_window_size: i64,
    #[attr(default = -1)]
    right_window_size: i64,
}

impl Attention {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let dtype = call[0].dtype();
        let q = by_heads(&call[0], self.q_num_heads)?;
        let [batch, heads, queries, features] = q.dims("Q")?;
        let with_past = |at: usize| {
            let new = by_heads(&call[at], self.kv_num_heads)?;
            call.get(at + 3).map_or(Ok(new.clone()), |past| Tensor::concat(&[past.clone(), new], 2))
        };
        let k = with_past(1)?;
        let v = with_past(2)?;
        let for_each_head = |x: &Tensor| {
            let [_, shared, steps, width] = x.dims("K or V")?;
            ensure!(shared > 0 && heads.is_multiple_of(shared), "{heads} heads cannot share {shared} heads of keys");
            let repeated = x.cast(dtype.real())?.expand_dims(2)?;
            repeated.broadcast_to(&[batch, shared, heads / shared, steps, width])?.merge_axes(1..3)
        };

        let products = q.to_real()?.matmul(&for_each_head(&k)?.t()?)?;
        let scaled = products.scale(self.scale.unwrap_or((features as f64).sqrt().recip()))?;
        let cap = self.softcap;
        let capped = if cap == 0.0 { scaled.clone() } else { scaled.map(|score| (score / cap).tanh() * cap)? };
        let softmax = |scores: &Tensor| match self.softmax_precision {
            Some(DType::F64) => scores.cast(DType::F64)?.softmax(3)?.cast(scores.dtype()),
            _ => scores.softmax(3),
        };
        let bias = self.bias(call, queries, k.shape()[2])?;
        let weights = match &bias {
            None => softmax(&capped)?,
            Some(bias) => {
                // A query that may see no key gives zeros, and must not put NaN into the gradient either.
                let top = bias.detach().reduce(Reducer::Max, &[bias.axis(-1)?])?;
                let is_blind = map_to(DType::Bool, [&top], |[top]| top.eq(f64::NEG_INFINITY))?;
                let bias = bias.zip(&is_blind, |bias, is_blind| is_blind.select(0.0, bias))?;
                softmax(&capped.add(&bias)?)?.zip(&is_blind, |weight, is_blind| is_blind.select(0.0, weight))?
            }
        };
        let y = like(weights.matmul(&for_each_head(&v)?)?.cast(dtype)?, &call[0])?;

        let mut outputs: Outputs = smallvec![y, k, v];
        if call.outputs > 3 {
            let shown = match (self.qk_matmul_output_mode, bias) {
                (0, _) => scaled,
                (1, _) | (2, None) => capped,
                (2, Some(bias)) => capped.add(&bias)?,
                (3, _) => weights,
                (mode, _) => bail!("qk_matmul_output_mode is {mode}, but needs to be from 0 to 3"),
            };
            outputs.push(shown.cast(dtype)?);
        }
        Ok(outputs)
    }

    /// What is added to the scores: the mask, and minus infinity for the keys that a query cannot see.
    fn bias(&self, call: &Call, queries: usize, keys: usize) -> Result<Option<Tensor>> {
        let dtype = call[0].dtype().real();
        let mut bias = None;
        if let Some(mask) = call.get(3) {
            let added = match mask.dtype() {
                DType::Bool => map_to(dtype, [mask], |[is_seen]| is_seen.select(0.0, f64::NEG_INFINITY))?,
                _ => mask.cast(dtype)?,
            };
            let last = mask.axis(-1)?;
            let mut margins = vec![[0, 0]; mask.rank()];
            margins[last][1] = keys.saturating_sub(mask.shape()[last]) as i64;
            bias = Some(padded(&added, &margins, &Tensor::full(dtype, &[], f64::NEG_INFINITY)?)?);
        }
        if !self.is_causal && self.left_window_size < 0 && self.right_window_size < 0 && call.get(6).is_none() {
            return Ok(bias);
        }
        let lengths = call.get(6).map_or_else(|| Tensor::full(DType::I64, &[], keys as i64), |x| x.along(0, 4))?;
        let offset = match (call.get(4), call.get(6)) {
            (Some(past), _) => Tensor::full(DType::I64, &[], past.shape()[2] as i64)?,
            (None, Some(_)) => lengths.map(|len| len - queries as i64)?,
            (None, None) => Tensor::zeros(DType::I64, &[])?,
        };
        let operands = [&positions(queries, 2, 4)?, &positions(keys, 3, 4)?, &offset, &lengths];
        let is_seen = map_to(DType::Bool, operands, |[query, key, offset, len]| {
            let ahead = key - (query + offset);
            let reach = if self.is_causal { 0 } else { self.right_window_size };
            let within = |distance, bound: i64| if bound < 0 { key.lift(1_i64) } else { key.lift(bound).ge(distance) };
            key.lt(len) * within(ahead, reach) * within(-ahead, self.left_window_size)
        })?;
        let bias = bias.map_or_else(|| Tensor::zeros(dtype, &[]), Ok)?;
        bias.zip(&is_seen, |bias, is_seen| is_seen.select(bias, f64::NEG_INFINITY)).map(Some)
    }
}

#[derive(Attrs)]
struct Rotary {
    #[attr(default)]
    interleaved: bool,
    num_heads: Option<usize>,
    #[attr(default)]
    rotary_embedding_dim: usize,
}

impl Rotary {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = by_heads(&call[0], self.num_heads)?;
        let features = x.shape()[3];
        let turned = if self.rotary_embedding_dim == 0 { features } else { self.rotary_embedding_dim };
        let half = turned / 2;
        let [cos, sin] = [1, 2].map(|at| {
            let table = &call[at];
            table.axis(1)?;
            let rows = call.get(3).map_or(Ok(table.clone()), |steps| table.take(0, steps, Bounds::Raise))?;
            rows.dims::<3>("the cache of each position")?;
            rows.narrow(2, 0, half)?.expand_dims(1)
        });
        // The two members of each pair lie along an axis of their own.
        let (lens, axis) = if self.interleaved { ([half, 2], 4) } else { ([2, half], 3) };
        let pairs = x.narrow(3, 0, turned)?.replace_axes(3..4, &lens)?.split(axis, [1, 1])?;
        let operands = [&pairs[0].squeeze(axis)?, &pairs[1].squeeze(axis)?, &cos?, &sin?];
        let rotated = map_many(operands, |[a, b, cos, sin]| [a * cos - b * sin, a * sin + b * cos])?;
        let mut y = Tensor::stack(&rotated, axis)?.flatten_from(3)?;
        if turned < features {
            y = Tensor::concat(&[y, x.narrow(3, turned, features - turned)?], 3)?;
        }
        like(y, &call[0])
    }
}
