"""Worker processes, each of which is watched while its results are awaited."""

import contextlib
import faulthandler
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import time
import traceback
import weakref
import zlib
from collections.abc import Callable
from multiprocessing.connection import wait as readable
from typing import Any, BinaryIO

import numpy as np

from ... import ndarray as nd
from ... import random as mx_random
from ..._internal import shared_memory, threads
from ..._internal.waiting import wait
from ...base import MXNetError
from ...context import cpu

#: So few messages always fit in a socket, so that no send waits.
_MAX_TASKS_PER_WORKER = 32


def _disown_workers() -> None:
    """After a bare `os.fork`, `multiprocessing` would end the parent's workers when the child exits."""
    children = vars(multiprocessing.process)["_children"]
    children -= {child for child in children if child.name == threads.LOADER_WORKER}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)


def _start_method() -> str:
    """Data sets made for MXNet hold lambdas and open files, which only a fork can hand over.

    So another method has to be the program's choice. The platform's default is no sign of one, since making any lock,
    as a tqdm bar does, selects it too.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    return "fork" if method is None or method == multiprocessing.get_all_start_methods()[0] else method


class Processes:
    """Processes that each run `work` on the arguments that they are sent. They end with this object.

    The generators of Python, NumPy and remx are seeded anew for each task, from the parent's. So no two tasks repeat
    each other's draws, and a seeded program repeats its own, however many workers it has.
    """

    def __init__(self, count: int, work: Callable[[Any], Any]) -> None:
        self._count = count
        self._work = work
        self._numbers = itertools.count()
        # Python's and NumPy's generators are only looked at, so that the parent draws what it would have without this.
        self._seeds = [zlib.crc32(pickle.dumps(state)) for state in (random.getstate(), np.random.get_state())]
        self._seeds.append(zlib.crc32(nd.random.uniform(shape=2, ctx=cpu()).asnumpy().tobytes()))
        self._workers = [_Worker(work, self._seeds) for _ in range(count)]

    def submit(self, argument: Any, what: str) -> "Task":
        """Sends a task whose result is known as `what`. A worker that a fork or a reported death took is replaced."""
        number = next(self._numbers)
        place = number % self._count
        if not self._workers[place].usable:
            self._workers[place] = _Worker(self._work, self._seeds)
        return self._workers[place].submit(number, argument, what)


class Task:
    """A call that a worker makes."""

    def __init__(self, worker: "_Worker", what: str) -> None:
        self._worker = worker
        self._what = what
        self.outcome: tuple[Any, BaseException | None] | None = None

    def result(self, timeout: float | None = None) -> Any:
        """Returns what the call returned, or raises what it raised."""
        self._worker.collect_until(lambda: self.outcome is not None, self._what, timeout)
        value, error = self.outcome or (None, None)
        if error is not None:
            raise error
        return value


class _Worker:
    def __init__(self, work: Callable[[Any], Any], seeds: list[int]) -> None:
        self._parent = os.getpid()
        self._dead = False
        self._reading = threading.Lock()
        self._channel, far_end = socket.socketpair()
        self._stack = shared_memory.anonymous_file()
        shared_memory.send(self._channel, 0, self._stack)
        self._pending: dict[int, weakref.ref[Task]] = {}
        method: Any = multiprocessing.get_context(_start_method())
        self._process = method.Process(
            target=_serve, args=(far_end, work, seeds), name=threads.LOADER_WORKER, daemon=True
        )
        # Ctrl-C is the parent's business. It is held back until the worker has said to ignore it.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with far_end:
                self._process.start()
            weakref.finalize(self, _stop, self._parent, self._process, self._channel, self._stack)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    @property
    def usable(self) -> bool:
        return not self._dead and self._parent == os.getpid()

    def submit(self, number: int, argument: Any, what: str) -> Task:
        self.collect_until(lambda: len(self._pending) < _MAX_TASKS_PER_WORKER, f"room to ask for {what}", None)
        task = Task(self, what)
        self._pending[number] = weakref.ref(task)
        # If the worker is dead, the wait for this task says so.
        with shared_memory.pack(argument) as segment, contextlib.suppress(ConnectionError):
            shared_memory.send(self._channel, number, segment)
        return task

    def collect_until(self, done: Callable[[], bool], what: str, timeout: float | None) -> None:
        def ready(seconds: float) -> bool:
            if not done() and self._parent != os.getpid():
                raise MXNetError(f"{what} was asked for before this process was forked. Start a new epoch here")
            with self._reading if not done() else contextlib.nullcontext():
                while not done() and self._collect(seconds, what):
                    pass
            return done()

        wait(ready, what, self._where, timeout)

    def _collect(self, seconds: float, what: str) -> bool:
        """Takes in one result, if one comes in time."""
        alive = self._process.is_alive()
        with contextlib.suppress(ConnectionError):
            if readable([self._channel], seconds):
                number, segment = shared_memory.receive(self._channel)
                with segment:
                    if task := self._pending.pop(number)():
                        task.outcome = shared_memory.unpack(segment)
                return True
            if alive:
                return False
        self._dead = True
        self._process.join(1)
        raise death_of(self._process, what)

    def _where(self) -> str:
        start = os.fstat(self._stack.fileno()).st_size
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._process.pid, signal.SIGURG)
        time.sleep(0.2)
        stack = os.pread(self._stack.fileno(), 1 << 16, start).decode(errors="replace")
        return f"Worker process {self._process.pid} is at:\n{stack}"


def death_of(process: Any, what: str) -> MXNetError:
    """The error for a worker that ended while it owed a result."""
    code = process.exitcode or 0
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    hint = " The system may have run out of memory." if code < 0 and code == -signal.SIGKILL else ""
    return MXNetError(f"worker process {process.pid} {how} before it gave {what}.{hint}")


def _stop(parent: int, process: Any, channel: socket.socket, stack: BinaryIO) -> None:
    if parent == os.getpid():
        process.kill()
        process.join(1)
    channel.close()
    stack.close()


def _serve(channel: socket.socket, work: Callable[[Any], Any], seeds: list[int]) -> None:
    """The life of a worker, which ends with its parent's."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threads.use_one()
    # A handler that the parent set, say to save a checkpoint, is not for its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The first test sees a parent die even if its other children hold the pipe that the second one watches.
    parent: Any = multiprocessing.parent_process()
    first_parent = os.getppid()
    with contextlib.suppress(ConnectionError):
        # This signal does nothing by default, so it is safe to send at any moment.
        faulthandler.register(signal.SIGURG, shared_memory.receive(channel)[1])
        while os.getppid() == first_parent and parent.is_alive():
            if readable([channel], 1):
                number, request = shared_memory.receive(channel)
                random.seed(seeds[0] << 64 | number)
                np.random.seed([seeds[1], number % 2**32])
                mx_random.seed((seeds[2] << 31) + number)
                with request, _answer(work, request) as answer:
                    shared_memory.send(channel, number, answer)


def _answer(work: Callable[[Any], Any], request: BinaryIO) -> BinaryIO:
    try:
        return shared_memory.pack((work(shared_memory.unpack(request)), None))
    except Exception as error:
        note = f"In worker process {os.getpid()}:\n{traceback.format_exc()}"
        try:
            copy = pickle.loads(pickle.dumps(error))
        except Exception:
            copy = MXNetError(f"{type(error).__name__}: {error}")
        copy.add_note(note)
        return shared_memory.pack((None, copy))
