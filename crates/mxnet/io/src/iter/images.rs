//! Batches of pictures from records: what `ImageRecordIter` and `ImageDetRecordIter` share.

use std::collections::HashMap;

use remx_kernels::OutOfMemory;
use remx_tensor::operator::{Dims, Hint, Table};
use remx_tensor::{Array, Attrs, Buffer, Context, Layout, Result, Tensor, Tuple, bail, ensure, fallible};

use super::augment::{Augment, Common};
use super::batch::{Batch, label_shape};
use super::draws::Draws;
use super::epochs::{Batching, Source};
use super::input::{Part, given};
use super::planes::Planes;
use super::prefetch::{Batches, in_parallel};
use super::records::{self, Cursor, Records};
use crate::picture::{Channels, Exif, Picture, Size};
use crate::recordio::Packed;
use crate::text::{self, Lines, number};
use crate::{arrays, reader};

#[derive(Attrs)]
pub struct Options {
    /// The channels (1, 3 or 4), height and width of an example.
    data_shape: Dims,
    /// A `.lst` file whose labels replace those in the records.
    path_imglist: Option<String>,
    /// How many labels a record has: by default one, or for detection any number.
    label_width: Option<i64>,
    /// The seed of the augmentations.
    seed_aug: Option<i64>,
    /// The most threads that decode pictures.
    #[attr(default = 4)]
    preprocess_threads: usize,
    /// The one augmenter that there is for this iterator; or nothing, for pictures that need none.
    aug_seq: Option<String>,
    _verbose: Hint,
    _device_id: Hint,
}

struct Images<A> {
    records: Records,
    channels: usize,
    size: Size,
    listed_labels: Option<HashMap<u64, Vec<f32>>>,
    /// The number of labels that a record must have.
    label_count: Option<usize>,
    /// The length of a label in a batch.
    label_len: usize,
    common: Common,
    augment: A,
    augments: bool,
    planes: Planes,
    seed: u64,
    threads: usize,
}

