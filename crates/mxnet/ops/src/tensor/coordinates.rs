//! Operators on positions that are given by their coordinates, which lie along the first axis of an array.

use remx_kernels::vectorized;

use super::reshape::at_least_vector;
use crate::prelude::*;

/// The subscript that picks the elements at some coordinates.
fn subscript(indices: &Tensor) -> Result<Vec<Index>> {
    let indices = indices.detach().cast(DType::I64)?;
    (0..indices.shape()[indices.axis(0)?])
        .map(|axis| indices.index(&[Index::At(axis as i64)]).map(Index::Tensor))
        .collect()
}

/// Takes elements by their coordinates. `indices[i]` holds the positions along axis `i` of the data.
#[derive(Attrs)]
#[op("gather_nd", alias = "_npx_gather_nd", inputs(data, indices(dtype = Any)))]
struct GatherNd {}

impl Operator for GatherNd {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let count = args[1].shape()[args[1].axis(0)?];
        if count > args[0].rank() {
            let message = format_args!("too many indices: {count} coordinates for shape {}", Tuple(args[0].shape()));
            return Err(Error::new(ErrorKind::Index, message));
        }
        Ok(at_least_vector(args[0].index(&subscript(&args[1])?)?)?.into())
    }
}

#[derive(Attrs)]
struct Whole {
    /// The shape of the result.
    shape: Dims,
}

/// Writes its last input but one at the coordinates in its last, over the input before those or over zeros.
struct Scatter(Dims);

impl Signature for Scatter {}

impl Operator for Scatter {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [before @ .., values, indices] = &args[..] else { bail!("it needs values and indices") };
        let key = subscript(indices)?;
        let shapes = [values.shape(), indices.shape(), &self.0].map(Tuple);
        let needed = self.0.get(key.len()..).map(|rest| [&indices.shape()[1..], rest].concat());
        ensure!(
            needed.is_some_and(|needed| needed == values.shape() || needed.is_empty() && values.size() == 1),
            "values of shape {} and indices of shape {} do not fit shape {}",
            shapes[0],
            shapes[1],
            shapes[2]
        );
        let mut whole = before.first().map_or_else(|| Tensor::zeros(values.dtype(), &self.0), |x| Ok(x.clone()))?;
        whole.set_index(&key, values)?;
        Ok(whole.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        if facts.inputs() == 3 {
            facts.require(0, &self.0[..])?;
        }
        facts.produce(0, &self.0[..])
    }
}

member!(
    /// Zeros, with `data` at the coordinates that `gather_nd` would read. Where those repeat, the last value stays.
    scatter_nd (data, indices: Any) Whole => |whole| Scatter(whole.shape)
);
member!(
    /// `lhs`, with `rhs` at the coordinates that `gather_nd` would read.
    _scatter_set_nd (lhs, rhs: Any, indices: Any) Whole => |whole| Scatter(whole.shape)
);

#[derive(Attrs)]
struct Indexed {
    /// The shape of the indexed array. Its first length may be -1, for any.
    shape: List<i64>,
}

/// Converts between coordinates and positions in row-major order.
struct Ravel {
    lens: List<i64>,
    undo: bool,
}

impl Signature for Ravel {}

fn out_of_range(index: i64, lens: &[i64]) -> Error {
    Error::new(ErrorKind::Index, format_args!("index {index} is out of bounds for shape {}", Tuple(lens)))
}

fn ravel(lens: &[i64], coordinates: &[i64], positions: &mut [i64]) -> Result {
    for (&len, coordinates) in lens.iter().zip(coordinates.chunks(positions.len())) {
        for (position, &at) in positions.iter_mut().zip(coordinates) {
            let moved = position.checked_mul(len).and_then(|start| start.checked_add(at));
            *position = match moved {
                Some(moved) if at >= 0 && (at < len || len < 0) => moved,
                _ => return Err(out_of_range(at, lens)),
            };
        }
    }
    Ok(())
}

fn unravel(lens: &[i64], positions: &[i64], coordinates: &mut [i64]) -> Result {
    let (rests, others) = coordinates.split_at_mut(positions.len());
    rests.copy_from_slice(positions);
    let are_small = positions.iter().chain(&lens[1..]).fold(0, |bits, value| bits | value) >> 31 == 0;
    for (&len, coordinates) in lens[1..].iter().zip(others.chunks_mut(positions.len())).rev() {
        let pairs = coordinates.iter_mut().zip(&mut *rests);
        if are_small {
            // No instruction divides vectors of integers, but `f64` is exact for these.
            vectorized!(for (coordinate, rest) in pairs {
                // SAFETY: the quotient lies between zero and the dividend.
                let quotient: i32 = unsafe { (f64::from(*rest as i32) / len as f64).to_int_unchecked() };
                (*coordinate, *rest) = ((*rest as i32 - quotient * len as i32).into(), quotient.into());
            });
        } else {
            pairs.for_each(|(coordinate, rest)| (*coordinate, *rest) = (*rest % len, *rest / len));
        }
    }
    let is_outside = |&(&position, &first): &(&i64, &i64)| position < 0 || (lens[0] > 0 && first >= lens[0]);
    positions.iter().zip(&*rests).find(is_outside).map_or(Ok(()), |(&position, _)| Err(out_of_range(position, lens)))
}

impl Operator for Ravel {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let mut lens = self.lens.clone();
        // Both of MXNet's marks for an unknown length leave the first axis unbounded.
        if let Some(first @ 0) = lens.first_mut() {
            *first = -1;
        }
        let valid = matches!(&lens[..], [-1 | 1.., rest @ ..] if rest.iter().all(|&len| len > 0));
        ensure!(valid, "shape is {}, but needs positive lengths", Tuple(&lens));
        let wide = x.detach().cast(DType::I64)?;
        let converted = match x.shape() {
            all if self.undo => {
                let shape = [&[lens.len()], all].concat();
                Tensor::host("unravel_index", lens, &[&wide], &[(DType::I64, &shape)], |lens, inputs, outputs| {
                    unravel(lens, inputs[0].values(), outputs[0].values())
                })?
            }
            [count, rest @ ..] if *count == lens.len() => {
                Tensor::host("ravel_index", lens, &[&wide], &[(DType::I64, rest)], |lens, inputs, outputs| {
                    ravel(lens, inputs[0].values(), outputs[0].values())
                })?
            }
            all => bail!("data has shape {}, but needs a row for each axis of {}", Tuple(all), Tuple(&lens)),
        };
        Ok(at_least_vector(converted[0].cast(x.dtype())?)?.into())
    }
}

member!(
    /// The row-major position of each column of coordinates.
    _ravel_multi_index | ravel_multi_index (data) Indexed => |of| Ravel { lens: of.shape, undo: false }
);
member!(
    /// The coordinates of each row-major position, along a new first axis.
    _unravel_index | unravel_index (data) Indexed => |of| Ravel { lens: of.shape, undo: true }
);
