"""Sentences as batches for a language model."""

import bisect
import itertools
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import ndarray
from ..io import DataBatch, DataDesc, DataIter


def encode_sentences(
    sentences: Iterable[Sequence],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: str = "\n",
    start_label: int = 0,
    unknown_token: str | None = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Sentences as lists of numbers, and the number of each word.

    Without `vocab`, words are numbered from `start_label` as they appear, and `invalid_key` is `invalid_label`. With
    one, a word that it lacks counts as `unknown_token`, which is added if need be.
    """
    numbers = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *numbers.values()}
    unused = (number for number in itertools.count(start_label) if number not in taken)

    def encode(word: Any) -> int:
        if vocab is not None and word not in numbers:
            if not unknown_token:
                raise ValueError(f"the vocabulary has no {word!r}, and there is no unknown_token")
            word = unknown_token
        if word not in numbers:
            numbers[word] = next(unused)
        return numbers[word]

    return [list(map(encode, sentence)) for sentence in sentences], numbers


class BucketSentenceIter(DataIter):
    """Shuffled batches of sentences of similar length, whose labels are the words that come next.

    The data and the labels have the shape (batch_size, bucket), and a batch's `bucket_key` is that length.

    Parameters
    ----------
    sentences
        Lists of the numbers of words, as `encode_sentences` gives them.
    batch_size
        The number of sentences in a batch.
    buckets
        The lengths. A sentence is padded to the shortest that holds it, or else left out. By default there is one for
        each length that fills a batch.
    invalid_label
        The number that pads.
    data_name, label_name
        The names of the two arrays.
    dtype
        Their type.
    layout
        `'NT'`, or `'TN'` for time first.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout[:2] not in ("NT", "TN"):
            raise ValueError(f"layout is {layout!r}, but needs to be 'NT' or 'TN'")
        common = (length for length, count in Counter(map(len, sentences)).items() if length and count >= batch_size)
        lengths = sorted(buckets or common)
        padded = defaultdict(list)
        for sentence in sentences:
            if (at := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                padded[lengths[at]].append([*sentence, *[invalid_label] * (lengths[at] - len(sentence))])
        if not padded:
            raise ValueError(f"none of the {len(sentences)} sentences fits any of the buckets {lengths}")
        if dropped := len(sentences) - sum(map(len, padded.values())):
            logging.warning("%d sentences are longer than the largest bucket, and are left out", dropped)
        self.buckets = sorted(padded)
        self.data = [np.array(padded[length], dtype) for length in self.buckets]
        self.data_name = data_name
        self.label_name = label_name
        self.invalid_label = invalid_label
        self.dtype = dtype
        self.layout = layout
        self.major_axis = layout.index("N")
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._describe(self.default_bucket_key)
        sizes = enumerate(map(len, self.data))
        self.idx = [(at, number * batch_size) for at, size in sizes for number in range(size // batch_size)]
        self.reset()

    def _describe(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        if self.curr_idx >= len(self.idx):
            raise StopIteration
        (at, start), self.curr_idx = self.idx[self.curr_idx], self.curr_idx + 1
        words = self.data[at][start : start + self.batch_size]
        following = np.pad(words[:, 1:], ((0, 0), (0, 1)), constant_values=self.invalid_label)
        data, label = ([ndarray.array(x.T if self.major_axis else x, dtype=self.dtype)] for x in (words, following))
        return DataBatch(data, label, 0, None, self.buckets[at], *self._describe(self.buckets[at]))