pub fn open<A: Augment>(attrs: &Attrs) -> Result<Batches> {
    let options = Options::read(attrs)?;
    let order = records::Options::read(attrs)?;
    let batching = Batching::read(attrs)?;
    let &[channels @ (1 | 3 | 4), height @ (1..), width @ (1..)] = &options.data_shape[..] else {
        bail!("data_shape is {}, but needs to be 1, 3 or 4 channels, a height and a width", Tuple(&options.data_shape))
    };
    let sequence = options.aug_seq.as_deref().unwrap_or(A::NAME);
    ensure!([A::NAME, ""].contains(&sequence), "aug_seq is '{sequence}', but needs to be '{}' or empty", A::NAME);
    let common = Common::read(attrs)?;
    let augment = A::read(attrs)?;
    augment.check()?;
    let label_count = options.label_width.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
    let label_count = label_count.or(A::LABELS);
    let mut images = Images {
        records: Records::open(&order, Part::read(attrs)?)?,
        channels,
        size: [height, width],
        listed_labels: given(&options.path_imglist).map(|path| read_list(path, label_count)).transpose()?,
        label_count,
        label_len: 0,
        common,
        augment,
        augments: !sequence.is_empty(),
        planes: Planes::new(attrs, A::LABELS.is_some())?,
        seed: options.seed_aug.unwrap_or(order.seed) as u64,
        threads: options.preprocess_threads.min(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    images.label_len = images.augment.label_len(label_count.map_or_else(|| images.longest_label(), Ok)?)?;
    if let Some(path) = images.planes.mean_file().map(str::to_owned) {
        if !reader::exists(path.as_ref())? {
            arrays::save(&path, &[&Array::new(images.mean()?, Context::default())?], &["mean_img"])?;
        }
        images.planes.load_mean(&path, &options.data_shape)?;
    }
    Batches::new(batching.epochs(images), batching.prefetch_buffer)
}

/// Reads lines of an id, labels and a path. With a `count`, only so many labels are kept.
fn read_list(path: &str, count: Option<usize>) -> Result<HashMap<u64, Vec<f32>>> {
    let mut lines = Lines::of(path)?;
    let mut labels = HashMap::new();
    while let Some(line) = lines.read()? {
        line.parse(|text| {
            let cells = fallible::collect(text::cells(text))?;
            let count = count.unwrap_or(cells.len().saturating_sub(2));
            ensure!(
                count > 0 && cells.len() > count,
                "it needs an id, {} labels and a path, with tabs between",
                count.max(1)
            );
            let mut own = fallible::filled(0.0, count)?;
            for (label, cell) in own.iter_mut().zip(&cells[1..]) {
                *label = number(cell, "a label")?;
            }
            let id = number(cells[0], "an id")?;
            let bytes = (2 * labels.len() * size_of::<(u64, Vec<f32>)>()) as u128;
            labels.try_reserve(1).map_err(|_| OutOfMemory { bytes })?;
            ensure!(labels.insert(id, own).is_none(), "the id {id} is listed twice");
            Ok(())
        })?;
    }
    Ok(labels)
}

impl<A: Augment> Images<A> {
    /// Shows `visit` the record at a position, with the labels that it is to have.
    fn with_record<T>(&self, position: u64, visit: impl FnOnce(Packed) -> Result<T>) -> Result<T> {
        let (reader, local) = self.records.locate(position);
        let mut record = Vec::new();
        reader.read(local, &mut record)?;
        let read = || {
            let mut packed = Packed::parse(&record)?;
            if let Some(listed) = &self.listed_labels {
                let Some(labels) = listed.get(&packed.id) else { bail!("path_imglist lacks its id, {}", packed.id) };
                packed.labels = fallible::collect(labels.iter().copied())?;
            }
            let found = packed.labels.len();
            let needed = self.label_count.unwrap_or(found);
            ensure!(found == needed, "it has {found} labels, but label_width is {needed}");
            visit(packed)
        };
        read().map_err(|error| reader.blame(local, error))
    }

    fn longest_label(&self) -> Result<usize> {
        let len = |&position: &u64| self.with_record(position, |packed| Ok(packed.labels.len()));
        self.records.positions()?.iter().try_fold(0, |longest, position| Ok(len(position)?.max(longest)))
    }

    /// The id, the augmented picture and the label of a record.
    fn example(&self, position: u64, draws: &mut Draws) -> Result<(u64, Picture, Vec<f32>)> {
        self.with_record(position, |Packed { id, mut labels, contents }| {
            let mut picture = match self.channels {
                1 => Picture::decode(contents, Channels::Grey, Exif::Jpeg)?,
                3 => Picture::decode(contents, Channels::Colour, Exif::Jpeg)?,
                _ => Picture::decode(contents, Channels::Stored, Exif::Ignored)?,
            };
            ensure!(picture.channels == self.channels, "it has {} channels, not {}", picture.channels, self.channels);
            if self.augments {
                picture = self.augment.apply(&self.common, picture, &mut labels, self.size, draws)?;
            } else {
                ensure!(picture.size == self.size, "its size is {}, unlike data_shape's", Tuple(&picture.size));
            }
            let label = self.augment.label(labels, &picture);
            let fits = picture.size == self.size;
            Ok((id, if fits { picture } else { picture.padded(self.size, [0, 0], 0)? }, label))
        })
    }

    /// The mean of the augmented pictures.
    fn mean(&self) -> Result<Tensor> {
        let positions = self.records.positions()?;
        let mut sums = Vec::new();
        ensure!(!positions.is_empty(), "there are no pictures to take the mean of");
        for &position in positions.iter() {
            let (_, picture, _) = self.example(position, &mut Draws::new(&[self.seed, position]))?;
            fallible::resize(&mut sums, picture.pixels.len(), 0_u64)?;
            sums.iter_mut().zip(picture.pixels.iter()).for_each(|(sum, &value)| *sum += u64::from(value));
        }
        let means = fallible::collect(sums.iter().map(|&sum| (sum as f64 / positions.len() as f64) as f32))?;
        Tensor::from_slice(&means, &[self.size[0], self.size[1], self.channels])?.move_axis(2, 0)?.contiguous()
    }
}

impl<A: Augment> Source for Images<A> {
    /// Each also holds the pass, which the augmentations depend on.
    type Cursor = (Cursor, u64);
    type Example = (u64, u64);

    fn start(&self, pass: u64) -> Result<Self::Cursor> {
        Ok((self.records.start(pass)?, pass))
    }

    fn next(&self, (cursor, pass): &mut Self::Cursor) -> Result<Option<Self::Example>> {
        Ok(self.records.next(cursor)?.map(|position| (position, *pass)))
    }

    fn assemble(&self, examples: &[Self::Example]) -> Result<Batch> {
        let count = examples.len();
        let [height, width] = self.size;
        let mut index = fallible::filled(0, count)?;
        let mut labels = fallible::filled(self.augment.label_padding(), count.saturating_mul(self.label_len))?;
        let dtype = self.planes.working_type();
        let layout = Layout::row_major(&[count, self.channels, height, width])?;
        // SAFETY: unless this fails, each picture is written over the whole of its part. Zeroing a batch first would
        // take a tenth of the time of decoding it.
        let mut buffer = unsafe { Buffer::uninit(dtype, layout.size()) }?;
        let picture_bytes = buffer.bytes() / count;
        let found = index.iter_mut().zip(labels.chunks_exact_mut(self.label_len));
        let jobs = examples.iter().zip(buffer.as_mut_slice().chunks_exact_mut(picture_bytes)).zip(found);
        in_parallel(self.threads.min(count), jobs, |((&(position, pass), planes), (own_id, own_label))| {
            let mut draws = Draws::new(&[self.seed, pass, position]);
            let (id, picture, label) = self.example(position, &mut draws)?;
            self.planes.write(&picture, planes, &mut draws);
            *own_id = id;
            own_label.iter_mut().zip(label).for_each(|(to, from)| *to = from);
            Ok(())
        })?;
        let data = Tensor::from_buffer(dtype, layout, buffer.into());
        let label = Tensor::from_slice(&labels, &label_shape(count, &[self.label_len]))?;
        Ok(Batch { data: data.cast(self.planes.dtype())?, label, index, pad: 0 })
    }
}
