//! Finds the instructions of a program in `f32` that can share one pass over a block. They do the same arithmetic in the
//! same order, and so give the same bits.

use remx_ir::Program;
use remx_ir::program::{Binary, Instruction, Register};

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
    pub subtracts: bool,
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
}
