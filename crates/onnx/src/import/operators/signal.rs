//! Windows and Fourier transforms. A complex number lies along a last axis of two.

use std::f64::consts::TAU;

use super::positions;
use super::prelude::*;
use super::shape::zero_padded;

operators! {
    BlackmanWindow "size:value -> output_datatype|float32" Taper = |own, call| own.lower(call, [0.42, 0.5, 0.08]);
    DFT "x length?:value axis?:value -> x" Fourier = Fourier::lower;
    HammingWindow "size:value -> output_datatype|float32" Taper = |own, call| {
        own.lower(call, [own.alpha.unwrap_or(0.54), own.beta.unwrap_or(0.46), 0.0])
    };
    HannWindow "size:value -> output_datatype|float32" Taper = |own, call| own.lower(call, [0.5, 0.5, 0.0]);
    STFT "x step:value window?:fixed length?:value -> x" ShortTime = ShortTime::lower;
}

#[derive(Attrs)]
struct Taper {
    #[attr(default = DType::F32)]
    output_datatype: DType,
    #[attr(default = true)]
    periodic: bool,
    alpha: Option<f64>,
    beta: Option<f64>,
}

impl Taper {
    /// A sum of cosines with these factors, whose signs alternate.
    fn lower(&self, call: &Call, [constant, first, second]: [f64; 3]) -> Result<Tensor> {
        let len = call.len(0)?.unwrap_or_default();
        let period = len as f64 - f64::from(!self.periodic);
        map_to(self.output_datatype, [&Tensor::iota(len)?.cast(DType::F64)?], |[at]| {
            let angle = at * (TAU / period);
            constant - first * angle.cos() + second * (2.0 * angle).cos()
        })
    }
}

/// The transform along the last axis but one, which has `len` elements, and its first `bins` results.
fn transformed(call: &Call, x: &Tensor, bins: usize, inverse: bool) -> Result<Tensor> {
    let &[.., len, parts @ (1 | 2)] = x.shape() else {
        bail!("a signal of shape {} needs a last axis of 1 or 2", Tuple(x.shape()));
    };
    let mut margins = vec![[0, 0]; x.rank()];
    margins[x.rank() - 1][1] = 2 - parts as i64;
    // The inverse is the transform of the conjugate, conjugated and scaled.
    let sign = Tensor::vector(&[1.0_f32, if inverse { -1.0 } else { 1.0 }])?;
    let complex = zero_padded(&x.to_real()?, &margins)?.mul(&sign)?;
    let rows = complex.merge_axes(0..x.rank() - 2)?;

    // MXNet's transform takes real rows, so the two parts go through it one by one.
    let spectra = call.mxnet("_contrib_fft", attrs!(), &[rows.t()?.merge_axes(0..2)?])?;
    let spectra = spectra.reshape(&[rows.shape()[0], 2, len, 2])?.narrow(2, 0, bins)?.split(1, [1, 1])?;
    let turned = spectra[1].flip(3)?.mul(&Tensor::vector(&[-1.0_f32, 1.0])?)?;
    let factor = if inverse { 1.0 / len as f64 } else { 1.0 };
    let sum =
        map_to(x.dtype(), [&spectra[0], &turned, &sign], |[real, imaginary, sign]| (real + imaginary) * sign * factor)?;
    sum.replace_axes(0..2, &x.shape()[..x.rank() - 2])
}

#[derive(Attrs)]
struct Fourier {
    #[attr(default)]
    inverse: bool,
    #[attr(default)]
    onesided: bool,
}

impl Fourier {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        let steps = call[0].axis(-2)?;
        let axis = call[0].axis(call.number::<i64>(2)?.unwrap_or(-2) as isize)?;
        ensure!(axis <= steps, "the last axis holds the parts of complex numbers, and cannot be transformed");
        let mut x = call[0].move_axis(axis, steps)?;
        let given = x.shape()[steps];
        let gives_real = self.inverse && self.onesided;
        let len = call.len(1)?.unwrap_or(if gives_real { 2 * given.saturating_sub(1) } else { given });
        ensure!(len > 0, "dft_length needs to be positive");
        let mut margins = vec![[0, 0]; x.rank()];
        margins[steps][1] = len as i64 - given as i64;
        x = zero_padded(&x, &margins)?;
        if gives_real {
            // Each bin also stands for its conjugate in the other half, unless it is its own.
            let counts = map_to(x.dtype(), [&positions(len, 0, 2)?], |[bin]| {
                (bin * 2_i64).le(len as i64) + (bin * 2_i64).lt(len as i64) * bin.gt(0_i64)
            })?;
            return transformed(call, &x.mul(&counts)?, len, true)?.narrow(steps + 1, 0, 1)?.move_axis(steps, axis);
        }
        transformed(call, &x, if self.onesided { len / 2 + 1 } else { len }, self.inverse)?.move_axis(steps, axis)
    }
}

#[derive(Attrs)]
struct ShortTime {
    #[attr(default = true)]
    onesided: bool,
}

impl ShortTime {
    fn lower(&self, call: &Call) -> Result<Tensor> {
        // PyTorch leaves out the last axis of a real signal.
        let signal = if call[0].rank() == 2 { call[0].expand_dims(2)? } else { call[0].clone() };
        let [_, samples, _] = signal.dims("signal")?;
        let step = call.len(1)?.unwrap_or_default();
        let len = call.len(3)?.or(call.get(2).map(Tensor::size)).unwrap_or(samples);
        ensure!(
            step > 0 && (1..=samples).contains(&len),
            "frames of {len}, {step} apart, do not fit {samples} samples"
        );
        let starts = positions((samples - len) / step + 1, 0, 2)?;
        let mut frames =
            signal.take(1, &starts.zip(&Tensor::iota(len)?, |frame, at| frame * step as i64 + at)?, Bounds::Clip)?;
        if let Some(window) = call.get(2) {
            frames = frames.mul(&window.along(0, 2)?)?;
        }
        transformed(call, &frames, if self.onesided { len / 2 + 1 } else { len }, false)
    }
}
