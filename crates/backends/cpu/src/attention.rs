//! Attention that never stores its scores.
//!
//! A tile is a band of queries against all the keys of one head. It goes through both GEMMs, the two programs and the
//! softmax while it is in the cache, with the kernels that the separate nodes would use. So memory grows with the
//! length of a sequence and not with its square, and the results are those of the decomposition. The backward pass
//! computes each tile again, with the same dropout.

use remx_ir::composite::Attention;
use remx_ir::{DType, Element, Layout, Node, Program, Result};
use remx_kernels::gemm::thin::{self, Strided};
use remx_kernels::gemm::{self, Epilogue, Matrix, Packed, Rhs};
use remx_kernels::pool::Disjoint;
use remx_kernels::simd::Real;
use remx_kernels::{softmax, vectorized};
use remx_runtime::{Buffer, Operand, Output};
use smallvec::{SmallVec, smallvec};

use crate::gemm::{Batch, for_each_in_batch};
use crate::{map, random};

/// A tile has about this many scores, which fit the second-level cache.
const TILE_ELEMENTS: usize = 1 << 16;
/// Fewer queries than this would not pay for streaming the keys and the values past them.
const MIN_TILE_ROWS: usize = 96;

/// The gradients are computed in the type of the queries.
pub fn supports_gradient(node: &Node) -> bool {
    node.outputs.iter().all(|output| output.dtype.is_float() && output.dtype.real() == node.inputs[0].dtype.real())
}

/// `factors` are the queries, the transposed keys and the values. `operands` are those of the programs.
pub fn forward<T: Real + Element>(
    attention: &Attention,
    factors: &[Operand],
    operands: &[Operand],
    out: &mut Output,
) -> Result {
    let heads = Heads::<T>::new(attention, factors, operands);
    let Sizes { m, n, d, e } = heads.sizes;
    let out = Disjoint::new(out.values::<T>());
    // A few queries, as when decoding with a cache, make one tile of thin products.
    let [query_axes, key_axes, value_axes] = [QUERIES, KEYS, VALUES].map(|factor| heads.factors[factor].1.axes);
    let choose = |lhs, rhs| if heads.tile_rows == m { thin::Kernel::choose(lhs, rhs) } else { None };
    let for_scores = choose(query_axes, key_axes);
    let for_values = choose([(m, n as isize), (n, 1)], value_axes);
    // Those wait on memory, and take as long as several queries would.
    for_each_in_batch(heads.count(), m.max(8) * n * (d + e), |head| {
        let keys = heads.right(heads.matrix(KEYS, head))?;
        let values = heads.right(heads.matrix(VALUES, head))?;
        let mut scores = heads.scratch()?;
        let mut weights = heads.scratch()?;
        for tile in heads.tiles(head) {
            let tile = tile?;
            match for_scores {
                Some(kernel) => {
                    kernel.matmul(heads.strided(QUERIES, head), heads.strided(KEYS, head), tile.of_mut(&mut scores))?
                }
                None => multiply(&tile.rows_of(QUERIES), &keys, tile.of_mut(&mut scores))?,
            }
            tile.apply_in_place(&heads.scores, &mut scores)?;
            softmax::rows(tile.of(&scores), n, false, tile.of_mut(&mut weights));
            tile.apply_in_place(&heads.weights, &mut weights)?;
            // SAFETY: each head has its own rows of the output.
            let out = unsafe { out.slice((head * m + tile.first) * e, tile.rows * e) };
            match for_values {
                Some(kernel) => {
                    kernel.matmul(Strided::row_major(tile.of(&weights), m, n), heads.strided(VALUES, head), out)?
                }
                None => multiply(&tile.matrix(&weights), &values, out)?,
            }
        }
        Ok(())
    })
}

/// `factors` are those of [`forward`], and then the gradient of its output. `wanted` says which input each of the
/// outputs is the gradient of.
pub fn backward<T: Real + Element>(
    attention: &Attention,
    factors: &[Operand],
    operands: &[Operand],
    wanted: &[usize],
    outputs: &mut [Output],
) -> Result {
    let heads = Heads::<T>::new(attention, factors, operands);
    let Sizes { m, n, d, e } = heads.sizes;
    let outputs: SmallVec<[_; 4]> = outputs.iter_mut().map(|output| Disjoint::new(output.values::<T>())).collect();
    let scores_gradient = Derivative::of(&attention.scores, operands.len(), wanted);
    let weights_gradient = Derivative::of(&attention.weights, operands.len(), wanted);
    for_each_in_batch(heads.count(), 3 * m * n * (d + e), |head| {
        let gradient_of = |input: usize, len: usize| {
            let output = &outputs[wanted.iter().position(|&other| other == input)?];
            // SAFETY: each head has its own part of each output, and asks for it once.
            Some(unsafe { output.slice(head * len, len) })
        };
        let mut gradients = Gradients {
            queries: gradient_of(QUERIES, m * d),
            keys: gradient_of(KEYS, n * d),
            values: gradient_of(VALUES, n * e),
            operands: (0..operands.len()).map(|operand| gradient_of(3 + operand, m * n)).collect(),
        };
        gradients.compute(&heads, head, &scores_gradient, &weights_gradient)
    })
}

