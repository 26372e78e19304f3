//! Fixes the ranges of the data of quantized layers, and folds all that is then constant into two vectors for each.

use std::collections::HashMap;
use std::sync::Arc;

use remx_tensor::{DType, Op, Result, Tensor, attrs, ensure, invalid, map_many};
use rustc_hash::{FxHashMap, FxHashSet};

use super::values::stays_finite;
use super::weights::{batch_norm_as_affine, has_channels_second, mean_rounding_error};
use super::{ADDITIONS, CONV, DENSE, Parameters, SUFFIX, call, variable};
use crate::{Entry, Node, Symbol};

/// How many poolings and concatenations the rounding of a value is moved ahead of.
const MAX_HOISTS: usize = 4;

/// The type that data is quantized to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signedness {
    /// `int8`, evenly around zero.
    Signed,
    /// `uint8`, across the whole range. A convolution pads with zeros, so it takes `int8` if its data can be negative.
    Unsigned,
}

/// What calibration saw of a value.
pub struct Statistics {
    /// The lowest and the highest number to keep.
    pub range: (f64, f64),
    /// The mean at each position along the second axis, and along the last. Either is empty if it is not known.
    pub means: [Vec<f32>; 2],
}

/// A real number is `(integer - zero_point) · scale`.
#[derive(Clone, Copy, PartialEq)]
struct Encoding {
    dtype: DType,
    scale: f64,
    zero_point: f64,
}

impl Encoding {
    /// There is none for a range that holds only zero, which says nothing of other data.
    fn of((low, high): (f64, f64), signedness: Signedness, is_padded: bool) -> Option<Self> {
        let low = low.min(0.0);
        let high = high.max(0.0);
        let encoding = if signedness == Signedness::Signed || (is_padded && low < 0.0) {
            Self { dtype: DType::I8, scale: high.max(-low) / 127.0, zero_point: 0.0 }
        } else {
            Self {
                dtype: DType::U8,
                scale: (high - low) / 255.0,
                zero_point: (-low / (high - low) * 255.0).round().abs(),
            }
        };
        (encoding.scale as f32).is_normal().then_some(encoding)
    }
}

/// A node's id, and one of its outputs.
type Key = (usize, usize);

fn key(entry: &Entry) -> Key {
    (entry.node.id(), entry.output)
}

/// A copy of a graph from [`quantize_layers`](super::quantize_layers), in which each layer whose data has
/// statistics keeps to their range. Also gives the parameters that are new.
pub fn calibrate(
    graph: &Symbol,
    parameters: &Parameters,
    statistics: &HashMap<String, Statistics>,
    signedness: Signedness,
) -> Result<(Symbol, Parameters)> {
    let mut readers = FxHashMap::<Key, Vec<Option<Arc<Node>>>>::default();
    for node in graph.nodes() {
        for input in &node.inputs {
            readers.entry(key(input)).or_default().push(Some(node.clone()));
        }
    }
    for output in &graph.outputs {
        readers.entry(key(output)).or_default().push(None);
    }
    let mut pass = Calibration {
        parameters,
        statistics,
        signedness,
        readers,
        quantized: FxHashMap::default(),
        finite: FxHashMap::default(),
        folded: FxHashSet::default(),
        made: Parameters::new(),
    };
    let calibrated = graph.try_rewrite(|node, inputs| pass.rewrite(node, inputs))?;
    Ok((calibrated, pass.made))
}

struct Calibration<'a> {
    parameters: &'a Parameters,
    statistics: &'a HashMap<String, Statistics>,
    signedness: Signedness,
    /// The nodes that read each value of the old graph, with `None` for the caller.
    readers: FxHashMap<Key, Vec<Option<Arc<Node>>>>,
    /// The quantized forms of values of the new graph.
    quantized: FxHashMap<Key, Vec<(Encoding, Entry)>>,
    /// The values of the new graph that hold no NaN or infinity, or that a run has searched for them. Each is kept, so
    /// that no other node takes its id.
    finite: FxHashMap<Key, Entry>,
    /// The BatchNorm nodes that their layers have taken over.
    folded: FxHashSet<usize>,
    made: Parameters,
}

