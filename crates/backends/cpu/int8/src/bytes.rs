//! The kernels on bytes that multiply nothing.

use remx_kernels::pool::{self, GRAIN};
use remx_kernels::vectorized;
use remx_kernels::window::Windows;

/// The largest of each window of a channels-last image of `u8`, or of `i8` if `is_signed`. Padding takes no part, and a
/// window that holds nothing else gives the lowest value.
pub fn max_pool(windows: &Windows, channels: usize, x: &[u8], is_signed: bool, y: &mut [u8]) {
    let [depth, height, width] = windows.axes;
    // With this bit flipped, signed bytes are in the order of unsigned ones.
    let flip = if is_signed { 0x80 } else { 0 };
    let line_len = width.output * channels;
    let input_len = width.input * channels;
    let lines_per_task = GRAIN.div_ceil(line_len.max(1));
    pool::for_each_chunk(y, lines_per_task * line_len, |task, lines| {
        lines.fill(flip);
        for (line, y) in (task * lines_per_task..).zip(lines.chunks_mut(line_len)) {
            let plane = line / height.output;
            let first_plane = plane / depth.output * depth.input;
            for z in (0..depth.size).filter_map(|tap| depth.source(plane % depth.output, tap)) {
                for row in (0..height.size).filter_map(|tap| height.source(line % height.output, tap)) {
                    let x = &x[((first_plane + z) * height.input + row) * input_len..][..input_len];
                    vectorized!(for (pixel, y) in y.chunks_mut(channels).enumerate() {
                        for tap in 0..width.size {
                            if let Some(column) = width.source(pixel, tap) {
                                raise(y, &x[column * channels..][..channels], flip);
                            }
                        }
                    });
                }
            }
        }
    });
}

/// Works in pieces of a fixed size, because the compiler's own loop is unrolled beyond the channels of most images.
#[inline(always)]
fn raise(y: &mut [u8], x: &[u8], flip: u8) {
    let larger = |y: u8, x: u8| (y ^ flip).max(x ^ flip) ^ flip;
    let (y_pieces, y_rest) = y.as_chunks_mut::<32>();
    let (x_pieces, x_rest) = x.as_chunks::<32>();
    for (y, x) in y_pieces.iter_mut().zip(x_pieces) {
        let mut piece = *y;
        for (y, &x) in piece.iter_mut().zip(x) {
            *y = larger(*y, x);
        }
        *y = std::hint::black_box(piece);
    }
    for (y, &x) in y_rest.iter_mut().zip(x_rest) {
        *y = larger(*y, x);
    }
}
