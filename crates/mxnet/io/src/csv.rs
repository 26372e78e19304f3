//! CSV files of numbers, as people and spreadsheets save them.
//!
//! `csv_core` splits a line into cells. The lines come from [`crate::text`] and not from a `csv::Reader`, whose
//! position could not be cloned for a reset, or shared with the child of a fork.

use std::borrow::Cow;
use std::path::Path;

use csv_core::{ReadRecordResult, ReaderBuilder};
use memchr::{memchr, memchr_iter};
use remx_tensor::{
    DType, Element, Error, Layout, Result, Tensor, Tuple, bail, ensure, fallible, invalid, with_element,
};

use crate::text::{self, Line, Lines};

/// More lines of words than this, above the first row, are not a title and a header.
const MAX_HEADER_LINES: usize = 16;

/// No float64 takes more digits than this, so a longer cell is not copied to look for a decimal comma.
const MAX_NUMBER_BYTES: usize = 1100;

/// Words that stand for a value, so that a line of them is not a header.
const VALUE_WORDS: [&str; 11] = ["na", "n/a", "n.a", "nan", "nat", "nil", "null", "none", "missing", "true", "false"];

/// What a user has said of some files.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    /// What is between cells. Without it, each line shows that.
    pub delimiter: Option<u8>,
    /// The columns of a label and a weight, from 0, which are left out.
    pub skipped: [Option<usize>; 2],
}

/// All the rows of a file.
pub struct Table {
    /// The numbers, with the width of the first row.
    pub values: Tensor,
    /// The first of any lines of empty cells that close the file, which are left out.
    pub empty_from_line: Option<u64>,
}

/// Reads a file whose rows have to keep their places, so that empty cells in place of a row above others are an error.
pub fn read(path: &Path, dtype: DType) -> Result<Table> {
    let mut lines = Lines::of(path)?;
    let mut file = CsvFile::new(Dialect::default());
    let mut rows = Vec::new();
    let mut first_empty = None;
    while let Some(line) = lines.read()? {
        if is_empty_row(line.bytes(), file.dialect) {
            first_empty.get_or_insert(line);
        } else if !file.is_row(&line)? {
            first_empty = None;
        } else if let Some(empty) = first_empty {
            return empty.parse(|_| bail!("its cells are empty. Write numbers or nan, or remove the line"));
        } else {
            fallible::push(&mut rows, line)?;
        }
    }
    let Some(first) = rows.first() else { bail!("'{}' holds no numbers", path.display()) };
    let width = first.parse(|text| {
        let mut splitter = Splitter::default();
        let filled = splitter.split(text, file.dialect)?.enumerate().filter(|(_, cell)| !cell.is_empty());
        Ok(filled.last().map_or(1, |(column, _)| column + 1))
    })?;
    let values = stack(rows.iter(), file.dialect, dtype, "the first row's shape", &[width])?;
    Ok(Table { values, empty_from_line: first_empty.map(|line| line.number) })
}

/// What the lines so far have shown of a file.
#[derive(Clone)]
pub(crate) struct CsvFile {
    dialect: Dialect,
    header_lines: usize,
    has_rows: bool,
    has_decimal_point: bool,
    has_decimal_comma: bool,
}

impl CsvFile {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, header_lines: 0, has_rows: false, has_decimal_point: false, has_decimal_comma: false }
    }

    /// Whether the next line is a row, and not a title, a header or empty cells.
    pub fn is_row(&mut self, line: &Line) -> Result<bool> {
        let bytes = line.bytes();
        if is_empty_row(bytes, self.dialect) {
            return Ok(false);
        }
        if !self.has_rows && self.header_lines < MAX_HEADER_LINES && is_header(line, self.dialect) {
            self.header_lines += 1;
            return Ok(false);
        }
        self.has_rows = true;
        self.has_decimal_point |= memchr(b'.', bytes).is_some();
        self.has_decimal_comma |= has_comma_in_a_cell(bytes, self.dialect);
        if self.has_decimal_point && self.has_decimal_comma {
            return line.parse(|_| {
                bail!(
                    "the numbers up to here have both points and commas, so one of those may separate thousands. \
                     Write them all with a decimal point, and no other mark"
                )
            });
        }
        Ok(true)
    }
}

