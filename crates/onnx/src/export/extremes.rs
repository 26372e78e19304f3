//! The probes at which a graph changes its behaviour.
//!
//! Near the given lengths, a graph may never meet the number that matters to it, such as the end of a slice. Its sizes
//! are piecewise linear in its inputs' lengths, but for rounding. A new piece shows between the shortest and the longest
//! length that the graph accepts, and the rounding shows on the two sides of a step. Those lengths become probes too,
//! and every formula has to fit them.

use std::collections::BTreeMap;

use remx_tensor::{Result, ensure, interrupt, invalid};
use rustc_hash::FxHashMap;

use super::Request;
use super::axes::OpenAxis;
use super::probe::{Probe, blame};
use super::size::{MAX_PROBES, Size};

/// No machine holds a value with more elements, so longer axes are not tried.
const MAX_ELEMENTS: usize = 1 << 42;

/// Each length on the way up is so many times the last. Multiples keep whatever the graph needs to divide them.
const GROWTH: usize = 16;

/// A graph may accept only the multiples of some number. So many lengths in a row are tried in search of one.
const MAX_REFUSALS: usize = 32;

/// The traces along one open axis, while the others keep their lengths.
struct Sweep<'a> {
    request: &'a Request<'a>,
    open: &'a [OpenAxis],
    axis: usize,
    lengths: Vec<usize>,
    /// `None` where the graph refuses the length.
    traces: BTreeMap<usize, Option<Probe>>,
}

impl Sweep<'_> {
    fn at(&mut self, len: usize) -> Result<Option<&Probe>> {
        interrupt::check()?;
        self.lengths[self.axis] = len;
        let trace = || self.request.probe_at(self.open, &self.lengths).ok();
        Ok(self.traces.entry(len).or_insert_with(trace).as_ref())
    }

    /// The lengths so far whose traces pass a test, in rising order.
    fn passing(&self, test: impl Fn(&Probe) -> bool) -> Vec<usize> {
        self.traces.iter().filter(|(_, probe)| probe.as_ref().is_some_and(&test)).map(|(&len, _)| len).collect()
    }

    /// Bisects between a length that passes a test and one that does not, and gives the last that passes.
    fn boundary(&mut self, mut good: usize, mut bad: usize, test: impl Fn(&Probe) -> bool) -> Result<usize> {
        while good.abs_diff(bad) > 1 {
            let middle = good.midpoint(bad);
            if self.at(middle)?.is_some_and(&test) {
                good = middle;
            } else {
                bad = middle;
            }
        }
        Ok(good)
    }

    /// The shortest length that passes a test, as `start` does.
    fn shortest(&mut self, start: usize, test: impl Fn(&Probe) -> bool) -> Result<usize> {
        let Some(&len) = self.passing(&test).first() else { return Ok(start) };
        let below = self.traces.range(..len).next_back().map_or(0, |(&len, _)| len);
        self.boundary(len, below, test)
    }

    /// Traces `start`, its half, the half of that and so on, and the smallest lengths.
    fn descend(&mut self, start: usize) -> Result {
        let halves = std::iter::successors(Some(start), |len| Some(len / 2)).take_while(|&len| len > 3);
        halves.chain([start, 3, 2, 1]).try_for_each(|len| self.at(len).map(drop))
    }

    /// Traces ever longer lengths, up to the last that passes a test.
    fn climb(&mut self, start: usize, usual: &Probe, test: impl Fn(&Probe) -> bool) -> Result {
        let mut len = start;
        loop {
            let Some(probe) = self.at(len * GROWTH)?.filter(|probe| test(probe)) else {
                return self.boundary(len, len * GROWTH, test).map(drop);
            };
            // A trace that grows with the axis cannot be translated, so there is no need to wait for longer ones.
            if probe.largest_value() > MAX_ELEMENTS || probe.trace.graph.nodes.len() != usual.trace.graph.nodes.len() {
                return Ok(());
            }
            len *= GROWTH;
        }
    }

    /// Two neighbours among the accepted lengths, from `low` to `high`, at which a size differs.
    fn step(&mut self, mut low: usize, mut high: usize, size: impl Fn(&Probe) -> usize) -> Result<[usize; 2]> {
        let at_low = self.at(low)?.map(&size);
        // Nothing from here up to `high` is accepted.
        let mut end = high;
        while end - low > 1 {
            let middle = low.midpoint(end);
            let mut accepted = None;
            for len in (middle..end).take(MAX_REFUSALS) {
                if let Some(probe) = self.at(len)? {
                    accepted = Some((len, size(probe)));
                    break;
                }
            }
            match accepted {
                Some((len, found)) if Some(found) == at_low => low = len,
                Some((len, _)) => (high, end) = (len, middle),
                None => end = middle,
            }
        }
        Ok([low, high])
    }

    /// The lengths on both sides of one step of each size that varies among the probes.
    fn steps(&mut self, probes: &[Probe], is_regular: impl Fn(&Probe) -> bool) -> Result<Vec<usize>> {
        let mut steps = Vec::<[usize; 2]>::new();
        // Where a late value grows, so do those that it comes from. One pair of lengths then serves them all.
        for (value, (_, shape)) in probes[0].values.iter().enumerate().rev() {
            for axis in 0..shape.len() {
                let size = |probe: &Probe| probe.values[value].1.get(axis).copied().unwrap_or(0);
                let differs = |&[low, high]: &[usize; 2]| {
                    self.traces[&low].as_ref().map(size) != self.traces[&high].as_ref().map(size)
                };
                if probes.iter().all(|probe| size(probe) == shape[axis]) || steps.iter().any(differs) {
                    continue;
                }
                let pairs = |lengths: Vec<usize>| Vec::from_iter(lengths.windows(2).map(|pair| [pair[0], pair[1]]));
                let regular = pairs(self.passing(&is_regular)).into_iter().find(differs);
                let found = regular.or_else(|| pairs(self.passing(|_| true)).into_iter().rfind(differs));
                if let Some([low, high]) = found {
                    steps.push(self.step(low, high, size)?);
                }
            }
        }
        Ok(steps.concat())
    }

    /// A trace of its own for the caller.
    fn probe(&mut self, len: usize) -> Result<Probe> {
        self.lengths[self.axis] = len;
        self.request.probe_at(self.open, &self.lengths)
    }
}

