//! Sliding windows over channels-last images of one to three dimensions.

mod fold;
mod geometry;
mod indirection;

pub(crate) use fold::{Fold, fold};
pub use geometry::{Axis, Segment, Segments, Windows, boxes};
pub(crate) use indirection::{Indirection, TapOffsets};
