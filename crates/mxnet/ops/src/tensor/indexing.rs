//! Operators whose positions are data.

use super::reshape::at_least_vector;
use crate::family::NoAttrs;
use crate::prelude::*;
use crate::sparse;

/// What becomes of an index outside its axis.
#[derive(Choice, Clone, Copy)]
enum OutOfRange {
    Clip,
    Wrap,
    Raise,
}

impl From<OutOfRange> for Bounds {
    fn from(mode: OutOfRange) -> Self {
        match mode {
            OutOfRange::Clip => Self::Clip,
            OutOfRange::Wrap => Self::Wrap,
            OutOfRange::Raise => Self::Raise,
        }
    }
}

/// Replaces an axis with the slices at some positions along it.
#[derive(Attrs)]
#[op("take", inputs(a, indices(dtype = Any)))]
struct Take {
    /// The axis.
    #[attr(default = 0)]
    axis: isize,
    /// Whether an index out of range moves to the nearest end, wraps round, or is an error.
    #[attr(default = OutOfRange::Clip)]
    mode: OutOfRange,
}

impl Take {
    fn indices(&self, args: &Args) -> Result<Tensor> {
        match self.mode {
            OutOfRange::Raise => args[1].checked_indices(args[0].shape()[args[0].axis(self.axis)?], false),
            _ => Ok(args[1].clone()),
        }
    }
}

impl Operator for Take {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let axis = x.axis(self.axis)?;
        let indices = self.indices(args)?;
        let by_rows = || if axis == 0 { sparse::rows::take(x, &indices, self.mode.into()) } else { Ok(None) };
        sparse::sparse_or_dense(args, by_rows, || x.take(axis, &indices, self.mode.into()))
    }
}

/// Takes one element from each line along an axis.
#[derive(Attrs)]
#[op("pick", alias = "choose_element_0index", alias = "_npx_pick", inputs(data, index(dtype = Any)))]
struct Pick {
    /// The axis.
    #[attr(default = Some(-1))]
    axis: Option<isize>,
    /// Keep the axis, with length one.
    #[attr(default = false)]
    keepdims: bool,
    /// Whether an index out of range moves to the nearest end, wraps round, or is an error.
    #[attr(default = OutOfRange::Clip)]
    mode: OutOfRange,
}

impl Operator for Pick {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let index = &args[1];
        let axis = x.axis(self.axis.ok_or_else(|| invalid!("axis cannot be None"))?)?;
        let lines = x.reduced_shape(&[axis]);
        let shapes = [x, index].map(|x| Tuple(x.shape()));
        let fits = index.size() == lines.iter().product::<usize>();
        ensure!(
            fits,
            "index has shape {}, but needs one entry for each line along axis {axis} of shape {}",
            shapes[1],
            shapes[0]
        );
        let picked = x.take_along(axis, &index.reshape(&lines)?, self.mode.into())?;
        Ok(if self.keepdims { picked } else { at_least_vector(picked.squeeze(axis)?)? }.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let data = facts.input(0);
        let axis = self.axis.unwrap_or(-1);
        let lines = Some(data.splice(axis, 1, &[])).filter(|lines| lines.rank() != Some(0)).unwrap_or([1].into());
        if facts.input(1).rank().is_none() {
            facts.require(1, lines.clone())?;
        }
        facts.produce(0, if self.keepdims { data.with(axis, Some(1)) } else { lines })
    }
}

/// `pick` along the last axis, into the shape of the indices.
#[derive(Attrs)]
#[op("batch_take", inputs(a, indices(dtype = Any)))]
struct BatchTake {}

impl Operator for BatchTake {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let picked = Pick { axis: Some(-1), keepdims: false, mode: OutOfRange::Clip }.lower(args)?;
        Ok(picked[0].reshape(args[1].shape())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.input(1).rank().is_none() {
            facts.require(1, facts.input(0).splice(-1, 1, &[]))?;
        }
        facts.same([1])
    }
}

/// An operator on a matrix and a column number for each row.
struct PerRow {
    /// The positions of the matrix and of the column numbers among the inputs.
    inputs: [usize; 2],
    /// Takes the matrix, the numbers as a column, and all the inputs.
    run: fn(Tensor, &Tensor, &Args) -> Result<Tensor>,
}

impl Signature for PerRow {}

impl Operator for PerRow {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [matrix, columns] = self.inputs.map(|at| &args[at]);
        Ok((self.run)(matrix.clone(), &columns.along(0, 2)?, args)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let matrix = self.inputs[0];
        facts.require(matrix, Partial::of_rank(2))?;
        let rows = facts.input(matrix).dim(0);
        (0..facts.inputs()).filter(|&at| at != matrix).try_for_each(|at| facts.require(at, [rows]))
    }
}

member!(
    /// `lhs`, in each row of which the column that `rhs` names has the value in `mhs`.
    fill_element_0index (lhs, mhs: Any, rhs: Any) NoAttrs => |_| PerRow {
        inputs: [0, 2],
        run: |mut matrix, columns, args| {
            matrix.put_along(1, columns, &args[1].along(0, 2)?, Bounds::Raise, Combine::Replace).map(|()| matrix)
        },
    }
);
member!(
    /// Zeros with the shape and type of `rhs`, with 1 in the column that `lhs` names for each row.
    _onehot_encode (lhs: Any, rhs) NoAttrs => |_| PerRow {
        inputs: [1, 0],
        run: |matrix, columns, _| marks(&matrix, 1, columns, Bounds::Raise),
    }
);

