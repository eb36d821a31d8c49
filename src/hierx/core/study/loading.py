"""From a study file, or the same settings in Python, to a checked `Study`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hierx.core.contracts.plugin_files import import_plugin_files
from hierx.core.contracts.registry import Registry, installed
from hierx.core.data.settings import TABLES
from hierx.core.data.tables.roles import roles_of
from hierx.core.messages import InputError, choices
from hierx.core.model.model import Model
from hierx.core.study.errors import explain
from hierx.core.study.schema import STAGE1, Study

StudyLike = Study | Mapping[str, Any] | str | Path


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


def as_study(study: StudyLike) -> Study:
    """A study that is given as a Study, as its settings or as its file."""
    if isinstance(study, Study):
        return study
    return build_study(study) if isinstance(study, Mapping) else load_study(study)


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
