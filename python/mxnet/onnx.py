"""Export to ONNX. It needs neither the `onnx` package nor Protocol Buffers."""

import json
import logging
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _core, gluon, ndarray, symbol, util
from ._internal.checkpoint import free_variables, labels, load_parameters, plain_names
from ._internal.text import read_graph
from .base import dtype_code
from .gluon.block.standalone import input_names, standalone

__all__ = ["export_model"]

#: For an axis: its name, or whether it is dynamic, where `None` stands for "if the graph allows".
Freedom = str | bool | None
#: A name, the code of a type, and the length and the freedom of each axis.
Input = tuple[str, int, list[tuple[int, Freedom]]]


def export_model(
    sym: symbol.Symbol | gluon.HybridBlock | str | os.PathLike,
    params: Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike | None = None,
    in_shapes: Sequence[Sequence[int]] | Mapping[str, Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: str | os.PathLike = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[Any]] | Mapping[str, Sequence[Any]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> str | os.PathLike:
    """Writes a model, as it runs for inference, and returns `onnx_file_path`.

    `sym` is a symbol, its file, or a `HybridBlock`. `params` is a file, a dictionary, or the pair of arguments and
    auxiliary states; a block has its own. `in_shapes` has a shape for each variable that is no parameter or label, or
    for each array that a block is called with, in order or by name. `in_types` has a type for each, in the same ways,
    or one for all. `input_shape` and `input_type` are their older names.

    With `dynamic`, the axes that `dynamic_input_shapes` marks with `None` or with a name can have any length. Axes of
    one name are equal. An axis marked `...` is dynamic if the graph allows, as all are without that list. The file
    always states the shapes of its inner values, which is what `run_shape_inference` asks for.
    """
    shapes = in_shapes if input_shape is None else input_shape
    types = in_types if input_type is None else input_type
    if shapes is None:
        raise ValueError("in_shapes is needed: a shape for each input, such as [(1, 3, 224, 224)]")
    if dynamic_input_shapes is not None and not dynamic:
        raise ValueError("dynamic_input_shapes needs dynamic=True")
    is_block = isinstance(sym, gluon.Block)
    if is_block:
        if params:
            raise ValueError(
                "a block has its own parameters, so params needs to be None. Give its shapes as in_shapes="
            )
        names = input_names(sym, len(shapes))
    else:
        graph, numpy_shapes = _graph(sym)
        parameters = _parameters({} if params is None else params)
        names = list(shapes) if isinstance(shapes, Mapping) else _input_names(graph, parameters, len(shapes))
    given = _for_each("in_shapes", shapes, dict.fromkeys(names))
    shapes = [_shape(name, shape) for name, shape in zip(names, given, strict=True)]
    types = types if isinstance(types, list | tuple | Mapping) else [types] * len(names)
    types = _for_each("in_types", types, dict.fromkeys(names, np.float32))
    marks = [None] * len(names) if dynamic_input_shapes is None else dynamic_input_shapes
    marks = _for_each("dynamic_input_shapes", marks, dict(zip(names, shapes, strict=True)))
    inputs = [
        (name, dtype_code(dtype), list(zip(shape, _freedoms(name, shape, dynamic, marked), strict=True)))
        for name, shape, dtype, marked in zip(names, shapes, types, marks, strict=True)
    ]
    if is_block:
        graph, parameters, numpy_shapes, reads_shapes = standalone(sym, shapes, types)
        inputs = _read_by(graph, _fixed(inputs) if reads_shapes else inputs)
    with util.np_shape(numpy_shapes):
        nodes = _core.save_onnx(onnx_file_path, graph, inputs, list(parameters.values()), list(parameters))
    if verbose:
        counts = ", ".join(f"{count} {op}" for op, count in Counter(nodes).most_common())
        logging.info("Wrote %s for operator set %d: %s", onnx_file_path, _core.ONNX_OPSET, counts)
    return onnx_file_path


def _for_each(option: str, given: Any, defaults: dict[str, Any]) -> list:
    """An option's value for each input, from a sequence, or from a dictionary that may leave some at their defaults."""
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in defaults]:
            raise ValueError(f"{option} names {unknown[0]!r}, but the inputs are {', '.join(defaults)}")
        return [given.get(name, default) for name, default in defaults.items()]
    if len(given) != len(defaults):
        raise ValueError(f"{option} has {len(given)} entries, but the inputs are {', '.join(defaults)}")
    return list(given)


def _fixed(inputs: list[Input]) -> list[Input]:
    """The inputs of a block whose graph holds only for the shapes that it was traced with."""
    if wanted := [name for name, _, axes in inputs if any(freedom for _, freedom in axes)]:
        raise ValueError(
            f"'{wanted[0]}' cannot be dynamic, since the block's forward reads a shape, which its graph then holds as "
            "numbers. Write it with -1 in reshapes, and with functions such as zeros_like and npx.arange_like"
        )
    return [(name, code, [(length, False) for length, _ in axes]) for name, code, axes in inputs]


def _read_by(graph: symbol.Symbol, inputs: list[Input]) -> list[Input]:
    used = graph.list_inputs()
    if unused := [name for name, _, _ in inputs if name not in used]:
        warnings.warn(f"the outputs do not depend on {', '.join(unused)}, which the model will not take", stacklevel=3)
    return [each for each in inputs if each[0] in used]


def _graph(sym: Any) -> tuple[symbol.Symbol, bool]:
    """The symbol, and whether it means its shapes as NumPy does."""
    if isinstance(sym, symbol.Symbol):
        return sym, util.is_np_shape()
    if not isinstance(sym, str | os.PathLike):
        raise ValueError(f"sym is a {type(sym).__name__}, but needs to be a Symbol, its file or a HybridBlock")
    graph = symbol.load(sym)
    return graph, util.is_np_shape() or "is_np_shape" in json.loads(read_graph(sym)).get("attrs", {})


def _parameters(params: Any) -> dict[str, Any]:
    if isinstance(params, str | os.PathLike):
        return load_parameters(params)
    groups = params if isinstance(params, list | tuple) else [params]
    if not all(isinstance(group, Mapping) for group in groups):
        raise ValueError("params needs to be a path, a dictionary of arrays, or a list of such dictionaries")
    return {
        name: value if isinstance(value, ndarray.NDArray) else ndarray.array(value, dtype=np.asarray(value).dtype)
        for group in groups
        for name, value in plain_names(group).items()
    }


def _input_names(graph: symbol.Symbol, parameters: Mapping[str, Any], count: int) -> list[str]:
    free = free_variables(graph, parameters)
    unneeded = labels(json.loads(graph.tojson())["nodes"])
    data = [name for name in free if name not in unneeded]
    if count not in (len(free), len(data)):
        raise ValueError(f"in_shapes has {count} shapes, but the variables without a parameter are {data}")
    return free if count == len(free) else data


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    if not np.iterable(shape) or not all(isinstance(length, int | np.integer) and length > 0 for length in shape):
        raise ValueError(f"the shape of '{name}' is {shape!r}, but needs to be a tuple of positive integers")
    return tuple(map(int, shape))


def _freedoms(name: str, shape: tuple[int, ...], dynamic: bool, marks: Sequence | None) -> list[Freedom]:
    if marks is None:
        return [None if dynamic else False] * len(shape)
    fits = (isinstance(mark, str) or mark in (None, ..., length) for mark, length in zip(marks, shape, strict=True))
    if len(marks) != len(shape) or not all(fits):
        raise ValueError(f"the dynamic shape of '{name}' is {tuple(marks)}, which does not fit its shape {shape}")
    return [mark if isinstance(mark, str) else None if mark is ... else mark is None for mark in marks]
