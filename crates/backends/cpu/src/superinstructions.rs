//! Finds the instructions of a program in `f32` that can share one pass over a block. They do the same arithmetic in the
//! same order, and so give the same bits.

use remx_ir::Program;
use remx_ir::program::{Binary, Instruction, Register};
use remx_kernels::simd::MAX_LANES;

use crate::rectifier::Rectifier;

/// What an interpreter does at an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Computes it.
    Plain,
    /// Nothing, since only superinstructions read it.
    Absorbed,
    /// Computes it from one value, which is among its operands.
    Rectify(Rectifier, Register),
    /// Computes it from the factors of its two operands.
    Blend(Blend),
}

/// `a · b ± c · d`, as in the moving averages and the weight decay of optimizers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blend {
    pub factors: [Register; 4],
    subtracts: bool,
}

/// The step for each instruction, or no steps if all are plain.
pub fn fuse(program: &Program) -> Vec<Step> {
    let instructions = &program.instructions;
    let fused = |at: usize| match Rectifier::ending_in(&instructions[at], instructions) {
        Some((rectifier, x)) => Some(Step::Rectify(rectifier, x)),
        None => Blend::ending_at(at, program).map(Step::Blend),
    };
    if (0..instructions.len()).all(|at| fused(at).is_none()) {
        return Vec::new();
    }
    let mut steps = vec![Step::Absorbed; instructions.len()];
    program.outputs.iter().for_each(|&output| steps[usize::from(output)] = Step::Plain);
    for (at, instruction) in instructions.iter().enumerate().rev() {
        if steps[at] == Step::Absorbed {
            continue;
        }
        let step = fused(at).unwrap_or(Step::Plain);
        let reads = match &step {
            Step::Rectify(_, x) => std::slice::from_ref(x),
            Step::Blend(blend) => &blend.factors,
            _ => instruction.operands(),
        };
        reads.iter().for_each(|&operand| steps[usize::from(operand)] = Step::Plain);
        steps[at] = step;
    }
    steps
}

impl Blend {
    /// The products must be the last two values computed, and have no other use. Then nothing is written between them and
    /// their sum, so their factors are still in place.
    fn ending_at(at: usize, program: &Program) -> Option<Self> {
        let instructions = &program.instructions;
        let Instruction::Binary(op @ (Binary::Add | Binary::Sub), products) = instructions[at] else { return None };
        let factors_of = |product: Register| match instructions[usize::from(product)] {
            Instruction::Binary(Binary::Mul, factors) => Some(factors),
            _ => None,
        };
        let [a, b] = factors_of(products[0])?;
        let [c, d] = factors_of(products[1])?;
        let first = usize::from(products[0].min(products[1]));
        let computed = instructions[first..at].iter().filter(|earlier| !earlier.operands().is_empty());
        let uses = instructions[first..].iter().flat_map(Instruction::operands).chain(&program.outputs);
        let is_alone = computed.count() == 2 && uses.filter(|used| products.contains(used)).count() == 2;
        (is_alone && products[0] != products[1]).then_some(Self { factors: [a, b, c, d], subtracts: op == Binary::Sub })
    }

    /// # Safety
    /// Each pointer must be valid for `len` elements. `out` may be one of the factors, but not overlap one otherwise.
    #[inline(always)]
    pub unsafe fn apply(self, factors: [*const f32; 4], out: *mut f32, len: usize) {
        let whole = len - len % MAX_LANES;
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..whole).step_by(MAX_LANES) {
                self.apply_at::<MAX_LANES>(factors, out, at);
            }
            for at in whole..len {
                self.apply_at::<1>(factors, out, at);
            }
        }
    }

    /// Reads `N` elements of each factor before it writes any, so that it vectorises although `out` may be a factor.
    ///
    /// # Safety
    /// As for [`Self::apply`], with these elements among the `len`.
    #[inline(always)]
    unsafe fn apply_at<const N: usize>(self, factors: [*const f32; 4], out: *mut f32, at: usize) {
        // SAFETY: the caller's promise.
        let read = |factor: usize| unsafe { factors[factor].add(at).cast::<[f32; N]>().read() };
        let [a, b, c, d] = [read(0), read(1), read(2), read(3)];
        let mut results = [0.0; N];
        for lane in 0..N {
            let [left, right] = [a[lane] * b[lane], c[lane] * d[lane]];
            results[lane] = if self.subtracts { left - right } else { left + right };
        }
        // SAFETY: as above.
        unsafe { out.add(at).cast::<[f32; N]>().write(results) };
    }
}