/// Whether a line is what a spreadsheet saves for an empty row.
fn is_empty_row(line: &[u8], dialect: Dialect) -> bool {
    line.iter().all(|byte| b",;\t ".contains(byte) || dialect.delimiter == Some(*byte))
}

/// Whether a line is a title or a header: it has a word, and no cell is a number. Its encoding does not matter.
fn is_header(line: &Line, dialect: Dialect) -> bool {
    let has_only_words = line.parse(|text| {
        let mut has_word = false;
        for cell in Splitter::default().split(text, dialect)? {
            if cell.len() <= MAX_NUMBER_BYTES && cell.replace(',', ".").parse::<f64>().is_ok() {
                return Ok(false);
            }
            has_word |= cell.split_whitespace().any(is_word);
        }
        Ok(has_word)
    });
    has_only_words.unwrap_or(false)
}

fn is_word(text: &str) -> bool {
    // Such as `#DIV/0!`, which a spreadsheet shows in place of a value.
    let is_error_value = text.starts_with('#') && text.ends_with(['!', '?']);
    let word = text.trim_matches(|letter: char| !letter.is_alphanumeric());
    let is_value = is_error_value || VALUE_WORDS.iter().any(|value| value.eq_ignore_ascii_case(word));
    word.starts_with(char::is_alphabetic) && !is_value
}

/// What is between the cells of a line. Beside a semicolon, or a tab between numbers, a comma is part of a number.
fn delimiter(line: &[u8], dialect: Dialect) -> u8 {
    if let Some(given) = dialect.delimiter {
        return given;
    }
    let has_inner_tab = |cell: &[u8]| cell.trim_ascii().contains(&b'\t');
    if memchr(b';', line).is_some() {
        b';'
    } else if memchr(b'\t', line).is_some() && line.split(|&byte| byte == b',').any(has_inner_tab) {
        b'\t'
    } else {
        b','
    }
}

fn has_comma_in_a_cell(line: &[u8], dialect: Dialect) -> bool {
    if delimiter(line, dialect) != b',' {
        return memchr(b',', line).is_some();
    }
    let mut quoted = line.split(|&byte| byte == b'"').skip(1).step_by(2);
    memchr(b'"', line).is_some() && quoted.any(|cell| cell.contains(&b','))
}

/// Splits lines into cells. It keeps its parser, which is slow to build, and its buffers from line to line.
#[derive(Default)]
struct Splitter {
    parser: Option<(u8, csv_core::Reader)>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    /// The cells of a line, without the spaces and quotes round them.
    fn split(&mut self, line: &str, dialect: Dialect) -> Result<impl Iterator<Item = &str>> {
        let delimiter = delimiter(line.as_bytes(), dialect);
        let line = if delimiter == b' ' { line.trim() } else { line };
        self.parser.take_if(|(known, _)| *known != delimiter);
        let (_, parser) =
            self.parser.get_or_insert_with(|| (delimiter, ReaderBuilder::new().delimiter(delimiter).build()));
        fallible::resize(&mut self.unquoted, line.len() + 1, 0)?;
        fallible::resize(&mut self.ends, line.len() + 2, 0)?;

        parser.reset();
        let (_, _, len, count) = parser.read_record(line.as_bytes(), &mut self.unquoted, &mut self.ends);
        let (outcome, ..) = parser.read_record(b"\n", &mut self.unquoted[len..], &mut self.ends[count..]);
        ensure!(outcome == ReadRecordResult::Record, "a quote is not closed");

        let unquoted = str::from_utf8(&self.unquoted[..len]).map_err(Error::external)?;
        let mut start = 0;
        Ok(self.ends[..=count].iter().map(move |&end| {
            let cell = unquoted[start..end].trim();
            start = end;
            // The parser leaves quotes that follow a space.
            cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
        }))
    }
}

