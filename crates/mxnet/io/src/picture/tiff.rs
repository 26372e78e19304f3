//! TIFF: grey, RGB, CMYK or YCbCr, with a palette or in fax code, and with samples of any type. The `tiff` crate unpacks
//! the samples, and leaves their meaning to its caller.

use std::io::Cursor;

use remx_kernels::Aligned;
use remx_tensor::{DType, Element, Result, bail, ensure, fallible};
use tiff::ColorType;
use tiff::decoder::ifd::Value;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::{ByteOrder, CompressionMethod, PhotometricInterpretation, SampleFormat, Tag};

use super::decode::{Samples, damaged};
use super::fax;
use super::orientation::Orientation;
use super::pixels::check_size;

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

const T4_OPTIONS: Tag = Tag::Unknown(292);
const LUMA_COEFFICIENTS: Tag = Tag::Unknown(529);
const REFERENCE_BLACK_WHITE: Tag = Tag::Unknown(532);

pub(super) fn decode(file: &[u8]) -> Result<Samples> {
    let mut reader = open(file)?;
    if number(&mut reader, Tag::PhotometricInterpretation)? == Some(PhotometricInterpretation::RGBPalette.to_u16()) {
        return with_palette(file, &mut reader);
    }
    if number(&mut reader, Tag::Compression)? == Some(CompressionMethod::Fax3.to_u16()) {
        return in_fax_code(file, &mut reader);
    }
    let format = sample_format(&mut reader)?;
    match (reader.colortype().map_err(damaged)?, format) {
        (ColorType::Gray(bits @ (1 | 2 | 4)), SampleFormat::Uint) => {
            let mut samples = unpack(&mut reader, bits, 1)?;
            samples.bytes.iter_mut().for_each(|level| *level *= u8::MAX / ((1 << bits) - 1));
            Ok(samples)
        }
        (ColorType::Gray(bits @ 8..), _) => unpack(&mut reader, bits, 1),
        (ColorType::Multiband { bit_depth: bits @ 8.., num_samples: 2 }, _) => unpack(&mut reader, bits, 2),
        (ColorType::RGB(bits @ 8..), _) => unpack(&mut reader, bits, 3),
        (ColorType::RGBA(bits @ 8..), _) => unpack(&mut reader, bits, 4),
        (ColorType::YCbCr(8), SampleFormat::Uint) => in_ycbcr(&mut reader),
        (ColorType::CMYK(8), SampleFormat::Uint) => without_inks::<u8>(unpack(&mut reader, 8, 4)?),
        (ColorType::CMYK(16), SampleFormat::Uint) => without_inks::<u16>(unpack(&mut reader, 16, 4)?),
        (kind, _) => bail!("a TIFF with {kind:?} samples of the format {format:?} cannot be read"),
    }
}

fn open(file: &[u8]) -> Result<Reader<'_>> {
    // A strip may be the whole file.
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = limits.intermediate_buffer_size.max(file.len());
    Ok(Decoder::new(Cursor::new(file)).map_err(damaged)?.with_limits(limits))
}

/// The first value of a tag.
fn number(reader: &mut Reader, tag: Tag) -> Result<Option<u16>> {
    Ok(reader.find_tag_unsigned_vec(tag).map_err(damaged)?.and_then(|values| values.first().copied()))
}

fn sample_format(reader: &mut Reader) -> Result<SampleFormat> {
    Ok(number(reader, Tag::SampleFormat)?.map_or(SampleFormat::Uint, SampleFormat::from_u16_exhaustive))
}

/// The type that holds a sample.
fn sample_type(reader: &mut Reader, bits: u8) -> Result<DType> {
    Ok(match (sample_format(reader)?, bits) {
        (SampleFormat::Uint, ..=8) => DType::U8,
        (SampleFormat::Uint, 16) => DType::U16,
        (SampleFormat::Uint, 32) => DType::U32,
        (SampleFormat::Uint, 64) => DType::U64,
        (SampleFormat::Int, 8) => DType::I8,
        (SampleFormat::Int, 16) => DType::I16,
        (SampleFormat::Int, 32) => DType::I32,
        (SampleFormat::Int, 64) => DType::I64,
        (SampleFormat::IEEEFP, 32) => DType::F32,
        (SampleFormat::IEEEFP, 64) => DType::F64,
        (format, _) => bail!("a TIFF with {bits}-bit samples of the format {format:?} cannot be read"),
    })
}

fn orientation(reader: &mut Reader) -> Result<Orientation> {
    Ok(Orientation::from_code(number(reader, Tag::Orientation)?.unwrap_or_default().into()))
}

