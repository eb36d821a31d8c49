"""What runs inside a worker, around each task.

A new worker imports this module before it can ignore Ctrl-C, so the engine's imports are inside the functions.
"""

import gc
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from hierx.core.messages import InputError

_IMPORTING = threading.Lock()  # a Dask worker may run several tasks at once


class WorkerError(ChildProcessError):
    """A worker was lost, or cannot run the driver's code."""


def follow_driver(lifeline: Connection) -> None:
    """Leave Ctrl-C to the driver, and end when it does, even if it is killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    gc.set_threshold(50_000, 30)  # the imports make many lasting objects
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def load_plugin_code(files: Sequence[str]) -> dict[str, bytes]:
    from hierx.core.contracts.plugin_files import import_plugin_files

    with _IMPORTING:
        modules = import_plugin_files(files)
    return {file: vars(module)["__hierx_code__"] for file, module in zip(files, modules, strict=True)}


def prepare(plugin_code: Mapping[str, bytes], engine: bytes | None) -> None:
    """Import the engine and the study's plugin files. Results are stored under the driver's code, so it must match."""
    import hierx.core.run.store  # noqa: F401
    from hierx.core.run.fingerprint import engine_code

    if engine and engine != engine_code():
        raise WorkerError("a worker has another version of hierx. Install the same one on every node.")
    try:
        found = load_plugin_code(list(plugin_code))
    except InputError as error:
        raise WorkerError(f"a worker cannot load a plugin file, which every node must see: {error}") from None
    for file, code in plugin_code.items():
        if found[file] != code:
            raise WorkerError(f"{file} changed during the run, or differs on a worker.")


def call(plugin_code: Mapping[str, bytes], engine: bytes | None, task: bytes) -> Any:
    prepare(plugin_code, engine)
    function, arguments = cloudpickle.loads(task)
    if engine:  # a cluster's workers were not started with ONE_THREAD
        threadpool_limits(1)
    return function(*arguments)