impl<'a> Calibration<'a> {
    fn rewrite(&mut self, node: &Arc<Node>, inputs: Vec<Entry>) -> Result<Vec<Entry>> {
        let replacement = match &node.op {
            Some(_) if self.folded.contains(&node.id()) => Some(inputs[0].clone()),
            Some(op) if matches!(op.name(), CONV | DENSE) => self.layer(node, op, &inputs)?,
            Some(op) if ADDITIONS.contains(&op.name()) => self.residual_sum(node, &inputs)?,
            _ => None,
        };
        let outputs = replacement.map_or_else(|| node.copy(&node.name, inputs), |entry| vec![entry]);
        if let Some(first) = outputs.first()
            && stays_finite(first, |input| self.is_finite(input))
        {
            self.finite.insert(key(first), first.clone());
        }
        Ok(outputs)
    }

    fn is_finite(&self, value: &Entry) -> bool {
        self.finite.contains_key(&key(value))
    }

    fn parameter(&self, entry: &Entry) -> Option<&'a Tensor> {
        self.parameters.get(&entry.node.name).filter(|_| entry.node.op.is_none())
    }

    fn layer(&mut self, node: &Arc<Node>, op: &Op, inputs: &[Entry]) -> Result<Option<Entry>> {
        let data = node.inputs[0].name();
        let Some(&Statistics { range: (low, high), ref means }) = self.statistics.get(&data) else { return Ok(None) };
        ensure!(low.is_finite() && high.is_finite() && low <= high, "its data, '{data}', ranges from {low} to {high}");
        let Some(encoding) = Encoding::of((low, high), self.signedness, op.name() == CONV) else { return Ok(None) };
        let [weight, step] = [1, 2].map(|input| {
            let entry = &node.inputs[input];
            self.parameter(entry).ok_or_else(|| invalid!("'{}' is not among the parameters", entry.node.name))
        });
        let weight = weight?;
        let step = step?;
        let mut bias = match node.inputs.get(3).map(|bias| self.parameter(bias)) {
            Some(Some(bias)) => bias.flatten()?,
            Some(None) => return Ok(None),
            None => step.full_like(0.0)?,
        };

        let real = node.inputs[1].node.name.strip_suffix(SUFFIX).and_then(|name| self.parameters.get(name));
        if let Some(real) = real
            && let Some(lost) = mean_rounding_error(op, real, weight, step, means)?
        {
            bias = bias.add(&lost)?;
        }

        let norm = self.batch_norm_after(node, op);
        let [factor, term] = match &norm {
            Some((_, op, vectors)) => batch_norm_as_affine(op, vectors)?,
            None => [step.full_like(1.0)?, step.full_like(0.0)?],
        };
        let totals = weight.flatten_from(1)?.cast(DType::F32)?.sum(&[1])?.flatten()?;
        let [scale, shift] = map_many([step, &bias, &totals, &factor, &term], |[step, bias, total, factor, term]| {
            let scale = step * encoding.scale;
            [scale * factor, (bias - total * encoding.zero_point * scale) * factor + term]
        })?;

        let last = norm.as_ref().map_or(node, |norm| &norm.0);
        self.folded.extend(norm.as_ref().map(|norm| norm.0.id()));
        let data = self.quantize(&inputs[0], encoding, MAX_HOISTS)?;
        let scale = self.new_parameter(format!("{}_scale", node.name), scale)?;
        let shift = self.new_parameter(format!("{}_shift", node.name), shift)?;
        let op = Op::new(op.name(), op.attrs().clone().with("no_bias", false))?;
        Ok(Some(call(&last.name, op, vec![data, inputs[1].clone(), scale, shift])))
    }

    /// The `BatchNorm` along a layer's channels that alone reads it, with its operator and its four vectors.
    fn batch_norm_after(&self, layer: &Node, op: &Op) -> Option<(Arc<Node>, Op, Vec<Tensor>)> {
        let [Some(reader)] = &self.readers.get(&(layer.id(), 0))?[..] else { return None };
        let norm = reader.op.as_ref().filter(|norm| norm.name() == "BatchNorm" && norm.outputs() == 1)?;
        let channel_axis = match op.name() {
            CONV if !has_channels_second(op) => -1,
            DENSE if op.attrs().get("flatten").ok()? == Some(false) => -1,
            _ => 1,
        };
        if norm.attrs().get::<isize>("axis").ok()?.unwrap_or(1) != channel_axis {
            return None;
        }
        let vectors = reader.inputs[1..].iter().map(|input| self.parameter(input).cloned()).collect::<Option<_>>()?;
        Some((reader.clone(), norm.clone(), vectors))
    }

    /// A sum that takes a residual as the integers that convolutions read, if nothing else needs its real numbers.
    fn residual_sum(&self, node: &Node, inputs: &[Entry]) -> Result<Option<Entry>> {
        let is_conv = |reader: &Node| reader.op.as_ref().is_some_and(|op| op.name() == CONV);
        let fits = |reader: &Option<Arc<Node>>| reader.as_ref().is_some_and(|x| is_conv(x) || x.id() == node.id());
        for side in 0..2 {
            let only_those = self.readers[&key(&node.inputs[side])].iter().all(fits);
            let Some([(encoding, residual)]) = self.quantized.get(&key(&inputs[side])).map(Vec::as_slice) else {
                continue;
            };
            if only_those && encoding.zero_point == 0.0 {
                let op = Op::new("_remx_quantized_add", attrs!(scale = encoding.scale))?;
                return Ok(Some(call(&node.name, op, vec![inputs[1 - side].clone(), residual.clone()])));
            }
        }
        Ok(None)
    }

    /// A value of the new graph as integers. Maximum pooling and concatenation commute with rounding, so it goes first.
    /// The search for NaN does not: a mask of minus infinity may be gone after the pooling.
    fn quantize(&mut self, value: &Entry, encoding: Encoding, hoists: usize) -> Result<Entry> {
        let mut known = self.quantized.get(&key(value)).into_iter().flatten();
        if let Some((_, entry)) = known.find(|form| form.0 == encoding) {
            return Ok(entry.clone());
        }
        let name = format!("{}_quantize", value.name());
        let is_finite = self.is_finite(value);
        let entry = match &value.node.op {
            Some(op) if hoists > 0 && is_finite && commutes_with_rounding(op) => {
                let inputs = value.node.inputs.iter().map(|input| self.quantize(input, encoding, hoists - 1));
                call(&name, op.clone(), inputs.collect::<Result<_>>()?)
            }
            _ => {
                let Encoding { dtype, scale, zero_point } = encoding;
                let attrs = attrs!(scale = scale, zero_point = zero_point as i64, dtype = dtype);
                let op = Op::new("_remx_quantize", attrs.with("assume_finite", is_finite))?;
                call(&name, op, vec![value.clone()])
            }
        };
        self.finite.extend([value, &entry].map(|each| (key(each), each.clone())));
        self.quantized.entry(key(value)).or_default().push((encoding, entry.clone()));
        Ok(entry)
    }

    /// A variable for a vector. Nodes may share a name, so its own is lengthened until it is free.
    fn new_parameter(&mut self, stem: String, vector: Tensor) -> Result<Entry> {
        let mut name = stem.clone();
        let mut number = self.made.len();
        while self.made.contains_key(&name) || self.parameters.contains_key(&name) {
            name = format!("{stem}{number}");
            number += 1;
        }
        let is_finite = vector.to_vec::<f32>()?.iter().all(|value| value.is_finite());
        ensure!(is_finite, "its bias or its BatchNorm holds NaN or infinity");
        let entry = variable(&name, DType::F32, vector.shape())?;
        self.made.insert(name, vector);
        Ok(entry)
    }
}

fn commutes_with_rounding(op: &Op) -> bool {
    match op.name() {
        "Pooling" => op.attrs().text("pool_type").is_none_or(|kind| kind == "max"),
        name => matches!(name, "Concat" | "_npi_concatenate"),
    }
}
