//! Pictures: their files, their geometry and their colours. Where OpenCV defines a result, these follow it.

pub mod colour;
mod decode;
mod encode;
mod fax;
mod geometry;
mod jpeg;
mod pixels;
mod resample;
mod tiff;

pub use decode::{Channels, Exif, decode_with_flag, imdecode};
pub use encode::Format;
pub use geometry::{Size, Window, with_shorter_side};
pub use pixels::{MAX_PIXELS, Picture};
pub use resample::{Interpolation, Resampling, Sample};