const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const OUTPUT_GRADIENT: usize = 3;

/// `m` queries and `n` keys of `d` features, and values of `e`.
#[derive(Clone, Copy)]
struct Sizes {
    m: usize,
    n: usize,
    d: usize,
    e: usize,
}

/// What all the heads share.
struct Heads<'a, T> {
    sizes: Sizes,
    tile_rows: usize,
    factors: Vec<(&'a [T], Batch)>,
    /// The random key, if the programs' input 1 is the samples of dropout.
    key: Option<&'a [u64]>,
    /// The programs' other inputs from there on.
    operands: Vec<(Operand<'a>, Batch)>,
    scores: TileProgram,
    weights: TileProgram,
    compute_type: DType,
}

impl<'a, T: Real + Element> Heads<'a, T> {
    fn new(attention: &Attention, factors: &[Operand<'a>], operands: &[Operand<'a>]) -> Self {
        let factors: Vec<_> = factors.iter().map(|factor| (factor.buffer.as_slice(), Batch::of(factor))).collect();
        let [m, d] = factors[QUERIES].1.size();
        let [n, e] = factors[VALUES].1.size();
        let most_rows = (TILE_ELEMENTS / n).max(MIN_TILE_ROWS);
        let (key, operands) = operands.split_at(usize::from(attention.dropout));
        Self {
            sizes: Sizes { m, n, d, e },
            tile_rows: m.div_ceil(m.div_ceil(most_rows)),
            factors,
            key: key.first().map(Operand::values),
            operands: operands.iter().map(|operand| (*operand, Batch::of(operand))).collect(),
            scores: TileProgram::of(&attention.scores),
            weights: TileProgram::of(&attention.weights),
            compute_type: Program::compute_type(operands.iter().map(|operand| operand.dtype), &[T::DTYPE]),
        }
    }

    fn count(&self) -> usize {
        self.factors[QUERIES].1.count()
    }

    fn matrix(&self, factor: usize, head: usize) -> Matrix<'a, T> {
        let (data, batch) = &self.factors[factor];
        batch.matrix(data, head)
    }

    fn strided(&self, factor: usize, head: usize) -> Strided<'a, T> {
        let (data, batch) = &self.factors[factor];
        batch.strided(data, head)
    }

    /// A matrix that every tile of a head is multiplied by.
    fn right(&self, matrix: Matrix<'a, T>) -> Result<RightFactor<'a, T>> {
        if self.tile_rows == self.sizes.m {
            return Ok(RightFactor::Plain(matrix));
        }
        Ok(RightFactor::Packed(Packed::new(1, |_| matrix.clone())?))
    }

    /// Room for a tile.
    fn scratch(&self) -> Result<Buffer> {
        // SAFETY: a tile is the output of a GEMM, a softmax or a program before anything reads it.
        unsafe { Buffer::uninit(T::DTYPE, self.tile_rows * self.sizes.n) }
    }

    fn tiles(&self, head: usize) -> impl Iterator<Item = Result<Tile<'_, T>>> {
        let Sizes { m, n, .. } = self.sizes;
        (0..m).step_by(self.tile_rows).map(move |first| {
            let rows = self.tile_rows.min(m - first);
            let samples =
                self.key.map(|key| random::uniform_from(key, (head * m + first) * n, rows * n)).transpose()?;
            Ok(Tile { heads: self, head, first, rows, layout: Layout::row_major(&[rows, n])?, samples })
        })
    }
}

enum RightFactor<'a, T: Real> {
    Plain(Matrix<'a, T>),
    Packed(Packed<T>),
}

/// Writes `left · right` to rows that follow each other.
fn multiply<T: Real>(left: &Matrix<T>, right: &RightFactor<T>, out: &mut [T]) -> Result {
    let right = match right {
        RightFactor::Plain(matrix) => Rhs::Plain(matrix),
        RightFactor::Packed(packed) => Rhs::Packed(packed, 0),
    };
    let columns = out.len() / left.rows();
    Ok(gemm::matmul(left, right, Epilogue::default(), gemm::Output::row_major(out, left.rows(), columns))?)
}

