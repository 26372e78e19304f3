//! Factorisations and solvers on batches of matrices, with their gradients. The factorisations compute in `F64`, and
//! all give the type of their input. Each gradient is written with these same functions, so it can be differentiated
//! again.

use std::fmt::Debug;

use remx_factor::{Fault, Matrix};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::triangular::{self, Triangle};

use super::{check_batches, side_of};
use crate::host::LoopBody;
use crate::prelude::*;
use crate::tensor::diagonal::{band, matrix_dims, on_diagonal, triangle};

/// Runs a function on each matrix of a batch. `shapes` are those of its results for one. They are not linked.
fn for_each_matrix<A: Debug + Send + Sync + 'static, const N: usize, const M: usize>(
    name: &'static str,
    attrs: A,
    inputs: [&Tensor; N],
    shapes: [&[usize]; M],
    run: fn(&A, [Matrix; N], [&mut [f64]; M]) -> remx_factor::Result,
) -> Result<[Tensor; M]> {
    let first = inputs[0];
    let dtype = first.dtype();
    ensure!(dtype.is_float(), "the matrices are {dtype}, but need a floating-point dtype");
    let batch = &first.shape()[..first.axis(-2)?];
    let shapes = shapes.map(|shape| [batch, shape].concat());
    let wide = inputs.iter().map(|input| input.detach().cast(DType::F64)).collect::<Result<Tensors>>()?;
    let outputs = shapes.each_ref().map(|shape| (DType::F64, &shape[..]));
    let wide: Vec<_> = wide.iter().collect();
    let results = Tensor::host(name, LoopBody { attrs, run }, &wide, &outputs, |body, inputs, outputs| {
        if inputs[0].layout.size() == 0 {
            return Ok(());
        }
        let count: usize = inputs[0].shape().iter().rev().skip(2).product();
        let sizes: [usize; M] = std::array::from_fn(|output| outputs[output].layout.size() / count);
        let given: usize = inputs.iter().map(|input| input.layout.size() / count).sum();
        let outputs: Vec<_> = outputs.iter_mut().map(|output| Disjoint::new(output.values::<f64>())).collect();
        let batches: [_; N] = std::array::from_fn(|input| {
            let shape = inputs[input].shape();
            (inputs[input].values(), inputs[input].layout.size() / count, shape[shape.len() - 2])
        });
        for_each_in_batch(count, given, |at| {
            let matrices = batches.map(|(all, len, rows)| Matrix::new(&all[at * len..][..len], rows));
            // SAFETY: the results for each matrix belong to one task.
            let results =
                std::array::from_fn(|output| unsafe { outputs[output].slice(at * sizes[output], sizes[output]) });
            (body.run)(&body.attrs, matrices, results).map_err(|fault| match fault {
                Fault::Memory(cause) => cause.into(),
                _ if count == 1 => invalid!("the matrix {fault}"),
                _ => invalid!("matrix {at} of the batch {fault}"),
            })
        })
    })?;
    let results = results.iter().map(|result| result.cast(dtype)).collect::<Result<Tensors>>()?;
    Ok(std::array::from_fn(|output| results[output].clone()))
}

/// Runs a function for each of `count` matrices, with about `len` elements each. Small ones share a task.
fn for_each_in_batch(count: usize, len: usize, run: impl Fn(usize) -> Result + Sync) -> Result {
    let per_task = (GRAIN / 16).div_ceil(len);
    pool::try_for_each(count.div_ceil(per_task), |task| {
        (task * per_task..count.min((task + 1) * per_task)).try_for_each(&run)
    })
}

/// Identity matrices with the shape and type of some square ones.
pub(crate) fn identity_like(a: &Tensor) -> Result<Tensor> {
    band(a.dtype(), [side_of(a)?; 2], |offset| offset.eq(0_i64))?.broadcast_to(a.shape())
}

