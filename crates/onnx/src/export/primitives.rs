//! What each primitive is in ONNX.

use remx_tensor::ir::Primitive;
use remx_tensor::primitive::{Accumulator, Bounds, Convolution, Distribution, Reducer, Window};
use remx_tensor::{DType, Result, bail, ensure, program_of};

use super::builder::{Attrs, Builder, Value, varies};
use super::exporter::{Exporter, Part};
use super::model::{Attr, type_code};
use super::size::{Size, Strided};
use super::views::cuts;

fn int(name: &'static str, value: impl TryInto<i64>) -> (&'static str, Attr) {
    (name, Attr::Int(value.try_into().unwrap_or(i64::MAX)))
}

fn ints(name: &'static str, windows: &[Window], read: fn(&Window) -> usize) -> (&'static str, Attr) {
    (name, Attr::Ints(windows.iter().map(|window| read(window) as i64).collect()))
}

/// The attributes that convolutions and pools share. `pads` has the starts of all the axes, and then their ends.
fn window_attrs(windows: &[Window], pads: Vec<i64>) -> Attrs {
    let mut attrs = vec![ints("kernel_shape", windows, |w| w.size), ints("strides", windows, |w| w.stride)];
    attrs.extend(windows.iter().any(|w| w.dilation > 1).then(|| ints("dilations", windows, |w| w.dilation)));
    attrs.push(("pads", Attr::Ints(pads)));
    attrs
}

/// The padding at the start of each axis, and then that at its end, with which images of `lens` give `counts` windows.
fn pads(windows: &[Window], lens: &[Size], counts: &[Size]) -> Result<Vec<i64>> {
    let ends = windows.iter().zip(lens).zip(counts).map(|((window, &len), &count)| {
        let [pad, span, stride] = [window.pad, window.span(), window.stride].map(|number| number as i64);
        let fits = |end: &i64| (len + (pad + end - span).into()) / stride.into() + Size::ONE == count;
        let reaches = |end: &i64| len.always(|len| len + pad + end >= span);
        [pad].into_iter().chain(0..pad + span + stride).filter(reaches).find(fits).ok_or_else(|| varies("the padding"))
    });
    windows.iter().map(|window| Ok(window.pad as i64)).chain(ends).collect()
}

