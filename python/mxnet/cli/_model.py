"""Finds and reads the files that MODEL stands for."""

import argparse
import functools
import glob
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, symbol, util
from .._internal.checkpoint import GRAPH_NOTE, labels, load_parameters
from .._internal.text import read_graph
from ..base import DTYPES, MXNetError
from ._hub import is_from_hub, read_from_hub
from ._terminal import named_shape

Shapes = dict[str, tuple[int, ...]]
_GRAPH_ENDINGS = "-symbol.json", ".json"
_INDEX_ENDING = ".safetensors.index.json"
#: How MXNet's layers end the names of their parameters, for a graph that comes without any.
_PARAMETER = re.compile(r"(weight|bias|gamma|beta|parameters|(moving|running)_(mean|var))$")
#: The attribute of an input that came from ONNX, which is its position there.
_ONNX_INPUT = "__onnx_input__"


def add_model(parser: argparse.ArgumentParser, shape_help: str) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a checkpoint's prefix or files, a .safetensors, an .onnx, or hf://OWNER/NAME"
    )
    parser.add_argument("--epoch", type=int, help="which of a prefix's parameter files to take (default: the last)")
    parser.add_argument(
        "--shape", type=named_shape, action="append", default=[], metavar="NAME=1,3,224,224", help=shape_help
    )


def _parameters_beside(prefix: str, epoch: int | None) -> Path | None:
    numbered = (re.fullmatch(r"-(\d+)\.params", name[len(prefix) :]) for name in glob.glob(f"{glob.escape(prefix)}-*"))
    epochs = {int(found[1]): Path(prefix + found[0]) for found in numbered if found}
    if epoch is not None and epoch not in epochs:
        raise MXNetError(f"'{prefix}' has no epoch {epoch}. Its epochs are {sorted(epochs)}")
    if epochs:
        return epochs[max(epochs) if epoch is None else epoch]
    return _first_file(prefix, (".params", ".safetensors", _INDEX_ENDING))


def _first_file(prefix: str, endings: tuple[str, ...]) -> Path | None:
    return next((Path(prefix + ending) for ending in endings if Path(prefix + ending).is_file()), None)


def _files(model: str, epoch: int | None) -> tuple[Path | None, Path | None]:
    """The file of the graph and that of the parameters."""
    if not Path(model).is_file():
        found = _first_file(model, _GRAPH_ENDINGS), _parameters_beside(model, epoch)
        if not any(found):
            hint = f". On a hub, it would be hf://{model}" if re.fullmatch(r"\w[\w-]*/[\w.-]+", model) else ""
            raise MXNetError(f"there is no file '{model}', nor a checkpoint '{model}-symbol.json'{hint}")
        return found
    if model.endswith(".json") and not model.endswith(_INDEX_ENDING):
        return Path(model), _parameters_beside(re.sub(r"(-symbol)?\.json$", "", model), epoch)
    if epoch is not None:
        raise MXNetError(f"--epoch cannot choose a file, since '{model}' is one already")
    stem = str(Path(model.removesuffix(".index.json")).with_suffix(""))
    return _first_file(stem, _GRAPH_ENDINGS) or _first_file(re.sub(r"-\d+$", "", stem), _GRAPH_ENDINGS), Path(model)


def _nodes(graph: Any) -> list[dict[str, Any]]:
    """The nodes in one form for all releases, checked as far as the commands read them."""
    nodes: list[dict[str, Any]] = []
    for node in graph["nodes"]:
        inputs = [(range(len(nodes)).index(source), int(output)) for source, output, *_ in node["inputs"]]
        attrs = {name: str(value) for key in ("param", "attr", "attrs") for name, value in node.get(key, {}).items()}
        inner = [inside for subgraph in node.get("subgraphs", []) for inside in _nodes(subgraph)]
        inner += [deeper for inside in inner for deeper in inside["inner"]]
        nodes.append(
            {"name": str(node["name"]), "op": str(node["op"]), "inputs": inputs, "attrs": attrs, "inner": inner}
        )
    return nodes


def _read_onnx(path: Path, epoch: int | None) -> tuple[str, dict[str, Any], str]:
    """The JSON of the imported graph, its parameters, and the program that wrote the file."""
    if epoch is not None:
        raise MXNetError(f"--epoch cannot choose a file, since '{path}' is one already")
    graph, names, values, (producer, *_) = _core.load_onnx(path)
    return graph.tojson(), dict(zip(names, values, strict=True)), producer or "an ONNX exporter"


