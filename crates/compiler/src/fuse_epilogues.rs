//! Moves pointwise work into the GEMM or the convolution before it, where it is applied to sums that are still in
//! registers. The device says how much of that it accepts: commonly a bias, an inference BatchNorm, a residual sum, a
//! clamping activation and the gradient of ReLU.

use remx_ir::epilogue::is_per_channel;
use remx_ir::primitive::Accumulator;
use remx_ir::program::{Binary, Instruction, Register};
use remx_ir::{Builder, DType, Expr, Graph, Layout, Node, Primitive, Program, Support, View};

use crate::Supports;

/// Beyond this, an epilogue would crowd the sums out of their registers.
const MAX_INSTRUCTIONS: usize = 32;

pub fn fuse_epilogues(mut graph: Graph, supports: Supports) -> Graph {
    let uses = graph.use_counts();
    // For each value, the position in `nodes` of the GEMM or the convolution that fills it.
    let mut gemms = vec![None::<usize>; graph.value_count];
    let mut nodes: Vec<Option<Node>> = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::take(&mut graph.nodes) {
        for input in 0..node.inputs.len() {
            let value = node.inputs[input].value;
            let Some(position) = gemms[value] else { continue };
            let is_only_reader = uses[value] == 1 && uses[node.outputs[0].value] > 0;
            if !is_only_reader {
                continue;
            }
            let Some(fused) = nodes[position].as_ref().and_then(|gemm| absorb(gemm, &node, input)) else { continue };
            if supports(&fused) == Support::Native {
                node = fused;
            } else if let Some((vectors, folded)) = fold_vectors(&fused, &mut graph)
                && supports(&folded) == Support::Native
            {
                nodes.push(Some(vectors));
                node = folded;
            } else {
                continue;
            }
            // The GEMM moves to where its reader was, which is after all that either of them reads.
            nodes[position] = None;
            break;
        }
        if accumulator_of(&node).is_some() {
            gemms[node.outputs[0].value] = Some(nodes.len());
        }
        nodes.push(Some(node));
    }
    graph.nodes = nodes.into_iter().flatten().collect();
    graph
}

fn accumulator_of(node: &Node) -> Option<&Accumulator> {
    node.primitive()?.accumulator()
}

fn channel_axis(gemm: &Node) -> Option<usize> {
    Some(gemm.primitive()?.channel_axis(gemm.outputs[0].shape().len()))
}

/// The GEMM with an epilogue whose input 0 is the sum, and whose input `i` is `operands[i - 1]`.
fn with_epilogue(gemm: &Node, epilogue: &Program, operands: &[View]) -> Option<Node> {
    let (epilogue, used) = epilogue.pruned();
    let [0, used @ ..] = &used[..] else { return None };
    let mut primitive = gemm.primitive()?.clone();
    primitive.accumulator_mut()?.epilogue = epilogue;
    let inputs = gemm.inputs[..2].iter().chain(used.iter().map(|&input| &operands[input - 1])).cloned().collect();
    Some(Node { operation: primitive.into(), inputs, outputs: gemm.outputs.clone(), ..*gemm })
}

/// One node for a GEMM and a `Map` that reads it as its input number `input`.
fn absorb(gemm: &Node, map: &Node, input: usize) -> Option<Node> {
    let sums = accumulator_of(gemm)?;
    let Primitive::Map(program, wide) = map.primitive()? else { return None };
    let [result] = &map.outputs[..] else { return None };
    let product = &gemm.outputs[0];
    // All empty layouts match, so an empty operand would pass for a vector with an element for each channel.
    if product.layout.size() == 0 {
        return None;
    }
    let seen = &map.inputs[input].layout;
    let is_in_step = seen.offset == 0 && seen.matches(&result.layout) && seen.size() == product.layout.size();
    let is_short = sums.epilogue.instructions.len() + program.instructions.len() <= MAX_INSTRUCTIONS;
    if !is_in_step || !is_short || *wide != sums.dtype || gemm.phase != map.phase {
        return None;
    }

    let builder = Builder::default();
    // Pruning numbers the inputs in the order of their instructions, and the sum has to stay first.
    builder.input(0);
    let mut sum = builder.call(&sums.epilogue, |at| builder.input(at));
    // A product of bfloat16 is rounded once, after its epilogue. Unlike float16, that type has the range of the sums, so
    // this hides no overflow.
    let is_bfloat16 = product.dtype == DType::BF16 && gemm.inputs[0].dtype == DType::BF16;
    if product.dtype != sums.dtype && !is_bfloat16 {
        sum = sum.stored_as(product.dtype);
    }
    let mut operands = gemm.inputs[2..].to_vec();
    let mut arguments = Vec::new();
    for (position, operand) in map.inputs.iter().enumerate() {
        if position == input {
            arguments.push(sum);
        } else {
            operands.push(View { layout: over_gemm(&operand.layout, &result.layout, gemm)?, ..*operand });
            arguments.push(builder.input(operands.len()));
        }
    }
    let epilogue = builder.finish([builder.call(program, |at| arguments[at])]);
    let mut fused = with_epilogue(gemm, &epilogue, &operands)?;
    fused.outputs[0] = View { layout: product.layout.clone(), ..*result };
    Some(fused)
}

