"""Run pure tasks here, in worker processes or on a Dask cluster, with the same numbers."""

import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import loky
from threadpoolctl import threadpool_limits

from hierx.core.messages import InputError
from hierx.core.run import in_worker
from hierx.core.stage2 import pace
from hierx.core.stage2.threads import using_threads

WORTH_STARTING = 2.0  # seconds of work that repay the workers' imports
ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loky takes a large task's memory for a leak


@dataclass(frozen=True, eq=False)
class Task:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    then: Callable[[Any], None]  # takes the result, in the driver
    seconds: float = 0.0  # a guess, for this task and those that wait on it; with none, the first tasks are timed
    listener: Callable[[float], None] = lambda share: None  # hears how far it has come, if it runs in the driver


class _Queue:
    def __init__(self, jobs: Iterable[Iterable[Sequence[Task]]]) -> None:
        self.waiting: list[Task] = []  # the longest is last
        self._steps: dict[Task, tuple[set[Task], Iterator[Sequence[Task]]]] = {}
        for job in jobs:
            self._advance(filter(None, job))

    def _advance(self, job: Iterator[Sequence[Task]]) -> None:
        step = next(job, ())
        self._steps |= dict.fromkeys(step, (set(step), job))
        self.waiting[:] = sorted([*reversed(step), *self.waiting], key=lambda task: task.seconds)

    def end(self, task: Task) -> None:
        left, job = self._steps.pop(task)
        left.remove(task)
        if not left:
            self._advance(job)


class Workers:
    """Processes start only once there is enough work for them."""

    def __init__(
        self, count: int | None = None, scheduler: str | None = None, plugin_files: Sequence[str] = ()
    ) -> None:
        self.count, self.scheduler = count or loky.cpu_count(), scheduler
        self._plugin_code = in_worker.load_plugin_code(plugin_files)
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
        from hierx.core.run.fingerprint import engine_code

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

    def expect(self, seconds: float) -> None:
        """Start the processes, if this much work that can be shared is to come."""
        if seconds > WORTH_STARTING and self._executor is None and self.count > 1:
            lifeline, _ = (self._exits.enter_context(end) for end in multiprocessing.Pipe(duplex=False))
            executor = self._executor = loky.ProcessPoolExecutor(
                self.count, initializer=in_worker.follow_driver, initargs=(lifeline,), env=ONE_THREAD | NO_RESTARTS
            )
            self._exits.callback(executor.shutdown, kill_workers=True)
            self._ready = [executor.submit(in_worker.prepare, self._plugin_code, None) for _ in range(self.count)]

    def run(self, *jobs: Iterable[Sequence[Task]]) -> None:
        """Each job is a series of steps, and is asked for the next when all tasks of the last have ended.

        The longest tasks go first, so that the workers end together.
        """
        queue, running, timings = _Queue(jobs), dict[Future[Any], Task](), list[float]()
        try:
            while queue.waiting or running:
                if running or self._worth_sending(queue.waiting, timings):
                    task, result = self._next_result(queue.waiting, running)
                else:
                    task, started = queue.waiting.pop(), time.perf_counter()
                    result = copy_context().run(self._run_here, task)
                    timings.append(time.perf_counter() - started)
                task.then(result)
                queue.end(task)
        except Exception as error:
            for future, task in running.items():  # what has finished is handed over first, to be stored
                if future.done() and not future.cancelled() and not future.exception():
                    task.then(future.result())
            if isinstance(error, self._lost):
                raise in_worker.WorkerError(
                    "a worker died or was cut off. It may have run out of memory, or crashed in a plugin's compiled "
                    "code."
                ) from None
            raise

    def _run_here(self, task: Task) -> Any:
        pace.listener.set(task.listener)
        with using_threads(self.count):
            return task.function(*task.arguments)

    def _worth_sending(self, waiting: Sequence[Task], timings: Sequence[float]) -> bool:
        """Until the workers are ready, short tasks run here. So does a lone one, unless there is a cluster."""
        if self.scheduler or self.count == 1 or len(waiting) == 1:
            return bool(self.scheduler)
        timed = sum(timings) / max(len(timings), 1)
        if len(timings) == 1 and timed < WORTH_STARTING:  # the first task also loads the compiled code
            timed = 0.0
        self.expect(sum(task.seconds or timed for task in waiting[:-1]))
        is_long = (waiting[-1].seconds or timed) > WORTH_STARTING
        return bool(self._executor) and (is_long or all(each.done() for each in self._ready))

    def _next_result(self, waiting: list[Task], running: dict[Future[Any], Task]) -> tuple[Task, Any]:
        assert self._executor
        while waiting and len(running) < 1.5 * self.count:
            task = waiting.pop()
            pickled = cloudpickle.dumps((task.function, task.arguments))
            running[self._executor.submit(in_worker.call, self._plugin_code, self._engine, pickled)] = task
        future = wait(running, return_when=FIRST_COMPLETED).done.pop()
        return running.pop(future), future.result()
