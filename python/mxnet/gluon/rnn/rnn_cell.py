"""Cells, which take one step of a sequence, and cells made of others."""

from typing import Any

from ._cell import HybridRecurrentCell, RecurrentCell
from ._compound import (
    BidirectionalCell,
    DropoutCell,
    HybridSequentialRNNCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    VariationalDropoutCell,
    ZoneoutCell,
)
from ._gated import GRUCell, LSTMCell, LSTMPCell, RNNCell
from ._sequences import _format_sequence, _get_begin_state, _mask_sequence_variable_length, _reverse_sequences

__all__ = [
    "BidirectionalCell", "DropoutCell", "GRUCell", "HybridRecurrentCell", "HybridSequentialRNNCell", "LSTMCell",
    "LSTMPCell", "ModifierCell", "RNNCell", "RecurrentCell", "ResidualCell", "SequentialRNNCell",
    "VariationalDropoutCell", "ZoneoutCell", "_format_sequence", "_get_begin_state", "_mask_sequence_variable_length",
    "_reverse_sequences",
]  # fmt: skip

# Pickles name a class by its module, and MXNet has to find it there.
for _name in __all__:
    globals()[_name].__module__ = __name__
LSTMPCell.__module__ = VariationalDropoutCell.__module__ = "mxnet.gluon.contrib.rnn.rnn_cell"


def __getattr__(name: str) -> Any:
    # MXNet 2.0 moved it here from `gluon.contrib`, which is built on this package.
    if name != "dynamic_unroll":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from ..contrib.rnn.rnn_cell import dynamic_unroll

    return dynamic_unroll
