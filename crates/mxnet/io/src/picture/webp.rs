//! WebP, or the first frame of an animated one, by the `image-webp` crate.

use std::io::Cursor;

use image_webp::WebPDecoder;
use remx_tensor::fallible::check_available;
use remx_tensor::{DType, Result};

use super::decode::{Samples, damaged};

pub(super) fn decode(file: &[u8]) -> Result<Samples> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let mut samples = Samples::blank([height as usize, width as usize], channels, DType::U8)?;
    // The decoder holds the whole picture again.
    check_available(3 * samples.bytes.len())?;
    decoder.read_image(&mut samples.bytes).map_err(damaged)?;
    Ok(samples)
}