/// The mean of each matrix and its transpose.
fn symmetric(a: &Tensor) -> Result<Tensor> {
    a.zip(&a.t()?, |a, b| (a + b) * 0.5)
}

/// The symmetric matrices that share their lower triangles with these.
fn mirrored(a: &Tensor) -> Result<Tensor> {
    let lower = band(DType::Bool, matrix_dims(a)?, |offset| offset.le(0_i64))?;
    map([a, &a.t()?, &lower], |[own, mirror, lower]| lower.select(own, mirror))
}

/// The shape of the solutions of `A · X = B`.
fn solution_dims(a: &Tensor, b: &Tensor) -> Result<[usize; 2]> {
    check_batches(a, b)?;
    let dims = matrix_dims(b)?;
    ensure!(side_of(a)? == dims[0], "shapes {} and {} differ in their rows", Tuple(a.shape()), Tuple(b.shape()));
    Ok(dims)
}

/// The `X` with `A · X = B`, from one triangle of `A`.
pub(crate) fn solve_triangular(a: &Tensor, b: &Tensor, lower: bool) -> Result<Tensor> {
    solution_dims(a, b)?;
    let dtype = a.dtype();
    ensure!(dtype.is_float(), "the matrices are {dtype}, but need a floating-point dtype");
    let triangle_read = if lower { Triangle::Lower } else { Triangle::Upper };
    let inputs = [&a.detach().to_real()?, &b.detach().to_real()?];
    let outputs = [(dtype.real(), b.shape())];
    let x = Tensor::host(
        "solve_triangular",
        triangle_read,
        &inputs,
        &outputs,
        |&triangle, inputs, outputs| match inputs[0].dtype {
            DType::F64 => substitute(triangular::solve_f64, triangle, inputs, &mut outputs[0]),
            _ => substitute(triangular::solve_f32, triangle, inputs, &mut outputs[0]),
        },
    )?;
    let x = x[0].cast(dtype)?;
    Ok(x.with_gradient(&[a, b], Keep::Only(&[0, 2]), move |call| {
        let of_b = solve_triangular(&call.input(0).t()?, &call.grad(0)?, !lower)?;
        Ok(grads![call.if_needed(0, || triangle(&of_b.matmul(&call.output(0).t()?)?, lower)?.scale(-1.0))?, of_b])
    }))
}

fn substitute<T: Element>(
    kernel: fn(&[T], usize, Triangle, &mut [T]) -> remx_kernels::Result,
    triangle: Triangle,
    inputs: &[Operand],
    out: &mut Output,
) -> Result {
    let [a, b] = [0, 1].map(|input| inputs[input].values::<T>());
    let side = inputs[0].row_len();
    let len = side * inputs[1].row_len();
    let out = Disjoint::new(out.values::<T>());
    for_each_in_batch(b.len() / len, side * side + len, |at| {
        // SAFETY: each solution belongs to one task.
        let x = unsafe { out.slice(at * len, len) };
        x.copy_from_slice(&b[at * len..][..len]);
        Ok(kernel(&a[at * side * side..][..side * side], side, triangle, x)?)
    })
}

/// The `X` with `A · X = B`.
pub(crate) fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    solve_or(a, b, Singular::Raise)
}

/// What a singular matrix gives.
#[derive(Clone, Copy, Debug)]
enum Singular {
    Raise,
    Zeros,
}

fn solve_or(a: &Tensor, b: &Tensor, singular: Singular) -> Result<Tensor> {
    let dims = solution_dims(a, b)?;
    let [x] = for_each_matrix("solve", singular, [a, b], [&dims], |singular, [a, b], [x]| {
        match (remx_factor::solve(a, b, x), singular) {
            (Err(Fault::Singular), Singular::Zeros) => Ok(()),
            (outcome, _) => outcome,
        }
    })?;
    Ok(x.with_gradient(&[a, b], Keep::Only(&[0, 2]), move |call| {
        let of_b = solve_or(&call.input(0).t()?, &call.grad(0)?, singular)?;
        Ok(grads![call.if_needed(0, || of_b.matmul(&call.output(0).t()?)?.scale(-1.0))?, of_b])
    }))
}

