//! MXNet's quantized layers. Each has the attributes and the inputs of its twin on real numbers, and then the two ends
//! of the range of each input that is quantized.

use remx_tensor::operator::{AttrInfo, Definition, InputInfo, Table, register};

use super::range::{Calibration, Ranged, nearest, steps};
use super::twin;
use crate::nn::{activation::Activation, convolution::Convolution, dense::FullyConnected, pooling::Pooling};
use crate::prelude::*;
use crate::tensor::{indexing::Embedding, join::Concat};

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The twin only picks or moves the integers of its data.
    Select,
    Relu,
    Pool,
    /// A convolution or a fully connected layer.
    Product,
    Embedding,
    BatchNorm,
    Concat,
    Add,
    Mul,
    Rnn,
}

struct Layer {
    rule: Rule,
    twin: Op,
    /// The number of the twin's inputs.
    operands: usize,
    names: &'static [InputInfo],
    calibration: Calibration,
    gives_floats: bool,
}

#[derive(Attrs)]
struct MulOptions {
    /// The lowest value that calibration saw.
    min_calib_range: Option<f64>,
    /// The highest value that calibration saw.
    max_calib_range: Option<f64>,
    /// Give only the real numbers, as `float32`.
    #[attr(default = false)]
    enable_float_output: bool,
}

impl Layer {
    fn new(rule: Rule, twin: &str, names: &'static [InputInfo], attrs: &Attrs) -> Result<Self> {
        let MulOptions { min_calib_range, max_calib_range, enable_float_output } = MulOptions::read(attrs)?;
        let calibration = Calibration { min_calib_range, max_calib_range };
        let gives_floats = rule == Rule::Rnn || (rule == Rule::Mul && enable_float_output);
        let own = ["min_calib_range", "max_calib_range", "enable_float_output", "quantized"];
        let twin = Op::new(twin, attrs.iter().filter(|(name, _)| !own.contains(name)).collect())?;
        let operands = twin.inputs().len();
        match rule {
            Rule::Relu => ensure!(attrs.text("act_type") == Some("relu"), "only act_type='relu' can be quantized"),
            Rule::Pool => {
                let is_known = matches!(attrs.text("pool_type"), None | Some("max" | "avg"));
                ensure!(is_known, "only pool_type='max' and 'avg' can be quantized");
            }
            Rule::Rnn => {
                let is_plain = attrs.text("mode") == Some("lstm") && operands == 4;
                ensure!(is_plain, "only mode='lstm' without use_sequence_length can be quantized");
            }
            Rule::BatchNorm => ensure!(twin.outputs() == 1, "output_mean_var=True cannot be quantized"),
            _ => ensure!(operands > 0, "num_args needs to be positive"),
        }
        Ok(Self { rule, twin, operands, names, calibration, gives_floats })
    }

    /// The operands that have ranges.
    fn ranged(&self) -> std::ops::Range<usize> {
        match self.rule {
            Rule::Product | Rule::Concat | Rule::Add | Rule::Mul => 0..self.operands,
            Rule::Embedding => 1..2,
            _ => 0..1,
        }
    }

    /// The type of the first output, given those of the operands that have ranges.
    fn result_type(&self, ranged: &[Option<DType>]) -> Option<DType> {
        let is_calibrated = self.calibration.range().is_some();
        let common = || {
            let all = ranged.iter().copied().collect::<Option<Vec<_>>>()?;
            Some(if all.contains(&DType::I8) { DType::I8 } else { DType::U8 })
        };
        match self.rule {
            _ if self.gives_floats => Some(DType::F32),
            Rule::Product => Some(DType::I32),
            Rule::Add | Rule::Mul if !is_calibrated => Some(DType::I32),
            Rule::BatchNorm | Rule::Mul => Some(DType::I8),
            _ => common(),
        }
    }

    fn run_twin(&self, inputs: &[Tensor], args: &Args) -> Result<Outputs> {
        let inputs: Tensors = inputs.iter().map(Tensor::detach).collect();
        Ok(self.twin.apply(&inputs, Mode { training: false, ..args.mode }, None)?.0)
    }

    /// The twin's result for other data.
    fn run_on(&self, data: Tensor, args: &Args) -> Result<Tensor> {
        Ok(self.run_twin(&[&[data], &args[1..self.operands]].concat(), args)?.swap_remove(0))
    }

    fn product(&self, inputs: &[Ranged]) -> Result<Ranged> {
        let (mut sums, axis) = twin::sums(&self.twin, &inputs[0].values, &inputs[1].values, DType::I32)?;
        if let Some(bias) = inputs.get(2) {
            let terms = [&bias.decode()?.flatten()?, &inputs[0].step()?, &inputs[1].step()?];
            let bias = map_to(DType::F64, terms, |[bias, a, b]| bias.select((bias / a / b).round_even(), 0.0))?;
            sums = twin::checked_sums(&map_to(DType::F64, [&sums, &bias.along(axis, sums.rank())?], |[a, b]| a + b)?)?;
        }
        Ranged::products(sums, &inputs[0], &inputs[1])
    }

