"""Quantizes a checkpoint to int8 on a folder of samples, and reports its size, its speed and its agreement."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, symbol, util
from .._internal.checkpoint import complete_arguments
from ..base import MXNetError
from ..contrib.quantization._graphs import Layer, Quantizer
from ..model import Arrays
from ._inputs import ENDINGS, add_pixel_scaling, as_array, read_inputs
from ._model import Model, add_model
from ._terminal import add_json, positive, print_json, print_table, progress

_TIMED_RUNS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "an input's shape: pictures are cropped and resized to it, and rows of numbers take it")
    parser.add_argument(
        "samples", nargs="+", metavar="SAMPLES", help="a folder of typical inputs, or files as for predict"
    )
    parser.add_argument(
        "-o", "--output", metavar="PREFIX", help="the new checkpoint (default: the model's, with -int8)"
    )
    parser.add_argument(
        "--calibration",
        choices=["naive", "entropy", "none"],
        default="naive",
        help="keep the samples' extremes (default), clip outliers, or find ranges on every call",
    )
    parser.add_argument("--exclude", action="append", default=[], metavar="LAYER", help="leave this layer float32")
    parser.add_argument("--embeddings", action="store_true", help="quantize the tables of embeddings too")
    parser.add_argument("--batch-size", type=positive, default=8, help="run this much of the first axis at a time")
    parser.add_argument("--layers", action="store_true", help="report the error of each layer")
    add_pixel_scaling(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> None:
    model = Model(options)
    model.require_whole()
    files = _output_files(model, options.output)
    if unknown := sorted(set(options.exclude) - {node["name"] for node in model.nodes}):
        raise MXNetError(f"the model has no layer '{unknown[0]}'. `remx inspect` lists them")
    options.inputs = [file for given in options.samples for file in _files(given)]
    samples = Samples(model, read_inputs(model, model.shapes(options.shape), options), options.batch_size)
    mode = "full" if options.embeddings else "smart"
    quantizer = Quantizer(options.calibration, "auto", mode, "channel-wise", options.exclude)
    with util.np_shape(model.numpy_shapes):
        graph, arguments, states = quantizer.run((model.symbol, model.parameters, {}), samples)
        if all(layer.obstacle for layer in quantizer.layers):
            reasons = "".join(f" '{layer.name}': {layer.obstacle}." for layer in quantizer.layers[:3])
            raise MXNetError(f"the model has no layer that can be quantized.{reasons}")
        versions = {"float32": (model.symbol, model.parameters), "int8": (graph, arguments | states)}
        report = _report(model, versions, samples, quantizer.layers, options.layers)
        saved = {f"arg:{name}": x for name, x in arguments.items()} | {f"aux:{name}": x for name, x in states.items()}
        _core.save_arrays(files[1], list(saved.values()), list(saved))
        graph.save(files[0])
    report["files"] = [str(file) for file in files]
    if options.json:
        print_json(report)
    else:
        _print(report, options.layers)


def _output_files(model: Model, prefix: str | None) -> tuple[Path, Path]:
    prefix = prefix or f"{Path(str(model.graph_file)).with_suffix('')}".removesuffix("-symbol") + "-int8"
    files = Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")
    sources = [file for file in (model.graph_file, model.parameter_file) if file]
    if any(file.exists() and file.samefile(source) for file in files for source in sources):
        raise MXNetError(f"'{prefix}' is the model itself, which would be lost. Give another --output")
    if not files[0].parent.is_dir():
        raise MXNetError(f"there is no folder '{files[0].parent}' to write to")
    return files


def _files(given: str) -> list[str]:
    """The samples in a folder and below it, or else the argument as it is."""
    if not Path(given).is_dir():
        return [given]
    inside = (path for path in Path(given).rglob("[!.]*") if path.is_file() and path.suffix.lower() in ENDINGS)
    if files := sorted(map(str, inside)):
        return files
    raise MXNetError(f"'{given}' holds no samples, whose names end in {', '.join(ENDINGS)}")


class Samples:
    """Batches, which are read anew on each pass, under a progress bar."""

    def __init__(self, model: Model, inputs: dict[str, Any], batch_size: int) -> None:
        lengths = {len(value) for value in inputs.values()}
        if len(lengths) > 1 or 0 in lengths:
            counts = ", ".join(f"{len(value)} for '{name}'" for name, value in inputs.items())
            raise MXNetError(f"every input needs the same number of samples, and some, but there are {counts}")
        self.model = model
        self.inputs = inputs
        self.count = lengths.pop()
        self.batch_size = min(batch_size, self.count)

    def batch(self, start: int) -> Arrays:
        part = slice(start, start + self.batch_size)
        return {name: as_array(value[part], self.model.dtype(name)) for name, value in self.inputs.items()}

    def __iter__(self) -> Iterator[Arrays]:
        starts = range(0, self.count, self.batch_size)
        return map(self.batch, progress(starts, len(starts), "batch"))


def _report(model: Model, versions: dict, samples: Samples, layers: list[Layer], by_layer: bool) -> dict[str, Any]:
    outputs = model.symbol.list_outputs()
    results = [_result_of(model, versions["int8"][0], layer) for layer in layers] if by_layer else []
    found = _agreement(versions, samples, list(dict.fromkeys([*outputs, *filter(None, results)])))
    errors = [found[name]["error"] if name else None for name in results] or [None] * len(layers)
    return {
        "samples": samples.count,
        "batch_size": samples.batch_size,
        "bytes": {kind: sum(map(_bytes, arrays.values())) for kind, (_, arrays) in versions.items()},
        "milliseconds": {kind: _milliseconds(g, arrays, samples.batch(0)) for kind, (g, arrays) in versions.items()},
        "outputs": {name: found[name] for name in outputs},
        "layers": [
            {"name": layer.name, "operator": layer.operator, "stays_float32": layer.obstacle, "error": error}
            for layer, error in zip(layers, errors, strict=True)
        ],
    }


def _bytes(array: Any) -> int:
    return array.size * np.dtype(array.dtype).itemsize


def _result_of(model: Model, quantized: Any, layer: Layer) -> str | None:
    """The name, in both graphs, of a layer's output, or of that of the BatchNorm which it has taken over."""
    norms = (node for node in model.nodes if node["op"] == "BatchNorm")
    names = [layer.name, *(node["name"] for node in norms if model.nodes[node["inputs"][0][0]]["name"] == layer.name)]
    shared = set(model.symbol.get_internals().list_outputs()) & set(quantized.get_internals().list_outputs())
    return next((f"{name}_output" for name in names if f"{name}_output" in shared), None)