/// The values of a tag that holds fractions.
fn fractions<const N: usize>(reader: &mut Reader, tag: Tag, default: [f32; N]) -> Result<[f32; N]> {
    let fraction = |value: Value| match value {
        Value::Rational(above, below @ 1..) => Some(above as f32 / below as f32),
        _ => None,
    };
    let values: Option<Vec<_>> = match reader.find_tag(tag).map_err(damaged)? {
        None => return Ok(default),
        Some(Value::List(values)) => values.into_iter().map(fraction).collect(),
        Some(_) => None,
    };
    let values = values.and_then(|values| values.try_into().ok());
    values.ok_or_else(|| damaged(format_args!("its tag {} needs {N} fractions", tag.to_u16())))
}

/// The samples as they are stored, but interleaved, and each in a byte at least.
fn unpack(reader: &mut Reader, bits: u8, channels: usize) -> Result<Samples> {
    let (width, height) = reader.dimensions().map_err(damaged)?;
    let size = [height as usize, width as usize];
    check_size(size)?;
    let dtype = sample_type(reader, bits)?;
    let layout = reader.image_buffer_layout().map_err(damaged)?;
    let mut stored = Aligned::zeroed(layout.complete_len)?;
    // The decompressor may hold the whole picture again.
    fallible::check_available(2 * stored.len())?;
    reader.read_image_bytes(&mut stored).map_err(damaged)?;

    let bits = usize::from(bits);
    let bytes_each = dtype.size();
    let len = size[0] * size[1] * channels * bytes_each;
    let orientation = orientation(reader)?;
    if bits >= 8 && layout.planes == 1 && stored.len() == len {
        return Ok(Samples { bytes: stored, dtype, size, channels, orientation });
    }
    let mut bytes = Aligned::zeroed(len)?;
    if bits < 8 {
        for (row, packed) in bytes.chunks_exact_mut(size[1]).zip(stored.chunks_exact((size[1] * bits).div_ceil(8))) {
            for (column, sample) in row.iter_mut().enumerate() {
                *sample = (packed[column * bits / 8] << (column * bits % 8)) >> (8 - bits);
            }
        }
    } else {
        let planes = layout.planes.min(channels);
        let step = channels * bytes_each / planes;
        for (index, plane) in stored.chunks_exact(stored.len() / layout.planes).take(planes).enumerate() {
            for (pixel, part) in bytes.chunks_exact_mut(channels * bytes_each).zip(plane.chunks_exact(step)) {
                pixel[index * step..][..step].copy_from_slice(part);
            }
        }
    }
    Ok(Samples { bytes, dtype, size, channels, orientation })
}

fn in_fax_code(file: &[u8], reader: &mut Reader) -> Result<Samples> {
    let is_two_dimensional = number(reader, T4_OPTIONS)?.is_some_and(|options| options & 1 != 0);
    ensure!(!is_two_dimensional, "a TIFF in two-dimensional Group 3 fax code cannot be read. Save it in Group 4");
    let (width, height) = reader.dimensions().map_err(damaged)?;
    let size = [height as usize, width as usize];
    check_size(size)?;
    let width = u16::try_from(width).map_err(|_| damaged("it is too wide for fax code"))?;
    let lowest_bit_first = number(reader, Tag::FillOrder)? == Some(2);
    let strip_rows = reader.find_tag_unsigned(Tag::RowsPerStrip).map_err(damaged)?.unwrap_or(height).clamp(1, height);
    let starts = reader.get_tag_u64_vec(Tag::StripOffsets).map_err(damaged)?;
    let lens = reader.get_tag_u64_vec(Tag::StripByteCounts).map_err(damaged)?;

    let mut bytes = Aligned::zeroed(size[0] * size[1])?;
    let mut strips = starts.iter().zip(&lens).map(|(&start, &len)| file.get(start as usize..)?.get(..len as usize));
    for rows in bytes.chunks_mut(strip_rows as usize * size[1]) {
        let strip = strips.next().flatten().ok_or_else(|| damaged("a strip is missing"))?;
        fax::decode_strip(strip, lowest_bit_first, width, rows)?;
    }
    if number(reader, Tag::PhotometricInterpretation)? != Some(PhotometricInterpretation::BlackIsZero.to_u16()) {
        bytes.iter_mut().for_each(|pixel| *pixel = !*pixel);
    }
    Ok(Samples { bytes, dtype: DType::U8, size, channels: 1, orientation: orientation(reader)? })
}

