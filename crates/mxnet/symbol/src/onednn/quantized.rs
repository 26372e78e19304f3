//! A fused node that MXNet quantized. Its layer runs on integers, and the rest of its subgraph on the real numbers that
//! they stand for.
//!
//! MXNet saves the weights of a convolution, and those quantized by channel, as real numbers. They are quantized
//! here as it would, once, and again only when they change.

use std::sync::Arc;

use parking_lot::Mutex;
use remx_tensor::operator::{Definition, Port, Signature};
use remx_tensor::{Args, Attrs, DType, Mode, Op, Operator, Outputs, Result, Tensor, ensure, invalid, map, map_to};

use super::{Body, step, steps};
use crate::graph::Call;
use crate::quantize::{ADDITIONS, batch_norm_as_affine, largest_magnitudes, quantized_layer};
use crate::{Symbol, compile};

const WEIGHT: usize = 1;

pub struct Quantized {
    form: Arc<Form>,
    /// [`Form::compute`], compiled.
    plan: Op,
    prepared: Mutex<Option<Prepared>>,
}

/// The results of [`Form::prepare`]. A write to a source cannot go unseen, since it is copied while this holds it.
#[derive(Clone)]
struct Prepared {
    sources: Vec<Tensor>,
    results: [Tensor; 3],
}

enum Output {
    Floats,
    /// Eight bits in a calibrated range, and the larger end of that range.
    Bytes(DType, f64),
    /// `int32`, in steps that are the product of those of the two factors.
    Sums,
}

struct Form {
    body: Arc<Body>,
    /// The operands that are integers, in the order of their ranges.
    ranged: Vec<usize>,
    /// The layer on integers, and the number of operands that are its own or its BatchNorm's.
    layer: Option<(Op, usize)>,
    has_real_weight: bool,
    output: Output,
}

impl Quantized {
    pub fn new(attrs: &Attrs, body: &Arc<Body>) -> Result<Self> {
        static DEFINITION: Definition = Definition::internal("");
        let form = Arc::new(Form::new(attrs, body)?);
        let plan = compile(&Symbol::apply(Op::internal(&DEFINITION, Computation(form.clone())), "", &[])?);
        Ok(Self { form, plan, prepared: Mutex::default() })
    }

    pub fn ranged(&self) -> impl Iterator<Item = usize> {
        self.form.ranged.iter().copied()
    }

    pub fn outputs(&self) -> usize {
        self.form.outputs()
    }

    pub fn has_real_weight(&self) -> bool {
        self.form.has_real_weight
    }

    pub fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) {
        let own = self.form.layer.as_ref().map_or(0, |layer| layer.1);
        for (at, input) in inputs.iter_mut().enumerate() {
            if !self.form.ranged.contains(&at) {
                input.get_or_insert(DType::F32);
            } else if (WEIGHT..own).contains(&at) {
                input.get_or_insert(DType::I8);
            }
        }
        outputs.fill(Some(DType::F32));
        outputs[0] = Some(match self.form.output {
            Output::Floats => DType::F32,
            Output::Bytes(dtype, _) => dtype,
            Output::Sums => DType::I32,
        });
    }

    pub fn run(&self, args: &[Tensor], mode: Mode) -> Result<Outputs> {
        let mut inputs: Vec<_> = args.iter().map(Tensor::detach).collect();
        if let Some((_, own)) = self.form.layer.as_ref().filter(|_| self.form.has_real_weight) {
            let prepared = self.prepared(&inputs, *own)?;
            inputs.extend(prepared);
        }
        Ok(self.plan.apply(&inputs, mode, None)?.0)
    }

    fn prepared(&self, inputs: &[Tensor], own: usize) -> Result<[Tensor; 3]> {
        let sources = &inputs[WEIGHT..own];
        let is_same = |(old, new): (&Tensor, &Tensor)| {
            let is_private = new.buffer().is_ok_and(|buffer| !buffer.is_exported());
            old.shares_buffer_with(new) && old.layout() == new.layout() && is_private
        };
        // The lock is only ever tried: its holder may be a thread that a fork left behind.
        let known = self.prepared.try_lock().and_then(|known| known.clone());
        if let Some(known) = known.filter(|known| known.sources.iter().zip(sources).all(is_same)) {
            return Ok(known.results);
        }
        let results = self.form.prepare(inputs)?;
        if let Some(mut slot) = self.prepared.try_lock() {
            *slot = Some(Prepared { sources: sources.to_vec(), results: results.clone() });
        }
        Ok(results)
    }
}

