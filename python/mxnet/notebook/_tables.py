"""The metrics of `Module.fit` as tables of pandas, which is imported when one is read."""

import time
from datetime import timedelta
from typing import Any


class PandasLogger:
    """Adds a row for every `frequent` batches of training, for each evaluation and for each epoch.

    Pass `**logger.callback_args()` to `fit`. A row of training covers the batches since the one before.
    """

    def __init__(self, batch_size: int, frequent: int = 50) -> None:
        self.batch_size = batch_size
        self.frequent = frequent
        self._rows: dict[str, list[dict[str, Any]]] = {"train": [], "eval": [], "epoch": []}
        self._start = self._last_row = self._last_epoch = time.perf_counter()
        self._batches = 0

    def _table(self, name: str) -> Any:
        import pandas

        return pandas.DataFrame(self._rows[name])

    @property
    def train_df(self) -> Any:
        """The metrics and the speed of training."""
        return self._table("train")

    @property
    def eval_df(self) -> Any:
        """The metrics and the speed of each evaluation."""
        return self._table("eval")

    @property
    def epoch_df(self) -> Any:
        """The time that each epoch took."""
        return self._table("epoch")

    @property
    def all_dataframes(self) -> dict[str, Any]:
        """The tables `train`, `eval` and `epoch`."""
        return {name: self._table(name) for name in self._rows}

    def elapsed(self) -> timedelta:
        """The time since this logger was made."""
        return timedelta(seconds=time.perf_counter() - self._start)

    def append_metrics(self, metrics: dict[str, Any], df_name: str) -> None:
        """Adds a row to one of the tables, with any new columns that it needs."""
        self._rows[df_name].append(dict(metrics))

    def _add_row(self, table: str, param: Any, batches: int) -> None:
        now = time.perf_counter()
        speed = batches / max(now - self._last_row, 1e-9)
        row = {"epoch": param.epoch, "minibatch_count": param.nbatch, "elapsed": self.elapsed()}
        row |= {"batches_per_sec": speed, "records_per_sec": speed * self.batch_size}
        if param.eval_metric is not None:
            row = dict(param.eval_metric.get_name_value()) | row
            param.eval_metric.reset_local()
        self.append_metrics(row, table)
        self._last_row, self._batches = now, 0

    def train_cb(self, param: Any) -> None:
        """The callback for the end of a batch."""
        self._batches += 1
        if param.nbatch % self.frequent == 0:
            self._add_row("train", param, self._batches)

    def eval_cb(self, param: Any) -> None:
        """The callback for the end of an evaluation."""
        self._add_row("eval", param, param.nbatch)

    def epoch_cb(self, *checkpoint: Any) -> None:
        """The callback for the end of an epoch."""
        now = time.perf_counter()
        self.append_metrics(
            {"elapsed": self.elapsed(), "epoch_time": timedelta(seconds=now - self._last_epoch)}, "epoch"
        )
        self._last_row = self._last_epoch = now
        self._batches = 0

    def callback_args(self) -> dict[str, Any]:
        """The keyword arguments of `fit` that attach this logger."""
        return {
            "batch_end_callback": self.train_cb,
            "eval_end_callback": self.eval_cb,
            "epoch_end_callback": self.epoch_cb,
        }
