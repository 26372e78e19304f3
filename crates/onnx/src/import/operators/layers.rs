//! Products of matrices, normalisation, softmax and losses.

use super::prelude::*;
use super::shape::{flattened, zero_padded};
use super::{axes_among, positions};

operators! {
    BatchNormalization "x scale bias mean:fixed variance:fixed -> x mean variance" BatchNorm = BatchNorm::lower;
    Det "x -> x" Plain = |_, call| determinant(call);
    Einsum "x* -> x" Einsum = |own, call| {
        call.mxnet("_npi_einsum", attrs!(num_args = call.inputs.len(), subscripts = &own.equation), &call.from(0))
    };
    Gemm "a b c? -> a" Gemm = Gemm::lower;
    GroupNormalization "x scale bias -> x" GroupNorm = GroupNorm::lower;
    GroupedMatMul "x weights groups bias? -> x" Grouped = Grouped::lower;
    Hardmax "x -> x" Softmax = |own, call| own.lower(&call[0], hardmax);
    InstanceNormalization "x scale bias -> x" InstanceNorm = |own, call| {
        call.mxnet("InstanceNorm", attrs!(eps = own.epsilon), &call.from(0))
    };
    LRN "x -> x" LocalResponse = LocalResponse::lower;
    LayerNormalization "x scale bias? -> x stash_type|float32 stash_type|float32" LayerNorm = LayerNorm::standardize;
    LogSoftmax "x -> x" Softmax = |own, call| own.lower(&call[0], Tensor::log_softmax);
    LpNormalization "x -> x" LpNorm = LpNorm::lower;
    MatMul "a b -> a" Plain = |_, call| matmul(&call[0], &call[1], |a, b| {
        call.mxnet("_npi_matmul", attrs!(), &[a.clone(), b.clone()])
    });
    MeanVarianceNormalization "x -> x" MeanVariance = MeanVariance::lower;
    NegativeLogLikelihoodLoss "x labels weights?:fixed -> x" Loss = |own, call| own.of(&call[0], call);
    RMSNormalization "x scale -> scale" LayerNorm = LayerNorm::divide_by_rms;
    Softmax "x -> x" Softmax = |own, call| own.lower(&call[0], Tensor::softmax);
    SoftmaxCrossEntropyLoss "x labels weights?:fixed -> x x" Loss = |own, call| {
        let logs = call[0].log_softmax(call[0].axis(1)?)?;
        Ok(Outputs::from([own.of(&logs, call)?, logs]))
    };
}

/// NumPy's `matmul`, from a product of matrices: a vector is a row on the left, and a column on the right.
pub fn matmul(a: &Tensor, b: &Tensor, multiply: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let left = if a.rank() == 1 { a.expand_dims(0)? } else { a.clone() };
    let right = if b.rank() == 1 { b.expand_dims(1)? } else { b.clone() };
    let mut product = multiply(&left, &right)?;
    if a.rank() == 1 {
        product = product.squeeze(product.axis(-2)?)?;
    }
    if b.rank() == 1 { product.squeeze(product.axis(-1)?) } else { Ok(product) }
}

fn determinant(call: &Call) -> Result<Tensor> {
    let batch = &call[0].shape()[..call[0].axis(-2)?];
    call.mxnet("_linalg_det", attrs!(), &[call[0].to_real()?])?.reshape(batch)?.cast(call[0].dtype())
}

#[derive(Attrs)]
struct Einsum {
    equation: String,
}

#[derive(Attrs)]
struct Gemm {
    #[attr(default = 1.0)]
    alpha: f64,
    #[attr(default = 1.0)]
    beta: f64,
    #[attr(name = "transA", default)]
    transposes_a: bool,
    #[attr(name = "transB", default)]
    transposes_b: bool,
}

impl Gemm {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        call[1].dims::<2>("B")?;
        let a = if self.transposes_a && call[0].rank() > 1 { call[0].t()? } else { call[0].clone() };
        let b = if self.transposes_b { call[1].t()? } else { call[1].clone() };
        let product = matmul(&a.to_real()?, &b.to_real()?, Tensor::matmul)?.scale(self.alpha)?;
        match call.get(2) {
            Some(c) if self.beta != 0.0 => product.add(&c.to_real()?.scale(self.beta)?)?.cast(a.dtype()),
            _ => product.cast(a.dtype()),
        }
    }
}

#[derive(Attrs)]
struct Grouped {
    #[attr(name = "transB", default)]
    transposes: bool,
}

