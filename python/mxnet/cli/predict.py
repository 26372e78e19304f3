"""Runs a checkpoint on .npy, .npz or CSV files, or on pictures, and prints or saves its outputs."""

import argparse
from collections import Counter
from typing import Any

import numpy as np

from .. import _core, ndarray, util
from .._internal.checkpoint import complete_arguments
from ..base import MXNetError
from ._inputs import Pictures, add_pixel_scaling, as_array, read_inputs
from ._model import Model, add_model
from ._terminal import add_json, positive, print_json, print_table, printable, progress

_PICTURES_AT_ONCE = 32
#: How many classes are printed for a picture, if they have names.
_NAMED_CLASSES = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "an input's shape: pictures are cropped and resized to it, and rows of numbers take it")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, or NAME=FILE; an .npz names its inputs")
    parser.add_argument(
        "-o", "--output", metavar="OUT.npz", help="save the outputs by name, and print only their shapes"
    )
    parser.add_argument(
        "--batch-size", type=positive, help="run this much of the first axis at a time (default: all, or 32 pictures)"
    )
    add_pixel_scaling(parser)
    parser.add_argument("--top", type=positive, metavar="K", help="print only the K best classes of each example")
    add_json(parser)


def run(options: argparse.Namespace) -> None:
    if options.output and not options.output.endswith(".npz"):
        raise MXNetError(f"'{options.output}' needs to end in .npz")
    model = Model(options)
    model.require_whole()
    inputs = read_inputs(model, model.shapes(options.shape), options)
    # A recurrent network starts from zeros.
    if absent := [name for name in model.inputs if name not in inputs and "begin_state" not in name]:
        raise MXNetError(f"'{absent[0]}' is not among the parameters, and no file was given for it")
    has_pictures = any(isinstance(value, Pictures) for value in inputs.values())
    with util.np_shape(model.numpy_shapes):
        outputs = _outputs(model, inputs, options.batch_size or (_PICTURES_AT_ONCE if has_pictures else None))
    classes = model.card.classes if model.card else ()
    top = options.top or (_NAMED_CLASSES if classes and has_pictures and not options.output else None)
    best = {name: _best(name, value, top, classes) for name, value in outputs.items()} if top else None
    if options.output:
        arrays = [ndarray.array(value, dtype=value.dtype) for value in outputs.values()]
        _core.save_npz(options.output, arrays, list(outputs))
    if options.json:
        forms = {name: {"shape": value.shape, "dtype": value.dtype.name} for name, value in outputs.items()}
        print_json(best or (forms if options.output else {name: value.tolist() for name, value in outputs.items()}))
        return
    for name, value in outputs.items():
        print(printable(name), value.shape, value.dtype)
        if best is not None:
            print_table([[f"{x.get('name', x['class'])}: {x['score']:.6g}" for x in example] for example in best[name]])
        elif not options.output:
            print(value)


def _best(name: str, scores: np.ndarray, count: int, classes: tuple[str, ...]) -> list[list[dict[str, Any]]]:
    if scores.ndim < 2 or scores.size != scores.shape[0] * scores.shape[1]:
        raise MXNetError(f"--top needs a score for each example and class, but '{name}' has shape {scores.shape}")
    rows = scores.reshape(scores.shape[:2]).astype(float)

    def entry(row: np.ndarray, at: int) -> dict[str, Any]:
        return {"class": int(at), "score": row[at]} | ({"name": classes[at]} if classes else {})

    return [[entry(row, at) for at in np.argsort(-row, kind="stable")[:count]] for row in rows]


def _outputs(model: Model, inputs: dict[str, Any], batch_size: int | None) -> dict[str, np.ndarray]:
    """Runs the graph, on all the inputs at once or on parts of their first axis."""
    lengths = {len(value) for value in inputs.values()}
    if batch_size and len(lengths) > 1:
        raise MXNetError(f"the inputs cannot be cut into batches, since their lengths differ: {sorted(lengths)}")
    step = batch_size or max(*lengths, 1)
    starts = range(0, max(*lengths, 1), step)
    compiled = _core.Compiled(model.symbol)
    results = []
    for start in progress(starts, len(starts), "batch"):
        batch = {name: as_array(value[start : start + step], model.dtype(name)) for name, value in inputs.items()}
        results.append(
            [output.asnumpy() for output in compiled(complete_arguments(model.symbol, model.parameters, batch))]
        )
    outputs = {}
    seen = Counter[str]()
    for name, parts in zip(model.symbol.list_outputs(), zip(*results, strict=True), strict=True):
        if len(parts) > 1 and len(parts[0]) % step:
            raise MXNetError(f"'{name}' has no row for each example, so its batches cannot be joined")
        outputs[f"{name}_{seen[name]}" if seen[name] else name] = np.concatenate(parts) if len(parts) > 1 else parts[0]
        seen[name] += 1
    return outputs