/// A program without the inputs that it does not read.
struct TileProgram {
    program: Program,
    /// The number that each of its inputs had.
    inputs: SmallVec<[usize; 4]>,
    is_identity: bool,
}

impl TileProgram {
    fn of(whole: &Program) -> Self {
        let (program, inputs) = whole.pruned();
        Self { program, inputs, is_identity: whole.is_identity() }
    }
}

/// Some queries of one head, against all its keys.
struct Tile<'a, T> {
    heads: &'a Heads<'a, T>,
    head: usize,
    /// The first query.
    first: usize,
    rows: usize,
    layout: Layout,
    /// The samples of dropout, and where the first of them lies.
    samples: Option<(Buffer, usize)>,
}

impl<'a, T: Real + Element> Tile<'a, T> {
    fn of<'b>(&self, scratch: &'b Buffer) -> &'b [T] {
        &scratch.as_slice()[..self.layout.size()]
    }

    fn of_mut<'b>(&self, scratch: &'b mut Buffer) -> &'b mut [T] {
        &mut scratch.as_mut_slice()[..self.layout.size()]
    }

    fn matrix<'b>(&self, scratch: &'b Buffer) -> Matrix<'b, T> {
        Matrix::row_major(self.of(scratch), self.rows, self.heads.sizes.n)
    }

    /// The rows of the queries, or of the output's gradient, that belong to this tile.
    fn rows_of(&self, factor: usize) -> Matrix<'a, T> {
        let (data, batch) = &self.heads.factors[factor];
        batch.rows(data, self.head, self.first, self.rows)
    }

    fn apply_in_place(&self, program: &TileProgram, scratch: &mut Buffer) -> Result {
        if program.is_identity {
            return Ok(());
        }
        if self.heads.compute_type == T::DTYPE {
            let holds = program.inputs.iter().position(|&input| input == 0);
            return self.apply(program, Buffer::empty(), None, std::slice::from_mut(scratch), holds);
        }
        let x = std::mem::replace(scratch, self.heads.scratch()?);
        self.apply(program, &x, None, std::slice::from_mut(scratch), None)
    }

    /// Runs a program whose input 0 is `x`. The inputs past the operands are `grad`.
    fn apply(
        &self,
        program: &TileProgram,
        x: &Buffer,
        grad: Option<&Buffer>,
        outputs: &mut [Buffer],
        holds: Option<usize>,
    ) -> Result {
        let layout = &self.layout;
        let strided = |(_, batch): &(Operand, Batch)| Layout {
            strides: smallvec![batch.axes[0].1, batch.axes[1].1],
            ..layout.clone()
        };
        let layouts: SmallVec<[_; 2]> = self.heads.operands.iter().map(strided).collect();
        let mut all: SmallVec<[Operand; 6]> = smallvec![Operand { dtype: T::DTYPE, layout, buffer: x, start: 0 }];
        if let Some((buffer, start)) = &self.samples {
            all.push(Operand { dtype: DType::F32, layout, buffer, start: *start });
        }
        for ((operand, batch), layout) in self.heads.operands.iter().zip(&layouts) {
            all.push(Operand { layout, start: batch.start_of(self.head, self.first), ..*operand });
        }
        all.extend(grad.map(|buffer| Operand { dtype: T::DTYPE, layout, buffer, start: 0 }));

        let inputs: SmallVec<[_; 6]> = program.inputs.iter().map(|&input| all[input.min(all.len() - 1)]).collect();
        let mut outputs: SmallVec<[_; 2]> =
            outputs.iter_mut().map(|buffer| Output { dtype: T::DTYPE, layout, buffer, holds }).collect();
        map::run(&program.program, self.heads.compute_type, &inputs, &mut outputs)
    }
}

/// The gradient of one of the two programs.
struct Derivative {
    /// There is none if the program is the identity.
    program: Option<TileProgram>,
    /// The input of the forward program that each output is the gradient of.
    reached: SmallVec<[usize; 4]>,
}

impl Derivative {
    fn of(forward: &Program, operands: usize, wanted: &[usize]) -> Self {
        let is_wanted: Vec<_> = (0..=operands).map(|input| input == 0 || wanted.contains(&(2 + input))).collect();
        let (program, reached) = forward.gradient(&is_wanted, |_| false);
        Self { program: (!forward.is_identity()).then(|| TileProgram::of(&program)), reached }
    }
}