/// Restates an operand of a `Map` with the layout `map` as one that broadcasts to the GEMM's output, which lies in
/// memory as `map` does but may have another shape.
fn over_gemm(operand: &Layout, map: &Layout, gemm: &Node) -> Option<Layout> {
    let out = &gemm.outputs[0].layout;
    let channel_axis = channel_axis(gemm)?;
    let channels = out.shape[channel_axis];
    let innermost = map.axes().position(|(len, stride)| len == channels && stride == 1);
    if innermost.is_some_and(|axis| is_per_channel(operand, map, axis)) {
        return Some(Layout { offset: operand.offset, ..vector_layout(out, channel_axis)? });
    }
    if operand.matches(map) {
        return Some(Layout { offset: operand.offset, ..out.clone() });
    }
    (map.matches(out) || operand.shape.is_empty()).then(|| operand.clone())
}

/// The layout of a vector that broadcasts along the channels.
fn vector_layout(out: &Layout, channel_axis: usize) -> Option<Layout> {
    let mut shape = vec![1; out.shape.len() - channel_axis];
    shape[0] = out.shape[channel_axis];
    Layout::row_major(&shape).ok()
}

/// Where an epilogue starts by multiplying and adding several vectors, as a bias and a BatchNorm do, this gives a small
/// node that combines them into one scale and one shift, and the GEMM that uses those.
fn fold_vectors(gemm: &Node, graph: &mut Graph) -> Option<(Node, Node)> {
    let sums = accumulator_of(gemm)?;
    let out = &gemm.outputs[0].layout;
    let channel_axis = channel_axis(gemm)?;
    let mut operands = gemm.inputs[2..].to_vec();
    let is_vector = |input: usize| is_per_channel(&operands[input - 1].layout, out, channel_axis);
    let (chain, end) = leading_chain(&sums.epilogue, is_vector);
    if chain.len() < 2 {
        return None;
    }

    let builder = Builder::default();
    let mut scale = None::<Expr>;
    let mut shift = None::<Expr>;
    for (position, &(op, _)) in chain.iter().enumerate() {
        let vector = builder.input(position);
        if op == Binary::Mul {
            scale = Some(scale.map_or(vector, |scale| scale * vector));
            shift = shift.map(|shift| shift * vector);
        } else {
            shift = Some(shift.map_or(vector, |shift| shift + vector));
        }
    }
    let steps: Vec<_> = [(Binary::Mul, scale), (Binary::Add, shift)]
        .into_iter()
        .filter_map(|(op, vector)| Some((op, vector?)))
        .collect();
    let flat = Layout::row_major(&[out.shape[channel_axis]]).ok()?;
    let flattened = |view: &View| View { layout: Layout { offset: view.layout.offset, ..flat.clone() }, ..*view };
    let vectors = Node {
        operation: Primitive::Map(builder.finish(steps.iter().map(|step| step.1)), sums.dtype).into(),
        inputs: chain.iter().map(|&(_, input)| flattened(&operands[input - 1])).collect(),
        outputs: steps.iter().map(|_| graph.new_value(sums.dtype, flat.clone())).collect(),
        ..*gemm
    };

    let builder = Builder::default();
    let mut sum = builder.input(0);
    for (&(op, _), vector) in steps.iter().zip(&vectors.outputs) {
        operands.push(View { layout: vector_layout(out, channel_axis)?, ..*vector });
        sum = sum.binary(op, builder.input(operands.len()));
    }
    let mut rest = sums.epilogue.clone();
    rest.instructions[usize::from(end)] = Instruction::Input(0);
    let result = builder.call(&rest, |at| if at == 0 { sum } else { builder.input(at) });
    Some((vectors, with_epilogue(gemm, &builder.finish([result]), &operands)?))
}

/// The multiplications and additions of vectors that the sum goes through first, each with the vector's input, and the
/// register that they end in. Nothing else reads the registers before that one.
fn leading_chain(epilogue: &Program, is_vector: impl Fn(usize) -> bool) -> (Vec<(Binary, usize)>, Register) {
    let mut chain = Vec::new();
    let mut current = 0;
    loop {
        let mut readers = epilogue.instructions.iter().zip(0..).filter(|(step, _)| step.operands().contains(&current));
        let (Some((&Instruction::Binary(op @ (Binary::Mul | Binary::Add), [a, b]), next)), None) =
            (readers.next(), readers.next())
        else {
            return (chain, current);
        };
        match epilogue.instructions[usize::from(if a == current { b } else { a })] {
            Instruction::Input(input @ 1..) if is_vector(input.into()) => chain.push((op, input.into())),
            _ => return (chain, current),
        }
        current = next;
    }
}

