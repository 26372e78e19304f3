//! GEMM and convolution on 8-bit integers, and the epilogues that they accept: chains of scales, shifts, residual sums,
//! clamps and GELU, which may end by rounding to bytes.

use std::f32::consts::FRAC_1_SQRT_2;

use remx_int8::{Kind, Packed, Step, Values};
use remx_ir::epilogue::is_per_channel;
use remx_ir::primitive::{Accumulator, Convolution, Window};
use remx_ir::program::{Binary, Instruction, Register, Unary};
use remx_ir::{DType, Layout, Node, Program, Result, ensure, invalid};
use remx_kernels::conv::{Conv, Filter};
use remx_kernels::window::{Axis, Windows};
use remx_runtime::{Operand, Output};
use smallvec::SmallVec;

use crate::image;

/// Whether a type is `U8` or `I8`.
#[inline]
pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// Whether the kernels can run a node's epilogue.
pub fn accepts_epilogue(sums: &Accumulator, node: &Node, channel_axis: usize) -> bool {
    let out = &node.outputs[0];
    let operands = node.inputs[2..].iter().map(|view| (view.dtype, &view.layout));
    Chain::of(&sums.epilogue, operands, out.dtype, &out.layout, channel_axis).is_some()
}

/// Multiplies a row-major matrix with one of `I8`.
pub fn gemm(sums: &Accumulator, inputs: &[Operand], out: &mut Output) -> Result {
    let rows = inputs[0].shape()[0];
    let weights = &inputs[1];
    let across = Axis { input: rows, output: rows, ..Axis::UNIT };
    let windows = Windows { batch: 1, axes: [Axis::UNIT, Axis::UNIT, across] };
    let conv = Conv { windows, in_channels: weights.shape()[0], out_channels: weights.shape()[1], groups: 1 };
    let strides = &weights.layout.strides;
    let data = weights.buffer.as_slice();
    let filter = Filter { data, start: weights.start, output: strides[1], input: strides[0], taps: [0; 3] };
    run(&conv, filter, sums, inputs, out)
}

pub fn conv(form: &Convolution, sums: &Accumulator, inputs: &[Operand], out: &mut Output) -> Result {
    run(&image::sizes(form, inputs[0].shape(), out.shape()), image::filter(&inputs[1]), sums, inputs, out)
}

pub fn max_pool(form: &[Window], x: &Operand, out: &mut Output) -> Result {
    let windows = image::windows(form, x.shape(), out.shape());
    Ok(remx_int8::max_pool(&windows, x.shape()[1], x.values(), x.dtype == DType::I8, out.values())?)
}

fn run(conv: &Conv, filter: Filter<i8>, sums: &Accumulator, inputs: &[Operand], out: &mut Output) -> Result {
    let operands = &inputs[2..];
    let forms = operands.iter().map(|operand| (operand.dtype, operand.layout));
    let chain = Chain::of(&sums.epilogue, forms, out.dtype, out.layout, 1);
    let chain = chain.ok_or_else(|| invalid!("the CPU has no 8-bit kernel for the epilogue {}", sums.epilogue))?;

    let weights = &inputs[1];
    let pack = || Ok(Packed::new(conv, filter)?);
    let key = (weights.start, weights.layout.clone(), conv.groups, conv.windows.axes[2].dilation);
    let packed = match weights.buffer.derived(key, pack)? {
        Some(kept) => kept,
        None => pack()?.into(),
    };
    let is_signed = inputs[0].dtype == DType::I8;
    let terms = weights.layout.size() / conv.out_channels;
    let can_overflow = packed.can_exceed(i32::MAX, is_signed);
    ensure!(!can_overflow, "with these weights, a sum of {terms} products could overflow int32");

    let steps = chain.steps(operands);
    let bytes = out.buffer.as_mut_slice();
    Ok(remx_int8::convolve(conv, inputs[0].values(), is_signed, &packed, &steps, chain.kind, bytes)?)
}

/// A number that an epilogue reads: a constant, or an operand with one element.
#[derive(Clone, Copy)]
enum Number {
    Constant(f32),
    Operand(usize),
}

/// A [`Step`] whose operands are given by their positions.
#[derive(Clone, Copy)]
enum Link {
    Scale(usize),
    Shift(usize),
    Mul(Number),
    Add(Number),
    Clamp(f32, f32),
    Residual(usize, Number),
    Gelu,
}

/// An epilogue in which each instruction takes the result of the one before.
struct Chain {
    links: SmallVec<[Link; 12]>,
    kind: Kind,
}

impl Chain {
    fn of<'a>(
        program: &Program,
        operands: impl Iterator<Item = (DType, &'a Layout)>,
        dtype: DType,
        out: &Layout,
        channel_axis: usize,
    ) -> Option<Self> {
        let operands: SmallVec<[_; 8]> = operands.collect();
        let reader = Reader { program, operands: &operands, out, channel_axis };
        let last = program.outputs[0];
        let (kind, mut register) = match (dtype, reader.at(last)) {
            (DType::I32, Instruction::Input(0)) => (Kind::Sums, last),
            (DType::F32, _) => (Kind::Floats, last),
            (DType::U8 | DType::I8, Instruction::Unary(Unary::RoundEven, rounded)) => (Kind::Bytes, rounded),
            _ => return None,
        };
        let mut links = SmallVec::<[Link; 12]>::new();
        while reader.at(register) != Instruction::Input(0) {
            if let Some(argument) = reader.gelu(register) {
                links.push(Link::Gelu);
                register = argument;
                continue;
            }
            let Instruction::Binary(op, [a, b]) = reader.at(register) else { return None };
            let (link, rest) =
                [(b, a), (a, b)].into_iter().find_map(|(own, rest)| Some((reader.link(op, own)?, rest)))?;
            links.push(link);
            register = rest;
        }
        let mut chain = Self { links: SmallVec::new(), kind };
        for &link in links.iter().rev() {
            chain.push(link);
        }
        let limits = if dtype == DType::U8 { 0.0..=255.0 } else { -128.0..=127.0 };
        let fits = matches!(chain.links.last(), Some(Link::Clamp(a, b)) if limits.contains(a) && limits.contains(b));
        (kind != Kind::Bytes || fits).then_some(chain)
    }