impl Form {
    fn new(attrs: &Attrs, body: &Arc<Body>) -> Result<Self> {
        let calls = &body.graph.calls;
        let low = attrs.get::<Option<f64>>("min_calib_range")?.flatten();
        let high = attrs.get::<Option<f64>>("max_calib_range")?.flatten();
        // MXNet 2.0 names the type instead.
        let names_float = attrs.text("enabled_float_output").is_some_and(|dtype| dtype != "None");
        let output = match low.zip(high) {
            _ if names_float || attrs.get("enable_float_output")?.unwrap_or(false) => Output::Floats,
            Some((low, high)) => {
                let dtype = if calls.last().is_some_and(is_never_negative) { DType::U8 } else { DType::I8 };
                ensure!(low.is_finite() && high.is_finite(), "its range, from {low} to {high}, needs to be finite");
                Output::Bytes(dtype, low.abs().max(high.abs()))
            }
            None => Output::Sums,
        };

        let operands = body.operands.len();
        let Some(layer) = body.layer.map(|at| &calls[at]) else {
            ensure!(operands > 0, "its subgraph has no inputs");
            let ranged = (0..operands).collect();
            return Ok(Self { body: body.clone(), ranged, layer: None, has_real_weight: false, output });
        };
        let is_conv = layer.op.name() == "Convolution";
        let has_real_weight = is_conv || attrs.get::<Option<bool>>("channel_wise_quantize")?.flatten() == Some(true);
        let norm = batch_norm(body);
        let own: Vec<_> = layer.inputs.iter().chain(norm.iter().flat_map(|norm| &norm.inputs[1..])).copied().collect();
        let norms = calls.iter().filter(|call| call.op.name() == "BatchNorm").count();
        let can_fold = norm.is_none_or(|norm| is_conv && norms == 1 && norm.inputs[0] == layer.outputs.start);
        ensure!(can_fold && body.operands.starts_with(&own), "its subgraph is not one that oneDNN fused");
        let integers = if has_real_weight { 1 } else { own.len() };
        let residuals = if matches!(output, Output::Floats) { 0..0 } else { own.len()..operands };
        let op = quantized_layer(&layer.op, layer.op.attrs().clone().with("no_bias", false))?;
        let ranged = (0..integers).chain(residuals).collect();
        Ok(Self { body: body.clone(), ranged, layer: Some((op, own.len())), has_real_weight, output })
    }

    fn outputs(&self) -> usize {
        if matches!(self.output, Output::Floats) { 1 } else { 3 }
    }

    /// The layer's bias, if it has one.
    fn bias<'a>(&self, inputs: &'a [Tensor]) -> Option<&'a Tensor> {
        self.body.layer.filter(|&at| self.body.graph.calls[at].inputs.len() > 2).map(|_| &inputs[2])
    }

    /// From real parameters, with any BatchNorm folded in: the weight as `I8`, its steps, and the bias.
    fn prepare(&self, inputs: &[Tensor]) -> Result<[Tensor; 3]> {
        let mut weight = inputs[WEIGHT].cast(DType::F32)?;
        let channels = weight.shape()[weight.axis(0)?];
        let mut bias = self.bias(inputs).map_or_else(|| Tensor::zeros(DType::F32, &[channels]), Tensor::flatten)?;
        if let Some(norm) = batch_norm(&self.body) {
            let first = 2 + usize::from(self.bias(inputs).is_some());
            let [factor, term] = batch_norm_as_affine(&norm.op, &inputs[first..first + 4])?;
            weight = weight.mul(&factor.along(0, weight.rank())?)?;
            bias = map([&bias, &factor, &term], |[bias, factor, term]| bias * factor + term)?;
        }
        let is_by_channel = !matches!(self.output, Output::Sums);
        let reach = largest_magnitudes(&weight, is_by_channel)?;
        let per_unit = reach.map(|reach| reach.select(steps(DType::I8) / reach, 0.0))?.along(0, weight.rank())?;
        let bytes =
            map_to(DType::I8, [&weight, &per_unit], |[x, per_unit]| (x * per_unit).clamp(-128.0, 127.0).round_even())?;
        Ok([bytes, reach.map(|reach| reach / steps(DType::I8))?, bias.compact()?])
    }

    /// The node's outputs, from its inputs and then the results of [`Self::prepare`].
    fn compute(&self, args: &[Tensor], mode: Mode) -> Result<Outputs> {
        let Body { graph, operands, .. } = &*self.body;
        let (ends, prepared) = args[operands.len()..].split_at(2 * self.ranged.len());
        let mut steps = vec![None; operands.len()];
        let mut reals = args[..operands.len()].to_vec();
        // MXNet 2.0 may save a bias in the steps of the sums, and its range then means nothing.
        for (&at, ends) in self.ranged.iter().zip(ends.chunks(2)).filter(|(at, _)| args[**at].dtype() != DType::I32) {
            let step = step(&args[at], ends)?;
            reals[at] = map_to(DType::F32, [&args[at], &step], |[integer, step]| integer * step)?;
            steps[at] = Some(step);
        }
        let step_of = |at: usize| steps[at].clone().ok_or_else(|| invalid!("input {at} needs to be int8 or uint8"));
        let second = if self.layer.is_some() { WEIGHT } else { operands.len() - 1 };
        let sum_step = step_of(0)?.mul(&prepared.get(1).cloned().map_or_else(|| step_of(second), Ok)?)?;

        let mut frame = graph.frame(&self.body.arrange(&reals));
        for (index, call) in graph.calls.iter().enumerate() {
            let integer_operand = |value: usize| {
                operands.iter().position(|&variable| variable == value).filter(|&at| steps[at].is_some())
            };
            let mut residual = None;
            if ADDITIONS.contains(&call.op.name()) {
                residual = (0..2).find_map(|side| Some((integer_operand(call.inputs[side])?, call.inputs[1 - side])));
            }
            frame.values[call.outputs.start] = Some(match (&self.layer, residual) {
                (Some((layer, _)), _) if self.body.layer == Some(index) => {
                    let weight = prepared.first().unwrap_or(&args[WEIGHT]);
                    let scale = sum_step.broadcast_to(&[weight.shape()[weight.axis(0)?]])?.contiguous()?;
                    let bias = match prepared.get(2).or(self.bias(&reals)) {
                        Some(bias) if bias.dtype() == DType::I32 => scale.mul(&bias.flatten()?)?,
                        // oneDNN adds the bias to the sums, as an integer.
                        Some(bias) => scale
                            .zip(&bias.flatten()?, |step, bias| step.select((bias / step).round_even() * step, bias))?,
                        None => scale.full_like(0.0)?,
                    };
                    layer.apply(&[args[0].clone(), weight.clone(), scale, bias], mode, None)?.0.swap_remove(0)
                }
                (Some(_), _) if call.op.name() == "BatchNorm" => frame.read(&call.inputs[..1])?.swap_remove(0),
                // In one program with its integers, a residual joins the epilogue.
                (_, Some((at, other))) => {
                    let other = frame.read(&[other])?.swap_remove(0);
                    map([&other, &args[at], &step_of(at)?], |[other, integer, step]| other + integer * step)?
                }
                _ => {
                    graph.run_call(index, &mut frame, mode, None)?;
                    continue;
                }
            });
        }

        let y = frame.read(&graph.outputs)?.swap_remove(0);
        match &self.output {
            Output::Floats => Ok(y.into()),
            Output::Bytes(dtype, reach) => {
                // oneDNN stores a convolution's result over its residual, so after one of `int8` it ends at 127.
                let has_signed_residual = self.ranged[1..].iter().any(|&at| args[at].dtype() == DType::I8);
                let is_conv = self.body.layer.is_some_and(|at| graph.calls[at].op.name() == "Convolution");
                let is_capped = *dtype == DType::U8 && is_conv && has_signed_residual;
                let y = if is_capped { y.map(|y| y.min(127.0 * reach / super::steps(DType::U8)))? } else { y };
                as_bytes(&y, *dtype, *reach as f32)
            }
            Output::Sums => {
                let second = if self.has_real_weight { DType::I8 } else { args[second].dtype() };
                as_sums(&y, &sum_step.flatten()?.narrow(0, 0, 1)?, [args[0].dtype(), second])
            }
        }
    }
}

