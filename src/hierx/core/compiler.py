"""The one way that hierx compiles a function."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba, cached on disk, with IEEE infinities and NaN.

    numba notices edits to a function's own file only. Its cache file is named after the function, so
    a digest of the modules that the function can call goes into that name.
    """
    function.__qualname__ += "_" + _digest(function.__module__)
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})(function))


@cache
def _digest(module_name: str) -> str:
    """A digest of a module's source, and of each module from which it has imported compiled code."""
    module = sys.modules[module_name]
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes())
    owners = {
        value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        for value in vars(module).values()
    }
    for owner in sorted(name for name in owners if isinstance(name, str) and name != module_name):
        if _holds_compiled_code(owner):
            digest.update(_digest(owner).encode())
    return digest.hexdigest()[:8]


def _holds_compiled_code(module_name: str) -> bool:
    names = vars(sys.modules[module_name]) if module_name in sys.modules else {}
    return module_name.startswith("hierx.core.lanes") or (module_name != __name__ and names.get("kernel") is kernel)
