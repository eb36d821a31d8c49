"""Run pure tasks here, in worker processes or on a Dask cluster, with the same numbers.

A new worker imports this module before it can ignore Ctrl-C, so the engine's imports are inside the functions.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, Self

import cloudpickle
import loky
from threadpoolctl import threadpool_limits

from hierx.core.exceptions import InputError

WORTH_STARTING = 2.0  # seconds of work that repay the workers' imports
ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loky takes a large task's memory for a leak
_IMPORTING = threading.Lock()  # a Dask worker may run several tasks at once


class WorkerError(ChildProcessError):
    """A worker was lost, or cannot run the driver's code."""


def _follow_driver(lifeline: Connection) -> None:
    """Leave Ctrl-C to the driver, and end when it does, even if it is killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _plugin_code(files: Sequence[str]) -> dict[str, bytes]:
    from hierx.core.loading import import_plugin_files

    with _IMPORTING:
        modules = import_plugin_files(files)
    return {file: vars(module)["__hierx_code__"] for file, module in zip(files, modules, strict=True)}


def _prepare(plugin_code: Mapping[str, bytes], engine: bytes | None) -> None:
    """Import the engine and the study's plugin files. Results are stored under the driver's code, so it must match."""
    import hierx.core.store  # noqa: F401
    from hierx.core.fingerprint import engine_code

    if engine and engine != engine_code():
        raise WorkerError("a worker has another version of hierx. Install the same one on every node.")
    try:
        found = _plugin_code(list(plugin_code))
    except InputError as error:
        raise WorkerError(f"a worker cannot load a plugin file, which every node must see: {error}") from None
    for file, code in plugin_code.items():
        if found[file] != code:
            raise WorkerError(f"{file} changed during the run, or differs on a worker.")


def _call(plugin_code: Mapping[str, bytes], engine: bytes | None, task: bytes) -> Any:
    _prepare(plugin_code, engine)
    function, arguments = cloudpickle.loads(task)
    if engine:  # a cluster's workers were not started with ONE_THREAD
        threadpool_limits(1)
    return function(*arguments)


class Workers:
    """Processes start only once there is enough work for them."""

    def __init__(
        self, count: int | None = None, scheduler: str | None = None, plugin_files: Sequence[str] = ()
    ) -> None:
        self.count, self.scheduler = count or loky.cpu_count(), scheduler
        self._plugin_code = _plugin_code(plugin_files)
        self._engine: bytes | None = None
        self._lost: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)
        self._executor: Executor | None = None
        self._ready: list[Future[None]] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self.scheduler:
            self._connect()
        self._exits.enter_context(threadpool_limits(1))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _connect(self) -> None:
        from hierx.core.fingerprint import engine_code

        try:
            import distributed

            client = self._exits.enter_context(distributed.Client(self.scheduler, set_as_default=False))
        except (ImportError, OSError, ValueError) as error:
            raise InputError(
                f"sampling.scheduler: cannot use Dask at {self.scheduler}: {error}. "
                "Is `distributed` installed, and the scheduler running?"
            ) from None
        self._executor, self.count = client.get_executor(pure=False), max(128, sum(client.nthreads().values()))
        self._engine, self._lost = engine_code(), (*self._lost, distributed.KilledWorker)

    def _start(self) -> None:
        if self._executor is None and self.count > 1:
            lifeline, _ = (self._exits.enter_context(end) for end in multiprocessing.Pipe(duplex=False))
            executor = self._executor = loky.ProcessPoolExecutor(
                self.count, initializer=_follow_driver, initargs=(lifeline,), env=ONE_THREAD | NO_RESTARTS
            )
            self._exits.callback(executor.shutdown, kill_workers=True)
            self._ready = [executor.submit(_prepare, self._plugin_code, None) for _ in range(self.count)]

    def map(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], seconds_each: float = 0.0
    ) -> Iterator[tuple[int, Any]]:
        """Each task's position and result, as it finishes. With no guess of `seconds_each`, the first are timed."""
        waiting = list(enumerate(tasks))[::-1]
        guessed = seconds_each * (len(tasks) - 1) > WORTH_STARTING
        if guessed:
            self._start()
        spent = 0.0
        # Until the workers are ready, short tasks run here. So does a lone one, unless there is a cluster.
        while (
            waiting
            and not self.scheduler
            and (len(tasks) == 1 or not self._executor or not (guessed or all(each.done() for each in self._ready)))
        ):
            position, arguments = waiting.pop()
            started = time.perf_counter()
            result = function(*arguments)
            spent += time.perf_counter() - started
            yield position, result
            # The first task also loads the compiled code, so it says little unless it is long.
            if (position or spent > WORTH_STARTING) and spent / (position + 1) * (len(waiting) - 1) > WORTH_STARTING:
                self._start()
        try:
            yield from self._send(function, waiting)
        except self._lost:
            raise WorkerError(
                "a worker died or was cut off. It may have run out of memory, or crashed in a plugin's compiled code."
            ) from None

    def _send(
        self, function: Callable[..., Any], waiting: list[tuple[int, tuple[Any, ...]]]
    ) -> Iterator[tuple[int, Any]]:
        running: dict[Future[Any], int] = {}
        while waiting or running:
            assert self._executor
            try:
                while waiting and len(running) < 2 * self.count:
                    position, arguments = waiting.pop()
                    task = cloudpickle.dumps((function, arguments))
                    running[self._executor.submit(_call, self._plugin_code, self._engine, task)] = position
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
            except Exception:  # what has finished is handed over first, to be stored
                for future, position in running.items():
                    if future.done() and not future.cancelled() and not future.exception():
                        yield position, future.result()
                raise
