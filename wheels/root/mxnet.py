"""Serves `import mxnet` where `remx.pth` has not run: after `pip install --target`, or in a running notebook."""

import importlib
import sys

importlib.import_module("_remx")
del sys.modules[__name__]
importlib.import_module(__name__)
