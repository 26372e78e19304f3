"""The errors that operators raise, by the names that MXNet gives them."""

from . import base
from .base import MXNetError

__all__ = ["InternalError", "MXNetError", "register", "register_error"]

register = register_error = base.register_error


class InternalError(MXNetError):
    """A fault in remx itself, which deserves a report."""
