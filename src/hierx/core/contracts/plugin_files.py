"""Run the Python files that a study names under `plugins`."""

import hashlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.plugin import Plugin
from hierx.core.messages import InputError


def import_plugin_files(paths: Iterable[str | Path]) -> list[ModuleType]:
    """Run each file once, under a module name that is the same in every process. An edited file is run again."""
    return [_import_file(Path(path).resolve()) for path in paths]


def _import_file(path: Path) -> ModuleType:
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"{path} is not a Python file. Paths are relative to the study file.")
    code = path.read_bytes()
    name = f"hierx_file_{re.sub(r'[^A-Za-z0-9]', '_', path.stem)}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if getattr(sys.modules.get(name), "__hierx_code__", None) == code:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Python's bytecode cache would miss an edit that keeps the file's size within one second.
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}. Correct the file.") from error
    _add_hooks(module)
    vars(module)["__hierx_code__"] = code
    return module


def _add_hooks(module: ModuleType) -> None:
    """A file with no hook registers every concrete plugin that it defines."""
    members = list(vars(module).values())
    if any(inspect.isfunction(member) and hasattr(member, "hierx_impl") for member in members):
        return
    plugins = [
        member
        for member in members
        if inspect.isclass(member) and issubclass(member, Plugin) and member.__module__ == module.__name__
    ]
    bases = {base for plugin in plugins for base in plugin.__mro__[1:]}
    by_hook: dict[str, list[type[Plugin]]] = {}
    for plugin in plugins:
        is_helper = plugin in bases and "kind" not in inspect.get_annotations(plugin)
        if not inspect.isabstract(plugin) and not is_helper:
            by_hook.setdefault(plugin.hook, []).append(plugin)
        elif "kind" in inspect.get_annotations(plugin) and plugin not in bases:
            lacking = ", ".join(sorted(plugin.__abstractmethods__))
            raise InputError(f"{module.__file__}: the class {plugin.__name__} must also define: {lacking}.")
    for hook, listed in by_hook.items():
        setattr(module, hook, hookimpl(lambda listed=listed: listed))
