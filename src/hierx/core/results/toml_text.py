"""Settings as the text of a study file."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

HEADING = "# Every prior in force. Paste these tables into the study, in place of any of the same name, to state them."


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_pair(key: str, value: object) -> str:
    return f"{toml_key(key)} = {toml_value(value)}"


def toml_value(value: object) -> str:
    """On one line. JSON's strings, numbers and booleans are TOML's, except that TOML also escapes DEL."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(toml_pair(*item) for item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def priors_text(priors: Mapping[str, Any]) -> str:
    return "\n".join([HEADING, *_tables(priors, ())]) + "\n" if priors else ""


def _tables(settings: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    """A table begins at the first level that holds a prior or a number."""
    if all(isinstance(each, Mapping) and not isinstance(each.get("kind"), str) for each in settings.values()):
        for key, each in settings.items():
            yield from _tables(each, (*path, key))
    else:
        yield f"\n[{'.'.join(map(toml_key, path))}]"
        yield from (toml_pair(*item) for item in settings.items())