class Model:
    """A graph, parameters, or both. The graph is read as plain JSON first, so that it may hold unknown operators."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.name = options.model
        #: What a model from a hub says about its pictures and classes.
        self.card = None
        #: The program that wrote an ONNX file.
        self.producer = ""
        self.graph_file: Path | None
        self.parameter_file: Path | None
        if is_from_hub(options.model):
            self.graph_file = self.parameter_file = Path(options.model)
            self.text, self.parameters, self.card = read_from_hub(options)
        elif self.name.lower().endswith(".onnx"):
            self.graph_file = self.parameter_file = Path(_core.local_path(options.model))
            self.text, self.parameters, self.producer = _read_onnx(self.graph_file, options.epoch)
        else:
            self.graph_file, self.parameter_file = _files(_core.local_path(options.model), options.epoch)
            self.parameters = load_parameters(self.parameter_file) if self.parameter_file else {}
            self.text = ""
        if self.parameter_file and self.parameter_file.suffix == ".safetensors" and not self.name.endswith(".json"):
            self.text = _core.safetensors_notes(self.parameter_file).get(GRAPH_NOTE, "")
            self.graph_file = self.parameter_file if self.text else self.graph_file
        try:
            self.text = self.text or (read_graph(self.graph_file) if self.graph_file else "")
            graph = json.loads(self.text) if self.graph_file else {"nodes": [], "heads": []}
            self.nodes = _nodes(graph)
            self.heads = [self.nodes[head[0]]["name"] for head in graph["heads"]]
            self.version = int(graph.get("attrs", {}).get("mxnet_version", ["int", 0])[1])
            self.numpy_shapes = "is_np_shape" in graph.get("attrs", {})
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise MXNetError(f"'{self.graph_file}' is not a symbol's JSON ({type(error).__name__}: {error})") from None
        self.variables = {node["name"]: node["attrs"] for node in self.nodes if node["op"] == "null"}
        self.variables = dict(sorted(self.variables.items(), key=lambda item: item[1].get(_ONNX_INPUT, "").zfill(9)))
        from_onnx = {name for name, attrs in self.variables.items() if _ONNX_INPUT in attrs}
        self.labels = labels(self.nodes) - set(self.parameters) - from_onnx
        #: The variables that training fills.
        self.learnt = list(self.parameters if self.parameter_file else filter(_PARAMETER.search, self.variables))
        #: The variables that a user has to give.
        self.inputs = [name for name in self.variables if name not in self.learnt and name not in self.labels]

    def require_graph(self) -> None:
        if not self.graph_file:
            raise MXNetError(f"'{self.name}' has parameters but no graph: there is no -symbol.json file beside it")

    def require_whole(self) -> None:
        """Fails unless there is a graph, and a file of parameters if it has weights."""
        self.require_graph()
        if not self.parameter_file and self.learnt:
            raise MXNetError(f"'{self.name}' has no .params file beside it, which '{self.learnt[0]}' would come from")

    @functools.cached_property
    def symbol(self) -> Any:
        with util.np_shape(self.numpy_shapes):
            return symbol.load_json(self.text)

    def variable(self, name: str) -> str:
        """Checks a name that the user gave. Without one, it is the only input's."""
        if not name and len(self.inputs) == 1:
            return self.inputs[0]
        if name not in self.variables:
            problem = f"the model has no input '{name}'" if name else "a name is needed, as in NAME=..."
            raise MXNetError(f"{problem}. Its inputs are {', '.join(self.inputs)}")
        return name

    def shapes(self, given: list[tuple[str, tuple[int, ...]]]) -> Shapes:
        """The shapes of the inputs, as far as the user gave them or the graph declares them."""
        declared = {name: re.findall(r"-?\d+", self.variables[name].get("__shape__", "")) for name in self.inputs}
        for name, lens in declared.items():
            # A dynamic batch leaves the shape of one example known.
            if lens[:1] == ["-1"] and _ONNX_INPUT in self.variables[name]:
                lens[0] = "1"
        whole = {name: tuple(map(int, lens)) for name, lens in declared.items() if lens and min(map(int, lens)) > 0}
        return whole | {self.variable(name): shape for name, shape in given}

    def _readers(self, name: str) -> list[dict[str, Any]]:
        return [node for node in self.nodes if any(self.nodes[at]["name"] == name for at, _ in node["inputs"])]

    def is_index(self, name: str) -> bool:
        """Whether a variable only picks the rows of embeddings, which take integers whatever it declares."""
        return {node["op"] for node in self._readers(name)} == {"Embedding"}

    def dtype(self, name: str) -> np.dtype:
        """The type that a variable declares, or else that of the weight which it meets, or else float32."""
        code = self.variables[name].get("__dtype__", "")
        if code.isdecimal() and int(code) < len(DTYPES):
            return np.dtype(DTYPES[int(code)])
        readers = self._readers(name)
        beside = [self.nodes[at]["name"] for node in readers if node["op"] != "Embedding" for at, _ in node["inputs"]]
        return np.dtype(
            next((self.parameters[x].dtype for x in beside if x.endswith("weight") and x in self.parameters), "float32")
        )
