"""Graphs that are written as JSON, and not through the API."""

import json

import mxnet as mx


def graph(variables, *operators):
    """The JSON of the variables, then of the operators, each as (name, attributes, inputs, inner graphs...)."""
    nodes = [{"op": "null", "name": name, "inputs": []} for name in variables]
    for op, attrs, inputs, *inner in operators:
        entries = [[*i, 0] if isinstance(i, tuple) else [i, 0, 0] for i in inputs]
        nodes.append({"op": op, "name": f"node{len(nodes)}", "attrs": attrs, "inputs": entries})
        if inner:
            nodes[-1]["subgraphs"] = inner
    return {
        "nodes": nodes,
        "arg_nodes": list(range(len(variables))),
        "heads": [[len(nodes) - 1, 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    }


def evaluated(description, tail="", **inputs):
    with open("model-symbol.json", "w") as file:
        file.write(json.dumps(description) + tail)
    arrays = {name: mx.nd.array(x) for name, x in inputs.items()}
    return mx.sym.load("model-symbol.json").eval(**arrays)[0].asnumpy()
