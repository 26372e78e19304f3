//! Finds attention, however it was spelled: a GEMM, pointwise work, a softmax, more pointwise work and another GEMM.
//!
//! The pointwise work becomes the composite's two programs. So does whatever else would be as large as the scores, such
//! as a mask that is repeated for each head, or the samples of dropout.

use remx_ir::composite::Attention;
use remx_ir::primitive::Distribution;
use remx_ir::program::{Binary, Instruction};
use remx_ir::{Builder, Composite, DType, Expr, Graph, Node, Primitive, Program, Support, ValueId, View};
use rustc_hash::FxHashMap;

use crate::Supports;

/// The most nodes that one program takes in. What is beyond them stays an operand.
const MAX_INLINED_NODES: usize = 16;

/// While the programs are being written, input 1 is kept for the samples of dropout.
const FIRST_OPERAND: usize = 2;

/// The composite takes the place of the second GEMM. The nodes before it are left for DCE.
pub fn find_attention(mut graph: Graph, supports: Supports) -> Graph {
    let producers = graph.producers();
    let uses = graph.use_counts();
    for position in 0..graph.nodes.len() {
        let Some(node) = attention_ending_at(&graph, &producers, &uses, &graph.nodes[position]) else { continue };
        if supports(&node) == Support::Native {
            graph.nodes[position] = node;
        }
    }
    graph
}

fn is_plain_gemm(node: &Node) -> bool {
    matches!(node.primitive(), Some(Primitive::Gemm(sums)) if sums.epilogue.is_identity())
        && node.inputs[0].dtype.is_float()
}

fn is_softmax(node: &Node) -> bool {
    node.primitive() == Some(&Primitive::Softmax { log: false })
}

fn attention_ending_at(graph: &Graph, producers: &[Option<usize>], uses: &[usize], last: &Node) -> Option<Node> {
    if !is_plain_gemm(last) {
        return None;
    }
    let weighted = &last.inputs[0];
    let mut matcher = Matcher { graph, producers, uses, scores: weighted, operands: Vec::new(), key: None };
    let (weights, softmax) = matcher.program_of(weighted, is_softmax)?;
    let (scores, first) = matcher.program_of(&softmax.inputs[0], is_plain_gemm)?;

    let dropout = matcher.key.is_some();
    let mut inputs = vec![first.inputs[0].clone(), first.inputs[1].clone(), last.inputs[1].clone()];
    inputs.extend(matcher.key.cloned());
    inputs.extend(matcher.operands);
    if inputs.iter().any(|input| input.layout.size() == 0 || graph.gradient_barriers.contains(&input.value)) {
        return None;
    }
    let renumbered = |program: Program| {
        let builder = Builder::default();
        let input = |at: usize| builder.input(if dropout || at == 0 { at } else { at - 1 });
        builder.finish([builder.call(&program, input)])
    };
    let attention = Attention { scores: renumbered(scores), weights: renumbered(weights), dropout };
    Some(Node { operation: Composite::Attention(Box::new(attention)).into(), inputs, ..last.clone() })
}

/// What is known of one candidate.
struct Matcher<'g> {
    graph: &'g Graph,
    producers: &'g [Option<usize>],
    uses: &'g [usize],
    /// Has the size of the scores, and their last two axes.
    scores: &'g View,
    operands: Vec<View>,
    key: Option<&'g View>,
}

/// One of the two programs, while it is being written.
struct Stage<'g, 'p> {
    builder: &'p Builder,
    /// Recognises the node whose result is the program's input 0.
    is_source: fn(&Node) -> bool,
    source: Option<&'g Node>,
    inlined: FxHashMap<ValueId, Term<'p>>,
    /// How often the program reads each value that depends on the source.
    reads: FxHashMap<ValueId, usize>,
    budget: usize,
}

#[derive(Clone, Copy)]
struct Term<'p> {
    expr: Expr<'p>,
    depends_on_source: bool,
}

impl<'g> Matcher<'g> {
    /// A view as a pointwise function of an earlier node that `is_source`, and that node.
    fn program_of(&mut self, view: &View, is_source: fn(&Node) -> bool) -> Option<(Program, &'g Node)> {
        let builder = Builder::default();
        let mut stage = Stage {
            builder: &builder,
            is_source,
            source: None,
            inlined: FxHashMap::default(),
            reads: FxHashMap::default(),
            budget: MAX_INLINED_NODES,
        };
        let result = self.read(&mut stage, view, view.shape())?;
        // A value that something else reads would still be stored, and then computed twice.
        let is_private = stage.reads.iter().all(|(&value, &count)| self.uses[value] == count);
        if !is_private || !result.depends_on_source {
            return None;
        }
        Some((builder.finish([result.expr]), stage.source?))
    }

    /// Whether a view has the scores' elements in their order, whatever its leading axes are.
    fn covers_scores(&self, view: &View) -> bool {
        let matrix = &self.scores.shape()[self.scores.shape().len() - 2..];
        view.layout.size() == self.scores.layout.size() && view.layout.is_row_major() && view.shape().ends_with(matrix)
    }

    /// The element of a view that is broadcast to `shape`.
    fn read<'p>(&mut self, stage: &mut Stage<'g, 'p>, view: &View, shape: &[usize]) -> Option<Term<'p>> {
        let producer = self.producers[view.value].map(|at| &self.graph.nodes[at]);
        if let Some(node) = producer
            && let [output] = &node.outputs[..]
            && self.covers_scores(view)
            && self.covers_scores(output)
            && let Some(term) = stage.inlined.get(&view.value).copied().or_else(|| self.inline(stage, node))
        {
            if self.graph.gradient_barriers.contains(&view.value) {
                return None;
            }
            stage.inlined.insert(view.value, term);
            if term.depends_on_source {
                *stage.reads.entry(view.value).or_default() += 1;
            }
            return Some(term);
        }
        self.operands.push(View { layout: view.layout.broadcast_to(shape).ok()?, ..*view });
        Some(Term { expr: stage.builder.input(FIRST_OPERAND + self.operands.len() - 1), depends_on_source: false })
    }

