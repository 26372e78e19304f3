//! The order in which the records of some files are visited.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use remx_tensor::operator::Hint;
use remx_tensor::{Attrs, Result, bail, ensure, fallible};

use super::draws::Draws;
use super::input::{Input, Part, given};
use crate::recordio::{Reader, index_path};
use crate::text::{Lines, cells, number};

#[derive(Attrs)]
pub struct Options {
    /// The RecordIO file, several between semicolons, or a folder of them.
    path_imgrec: String,
    /// An `.idx` file. Only the records that it lists are read.
    path_imgidx: Option<String>,
    /// Visit all the records in a new random order each epoch.
    #[attr(default = false)]
    shuffle: bool,
    /// The seed of the order, and of the augmentations unless they have their own.
    #[attr(default = 0)]
    pub seed: i64,
    /// A second number that the order depends on.
    #[attr(default = 0)]
    shuffle_chunk_seed: i64,
    _shuffle_chunk_size: Hint,
}

/// The records of one part. A position counts bytes through all the files.
pub struct Records {
    /// Each file, after the position of its start.
    files: Vec<(u64, Reader)>,
    part: Range<u64>,
    /// The position of each record: from the index, or from a scan once shuffling needs it.
    listed: OnceLock<Arc<Vec<u64>>>,
    shuffle_seeds: Option<[i64; 2]>,
}

#[derive(Clone)]
pub enum Cursor {
    At(u64),
    Listed(Arc<Vec<u64>>, usize),
}

impl Records {
    pub fn open(options: &Options, part: Part) -> Result<Self> {
        let shuffle_seeds = options.shuffle.then_some([options.seed, options.shuffle_chunk_seed]);
        let mut records = Self { files: Vec::new(), part: 0..0, listed: OnceLock::new(), shuffle_seeds };
        let mut total = 0;
        let paths = Input::new(&options.path_imgrec, &[])?.files;
        for path in &paths {
            let reader = Reader::open(path)?;
            total += reader.end();
            records.files.push((total - reader.end(), reader));
        }
        if let Some(path) = given(&options.path_imgidx) {
            let mut positions = read_index(&index_path(&paths[0], path.as_ref()), total)?;
            let Range { start, end } = part.of(positions.len() as u64)?;
            positions.truncate(end as usize);
            positions.drain(..start as usize);
            records.listed = OnceLock::from(Arc::new(positions));
        } else {
            let bytes = part.of(total)?;
            let (reader, local) = records.locate(bytes.start);
            records.part = bytes.start - local + reader.find(local)?..bytes.end;
        }
        Ok(records)
    }

    /// The file that holds a position, and the position in it.
    pub fn locate(&self, position: u64) -> (&Reader, u64) {
        let (start, reader) = &self.files[self.files.partition_point(|(start, _)| *start <= position) - 1];
        (reader, position - start)
    }

    /// The start of a pass.
    pub fn start(&self, pass: u64) -> Result<Cursor> {
        let Some(seeds) = self.shuffle_seeds else { return Ok(self.in_order()) };
        let mut order = fallible::collect(self.positions()?.iter().copied())?;
        Draws::new(&[seeds[0] as u64, seeds[1] as u64, pass]).shuffle(&mut order);
        Ok(Cursor::Listed(order.into(), 0))
    }

    fn in_order(&self) -> Cursor {
        self.listed.get().map_or(Cursor::At(self.part.start), |listed| Cursor::Listed(listed.clone(), 0))
    }

    /// The position of every record, in the order of the files.
    pub fn positions(&self) -> Result<Arc<Vec<u64>>> {
        if let Some(listed) = self.listed.get() {
            return Ok(listed.clone());
        }
        // The scan is not made inside the cell, which a fork could leave locked.
        let mut cursor = self.in_order();
        let mut positions = Vec::new();
        while let Some(position) = self.next(&mut cursor)? {
            fallible::push(&mut positions, position)?;
        }
        Ok(self.listed.get_or_init(|| positions.into()).clone())
    }

    /// The position of the next record.
    pub fn next(&self, cursor: &mut Cursor) -> Result<Option<u64>> {
        match cursor {
            Cursor::At(position) if *position >= self.part.end => Ok(None),
            Cursor::At(position) => {
                let found = *position;
                let (reader, local) = self.locate(*position);
                *position += reader.skip(local)? - local;
                Ok(Some(found))
            }
            Cursor::Listed(positions, taken) => {
                *taken += 1;
                Ok(positions.get(*taken - 1).copied())
            }
        }
    }
}

/// The positions in an `.idx` file, in rising order. As in MXNet, columns after the second are ignored.
fn read_index(path: &Path, total: u64) -> Result<Vec<u64>> {
    let mut lines = Lines::of(path)?;
    let mut positions = Vec::new();
    while let Some(line) = lines.read()? {
        let position = line.parse(|text| {
            let Some(position) = cells(text).nth(1) else {
                bail!("it needs to be a key and a position, with a tab between")
            };
            let position = number(position, "a position")?;
            ensure!(position < total, "the position {position} is past the end of the records, at {total}");
            Ok(position)
        })?;
        fallible::push(&mut positions, position)?;
    }
    positions.sort_unstable();
    Ok(positions)
}
