//! TIFF with the one-dimensional coding of Group 3 fax, which the `tiff` crate leaves to the `fax` crate's callers.

use std::convert::Infallible;

use fax::Color;
use fax::decoder::{Group3Decoder, pels};
use remx_tensor::Result;

use super::decode::damaged;

/// An end-of-line code, which the last row of a strip lacks, and bytes for the decoder to look ahead into.
const ENDING: [u8; 4] = [0x00, 0x01, 0xFF, 0xFF];

/// Fills rows of `width` pixels with 0 for the runs that the code calls white, and 255 for the others.
pub(super) fn decode_strip(strip: &[u8], lowest_bit_first: bool, width: u16, rows: &mut [u8]) -> Result {
    let bytes = strip.iter().map(|&byte| if lowest_bit_first { byte.reverse_bits() } else { byte });
    let mut decoder = Group3Decoder::new(bytes.chain(ENDING).map(Ok::<_, Infallible>)).map_err(damaged)?;
    for row in rows.chunks_exact_mut(width.into()) {
        decoder.advance().map_err(damaged)?;
        if decoder.transitions().last() != Some(&width) {
            return Err(damaged(format_args!("a row of fax code does not have {width} pixels")));
        }
        for (pixel, colour) in row.iter_mut().zip(pels(decoder.transitions(), width)) {
            *pixel = if colour == Color::White { 0 } else { u8::MAX };
        }
    }
    Ok(())
}