/// Stacks lines that each hold an array of `shape`, which errors call `name`.
pub(crate) fn stack<'a>(
    lines: impl Iterator<Item = &'a Line>,
    dialect: Dialect,
    dtype: DType,
    name: &str,
    shape: &[usize],
) -> Result<Tensor> {
    let width = Layout::row_major(shape)?.size();
    let mut splitter = Splitter::default();
    let mut count = 0;
    with_element!(dtype, T => {
        let mut values = Vec::<T>::new();
        for line in lines {
            count += 1;
            line.parse(|text| {
                let found = read_line(text, dialect, width, &mut splitter, &mut values)?;
                ensure!(found == width, "it has {found} columns, but {name} {} needs {width}", Tuple(shape));
                Ok(())
            })?;
        }
        Tensor::from_slice(&values, &[&[count], shape].concat())
    })
}

/// Appends the numbers of a line, and counts them. Empty cells after the first `width` do not count.
fn read_line<T: Element>(
    text: &str,
    dialect: Dialect,
    width: usize,
    splitter: &mut Splitter,
    values: &mut Vec<T>,
) -> Result<usize> {
    let before = values.len();
    let has_commas = has_comma_in_a_cell(text.as_bytes(), dialect);
    let has_semicolons = delimiter(text.as_bytes(), dialect) == b';';
    // Each cell but the last takes two bytes or more.
    fallible::reserve(values, text.len() / 2 + 1)?;
    if T::DTYPE.is_float() && dialect.skipped == [None; 2] {
        if read_plain_line(text, delimiter(text.as_bytes(), dialect), values).is_some() {
            return Ok(values.len() - before);
        }
        values.truncate(before);
    }
    for (column, cell) in splitter.split(text, dialect)?.enumerate() {
        if dialect.skipped.contains(&Some(column)) || (cell.is_empty() && values.len() - before >= width) {
            continue;
        }
        let value = if has_commas { element(&with_decimal_point(cell, has_semicolons)?) } else { element(cell) };
        values.push(value.map_err(|error| with_advice(error, cell).within(format_args!("column {}", column + 1)))?);
    }
    Ok(values.len() - before)
}

/// Appends the numbers of a line that has nothing else but its delimiters, as most have. Gives up on any other.
fn read_plain_line<T: Element>(text: &str, delimiter: u8, values: &mut Vec<T>) -> Option<()> {
    let mut start = 0;
    for end in memchr_iter(delimiter, text.as_bytes()).chain([text.len()]) {
        values.push(T::from_f64(text.get(start..end)?.trim_ascii().parse().ok()?));
        start = end + 1;
    }
    Some(())
}

/// Turns a decimal comma into a point. Only between semicolons is the comma of `1,234` sure to be one.
fn with_decimal_point(cell: &str, has_semicolons: bool) -> Result<Cow<'_, str>> {
    if cell.len() > MAX_NUMBER_BYTES {
        return Ok(cell.into());
    }
    let Some((whole, fraction)) = cell.split_once(',') else { return Ok(cell.into()) };
    let digits = whole.trim_start_matches(['+', '-']);
    let may_be_thousands = (1..=3).contains(&digits.len()) && !digits.starts_with('0') && fraction.len() == 3;
    ensure!(
        has_semicolons || !may_be_thousands,
        "between quotes or tabs, the comma of {cell} may be decimal or separate thousands. \
         Write {whole}.{fraction} or {whole}{fraction}"
    );
    let with_point = format!("{whole}.{fraction}");
    // What is no number either way is reported as it was written.
    Ok(if with_point.parse::<f64>().is_ok() { with_point.into() } else { cell.into() })
}

fn element<T: Element>(cell: &str) -> Result<T> {
    ensure!(!cell.is_empty(), "the cell is empty. Write a number, or nan");
    text::element(cell, "a number")
}

/// Adds the likely reason why a cell could not be read.
fn with_advice(error: Error, cell: &str) -> Error {
    let has_digits = cell.contains(|letter: char| letter.is_ascii_digit());
    if has_digits && cell.contains([',', ' ', '|']) {
        invalid!("{error}. Columns need commas, semicolons or tabs between them, and numbers no mark for thousands")
    } else if cell.starts_with(|letter: char| letter.is_alphabetic() || letter == '#') {
        invalid!("{error}. Write a number, or nan. A header is skipped only above the rows, and if it has no number")
    } else {
        error
    }
}
