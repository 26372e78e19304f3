//! Reading picture files: JPEG, PNG, TIFF, BMP, GIF, PNM and WebP.

use std::fmt::Display;

use remx_kernels::Aligned;
use remx_tensor::{DType, Element, Error, Result, Tensor, bail, ensure, invalid, with_element};

use super::geometry::Size;
use super::orientation::Orientation;
use super::pixels::{Picture, check_size};
use super::{bmp, colour, gif, jpeg, png, pnm, tiff, webp};

/// The channels that a file is decoded to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channels {
    /// One.
    Grey,
    /// Red, green and blue.
    Colour,
    /// One for a grey file, and three for any other.
    GreyOrColour,
    /// One for a grey file, three for a coloured one, and four for one with alpha.
    Stored,
}

impl Channels {
    pub(super) fn count(self, stored: usize) -> usize {
        match self {
            Self::Grey => 1,
            Self::Colour => 3,
            Self::GreyOrColour => stored.min(3),
            Self::Stored => stored,
        }
    }
}

/// The files whose EXIF orientation is applied. That of a TIFF always is, since it says how the rows are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exif {
    /// None.
    Ignored,
    /// JPEG, as in MXNet's record iterators, which have OpenCV 3.
    Jpeg,
    /// JPEG and PNG, as in OpenCV 4.
    JpegAndPng,
}

pub(super) fn damaged(problem: impl Display) -> Error {
    let problem = problem.to_string();
    invalid!("the picture is damaged, or not a JPEG, PNG, TIFF, BMP, GIF, PNM or WebP file: {}", problem.trim())
}

pub(super) fn cut_short() -> Error {
    damaged("it is cut short")
}

/// Decodes a file as MXNet's `imdecode` does: in grey if the flag is 0, and otherwise in colour.
///
/// MXNet reads the size of a PNG, or of a JPEG that starts with a JFIF header, before it decodes one, and keeps to that
/// size. So only other JPEGs, which are what cameras write, are turned by their EXIF orientation. The flag 128 stops
/// that.
pub fn imdecode(file: &[u8], flag: i64, rgb: bool) -> Result<Tensor> {
    let channels = if flag == 0 { Channels::Grey } else { Channels::Colour };
    let exif = if flag & 128 != 0 || jpeg::starts_with_jfif(file) { Exif::Ignored } else { Exif::Jpeg };
    Picture::decode(file, channels, exif)?.into_tensor(rgb)
}

/// Decodes a file to rows, columns and channels, as OpenCV does with one of its flags. Unless `rgb`, blue comes first.
///
/// A negative flag keeps all as it is stored. Otherwise, 1 asks for colour, 2 keeps the type of the samples, 4 lets
/// the file choose between grey and colour, and 128 ignores the EXIF orientation.
pub fn decode_with_flag(file: &[u8], flag: i64, rgb: bool) -> Result<Tensor> {
    let has = |bit: i64| flag < 0 || flag & bit != 0;
    ensure!(flag < 0 || !has(16 | 32 | 64), "the flag {flag} asks for a reduced size. Resize the picture afterwards");
    let channels = match flag {
        ..0 => Channels::Stored,
        _ if has(1) => Channels::Colour,
        _ if has(4) => Channels::GreyOrColour,
        _ => Channels::Grey,
    };
    let exif = if has(128) { Exif::Ignored } else { Exif::JpegAndPng };
    if !has(2) || jpeg::starts(file) {
        return Picture::decode(file, channels, exif)?.into_tensor(rgb);
    }
    let samples = Samples::decode(file, exif)?;
    with_element!(samples.dtype, T => samples.into_picture(channels, |value: T| value)?.into_tensor(rgb))
}

impl Picture {
    /// Decodes a file. Of a 16-bit sample, the high byte is kept. As in OpenCV, a sign is read as the top bit.
    pub fn decode(file: &[u8], channels: Channels, exif: Exif) -> Result<Self> {
        if jpeg::starts(file) {
            return jpeg::decode(file, channels, exif);
        }
        let samples = Samples::decode(file, exif)?;
        match samples.dtype {
            DType::U8 | DType::I8 => samples.into_picture(channels, |value: u8| value),
            DType::U16 | DType::I16 => samples.into_picture(channels, |value: u16| (value >> 8) as u8),
            DType::F32 => samples.into_picture(channels, |value: f32| (value * 255.0).round() as u8),
            DType::F64 => samples.into_picture(channels, |value: f64| (value * 255.0).round() as u8),
            dtype => bail!("its samples are {dtype}, which have no scale of brightness. unpack_img keeps them with -1"),
        }
    }
}

/// The pixels of a file that is not a JPEG, in its own channels and type.
pub(super) struct Samples {
    pub bytes: Aligned<u8>,
    pub dtype: DType,
    pub size: Size,
    pub channels: usize,
    pub orientation: Orientation,
}

impl Samples {
    /// Zeros, which are not to be turned.
    pub fn blank(size: Size, channels: usize, dtype: DType) -> Result<Self> {
        check_size(size)?;
        let bytes = Aligned::zeroed(size[0] * size[1] * channels * dtype.size())?;
        Ok(Self { bytes, dtype, size, channels, orientation: Orientation::default() })
    }

    fn decode(file: &[u8], exif: Exif) -> Result<Self> {
        match file {
            [] => bail!("the picture is empty"),
            [0x89, b'P', b'N', b'G', ..] => png::decode(file, exif),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => tiff::decode(file),
            [b'B', b'M', ..] => bmp::decode(file),
            [b'G', b'I', b'F', ..] => gif::decode(file),
            [b'P', b'1'..=b'7', ..] => pnm::decode(file),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::decode(file),
            _ => Err(damaged("it starts as none of them does")),
        }
    }

    fn into_picture<S: Element, T: Element>(self, wanted: Channels, convert: impl Fn(S) -> T) -> Result<Picture<T>> {
        let has_colour = self.channels >= 3;
        let has_alpha = self.channels.is_multiple_of(2);
        let channels = match wanted {
            Channels::GreyOrColour if !has_colour => 1,
            _ => wanted.count(if has_alpha { 4 } else { self.channels }),
        };
        let samples: &[S] = bytemuck::cast_slice(&self.bytes);
        let mut picture = Picture::blank(self.size, channels)?;
        if channels == self.channels {
            picture.pixels.iter_mut().zip(samples).for_each(|(to, &from)| *to = convert(from));
        } else {
            let sources = if has_colour { [0, 1, 2, 3] } else { [0, 0, 0, 1] };
            for (to, from) in picture.pixels.chunks_exact_mut(channels).zip(samples.chunks_exact(self.channels)) {
                if channels == 1 && has_colour {
                    to[0] = grey([0, 1, 2].map(|channel| convert(from[channel])));
                } else {
                    to.iter_mut().zip(sources).for_each(|(to, source)| *to = convert(from[source]));
                }
            }
        }
        drop(self.bytes);
        picture.oriented(self.orientation)
    }
}

/// The grey that is as bright as a colour.
pub(super) fn grey<T: Element>(pixel: [T; 3]) -> T {
    let luma = colour::luma(&pixel.map(Element::cast::<f32>));
    T::from_f32(if T::DTYPE.is_float() { luma } else { (luma + 0.5).floor() })
}
