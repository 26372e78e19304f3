//! A decoded picture, and the changes that can be made to it.

use remx_kernels::Aligned;
use remx_tensor::{Element, Result, Tensor, ensure, fallible};

use super::colour;
use super::geometry::{Size, Window};
use super::orientation::Orientation;
use super::resample::{Interpolation, Resampling, Sample};

/// The most pixels that a picture may have: 16,384 squared.
pub const MAX_PIXELS: usize = 1 << 28;

/// Rows of pixels, each of which is a sample for grey, or for each of red, green, blue and perhaps alpha.
pub struct Picture<T: Element = u8> {
    /// The samples.
    pub pixels: Aligned<T>,
    /// The height and width, neither of which is zero.
    pub size: Size,
    /// The samples in a pixel.
    pub channels: usize,
}

pub(super) fn check_size([height, width]: Size) -> Result {
    ensure!(
        (1..=MAX_PIXELS).contains(&height.saturating_mul(width)),
        "a picture of {width}x{height} pixels is outside the limits, which are 1 and {MAX_PIXELS} pixels"
    );
    Ok(())
}

impl<T: Element> Picture<T> {
    /// A black picture.
    pub(super) fn blank(size: Size, channels: usize) -> Result<Self> {
        check_size(size)?;
        Ok(Self { pixels: Aligned::zeroed(size[0] * size[1] * channels)?, size, channels })
    }

    /// The picture as it is meant to be seen, given how it was stored.
    pub(super) fn oriented(self, orientation: Orientation) -> Result<Self> {
        if orientation == Orientation::default() {
            return Ok(self);
        }
        let Orientation { transposes, flips_rows, flips_columns } = orientation;
        let [height, width] = self.size;
        let channels = self.channels;
        let mut result = Self::blank(if transposes { [width, height] } else { self.size }, channels)?;
        for (y, pixels) in result.pixels.chunks_exact_mut(result.size[1] * channels).enumerate() {
            for (x, pixel) in pixels.chunks_exact_mut(channels).enumerate() {
                let (row, column) = if transposes { (x, y) } else { (y, x) };
                let row = if flips_rows { height - 1 - row } else { row };
                let column = if flips_columns { width - 1 - column } else { column };
                pixel.copy_from_slice(&self.pixels[(row * width + column) * channels..][..channels]);
            }
        }
        Ok(result)
    }

    /// Turns RGB into OpenCV's BGR, and back.
    pub fn swap_red_and_blue(&mut self) {
        if self.channels >= 3 {
            self.pixels.chunks_exact_mut(self.channels).for_each(|pixel| pixel.swap(0, 2));
        }
    }

    /// The pixels as rows, columns and channels. Unless `rgb`, blue comes first.
    pub fn into_tensor(mut self, rgb: bool) -> Result<Tensor> {
        if !rgb {
            self.swap_red_and_blue();
        }
        Tensor::from_slice(&self.pixels, &[self.size[0], self.size[1], self.channels])
    }
}

impl Picture {
    /// The rows of a window.
    pub fn rows(&self, Window { corner: [top, left], size }: Window) -> impl Iterator<Item = &[u8]> {
        let rows = self.pixels.chunks_exact(self.size[1] * self.channels).skip(top).take(size[0]);
        rows.map(move |row| &row[left * self.channels..][..size[1] * self.channels])
    }

    /// A copy of a window.
    pub fn cropped(&self, window: Window) -> Result<Self> {
        let mut result = Self::blank(window.size, self.channels)?;
        let rows = result.pixels.chunks_exact_mut(window.size[1] * self.channels);
        rows.zip(self.rows(window)).for_each(|(to, from)| to.copy_from_slice(from));
        Ok(result)
    }

    /// A window of what resizing to `size` would give. Nothing outside the window is computed.
    pub fn resized(&self, size: Size, window: Window, how: Interpolation) -> Result<Self> {
        if size == self.size {
            return self.cropped(window);
        }
        let mut result = Self::blank(window.size, self.channels)?;
        Resampling::new(self.size, size, window, how)?.apply(&self.pixels, self.channels, &mut result.pixels)?;
        Ok(result)
    }

    /// A picture of `size` where the pixel at `(x, y)` has moved to `matrix · (x, y, 1)`. `fill` is all around.
    pub fn warped(&self, matrix: [[f64; 3]; 2], size: Size, how: Interpolation, fill: u8) -> Result<Self> {
        let mut result = Self::blank(size, self.channels)?;
        let [[a, b, right], [c, d, down]] = matrix;
        let inverse = if a * d == b * c { 0.0 } else { 1.0 / (a * d - b * c) };
        for (at, pixel) in result.pixels.chunks_exact_mut(self.channels).enumerate() {
            let (x, y) = ((at % size[1]) as f64 - right, (at / size[1]) as f64 - down);
            let (left, across) = how.around((d * x - b * y) * inverse);
            let (top, along) = how.around((a * y - c * x) * inverse);
            let inside = |first: isize, axis: usize| {
                let places = (0..how.span()).map(move |tap| (tap, first.wrapping_add_unsigned(tap) as usize));
                places.filter(move |&(_, place)| place < self.size[axis])
            };
            let mut sums = [f32::from(fill); 4];
            for (i, row) in inside(top, 0) {
                for (j, column) in inside(left, 1) {
                    let old = &self.pixels[(row * self.size[1] + column) * self.channels..][..self.channels];
                    for (sum, &value) in sums.iter_mut().zip(old) {
                        *sum += along[i] * across[j] * (f32::from(value) - f32::from(fill));
                    }
                }
            }
            pixel.iter_mut().zip(sums).for_each(|(value, sum)| *value = u8::from_sum(sum));
        }
        Ok(result)
    }

    /// This picture on a larger one of one value, with its first pixel at `corner`.
    pub fn padded(&self, size: Size, corner: [usize; 2], fill: u8) -> Result<Self> {
        let mut result = Self::blank(size, self.channels)?;
        result.pixels.fill(fill);
        let rows = result.pixels.chunks_exact_mut(size[1] * self.channels).skip(corner[0]);
        for (to, from) in rows.zip(self.rows(Window::whole(self.size))) {
            to[corner[1] * self.channels..][..from.len()].copy_from_slice(from);
        }
        Ok(result)
    }

    /// Exchanges left and right.
    pub fn mirror(&mut self) {
        for row in self.pixels.chunks_exact_mut(self.size[1] * self.channels) {
            row.reverse();
            row.chunks_exact_mut(self.channels).for_each(<[u8]>::reverse);
        }
    }

    /// Changes the colours, one adjustment after another.
    pub fn adjust(&mut self, adjustments: &[colour::Adjustment]) -> Result {
        if !adjustments.is_empty() {
            let mut values = fallible::collect(self.pixels.iter().map(|&value| f32::from(value)))?;
            colour::adjust(&mut values, self.channels, adjustments, true);
            self.pixels.iter_mut().zip(values).for_each(|(pixel, value)| *pixel = u8::from_sum(value));
        }
        Ok(())
    }
}
