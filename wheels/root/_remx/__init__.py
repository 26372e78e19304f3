"""Puts this folder, which holds remx's `mxnet`, on the path just ahead of the one that may hold Apache MXNet's.

`remx.pth` imports it when Python starts. Unlike a finder, an entry of the path serves editors and type checkers too.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_path = [os.path.abspath(entry) for entry in sys.path]
sys.path.insert(_path.index(os.path.dirname(_here)), _here)
