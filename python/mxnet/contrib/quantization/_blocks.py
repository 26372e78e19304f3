"""Quantizes a Gluon block."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ... import ndarray
from ...base import MXNetError
from ...context import Context
from ...gluon import HybridBlock, SymbolBlock
from ...gluon._kinds import as_kind
from ...io import DataBatch
from ...util import is_np_array
from ._graphs import CPU, Names, Quantizer, checked_names, named_batches


def _first_arrays(calib_data: Any) -> tuple[list, Iterator]:
    """The arrays of the first batch, and all the batches."""
    batches = iter(calib_data)
    first = next(batches, None)
    if first is None:
        raise MXNetError(
            "the calibration data gave no batch for the input 'data'. An iterator that was used needs reset()"
        )
    arrays = first.data if isinstance(first, DataBatch) else first if isinstance(first, list | tuple) else [first]
    arrays = [x if isinstance(x, ndarray.NDArray) else ndarray.array(x) for x in arrays]
    return arrays, itertools.chain([first], batches)


def _trace(network: HybridBlock, arrays: list) -> None:
    """Gives the network a graph for as many of the arrays as it takes. The others are labels."""
    network.hybridize()
    for count in range(len(arrays), 0, -1):
        try:
            network._build_cache(*as_kind(arrays[:count], is_np_array()))
            return
        except TypeError:
            if count == 1:
                raise
        except MXNetError as error:
            shapes = ", ".join(str(array.shape) for array in arrays[:count])
            raise MXNetError(f"the network cannot run on 'data' of shape {shapes}: {error}") from None


def quantize_net_v2(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    exclude_layers: Names = None,
    exclude_layers_match: Names = None,
    exclude_operators: Names = None,
    calib_data: Any = None,
    data_shapes: Sequence | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context = CPU,
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> SymbolBlock:
    """`quantize_model` for a block, which is hybridized and otherwise stays as it is. The result is on `ctx`.

    `calib_data` is a `DataIter`, a `DataLoader`, or any other iterable of batches, whose labels are not used. Without
    it, a block that has no graph yet needs `data_shapes`, a list of `(name, shape)`. A layer is excluded too if its
    name contains one of `exclude_layers_match`. For `LayerOutputCollector`, see `quantize_graph`.
    """
    if not isinstance(network, HybridBlock):
        raise TypeError(f"network needs to be a HybridBlock, not {type(network)}")
    excluded = checked_names("exclude_layers", exclude_layers)
    options = quantized_dtype, quantize_mode, quantize_granularity, excluded, exclude_operators
    quantizer = Quantizer(calib_mode, *options, LayerOutputCollector, ctx, logger)
    arrays, batches = ([], None) if calib_data is None else _first_arrays(calib_data)
    if data_shapes:
        arrays = arrays[: len(data_shapes)] or [ndarray.zeros(shape) for _, shape, *_ in data_shapes]
    if network._cached_graph:
        arrays = arrays[: len(network._cached_graph[0])]
    # A graph that was traced for other shapes may hold them as constants.
    if arrays and (not network._cached_graph or network._specialized_ops):
        _trace(network, arrays)
    if not network._cached_graph:
        raise ValueError("the network has no graph yet, so it needs calib_data or data_shapes")

    inputs, graph = network._cached_graph
    params = dict(network.collect_params().items()) | network._traced_params
    values = {name: params[name]._reduce() for name in graph.list_inputs() if name in params}
    parts = checked_names("exclude_layers_match", exclude_layers_match)
    excluded += [name for name, *_ in graph._nodes() if any(part in name for part in parts)]
    named = None if batches is None else named_batches(batches, [variable.name for variable in inputs])
    graph, arguments, states = quantizer.run((graph, values, {}), named, num_calib_examples)

    result = SymbolBlock(graph, inputs)
    result._in_format = network._in_format
    result._out_format = network._out_format
    result.params.setattr("grad_req", "null")
    result.params.load_dict(arguments | states, ctx, cast_dtype=True, dtype_source="saved")
    return result


def quantize_net(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    exclude_layers: Names = None,
    exclude_layers_match: Names = None,
    exclude_operators: Names = None,
    calib_data: Any = None,
    data_shapes: Sequence | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context = CPU,
    logger: Any = None,
) -> SymbolBlock:
    """`quantize_net_v2`, with one scale for the whole weight of a fully connected layer."""
    options: tuple[Any, ...] = (quantized_dtype, quantize_mode, "tensor-wise")
    options += (exclude_layers, exclude_layers_match, exclude_operators)
    options += (calib_data, data_shapes, calib_mode, num_calib_examples, ctx, None, logger)
    return quantize_net_v2(network, *options)
