//! Windows bitmaps: with a palette, plain or run-length encoded, and with 16, 24 or 32 bits for a pixel.
//!
//! The `image` crate reads them too, but takes longer to compile than all the other codecs together.

use remx_kernels::Aligned;
use remx_tensor::{DType, Result};

use super::decode::{Samples, cut_short, damaged};
use super::geometry::Size;
use super::pixels::check_size;

/// Where the second header starts, and the length of its oldest form.
const INFO: usize = 14;
const CORE_LEN: usize = 12;

const PLAIN: u32 = 0;
const RLE8: u32 = 1;
const RLE4: u32 = 2;
const BIT_FIELDS: u32 = 3;

struct Header {
    len: usize,
    size: Size,
    is_top_down: bool,
    bits: usize,
    compression: u32,
}

fn field<const N: usize>(file: &[u8], at: usize) -> Result<[u8; N]> {
    file.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or_else(cut_short)
}

fn word(file: &[u8], at: usize) -> Result<u32> {
    field(file, at).map(u32::from_le_bytes)
}

impl Header {
    fn read(file: &[u8]) -> Result<Self> {
        let short = |at: usize| field(file, INFO + at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let len = word(file, INFO)? as usize;
        if len == CORE_LEN {
            return Ok(Self {
                len,
                size: [short(6)?, short(4)?],
                is_top_down: false,
                bits: short(10)?,
                compression: PLAIN,
            });
        }
        if !matches!(len, 40 | 52 | 56 | 108 | 124) {
            return Err(damaged(format_args!("no BMP file has a header of {len} bytes")));
        }
        let height = word(file, INFO + 8)? as i32;
        let size = [height.unsigned_abs() as usize, word(file, INFO + 4)? as usize];
        Ok(Self { len, size, is_top_down: height < 0, bits: short(14)?, compression: word(file, INFO + 16)? })
    }

    /// Colours that the file leaves out are black.
    fn palette(&self, file: &[u8]) -> Result<[[u8; 3]; 256]> {
        let is_core = self.len == CORE_LEN;
        let count = match if is_core { 0 } else { word(file, INFO + 32)? } {
            0 => 1 << self.bits,
            count => count as usize,
        };
        let mut palette = [[0; 3]; 256];
        for (index, colour) in palette.iter_mut().take(count).enumerate() {
            *colour = field(file, INFO + self.len + index * if is_core { 3 } else { 4 })?;
            colour.reverse();
        }
        Ok(palette)
    }

    /// The bits of a pixel that are red, green, blue and perhaps alpha.
    fn masks(&self, file: &[u8]) -> Result<Vec<u32>> {
        if self.compression == PLAIN {
            return Ok(if self.bits == 16 { vec![0x7C00, 0x3E0, 0x1F] } else { vec![0xFF_0000, 0xFF00, 0xFF] });
        }
        let mask = |channel: usize| word(file, INFO + 40 + 4 * channel);
        let has_alpha = self.len >= 56 && mask(3)? != 0;
        let masks = (0..if has_alpha { 4 } else { 3 }).map(mask).collect::<Result<Vec<_>>>()?;
        if masks.contains(&0) { Err(damaged("one of its colours has no bits")) } else { Ok(masks) }
    }

    /// Makes each row of the picture from its stored row, of which there is one in every `pitch` bytes.
    fn convert(&self, stored: &[u8], pitch: usize, channels: usize, row: &dyn Fn(&[u8], &mut [u8])) -> Result<Samples> {
        let [height, width] = self.size;
        let mut samples = Samples::blank(self.size, channels, DType::U8)?;
        for (index, out) in samples.bytes.chunks_exact_mut(width * channels).enumerate() {
            row(&stored[pitch * if self.is_top_down { index } else { height - 1 - index }..], out);
        }
        Ok(samples)
    }
}

pub(super) fn decode(file: &[u8]) -> Result<Samples> {
    let header = Header::read(file)?;
    let Header { size: [height, width], bits, compression, .. } = header;
    check_size(header.size)?;
    let data = file.get(word(file, 10)? as usize..).ok_or_else(cut_short)?;
    let row_len = (width * bits).div_ceil(8);
    let pitch = row_len.next_multiple_of(4);
    let rows = || data.get(..(height - 1) * pitch + row_len).ok_or_else(cut_short);
    match (compression, bits) {
        (PLAIN, 24) => header.convert(rows()?, pitch, 3, &|stored, out| {
            for (pixel, &[blue, green, red]) in out.as_chunks_mut().0.iter_mut().zip(stored.as_chunks().0) {
                *pixel = [red, green, blue];
            }
        }),
        (PLAIN | BIT_FIELDS, 16 | 32) => {
            let masks = header.masks(file)?;
            header.convert(rows()?, pitch, masks.len(), &|stored, out| {
                for (pixel, bytes) in out.chunks_exact_mut(masks.len()).zip(stored.chunks_exact(bits / 8)) {
                    let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
                    pixel.iter_mut().zip(&masks).for_each(|(sample, &mask)| *sample = extract(value, mask));
                }
            })
        }
        (PLAIN, 1 | 2 | 4 | 8) => look_up(&header, &header.palette(file)?, rows()?, pitch, bits),
        (RLE8, 8) | (RLE4, 4) => look_up(&header, &header.palette(file)?, &expand_runs(&header, data)?, width, 8),
        _ => Err(damaged(format_args!("a BMP file with {bits} bits and compression {compression} cannot be read"))),
    }
}

/// The bits under a mask, scaled to eight.
fn extract(value: u32, mask: u32) -> u8 {
    let shift = mask.trailing_zeros();
    let white = mask >> shift;
    let level = (value & mask) >> shift;
    if white >= 0xFF { (level >> (white.ilog2() - 7)) as u8 } else { ((level * 0xFF + white / 2) / white) as u8 }
}

/// One of the indices that share bytes, from the highest bits down.
fn index_at(packed: &[u8], bits: usize, at: usize) -> u8 {
    (packed[at * bits / 8] << (at * bits % 8)) >> (8 - bits)
}

fn look_up(header: &Header, palette: &[[u8; 3]; 256], indices: &[u8], pitch: usize, bits: usize) -> Result<Samples> {
    header.convert(indices, pitch, 3, &|stored, out| {
        for (column, pixel) in out.as_chunks_mut().0.iter_mut().enumerate() {
            *pixel = palette[usize::from(index_at(stored, bits, column))];
        }
    })
}

/// An index for each pixel. Those that the code skips get the first colour.
fn expand_runs(header: &Header, mut code: &[u8]) -> Result<Aligned<u8>> {
    let Header { size: [height, width], bits, .. } = *header;
    let mut indices = Aligned::zeroed(height * width)?;
    let mut take = |len: usize| code.split_off(..len).ok_or_else(cut_short);
    let mut row = 0;
    let mut column = 0;
    while row < height {
        let pair = take(2)?;
        // A run may reach into the padding of its row.
        let rest = &mut indices[row * width + width.min(column)..(row + 1) * width];
        match [pair[0], pair[1]].map(usize::from) {
            [0, 0] => {
                row += 1;
                column = 0;
            }
            [0, 1] => break,
            [0, 2] => {
                let jump = take(2)?;
                column += usize::from(jump[0]);
                row += usize::from(jump[1]);
            }
            [0, len] => {
                let packed = take((len * bits).div_ceil(16) * 2)?;
                rest.iter_mut().zip(0..len).for_each(|(index, at)| *index = index_at(packed, bits, at));
                column += len;
            }
            [len, _] => {
                rest.iter_mut()
                    .zip(0..len)
                    .for_each(|(index, at)| *index = index_at(&pair[1..], bits, at % (8 / bits)));
                column += len;
            }
        }
    }
    Ok(indices)
}