/// What `quantize_v2` gives, without its search for NaN: these numbers were made from integers.
fn as_bytes(y: &Tensor, dtype: DType, reach: f32) -> Result<Outputs> {
    let per_unit = if reach == 0.0 { 0.0 } else { f64::from(steps(dtype) as f32 / reach) };
    let (lowest, highest) = if dtype == DType::U8 { (0.0, 255.0) } else { (-128.0, 127.0) };
    let bytes = map_to(dtype, [y], |[y]| (y * per_unit).clamp(lowest, highest).round_even())?;
    let low = if dtype == DType::U8 { 0.0 } else { -reach };
    Ok([bytes, Tensor::vector(&[low])?, Tensor::vector(&[reach])?].into_iter().collect())
}

/// Real numbers in the steps of sums of products of these types. MXNet states their range without the half steps.
fn as_sums(y: &Tensor, step: &Tensor, factors: [DType; 2]) -> Result<Outputs> {
    let most = f64::from(i32::MAX);
    let terms = [&y.cast(DType::F64)?, &step.reshape(&[])?];
    let sums = map_to(DType::I32, terms, |[y, step]| step.select(y / step, 0.0).clamp(-most, most).round_even())?;
    let [a, b] = factors.map(|dtype| steps(dtype) / (steps(dtype) - 0.5));
    Ok([sums, step.scale(-a * b * most)?, step.scale(a * b * most)?].into_iter().collect())
}

fn batch_norm(body: &Body) -> Option<&Call> {
    body.graph.calls.iter().find(|call| call.op.name() == "BatchNorm")
}

/// Whether MXNet gives `uint8` for a node that ends in this call.
fn is_never_negative(call: &Call) -> bool {
    match call.op.name() {
        "Activation" => matches!(call.op.attrs().text("act_type"), Some("relu" | "sigmoid" | "softrelu")),
        name => matches!(name.trim_start_matches("_npi_"), "clip" | "square" | "sqrt" | "exp" | "abs" | "absolute"),
    }
}

struct Computation(Arc<Form>);

impl Signature for Computation {
    fn ports(&self) -> Option<Vec<Port>> {
        let Form { body, ranged, has_real_weight, .. } = &*self.0;
        let inputs = body.operands.len() + 2 * ranged.len() + if *has_real_weight { 3 } else { 0 };
        Some((0..inputs).map(|at| Port { name: at.to_string(), aux: false, init: None }).collect())
    }

    fn outputs(&self) -> usize {
        self.0.outputs()
    }
}

impl Operator for Computation {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        self.0.compute(args, args.mode)
    }
}