def _agreement(versions: dict, samples: Samples, names: list[str]) -> dict[str, dict[str, float | None]]:
    """For each value, the RMS of its error over its own; and for scores, how often the best class stays."""
    runs = []
    for graph, parameters in versions.values():
        internals = graph.get_internals()
        positions = {name: at for at, name in enumerate(internals.list_outputs())}
        group = symbol.Group([internals[positions[name]] for name in names])
        runs.append((_core.Compiled(group), group, parameters))
    totals = {name: np.zeros(4) for name in names}
    for batch in samples:
        both = [compiled(complete_arguments(group, parameters, batch)) for compiled, group, parameters in runs]
        for name, *pair in zip(names, *both, strict=True):
            exact, rounded = (array.asnumpy().astype(float) for array in pair)
            is_scores = exact.ndim == 2 and exact.shape[1] > 1
            kept = exact.argmax(1) == rounded.argmax(1) if is_scores else np.zeros(0)
            totals[name] += ((rounded - exact) ** 2).sum(), (exact**2).sum(), kept.sum(), kept.size
    return {
        name: {
            "error": (noise / signal) ** 0.5 if signal else None,
            "same_class": kept / examples if examples else None,
        }
        for name, (noise, signal, kept, examples) in totals.items()
    }


def _milliseconds(graph: Any, parameters: Arrays, batch: Arrays) -> float:
    """The best of a few runs, the first two of which compile the graph and pack its weights."""
    compiled = _core.Compiled(graph)
    arguments = complete_arguments(graph, parameters, batch)
    times = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        for output in compiled(arguments):
            output.wait_to_read()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def _print(report: dict[str, Any], by_layer: bool) -> None:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.2%}"

    layers = report["layers"]
    left = [layer for layer in layers if layer["stays_float32"]]
    print(f"Wrote {' and '.join(report['files'])}. {len(layers) - len(left)} of {len(layers)} layers are int8.\n")
    sizes = (f"{size / 1e6:.3g}" for size in report["bytes"].values())
    times = (f"{ms:.3g}" for ms in report["milliseconds"].values())
    print_table([["", *report["bytes"]], ["MB", *sizes], [f"ms for {report['batch_size']}", *times]], (1, 2))
    print(f"\nAgreement with float32 on the {report['samples']} samples:")
    rows = [[name, percent(x["error"]), percent(x["same_class"])] for name, x in report["outputs"].items()]
    print_table([["output", "error", "same class"], *rows], (1, 2))
    if shown := layers if by_layer else left:
        kinds = (f"float32: {x['stays_float32']}" if x["stays_float32"] else "int8" for x in shown)
        rows = [[x["name"], x["operator"], percent(x["error"]), kind] for x, kind in zip(shown, kinds, strict=True)]
        print()
        print_table([["layer", "operator", "error" if by_layer else "", "type"], *rows], (2,))
