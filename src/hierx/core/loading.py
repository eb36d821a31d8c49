"""From a study file, or the same settings in Python, to a checked `Study`."""

import hashlib
import importlib.util
import inspect
import re
import sys
import tomllib
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from hierx.core.contracts.plugin import Plugin
from hierx.core.data.roles import roles_of
from hierx.core.data.settings import TABLES
from hierx.core.exceptions import InputError
from hierx.core.hookspecs import hookimpl
from hierx.core.model import Model
from hierx.core.registry import Registry, installed
from hierx.core.study import STAGE1, Study
from hierx.core.study_errors import explain
from hierx.core.wording import choices


def load_study(path: str | Path, **overrides: Any) -> Study:
    """Read a study file.

    `observations`, `doses`, `covariates` and `events` take a pandas table or a path in place of the file's.
    Any other keyword is merged into the top-level key of that name, as in `sampling={"target_ess": 200}`.
    """
    path = Path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a study file; `hierx init DATA` writes one.") from None
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save the study file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: this is not valid TOML: {error}. Check the quotes and brackets there, and write paths with `/`."
        ) from None
    # `covariates` is also the top-level key of the covariate groups.
    tables = {name: overrides.pop(name) for name in TABLES if not isinstance(overrides.get(name, {}), Mapping)}
    tables = {
        name: Path(table).absolute() if isinstance(table, str | Path) else table for name, table in tables.items()
    }
    if "events" in tables:
        tables = {"observations": None, "doses": None} | tables
    elif "observations" in tables:
        tables["events"] = None
    settings = merged(merged(settings, overrides), {"data": tables} if tables else {})
    return _build(settings, path.parent, path, text)


def build_study(settings: Mapping[str, Any], folder: str | Path = ".") -> Study:
    """A study from the keys of a study file. Paths are relative to `folder`, and tables may be pandas DataFrames."""
    return _build(settings, Path(folder), None, "")


def import_plugin_files(paths: Iterable[str | Path]) -> list[ModuleType]:
    """Run each file once, under a module name that is the same in every process. An edited file is run again."""
    return [_import_file(Path(path).resolve()) for path in paths]


def _build(settings: Mapping[str, Any], folder: Path, source: Path | None, text: str) -> Study:
    name = str(source or "the study")
    files = settings.get("plugins", [])
    if not isinstance(files, list | tuple) or not all(isinstance(file, str | Path) for file in files):
        raise InputError(f'{name}: plugins: this must be a list of files, as in plugins = ["model.py"].')
    paths = [str((folder / file).resolve()) for file in files]
    try:
        registry = Registry(import_plugin_files(paths)) if paths else installed()
    except Exception as error:  # whatever a user's file gets wrong
        raise InputError(f"{name}: plugins: {error}") from error
    settings = {**settings, "plugins": paths}
    try:
        study = Study.model_validate(settings, context={"folder": folder, "registry": registry, "source": name})
    except ValidationError as error:
        raise InputError(explain(error, settings, registry, name, text)) from None
    study._source = source
    _check_models(study)
    return study


def _check_models(study: Study) -> None:
    roles: dict[str, None] = {}
    for analysis, (plugin, _) in study.analyses().items():
        try:
            roles |= dict.fromkeys(roles_of(Model(plugin).needs))
        except InputError as error:
            place = "model" if analysis == STAGE1 else f"methods.{analysis}"
            raise InputError(f"{study.source}: {place}: {error}") from None
    for setting in ("columns", "wide"):
        for role in getattr(study.data, setting):
            if role not in roles:
                raise InputError(
                    f"{study.source}: data.{setting}: {role!r} is not a role. The role goes on the left of `=`, "
                    f"and the table's own name on the right. {choices(role, roles)}"
                )


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, except that a table of another `kind` replaces the old one."""
    result = dict(base)
    for key, new in changes.items():
        old = base.get(key)
        merge = isinstance(old, Mapping) and isinstance(new, Mapping) and new
        result[key] = merged(old, new) if merge and new.get("kind", old.get("kind")) == old.get("kind") else new  # type: ignore[arg-type,union-attr]
    return result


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