/// One head's part of each gradient that is wanted.
struct Gradients<'a, T> {
    queries: Option<&'a mut [T]>,
    keys: Option<&'a mut [T]>,
    values: Option<&'a mut [T]>,
    operands: Vec<Option<&'a mut [T]>>,
}

impl<T: Real + Element> Gradients<'_, T> {
    fn compute(&mut self, heads: &Heads<T>, head: usize, of_scores: &Derivative, of_weights: &Derivative) -> Result {
        let Sizes { n, d, e, .. } = heads.sizes;
        let keys = heads.right(heads.matrix(KEYS, head))?;
        let keys_by_row = heads.right(heads.matrix(KEYS, head).transposed())?;
        let values_by_column = heads.right(heads.matrix(VALUES, head).transposed())?;
        let [mut products, mut probabilities, mut spare, mut grad] =
            [heads.scratch()?, heads.scratch()?, heads.scratch()?, heads.scratch()?];
        let mut terms = vec![T::zero(); if heads.tile_rows < heads.sizes.m { n * d.max(e) } else { 0 }];
        for operand in self.operands.iter_mut().flatten() {
            operand.fill(T::zero());
        }

        for tile in heads.tiles(head) {
            let tile = tile?;
            let forward = |program: &TileProgram, x: &Buffer, spare: &mut Buffer| {
                if program.is_identity {
                    Ok(())
                } else {
                    tile.apply(program, x, None, std::slice::from_mut(spare), None)
                }
            };
            multiply(&tile.rows_of(QUERIES), &keys, tile.of_mut(&mut products))?;
            forward(&heads.scores, &products, &mut spare)?;
            let scores = if heads.scores.is_identity { &products } else { &spare };
            softmax::rows(tile.of(scores), n, false, tile.of_mut(&mut probabilities));

            if let Some(sums) = &mut self.values {
                forward(&heads.weights, &probabilities, &mut spare)?;
                let weights = if heads.weights.is_identity { &probabilities } else { &spare };
                accumulate(&tile, weights, OUTPUT_GRADIENT, sums, &mut terms)?;
            }
            multiply(&tile.rows_of(OUTPUT_GRADIENT), &values_by_column, tile.of_mut(&mut grad))?;
            self.go_back(&tile, of_weights, &probabilities, &mut grad)?;
            softmax::gradient_of_rows(tile.of(&probabilities), n, tile.of_mut(&mut grad));
            self.go_back(&tile, of_scores, &products, &mut grad)?;

            if let Some(queries) = &mut self.queries {
                multiply(&tile.matrix(&grad), &keys_by_row, &mut queries[tile.first * d..][..tile.rows * d])?;
            }
            if let Some(sums) = &mut self.keys {
                accumulate(&tile, &grad, QUERIES, sums, &mut terms)?;
            }
        }
        Ok(())
    }

    /// Takes `grad` back through a program whose input 0 was `x`, and stores the gradients of its operands.
    fn go_back(&mut self, tile: &Tile<T>, derivative: &Derivative, x: &Buffer, grad: &mut Buffer) -> Result {
        let Some(program) = &derivative.program else { return Ok(()) };
        let mut results = derivative.reached.iter().map(|_| tile.heads.scratch()).collect::<Result<Vec<_>>>()?;
        if !results.is_empty() {
            tile.apply(program, x, Some(grad), &mut results, None)?;
        }
        if !derivative.reached.contains(&0) {
            tile.of_mut(grad).fill(T::zero());
        }
        for (&input, result) in derivative.reached.iter().zip(results) {
            if input == 0 {
                *grad = result;
            } else if let Some(operand) = &mut self.operands[input - 1] {
                add(&mut operand[tile.first * tile.heads.sizes.n..], tile.of(&result));
            }
        }
        Ok(())
    }
}

/// Adds a tile's share to a gradient that has a row for each key: the transposed tile times its rows of a factor.
fn accumulate<T: Real + Element>(
    tile: &Tile<T>,
    scratch: &Buffer,
    factor: usize,
    sums: &mut [T],
    terms: &mut [T],
) -> Result {
    let left = tile.matrix(scratch).transposed();
    let right = RightFactor::Plain(tile.rows_of(factor));
    if tile.first == 0 {
        return multiply(&left, &right, sums);
    }
    let terms = &mut terms[..sums.len()];
    multiply(&left, &right, terms)?;
    add(sums, terms);
    Ok(())
}

fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    vectorized!(for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += term;
    });
}
