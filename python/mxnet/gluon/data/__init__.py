"""Data sets, samplers, and the loader that makes batches of them.

Examples
--------
>>> squares = gluon.data.SimpleDataset([1, 2, 3]).transform(lambda x: x * x)
>>> [batch.tolist() for batch in gluon.data.DataLoader(squares, batch_size=2)]
[[1, 4], [9]]
"""

from ..._internal.lazy import submodules
from . import dataloader, dataset, sampler
from .dataloader import DataLoader
from .dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from .sampler import BatchSampler, FilterSampler, IntervalSampler, RandomSampler, Sampler, SequentialSampler

__getattr__ = submodules(__name__)
