//! Lines of text, as people save them: with or without a byte order mark, with any line ends, and with blank lines.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use remx_tensor::{DType, Element, Result, bail, ensure, fallible};

use crate::reader::{self, SharedFile, Source};

const BLOCK: usize = 1 << 18;

/// A position among the lines of some files. A clone goes on from the same line, by itself.
#[derive(Clone)]
pub struct Lines {
    sources: Arc<[Source]>,
    /// How many of the sources were opened.
    opened: usize,
    /// The bytes in the files before the open one.
    passed: u64,
    block: Option<Arc<Block>>,
    /// Where the next line starts in the block.
    start: usize,
    number: u64,
}

struct Block {
    file: Arc<SharedFile>,
    position: u64,
    bytes: Vec<u8>,
}

/// A line that is not blank.
#[derive(Clone)]
pub struct Line {
    block: Arc<Block>,
    range: Range<usize>,
    /// Which of the files it is in, from 0.
    pub file: usize,
    /// Its number in its file, from 1.
    pub number: u64,
    /// Where it starts, counted through all the files.
    pub position: u64,
}

impl Line {
    /// The bytes, without the line end.
    pub fn bytes(&self) -> &[u8] {
        &self.block.bytes[self.range.clone()]
    }

    /// Shows `read` the text, and puts the file and the line before any error.
    ///
    /// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and fails in a number.
    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let result = self.text().and_then(|text| read(&text));
        result.map_err(|error| reader::at(&self.block.file.path, format_args!("line {}", self.number), error))
    }

    fn text(&self) -> Result<Cow<'_, str>> {
        let bytes = self.bytes();
        if memchr::memchr(0, bytes).is_some() {
            bail!("the text has zero bytes, as UTF-16 does. Save the file as UTF-8");
        }
        if let Ok(text) = str::from_utf8(bytes) {
            return Ok(text.into());
        }
        remx_tensor::fallible::check_available(6 * bytes.len())?;
        Ok(String::from_utf8_lossy(bytes))
    }
}

impl Lines {
    /// The start of the first file.
    pub(crate) fn new(sources: impl Into<Arc<[Source]>>) -> Self {
        Self { sources: sources.into(), opened: 0, passed: 0, block: None, start: 0, number: 0 }
    }

    /// The start of one file.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new([Source::new(path.as_ref())?]))
    }

    /// The next line, or `None` after the last.
    pub fn read(&mut self) -> Result<Option<Line>> {
        loop {
            let Some(block) = self.block.clone() else {
                let Some(source) = self.sources.get(self.opened) else { return Ok(None) };
                self.load(source.open()?, 0, BLOCK)?;
                self.opened += 1;
                self.number = 0;
                continue;
            };
            let rest = &block.bytes[self.start..];
            let position = block.position + self.start as u64;
            let is_last = position + rest.len() as u64 == block.file.len;
            let len = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
            // A line end that closes the block may be the first half of CRLF.
            if !is_last && len + 1 >= rest.len() {
                self.load(block.file.clone(), position, BLOCK.max(2 * rest.len()))?;
            } else if rest.is_empty() {
                self.passed += block.file.len;
                self.block = None;
            } else {
                let mark = if rest.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
                let range = self.start + mark..self.start + len;
                self.start += rest.len().min(len + 1 + usize::from(rest[len..].starts_with(b"\r\n")));
                self.number += 1;
                if !block.bytes[range.clone()].trim_ascii().is_empty() {
                    let position = self.passed + position;
                    return Ok(Some(Line { block, range, file: self.opened - 1, number: self.number, position }));
                }
            }
        }
    }

    fn load(&mut self, file: Arc<SharedFile>, position: u64, max_len: usize) -> Result {
        let len = (file.len - position).min(max_len as u64) as usize;
        let mut bytes = fallible::filled(0, len).map_err(|error| reader::cannot_read(&file.path, error))?;
        file.read(position, &mut bytes).map_err(|error| reader::cannot_read(&file.path, error))?;
        self.block = Some(Arc::new(Block { file, position, bytes }));
        self.start = 0;
        Ok(())
    }
}

/// The cells of a line of an `.idx` or `.lst` file: between tabs, or if it has none, between spaces.
pub(crate) fn cells(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    let has_tabs = text.contains('\t');
    let cells = text.split(move |letter: char| if has_tabs { letter == '\t' } else { letter.is_whitespace() });
    cells.map(str::trim).filter(move |cell| has_tabs || !cell.is_empty())
}

/// Reads a number, which `what` names in the error.
pub(crate) fn number<T: std::str::FromStr>(text: &str, what: &str) -> Result<T> {
    match text.parse() {
        Ok(number) => Ok(number),
        Err(_) => bail!("{:?} is not {what}", format!("{text:.60}")),
    }
}

/// [`number`] for an element of an array. An integer type takes only what it holds exactly.
pub(crate) fn element<T: Element>(text: &str, what: &str) -> Result<T> {
    if T::DTYPE.is_float() {
        return number(text, what).map(T::from_f64);
    }
    let whole: i128 = match text.parse() {
        Ok(whole) => whole,
        Err(_) => match number::<f64>(text, what)? {
            // 2^53 itself may be what its neighbour was rounded to.
            real if real.fract() == 0.0 && real.abs() < 2_f64.powi(53) => real as i128,
            _ => bail!("{text:.60} is not an integer that {} can hold", T::DTYPE),
        },
    };
    let value = T::from_i64(whole as i64);
    let kept = if T::DTYPE == DType::U64 { i128::from(value.cast::<u64>()) } else { i128::from(value.cast::<i64>()) };
    ensure!(kept == whole, "{text:.60} is outside the range of {}", T::DTYPE);
    Ok(value)
}
