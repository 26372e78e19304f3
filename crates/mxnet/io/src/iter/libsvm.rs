//! `LibSVMIter`.

use remx_tensor::operator::{Dims, Table};
use remx_tensor::{Attrs, DType, Element, Result, Tensor, Tuple, bail, ensure, fallible, smallvec, with_element};

use super::batch::Batch;
use super::epochs::Batching;
use super::input::{Input, Part, given};
use super::prefetch::Batches;
use super::rows::{Row, RowFilter, Rows, indices};
use crate::text::{Line, element, number};

#[derive(Attrs)]
pub struct Options {
    /// The file of examples, or a folder of such files.
    data_libsvm: String,
    /// The number of features, as a shape with one axis.
    data_shape: Dims,
    /// A file whose pairs are the labels, as CSR. Without it, the first number of each line is its label.
    label_libsvm: Option<String>,
    /// The number of labels, as a shape with one axis.
    #[attr(default = smallvec![1])]
    label_shape: Dims,
    /// The type of the examples and labels, which is float32 by default.
    dtype: Option<DType>,
}

pub fn open(attrs: &Attrs) -> Result<Batches> {
    let options = Options::read(attrs)?;
    let batching = Batching::read(attrs)?;
    let (&[features], &[labels]) = (&options.data_shape[..], &options.label_shape[..]) else {
        let data = Tuple(&options.data_shape);
        let label = Tuple(&options.label_shape);
        bail!("data_shape is {data} and label_shape {label}, but each needs to have one axis")
    };
    let label_file = given(&options.label_libsvm);
    let dtype = options.dtype.unwrap_or_default();
    ensure!(labels == 1 || label_file.is_some(), "{labels} labels for each example need a label_libsvm");
    let (data, first_feature) = input(&options.data_libsvm)?;
    let (label_input, first_label) = label_file.map(input).transpose()?.unzip();
    let features = Columns { name: "data_shape", count: features, first: first_feature };
    let labels = Columns { name: "label_shape", count: labels, first: first_label.unwrap_or(0) };
    let assemble = move |rows: &[Row]| {
        with_element!(dtype, T => {
            let (data, mut label) = matrix::<T>(&mut rows.iter().map(|row| &row.data), features)?;
            if rows[0].label.is_some() {
                label = matrix::<T>(&mut rows.iter().flat_map(|row| &row.label), labels)?.0;
            }
            Ok(Batch { data, label, index: indices(rows)?, pad: 0 })
        })
    };
    let label_input = label_input.map(|input| (input, SkipComments));
    let rows = Rows::new((data, SkipComments), label_input, Part::read(attrs)?, assemble)?;
    Batches::new(batching.epochs(rows), batching.prefetch_buffer)
}

/// The files that an option names, and the index of their first column.
fn input(option: &str) -> Result<(Input, usize)> {
    let input = Input::new(option, &["format", "indexing_mode"])?;
    input.check_format("libsvm")?;
    let mode: i64 = input.argument("indexing_mode").map_or(Ok(0), |text| number(text, "an indexing_mode"))?;
    ensure!(mode >= 0, "indexing_mode={mode} would guess anew for each part of the file. Give 0 or 1, the first index");
    Ok((input, usize::from(mode > 0)))
}

/// The indices that a file may have.
#[derive(Clone, Copy)]
struct Columns {
    /// The option that gave their count.
    name: &'static str,
    count: usize,
    first: usize,
}

#[derive(Clone)]
struct SkipComments;

impl RowFilter for SkipComments {
    fn is_row(&mut self, line: &Line) -> Result<bool> {
        Ok(!line.bytes().trim_ascii_start().starts_with(b"#"))
    }
}

/// The pairs of some lines as CSR, and their first numbers.
fn matrix<T: Element>(lines: &mut dyn Iterator<Item = &Line>, columns: Columns) -> Result<(Tensor, Tensor)> {
    let mut numbers = Vec::<T>::new();
    let Structure { labels, starts, pairs } = Structure::read(lines, columns, &mut |text, what| {
        fallible::push(&mut numbers, element(text, what)?)?;
        Ok(numbers.len() - 1)
    })?;
    let values = Tensor::vector(&fallible::collect(pairs.iter().map(|&(_, place)| numbers[place]))?)?;
    let labels = Tensor::vector(&fallible::collect(labels.iter().map(|&place| numbers[place]))?)?;
    let indices = Tensor::vector(&fallible::collect(pairs.iter().map(|&(index, _)| (index - columns.first) as i64))?)?;
    Ok((Tensor::csr(&[starts.len() - 1, columns.count], &Tensor::vector(&starts)?, &indices, &values)?, labels))
}

/// Parses a number, given what to call it in an error, keeps it, and gives its place. Only this depends on the type.
type Keep<'a> = dyn FnMut(&str, &str) -> Result<usize> + 'a;

/// Some lines, with the places of their numbers.
struct Structure {
    labels: Vec<usize>,
    /// Where the pairs of each line start, and where the last line's end.
    starts: Vec<i64>,
    pairs: Vec<(usize, usize)>,
}

impl Structure {
    fn read(lines: &mut dyn Iterator<Item = &Line>, columns: Columns, keep: &mut Keep) -> Result<Self> {
        let Columns { name, count, first } = columns;
        let mut labels = Vec::new();
        let mut starts = vec![0_i64];
        let mut pairs = Vec::new();
        for line in lines {
            let start = pairs.len();
            line.parse(|text| {
                fallible::push(&mut labels, read_line(text, &mut pairs, keep)?)?;
                let own = &mut pairs[start..];
                own.sort_unstable_by_key(|pair| pair.0);
                if let Some(twice) = own.windows(2).find(|two| two[0].0 == two[1].0) {
                    bail!("the index {} is given twice", twice[0].0);
                }
                for &(index, _) in own.first().into_iter().chain(own.last()) {
                    ensure!(
                        index >= first && index - first < count,
                        "the index {index} is outside {name} ({count},). Indices count from {first}"
                    );
                }
                Ok(())
            })?;
            fallible::push(&mut starts, pairs.len() as i64)?;
        }
        Ok(Self { labels, starts, pairs })
    }
}

/// Appends the pairs of `LABEL[:WEIGHT] [qid:N] INDEX:VALUE ... [# comment]`, and gives the label.
fn read_line(text: &str, pairs: &mut Vec<(usize, usize)>, keep: &mut Keep) -> Result<usize> {
    let mut words = text.split('#').next().unwrap_or(text).split_whitespace();
    let first = words.next().unwrap_or_default();
    let (label, weight) = first.split_once(':').unwrap_or((first, "1"));
    let label = keep(label, "a label")?;
    number::<f64>(weight, "a weight")?;
    for word in words.filter(|word| !word.starts_with("qid:")) {
        // As in MXNet, a bare index stands for a feature that is 1.
        let (index, value) = word.split_once(':').unwrap_or((word, "1"));
        fallible::push(pairs, (number(index, "an index, counted from 0")?, keep(value, "a number")?))?;
    }
    Ok(label)
}