/// RGB from CMYK: each colour is what its own ink and the black one let through.
fn without_inks<T: Element + Into<u32>>(inks: Samples) -> Result<Samples> {
    let white = (1 << (8 * size_of::<T>())) - 1;
    let mut samples = Samples { orientation: inks.orientation, ..Samples::blank(inks.size, 3, inks.dtype)? };
    let pixels = bytemuck::cast_slice_mut::<u8, T>(&mut samples.bytes).as_chunks_mut().0;
    for (pixel, cmyk) in pixels.iter_mut().zip(bytemuck::cast_slice::<u8, T>(&inks.bytes).as_chunks().0) {
        let [red, green, blue, light] = cmyk.map(|ink| white - Into::<u32>::into(ink));
        *pixel = [red, green, blue].map(|colour| T::from_f32((colour * light / white) as f32));
    }
    Ok(samples)
}

/// Converts by the formulas of section 21 of TIFF 6.0.
fn in_ycbcr(reader: &mut Reader) -> Result<Samples> {
    let [of_red, of_green, of_blue] = fractions(reader, LUMA_COEFFICIENTS, [0.299, 0.587, 0.114])?;
    let ranges = fractions(reader, REFERENCE_BLACK_WHITE, [0.0, 255.0, 128.0, 255.0, 128.0, 255.0])?;
    let mut samples = unpack(reader, 8, 3)?;
    for pixel in samples.bytes.as_chunks_mut::<3>().0 {
        let [luma, cb, cr] = [(0, 255.0), (1, 127.0), (2, 127.0)].map(|(channel, full)| {
            let [black, white] = [ranges[2 * channel], ranges[2 * channel + 1]];
            (f32::from(pixel[channel]) - black) * full / (white - black)
        });
        let red = luma + cr * (2.0 - 2.0 * of_red);
        let blue = luma + cb * (2.0 - 2.0 * of_blue);
        let green = (luma - of_red * red - of_blue * blue) / of_green;
        *pixel = [red, green, blue].map(|value| value.round() as u8);
    }
    Ok(samples)
}

fn with_palette(file: &[u8], reader: &mut Reader) -> Result<Samples> {
    let palette = reader.get_tag_u16_vec(Tag::ColorMap).map_err(damaged)?;
    let grey = relabelled_as_grey(file, reader)?;
    let mut reader = open(&grey)?;
    let ColorType::Gray(bits @ (1 | 2 | 4 | 8)) = reader.colortype().map_err(damaged)? else {
        return Err(damaged("the indices of its palette need 1, 2, 4 or 8 bits"));
    };
    let count = 1 << bits;
    if palette.len() != 3 * count {
        return Err(damaged(format_args!("its palette has {} values, but needs {}", palette.len(), 3 * count)));
    }
    // Some programs write 8 bits where 16 are due, and libtiff allows for them.
    let shift = if palette.iter().all(|&value| value < 256) { 0 } else { 8 };
    let indices = unpack(&mut reader, bits, 1)?;
    let mut bytes = Aligned::zeroed(3 * indices.bytes.len())?;
    for (pixel, &index) in bytes.as_chunks_mut().0.iter_mut().zip(indices.bytes.iter()) {
        *pixel = [0, 1, 2].map(|channel| (palette[channel * count + usize::from(index)] >> shift) as u8);
    }
    Ok(Samples { bytes, channels: 3, ..indices })
}

/// A copy of a file that calls its indices levels of grey, since the `tiff` crate unpacks none that go with a palette.
fn relabelled_as_grey(file: &[u8], reader: &mut Reader) -> Result<Vec<u8>> {
    let encode = match reader.byte_order() {
        ByteOrder::LittleEndian => u16::to_le_bytes,
        ByteOrder::BigEndian => u16::to_be_bytes,
    };
    let is_big_tiff = file[2..4] == encode(43);
    let (count_len, entry_len, value_at) = if is_big_tiff { (8, 20, 12) } else { (2, 12, 8) };
    let directory = reader.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
    let mut copy = fallible::concat(&[file])?;
    let mut entries = copy.get_mut(directory + count_len..).unwrap_or_default().chunks_exact_mut(entry_len);
    if let Some(entry) = entries.find(|entry| entry[..2] == encode(Tag::PhotometricInterpretation.to_u16())) {
        // Whatever the width of the value, 3 is its only byte that is not zero.
        if let Some(value) = entry[value_at..].iter_mut().find(|byte| **byte != 0) {
            *value = PhotometricInterpretation::BlackIsZero.to_u16() as u8;
        }
    }
    Ok(copy)
}
