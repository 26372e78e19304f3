//! Netpbm's formats: PBM, PGM and PPM, as text (`P1` to `P3`) or bytes (`P4` to `P6`), and PAM (`P7`).
//!
//! Only the `image` crate reads them all, and it takes longer to compile than all the other codecs together.

use remx_tensor::{DType, Result};

use super::decode::{Samples, cut_short, damaged};
use super::geometry::Size;
use super::pixels::check_size;

struct Header {
    size: Size,
    channels: usize,
    /// The value of white.
    max: usize,
}

/// The samples are scaled to the whole range of 8 bits, or of 16 if they need more.
pub(super) fn decode(file: &[u8]) -> Result<Samples> {
    let kind = file[1];
    let mut text = Text(&file[2..]);
    let Header { size, channels, max } = if kind == b'7' { text.labelled_header()? } else { text.header(kind)? };
    check_size(size)?;
    if !(1..=4).contains(&channels) || !(1..=0xFFFF).contains(&max) {
        return Err(damaged(format_args!("it claims {channels} channels with values up to {max}")));
    }
    let is_wide = max > 0xFF;
    let mut samples = Samples::blank(size, channels, if is_wide { DType::U16 } else { DType::U8 })?;
    let out = &mut samples.bytes[..];
    // One byte ends the header.
    let raster = |len: usize| text.0.get(1..=len).ok_or_else(cut_short);
    match kind {
        b'1' => out.iter_mut().try_for_each(|sample| text.bit().map(|bit| *sample = shade(bit)))?,
        b'2' | b'3' => fill_scaled(out, max, &mut |_| text.number())?,
        b'4' => {
            let pitch = size[1].div_ceil(8);
            for (row, bits) in out.chunks_exact_mut(size[1]).zip(raster(size[0] * pitch)?.chunks_exact(pitch)) {
                row.iter_mut().enumerate().for_each(|(at, sample)| *sample = shade(bits[at / 8] << (at % 8) >= 0x80));
            }
        }
        _ if max == 0xFF => out.copy_from_slice(raster(out.len())?),
        _ if is_wide => {
            let pairs = raster(out.len())?.as_chunks().0;
            fill_scaled(out, max, &mut |at| Ok(u16::from_be_bytes(pairs[at]).into()))?;
        }
        _ => {
            let bytes = raster(out.len())?;
            fill_scaled(out, max, &mut |at| Ok(bytes[at].into()))?;
        }
    }
    Ok(samples)
}

/// In a PBM file, a bit that is set is black.
fn shade(bit: bool) -> u8 {
    if bit { 0 } else { u8::MAX }
}

fn fill_scaled(out: &mut [u8], max: usize, value: &mut impl FnMut(usize) -> Result<usize>) -> Result {
    let mut scaled = |at: usize, white: u32| {
        let max = max as u32;
        value(at).map(|value| (value.min(max as usize) as u32 * white + max / 2) / max)
    };
    if max > 0xFF {
        for (at, sample) in out.as_chunks_mut().0.iter_mut().enumerate() {
            *sample = (scaled(at, 0xFFFF)? as u16).to_ne_bytes();
        }
    } else {
        for (at, sample) in out.iter_mut().enumerate() {
            *sample = scaled(at, 0xFF)? as u8;
        }
    }
    Ok(())
}

/// What is left of a file.
struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    fn header(&mut self, kind: u8) -> Result<Header> {
        let width = self.number()?;
        let height = self.number()?;
        let max = if matches!(kind, b'1' | b'4') { 1 } else { self.number()? };
        Ok(Header { size: [height, width], channels: if matches!(kind, b'3' | b'6') { 3 } else { 1 }, max })
    }

    fn labelled_header(&mut self) -> Result<Header> {
        let mut header = Header { size: [0; 2], channels: 0, max: 0 };
        loop {
            match self.word()? {
                b"HEIGHT" => header.size[0] = self.number()?,
                b"WIDTH" => header.size[1] = self.number()?,
                b"DEPTH" => header.channels = self.number()?,
                b"MAXVAL" => header.max = self.number()?,
                b"TUPLTYPE" if self.word()?.starts_with(b"CMYK") => return Err(damaged("it is a PAM file in CMYK")),
                b"ENDHDR" => return Ok(header),
                _ => {}
            }
        }
    }

    fn take_until(&mut self, ends: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().position(|&byte| ends(byte)).unwrap_or(self.0.len()));
        taken
    }

    fn skip_comment(&mut self) -> bool {
        self.0.starts_with(b"#") && !self.take_until(|byte| matches!(byte, b'\n' | b'\r')).is_empty()
    }

    fn skip_blanks(&mut self) {
        loop {
            self.take_until(|byte| !is_blank(byte));
            if !self.skip_comment() {
                return;
            }
        }
    }

    fn word(&mut self) -> Result<&'a [u8]> {
        self.skip_blanks();
        let word = self.take_until(|byte| is_blank(byte) || byte == b'#');
        self.skip_comment();
        if word.is_empty() { Err(cut_short()) } else { Ok(word) }
    }

    fn number(&mut self) -> Result<usize> {
        let word = String::from_utf8_lossy(self.word()?);
        word.parse().map_err(|_| damaged(format_args!("it has {:?} where a number is due", format!("{word:.20}"))))
    }

    /// Bits need no blanks between them.
    fn bit(&mut self) -> Result<bool> {
        self.skip_blanks();
        match self.0.split_off_first().ok_or_else(cut_short)? {
            b'0' => Ok(false),
            b'1' => Ok(true),
            other => Err(damaged(format_args!("it has '{}' where a bit is due", other.escape_ascii()))),
        }
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
