"""A trained model as a graph and its parameters, for the exporters and the `remx` command."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _core, ndarray
from ..base import MXNetError
from ..symbol import Symbol

#: The note of a safetensors file that holds the graph's JSON.
GRAPH_NOTE = "mxnet_symbol"


def plain_names(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters by the names of their variables, without the `arg:` or `aux:` of a checkpoint."""
    return {name[4:] if name.startswith(("arg:", "aux:")) else name: value for name, value in parameters.items()}


def load_parameters(path: str | os.PathLike) -> dict[str, Any]:
    """The arrays of a file in any format that `mx.nd.load` reads."""
    arrays = ndarray.load(path)
    if arrays and not isinstance(arrays, dict):
        raise MXNetError(f"the arrays in '{path}' have no names, so they are not a model's parameters")
    return plain_names(arrays or {})


def free_variables(symbol: Symbol, parameters: Iterable[str]) -> list[str]:
    """The variables that are no parameters, in order."""
    given = set(parameters)
    return [name for name in dict.fromkeys(symbol.list_inputs()) if name not in given]


def labels(nodes: list[dict[str, Any]]) -> set[str]:
    """Among the nodes of a graph's JSON, the variables that only loss layers read, as their labels."""
    as_label, otherwise = set[int](), set[int]()
    for node in nodes:
        for place, (source, *_) in enumerate(node["inputs"]):
            is_loss = node["op"].endswith("Output") or node["op"] == "Softmax"
            (as_label if is_loss and place == 1 else otherwise).add(source)
    # A label may be reshaped on its way.
    needed = {at for at in otherwise if not nodes[at]["name"].endswith("label")}
    return {nodes[at]["name"] for at in (as_label | otherwise) - needed if nodes[at]["op"] == "null"}


def complete_arguments(graph: Any, parameters: Mapping[str, Any], batch: Mapping[str, Any]) -> list:
    """An array for each variable of a graph. Labels and first states that were not given are zeros."""
    known = {**parameters, **batch}
    names = graph.list_inputs()
    given = {name: known[name] for name in names if name in known}
    if len(given) < len(set(names)):
        of_losses = labels(json.loads(graph.tojson())["nodes"])
        shapes = graph.infer_shape_partial(**{name: value.shape for name, value in given.items()})[0]
        types = graph.infer_type_partial(**{name: value.dtype for name, value in given.items()})[0]
        for name, shape, dtype in zip(graph.list_arguments(), shapes, types, strict=True):
            if name in given or not (name in of_losses or "begin_state" in name):
                continue
            if shape and min(shape) > 0:
                given[name] = ndarray.zeros(shape, dtype=dtype)
            elif name in of_losses:
                # A language model flattens its labels, of which there is one for each token.
                given[name] = ndarray.zeros(next(iter(batch.values())).shape)
    if absent := [name for name in names if name not in given]:
        raise MXNetError(f"'{absent[0]}' has no value, and is no label or first state whose shape follows")
    return [given[name] for name in names]


def save_safetensors(path: str | os.PathLike, graph: str, parameters: Mapping[str, Any]) -> None:
    """Writes the parameters, with the JSON of any graph as a note."""
    _core.save_safetensors(path, list(parameters.values()), list(parameters), {GRAPH_NOTE: graph} if graph else {})
