"""Finds the ranges of the values inside a network, by showing them to a collector while it runs on samples."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ... import _core, ndarray, symbol
from ..._internal.checkpoint import complete_arguments
from ..._internal.monitoring import adapt_callback
from ...base import MXNetError, py_str
from ...model import Arrays

Ranges = dict[str, tuple[float, float]]
#: The counts, the edges of their bins, the lowest and the highest value, and the last edge.
Histogram = tuple[np.ndarray, np.ndarray, float, float, float]

_BINS = 8001
_CHANNEL_AXES = 1, -1


class RangeCollector:
    """Keeps the extremes and the means of each value that is named in `include_layer`."""

    def __init__(self, include_layer: Collection[str]) -> None:
        self.include_layer = include_layer
        self.min_max_dict: Ranges = {}
        #: For each value and axis, the sum at each position along it and the number of terms, if its length is fixed.
        self._totals: dict[tuple[str, int], tuple[np.ndarray, int]] = {}

    def collect(self, name: str | bytes, arr: Any) -> None:
        """Takes note of one value. This suits `set_monitor_callback`."""
        name = py_str(name) if isinstance(name, bytes) else name
        if name not in self.include_layer or arr.size == 0:
            return
        values = arr.asnumpy()
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            raise MXNetError(f"'{name}' holds NaN or infinity for the calibration data, so it has no range")
        known = self.min_max_dict.get(name, (low, high))
        self.min_max_dict[name] = min(known[0], low), max(known[1], high)
        self._count(name, values, low, high)
        for axis in _CHANNEL_AXES if values.ndim > 1 else ():
            sums = np.moveaxis(values, axis, -1).sum(tuple(range(values.ndim - 1)), np.float64)
            before, terms = self._totals.get((name, axis), (np.zeros_like(sums), 0))
            total = before + sums if before.shape == sums.shape else np.zeros(0)
            self._totals[name, axis] = total, terms + values.size // sums.size

    def means(self) -> dict[str, list[list[float]]]:
        """For each value, the means along its second axis and along its last, either of which may be its channels."""
        means: dict[str, list[list[float]]] = {}
        for (name, _), (sums, terms) in self._totals.items():
            means.setdefault(name, []).append((sums / terms).tolist())
        return means

    def _count(self, name: str, values: np.ndarray, low: float, high: float) -> None:
        pass


class HistogramCollector(RangeCollector):
    """Also keeps a histogram of each value. Zeros are left out, since every range holds them exactly."""

    def __init__(self, include_layer: Collection[str]) -> None:
        super().__init__(include_layer)
        self.hist_dict: dict[str, Histogram] = {}

    def _count(self, name: str, values: np.ndarray, low: float, high: float) -> None:
        reach = max(high, -low)
        if reach == 0:
            return
        empty = np.zeros(_BINS), np.linspace(-reach, reach, _BINS + 1), low, high, reach
        self.hist_dict[name] = combine_histogram(self.hist_dict.get(name, empty), values[values != 0], low, high, reach)


def combine_histogram(old_hist: Histogram, arr: np.ndarray, new_min: float, new_max: float, new_th: float) -> Histogram:
    """Adds the elements of `arr`, whose extremes and largest magnitude are given, to a histogram around zero.

    If they lie beyond it, the old counts are spread over as many bins of a greater width.
    """
    counts, edges, low, high, reach = old_hist
    if new_th > reach:
        reach = new_th
        wider = np.linspace(-reach, reach, len(edges))
        counts = np.diff(np.interp(wider, edges, np.concatenate([[0], np.cumsum(counts)])))
        edges = wider
    added, _ = np.histogram(arr.astype(np.float64), len(counts), (-reach, reach))
    return counts + added, edges, min(low, new_min), max(high, new_max), reach


def ranges_by_entropy(histograms: Mapping[str, Histogram], signed: bool) -> Ranges:
    """Clips each range where that, with the rounding, changes the histogram least."""
    ranges = {}
    for name, (counts, edges, low, high, _) in histograms.items():
        # With hardly more values than bins, the gaps between them would decide.
        if counts.sum() < 2 * len(counts):
            ranges[name] = low, high
            continue
        # `uint8` has 255 levels on the one side of zero that is in use.
        levels = 511 if low >= 0 and not signed else 255
        histogram = ndarray.array(counts), ndarray.array(edges)
        threshold = float(ndarray.contrib.calibrate_entropy(*histogram, num_quantized_bins=levels)[0].asscalar())
        ranges[name] = float(np.clip(low, -threshold, threshold)), float(np.clip(high, -threshold, threshold))
    return ranges


def observe(
    graph: Any, parameters: Arrays, batches: Iterable[Arrays], collector: Any, names: Collection[str], limit: int | None
) -> int:
    """Shows a collector the values with these names, until it has seen `limit` examples. Gives their count."""
    internals = graph.get_internals()
    wanted = {at: name for at, name in enumerate(internals.list_outputs()) if name in names}
    # With its outputs, the whole graph checks the shapes of the inputs.
    watched = symbol.Group([*(internals[at] for at in wanted), *graph])
    compiled = _core.Compiled(watched)
    show = adapt_callback(collector.collect, with_operator=False)
    examples = 0
    for number, batch in enumerate(batches):
        for name, array in batch.items():
            if array.size == 0 or not np.isfinite(array.asnumpy()).all():
                problem = "is empty" if array.size == 0 else "holds NaN or infinity"
                raise MXNetError(f"the input '{name}' {problem} in batch {number} of the calibration data")
        try:
            values = compiled(complete_arguments(watched, parameters, batch))
        except MXNetError as error:
            shapes = ", ".join(f"'{name}' of shape {array.shape}" for name, array in batch.items())
            raise MXNetError(f"the network cannot run on the calibration data, with {shapes}: {error}") from None
        for name, value in zip(wanted.values(), values, strict=False):
            show(name.encode(), b"", value)
        examples += len(next(iter(batch.values())))
        if limit is not None and examples >= limit:
            break
    if not examples:
        inputs = ", ".join(f"'{name}'" for name in graph.list_inputs() if name not in parameters)
        raise MXNetError(f"the calibration data gave no batch for {inputs}. An iterator that was used needs reset()")
    return examples