/// The inverse of each matrix.
pub(crate) fn inverse(a: &Tensor) -> Result<Tensor> {
    let [x] = for_each_matrix("inverse", (), [a], [&[side_of(a)?; 2]], |(), [a], [x]| remx_factor::inverse(a, x))?;
    Ok(x.with_gradient(&[a], Keep::Outputs, |call| {
        let transposed = call.output(0).t()?;
        Ok(grads![transposed.matmul(&call.grad(0)?)?.matmul(&transposed)?.scale(-1.0)?])
    }))
}

/// The determinant of each matrix, its sign, and the logarithm of its size. As in MXNet, a singular matrix gets a
/// gradient of zero.
pub(crate) fn determinant(a: &Tensor) -> Result<[Tensor; 3]> {
    if side_of(a)? == 0 {
        let constant = |value: f64| Tensor::full(a.dtype(), &a.shape()[..a.rank() - 2], value);
        return Ok([constant(1.0)?, constant(1.0)?, constant(0.0)?]);
    }
    let mut results = for_each_matrix("determinant", (), [a], [&[]; 3], |(), [a], results| {
        results.into_iter().zip(remx_factor::determinant(a)?).for_each(|(result, value)| result[0] = value);
        Ok(())
    })?;
    tape::record(&mut results, &[a], Keep::All, |call| {
        // The determinant may have overflowed where its logarithm, alone in use, has not.
        let through_value = call.grad_if_any(0).map(|grad| grad.mul(&call.output(0))).transpose()?;
        let of_log = through_value.map_or_else(|| call.grad(2), |grad| grad.add(&call.grad(2)?))?;
        let a = call.input(0);
        let rank = of_log.rank();
        let inverse = solve_or(&a.t()?, &identity_like(&a)?, Singular::Zeros)?;
        Ok(grads![inverse.mul(&of_log.replace_axes(rank..rank, &[1, 1])?)?])
    });
    Ok(results)
}

/// The lower triangular `L` with `A = L · Lᵀ`. It reads the lower triangle of `A`, whose gradient is symmetric.
pub(crate) fn cholesky(a: &Tensor) -> Result<Tensor> {
    let [l] = for_each_matrix("cholesky", (), [a], [&[side_of(a)?; 2]], |(), [a], [l]| remx_factor::cholesky(a, l))?;
    Ok(l.with_gradient(&[a], Keep::Outputs, |call| {
        let upper = call.output(0).t()?;
        let middle = mirrored(&upper.matmul(&call.grad(0)?)?)?.scale(0.5)?;
        Ok(grads![solve_triangular(&upper, &solve_triangular(&upper, &middle, false)?.t()?, false)?])
    }))
}

/// `Q` with orthonormal columns, and the upper triangular `R` with `A = Q · R`. `A` is not wider than it is tall.
pub(crate) fn qr(a: &Tensor) -> Result<[Tensor; 2]> {
    let [rows, columns] = matrix_dims(a)?;
    ensure!(rows >= columns, "matrices of shape {} are too wide for a QR factorisation", Tuple(a.shape()));
    let mut factors =
        for_each_matrix("qr", (), [a], [&[rows, columns], &[columns; 2]], |(), [a], [q, r]| remx_factor::qr(a, q, r))?;
    tape::record(&mut factors, &[a], Keep::Outputs, |call| {
        let q = call.output(0);
        let r = call.output(1);
        let of_q = call.grad(0)?;
        let middle = r.matmul(&call.grad(1)?.t()?)?.sub(&of_q.t()?.matmul(&q)?)?;
        Ok(grads![solve_triangular(&r, &of_q.add(&q.matmul(&mirrored(&middle)?)?)?.t()?, false)?.t()?])
    });
    Ok(factors)
}

