//! Einstein's notation, as a chain of batched matrix products. The pair with the smallest result goes first.

use std::collections::BTreeMap;

use super::diagonal::diagonal;
use super::products::multiply;
use super::promotion::{infer_meeting, together};
use super::reduce::without;
use crate::prelude::*;

/// A letter, or a negative number that counts back from the end of an ellipsis.
type Label = isize;

/// Sums the products of arrays over the axes that a formula names.
#[derive(Attrs)]
#[op("_npi_einsum", inputs(data(count = self.num_args)))]
struct Einsum {
    /// The number of arrays.
    num_args: usize,
    /// The formula, such as `ij,jk->ik`.
    subscripts: String,
    /// The order of the products is always chosen.
    _optimize: Hint,
}

/// The labels of one part of a formula. Given the number of letters, `dotted` says how many axes an ellipsis covers.
fn labels(text: &str, dotted: impl FnOnce(usize) -> usize) -> Result<List<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let all_letters = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(all_letters, "'{text}' needs to be letters, with at most one ellipsis");
    let dots = if text.contains("...") { dotted(before.len() + after.len()) } else { 0 };
    Ok(before.bytes().map(Label::from).chain(-(dots as Label)..0).chain(after.bytes().map(Label::from)).collect())
}

/// A tensor whose axes have distinct labels.
struct Factor {
    x: Tensor,
    labels: List<Label>,
}

impl Factor {
    /// Takes the diagonal where a label repeats, and drops the axes that are only broadcast.
    fn new(mut x: Tensor, mut labels: List<Label>, lens: &BTreeMap<Label, usize>) -> Result<Self> {
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|at| Some((labels[..at].iter().position(|&label| label == labels[at])?, at)))
        };
        while let Some((first, second)) = repeat(&labels) {
            ensure!(x.shape()[first] == x.shape()[second], "axes of one array that share a letter need one length");
            x = diagonal(&x, 0, [first as isize, second as isize])?;
            let label = labels.remove(second);
            labels.remove(first);
            labels.push(label);
        }
        let spread: Dims = (0..x.rank()).filter(|&axis| x.shape()[axis] != lens[&labels[axis]]).collect();
        Self { x, labels }.dropping(&spread)
    }

    fn dropping(&self, axes: &[usize]) -> Result<Self> {
        let labels = (0..self.labels.len()).filter(|axis| !axes.contains(axis)).map(|axis| self.labels[axis]).collect();
        Ok(Self { x: self.x.reshape(&without(self.x.shape(), axes))?, labels })
    }

    /// Sums over every other label.
    fn keeping(self, wanted: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Dims = (0..self.labels.len()).filter(|&axis| !wanted(&self.labels[axis])).collect();
        if axes.is_empty() { Ok(self) } else { Self { x: self.x.sum(&axes)?, ..self }.dropping(&axes) }
    }

    fn ordered(&self, labels: &[Label]) -> Result<Tensor> {
        self.x.permute(
            &labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect::<Dims>(),
        )
    }

    fn times(self, other: Self, wanted: impl Fn(&Label) -> bool, lens: &BTreeMap<Label, usize>) -> Result<Self> {
        let a = self.keeping(|label| wanted(label) || other.labels.contains(label))?;
        let b = other.keeping(|label| wanted(label) || a.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.into_iter().partition(&wanted);
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !a.labels.contains(label)).collect();
        let matrices = |factor: &Self, groups: [&[Label]; 3]| {
            let shape = groups.map(|group| group.iter().map(|label| lens[label]).product());
            factor.ordered(&groups.concat())?.reshape(&shape[usize::from(batch.is_empty())..])
        };
        let left = matrices(&a, [&batch, &rows, &summed])?;
        let right = matrices(&b, [&batch, &summed, &columns])?;
        let product = match *left.shape() {
            _ if summed.is_empty() => left.mul(&right)?,
            // Many short dot products cost less as one reduction than as a GEMM each.
            [count, 1, 1..64] if columns.is_empty() && trace::is_for_cpu() => {
                let [sums] = sum_many([&left, &right.swap_axes(1, 2)?], &[count, 1, 1], |[a, b]| [a * b])?;
                sums.cast(left.dtype())?
            }
            _ => multiply(&left, &right)?,
        };
        let labels: List<_> = [batch, rows, columns].concat().into();
        Ok(Self { x: product.reshape(&labels.iter().map(|label| lens[label]).collect::<Shape>())?, labels })
    }
}

