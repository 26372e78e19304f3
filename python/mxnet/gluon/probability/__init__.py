"""Probability distributions on `mx.np` arrays, their divergences and transformations, and blocks that gather losses.

All of it can be differentiated, and traced inside the `forward` of a hybridized block.
"""

from . import block, distributions, transformation
from .block import StochasticBlock, StochasticSequential
from .distributions import *
from .distributions import constraint, utils
from .domains import biject_to, domain_map, transform_to
from .transformation import *
