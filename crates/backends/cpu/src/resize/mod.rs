//! Bringing images to another size, a line at a time.

pub mod area;
pub mod bilinear;

use remx_ir::Layout;
use remx_ir::composite::Resampling;

/// With as many channels as this, the decomposition of bilinear interpolation fills its vectors.
const MANY_CHANNELS: usize = 8;
/// The kernel keeps a table with an entry for each column.
const MAX_COLUMNS: usize = 1 << 16;

pub fn supports(method: Resampling, images: &Layout, size: [usize; 2]) -> bool {
    let is_channels_last = Layout::channels_last(&images.shape).is_ok_and(|layout| layout.matches(images));
    let is_faster = match method {
        // A single window is a plain reduction, which fuses with its neighbours.
        Resampling::Area => size != [1, 1],
        Resampling::Bilinear | Resampling::BilinearAlignCorners => {
            images.shape[1] < MANY_CHANNELS && size[1] <= MAX_COLUMNS
        }
    };
    is_faster && (images.is_row_major() || is_channels_last)
}

/// Images as planes of height × width × `depth` elements, where a plane has one channel or all of them.
struct Planes {
    count: usize,
    height: usize,
    width: usize,
    depth: usize,
    channels: usize,
}

impl Planes {
    fn of(images: &Layout) -> Self {
        let [batch, channels, height, width] = std::array::from_fn(|axis| images.shape[axis]);
        let depth = if images.is_row_major() { 1 } else { channels };
        Self { count: batch * channels / depth, height, width, depth, channels }
    }

    /// The offset of the first pixel of a row of a plane, among resized images that are laid out like this.
    fn offset(&self, resized: &Layout, plane: usize, row: usize) -> isize {
        let first = plane * self.depth;
        let place = [first / self.channels, first % self.channels, row];
        place.iter().zip(&resized.strides).map(|(&at, stride)| at as isize * stride).sum()
    }
}