impl Exporter {
    /// The outputs of a primitive, which is given at each probe. One that is stored row-major may come in any shape.
    pub fn primitive(&mut self, probes: &[&Primitive], inputs: &[Part], outputs: &[Part]) -> Result<Vec<Value>> {
        let output = &outputs[0];
        let shape = outputs[0].shape();
        // Only the primitives that hold sizes may differ between the probes.
        let holds_sizes = matches!(
            probes[0],
            Primitive::Assign(_)
                | Primitive::Map(..)
                | Primitive::Reduce(..)
                | Primitive::Scatter { .. }
                | Primitive::CheckIndices { .. }
        );
        if !holds_sizes && probes.iter().any(|other| *other != probes[0]) {
            return Err(varies("its computation"));
        }
        let result = match probes[0] {
            Primitive::Copy => self.read_as(&inputs[0], shape)?,
            Primitive::Concat(axis) => {
                let parts = inputs.iter().filter(|part| part.shape()[*axis] != Size::ZERO);
                let parts = parts.map(|part| self.read(part)).collect::<Result<Vec<_>>>()?;
                self.graph.node("Concat", &parts.iter().collect::<Vec<_>>(), vec![int("axis", *axis)]).shaped(shape)
            }
            Primitive::Assign(_) => {
                let parts =
                    probes.iter().filter_map(|x| if let Primitive::Assign(part) = x { Some(part) } else { None });
                let part = Strided::of(&parts.collect::<Vec<_>>()).ok_or_else(|| varies("a slice"))?;
                self.assign(&inputs[0], &inputs[1], &part, &output.layout)?
            }
            Primitive::Map(program, _) if program.is_identity() && inputs[0].dtype == output.dtype => {
                self.read_as(&inputs[0], shape)?
            }
            Primitive::Map(_, wide) => {
                let results = self.run(probes, inputs, *wide)?;
                let store = |(result, output): (&Value, &Part)| {
                    let result = self.graph.cast(result, output.dtype);
                    self.graph.expand(&result, shape)
                };
                return results.iter().zip(outputs).map(store).collect();
            }
            Primitive::Reduce(_, how, whole) => {
                let len = |x: &&Primitive, axis: usize| match x {
                    Primitive::Reduce(.., whole) => whole.get(axis).map_or(0, |&len| len as i64),
                    _ => 0,
                };
                let whole: Vec<_> = (0..whole.len()).map(|axis| Size::of(probes, |x| len(x, axis))).collect();
                let terms = self.run(probes, inputs, output.dtype)?;
                return terms.iter().map(|terms| self.graph.reduce(*how, terms, &whole, output)).collect();
            }
            Primitive::Scan(Reducer::Sum) => {
                let rows = self.read(&inputs[0])?;
                let axis = self.graph.scalar(DType::I64, -1_i64)?;
                self.graph.node("CumSum", &[&rows, &axis], vec![])
            }
            Primitive::Scan(how) => bail!("ONNX has running totals only of sums, not of a {how:?}"),
            Primitive::Sort { descending } => {
                let rows = self.read(&inputs[0])?;
                let kept = &shape[shape.len() - 1..];
                let name = if kept == [Size::ONE] {
                    self.graph.node(if *descending { "ArgMax" } else { "ArgMin" }, &[&rows], vec![int("axis", -1)]).name
                } else {
                    let kept = self.graph.sizes(kept)?;
                    self.graph.push(Builder::call("TopK", &[&rows, &kept], vec![int("largest", *descending)]), 2)
                };
                Value { name, dtype: DType::I64, shape: shape.to_vec() }
            }
            Primitive::Gather(bounds) => self.gather(&inputs[0], &inputs[1], *bounds)?,
            Primitive::Scatter { bounds, add, .. } => {
                let len = Size::of(probes, |x| if let Primitive::Scatter { len, .. } = x { *len as i64 } else { 0 });
                let old = self.read_as(&inputs[0], shape)?;
                let updates = self.read(&inputs[2])?;
                let each = inputs[1].shape();
                if each.contains(&Size::ZERO) {
                    return Ok(vec![old]);
                }
                let indices = self.indices(&inputs[1], len, *bounds)?;
                let old = self.graph.reshape(&old, &[each[0], len, each[2]])?;
                let indices = self.graph.expand(&indices, each)?;
                let updates = self.graph.reshape(&updates, each)?;
                let attrs = vec![int("axis", 1), ("reduction", Attr::Text(if *add { "add" } else { "none" }))];
                self.graph.node("ScatterElements", &[&old, &indices, &updates], attrs)
            }
            Primitive::CheckIndices { .. } => {
                let len = |x: &&Primitive| if let Primitive::CheckIndices { len, .. } = x { *len as i64 } else { 0 };
                let indices = self.read(&inputs[0])?;
                // A runtime checks the indices of a gather, and counts negative ones from the end.
                let all = self.graph.range(Size::of(probes, len))?;
                self.graph.node("Gather", &[&all, &indices], vec![]).shaped(shape)
            }
            Primitive::Gemm(sums) => {
                let result = self.matmul(sums, inputs, shape)?;
                self.graph.cast(&result, output.dtype)
            }
            Primitive::Conv(form, sums) => {
                let pads = pads(&form.windows, &inputs[0].shape()[2..], &shape[2..])?;
                let images = self.convolve("Conv", form, window_attrs(&form.windows, pads), sums, inputs)?;
                self.graph.cast(&images.shaped(shape), output.dtype)
            }
            Primitive::ConvInputGradient(form, sums) => {
                let attrs = transposed_attrs(&form.windows, &inputs[0].shape()[2..], &shape[2..])?;
                let images = self.convolve("ConvTranspose", form, attrs, sums, inputs)?;
                self.graph.cast(&images.shaped(shape), output.dtype)
            }
            Primitive::Pool(windows, how) => {
                let images = self.read(&inputs[0])?;
                self.graph.pool(images, windows, *how, shape)?
            }
            Primitive::ConvFilterGradient(..) | Primitive::PoolGradient(..) => {
                bail!("ONNX has no gradient of a filter or of a pool, which this is computed as")
            }
            Primitive::Softmax { log } => {
                let rows = self.read(&inputs[0])?;
                self.graph.node(if *log { "LogSoftmax" } else { "Softmax" }, &[&rows], vec![int("axis", -1)])
            }
            Primitive::Iota => self.graph.range(shape[0])?,
            Primitive::Random(distribution) => {
                let op = if *distribution == Distribution::Normal { "RandomNormalLike" } else { "RandomUniformLike" };
                let zero = self.graph.scalar(output.dtype, 0.0)?;
                let like = self.graph.expand(&zero, shape)?;
                let call = Builder::call(op, &[&like], vec![int("dtype", type_code(output.dtype))]);
                Value { name: self.graph.push(call, 1), ..like }
            }
        };
        Ok(vec![result])
    }

    fn read_as(&mut self, part: &Part, shape: &[Size]) -> Result<Value> {
        let value = self.read_unrepeated(part)?;
        self.graph.expand(&value, shape)
    }