/// Zeros with the shape and type of `like`, with 1 at some positions along each line of an axis.
pub(crate) fn marks(like: &Tensor, axis: usize, positions: &Tensor, bounds: Bounds) -> Result<Tensor> {
    let mut marks = like.full_like(0_i64)?;
    marks.put_along(axis, positions, &Tensor::full(like.dtype(), &[], 1_i64)?, bounds, Combine::Replace)?;
    Ok(marks)
}

/// Turns each index into a vector that marks that position. An index out of range marks none.
#[derive(Attrs)]
#[op("one_hot", alias = "_npx_one_hot", inputs(indices), output_types = [Fixed(self.dtype)])]
struct OneHot {
    /// The length of each vector.
    depth: usize,
    /// The value at the marked position.
    #[attr(default = 1.0)]
    on_value: f64,
    /// The value elsewhere.
    #[attr(default = 0.0)]
    off_value: f64,
    /// The type of the result.
    #[attr(default = DType::F32)]
    dtype: DType,
}

/// Takes the values for off and on, and vectors that start as zeros.
fn mark<T: Element>(indices: &[i64], values: &[T], vectors: &mut [T]) {
    if values[0].cast::<f64>().to_bits() != 0 {
        vectors.fill(values[0]);
    }
    for (vector, &index) in vectors.chunks_exact_mut(vectors.len() / indices.len()).zip(indices) {
        if let Some(element) = usize::try_from(index).ok().and_then(|index| vector.get_mut(index)) {
            *element = values[1];
        }
    }
}

impl Operator for OneHot {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let indices = args[0].detach().cast(DType::I64)?.expand_dims(args[0].rank())?;
        if self.depth > 0 && indices.size() > 0 && trace::is_for_cpu() {
            // The CPU fills an array, and then changes a few elements, faster than it compares each with an index.
            let values = Tensor::vector(&[self.off_value, self.on_value])?.cast(self.dtype)?;
            let shape = [args[0].shape(), &[self.depth]].concat();
            return Tensor::host(
                "one_hot",
                (),
                &[&indices, &values],
                &[(self.dtype, &shape)],
                |(), inputs, outputs| {
                    with_element!(inputs[1].dtype, T => mark::<T>(inputs[0].values(), inputs[1].values(), outputs[0].values()));
                    Ok(())
                },
            );
        }
        let marks = map_to(DType::Bool, [&indices, &Tensor::iota(self.depth)?], |[index, at]| index.eq(at))?;
        Ok(map_to(self.dtype, [&marks], |[mark]| mark.select(self.on_value, self.off_value))?.into())
    }
}

/// Looks up a row of `weight` for each index. An index out of range moves to the nearest end.
#[derive(Attrs)]
#[op("Embedding", alias = "_npx_embedding", inputs(data, weight))]
pub(crate) struct Embedding {
    /// The number of rows.
    pub input_dim: usize,
    /// The length of each.
    pub output_dim: usize,
    /// The type of the weight, where nothing else settles it.
    #[attr(default = DType::F32)]
    pub dtype: DType,
    /// Make the gradient of the weight row-sparse. An index out of range is then an error.
    #[attr(default = false)]
    pub sparse_grad: bool,
    /// The gradient is always summed in one order.
    _deterministic: Hint,
}

impl Operator for Embedding {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let indices = &args[0];
        let weight = &args[1];
        if !self.sparse_grad {
            return Ok(weight.take(0, indices, Bounds::Clip)?.into());
        }
        // A negative index would count from the end, so it is moved out of range.
        let indices =
            map_to(DType::I64, [&indices.detach()], |[index]| index.lt(0.0).select(self.input_dim as i64, index))?;
        let rows = weight.detach().take(0, &indices, Bounds::Raise)?;
        let gradient = move |call: &Backward| Ok(grads![Tensor::sum_of_rows(call.shape(0), &indices, &call.grad(0)?)?]);
        Ok(rows.with_gradient(&[weight], Keep::Nothing, gradient).into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let data = facts.input(0);
        facts.require(1, [self.input_dim, self.output_dim])?;
        facts.produce(
            0,
            data.rank().map_or(Partial::UNKNOWN, |rank| data.splice(rank as isize, 0, &[Some(self.output_dim)])),
        )
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        inputs[1] = inputs[1].or(outputs[0]).or(Some(self.dtype));
        outputs[0] = inputs[1];
        true
    }

    fn has_row_sparse_gradient(&self, input: usize, _: &[Storage]) -> bool {
        self.sparse_grad && input == 1
    }

    fn is_opaque(&self) -> bool {
        self.sparse_grad
    }
}

member!(
    /// `Embedding` with `sparse_grad=True`, for a weight that may be row-sparse.
    _contrib_SparseEmbedding (data, weight) Embedding => |layer| Embedding { sparse_grad: true, ..layer }
);

/// Keeps the slices along an axis for which `index` is not zero.
#[derive(Attrs)]
#[op("_contrib_boolean_mask", inputs(data, index(dtype = Any)))]
struct BooleanMask {
    /// The axis.
    #[attr(default = 0)]
    axis: isize,
}

impl Operator for BooleanMask {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].take(args[0].axis(self.axis)?, &args[1].nonzero()?, Bounds::Raise)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, [facts.input(0).dim(self.axis)])?;
        facts.produce(0, facts.input(0).with(self.axis, None))
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
