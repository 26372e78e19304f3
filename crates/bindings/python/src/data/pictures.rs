//! Picture files, in OpenCV's order of channels unless `to_rgb` says otherwise.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use remx::io::picture::{self, Format, Picture, decode_with_flag};
use remx::{Array, Context, Element, Result};

use super::python_bytes;
use crate::classes::wrap_array;
use crate::errors::detached;

/// Decodes a file to an array of rows, columns and channels. `flag` is OpenCV's.
#[pyfunction]
pub fn decode_picture<'py>(py: Python<'py>, file: &[u8], flag: i64, to_rgb: bool) -> PyResult<Bound<'py, PyAny>> {
    let decode = || Array::new(decode_with_flag(file, flag, to_rgb)?, Context::default());
    wrap_array(py, detached(py, decode)?, false)
}

/// Decodes a file as `image.imdecode` does.
#[pyfunction]
pub fn imdecode<'py>(py: Python<'py>, file: &[u8], flag: i64, to_rgb: bool) -> PyResult<Bound<'py, PyAny>> {
    let decode = || Array::new(picture::imdecode(file, flag, to_rgb)?, Context::default());
    wrap_array(py, detached(py, decode)?, false)
}

/// Encodes pixels of one or two bytes a sample as PNG with a level of compression, or as JPEG with a quality.
#[pyfunction]
pub fn encode_picture<'py>(
    py: Python<'py>,
    pixels: &[u8],
    shape: [usize; 3],
    sample_bytes: usize,
    png: bool,
    setting: u8,
) -> PyResult<Bound<'py, PyBytes>> {
    fn encode<T: Element>(pixels: &[u8], [height, width, channels]: [usize; 3], format: Format) -> Result<Vec<u8>> {
        let mut picture = Picture::<T>::from_pixels(pixels, [height, width], channels)?;
        picture.swap_red_and_blue();
        picture.encode(format)
    }
    let format = if png { Format::Png(setting) } else { Format::Jpeg(setting) };
    let encode = if sample_bytes == 2 { encode::<u16> } else { encode::<u8> };
    python_bytes(py, &detached(py, || encode(pixels, shape, format))?)
}