    /// Runs the program of a `Map` or a `Reduce`.
    fn run(&mut self, probes: &[&Primitive], inputs: &[Part], wide: DType) -> Result<Vec<Value>> {
        let programs = probes.iter().filter_map(|primitive| match primitive {
            Primitive::Map(program, _) | Primitive::Reduce(program, ..) => Some(program),
            _ => None,
        });
        let inputs = inputs.iter().map(|input| self.read_unrepeated(input)).collect::<Result<Vec<_>>>()?;
        self.graph.program(&programs.collect::<Vec<_>>(), &inputs, wide)
    }

    /// `old`, with `new` in a part of the layout `whole`.
    fn assign(&mut self, old: &Part, new: &Part, part: &Strided, whole: &Strided) -> Result<Value> {
        let old = self.read_unrepeated(old)?;
        if part.shape.contains(&Size::ZERO) {
            return self.graph.expand(&old, &whole.shape);
        }
        let new = self.read_as(new, &part.shape)?;
        let block = cuts(part, whole)
            .filter(|cuts| cuts.iter().map(|cut| (cut.len, cut.step)).eq(part.shape.iter().map(|&len| (len, 1))));
        if let Some(cuts) = block
            && Size::product(&old.shape) == Size::ONE
            && !whole.shape.is_empty()
        {
            let after = cuts.iter().zip(&whole.shape).map(|(cut, &len)| len - cut.start - cut.len);
            let margins = self.graph.sizes(&cuts.iter().map(|cut| cut.start).chain(after).collect::<Vec<_>>())?;
            let filler = self.graph.reshape(&old, &[])?;
            return Ok(self.graph.node("Pad", &[&new, &margins, &filler], vec![]).shaped(&whole.shape));
        }
        let old = self.graph.expand(&old, &whole.shape)?;
        let positions = self.graph.positions(part)?;
        let old = self.graph.flat(&old, whole)?;
        let count = [Size::product(&part.shape)];
        let positions = self.graph.reshape(&positions, &count)?;
        let new = self.graph.reshape(&new, &count)?;
        let flat = self.graph.node("ScatterElements", &[&old, &positions, &new], vec![]);
        self.graph.view(&flat, &Strided::row_major(&flat.shape), whole)
    }

    /// Indices into an axis of length `len`. ONNX itself does what [`Bounds::Raise`] asks.
    fn indices(&mut self, part: &Part, len: Size, bounds: Bounds) -> Result<Value> {
        let indices = self.read_unrepeated(part)?;
        Ok(match bounds {
            Bounds::Raise => indices,
            Bounds::Clip => {
                let first = self.graph.size(Size::ZERO)?;
                let last = self.graph.size(len - Size::ONE)?;
                self.graph.node("Clip", &[&indices, &first, &last], vec![])
            }
            Bounds::Wrap => {
                let len = self.graph.size(len)?;
                self.graph.node("Mod", &[&indices, &len], vec![])
            }
        })
    }

    fn gather(&mut self, data: &Part, indices: &Part, bounds: Bounds) -> Result<Value> {
        let shape = indices.shape();
        let at = self.indices(indices, data.shape()[1], bounds)?;
        if [at.shape[0], at.shape[2]] != [Size::ONE; 2] {
            let data = self.read(data)?;
            let at = self.graph.expand(&at, shape)?;
            return Ok(self.graph.node("GatherElements", &[&data, &at], vec![int("axis", 1)]).shaped(shape));
        }
        // The table of an embedding keeps its two axes.
        let kept: &[usize] = if shape[0] == Size::ONE { &[1, 2] } else { &[0, 1, 2] };
        let data = self.read(&data.permuted(kept))?;
        let at = self.graph.reshape(&at, &at.shape[1..2])?;
        let at = self.graph.expand(&at, &shape[1..2])?;
        Ok(self.graph.node("Gather", &[&data, &at], vec![int("axis", kept.len() - 2)]).shaped(&shape[kept[0]..]))
    }

    /// An operand in the type of the sums, since ONNX has no accumulator.
    fn read_for(&mut self, sums: &Accumulator, part: &Part) -> Result<Value> {
        ensure!(sums.dtype.is_float(), "exact int32 sums of 8-bit products cannot be exported");
        let value = self.read(part)?;
        Ok(self.graph.cast(&value, sums.dtype))
    }

    /// Before a compiler has fused anything, a bias is the whole of an epilogue.
    fn bias(&mut self, sums: &Accumulator, inputs: &[Part]) -> Result<Option<Value>> {
        if sums.epilogue.is_identity() {
            return Ok(None);
        }
        ensure!(sums.epilogue == program_of(|[sum, bias]| [sum + bias]), "a fused GEMM cannot be exported");
        self.read_for(sums, &inputs[2].permuted(&[0])).map(Some)
    }

