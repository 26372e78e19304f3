"""Finds where the time goes: a trace for Chrome's `about:tracing` or Perfetto, and a table of totals.

An operator runs on its caller's thread, so its time is its own, and no wait is ever billed for it. On a
CUDA card it is billed the time between two events there. If the NVTX library is installed, NVIDIA's profilers see each
such operator as a range while this one runs, and tasks, frames and markers always.
"""

import atexit
import os
import threading
import time
import warnings
from typing import Any, Self

from . import _core
from .base import MXNetError

_DEFAULTS: dict[str, Any] = {
    "filename": "profile.json",
    "profile_all": False,
    "profile_symbolic": True,
    "profile_imperative": True,
    "profile_memory": True,
    "profile_api": True,
    "continuous_dump": True,
    "dump_period": 1.0,
    "aggregate_stats": False,
    "profile_process": "worker",
}
_MARK_SCOPES = {"thread": 0, "task": 0, "marker": 0, "process": 1, "global": 2}


class _Session:
    """The profiler's state, which the whole process shares."""

    def __init__(self) -> None:
        self.config = dict(_DEFAULTS)
        self.running = self.paused = False
        #: The process that has events which are not in the file yet.
        self.unsaved: int | None = None
        self.saver: threading.Thread | None = None

    @property
    def active(self) -> bool:
        return self.running and not self.paused

    def apply(self) -> None:
        kinds = ("profile_imperative", "profile_symbolic", "profile_memory")
        _core.profile_watch(*(self.active and bool(self.config[kind] or self.config["profile_all"]) for kind in kinds))
        if self.active:
            self.unsaved = os.getpid()
        if self.running and self.config["continuous_dump"] and not (self.saver and self.saver.is_alive()):
            self.saver = threading.Thread(target=self.keep_saving, name="mx.profiler", daemon=True)
            self.saver.start()

    def keep_saving(self) -> None:
        cost = 0.0
        while True:
            # The whole file is written each time, so a long trace is saved less often.
            time.sleep(max(float(self.config["dump_period"]), 50 * cost))
            if not (self.running and self.config["continuous_dump"]):
                return
            start = time.thread_time()
            self.save(clear=False)
            cost = time.thread_time() - start

    def save(self, clear: bool) -> None:
        with _SAVING:
            _core.save_bytes(self.config["filename"], _core.profile_trace(clear))
        self.unsaved = os.getpid() if self.active else None

    def at_exit(self) -> None:
        self.running = False
        if self.unsaved == os.getpid():
            self.save(clear=True)


_SAVING = threading.Lock()
_session = _Session()
atexit.register(_session.at_exit)


def _choice(name: str, value: Any, choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but needs to be one of {', '.join(map(repr, choices))}")
    return value


def _on_worker(profile_process: str) -> None:
    if _choice("profile_process", profile_process, ("worker", "server")) == "server":
        raise MXNetError("remx has no parameter server to profile")


def set_kvstore_handle(handle: Any) -> None:
    """Has no effect. It told MXNet whose servers `profile_process="server"` means, which in remx is an error."""


def set_config(**kwargs: Any) -> None:
    """Sets the options. Those left out return to their defaults.

    `filename` is where the trace goes. `profile_imperative`, `profile_symbolic` and `profile_memory` choose what is
    recorded, and `profile_all` turns all on. `continuous_dump` saves the trace every `dump_period` seconds. The totals
    that `aggregate_stats` asks for are always kept, and there is no C interface for `profile_api` to record.
    """
    for name in kwargs:
        _choice("an option", name, _DEFAULTS)
    _on_worker(kwargs.get("profile_process", "worker"))
    if not float(kwargs.get("dump_period", 1)) > 0:
        raise ValueError(f"dump_period is {kwargs['dump_period']}, but needs to be positive")
    _session.config = _DEFAULTS | kwargs
    _session.apply()


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Starts the profiler with "run", or stops it with "stop"."""
    _on_worker(profile_process)
    _session.running = _choice("state", state, ("run", "stop")) == "run"
    _session.paused = False
    _session.apply()


def pause(profile_process: str = "worker") -> None:
    """Records nothing until `resume`."""
    _on_worker(profile_process)
    _session.paused = True
    _session.apply()


def resume(profile_process: str = "worker") -> None:
    """Records again, if the profiler is running."""
    _on_worker(profile_process)
    _session.paused = False
    _session.apply()


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Saves the trace so far. If `finished`, the profiler stops, and its next trace starts empty."""
    _on_worker(profile_process)
    if finished:
        set_state("stop")
    _session.save(clear=bool(finished))


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The totals as a "table" or as "json", sorted by "total", "avg", "min", "max" or "count".

    Times are in milliseconds, and counters in thousands. `reset` starts them afresh.
    """
    _choice("sort_by", sort_by, ("total", "avg", "min", "max", "count"))
    _choice("format", format, ("table", "json"))
    return _core.profile_totals(bool(reset), format == "json", sort_by, bool(ascending))


def _renamed(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old} is now called profiler.{new}", stacklevel=3)


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """The old form of `set_config`."""
    _renamed("profiler_set_config", "set_config")
    set_config(filename=filename, **{f"profile_{mode}": True})


def profiler_set_state(state: str = "stop") -> None:
    """The old name of `set_state`."""
    _renamed("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """The old name of `dump`."""
    _renamed("dump_profile", "dump")
    dump()


class _Named:
    """Something of the user's own that the profiler shows under a category."""

    def __init__(self, domain: Any, name: str) -> None:
        self.domain = domain
        self.name = name

    def _record(self, phase: str, value: float, start: float | None = None) -> None:
        if _session.active:
            _core.profile_record(phase, str(self.domain), self.name, start or _core.profile_clock(), value)

    def __str__(self) -> str:
        return self.name


class Task(_Named):
    """A stretch of work, from `start` to `stop`."""

    _began: float | None = None
    _range: Any = None

    def start(self) -> None:
        """Starts the clock."""
        self._range = _core.NvtxRange(self.name)
        self._began = _core.profile_clock()

    def stop(self) -> None:
        """Records the time since `start`."""
        if self._began is None:
            raise MXNetError(f"'{self.name}' was stopped, but not started")
        self._record("X", _core.profile_clock() - self._began, self._began)
        self._range.end()
        self._began = self._range = None


class Frame(Task):
    """One round of something that repeats, such as a batch."""


class Event(Task):
    """A `Task` that belongs to no domain."""

    def __init__(self, name: str) -> None:
        super().__init__("event", name)


class Counter(_Named):
    """An integer whose changes are recorded."""

    def __init__(self, domain: Any, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self._value = 0
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        """Replaces the value."""
        self._value = int(value)
        self._record("C", self._value)

    def increment(self, delta: int = 1) -> None:
        """Adds to the value."""
        self.set_value(self._value + delta)

    def decrement(self, delta: int = 1) -> None:
        """Subtracts from the value."""
        self.increment(-delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        return self.__iadd__(-delta)


class Marker(_Named):
    """A moment."""

    def mark(self, scope: str = "process") -> None:
        """Records this moment, as one of the "thread", of the "process", or "global"."""
        self._record("i", _MARK_SCOPES[_choice("scope", scope, _MARK_SCOPES)])
        _core.nvtx_mark(self.name)


class Domain:
    """A category for tasks, frames, counters and markers."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def new_task(self, name: str) -> Task:
        """A `Task` in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        """A `Frame` in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        """A `Counter` in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        """A `Marker` in this domain."""
        return Marker(self, name)


if os.environ.get("MXNET_PROFILER_AUTOSTART") == "1":
    set_state("run")
