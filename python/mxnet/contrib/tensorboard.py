"""Metrics for TensorBoard, written through tensorboardX."""

import os
from typing import Any


class LogMetricsCallback:
    """A callback for the end of a batch or of an evaluation, which logs each metric against the number of the epoch.

    A series is named `prefix-metric`, or without a prefix after its metric alone. `summary_writer` takes other data
    too. What it has queued is written when it is closed, at the latest when the program ends.
    """

    def __init__(self, logging_dir: str | os.PathLike, prefix: str | None = None) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise ImportError('LogMetricsCallback needs `pip install "remx[tensorboard]"`') from error
        self.prefix = prefix
        self.summary_writer = SummaryWriter(os.fspath(logging_dir), flush_secs=5)

    def __call__(self, param: Any) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric is not None else ():
            tag = name if self.prefix is None else f"{self.prefix}-{name}"
            self.summary_writer.add_scalar(tag, value, global_step=param.epoch)
