"""Shows the release that wrote a checkpoint, its inputs, outputs, layers and parameters, and what remx lacks for it."""

import argparse
import json
import math
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .. import _core, util
from ..base import MXNetError, dtype_name
from ._model import Model, Shapes, add_model
from ._terminal import add_json, print_json, print_table, printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "an input's shape, from which those of the layers follow")
    parser.add_argument("--draw", metavar="FILE", help="draw the graph: .dot, or .svg, .png or .pdf through Graphviz")
    add_json(parser)


def run(options: argparse.Namespace) -> None:
    model = Model(options)
    report = describe(model, model.shapes(options.shape))
    if options.draw:
        model.require_graph()
        _draw(report, Path(options.draw))
    (print_json if options.json else _show)(report)


def _release(version: int) -> str:
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}" if version else "0.8 or earlier"


def _missing_operators(model: Model) -> list[str]:
    """A custom operator is the Python code of whoever trained the model, which a command does not have."""
    nodes = model.nodes + [x for node in model.nodes for x in node["inner"]]
    known = {*_core.operator_names(), "null"}
    names = {f"Custom({x['attrs'].get('op_type')})" if x["op"] == "Custom" else x["op"] for x in nodes}
    return sorted(names - known)


def _infer(model: Model, shapes: Shapes) -> dict[str, Any]:
    """The shape of each value that can be found, by its name among the graph's internals."""
    internals = model.symbol.get_internals()
    given = {name: value.shape for name, value in model.parameters.items() if name in model.variables} | shapes
    with util.np_shape(model.numpy_shapes):
        found = internals.infer_shape_partial(**given)[1]
    pairs = zip(internals.list_outputs(), found, strict=True)
    return {name: list(shape) for name, shape in pairs if shape and min(shape) > 0}


def describe(model: Model, given: Shapes) -> dict[str, Any]:
    """All that the command prints."""
    missing = _missing_operators(model)
    shapes = {}
    outputs = model.heads
    problem = None
    if model.graph_file and not missing:
        try:
            outputs = model.symbol.list_outputs()
            shapes = _infer(model, {})
        except MXNetError as error:
            problem = str(error)
        # A shape that does not fit is the user's fault, and not one of the model to report.
        shapes = _infer(model, given) if given and not problem else shapes
    sizes = {name: math.prod(value.shape) for name, value in model.parameters.items()}
    if not model.parameter_file:
        sizes = {name: math.prod(shapes.get(name, [0])) for name in model.learnt}
    total = sum(sizes.values())
    uncounted = dict(sizes)
    layers = []
    for node in model.nodes:
        if node["op"] != "null":
            sources = [model.nodes[at] for at, _ in node["inputs"]]
            own = [source["name"] for source in sources if source["op"] == "null" and source["name"] in sizes]
            layers.append({
                "name": node["name"],
                "op": node["op"],
                "inputs": [source["name"] for source in sources if source["name"] not in own],
                "shape": shapes.get(f"{node['name']}_output") or shapes.get(f"{node['name']}_output0"),
                "parameters": sum(uncounted.pop(name, 0) for name in own),
            })  # fmt: skip

    def shaped(names: Any) -> list[dict[str, Any]]:
        return [{"name": name, "shape": shapes.get(name)} for name in names]

    return {
        "graph_file": model.graph_file and str(model.graph_file),
        "parameter_file": model.parameter_file and str(model.parameter_file),
        "release": _release(model.version) if model.graph_file and not model.producer else None,
        "producer": model.producer or None,
        "inputs": shaped(model.inputs),
        "labels": shaped(sorted(model.labels)),
        "outputs": shaped(outputs),
        "layers": layers,
        "parameters": [
            {"name": name, "shape": list(value.shape), "dtype": dtype_name(value.dtype)}
            for name, value in model.parameters.items()
        ],
        "parameter_count": total,
        "missing_operators": missing,
        "problem": problem,
    }


def _shape_text(shape: list[int] | None) -> str:
    return "x".join(map(str, shape or ()))


def _show(report: dict[str, Any]) -> None:
    def listed(key: str) -> str:
        return ", ".join(f"{item['name']} {_shape_text(item['shape'])}".strip() for item in report[key])

    facts = {
        "Graph": report["graph_file"] or "none found",
        "Weights": report["parameter_file"] or "none found",
        "Written by": f"MXNet {report['release']}" if report["release"] else report["producer"],
        **{key.title(): listed(key) for key in ("inputs", "labels", "outputs")},
        "Parameters": f"{report['parameter_count']:,}",
        "Missing operators": report["graph_file"] and (", ".join(report["missing_operators"]) or "none"),
        "Cannot run": report["problem"],
    }
    print_table([fact for fact in facts.items() if fact[1]])
    print()
    if report["graph_file"]:
        rows = [
            (x["name"], x["op"], _shape_text(x["shape"]), f"{x['parameters']:,}", ", ".join(x["inputs"]))
            for x in report["layers"]
        ]
        print_table([("Layer", "Operator", "Output", "Parameters", "Reads"), *rows], right=[3])
    else:
        arrays = [(x["name"], _shape_text(x["shape"]), x["dtype"]) for x in report["parameters"]]
        print_table([("Parameter", "Shape", "Type"), *arrays])


def _draw(report: dict[str, Any], path: Path) -> None:
    """A layer that remx lacks is red. Nodes go by number, since their names need not be unique."""
    lines = ["digraph {", "  node [shape=box, fontname=sans]"]
    latest = dict[str, int]()
    for number, node in enumerate(report["inputs"] + report["labels"] + report["layers"]):
        parts = node["name"], node.get("op"), _shape_text(node["shape"])
        label = json.dumps("\n".join(printable(part) for part in parts if part), ensure_ascii=False)
        look = ", shape=oval" if "op" not in node else ", color=red" * (node["op"] in report["missing_operators"])
        lines.append(f"  {number} [label={label}{look}]")
        lines += [f"  {latest[source]} -> {number}" for source in node.get("inputs", ()) if source in latest]
        latest[node["name"]] = number
    drawing = "\n".join([*lines, "}\n"]).encode()
    if path.suffix not in (".dot", ".gv"):
        if path.suffix not in (".svg", ".png", ".pdf"):
            raise MXNetError(f"'{path}' needs to end in .dot, .svg, .png or .pdf")
        if not shutil.which("dot"):
            raise MXNetError(f"drawing '{path}' needs Graphviz's program `dot`. Install it, or draw to a .dot file")
        done = subprocess.run(["dot", f"-T{path.suffix[1:]}"], input=drawing, capture_output=True)
        if done.returncode:
            raise MXNetError(f"Graphviz could not draw '{path}': {done.stderr.decode(errors='replace')}")
        drawing = done.stdout
    _core.save_bytes(path, drawing)
