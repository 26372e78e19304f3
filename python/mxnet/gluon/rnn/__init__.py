"""Recurrent networks: layers that take whole sequences, and cells that take one step.

Examples
--------
>>> layer = gluon.rnn.GRU(16, layout="NTC")
>>> layer.initialize()
>>> layer(nd.ones((8, 20, 5))).shape
(8, 20, 16)
"""

from . import rnn_cell, rnn_layer
from .conv_rnn_cell import *
from .rnn_cell import *
from .rnn_layer import *
