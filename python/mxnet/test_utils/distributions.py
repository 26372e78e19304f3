"""Statistical tests of samplers. A generator takes a count and gives that many samples."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np


def gen_buckets_probs_with_ppf(ppf: Callable, nbuckets: int) -> tuple[list, list[float]]:
    """Intervals that are equally likely under a quantile function, and the probability of each."""
    assert nbuckets > 0, "there needs to be a bucket"
    return list(pairwise(ppf(edge / nbuckets) for edge in range(nbuckets + 1))), [1 / nbuckets] * nbuckets


def mean_check(generator: Callable, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the samples' mean is within three standard errors of `mu`."""
    return abs(np.mean(generator(nsamples)) - mu) < 3 * sigma / nsamples**0.5


def var_check(generator: Callable, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the samples' variance is within three standard errors of the square of `sigma`."""
    return abs(np.var(generator(nsamples), ddof=1) / sigma**2 - 1) < 3 * (2 / (nsamples - 1)) ** 0.5


def chi_square_check(generator: Callable, buckets: list, probs: Sequence[float], nsamples: int = 1000000) -> tuple:
    """The p-value of Pearson's test, and the observed and expected counts. A bucket is a value or an interval."""
    import scipy.stats

    assert len(buckets) == len(probs), "each bucket needs one probability"
    samples = np.asarray(generator(nsamples))
    if np.ndim(buckets) == 2:
        edges = np.array(buckets, np.float32).ravel()
        assert (np.diff(edges) >= 0).all(), "the intervals need to be in order, and not to overlap"
        # A sample in a gap counts for the interval after it.
        samples = samples.astype(np.promote_types(samples.dtype, edges.dtype), copy=False)
        observed = np.diff([np.count_nonzero(samples < end) for end in edges[1::2]], prepend=0)
    else:
        observed = np.array([np.count_nonzero(samples == bucket) for bucket in buckets])
    expected = nsamples * np.array(probs, float)
    return scipy.stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(buckets) - 1), observed, expected


def verify_generator(
    generator: Callable,
    buckets: list,
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[Any]:
    """Asserts that a share `success_rate` of `nrepeat` chi-square tests pass at level `alpha`. Gives their p-values."""
    p, observed, expected = zip(*(chi_square_check(generator, buckets, probs, nsamples) for _ in range(nrepeat)))  # noqa: B905
    passed = sum(value > alpha for value in p)
    assert passed >= nrepeat * success_rate, f"the samples do not fit {buckets}: {p=}, {observed=}, {expected[0]=}"
    return list(p)
