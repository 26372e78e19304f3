//! The axes that are left open: which of them are equal, and the lengths that they are probed at.

use remx_tensor::{Result, Shape, ensure};
use rustc_hash::FxHashSet;

use super::probe::Probe;
use super::{Freedom, Request};

/// The number of probes near the given lengths.
const PROBES: usize = 12;

/// With fewer lengths than this, a wrong formula could fit them by chance.
const MIN_LENGTHS: usize = 4;

/// An input, and an axis of it.
type Place = (usize, usize);

/// Axes of the inputs that are always equally long.
#[derive(Clone)]
pub struct OpenAxis {
    pub name: String,
    pub places: Vec<Place>,
    /// Lengths that the graph works with, and takes no short cut for.
    lengths: Vec<usize>,
    given: usize,
}

impl OpenAxis {
    /// A length without short cuts, which is the given one or a multiple of it if possible.
    pub fn usual_length(&self) -> usize {
        self.lengths.iter().copied().find(|len| len.is_multiple_of(self.given)).unwrap_or(self.lengths[0])
    }
}

/// Lengths to try beside `given`: near and far, smaller and larger, its multiples and others.
fn candidates(given: usize) -> Vec<usize> {
    let n = given.max(2);
    let mut all =
        vec![n, n + 1, 2 * n + 3, n / 2, 3 * n + 10, 2 * n, n - 1, 5 * n + 23, 3 * n, n / 3 + 2, n / 4, 4 * n];
    all.retain(|&len| len > 1);
    all.sort_unstable();
    all.dedup();
    all
}

impl Request<'_> {
    fn axis_at(&self, (input, axis): Place) -> &(usize, Freedom) {
        &self.inputs[input].axes[axis]
    }

    /// Traces the graph with other lengths at some places.
    fn probe_with<'p>(&self, changes: impl IntoIterator<Item = (&'p [Place], usize)>) -> Result<Probe> {
        let mut shapes: Vec<Shape> = self.inputs.iter().map(|x| x.axes.iter().map(|axis| axis.0).collect()).collect();
        for (places, len) in changes {
            places.iter().for_each(|&(input, axis)| shapes[input][axis] = len);
        }
        self.probe(shapes)
    }

    /// Traces the graph with a length for each open axis.
    pub fn probe_at(&self, open: &[OpenAxis], lengths: &[usize]) -> Result<Probe> {
        self.probe_with(open.iter().zip(lengths).map(|(axis, &len)| (&axis.places[..], len)))
    }

    pub fn open_axes(&self) -> Result<Vec<OpenAxis>> {
        // A fault at the given lengths is not that of any axis.
        self.probe_with([])?;
        let places = self.inputs.iter().enumerate().flat_map(|(at, x)| (0..x.axes.len()).map(move |axis| (at, axis)));
        let mut left: Vec<_> = places.filter(|&place| self.axis_at(place).1 != Freedom::Fixed).collect();
        let mut open = Vec::<OpenAxis>::new();
        while let Some(&first) = left.first() {
            let found = self.open_axis(first, &left);
            left.retain(|place| *place != first && !found.as_ref().is_ok_and(|axis| axis.places.contains(place)));
            match self.axis_at(first).1 {
                Freedom::FreeIfPossible => {
                    let Ok(axis) = found else { continue };
                    open.push(axis);
                    if self.translate(&open).is_err() {
                        open.pop();
                    }
                }
                _ => open.push(found?),
            }
        }
        Ok(open)
    }

    /// Finds which of the `others` have to change with `first`.
    fn open_axis(&self, first: Place, others: &[Place]) -> Result<OpenAxis> {
        let (given, freedom) = self.axis_at(first);
        if let Freedom::Named(name) = freedom {
            let places = others.iter().copied().filter(|&place| self.axis_at(place).1 == *freedom);
            return self.with_lengths(name.clone(), places.collect());
        }
        let partner = |input| {
            let alike = others.iter().filter(|&&place| place.0 == input && self.axis_at(place) == self.axis_at(first));
            alike.min_by_key(|place| place.1 != first.1).copied()
        };
        let name = format!("{}_axis{}", self.inputs[first.0].name, first.1);
        let together: Vec<_> = (first.0..self.inputs.len()).filter_map(partner).collect();
        // An axis of length one would seem independent of any other, to which it broadcasts.
        if *given > 1
            && together.len() > 1
            && let Ok(alone) = self.with_lengths(name.clone(), vec![first])
        {
            return Ok(alone);
        }
        self.with_lengths(name, together)
    }

    fn with_lengths(&self, name: String, places: Vec<Place>) -> Result<OpenAxis> {
        let given = self.probe_with([])?;
        let mut working = Vec::new();
        let mut tried = FxHashSet::default();
        let mut failure = None;
        let mut lengths = vec![self.axis_at(places[0]).0];
        // The last values of a deep network may be longer than one only at the longest candidates, so those seed more.
        for _ in 0..2 {
            let Some(&seed) = lengths.last().filter(|_| lengths.len() < MIN_LENGTHS) else { break };
            for len in candidates(seed).into_iter().filter(|&len| tried.insert(len)) {
                match self.probe_with([(&places[..], len)]).and_then(|probe| with_ranks_of(&given, probe)) {
                    Ok(probe) => working.push((len, probe.long_axes)),
                    Err(error) => failure = Some(error),
                }
            }
            working.sort_unstable();
            let max_long_axes = working.iter().map(|found| found.1).max();
            lengths = working.iter().filter(|found| Some(found.1) == max_long_axes).map(|found| found.0).collect();
        }
        let input = &self.inputs[places[0].0].name;
        let axis = places[0].1;
        let reason = failure.map_or("the graph works alike for too few lengths".into(), |error| error.to_string());
        ensure!(lengths.len() >= MIN_LENGTHS, "axis {axis} of '{input}' cannot be dynamic: {reason}");
        Ok(OpenAxis { name, given: self.axis_at(places[0]).0, places, lengths })
    }

    /// Traces the graph with the open axes at unrelated lengths near the given ones.
    pub fn probes(&self, open: &[OpenAxis]) -> Result<Vec<Probe>> {
        let orders: Vec<_> = (1_u64..).take(open.len()).map(shuffled).collect();
        let probe = |turn: usize| {
            let pick = |axis: &OpenAxis, order: &[usize]| axis.lengths[order[turn] % axis.lengths.len()];
            self.probe_with(open.iter().zip(&orders).map(|(axis, order)| (&axis.places[..], pick(axis, order))))
        };
        let given = self.probe_with([])?;
        if open.is_empty() {
            return Ok(vec![given]);
        }
        (0..PROBES).map(|turn| with_ranks_of(&given, probe(turn)?)).collect()
    }
}

/// `squeeze` drops an axis only while its length is one, which no single model can follow.
fn with_ranks_of(given: &Probe, probe: Probe) -> Result<Probe> {
    ensure!(probe.axes == given.axes, "some value loses a dynamic axis at the given length. Give a longer one");
    Ok(probe)
}

/// The numbers of the probes, in an order that depends on `seed`.
fn shuffled(seed: u64) -> Vec<usize> {
    let mut order: Vec<_> = (0..PROBES).collect();
    order.sort_by_key(|&probe| (probe as u64 + 1 + seed * 16).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_pow(3));
    order
}
