//! Changes of colour and of scale.

use remx_io::picture::colour::{Adjustment, adjust};
use remx_tensor::primitive::Distribution;

use super::extent;
use crate::prelude::*;

/// Puts the channels of a picture before its rows, and divides by 255. The result is float32.
#[derive(Attrs)]
#[op("_image_to_tensor", alias = "_npx__image_to_tensor", inputs(data), output_types = [Fixed(DType::F32)])]
struct ToTensor {}

impl Operator for ToTensor {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        extent(x)?;
        let planes = x.move_axis(x.rank() - 1, x.rank() - 3)?.contiguous()?;
        let planes = if planes.dtype().real() == DType::F32 { planes } else { planes.cast(DType::F32)? };
        Ok(map_to(DType::F32, [&planes], |[value]| value / 255.0)?.into())
    }
}

/// Computes `(x - mean) / std` for a picture, or a batch, whose one or three channels come before its rows.
#[derive(Attrs)]
#[op("_image_normalize", alias = "_npx__image_normalize", inputs(data))]
struct Normalize {
    /// One number, or one for each channel.
    #[attr(default = smallvec![0.0])]
    mean: List<f64>,
    /// One number, or one for each channel.
    #[attr(default = smallvec![1.0])]
    std: List<f64>,
}

impl Operator for Normalize {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let [channels, ..] = extent(&args[0])?;
        ensure!(matches!(channels, 1 | 3), "data of shape {} needs 1 or 3 channels before its rows", Tuple(x.shape()));
        let real = x.to_real()?;
        let constant = |name: &str, values: &[f64]| {
            ensure!([1, channels].contains(&values.len()), "{name} has {} items for {channels} channels", values.len());
            Tensor::vector(values)?.cast(real.dtype())?.along(0, 3)
        };
        let mean = constant("mean", &self.mean)?;
        let std = constant("std", &self.std)?;
        Ok(map([&real, &mean, &std], |[x, mean, std]| (x - mean) / std)?.cast(x.dtype())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

/// How eight random numbers become adjustments.
#[derive(Clone, Copy, Debug)]
enum Recipe {
    Brightness(Factors),
    Contrast(Factors),
    Saturation(Factors),
    Hue(Factors),
    Jitter(Jitter),
    Lighting([f32; 3]),
    RandomLighting { alpha_std: f32 },
}

impl Recipe {
    fn draw(self) -> Result<Tensor> {
        match self {
            Self::Lighting(_) => Tensor::zeros(DType::F32, &[8]),
            Self::RandomLighting { .. } => random::sample(Distribution::Normal, DType::F32, &[8]),
            _ => random::sample(Distribution::Uniform, DType::F32, &[8]),
        }
    }

    fn adjustments(self, draws: &[f32]) -> Vec<Adjustment> {
        match self {
            Self::Brightness(factors) => vec![Adjustment::Brightness(factors.at(draws[0]))],
            Self::Contrast(factors) => vec![Adjustment::Contrast(factors.at(draws[0]))],
            Self::Saturation(factors) => vec![Adjustment::Saturation(factors.at(draws[0]))],
            Self::Hue(factors) => vec![hue(factors.at(draws[0]))],
            Self::Jitter(jitter) => jitter.adjustments(draws),
            Self::Lighting(amounts) => vec![Adjustment::Lighting(amounts)],
            Self::RandomLighting { alpha_std } => vec![Adjustment::Lighting([0, 1, 2].map(|at| draws[at] * alpha_std))],
        }
    }
}

/// Adjusts one picture. uint8 is kept from 0 to 255. As in MXNet, the gradient passes through unchanged.
struct Recolour(Result<Recipe>);

impl Signature for Recolour {}

impl Operator for Recolour {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let recipe = self.0.clone()?;
        let [_, _, channels] = x.dims("data")?;
        ensure!(matches!(channels, 1 | 3), "data of shape {} needs 1 or 3 channels, last", Tuple(x.shape()));
        let draws = recipe.draw()?;
        let inputs = [&x.cast(DType::F32)?, &draws];
        let attrs = (recipe, x.dtype());
        let adjusted =
            Tensor::host("adjust_colour", attrs, &inputs, &[(DType::F32, x.shape())], |attrs, inputs, outputs| {
                let (recipe, dtype) = *attrs;
                let adjustments = recipe.adjustments(inputs[1].values());
                outputs[0].values::<f32>().copy_from_slice(inputs[0].values());
                adjust(outputs[0].values(), inputs[0].shape()[2], &adjustments, dtype == DType::U8);
                Ok(())
            })?;
        let unchanged = |call: &Backward| Ok(smallvec![Some(call.grad(0)?)]);
        Ok(adjusted[0].cast(x.dtype())?.with_gradient(&[x], Keep::Nothing, unchanged).into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }
}

fn hue(turns: f32) -> Adjustment {
    Adjustment::Hls([turns, 0.0, 0.0])
}

#[derive(Attrs, Clone, Copy, Debug)]
struct Factors {
    /// The least factor.
    min_factor: f64,
    /// The largest factor.
    max_factor: f64,
}

impl Factors {
    fn of(self, recipe: fn(Self) -> Recipe) -> Recolour {
        if (self.min_factor as f32).min(self.max_factor as f32) >= 0.0 {
            Recolour(Ok(recipe(self)))
        } else {
            Recolour(Err(invalid!("the factors may not be negative")))
        }
    }

    /// The factor that a uniform draw stands for.
    fn at(self, draw: f32) -> f32 {
        let [least, most] = [self.min_factor as f32, self.max_factor as f32];
        least + (most - least) * draw
    }
}

member!(
    /// Scales a picture by a random factor.
    _image_random_brightness | _npx__image_random_brightness (data) Factors => |range| range.of(Recipe::Brightness)
);
member!(
    /// Scales the distance from a picture's mean grey by a random factor.
    _image_random_contrast | _npx__image_random_contrast (data) Factors => |range| range.of(Recipe::Contrast)
);
member!(
    /// Scales each pixel's distance from its own grey by a random factor.
    _image_random_saturation | _npx__image_random_saturation (data) Factors => |range| range.of(Recipe::Saturation)
);
member!(
    /// Turns the hue by a random number of whole circles.
    _image_random_hue | _npx__image_random_hue (data) Factors => |range| range.of(Recipe::Hue)
);

#[derive(Attrs, Clone, Copy, Debug)]
struct Jitter {
    /// The most by which the factor of brightness differs from 1.
    brightness: f64,
    /// The same for contrast.
    contrast: f64,
    /// The same for saturation.
    saturation: f64,
    /// The most that the hue is turned, as a fraction of the circle.
    hue: f64,
}

impl Jitter {
    /// Four draws give the amounts, and four more the order.
    fn adjustments(&self, draws: &[f32]) -> Vec<Adjustment> {
        let limits = [self.brightness, self.contrast, self.saturation, self.hue];
        let kinds: [fn(f32) -> Adjustment; 4] =
            [Adjustment::Brightness, Adjustment::Contrast, Adjustment::Saturation, hue];
        let mut order: Vec<_> = (0..4).filter(|&at| limits[at] > 0.0).collect();
        order.sort_by(|&a, &b| draws[4 + a].total_cmp(&draws[4 + b]));
        let neutral = [1.0, 1.0, 1.0, 0.0];
        order.into_iter().map(|at| kinds[at](neutral[at] + limits[at] as f32 * (2.0 * draws[at] - 1.0))).collect()
    }
}

member!(
    /// Changes brightness, contrast, saturation and hue by random amounts, in a random order.
    _image_random_color_jitter | _npx__image_random_color_jitter (data) Jitter => |jitter| {
        Recolour(Ok(Recipe::Jitter(jitter)))
    }
);

#[derive(Attrs)]
struct Amounts {
    /// The amount of each of the three components.
    alpha: List<f64>,
}

member!(
    /// Adds ImageNet's principal components of colour to a picture.
    _image_adjust_lighting | _npx__image_adjust_lighting (data) Amounts => |Amounts { alpha }| {
        Recolour(match <[f64; 3]>::try_from(&alpha[..]) {
            Ok(amounts) => Ok(Recipe::Lighting(amounts.map(|amount| amount as f32))),
            Err(_) => Err(invalid!("alpha has {} items, but needs 3", alpha.len())),
        })
    }
);

#[derive(Attrs)]
struct Noise {
    /// The standard deviation of the amount of each component.
    #[attr(default = 0.05)]
    alpha_std: f64,
}

member!(
    /// Adds random amounts of ImageNet's principal components of colour to a picture.
    _image_random_lighting | _npx__image_random_lighting (data) Noise => |Noise { alpha_std }| {
        Recolour(Ok(Recipe::RandomLighting { alpha_std: alpha_std as f32 }))
    }
);
