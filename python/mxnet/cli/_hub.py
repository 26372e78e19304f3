"""A MODEL that is a name on a model hub, or a folder such as a hub holds."""

import argparse
from pathlib import Path
from typing import Any

from .. import symbol
from ..base import MXNetError


def is_from_hub(model: str) -> bool:
    """A checkpoint's prefix comes before a folder of the same name."""
    is_folder = Path(model, "config.json").expanduser().is_file() and not Path(f"{model}-symbol.json").is_file()
    return is_folder or model.startswith("hf://")


def read_from_hub(options: argparse.Namespace) -> tuple[str, dict[str, Any], Any]:
    """The JSON of the graph, which declares the shape of its input, the parameters, and the `ModelCard`."""
    from ..gluon.model_zoo import hub

    if options.epoch is not None:
        raise MXNetError(f"--epoch cannot choose a file, since '{options.model}' has no epochs")
    try:
        net = hub.load(options.model)
    except ImportError as error:
        raise MXNetError(str(error)) from None
    graph = net(symbol.var("data", shape=(1, 3, net.card.size, net.card.size)))
    return graph.tojson(), {name: param.data() for name, param in net.collect_params().items()}, net.card