    /// Joins an activation's clamp to that of the bytes. Rounding keeps order, so a clamp can follow a positive factor.
    fn push(&mut self, link: Link) {
        match (self.links.last().copied(), link) {
            (Some(Link::Clamp(a, b)), Link::Clamp(low, high)) => {
                self.links.pop();
                self.links.push(Link::Clamp(a.max(low).min(high), b.max(low).min(high)));
            }
            (Some(Link::Clamp(low, high)), Link::Mul(Number::Constant(factor)))
                if factor > 0.0 && factor.is_finite() =>
            {
                self.links.pop();
                self.links.extend([link, Link::Clamp(low * factor, high * factor)]);
            }
            _ => self.links.push(link),
        }
    }

    fn steps<'a>(&self, operands: &[Operand<'a>]) -> SmallVec<[Step<'a>; 12]> {
        let floats = |at: usize| &operands[at].buffer.as_slice::<f32>()[operands[at].start..];
        let value = |number| match number {
            Number::Constant(value) => value,
            Number::Operand(at) => floats(at)[0],
        };
        let values = |at: usize| match operands[at].dtype {
            DType::U8 => Values::U8(operands[at].values()),
            DType::I8 => Values::I8(operands[at].values()),
            _ => Values::F32(floats(at)),
        };
        let step = |link: &Link| match *link {
            Link::Scale(at) => Step::Scale(floats(at)),
            Link::Shift(at) => Step::Shift(floats(at)),
            Link::Mul(factor) => Step::Mul(value(factor)),
            Link::Add(term) => Step::Add(value(term)),
            Link::Clamp(low, high) => Step::Clamp(low, high),
            Link::Residual(at, factor) => Step::Residual(values(at), value(factor)),
            Link::Gelu => Step::Gelu,
        };
        self.links.iter().map(step).collect()
    }
}

/// Recognises the parts of an epilogue.
struct Reader<'a> {
    program: &'a Program,
    operands: &'a [(DType, &'a Layout)],
    out: &'a Layout,
    channel_axis: usize,
}

impl Reader<'_> {
    fn at(&self, register: Register) -> Instruction {
        self.program.instructions[usize::from(register)]
    }

    /// The link that combines the chain so far with this register.
    fn link(&self, op: Binary, register: Register) -> Option<Link> {
        let number = self.number(register);
        let vector = self.operand(register, |dtype, layout| {
            dtype == DType::F32 && is_per_channel(layout, self.out, self.channel_axis)
        });
        match (op, number) {
            (Binary::Mul, _) => number.map(Link::Mul).or(vector.map(Link::Scale)),
            (Binary::Add, _) => number.map(Link::Add).or(vector.map(Link::Shift)).or_else(|| self.residual(register)),
            (Binary::Max, Some(Number::Constant(low))) if !low.is_nan() => Some(Link::Clamp(low, f32::INFINITY)),
            (Binary::Min, Some(Number::Constant(high))) if !high.is_nan() => Some(Link::Clamp(f32::NEG_INFINITY, high)),
            _ => None,
        }
    }

    /// The `x` of a register that holds `0.5 · x · (1 + erf(x / √2))`.
    fn gelu(&self, register: Register) -> Option<Register> {
        let Instruction::Binary(Binary::Mul, [half, gate]) = self.at(register) else { return None };
        let x = self.beside(Binary::Mul, 0.5, half)?;
        let Instruction::Unary(Unary::Erf, scaled) = self.at(self.beside(Binary::Add, 1.0, gate)?) else { return None };
        (self.beside(Binary::Mul, FRAC_1_SQRT_2, scaled)? == x).then_some(x)
    }

    /// The other operand of a register that applies `op` to this constant.
    fn beside(&self, op: Binary, constant: f32, register: Register) -> Option<Register> {
        let is_constant = |register| matches!(self.number(register), Some(Number::Constant(own)) if own == constant);
        match self.at(register) {
            Instruction::Binary(own, [a, b]) if own == op && is_constant(a) => Some(b),
            Instruction::Binary(own, [a, b]) if own == op && is_constant(b) => Some(a),
            _ => None,
        }
    }

    fn operand(&self, register: Register, fits: impl Fn(DType, &Layout) -> bool) -> Option<usize> {
        let Instruction::Input(input @ 1..) = self.at(register) else { return None };
        let at = usize::from(input) - 1;
        fits(self.operands[at].0, self.operands[at].1).then_some(at)
    }

    fn number(&self, register: Register) -> Option<Number> {
        if let Instruction::Constant(value) = self.at(register) {
            return Some(Number::Constant(value.cast()));
        }
        let is_single = |layout: &Layout| layout.axes().all(|(len, stride)| len == 1 || stride == 0);
        self.operand(register, |dtype, layout| dtype == DType::F32 && is_single(layout)).map(Number::Operand)
    }

    fn residual(&self, register: Register) -> Option<Link> {
        let fits = |dtype, layout: &Layout| (dtype == DType::F32 || is_byte(dtype)) && layout.matches(self.out);
        match self.at(register) {
            Instruction::Binary(Binary::Mul, [a, b]) => Some(Link::Residual(self.operand(a, fits)?, self.number(b)?)),
            _ => Some(Link::Residual(self.operand(register, fits)?, Number::Constant(1.0))),
        }
    }
}
