"""MXNet 2.0's loaders of pictures, and its transforms of a picture together with its boxes."""

from ....._internal import lazy
from . import boxes, dataloader, transforms
from .dataloader import *
from .transforms import *

# MXNet has them in a deeper tree of modules.
lazy.aliases(transforms.__name__, "bbox", "bbox.bbox", utils=boxes, **{"bbox.utils": boxes})
bbox, utils = transforms, boxes
