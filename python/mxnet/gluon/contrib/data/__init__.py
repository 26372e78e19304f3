"""A strided sampler, and data sets for language models."""

from . import sampler, text, vision
from .sampler import IntervalSampler
from .text import WikiText2, WikiText103