    fn matmul(&mut self, sums: &Accumulator, inputs: &[Part], shape: &[Size]) -> Result<Value> {
        let bias = self.bias(sums, inputs)?;
        let a = self.read_for(sums, &inputs[0])?;
        if shape.len() > 2 {
            let b = self.read_for(sums, &inputs[1])?;
            let result = self.graph.node("MatMul", &[&a, &b], vec![]).shaped(shape);
            return Ok(bias.map_or(result.clone(), |bias| self.graph.pointwise("Add", &[&result, &bias])));
        }
        // A weight stays as it is stored.
        let transposed = inputs[1].layout.strides[0] == Size::ONE;
        let b = self.read_for(sums, &inputs[1].permuted(if transposed { &[1, 0] } else { &[0, 1] }))?;
        let operands: Vec<_> = [&a, &b].into_iter().chain(&bias).collect();
        Ok(self.graph.node("Gemm", &operands, vec![int("transB", transposed)]).shaped(shape))
    }

    fn convolve(
        &mut self,
        op: &'static str,
        form: &Convolution,
        mut attrs: Attrs,
        sums: &Accumulator,
        inputs: &[Part],
    ) -> Result<Value> {
        let images = self.read_for(sums, &inputs[0])?;
        let filter = self.read_for(sums, &inputs[1])?;
        let bias = self.bias(sums, inputs)?;
        attrs.push(int("group", form.groups));
        Ok(self.graph.node(op, &[&images, &filter].into_iter().chain(&bias).collect::<Vec<_>>(), attrs))
    }
}

/// The attributes of a transposed convolution that spreads images of `counts` into images of `lens`.
fn transposed_attrs(windows: &[Window], counts: &[Size], lens: &[Size]) -> Result<Attrs> {
    let excess = windows.iter().zip(counts).zip(lens).map(|((window, &count), &len)| {
        let reach =
            (count - Size::ONE) * (window.stride as i64).into() + (window.span() as i64 - window.pad as i64).into();
        (reach - len).fixed().ok_or_else(|| varies("the padding"))
    });
    let excess = excess.collect::<Result<Vec<_>>>()?;
    let pads = windows.iter().map(|window| window.pad as i64).chain(excess.iter().map(|&over| over.max(0)));
    let mut attrs = window_attrs(windows, pads.collect());
    attrs.push(("output_padding", Attr::Ints(excess.iter().map(|&over| (-over).max(0)).collect())));
    Ok(attrs)
}

impl Builder {
    fn reduce(&mut self, how: Reducer, terms: &Value, whole: &[Size], output: &Part) -> Result<Value> {
        let terms = self.cast(terms, output.dtype);
        let terms = self.expand(&terms, whole)?;
        let mut shape = vec![Size::ONE; whole.len() - output.shape().len()];
        shape.extend(output.shape());
        let axes: Vec<_> =
            whole.iter().zip(&shape).zip(0..).filter(|((a, b), _)| a != b).map(|found| found.1).collect();
        let op = match how {
            Reducer::Sum => "ReduceSum",
            Reducer::Product => "ReduceProd",
            Reducer::Max => "ReduceMax",
            Reducer::Min => "ReduceMin",
        };
        if axes.is_empty() {
            return Ok(terms);
        }
        let axes = self.integers(&axes)?;
        Ok(self.node(op, &[&terms, &axes], vec![]).shaped(&shape))
    }

    fn pool(&mut self, mut images: Value, windows: &[Window], how: Reducer, shape: &[Size]) -> Result<Value> {
        let mut pads = pads(windows, &images.shape[2..], &shape[2..])?;
        // Runtimes refuse a window that could lie wholly in the padding.
        if pads.iter().zip(windows.iter().cycle()).any(|(&pad, window)| pad >= window.size as i64) {
            let (starts, ends) = pads.split_at(windows.len());
            let margins = self.integers(&[&[0, 0], starts, &[0, 0], ends].concat())?;
            let filler = self.scalar(images.dtype, if how == Reducer::Max { f64::NEG_INFINITY } else { 0.0 })?;
            images = self.node("Pad", &[&images, &margins, &filler], vec![]);
            pads.fill(0);
        }
        let mut attrs = window_attrs(windows, pads);
        if how == Reducer::Max {
            return Ok(self.node("MaxPool", &[&images], attrs).shaped(shape));
        }
        ensure!(windows.iter().all(|window| window.dilation == 1), "ONNX cannot dilate the windows of a sum");
        attrs.push(int("count_include_pad", 1));
        let taps = windows.iter().map(|window| window.size).product::<usize>() as f64;
        let means = self.node("AveragePool", &[&images], attrs).shaped(shape);
        self.evaluate([&means], |[mean]| mean * taps)
    }
}