    fn concat(&self, inputs: &[Ranged], dtype: DType, args: &Args) -> Result<Ranged> {
        let reaches: Vec<_> = inputs.iter().map(|input| input.reach.clone()).collect();
        let reach = Tensor::stack(&reaches, 0)?.reduce(Reducer::Max, &[0])?.reshape(&[])?;
        let rescale = |input: &Ranged| Ok(Ranged::encode(&input.decode()?, dtype, reach.clone(), steps(dtype))?.values);
        let parts = inputs.iter().map(rescale).collect::<Result<Vec<_>>>()?;
        Ok(Ranged { values: self.run_twin(&parts, args)?.swap_remove(0), reach })
    }

    /// The recurrence is computed on real numbers. Only its data is quantized, with a scale and a shift for a range.
    fn rnn(&self, args: &Args) -> Result<Outputs> {
        let [scale, shift] = [4, 5].map(|input| args[input].detach().reshape(&[]));
        let x = map_to(DType::F32, [&args[0].detach(), &scale?, &shift?], |[x, scale, shift]| (x - shift) / scale)?;
        self.run_twin(&[&[x], &args[1..self.operands]].concat(), args)
    }
}

impl Signature for Layer {
    fn count(&self, input: usize) -> usize {
        match self.rule {
            Rule::Concat => 3 * self.operands,
            _ => usize::from(self.operands > 2 || !self.names[input].name.ends_with("bias")),
        }
    }

    fn outputs(&self) -> usize {
        if self.gives_floats { self.twin.outputs() } else { 3 }
    }

    fn output_name(&self, index: usize) -> String {
        if self.gives_floats {
            self.twin.output_name(index)
        } else {
            ["output", "min_output", "max_output"][index].into()
        }
    }
}

impl Operator for Layer {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        for (at, operand) in self.ranged().zip(&args[self.ranged()]) {
            let name = self.names.get(at).filter(|_| self.rule != Rule::Concat).map_or("data", |input| input.name);
            ensure!(operand.has_bytes(), "{name} is {}, but needs to be int8 or uint8", operand.dtype());
        }
        let pairs = args[self.ranged()].iter().zip(args[self.operands..].chunks(2));
        let inputs = pairs.map(|(values, ends)| Ranged::new(values, ends)).collect::<Result<Vec<_>>>()?;
        let dtypes: Vec<_> = inputs.iter().map(|input| Some(input.values.dtype())).collect();
        let dtype = self.result_type(&dtypes).unwrap_or_default();
        let calibrated = self.calibration.reach()?;
        let encode = |x: &Tensor, reach| Ranged::encode(x, dtype, reach, steps(dtype))?.outputs();
        let in_same_range =
            |values| Ok([&[values], &args[self.operands..]].concat().iter().map(Tensor::detach).collect());
        match self.rule {
            Rule::Pool if self.twin.attrs().text("pool_type") == Some("avg") => {
                let means = self.run_on(args[0].cast(DType::F32)?, args)?;
                in_same_range(map_to(dtype, [&means], |[mean]| nearest(mean, dtype))?)
            }
            Rule::Select | Rule::Relu | Rule::Pool | Rule::Embedding => {
                in_same_range(self.run_on(args[0].clone(), args)?)
            }
            Rule::Product => self.product(&inputs)?.outputs(),
            Rule::Concat => self.concat(&inputs, dtype, args)?.outputs(),
            Rule::Rnn => self.rnn(args),
            Rule::BatchNorm => {
                let reach = calibrated.ok_or_else(|| invalid!("it needs min_calib_range and max_calib_range"))?;
                encode(&self.run_on(inputs[0].decode()?, args)?, reach)
            }
            Rule::Add => {
                let reach = calibrated.map_or_else(|| inputs[0].reach.add(&inputs[1].reach), Ok)?;
                encode(&inputs[0].decode()?.add(&inputs[1].decode()?)?, reach)
            }
            Rule::Mul => match (calibrated, inputs[0].decode()?.mul(&inputs[1].decode()?)?) {
                (_, reals) if self.gives_floats => Ok(reals.into()),
                (Some(reach), reals) => encode(&reals, reach),
                (None, _) => {
                    let products = map_to(DType::I32, [&inputs[0].values, &inputs[1].values], |[a, b]| a * b)?;
                    Ranged::products(products, &inputs[0], &inputs[1])?.outputs()
                }
            },
        }
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        (self.operands..facts.inputs()).try_for_each(|end| facts.require(end, [1]))?;
        twin::infer(&self.twin, facts, 0..self.operands)
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        let is_all_data = matches!(self.rule, Rule::Concat | Rule::Add | Rule::Mul);
        let data = if is_all_data { self.operands } else { 1 };
        for (at, input) in inputs.iter_mut().enumerate().skip(data) {
            input.get_or_insert(if self.ranged().contains(&at) { DType::I8 } else { DType::F32 });
        }
        outputs.fill(Some(DType::F32));
        outputs[0] = self.result_type(&inputs[self.ranged()]);
        true
    }
}

const fn input(name: &'static str) -> InputInfo {
    let list = matches!(name.as_bytes(), b"arg");
    let aux = matches!(name.as_bytes(), b"moving_mean" | b"moving_var");
    InputInfo { list, aux, ..InputInfo::plain(name) }
}