    /// Computes a node's result within the program, if it is of a kind that can be.
    fn inline<'p>(&mut self, stage: &mut Stage<'g, 'p>, node: &'g Node) -> Option<Term<'p>> {
        let output = &node.outputs[0];
        let real = self.scores.dtype.widened();
        let is_real = output.dtype.is_float() && output.dtype.widened() == real;
        let stored = |expr: Expr<'p>| if output.dtype == real { expr } else { expr.stored_as(output.dtype) };
        stage.budget = stage.budget.checked_sub(1)?;
        match node.primitive()? {
            _ if (stage.is_source)(node) && stage.source.is_none() && is_real => {
                stage.source = Some(node);
                Some(Term { expr: stored(stage.builder.input(0)), depends_on_source: true })
            }
            Primitive::Random(Distribution::Uniform) if self.key.is_none() && output.dtype == DType::F32 => {
                self.key = Some(&node.inputs[0]);
                Some(Term { expr: stage.builder.input(1), depends_on_source: false })
            }
            Primitive::Copy => self.read(stage, &node.inputs[0], output.shape()),
            Primitive::Map(program, _) if is_real || (output.dtype == DType::Bool && only_compares(program)) => {
                let terms: Vec<_> =
                    node.inputs.iter().map(|input| self.read(stage, input, output.shape())).collect::<Option<_>>()?;
                let expr = stored(stage.builder.call(program, |input| terms[input].expr));
                Some(Term { expr, depends_on_source: terms.iter().any(|term| term.depends_on_source) })
            }
            _ => None,
        }
    }
}

/// Whether a program gives the same on integers as on those integers converted to floats.
fn only_compares(program: &Program) -> bool {
    program.instructions.iter().all(|instruction| match instruction {
        Instruction::Input(_) | Instruction::Select(_) => true,
        Instruction::Constant(value) => value.cast::<f64>() == value.cast::<i16>().into(),
        Instruction::Binary(op, _) => matches!(op, Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le),
        Instruction::Unary(..) => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dce::dce;
    use crate::testing::{anything, check, check_unchanged};

    const INPUTS: &str = "
        input %0: f32[6,5,8]
        input %1: f32[6,7,8]
        input %2: f32[6,7,4]
        input %3: f32[2,1,1,7]
        input %4: u64[2]
        %10: f32[6,5,7] = gemm(accumulator=f32, epilogue={x0}) %0, %1[6,8,7]{56,1,8}";

    const PLAIN: &str = "
        %11: f32[6,5,7] = softmax(log=false) %10
        %12: f32[6,5,4] = gemm(accumulator=f32, epilogue={x0}) %11, %2
        output %12";

    fn pass(graph: Graph) -> Graph {
        dce(find_attention(graph, &anything))
    }

    #[test]
    fn two_gemms_around_a_softmax_are_one_node() {
        let after = "
            %12: f32[6,5,4] = attention(scores={x0}, weights={x0}, dropout=false) %0, %1[6,8,7]{56,1,8}, %2
            output %12";
        check(pass, &format!("{INPUTS}{PLAIN}"), after);
    }

    #[test]
    fn a_scale_a_repeated_mask_and_dropout_become_the_programs() {
        let before = "
            %11: f32[6,5,7] = map(f32, {x0 * 0.5}) %10
            %12: f32[2,3,5,7] = copy %3[2,3,5,7]{7,0,0,1}
            %13: f32[6,5,7] = map(f32, {select(x0, x1, -1000.0)}) %12[6,5,7], %11
            %14: f32[2,3,5,7] = softmax(log=false) %13[2,3,5,7]
            %15: f32[2,3,5,7] = random(uniform) %4
            %16: f32[2,3,5,7] = map(f32, {x0 * le(0.5, x1)}) %14, %15
            %17: f32[6,5,4] = gemm(accumulator=f32, epilogue={x0}) %16[6,5,7], %2
            output %17";
        let after = "
            %17: f32[6,5,4] = attention(scores={select(x2, x0 * 0.5, -1000.0)}, weights={x0 * le(0.5, x1)}, dropout=true) \
                %0, %1[6,8,7]{56,1,8}, %2, %4, %3[2,3,5,7]{7,0,0,1}
            output %17";
        check(pass, &format!("{INPUTS}{before}"), after);
    }

    #[test]
    fn near_misses_are_left_alone() {
        for text in [
            PLAIN.replace("output %12", "output %12, %11"),
            PLAIN.replace("output %12", "output %12, %10"),
            PLAIN.replace("log=false", "log=true"),
            PLAIN
                .replace("%11: f32[6,5,7] = softmax(log=false) %10", "%11: f32[6,35] = softmax(log=false) %10[6,35]")
                .replace("%11, %2", "%11[6,5,7], %2"),
            format!("\nbarrier %11{PLAIN}"),
            format!("\nbarrier %0{PLAIN}"),
        ] {
            check_unchanged(|graph| find_attention(graph, &anything), &format!("{INPUTS}{text}"));
        }
        check_unchanged(|graph| find_attention(graph, &|_| Support::Decomposed), &format!("{INPUTS}{PLAIN}"));
    }
}
