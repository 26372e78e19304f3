"""Charts that follow a training in a Jupyter notebook. Bokeh draws them, and is imported when one is made."""

import time
from datetime import timedelta
from typing import Any

from ._tables import PandasLogger


def _figure(**options: Any) -> Any:
    from bokeh.plotting import figure

    defaults: dict[str, Any] = {"x_axis_type": "datetime", "x_axis_label": "Elapsed time"}
    return figure(**defaults | options)


def _line(figure: Any, **style: Any) -> Any:
    """Adds an empty line, and gives the source of its points."""
    return figure.line(x=[], y=[], **style).data_source


def _show(figure: Any) -> Any:
    from bokeh.io import show

    return show(figure, notebook_handle=True)


class LiveBokehChart:
    """A chart that is redrawn every `display_freq` seconds, and after each evaluation.

    A subclass defines `setup_chart` and `update_chart_data`. Pass `**chart.callback_args()` to `fit`.
    Without a `pandas_logger`, one is made from `batch_size` and `frequent`.
    """

    def __init__(
        self,
        pandas_logger: PandasLogger | None,
        metric_name: str | None,
        display_freq: float = 10,
        batch_size: int | None = None,
        frequent: int = 50,
    ) -> None:
        from bokeh.io import output_notebook

        self.pandas_logger = pandas_logger or PandasLogger(batch_size or 0, frequent)
        self.metric_name = metric_name
        self.display_freq = display_freq
        self.last_update = time.time()
        output_notebook()
        self.handle = self.setup_chart()

    def setup_chart(self) -> Any:
        """Shows the chart, and gives Bokeh's handle for it."""
        raise NotImplementedError(f"{type(self).__name__} needs a setup_chart method")

    def update_chart_data(self, *args: Any) -> None:
        """Gives the chart its latest points."""
        raise NotImplementedError(f"{type(self).__name__} needs an update_chart_data method")

    def elapsed(self) -> timedelta:
        """The time since its logger was made."""
        return self.pandas_logger.elapsed()

    def interval_elapsed(self) -> bool:
        """Whether it is time to redraw."""
        return time.time() - self.last_update >= self.display_freq

    def _push_render(self) -> None:
        from bokeh.io import push_notebook

        push_notebook(handle=self.handle)
        self.last_update = time.time()

    def _redraw(self) -> None:
        self.update_chart_data()
        self._push_render()

    def batch_cb(self, param: Any) -> None:
        """The callback for the end of a batch."""
        if self.interval_elapsed():
            self._redraw()

    def eval_cb(self, param: Any) -> None:
        """The callback for the end of an evaluation."""
        self._redraw()

    def callback_args(self) -> dict[str, Any]:
        """The keyword arguments of `fit` that attach this chart."""
        return {"batch_end_callback": self.batch_cb, "eval_end_callback": self.eval_cb}


class LiveTimeSeries(LiveBokehChart):
    """A line of the numbers that `update_chart_data` is given, over time. The keywords are those of Bokeh's figure."""

    def __init__(self, **fig_params: Any) -> None:
        self.fig = _figure(**fig_params)
        super().__init__(None, None)

    def setup_chart(self) -> Any:
        self._points = _line(self.fig)
        return _show(self.fig)

    def update_chart_data(self, *values: float) -> None:
        """Adds a point at the present time, and redraws."""
        self._points.stream({"x": [self.elapsed()] * len(values), "y": list(values)})
        self._push_render()


class LiveLearningCurve(LiveBokehChart):
    """One metric over time: for every `frequent` batches of training, and for each evaluation."""

    def __init__(self, metric_name: str, display_freq: float = 10, frequent: int = 50) -> None:
        super().__init__(None, metric_name, display_freq, frequent=frequent)

    def setup_chart(self) -> Any:
        self.fig = _figure(y_axis_label=self.metric_name)
        self._points = {
            "train": _line(self.fig, legend_label="training", line_dash="dotted"),
            "eval": _line(self.fig, legend_label="validation", color="green", line_width=2),
        }
        # A line shows nothing until it has two points.
        self.fig.scatter(source=self._points["eval"], color="green")
        return _show(self.fig)

    def update_chart_data(self, *args: Any) -> None:
        for table, points in self._points.items():
            rows = self.pandas_logger._rows[table]
            if rows and self.metric_name not in rows[0]:
                raise KeyError(f"there is no metric '{self.metric_name}' among {', '.join(rows[0])}")
            points.data = {"x": [row["elapsed"] for row in rows], "y": [row[str(self.metric_name)] for row in rows]}

    def batch_cb(self, param: Any) -> None:
        self.pandas_logger.train_cb(param)
        super().batch_cb(param)

    def eval_cb(self, param: Any) -> None:
        self.pandas_logger.eval_cb(param)
        super().eval_cb(param)
