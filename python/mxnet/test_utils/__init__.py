"""Helpers for testing code that uses MXNet: comparisons, random inputs, and checks of graphs and gradients."""

# Test suites say `from mxnet.test_utils import *`, and then use the modules that MXNet's happened to import.
import json
import logging
import numbers
import os
import platform
import struct
import sys
import time
import traceback
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import numpy.random as rnd
import numpy.testing as npt

import mxnet as mx

from ..context import Context, current_context
from ..ndarray import array
from ..symbol import Symbol
from ..util import getenv, setenv, use_np, use_np_default_dtype
from .closeness import *
from .datasets import *
from .distributions import *
from .graphs import *
from .inputs import *
from .settings import *
from .training import *

try:
    import scipy.stats as ss
except ImportError:
    ss = None