impl Request<'_> {
    /// Adds the extremes to the probes near the given lengths.
    pub fn add_extremes(&self, open: &[OpenAxis], probes: &mut Vec<Probe>) -> Result {
        let starts: Vec<_> = open.iter().map(OpenAxis::usual_length).collect();
        let usual = self.probe_at(open, &starts)?;
        // Operators take short cuts along axes of length one, so a trace that has more of those may not line up. Such
        // a degenerate trace becomes a probe only if it shows something new.
        let is_regular = |probe: &Probe| probe.long_axes >= usual.long_axes;
        let new_sweep = |axis| Sweep { request: self, open, axis, lengths: starts.clone(), traces: BTreeMap::new() };
        let mut sweeps: Vec<_> = (0..open.len()).map(new_sweep).collect();

        let mut short = Vec::new();
        let mut shortest = Vec::new();
        for (sweep, &start) in sweeps.iter_mut().zip(&starts) {
            sweep.descend(start)?;
            sweep.climb(start, &usual, is_regular)?;
            short.push(sweep.shortest(start, is_regular)?);
            shortest.push(sweep.shortest(start, |_| true)?);
            // Two long ones tell a size that has stopped growing from one that only lags.
            for len in sweep.passing(is_regular).into_iter().rev().take(2).chain(short.last().copied()) {
                add(probes, sweep.probe(len)?)?;
            }
        }

        // The size that matters may be a product of several axes.
        let corners: Vec<_> =
            [short, shortest].iter().filter_map(|lengths| self.probe_at(open, lengths).ok()).collect();
        for probe in sweeps.iter().flat_map(|sweep| sweep.traces.values().flatten()).chain(&corners) {
            check_ranks(&usual, probe)?;
        }
        for sweep in &mut sweeps {
            // The longer come first, since a trace with an empty value is the least likely to line up.
            for len in sweep.passing(|_| true).into_iter().rev() {
                if sweep.at(len)?.is_some_and(|probe| !follows(probe, probes)) {
                    add(probes, sweep.probe(len)?)?;
                }
            }
            for len in sweep.steps(probes, is_regular)? {
                add(probes, sweep.probe(len)?)?;
            }
        }
        for probe in corners {
            if is_regular(&probe) || !follows(&probe, probes) {
                add(probes, probe)?;
            }
        }
        Ok(())
    }
}

fn add(probes: &mut Vec<Probe>, probe: Probe) -> Result {
    if probes.iter().all(|other| other.shapes != probe.shapes) {
        ensure!(probes.len() < MAX_PROBES, "the graph has too many independent dynamic axes. Keep some fixed");
        check_ranks(&probes[0], &probe)?;
        probes.push(probe);
    }
    Ok(())
}

fn check_ranks(usual: &Probe, probe: &Probe) -> Result {
    match usual.values.iter().zip(&probe.values).find(|(usual, other)| usual.1.len() != other.1.len()) {
        Some(((node, _), _)) => Err(blame(
            node,
            invalid!("its number of axes changes with the length of a dynamic axis. Say which axes it drops"),
        )),
        None => Ok(()),
    }
}

/// Whether the lengths that are fixed in the probes, or equal to each other, are so in another trace too.
fn follows(other: &Probe, probes: &[Probe]) -> bool {
    let mut seen = FxHashMap::default();
    other.values.iter().enumerate().all(|(value, (_, shape))| {
        shape.iter().enumerate().all(|(axis, &len)| {
            let size = Size::of(probes, |probe| probe.values[value].1[axis] as i64);
            *seen.entry(size).or_insert(size.fixed().unwrap_or(len as i64)) == len as i64
        })
    })
}
