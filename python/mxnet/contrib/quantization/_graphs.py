"""Quantizes a graph with its parameters."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import _core, autograd, ndarray
from ...base import MXNetError
from ...context import Context, cpu
from ...io import DataBatch
from ...model import Arrays
from ._calibration import HistogramCollector, RangeCollector, observe, ranges_by_entropy

Names = list[str] | None
Model = tuple[Any, Arrays, Arrays]
CPU = cpu()


class Layer(NamedTuple):
    """What became of a node that has weights."""

    name: str
    operator: str
    #: The value whose range it needs.
    data: str | None
    #: Why it was not quantized.
    obstacle: str | None


def _check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but needs to be one of {', '.join(map(repr, choices))}")


def checked_names(name: str, names: Names) -> list[str]:
    """An argument that lists names, or none."""
    if not isinstance(names, list | tuple | set | None):
        raise ValueError(f"{name} needs to be a list of names, not {type(names)}")
    return list(names or ())


@dataclass
class Quantizer:
    """The choices that all the ways to quantize share, by the names that users give them."""

    calib_mode: str | None
    quantized_dtype: str
    quantize_mode: str = "full"
    quantize_granularity: str = "tensor-wise"
    excluded_sym_names: Names = None
    excluded_op_names: Names = None
    collector: Any = None
    ctx: Any = CPU
    logger: Any = None

    def __post_init__(self) -> None:
        self.calib_mode = self.calib_mode or "none"
        _check_choice("calib_mode", self.calib_mode, "none", "naive", "entropy", "customize")
        _check_choice("quantized_dtype", self.quantized_dtype, "auto", "int8", "uint8")
        _check_choice("quantize_mode", self.quantize_mode, "smart", "full")
        _check_choice("quantize_granularity", self.quantize_granularity, "tensor-wise", "channel-wise")
        if (self.calib_mode == "customize") != (self.collector is not None):
            raise ValueError("calib_mode='customize' and a LayerOutputCollector need each other")
        if not isinstance(self.ctx, Context):
            raise ValueError(f"ctx needs to be one context, not {self.ctx!r}")
        self.layers: list[Layer] = []

    def rewrite(self, sym: Any, parameters: Arrays) -> Any:
        """A graph whose layers read `int8` weights. This also fills `layers`, and makes the collector."""
        nodes = set(checked_names("excluded_sym_names", self.excluded_sym_names))
        operators = checked_names("excluded_op_names", self.excluded_op_names)
        options = self.quantize_granularity == "channel-wise", self.quantize_mode == "full"
        graph, layers = _core.quantize_layers(sym, parameters, nodes, operators, *options)
        self.layers = [Layer(*layer) for layer in layers]
        if unknown := sorted(nodes - {name for each in (sym, graph) for name, *_ in each._nodes()}):
            warnings.warn(f"the graph has no nodes {unknown} to exclude", stacklevel=3)
        for layer in self.layers:
            self._log(f"{layer.name} stays float32: {layer.obstacle}" if layer.obstacle else f"{layer.name} is int8")
        if self.calib_mode in ("naive", "entropy"):
            self.collector = (RangeCollector if self.calib_mode == "naive" else HistogramCollector)(self._watched())
        return graph

    def finish(self, graph: Any, arg_params: Arrays, aux_params: Arrays, calibrated: bool) -> Model:
        """The graph from `rewrite`, with the ranges that the collector has seen, and just the parameters it reads."""
        known = {**arg_params, **aux_params}
        known |= _core.quantize_weights(graph, known)
        if calibrated:
            signed = self.quantized_dtype == "int8"
            if self.calib_mode == "entropy":
                ranges = ranges_by_entropy(self.collector.hist_dict, signed)
            else:
                ranges = {name: (float(low), float(high)) for name, (low, high) in self.collector.min_max_dict.items()}
            means = self.collector.means() if isinstance(self.collector, RangeCollector) else {}
            graph, made = _core.calibrate_layers(graph, known, ranges, means, signed)
            known |= made
        arguments = {name: known[name] for name in graph.list_arguments() if name in known}
        return graph, arguments, {name: known[name] for name in graph.list_auxiliary_states() if name in known}

    def run(self, model: Model, batches: Iterable[Arrays] | None, limit: int | None = None) -> Model:
        """Quantizes a model, and calibrates it on batches of up to `limit` examples in all."""
        sym, arg_params, aux_params = model
        parameters = {**arg_params, **aux_params}
        graph = self.rewrite(sym, parameters)
        if self.calib_mode == "none":
            return self.finish(graph, arg_params, aux_params, calibrated=False)
        if batches is None:
            raise ValueError(f"calib_mode={self.calib_mode!r} needs calib_data")
        if limit is not None and limit < 1:
            raise ValueError(f"num_calib_examples is {limit}, but needs to be positive")
        # A weight with NaN is named before the values that it would spoil.
        weights = _core.quantize_weights(graph, parameters)
        placed = {name: array.as_in_context(self.ctx) for name, array in parameters.items()}
        batches = ({name: array.as_in_context(self.ctx) for name, array in batch.items()} for batch in batches)
        with autograd.pause():
            examples = observe(sym, placed, batches, self.collector, self._watched(), limit)
        self._log(f"calibrated on {examples} examples")
        return self.finish(graph, {**arg_params, **weights}, aux_params, calibrated=True)

    def _watched(self) -> set[str]:
        return {layer.data for layer in self.layers if layer.data}

    def _log(self, message: str) -> None:
        if self.logger:
            self.logger.info("%s", message)


def named_batches(calib_data: Any, data_names: Sequence[str], label_names: Sequence[str] = ()) -> Iterator[Arrays]:
    """The batches of an iterator or a loader, by the names of the inputs. Any further arrays are left."""
    provided = [name for name, *_ in getattr(calib_data, "provide_data", None) or ()]
    # An iterator may list the same inputs in another order.
    names = provided if sorted(provided) == sorted(data_names) else data_names
    for batch in calib_data:
        labels = ()
        if isinstance(batch, DataBatch):
            batch, labels = batch.data, batch.label or ()
        arrays = batch if isinstance(batch, list | tuple) else [batch]
        if len(arrays) < len(names):
            raise MXNetError(f"a batch of the calibration data has no array for the input '{names[len(arrays)]}'")
        named = dict(zip(names, arrays, strict=False)) | dict(zip(label_names, labels, strict=False))
        yield {name: x if isinstance(x, ndarray.NDArray) else ndarray.array(x) for name, x in named.items()}


def quantize_model(
    sym: Any,
    arg_params: Arrays,
    aux_params: Arrays,
    data_names: Sequence[str] = ("data",),
    label_names: Sequence[str] | None = ("softmax_label",),
    ctx: Context = CPU,
    excluded_sym_names: Names = None,
    excluded_op_names: Names = None,
    calib_mode: str | None = "entropy",
    calib_data: Any = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "tensor-wise",
    logger: Any = None,
) -> Model:
    """A graph whose convolutions and fully connected layers run on eight-bit integers, and its parameters.

    `calib_mode` says how the range of each layer's data is found. `'naive'` takes the extremes that `calib_data` gives,
    `'entropy'` clips rare outliers from those, and with `'none'` the range is found anew on every call. Calibration
    stops after `num_calib_examples`. Calibrated data is `int8` if that is `quantized_dtype`, and else `uint8` where it
    can be.

    The weight of a convolution has a scale for each output channel. So has that of a fully connected layer, with
    `quantize_granularity='channel-wise'`. `quantize_mode='full'` quantizes the tables of embeddings too. The nodes and
    operators that are excluded stay float32, as does what cannot be quantized, and `logger` is told which and why.
    """
    options = quantized_dtype, quantize_mode, quantize_granularity, excluded_sym_names, excluded_op_names
    quantizer = Quantizer(calib_mode, *options, ctx=ctx, logger=logger)
    inputs = sym.list_arguments()
    if calib_data is not None and (unknown := [name for name in data_names if name not in inputs]):
        raise ValueError(f"data_names has '{unknown[0]}', which is not an input of the graph")
    batches = None if calib_data is None else named_batches(calib_data, data_names, label_names or ())
    return quantizer.run((sym, arg_params, aux_params), batches, num_calib_examples)


#: remx fuses every graph when it runs, so there is nothing more to do for oneDNN.
quantize_model_mkldnn = quantize_model


def quantize_graph(
    sym: Any,
    arg_params: Arrays,
    aux_params: Arrays,
    ctx: Context = CPU,
    excluded_sym_names: Names = None,
    excluded_op_names: Names = None,
    calib_mode: str | None = "entropy",
    quantized_dtype: str = "int8",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> tuple[Any, Arrays, Arrays, Any]:
    """What `quantize_model` gives without calibration, and a collector for a calibration that you run yourself.

    Run the original graph with `set_monitor_callback(collector.collect, monitor_all=True)`, then call `calib_graph`.
    With `calib_mode='customize'` the collector is your own, which fills a `min_max_dict` of `{name: (low, high)}`.
    """
    options = quantized_dtype, quantize_mode, quantize_granularity, excluded_sym_names, excluded_op_names
    quantizer = Quantizer(calib_mode, *options, LayerOutputCollector, ctx, logger)
    graph = quantizer.rewrite(sym, {**arg_params, **aux_params})
    return *quantizer.finish(graph, arg_params, aux_params, calibrated=False), quantizer.collector


def calib_graph(
    qsym: Any,
    arg_params: Arrays,
    aux_params: Arrays,
    collector: Any,
    calib_mode: str = "entropy",
    quantized_dtype: str = "int8",
    logger: Any = logging,
) -> Model:
    """The graph from `quantize_graph` with the ranges that its collector has seen, and its parameters."""
    _check_choice("calib_mode", calib_mode, "naive", "entropy", "customize")
    seen = getattr(collector, "hist_dict" if calib_mode == "entropy" else "min_max_dict", None)
    if seen is None:
        raise ValueError(f"the collector was not made for calib_mode={calib_mode!r}")
    if isinstance(collector, RangeCollector) and (unseen := set(collector.include_layer) - set(collector.min_max_dict)):
        raise MXNetError(f"the collector has not seen '{min(unseen)}'. Run the graph with it, and monitor_all=True")
    quantizer = Quantizer("naive" if calib_mode == "customize" else calib_mode, quantized_dtype, logger=logger)
    quantizer.collector = collector
    return quantizer.finish(qsym, arg_params, aux_params, calibrated=True)
