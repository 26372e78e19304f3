//! Pictures: their files, their geometry and their colours. Where OpenCV defines a result, these follow it.

mod bmp;
pub mod colour;
mod decode;
mod encode;
mod fax;
mod geometry;
mod gif;
mod jpeg;
mod orientation;
mod pixels;
mod png;
mod pnm;
mod resample;
mod tiff;
mod webp;

pub use decode::{Channels, Exif, decode_with_flag, imdecode};
pub use encode::Format;
pub use geometry::{Size, Window, with_shorter_side};
pub use pixels::{MAX_PIXELS, Picture};
pub use resample::{Interpolation, Resampling, Sample};