impl Einsum {
    /// The labels of each input, and of the result.
    fn parse(&self, args: &Args) -> Result<(Vec<List<Label>>, List<Label>)> {
        let formula = self.subscripts.replace(' ', "");
        let (left, right) = formula.split_once("->").map_or((&formula[..], None), |(left, right)| (left, Some(right)));
        ensure!(left.split(',').count() == args.len(), "'{formula}' does not describe {} arrays", args.len());
        let describe = |(text, x): (&str, &Tensor)| {
            let labels = labels(text, |letters| x.rank().saturating_sub(letters))?;
            ensure!(labels.len() == x.rank(), "'{text}' does not describe an array of shape {}", Tuple(x.shape()));
            Ok(labels)
        };
        let inputs = left.split(',').zip(args.iter()).map(describe).collect::<Result<Vec<_>>>()?;
        let mut uses = BTreeMap::<Label, usize>::new();
        inputs.iter().flatten().for_each(|&label| *uses.entry(label).or_default() += 1);
        let Some(right) = right else {
            return Ok((
                inputs,
                uses.into_iter().filter(|&(label, uses)| label < 0 || uses == 1).map(|x| x.0).collect(),
            ));
        };
        let dotted = uses.range(..0).count();
        ensure!(dotted == 0 || right.contains("..."), "the result in '{formula}' needs an ellipsis");
        let result = labels(right, |_| dotted)?;
        let known = result.iter().all(|label| uses.remove(label).is_some());
        ensure!(known, "the result in '{formula}' needs distinct letters that the inputs have");
        Ok((inputs, result))
    }
}

impl Operator for Einsum {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let (inputs, result) = self.parse(args)?;
        let mut lens = BTreeMap::new();
        for (&label, &len) in inputs.iter().flatten().zip(args.iter().flat_map(Tensor::shape)) {
            let known = lens.entry(label).or_insert(1);
            ensure!(len == 1 || [1, len].contains(known), "axes of lengths {known} and {len} share a label");
            *known = if len == 1 { *known } else { len };
        }
        let factors = together(args)?.into_iter().zip(inputs).map(|(x, labels)| Factor::new(x, labels, &lens));
        let mut factors = factors.collect::<Result<Vec<_>>>()?;
        loop {
            let size = |&(a, b): &(usize, usize)| {
                let others = || (0..factors.len()).filter(|at| ![a, b].contains(at)).flat_map(|at| &factors[at].labels);
                let stays = |label: &Label| {
                    [a, b].iter().any(|&at| factors[at].labels.contains(label))
                        && others().chain(&result).any(|other| other == label)
                };
                lens.iter().filter(|pair| stays(pair.0)).fold(1_usize, |size, pair| size.saturating_mul(*pair.1))
            };
            let Some((a, b)) = (0..factors.len()).flat_map(|b| (0..b).map(move |a| (a, b))).min_by_key(size) else {
                return Ok(factors.remove(0).keeping(|label| result.contains(label))?.ordered(&result)?.into());
            };
            let second = factors.remove(b);
            let first = factors.remove(a);
            let wanted =
                |label: &Label| result.contains(label) || factors.iter().any(|rest| rest.labels.contains(label));
            factors.push(first.times(second, wanted, &lens)?);
        }
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        infer_meeting(inputs, outputs, |met| met)
    }
}
