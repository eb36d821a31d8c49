"""Run pure tasks here, in worker processes or on a Dask cluster, with the same numbers."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack
from typing import Any, Self

import cloudpickle
import loky
from threadpoolctl import threadpool_limits

from hierx.core.exceptions import InputError
from hierx.core.loading import import_plugin_files

WORTH_STARTING = 2.0  # seconds of work that repay the workers' imports
ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def _prepare(plugin_files: Sequence[str]) -> None:
    import hierx.core.store  # noqa: F401  (the engine's imports, paid before the first task)

    import_plugin_files(plugin_files)


def _call(plugin_files: Sequence[str], task: bytes) -> Any:
    """A study's own plugin files must be imported before its task is unpickled."""
    _prepare(plugin_files)
    function, arguments = cloudpickle.loads(task)
    return function(*arguments)


class Workers:
    """Processes start only once there is enough work for them."""

    def __init__(
        self, count: int | None = None, scheduler: str | None = None, plugin_files: Sequence[str] = ()
    ) -> None:
        self.count, self.scheduler, self.plugin_files = count or loky.cpu_count(), scheduler, list(plugin_files)
        self._executor: Executor | None = None
        self._ready: list[Future[None]] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(threadpool_limits(1))
        if self.scheduler:
            try:
                import distributed

                client = self._exits.enter_context(distributed.Client(self.scheduler, set_as_default=False))
            except (ImportError, OSError, ValueError) as error:
                self._exits.close()
                raise InputError(
                    f"sampling.scheduler: cannot use Dask at {self.scheduler}: {error}. Is `distributed` installed, and the scheduler running?"
                ) from None
            self._executor, self.count = client.get_executor(pure=False), max(128, sum(client.nthreads().values()))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _start(self) -> None:
        if self._executor is None and self.count > 1:
            executor = self._executor = loky.ProcessPoolExecutor(self.count, env=ONE_THREAD)
            self._exits.callback(executor.shutdown, kill_workers=True)
            self._ready = [executor.submit(_prepare, self.plugin_files) for _ in range(self.count)]

    def map(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], seconds_each: float = 0.0
    ) -> Iterator[tuple[int, Any]]:
        """Each task's position and result, as it finishes. `seconds_each` is a guess; without one, the first tasks are timed."""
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
        running: dict[Future[Any], int] = {}
        while waiting or running:
            assert self._executor
            while waiting and len(running) < 2 * self.count:
                position, arguments = waiting.pop()
                running[self._executor.submit(_call, self.plugin_files, cloudpickle.dumps((function, arguments)))] = (
                    position
                )
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
