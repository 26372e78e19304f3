//! PNG, by the `png` crate.

use std::io::{Cursor, Write};

use png::{BitDepth, ColorType, Compression, Decoder, DeflateCompression, Encoder, Filter, Limits, Transformations};
use remx_tensor::fallible::{self, check_available};
use remx_tensor::{DType, Error, Result, bail};

use super::decode::{Exif, Samples, damaged};
use super::geometry::Size;
use super::orientation::Orientation;
use super::pixels::MAX_PIXELS;

pub(super) fn decode(file: &[u8], exif: Exif) -> Result<Samples> {
    let mut decoder = Decoder::new_with_limits(Cursor::new(file), Limits { bytes: 8 * MAX_PIXELS });
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let (width, height) = reader.info().size();
    let (kind, depth) = reader.output_color_type();
    let dtype = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
    let mut samples = Samples::blank([height as usize, width as usize], kind.samples(), dtype)?;
    if exif == Exif::JpegAndPng {
        samples.orientation = reader.info().exif_metadata.as_deref().map(Orientation::from_exif).unwrap_or_default();
    }
    // The decoder holds a few rows.
    check_available(4 * samples.bytes.len() / samples.size[0])?;
    reader.next_frame(&mut samples.bytes).map_err(damaged)?;
    if dtype == DType::U16 {
        swap_with_big_endian(&mut samples.bytes);
    }
    Ok(samples)
}

/// Writes samples in one, three or four channels, with a `level` of compression up to 9.
pub(super) fn encode(bytes: &[u8], size: Size, channels: usize, dtype: DType, level: u8, to: &mut dyn Write) -> Result {
    let mut encoder = Encoder::new(to, size[1] as u32, size[0] as u32);
    encoder.set_color(match channels {
        1 => ColorType::Grayscale,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let mut swapped;
    let bytes = match dtype {
        DType::U8 => bytes,
        DType::U16 => {
            encoder.set_depth(BitDepth::Sixteen);
            swapped = fallible::concat(&[bytes])?;
            swap_with_big_endian(&mut swapped);
            &swapped
        }
        _ => bail!("a PNG file cannot hold {dtype}"),
    };
    match level {
        0 => encoder.set_compression(Compression::NoCompression),
        _ => encoder.set_deflate_compression(DeflateCompression::Level(level.min(9))),
    }
    encoder.set_filter(Filter::Adaptive);
    // The encoder compresses into a vector that grows by doubling.
    check_available(3 * bytes.len())?;
    let mut writer = encoder.write_header().map_err(Error::external)?;
    writer.write_image_data(bytes).and_then(|()| writer.finish()).map_err(Error::external)
}

fn swap_with_big_endian(bytes: &mut [u8]) {
    bytes.as_chunks_mut().0.iter_mut().for_each(|sample| *sample = u16::from_be_bytes(*sample).to_ne_bytes());
}
