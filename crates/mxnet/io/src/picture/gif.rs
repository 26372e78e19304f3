//! The first frame of a GIF, by the `gif` crate.

use gif::{ColorOutput, DecodeOptions};
use remx_tensor::fallible::check_available;
use remx_tensor::{DType, Result};

use super::decode::{Samples, damaged};

const CHANNELS: usize = 4;

/// What the frame does not cover is transparent.
pub(super) fn decode(file: &[u8]) -> Result<Samples> {
    let mut options = DecodeOptions::new();
    options.set_color_output(ColorOutput::RGBA);
    let mut decoder = options.read_info(file).map_err(damaged)?;
    let mut screen = Samples::blank([decoder.height().into(), decoder.width().into()], CHANNELS, DType::U8)?;
    let frame = decoder.next_frame_info().map_err(damaged)?.ok_or_else(|| damaged("it has no frame"))?;
    let [top, left] = [frame.top, frame.left].map(usize::from);
    let mut frame = Samples::blank([frame.height.into(), frame.width.into()], CHANNELS, DType::U8)?;
    // The decoder holds the palette's index of each pixel.
    check_available(frame.bytes.len())?;
    decoder.read_into_buffer(&mut frame.bytes).map_err(damaged)?;

    let rows = screen.bytes.chunks_exact_mut(screen.size[1] * CHANNELS).skip(top);
    for (row, source) in rows.zip(frame.bytes.chunks_exact(frame.size[1] * CHANNELS)) {
        row.iter_mut().skip(left * CHANNELS).zip(source).for_each(|(to, &from)| *to = from);
    }
    Ok(screen)
}
