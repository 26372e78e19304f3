//! Pooling over regions of interest. ONNX refuses a region outside the images, for which MXNet gives zeros.

use remx_tensor::{Args, DType, Op, Outputs, Result, Tensor, bail};

use super::builder::{Builder, Value, varies};
use super::model::Attr;
use super::rewrite::{marker, output_shape};
use super::size::Size;

/// The stand-in for `ROIPooling`.
pub fn lower_pooling(op: &Op, args: &Args) -> Result<Outputs> {
    let scale = Tensor::vector(&[op.attrs().require::<f64>("spatial_scale")?])?;
    marker("onnx.roi_pool", &[&args[0], &args[1], &scale], &[(args[0].dtype(), &output_shape(op, args)?)])
}

fn fixed(len: Size) -> Result<i64> {
    len.fixed().ok_or_else(|| varies("the number of bins"))
}

impl Builder {
    pub fn roi_pool(&mut self, images: &Value, regions: &Value, scale: f64, shape: &[Size]) -> Result<Value> {
        let count = self.len_of(images, 0);
        let image = self.columns(regions, 0..1)?;
        let exists = self.evaluate([&image, &count], |[image, count]| image.ge(0.0) * image.lt(count))?;
        let image = self.evaluate([&image, &exists], |[image, exists]| exists.select(image, 0.0))?;
        let corners = self.columns(regions, 1..5)?;
        let regions = self.concat(&[&image, &corners], 1);
        let bins = Attr::Ints(vec![fixed(shape[2])?, fixed(shape[3])?]);
        let attrs = vec![("pooled_shape", bins), ("spatial_scale", Attr::float(scale))];
        let maxima = self.node("MaxRoiPool", &[images, &regions], attrs);
        self.only_where(&exists, &maxima)
    }

    /// Takes planes of shape (images, groups, height, width, channels), and gives (regions, down, across, channels).
    pub fn roi_align(&mut self, planes: &Value, regions: &Value, settings: &[f64], shape: &[Size]) -> Result<Value> {
        let &[scale, shift, _, samples] = settings else { bail!("the alignment has {} settings", settings.len()) };
        let [groups, down, across] = [fixed(planes.shape[1])?, fixed(shape[1])?, fixed(shape[2])?];
        let images = self.transpose(planes, &[0, 4, 1, 2, 3]);
        let lens = &images.shape;
        let images = self.reshape(&images, &[lens[0], lens[1] * lens[2], lens[3], lens[4]])?;

        let image = self.columns(regions, 0..1)?;
        let exists = self.evaluate([&image], |[image]| image.ge(0.0))?;
        let index = self.evaluate([&image], |[image]| image.relu())?;
        let index = self.cast(&index, DType::I64);
        let index = self.reshape_by(&index, &[-1])?;
        // ONNX would sample an inverted region backwards.
        let [low, high] = self.halves(regions, 1)?;
        let high = self.pointwise("Max", &[&low, &high]);
        let corners = self.concat(&[&low, &high], 1);

        let mode = if shift == 0.0 { "output_half_pixel" } else { "half_pixel" };
        let attrs = vec![
            ("coordinate_transformation_mode", Attr::Text(mode)),
            ("output_height", Attr::Int(down)),
            ("output_width", Attr::Int(across)),
            ("sampling_ratio", Attr::Int(samples as i64)),
            ("spatial_scale", Attr::float(scale)),
        ];
        let mut bins = self.node("RoiAlign", &[&images, &corners, &index], attrs);
        if groups > 1 {
            // Every group was pooled into every bin. The diagonal has each bin's own.
            let pairs = self.reshape_by(&bins, &[0, -1, groups * groups])?;
            let diagonal = self.integers(&(0..groups).map(|bin| bin * (groups + 1)).collect::<Vec<_>>())?;
            let own = self.gather(&pairs, &diagonal, 2);
            bins = self.reshape_by(&own, &[0, 0, down, across])?;
        }
        let bins = self.only_where(&exists, &bins)?.shaped(&[shape[0], shape[3], shape[1], shape[2]]);
        Ok(self.transpose(&bins, &[0, 2, 3, 1]))
    }

    /// The bins of the regions that have a flag in a column, and zeros for the others.
    fn only_where(&mut self, flags: &Value, bins: &Value) -> Result<Value> {
        let flags = self.unsqueeze(flags, &[2, 3])?;
        self.evaluate([bins, &flags], |[bin, flag]| flag.select(bin, 0.0))
    }
}
