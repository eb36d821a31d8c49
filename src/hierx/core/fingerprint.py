"""Cache keys: a digest of everything that a task's numbers depend on, code included."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel

CORE = Path(__file__).parent


def fingerprint(*values: object) -> str:
    digest = hashlib.sha256(_own_code(CORE))
    _add(digest, values)
    return digest.hexdigest()[:32]


def _add(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    elif isinstance(value, BaseModel):
        digest.update(_code(type(value)))
        _add(digest, dict(value))
    elif is_dataclass(value):
        _add(digest, [getattr(value, each.name) for each in fields(value) if each.compare])
    elif isinstance(value, Mapping):
        _add(digest, list(value.items()))
    elif isinstance(value, list | tuple) and any(not isinstance(each, str | float | int) for each in value):
        digest.update(f"[{len(value)}".encode())
        for each in value:
            _add(digest, each)
    else:
        digest.update(repr(value).encode() + b"\0")


def _code(cls: type) -> bytes:
    """A digest of the code behind a plugin class and its bases."""
    return b"".join(
        _from_files(base) or _from_memory(base)
        for base in cls.__mro__
        if issubclass(base, BaseModel) and base is not BaseModel
    )


@cache  # a class keeps the code that it was imported with, whatever happens to its file later
def _from_files(cls: type) -> bytes:
    """The class's whole package or, for a lone file, the Python files beside it, any of which it may import."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file is None or cls.__module__ == "__main__" or "<locals>" in cls.__qualname__:
        return b""
    packages = []
    for folder in Path(file).parents:
        if folder == CORE.parent or not (folder / "__init__.py").exists():
            break
        packages.append(folder)
    if not packages:
        return _digest(Path(file).parent, "*.py")
    return _own_code(packages[-1]) if packages[-1].parent == CORE.parent else _digest(packages[-1], "**/*.py")


def _from_memory(cls: type) -> bytes:
    """A class from a script or a notebook, with the globals that it uses. This differs between processes."""
    return hashlib.sha256(cloudpickle.dumps(cls)).digest()


@cache
def _own_code(folder: Path) -> bytes:
    return _digest(folder, "**/*.py")


def _digest(folder: Path, pattern: str) -> bytes:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(folder.glob(pattern)))).digest()