const NONE: Option<&[AttrInfo]> = Some(&[]);
const NORM: Option<&[AttrInfo]> = Some(crate::nn::batch_norm::Options::ATTRS);

macro_rules! layers {
    ($(
        $(#[doc = $doc:expr])* $name:ident $(| $alias:ident)* ($($input:ident),*)
        = $rule:ident($twin:ident, $attrs:expr);
    )*) => {$(
        const _: () = {
            const INPUTS: &[InputInfo] = &[$(input(stringify!($input))),*];
            register!(Definition {
                name: stringify!($name),
                aliases: &[$(stringify!($alias)),*],
                doc: concat!($($doc, "\n"),*),
                inputs: INPUTS,
                attrs: $attrs,
                build: |attrs| Ok(Box::new(Layer::new(Rule::$rule, stringify!($twin), INPUTS, attrs)?)),
            });
        };
    )*};
}

layers! {
    /// `Convolution` of eight-bit integers. It gives the exact sums as `int32`, and the ends of their range.
    _contrib_quantized_conv | _npx_quantized_conv
        (data, weight, bias, min_data, max_data, min_weight, max_weight, min_bias, max_bias)
        = Product(Convolution, Some(Convolution::ATTRS));
    /// `FullyConnected` on eight-bit integers. It gives the exact sums as `int32`, and the ends of their range.
    _contrib_quantized_fully_connected | _npx_quantized_fully_connected
        (data, weight, bias, min_data, max_data, min_weight, max_weight, min_bias, max_bias)
        = Product(FullyConnected, Some(FullyConnected::ATTRS));
    /// `Pooling` of eight-bit integers, which keep their range. An average is rounded to the nearest.
    _contrib_quantized_pooling | _npx_quantized_pooling (data, min_data, max_data)
        = Pool(Pooling, Some(Pooling::ATTRS));
    /// ReLU of eight-bit integers, which keep their range.
    _contrib_quantized_act | _npx_quantized_act (data, min_data, max_data) = Relu(Activation, Some(Activation::ATTRS));
    /// `Flatten` of eight-bit integers, which keep their range.
    _contrib_quantized_flatten | _npx_quantized_flatten (data, min_data, max_data) = Select(Flatten, NONE);
    /// `Reshape` of eight-bit integers, which keep their range.
    _contrib_quantized_reshape (data, min_data, max_data) = Select(Reshape, None);
    /// `npx.reshape` of eight-bit integers, which keep their range.
    _npx_quantized_reshape (data, min_data, max_data) = Select(_npx_reshape, None);
    /// `transpose` of eight-bit integers, which keep their range.
    _contrib_quantized_transpose (data, min_data, max_data) = Select(transpose, None);
    /// `np.transpose` of eight-bit integers, which keep their range.
    _npx_quantized_transpose (data, min_data, max_data) = Select(_np_transpose, None);
    /// Looks up rows of an `int8` weight, which keep its range.
    _contrib_quantized_embedding | _npx_quantized_embedding (data, weight, min_weight, max_weight)
        = Embedding(Embedding, Some(Embedding::ATTRS));
    /// `BatchNorm` of eight-bit integers, with the moving statistics. It gives `int8` in the calibrated range.
    _contrib_quantized_batch_norm (data, gamma, beta, moving_mean, moving_var, min_data, max_data)
        = BatchNorm(BatchNorm, NORM);
    /// `quantized_batch_norm`, followed by ReLU.
    _contrib_quantized_batch_norm_relu (data, gamma, beta, moving_mean, moving_var, min_data, max_data)
        = BatchNorm(_contrib_BatchNormWithReLU, NORM);
    /// Joins `num_args` arrays of eight-bit integers in the widest of their ranges, whose ends follow them in pairs.
    _contrib_quantized_concat (arg) = Concat(Concat, Some(Concat::ATTRS));
    /// Adds eight-bit integers. The sum has eight bits in a calibrated range, and is `int32` without one.
    _contrib_quantized_elemwise_add | _npx_quantized_elemwise_add (lhs, rhs, lhs_min, lhs_max, rhs_min, rhs_max)
        = Add(elemwise_add, Some(Calibration::ATTRS));
    /// `quantized_elemwise_add`, with broadcasting.
    _contrib_quantized_npi_add | _npx_quantized_npi_add (lhs, rhs, lhs_min, lhs_max, rhs_min, rhs_max)
        = Add(_npi_add, Some(Calibration::ATTRS));
    /// Multiplies eight-bit integers. The product is `int8` in a calibrated range, and `int32` without one.
    _contrib_quantized_elemwise_mul | _npx_quantized_elemwise_mul (lhs, rhs, lhs_min, lhs_max, rhs_min, rhs_max)
        = Mul(elemwise_mul, Some(MulOptions::ATTRS));
    /// An LSTM, with the attributes of `RNN`, on the results of `quantize_asym`. It computes in `float32`.
    _contrib_quantized_rnn | _npx_contrib_quantized_rnn (data, parameters, state, state_cell, data_scale, data_shift)
        = Rnn(RNN, None);
}
