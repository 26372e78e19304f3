"""Tables and drawings of the graph of a symbol or a block."""

import html
import itertools
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import ndarray
from . import symbol as sym
from .gluon import Block, HybridBlock, nn
from .gluon._kinds import as_kind
from .gluon.block.summary import calls
from .symbol import Symbol
from .util import is_np_array

_WEIGHT = re.compile(r"_(weight|bias|beta|gamma|(moving|running)_(mean|var))$")

#: The colour of each kind of node, and the lines of its label after the first. `{name}` is an attribute.
_STYLES = {
    "null": ("#8dd3c7", ""),
    "Convolution": ("#fb8072", "{kernel}/{stride}, {num_filter}"),
    "FullyConnected": ("#fb8072", "{num_hidden}"),
    "Activation": ("#ffffb3", "{act_type}"),
    "LeakyReLU": ("#ffffb3", "{act_type}"),
    "BatchNorm": ("#bebada", ""),
    "Pooling": ("#80b1d3", "{pool_type}, {kernel}/{stride}"),
    **dict.fromkeys(["Concat", "Flatten", "Reshape"], ("#fdb462", "")),
    "SoftmaxOutput": ("#b3de69", ""),
    "Custom": ("#fccde5", "{op_type}"),
}
_UNSTATED = {"stride": "1", "kernel": "[]", "act_type": "leaky", "pool_type": "max"}


def _takes_numpy(block: Block) -> bool:
    """Whether a block is written for `mx.np`. Those of this package take either kind of array."""
    layers = [layer for _, layer in block._walk() if not type(layer).__module__.startswith("mxnet.")]
    return is_np_array() or any(layer._traces_forward for layer in layers)


def _zeros_for(block: Block, shape: dict, dtype: dict | None) -> tuple:
    """Inputs of these shapes, in their order, where the block's parameters are."""
    placed = [param for param in block.collect_params().values() if param._data or param._deferred_init]
    ctx = placed[0].list_ctx()[0] if placed else None
    arrays = tuple(ndarray.zeros(lengths, ctx, (dtype or {}).get(name)) for name, lengths in shape.items())
    return as_kind(arrays, _takes_numpy(block))


def _graph(network: Any, shape: dict | None, dtype: dict | None) -> Any:
    """A symbol itself, or the graph of a hybrid block, whose inputs get the names in `shape`."""
    if isinstance(network, Symbol):
        return network
    if not isinstance(network, HybridBlock):
        raise TypeError(f"a Symbol or a HybridBlock is needed, not {type(network).__name__}")
    if network._cached_graph and not shape:
        return network._cached_graph[1]
    # The trace of a parent goes through the block's `__call__`, and leaves its compiled graph alone.
    parent = nn.HybridSequential(prefix="")
    parent.add(network)
    inputs = _zeros_for(network, shape, dtype) if shape else (as_kind(sym.var("data"), _takes_numpy(network)),)
    if shape:
        parent._rehearse(inputs)
    trace, graph, _ = parent._trace(inputs)
    used = graph.list_inputs()
    names = {x.name: sym.var(name) for x, name in zip(trace.inputs, shape or ["data"], strict=True) if x.name in used}
    return Symbol(graph._substitute(None, names))


def _nodes(symbol: Any, shape: dict | None, dtype: dict | None = None) -> list[dict[str, Any]]:
    """The nodes of the graph's JSON, each with the `shapes` and `dtypes` of its outputs if those were asked for."""
    internals = symbol.as_nd_ndarray().get_internals()
    graph = json.loads(internals.tojson())
    nodes = [{"attrs": {}, **node, "shapes": {}, "dtypes": {}} for node in graph["nodes"]]
    for key, given, infer in ("shapes", shape, internals.infer_shape), ("dtypes", dtype, internals.infer_type):
        if given is None:
            continue
        if (found := infer(**given)[1]) is None:
            raise ValueError(f"the {key} of the graph do not all follow from {given}")
        for (node, output, *_), fact in zip(graph["heads"], found, strict=True):
            nodes[node][key][output] = fact
    return nodes


def _without_batch(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape[1:]))