/// Divides element `(i, j)` of each matrix by `values[j] - values[i]`, or gives zero where those are equal.
fn over_gaps(matrices: &Tensor, values: &Tensor) -> Result<Tensor> {
    let across = values.expand_dims(values.rank() - 1)?;
    let down = values.expand_dims(values.rank())?;
    map([matrices, &across, &down], |[x, j, i]| j.eq(i).select(0.0, x / j.eq(i).select(1.0, j - i)))
}

/// The rising eigenvalues of symmetric matrices, and their eigenvectors as columns, whose largest elements are positive.
/// It reads the lower triangle of `A`, whose gradient is symmetric.
pub(crate) fn eigh(a: &Tensor) -> Result<[Tensor; 2]> {
    let side = side_of(a)?;
    let mut factors = for_each_matrix("eigh", (), [a], [&[side], &[side; 2]], |(), [a], [w, v]| {
        remx_factor::symmetric_eigen(a, w, v)
    })?;
    tape::record(&mut factors, &[a], Keep::Outputs, |call| {
        let vectors = call.output(1);
        let turning = over_gaps(&vectors.t()?.matmul(&call.grad(1)?)?, &call.output(0))?;
        let middle = symmetric(&turning)?.add(&on_diagonal(&call.grad(0)?, 0)?)?;
        Ok(grads![vectors.matmul(&middle)?.matmul(&vectors.t()?)?])
    });
    Ok(factors)
}

/// The eigenvalues of square matrices, which have to be real, and their eigenvectors as columns. It has no gradient.
pub(crate) fn eig(a: &Tensor) -> Result<[Tensor; 2]> {
    let side = side_of(a)?;
    let factors =
        for_each_matrix("eig", (), [a], [&[side], &[side; 2]], |(), [a], [w, v]| remx_factor::eigen(a, w, v))?;
    Ok(factors.map(|factor| factor.without_gradient(&[a], "the eigenvalues of a general matrix")))
}

/// `U`, `S` and `Vᵀ` with `A = U · diag(S) · Vᵀ`, with as many falling singular values as the shorter side of `A` is
/// long. The largest element of each row of `Vᵀ` is positive.
pub(crate) fn svd(a: &Tensor) -> Result<[Tensor; 3]> {
    let [rows, columns] = matrix_dims(a)?;
    let rank = rows.min(columns);
    let shapes = [&[rows, rank][..], &[rank], &[rank, columns]];
    let mut factors = for_each_matrix("svd", (), [a], shapes, |(), [a], [u, s, vt]| remx_factor::svd(a, u, s, vt))?;
    tape::record(&mut factors, &[a], Keep::Outputs, move |call| {
        let u = call.output(0);
        let s = call.output(1);
        let v = call.output(2).t()?;
        let across = s.expand_dims(s.rank() - 1)?;
        let squares = s.map(|s| s.square())?;
        // What the gradient of one basis adds to that of `A`, less the other basis.
        let part = |basis: &Tensor, grad: Tensor| {
            let inside = basis.t()?.matmul(&grad)?;
            let turning = basis.matmul(&over_gaps(&inside.sub(&inside.t()?)?, &squares)?.mul(&across)?)?;
            if matrix_dims(basis)?[0] == rank {
                return Ok(turning);
            }
            let outside = grad.sub(&basis.matmul(&inside)?)?;
            map([&turning, &outside, &across], |[turning, outside, s]| turning + s.eq(0.0).select(0.0, outside / s))
        };
        let left = part(&u, call.grad(0)?)?.add(&u.mul(&call.grad(1)?.reshape(across.shape())?)?)?;
        Ok(grads![left.matmul(&v.t()?)?.add(&u.matmul(&part(&v, call.grad(2)?.t()?)?.t()?)?)?])
    });
    Ok(factors)
}
