"""Import from ONNX, and the older home of `mxnet.onnx`. Neither needs the `onnx` package."""

import os
from typing import Any

from .. import _core, gluon, symbol
from ..ndarray import NDArray
from ..onnx import export_model

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]


def import_model(model_file: str | os.PathLike) -> tuple[symbol.Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """Reads an ONNX model as a symbol, its arguments and its auxiliary states, as `load_checkpoint` gives them.

    Inputs and parameters keep their names. The auxiliary states are BatchNorm's statistics, and large constants.
    """
    graph, names, values, _ = _core.load_onnx(model_file)
    parameters = dict(zip(names, values, strict=True))
    states = {name: parameters.pop(name) for name in graph.list_auxiliary_states()}
    return graph, parameters, states


def import_to_gluon(model_file: str | os.PathLike, ctx: Any = None) -> gluon.SymbolBlock:
    """Reads an ONNX model as a block whose parameters are on `ctx`. It is called on the inputs in the file's order."""
    graph, names, values, (_, inputs, _) = _core.load_onnx(model_file)
    block = gluon.SymbolBlock(graph, [symbol.var(name) for name, *_ in inputs])
    block.params.load_dict(dict(zip(names, values, strict=True)), ctx, cast_dtype=True, dtype_source="saved")
    return block


def get_model_metadata(model_file: str | os.PathLike) -> dict[str, list[tuple]]:
    """The inputs and outputs of an ONNX model, even of one that cannot be imported.

    `input_tensor_data` has the name, the shape and ONNX's type code of each input, and `output_tensor_data` the name
    and the shape of each output. A dynamic axis has the length 0.
    """
    _, inputs, outputs = _core.describe_onnx(model_file)
    return {
        "input_tensor_data": [(name, _shape(lens), code) for name, lens, code in inputs],
        "output_tensor_data": [(name, _shape(lens)) for name, lens, _ in outputs],
    }


def _shape(lens: list[int | None] | None) -> tuple[int, ...]:
    return tuple(length or 0 for length in lens or ())
