"""pydantic's complaints about a study, in words that its author can act on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.registry import Registry
from hierx.core.messages import choices
from hierx.core.study.schema import Study

MOST_SHOWN = 6
_TOML_WORDS = {
    "valid dictionary": "table, such as { name = value }",
    "valid string": "text in quotes",
    "valid list": "list, such as [a, b]",
    "valid integer": "whole number",
    "valid number": "number",
    "valid boolean": "choice of true or false",
}


def explain(error: ValidationError, settings: Mapping[str, Any], registry: Registry, name: str, text: str) -> str:
    """One line for each faulty key. `name` and `text` are the study file's."""
    problems: dict[tuple[Any, ...], list[str]] = {}
    # A misspelt key is also a missing one, and the misspelling is the cause.
    for each in sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden"):
        path, known = _follow(each["loc"], settings, registry)
        if each["type"] == "extra_forbidden":
            cause = f"this key is not known. {choices(path[-1], known)}"
        elif each["type"] == "missing":
            path, cause = (*path, each["loc"][-1]), "this key is required. Add it."
        elif each["type"] == "value_error":
            cause = str(each["ctx"]["error"])
        else:
            cause = re.sub(r",? unable to parse.*| or instance of \w+", "", each["msg"]).replace("Input", "this", 1)
            for theirs, ours in _TOML_WORDS.items():
                cause = cause.replace(theirs, ours)
            cause += f", but it is {each['input']!r}." if isinstance(each["input"], str | int | float) else "."
        problems.setdefault(path, []).append(cause)
    lines = []
    for path, causes in problems.items():
        # Where a key can take several forms, the form that got furthest is the one that was meant.
        if not any(other[: len(path)] == path != other for other in problems):
            line = _line_of(path, text)
            dotted = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
            lines.append(f"{name}{f', line {line}' if line else ''}: {dotted + ': ' if dotted else ''}{causes[0]}")
    more = [f"... and {len(lines) - MOST_SHOWN} more."] if len(lines) > MOST_SHOWN else []
    return "\n".join(lines[:MOST_SHOWN] + more)


def _follow(location: Sequence[Any], settings: Any, registry: Registry) -> tuple[tuple[Any, ...], list[str]]:
    """The keys of `location` that the author wrote, and the keys that are allowed beside the last of them."""
    path: list[Any] = []
    value, known = settings, []
    classes: list[type[BaseModel]] = [Study]
    for key in location:
        if not (key in value if isinstance(value, Mapping) else isinstance(value, list) and isinstance(key, int)):
            continue  # pydantic's name for one branch of a union, or a key that is missing
        kind = value.get("kind") if isinstance(value, Mapping) else None
        if isinstance(kind, str):
            plugins = [registry.classes[each.hook].get(kind, []) for each in classes if issubclass(each, Plugin)]
            own = [
                each
                for each in classes
                if get_args(getattr(each.model_fields.get("kind"), "annotation", None)) == (kind,)
            ]
            classes = [*(plugin for listed in plugins for plugin in listed), *own] or classes
        known = [field for each in classes for field in each.model_fields]
        if key in known:
            fields = [each.model_fields[key] for each in classes if key in each.model_fields]
            classes = [each for field in fields for each in _models_in(field.annotation)]
        path.append(key)
        value = value[key]
    return tuple(path), list(dict.fromkeys(known))


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _line_of(path: Sequence[Any], text: str) -> int | None:
    """The line of the header or key that shares the longest start with `path`."""
    best, depth = None, 0
    table: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"\s*\[+([\w.\- \"]+)\]+\s*(#|$)|\s*([\w.\- \"]+)=", line):
            keys = [key.strip(' "') for key in (match[1] or match[3]).split(".")]
            table, keys = (keys, keys) if match[1] else (table, table + keys)
            if len(keys) > depth and keys == list(path[: len(keys)]):
                best, depth = number, len(keys)
    return best
