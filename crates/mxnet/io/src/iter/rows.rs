//! Examples that are lines of text, each with the matching line of an optional file of labels.

use std::ops::Range;
use std::sync::OnceLock;

use remx_tensor::{Result, bail, fallible};

use super::batch::Batch;
use super::epochs::Source;
use super::input::{Input, Part};
use crate::reader;
use crate::text::{Line, Lines};

/// An example.
#[derive(Clone)]
pub struct Row {
    pub data: Line,
    pub label: Option<Line>,
    /// Its place among all the examples.
    pub index: u64,
}

/// The place of each row among all the examples.
pub fn indices(rows: &[Row]) -> Result<Vec<u64>> {
    fallible::collect(rows.iter().map(|row| row.index))
}

/// Tells the rows of a file from its other lines. Each file gets a clone, which is shown every line in order.
pub trait RowFilter: Clone + Send + Sync + 'static {
    fn is_row(&mut self, line: &Line) -> Result<bool>;
}

/// The lines of some files that are rows.
#[derive(Clone)]
struct RowLines<R> {
    lines: Lines,
    file: usize,
    filter: R,
    unused_filter: R,
}

impl<R: RowFilter> RowLines<R> {
    fn new(sources: Vec<reader::Source>, filter: R) -> Self {
        Self { lines: Lines::new(sources), file: 0, unused_filter: filter.clone(), filter }
    }

    fn read(&mut self) -> Result<Option<Line>> {
        while let Some(line) = self.lines.read()? {
            if line.file != self.file {
                self.file = line.file;
                self.filter = self.unused_filter.clone();
            }
            if self.filter.is_row(&line)? {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

#[derive(Clone)]
pub struct Cursor<R> {
    data: RowLines<R>,
    labels: Option<RowLines<R>>,
    index: u64,
}

impl<R: RowFilter> Cursor<R> {
    fn read(&mut self) -> Result<Option<Row>> {
        let index = self.index;
        self.index += 1;
        let data = self.data.read()?;
        let Some(labels) = &mut self.labels else { return Ok(data.map(|data| Row { data, label: None, index })) };
        match (data, labels.read()?) {
            (Some(data), Some(label)) => Ok(Some(Row { data, label: Some(label), index })),
            (Some(data), None) => data.parse(|_| bail!("there is no label for it: the labels end after {index}")),
            (None, Some(label)) => label.parse(|_| bail!("there is no data for it: the data ends after {index}")),
            (None, None) => Ok(None),
        }
    }
}

/// The rows that start in one part of the data's bytes, and a function that makes a batch of them.
pub struct Rows<R, F> {
    whole: Cursor<R>,
    part: Range<u64>,
    /// The start of the part, which is found by reading up to it, so that labels and line numbers stay right.
    start: OnceLock<Cursor<R>>,
    assemble: F,
}

impl<R: RowFilter, F: Fn(&[Row]) -> Result<Batch>> Rows<R, F> {
    /// The data and the labels each come with the filter for their files.
    pub fn new(data: (Input, R), labels: Option<(Input, R)>, part: Part, assemble: F) -> Result<Self> {
        let sources = data.0.sources()?;
        let total_bytes = sources.iter().map(|source| Ok(source.open()?.len)).sum::<Result<u64>>()?;
        let labels = labels.map(|(input, filter)| input.sources().map(|sources| RowLines::new(sources, filter)));
        let whole = Cursor { data: RowLines::new(sources, data.1), labels: labels.transpose()?, index: 0 };
        Ok(Self { whole, part: part.of(total_bytes)?, start: OnceLock::new(), assemble })
    }
}

impl<R: RowFilter, F: Fn(&[Row]) -> Result<Batch> + Send + Sync + 'static> Source for Rows<R, F> {
    type Cursor = Cursor<R>;
    type Example = Row;

    fn start(&self, _: u64) -> Result<Cursor<R>> {
        if let Some(start) = self.start.get() {
            return Ok(start.clone());
        }
        let mut start = self.whole.clone();
        let mut ahead = self.whole.clone();
        while ahead.read()?.is_some_and(|row| row.data.position < self.part.start) {
            start = ahead.clone();
        }
        Ok(self.start.get_or_init(|| start).clone())
    }

    fn next(&self, cursor: &mut Cursor<R>) -> Result<Option<Row>> {
        Ok(cursor.read()?.filter(|row| row.data.position < self.part.end))
    }

    fn assemble(&self, rows: &[Row]) -> Result<Batch> {
        (self.assemble)(rows)
    }
}