impl Grouped {
    /// Every row meets every group, so that no weight is copied for each row.
    fn lower(&self, call: &Call) -> Result<Tensor> {
        call[0].dims::<2>("input").and(call[2].dims::<2>("group_indices")).and(call[1].dims::<3>("weights"))?;
        let weights = if self.transposes { call[1].t()? } else { call[1].clone() };
        let mut all = call[0].to_real()?.matmul(&weights.to_real()?)?.swap_axes(0, 1)?;
        if let Some(bias) = call.get(3) {
            all = all.add(bias)?;
        }
        all.take_along(1, &call[2].expand_dims(2)?, Bounds::Raise)?.cast(call[0].dtype())
    }
}

#[derive(Attrs)]
struct Softmax {
    #[attr(default = -1)]
    axis: isize,
    /// Before operator set 13, it runs over all the axes from `axis` on.
    #[attr(default)]
    flatten: bool,
}

impl Softmax {
    fn lower(&self, x: &Tensor, along: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
        let axis = x.axis(self.axis)?;
        if self.flatten && axis + 1 < x.rank() {
            return along(&flattened(x, self.axis)?, 1)?.reshape(x.shape());
        }
        along(x, axis)
    }
}

fn hardmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let everywhere = positions(x.shape()[axis], axis, x.rank())?;
    map_to(x.dtype(), [&x.argsort(axis, true, 1)?, &everywhere], |[best, at]| best.eq(at))
}

#[derive(Attrs)]
struct BatchNorm {
    #[attr(default = 1e-5)]
    epsilon: f64,
    #[attr(default = 0.9)]
    momentum: f64,
    #[attr(default)]
    training_mode: bool,
}

impl BatchNorm {
    fn lower(&self, call: &Call) -> Result<Outputs> {
        let x = &call[0];
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|at| call[at].along(1, x.rank()));
        if !self.training_mode {
            let vectors = [&scale?.to_real()?, &bias?, &mean?, &variance?];
            let [factor, shift] = map_many(vectors, |[scale, bias, mean, variance]| {
                let factor = scale / (variance + self.epsilon).sqrt();
                [factor, bias - mean * factor]
            })?;
            return Ok(map([x, &factor, &shift], |[x, factor, shift]| x * factor + shift)?.into());
        }
        let others: Dims = (0..x.rank()).filter(|&axis| axis != 1).collect();
        let found = x.normalize(&others, &scale?, &bias?, self.epsilon)?;
        let moved = |old: &Tensor, new: &Tensor| {
            old.zip(&new.flatten()?, |old, new| old * self.momentum + new * (1.0 - self.momentum))
        };
        Ok(smallvec![found.output, moved(&call[3], &found.mean)?, moved(&call[4], &found.variance)?])
    }
}

#[derive(Attrs)]
struct LayerNorm {
    #[attr(default = -1)]
    axis: isize,
    #[attr(default = 1e-5)]
    epsilon: f64,
    #[attr(default = DType::F32)]
    stash_type: DType,
}

impl LayerNorm {
    fn axes(&self, x: &Tensor) -> Result<Dims> {
        Ok((x.axis(self.axis)?..x.rank()).collect())
    }

    fn standardize(&self, call: &Call) -> Result<Outputs> {
        let dtype = call[0].dtype();
        let call = call.widened(self.stash_type)?;
        let x = &call[0];
        let of_full_rank =
            |vector: &Tensor| vector.replace_axes(0..0, &vec![1; x.rank().saturating_sub(vector.rank())]);
        let scale = of_full_rank(&call[1])?;
        let bias = call.get(2).map_or_else(|| scale.full_like(0_i64)?.contiguous(), of_full_rank)?;
        let found = x.normalize(&self.axes(x)?, &scale, &bias, self.epsilon)?;
        let y = found.output.cast(dtype)?;
        if call.outputs == 1 {
            return Ok(y.into());
        }
        let inverse = map_to(self.stash_type, [&found.variance], |[variance]| 1.0 / (variance + self.epsilon).sqrt())?;
        Ok(smallvec![y, found.mean.cast(self.stash_type)?, inverse])
    }

    fn divide_by_rms(&self, call: &Call) -> Result<Tensor> {
        let dtype = call[1].dtype();
        let call = call.widened(self.stash_type)?;
        let x = &call[0];
        let mean_square = x.to_real()?.map(|x| x.square())?.mean(&self.axes(x)?)?;
        let inverse = mean_square.map(|mean| 1.0 / (mean + self.epsilon).sqrt())?;
        map_to(dtype, [&call[1], x, &inverse], |[scale, x, inverse]| x * inverse * scale)
    }
}

#[derive(Attrs)]
struct InstanceNorm {
    #[attr(default = 1e-5)]
    epsilon: f64,
}