#[cfg(test)]
mod tests {
    use remx_ir::epilogue::Affine;

    use super::*;
    use crate::testing::{anything, check, check_unchanged};

    const DENSE: &str = "
        input %0: f32[4,8]
        input %1: f32[8,3]
        input %2: f32[3]
        input %3: f32[3]
        input %4: f32[2,2,3]
        %5: f32[4,3] = gemm(accumulator=f32, epilogue={x0}) %0, %1";

    fn only_affine(node: &Node) -> Support {
        let epilogue = &accumulator_of(node).unwrap().epilogue;
        let layout_of = |input: usize| &node.inputs[1 + input].layout;
        match Affine::of(epilogue, layout_of, &node.outputs[0].layout, channel_axis(node).unwrap()) {
            Some(_) => Support::Native,
            None => Support::Decomposed,
        }
    }

    #[test]
    fn a_bias_a_residual_and_relu_become_the_epilogue_through_a_reshape() {
        let before = "
            %6: f32[4,3] = map(f32, {x0 + x1}) %5, %2
            %7: f32[2,2,3] = map(f32, {x0 + x1}) %6[2,2,3], %4
            %8: f32[2,2,3] = map(f32, {max(0.0, x0)}) %7
            output %8";
        let after = "
            %8: f32[4,3] = gemm(accumulator=f32, epilogue={max(0.0, x0 + x1 + x2)}) %0, %1, %2, %4[4,3]
            output %8[2,2,3]";
        check(|graph| fuse_epilogues(graph, &only_affine), &format!("{DENSE}{before}"), after);
    }

    #[test]
    fn a_bias_and_a_batch_norm_fold_into_two_vectors() {
        let before = "
            %6: f32[4,3] = map(f32, {x0 + x1}) %5, %2
            %7: f32[4,3] = map(f32, {x0 * x1 + x2}) %6, %3, %2
            output %7";
        let after = "
            %8: f32[3], %9: f32[3] = map(f32, {x1, x0 * x1 + x2}) %2, %3, %2
            %7: f32[4,3] = gemm(accumulator=f32, epilogue={x0 * x1 + x2}) %0, %1, %8, %9
            output %7";
        check(|graph| fuse_epilogues(graph, &only_affine), &format!("{DENSE}{before}"), after);
    }

    #[test]
    fn the_device_decides_about_gelu() {
        let gelu = format!("{DENSE}\n%6: f16[4,3] = map(f32, {{x0 * (1.0 + erf(x0 * 0.7))}}) %5\noutput %6");
        let after = "
            %6: f16[4,3] = gemm(accumulator=f32, epilogue={x0 * (1.0 + erf(x0 * 0.7))}) %0, %1
            output %6";
        check(|graph| fuse_epilogues(graph, &anything), &gelu, after);
        check_unchanged(|graph| fuse_epilogues(graph, &only_affine), &gelu);
    }

    #[test]
    fn only_a_product_of_bfloat16_reaches_its_epilogue_unrounded() {
        for (factors, product, sum) in
            [("bf16", "bf16", "x0"), ("f16", "f16", "as<f16>(x0)"), ("f32", "bf16", "as<bf16>(x0)")]
        {
            let before = format!(
                "input %0: {factors}[4,4]
                %1: {product}[4,4] = gemm(accumulator=f32, epilogue={{x0}}) %0, %0
                %2: f32[4,4] = map(f32, {{exp(x0)}}) %1
                output %2"
            );
            let after = format!("%2: f32[4,4] = gemm(accumulator=f32, epilogue={{exp({sum})}}) %0, %0\noutput %2");
            check(|graph| fuse_epilogues(graph, &anything), &before, &after);
        }
    }

    #[test]
    fn a_gemm_that_is_read_twice_or_transposed_keeps_its_output() {
        for rest in [
            "%6: f32[4,3] = map(f32, {x0 + x1}) %5, %2\noutput %5, %6",
            "%6: f32[3,4] = map(f32, {max(x0, 0.0)}) %5[3,4]{1,3}\noutput %6",
            "output %0\nbackward:\n%6: f32[4,3] = map(f32, {x0 + x1}) %5, %2\noutput %6",
        ] {
            check_unchanged(|graph| fuse_epilogues(graph, &anything), &format!("{DENSE}\n{rest}"));
        }
    }
}
