"""Callbacks for `Module.fit` that keep its metrics as tables, and draw them."""

from typing import Any

from ._charts import LiveBokehChart, LiveLearningCurve, LiveTimeSeries
from ._tables import PandasLogger

__all__ = ["LiveBokehChart", "LiveLearningCurve", "LiveTimeSeries", "PandasLogger", "args_wrapper"]


def args_wrapper(*args: Any) -> dict[str, list]:
    """The keyword arguments of `fit` that attach all of several objects with a `callback_args` method."""
    joined: dict[str, list] = {}
    for logger in args:
        for keyword, callback in logger.callback_args().items():
            joined.setdefault(keyword, []).append(callback)
    return joined