#[derive(Attrs)]
struct GroupNorm {
    num_groups: usize,
    #[attr(default = 1e-5)]
    epsilon: f64,
    #[attr(default = DType::F32)]
    stash_type: DType,
}

impl GroupNorm {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let mut inputs = call.widened(self.stash_type)?.from(0);
        // MXNet's operator needs an axis after that of the channels.
        if x.rank() == 2 {
            inputs[0] = inputs[0].expand_dims(2)?;
        }
        let y = call.mxnet("GroupNorm", attrs!(num_groups = self.num_groups, eps = self.epsilon), &inputs)?;
        y.reshape(x.shape())?.cast(x.dtype())
    }
}

#[derive(Attrs)]
struct MeanVariance {
    #[attr(default = smallvec![0, 2, 3])]
    axes: List<i64>,
    #[attr(default = 1e-9)]
    epsilon: f64,
}

impl MeanVariance {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = call[0].to_real()?;
        let axes = axes_among(&self.axes, x.rank())?;
        let centred = x.sub(&x.mean(&axes)?)?;
        let variance = centred.map(|x| x.square())?.mean(&axes)?;
        map_to(call[0].dtype(), [&centred, &variance], |[x, variance]| x / (variance.sqrt() + self.epsilon))
    }
}

#[derive(Attrs)]
struct LpNorm {
    #[attr(default = -1)]
    axis: isize,
    #[attr(default = 2)]
    p: usize,
}

impl LpNorm {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        ensure!(matches!(self.p, 1 | 2), "p is {}, but needs to be 1 or 2", self.p);
        let x = &call[0];
        let total = x.to_real()?.map(|x| x.abs().pow(self.p as f64))?.sum(&[x.axis(self.axis)?])?;
        x.zip(&total, |x, total| {
            let total = total.select(total, 1.0);
            x / if self.p == 2 { total.sqrt() } else { total }
        })
    }
}

#[derive(Attrs)]
struct LocalResponse {
    size: usize,
    #[attr(default = 1e-4)]
    alpha: f64,
    #[attr(default = 0.75)]
    beta: f64,
    #[attr(default = 1.0)]
    bias: f64,
}

impl LocalResponse {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let x = &call[0];
        let channels = x.shape()[x.axis(1)?];
        ensure!(self.size > 0, "size needs to be positive");
        let [before, after] = [(self.size - 1) / 2, self.size / 2].map(|reach| reach.min(channels));
        let mut margins = vec![[0, 0]; x.rank()];
        margins[1] = [before as i64, after as i64];
        let squares = zero_padded(&x.to_real()?.map(|x| x.square())?, &margins)?;
        let shifted = |by| squares.narrow(1, by, channels);
        let sums = (1..=before + after).try_fold(shifted(0)?, |sums, by| sums.add(&shifted(by)?))?;
        x.zip(&sums, |x, sum| x * (self.bias + sum * (self.alpha / self.size as f64)).pow(-self.beta))
    }
}

#[derive(Choice, Clone, Copy)]
enum Total {
    None,
    Sum,
    Mean,
}

#[derive(Attrs)]
struct Loss {
    ignore_index: Option<i64>,
    #[attr(default = Total::Mean)]
    reduction: Total,
}

impl Loss {
    /// The loss for these logarithms of probabilities.
    fn of(&self, logs: &Tensor, call: &Call) -> Result<Tensor> {
        let labels = call[1].detach().cast(DType::I64)?;
        let counts = map_to(DType::Bool, [&labels], |[label]| match self.ignore_index {
            Some(ignored) => label.ne(ignored),
            None => label.lift(1_i64),
        })?;
        let labels = labels.zip(&counts, |label, counts| counts.select(label, 0_i64))?;
        let mut weights = counts.cast(logs.dtype().real())?;
        if let Some(of_classes) = call.get(2) {
            weights = weights.mul(&of_classes.flatten()?.take(0, &labels, Bounds::Raise)?)?;
        }
        ensure!(labels.rank() > 0 && labels.rank() + 1 == logs.rank(), "the labels need one axis less than the scores");
        let picked = logs.take_along(1, &labels.expand_dims(1)?, Bounds::Raise)?.squeeze(1)?;
        let losses = map([&weights, &picked, &counts], |[weight, log, counts]| counts.select(-log * weight, 0.0))?;
        let total = match self.reduction {
            Total::None => losses,
            Total::Sum => losses.sum_to(&[])?,
            Total::Mean => losses.sum_to(&[])?.div(&weights.sum_to(&[])?)?,
        };
        total.cast(logs.dtype())
    }
}
