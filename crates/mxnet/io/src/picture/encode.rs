//! Writing picture files: JPEG, and PNG with 8 or 16 bits.

use jpeg_encoder::{ColorType, SamplingFactor};
use remx_tensor::{DType, Element, Error, Result, bail, ensure};

use super::geometry::Size;
use super::pixels::Picture;
use super::png;
use crate::memory::InMemory;

/// A kind of file to write.
#[derive(Clone, Copy)]
pub enum Format {
    /// JPEG, with a quality up to 100.
    Jpeg(u8),
    /// PNG, with a level of compression up to 9.
    Png(u8),
}

impl<T: Element> Picture<T> {
    /// A copy of some pixels, given as their bytes.
    pub fn from_pixels(bytes: &[u8], size: Size, channels: usize) -> Result<Self> {
        ensure!(matches!(channels, 1 | 3 | 4), "a picture has 1, 3 or 4 channels, not {channels}");
        let mut picture = Self::blank(size, channels)?;
        let own = bytemuck::cast_slice_mut(&mut picture.pixels);
        ensure!(bytes.len() == own.len(), "{} bytes do not fit the picture's size", bytes.len());
        own.copy_from_slice(bytes);
        Ok(picture)
    }

    /// The bytes of a file.
    pub fn encode(&self, format: Format) -> Result<Vec<u8>> {
        InMemory::collect(|file| self.encode_to(format, file))
    }

    fn encode_to(&self, format: Format, file: &mut InMemory) -> Result {
        let [height, width] = self.size;
        let bytes: &[u8] = bytemuck::cast_slice(&self.pixels);
        match format {
            Format::Jpeg(quality) => {
                let (Ok(width), Ok(height)) = (width.try_into(), height.try_into()) else {
                    bail!("a JPEG file cannot hold {width}x{height} pixels")
                };
                let kind = match (T::DTYPE, self.channels) {
                    (DType::U8, 1) => ColorType::Luma,
                    (DType::U8, 3) => ColorType::Rgb,
                    (DType::U8, _) => ColorType::Rgba,
                    (dtype, _) => bail!("a JPEG file cannot hold {dtype}"),
                };
                let mut encoder = jpeg_encoder::Encoder::new(file, quality.clamp(1, 100));
                encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
                encoder.set_chroma_subsampling_method(jpeg_encoder::ChromaSubsamplingMethod::Average);
                encoder.encode(bytes, width, height, kind).map_err(Error::external)?;
            }
            Format::Png(level) => png::encode(bytes, self.size, self.channels, T::DTYPE, level, file)?,
        }
        Ok(())
    }
}
