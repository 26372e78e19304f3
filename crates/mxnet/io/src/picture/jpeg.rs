//! Reading JPEG. A file has to hold all its pixels, but may lack the marker that follows them.

use remx_tensor::fallible::check_available;
use remx_tensor::{Result, ensure, fallible};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::decode::{Channels, Exif, damaged, grey};
use super::orientation::Orientation;
use super::pixels::Picture;

const END: [u8; 2] = [0xFF, 0xD9];
const RESTART: [u8; 2] = [0xFF, 0xD0];
const RESTART_INTERVAL: u8 = 0xDD;
const START_OF_SCAN: u8 = 0xDA;

/// More bytes than the decoder reads ahead of those that it uses.
const LOOKAHEAD: usize = 32;

/// Bytes to pad with, which start with each pair of bits.
const PADDINGS: [u8; 4] = [0x00, 0x5A, 0xA5, 0xD2];

/// Whether a file that starts with these bytes is in this format.
pub fn starts(file: &[u8]) -> bool {
    file.starts_with(&[0xFF, 0xD8])
}

/// Whether the first segment is a JFIF header.
pub fn starts_with_jfif(file: &[u8]) -> bool {
    matches!(file, [0xFF, 0xD8, 0xFF, 0xE0, _, _, b'J', b'F', b'I', b'F', 0, ..])
}

pub fn decode(file: &[u8], wanted: Channels, exif: Exif) -> Result<Picture> {
    let options = DecoderOptions::new_fast().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut headers = JpegDecoder::new_with_options(ZCursor::new(file), options);
    headers.decode_headers().map_err(damaged)?;
    let (width, height) = headers.dimensions().ok_or_else(|| damaged("it has no size"))?;
    // Each block of 64 pixels takes at least a bit.
    ensure!(width * height / 512 <= file.len(), "{}", damaged(format!("it claims {width}x{height} pixels")));
    let stored = headers.input_colorspace().unwrap_or(ColorSpace::RGB);
    let channels = wanted.count(if stored == ColorSpace::Luma { 1 } else { 3 });
    let has_luma = matches!(stored, ColorSpace::Luma | ColorSpace::YCbCr);
    let space = if channels == 1 && has_luma { ColorSpace::Luma } else { ColorSpace::RGB };
    let is_progressive = headers.info().is_some_and(|info| info.sof.is_progressive());

    let pixels = |file: &[u8], is_padded: bool| -> Result<Picture> {
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.jpeg_set_out_colorspace(space));
        // Only in this slower mode is a file that stops early an error. Otherwise the rest would be filled with grey.
        decoder.set_incremental_mode(!file.ends_with(&END));
        let mut picture = Picture::blank([height, width], space.num_components())?;
        // A file of several scans is gathered as 32-bit coefficients, which that mode holds twice.
        let coefficient_bytes = 4 * width * height * stored.num_components();
        if coefficient_bytes >= 1 << 24 && (is_progressive || scans(file).nth(1).is_some()) {
            check_available(coefficient_bytes * if file.ends_with(&END) { 1 } else { 2 })?;
        }
        match decoder.decode_into(&mut picture.pixels) {
            Ok(()) => Ok(picture),
            Err(_) if is_padded && decoder.decoded_scanlines() == Some(height) => Ok(picture),
            Err(error) => Err(damaged(error)),
        }
    };
    let mut picture = match pixels(file, false) {
        Err(error) if !file.ends_with(&END) => without_end(
            file,
            is_progressive,
            stored.num_components(),
            width * height * stored.num_components(),
            |padded| pixels(padded, true),
        )?
        .ok_or(error)?,
        decoded => decoded?,
    };

    if channels < picture.channels {
        let colours = std::mem::replace(&mut picture, Picture::blank([height, width], 1)?);
        picture.pixels.iter_mut().zip(colours.pixels.as_chunks().0).for_each(|(to, &from)| *to = grey(from));
    }
    match headers.exif() {
        Some(block) if exif != Exif::Ignored => picture.oriented(Orientation::from_exif(block)),
        _ => Ok(picture),
    }
}

/// The picture of a file that has no end marker, or `None` if more than that is missing.
///
/// The decoder reads ahead, so it needs bytes after the last that count. The file is decoded with several
/// paddings, and holds every pixel if every row is reached and they change none.
fn without_end(
    file: &[u8],
    is_progressive: bool,
    components: usize,
    samples: usize,
    decode: impl Fn(&[u8]) -> Result<Picture>,
) -> Result<Option<Picture>> {
    if is_progressive && !has_every_scan(file, components) {
        return Ok(None);
    }
    let body = file.strip_suffix(&END[..1]).unwrap_or(file);
    // A marker lets the decoder finish, but also fill what is missing with grey. So it comes only where the last row
    // waits for one, and after enough padding for any missing blocks to be decoded from that.
    let has_restarts = segments(file).any(|(marker, _)| marker == RESTART_INTERVAL);
    let len = if has_restarts || is_progressive { LOOKAHEAD + samples } else { LOOKAHEAD };
    let mut padded = fallible::filled(0, body.len() + 2 * len)?;
    padded[..body.len()].copy_from_slice(body);
    if is_progressive {
        padded[body.len() + 2 * len - END.len()..].copy_from_slice(&END);
    }
    let mut agreed: Option<Picture> = None;
    for byte in PADDINGS {
        let padding = &mut padded[body.len()..][..2 * len - END.len()];
        padding.fill(byte);
        if has_restarts {
            padding[len..][..RESTART.len()].copy_from_slice(&RESTART);
        }
        match decode(&padded) {
            Ok(picture) if agreed.as_ref().is_none_or(|other| *other.pixels == *picture.pixels) => {
                agreed = Some(picture)
            }
            _ => return Ok(None),
        }
    }
    Ok(agreed)
}

/// Whether the scans of a progressive file reach the lowest bit of all 64 coefficients of each component.
fn has_every_scan(file: &[u8], components: usize) -> bool {
    let mut finished = [0_u64; 256];
    for header in scans(file) {
        let [_, selectors @ .., first, last, bits] = header else { continue };
        if bits & 0x0F == 0 {
            let coefficients = (*first..=*last.min(&63)).fold(0, |mask, place| mask | 1 << place);
            selectors.iter().step_by(2).for_each(|&id| finished[usize::from(id)] |= coefficients);
        }
    }
    finished.iter().filter(|&&mask| mask == u64::MAX).count() >= components
}

/// The header of each scan.
fn scans(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    segments(file).filter(|(marker, _)| *marker == START_OF_SCAN).map(|(_, header)| header)
}

/// The marker and the contents of each segment.
fn segments(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        loop {
            rest = &rest[memchr::memchr(0xFF, rest)? + 1..];
            let &[marker, high, low, ..] = rest else { return None };
            // These have no length: an escaped byte, filling, restarts, and the start and end of the file.
            if matches!(marker, 0x00 | 0xFF | 0xD0..=0xD9) {
                continue;
            }
            let end = 1 + usize::from(u16::from_be_bytes([high, low]));
            let contents = rest.get(3..end)?;
            rest = &rest[end..];
            return Some((marker, contents));
        }
    })
}
