//! Bringing images of any size to any size.

use remx_tensor::{Args, DType, Op, Outputs, Result, Tensor};

use super::builder::{Builder, Value, varies};
use super::model::{Attr, Call};
use super::rewrite::{marker, output_shape};
use super::size::Size;

/// The stand-in for `BilinearResize2D`.
pub fn lower_bilinear(op: &Op, args: &Args) -> Result<Outputs> {
    // ONNX Runtime has no `Resize` in double precision, but can run the gathers that the operator is made of.
    if args[0].dtype().real() == DType::F64 {
        return op.lower(args);
    }
    let shape = output_shape(op, args)?;
    let images = args[0].to_real()?.contiguous()?;
    let height = new_len(op, "scale_height", images.shape()[2], shape[2])?;
    let width = new_len(op, "scale_width", images.shape()[3], shape[3])?;
    let name = if op.attrs().get("align_corners")?.unwrap_or(true) { "onnx.resize_corners" } else { "onnx.resize" };
    let resized = marker(name, &[&images, &Tensor::concat(&[height, width], 0)?], &[(images.dtype(), &shape)])?;
    Ok(resized[0].cast(args[0].dtype())?.into())
}

/// The length of an axis of the result. One that is rounded is not linear in the old one, so the model computes it.
fn new_len(op: &Op, scale: &str, old: usize, new: usize) -> Result<Tensor> {
    let vector = |len: usize| Tensor::full(DType::I64, &[1], len as i64);
    let old = vector(old)?;
    let odd = old.map(|len| len.modulo(2_i64))?;
    let scaled = |len: &Tensor, scale: f64| len.cast(DType::F32)?.map(|len| len * scale)?.cast(DType::I64);
    let mode = op.attrs().get::<String>("mode")?;
    match (mode.as_deref().unwrap_or("size"), op.attrs().get::<Option<f64>>(scale)?.flatten()) {
        ("size", Some(scale)) => scaled(&old, scale),
        ("odd_scale", Some(scale)) => scaled(&old.sub(&odd)?, scale)?.add(&odd),
        ("to_even_down", _) => old.sub(&odd),
        ("to_even_up", _) => old.add(&odd),
        ("to_odd_down", _) => old.zip(&odd, |len, odd| len + odd - 1_i64),
        ("to_odd_up", _) => old.zip(&odd, |len, odd| len - odd + 1_i64),
        _ => vector(new),
    }
}

/// The stand-in for `AdaptiveAvgPooling2D`.
pub fn lower_adaptive(op: &Op, args: &Args) -> Result<Outputs> {
    let images = args[0].to_real()?;
    let means = marker("onnx.adaptive_average", &[&images], &[(images.dtype(), &output_shape(op, args)?)])?;
    Ok(means[0].cast(args[0].dtype())?.into())
}

impl Builder {
    pub fn interpolate(&mut self, images: &Value, size: &Value, align_corners: bool) -> Result<Value> {
        let kept = self.node("Shape", &[images], vec![("end", Attr::Int(2))]).typed(DType::I64);
        let lens = self.concat(&[&kept, size], 0);
        let places = if align_corners { "align_corners" } else { "pytorch_half_pixel" };
        let attrs = vec![("mode", Attr::Text("linear")), ("coordinate_transformation_mode", Attr::Text(places))];
        let inputs = vec![images.name.clone(), String::new(), String::new(), lens.name];
        Ok(Value { name: self.push(Call { op: "Resize", inputs, attrs }, 1), ..images.clone() })
    }

    pub fn adaptive_average(&mut self, mut images: Value, shape: &[Size]) -> Result<Value> {
        for axis in [3, 2] {
            let mut lens = images.shape.clone();
            let len = std::mem::replace(&mut lens[axis], shape[axis]);
            let count = shape[axis].fixed().ok_or_else(|| varies("the number of windows"))?;
            images = if count == 1 {
                self.with_list("ReduceMean", &images, &[axis as i64])?
            } else if len.fixed().is_some_and(|len| len % count == 0) {
                let mut split = lens.clone();
                split.insert(axis + 1, len / shape[axis]);
                let windows = self.reshape(&images, &split)?;
                let means = self.with_list("ReduceMean", &windows, &[axis as i64 + 1])?;
                self.with_list("Squeeze", &means, &[axis as i64 + 1])?
            } else {
                self.window_means(&images, axis as i64, count)?
            };
            images = images.shaped(&lens);
        }
        Ok(images)
    }

    /// The means of windows that may differ in length. Each is gathered as if it were the longest, and then masked.
    fn window_means(&mut self, images: &Value, axis: i64, count: i64) -> Result<Value> {
        let len = self.len_of(images, axis);
        let windows = self.range(count.into())?;
        let windows = self.unsqueeze(&windows, &[1])?;
        let start = self.evaluate([&windows, &len], |[window, len]| window * len / count)?;
        let end = self.evaluate([&windows, &len], |[window, len]| ((window + 1_i64) * len + (count - 1)) / count)?;
        let longest = self.evaluate([&len], |[len]| len / count + 2_i64)?;
        let taps = self.count_to(&longest)?;
        let positions = self.evaluate([&start, &taps, &end], |[start, tap, end]| (start + tap).min(end - 1_i64))?;
        let mut is_inside = self.evaluate([&start, &taps, &end], |[start, tap, end]| (start + tap).lt(end))?;
        let mut size = self.pointwise("Sub", &[&end, &start]);
        if axis == 2 {
            is_inside = self.unsqueeze(&is_inside, &[2])?;
            size = self.unsqueeze(&size, &[2])?;
        }
        let pixels = self.gather(images, &positions, axis);
        let shares =
            self.evaluate([&pixels, &is_inside, &size], |[x, is_inside, size]| is_inside.select(x / size, 0.0))?;
        let means = self.with_list("ReduceSum", &shares, &[axis + 1])?;
        self.with_list("Squeeze", &means, &[axis + 1])
    }
}
