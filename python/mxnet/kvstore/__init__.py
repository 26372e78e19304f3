"""Stores of arrays by key, which add up the gradients of several devices and hand out the weights."""

from . import base, kvstore, kvstore_server
from .base import KVStoreBase, TestStore, create
from .kvstore import KVStore
from .kvstore_server import KVStoreServer
