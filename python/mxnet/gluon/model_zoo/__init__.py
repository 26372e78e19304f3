"""Well-known networks, and their published weights."""

from ..._internal import lazy as _lazy
from . import model_store, vision

__getattr__ = _lazy.submodules(__name__)
