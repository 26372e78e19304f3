//! Batches of GEMMs, and the epilogues that they and convolutions accept.

use remx_ir::epilogue::Affine;
use remx_ir::{Element, Layout, Node, Primitive, Program, Result, View, invalid};
use remx_kernels::Grid;
use remx_kernels::gemm::thin::{self, Strided};
use remx_kernels::gemm::{self, Epilogue, Matrix, Packed, Rhs};
use remx_kernels::pool::{self, Disjoint, GRAIN};
use remx_kernels::simd::Real;
use remx_runtime::{Operand, Output};

use crate::integer;

/// Whether a primitive has no epilogue, or one of the form that the kernels have built in.
pub fn accepts_epilogue(primitive: &Primitive, node: &Node) -> bool {
    let Some(sums) = primitive.accumulator() else { return true };
    let out = &node.outputs[0];
    if integer::is_byte(node.inputs[0].dtype) {
        return integer::accepts_epilogue(sums, node, primitive.channel_axis(out.shape().len()));
    }
    let is_like_sums = |view: &View| view.dtype.is_float() && view.dtype.real() == sums.dtype;
    let layout_of = |input: usize| &node.inputs[1 + input].layout;
    node.inputs[2..].iter().chain([out]).all(is_like_sums)
        && Affine::of(&sums.epilogue, layout_of, &out.layout, primitive.channel_axis(out.shape().len())).is_some()
}

/// The kernels' form of an epilogue, whose operands follow the LHS and the RHS.
pub fn epilogue<'a, T: Real + Element>(
    program: &Program,
    inputs: &[Operand<'a>],
    out: &Layout,
    channel_axis: usize,
) -> Result<Epilogue<'a, T>> {
    if program.is_identity() {
        return Ok(Epilogue::default());
    }
    let affine = Affine::of(program, |input| inputs[1 + input].layout, out, channel_axis);
    let affine = affine.ok_or_else(|| invalid!("the CPU has no kernel for the epilogue {program}"))?;
    let elements = |input: usize, len: usize| &inputs[1 + input].buffer.as_slice()[inputs[1 + input].start..][..len];
    Ok(Epilogue {
        scale: affine.scale.map(|input| elements(input, out.shape[channel_axis])),
        shift: affine.shift.map(|input| elements(input, out.shape[channel_axis])),
        residual: affine.residual.map(|input| elements(input, out.size())),
        gates: affine.gates,
        clamp: affine.clamp.map(|(low, high)| (T::from_f64(low), T::from_f64(high))),
    })
}

/// Where the matrices in the last two axes of an operand lie.
pub struct Batch {
    start: usize,
    leading: Grid,
    /// The length and the stride of the rows, and of the columns.
    pub axes: [(usize, isize); 2],
}

impl Batch {
    pub fn of(operand: &Operand) -> Self {
        let layout = operand.layout;
        let leading = layout.shape.len() - 2;
        let axes = [leading, leading + 1].map(|axis| (layout.shape[axis], layout.strides[axis]));
        Self { start: operand.start, leading: Grid::new(layout.axes().take(leading)), axes }
    }

    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.leading.count()
    }

    /// The number of rows and of columns.
    pub fn size(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.0)
    }

    /// Where a row of one of the matrices starts.
    pub fn start_of(&self, index: usize, row: usize) -> usize {
        self.start.wrapping_add_signed(self.leading.at(index) + row as isize * self.axes[0].1)
    }

    /// `count` rows of one of the matrices, from `first`.
    pub fn rows<'a, T>(&self, data: &'a [T], index: usize, first: usize, count: usize) -> Matrix<'a, T> {
        let [(_, row_stride), columns] = self.axes;
        Matrix::new(data, self.start_of(index, first), Grid::new([(count, row_stride)]), Grid::new([columns]))
    }

    pub fn strided<'a, T>(&self, data: &'a [T], index: usize) -> Strided<'a, T> {
        Strided { data, start: self.start_of(index, 0), axes: self.axes }
    }

    pub fn matrix<'a, T>(&self, data: &'a [T], index: usize) -> Matrix<'a, T> {
        self.rows(data, index, 0, self.axes[0].0)
    }
}

pub fn run<T: Real + Element>(program: &Program, inputs: &[Operand], out: &mut Output) -> Result {
    let [lhs, rhs] = [0, 1].map(|side| Batch::of(&inputs[side]));
    let [lhs_data, rhs_data] = [0, 1].map(|side| inputs[side].buffer.as_slice::<T>());
    let batch = lhs.count();
    let [m, k] = lhs.size();
    let [_, n] = rhs.size();
    let epilogue = epilogue::<T>(program, inputs, out.layout, out.shape().len() - 1)?;
    let thin = thin::Kernel::choose(lhs.axes, rhs.axes);
    let pack = || Ok(Packed::new(1, |index| rhs.matrix(rhs_data, index))?);
    let packed =
        if batch == 1 && thin.is_none() { inputs[1].buffer.derived((rhs.start, rhs.axes), pack)? } else { None };

    let out = Disjoint::new(out.values::<T>());
    let multiply = |index: usize| {
        // SAFETY: each GEMM runs once, into its own matrix.
        let out = unsafe { out.slice(index * m * n, m * n) };
        let residual = epilogue.residual.map(|all| &all[index * m * n..][..m * n]);
        let epilogue = Epilogue { residual, ..epilogue };
        if let Some(kernel) = thin {
            kernel.matmul(lhs.strided(lhs_data, index), rhs.strided(rhs_data, index), out)?;
            epilogue.apply_to_rows(n, out);
            return Ok(());
        }
        let plain = rhs.matrix(rhs_data, index);
        let rhs = packed.as_deref().map_or(Rhs::Plain(&plain), |packed| Rhs::Packed(packed, 0));
        gemm::matmul(&lhs.matrix(lhs_data, index), rhs, epilogue, gemm::Output::row_major(out, m, n))
    };
    Ok(for_each_in_batch(batch, m * n * k.max(1), multiply)?)
}

/// Runs the members of a batch, each with about `work` multiplications. They are shared out whole, unless there are a
/// few for a few threads. Those run one after another, and the threads share each.
pub fn for_each_in_batch<E: Send>(
    batch: usize,
    work: usize,
    run: impl Fn(usize) -> std::result::Result<(), E> + Sync,
) -> std::result::Result<(), E> {
    if batch == 1 {
        return run(0);
    }
    let threads = pool::available();
    let are_few = threads <= pool::FEW_THREADS && batch < 2 * threads;
    // A thin or tiny product takes longer than its multiplications do.
    let per_task = if are_few { batch.max(1) } else { (8 * GRAIN).div_ceil(work).min(512) };
    pool::try_for_each(batch.div_ceil(per_task), |task| {
        (task * per_task..batch.min((task + 1) * per_task)).try_for_each(&run)
    })
}