def print_summary(
    symbol: Symbol | HybridBlock,
    shape: dict | None = None,
    line_length: int = 120,
    positions: Sequence = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Prints each layer with its output shape, its number of parameters and its inputs.

    Shapes and parameters need `shape`, which holds the shape of each input by name. `positions` are the right edges of
    the four columns, in characters or as fractions of `line_length`.
    """
    edges = [0, *(int(edge * line_length) if positions[-1] <= 1 else edge for edge in positions)]
    widths = [right - left for left, right in itertools.pairwise(edges)]

    def show(*cells: Any) -> None:
        print("".join(f"{cell!s:{width}.{width}}" for cell, width in zip(cells, widths, strict=True)))

    graph = _graph(symbol, shape, None)
    nodes = _nodes(graph, shape)
    states = set(graph.list_auxiliary_states())
    counted: dict[int, int] = {}

    def is_layer(node: dict) -> bool:
        return node["op"] != "null" or node["name"] in (shape or [nodes[0]["name"]])

    print("_" * line_length)
    show("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    for number, node in enumerate(filter(is_layer, nodes)):
        print(("_" if number else "=") * line_length)
        inputs = {place: nodes[place] for place, *_ in node["inputs"]}
        sizes = {
            place: math.prod(source["shapes"].get(0, [0]))
            for place, source in inputs.items()
            if not (is_layer(source) or source["name"] in states or source["name"].endswith("label"))
        }
        counted |= sizes
        first, *others = [source["name"] for source in inputs.values() if is_layer(source)] or [""]
        show(f"{node['name']}({node['op']})", _without_batch(node["shapes"].get(0, ())), sum(sizes.values()), first)
        for name in others:
            show("", "", "", name)
    print("=" * line_length, f"Total params: {sum(counted.values())}", "_" * line_length, sep="\n")


def _label(node: dict[str, Any]) -> str:
    """The text of a node."""
    details = _STYLES.get(node["op"], ("", ""))[1]
    attrs = _UNSTATED | node["attrs"]
    attrs |= {name: "x".join(re.findall(r"\d+", attrs[name])) or attrs[name] for name in ("kernel", "stride")}
    return f"{node['op']}\n{details.format_map(attrs)}" if details else node["name"]


def _escaped(text: str) -> str:
    """Text in which Graphviz finds neither escapes nor HTML."""
    return html.escape(text).replace("\\", "\\\\")


def _draw_tree(drawing: Any, network: Block, shape: dict | None, dtype: dict | None, look: dict) -> None:
    """Draws each block below its parent, with the shapes of its outputs if those of the inputs are given."""
    outputs = dict(calls(network, _zeros_for(network, shape, dtype))) if shape else {}
    numbers = itertools.count()

    def draw(block: Any, name: str) -> str:
        number = str(next(numbers))
        colour = _STYLES["FullyConnected" if block._reg_params else "null"][0]
        label = "\n".join(filter(None, [name, type(block).__name__, outputs.get(block)]))
        drawing.node(number, _escaped(label), **{"shape": "box", "style": "filled", "fillcolor": colour} | look)
        for key, child in block._children.items():
            drawing.edge(number, draw(child, key), arrowhead="none")
        return number

    drawing.attr(rankdir="LR", ordering="out")
    draw(network, network.name)


def plot_network(
    symbol: Symbol | Block,
    title: str = "plot",
    save_format: str = "pdf",
    shape: dict | None = None,
    dtype: dict | None = None,
    node_attrs: dict | None = None,
    hide_weights: bool = True,
) -> Any:
    """The graph as a `graphviz.Digraph`. Given the inputs' `shape` or `dtype` by name, it labels the edges with those.

    A notebook shows it as a picture. A block takes its inputs in the order of `shape`. One that is not a `HybridBlock`
    has no graph, so the tree of its layers is drawn.

    `node_attrs` are Graphviz's attributes for all nodes. Without `hide_weights`, parameters are drawn too.
    """
    try:
        from graphviz import Digraph
    except ImportError:
        raise ImportError("plot_network needs Graphviz: pip install graphviz") from None
    drawing = Digraph(name=title, format=save_format)
    if isinstance(symbol, Block) and not isinstance(symbol, HybridBlock):
        _draw_tree(drawing, symbol, shape, dtype, node_attrs or {})
        return drawing
    nodes = _nodes(_graph(symbol, shape, dtype), shape, dtype)
    if repeated := [name for name, count in Counter(node["name"] for node in nodes).items() if count > 1]:
        # Programs look for these words, as MXNet wrote them.
        start = "There are multiple variables with the same name in your graph"
        warnings.warn(f"{start}: {', '.join(repeated)}", RuntimeWarning, stacklevel=2)
    shown = {at for at, x in enumerate(nodes) if not (hide_weights and x["op"] == "null" and _WEIGHT.search(x["name"]))}
    look = {
        "shape": "box",
        "style": "filled",
        "fixedsize": "true",
        "width": "1.3",
        "height": "0.8",
        **(node_attrs or {}),
    }
    # A node goes by its number, and its name is only ever text.
    for place in sorted(shown):
        node = nodes[place]
        own = {"fillcolor": _STYLES.get(node["op"], _STYLES["Custom"])[0]} | (
            {"shape": "oval"} if node["op"] == "null" else {}
        )
        drawing.node(str(place), _escaped(_label(node)), **look | own)
        for source, output, *_ in node["inputs"]:
            if source in shown:
                facts = _without_batch(nodes[source]["shapes"].get(output, ()))
                facts += f"({np.dtype(nodes[source]['dtypes'][output])})" if dtype is not None else ""
                drawing.edge(str(place), str(source), facts, dir="back", arrowtail="open")
    return drawing
