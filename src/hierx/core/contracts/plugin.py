"""The base of every plugin."""

import ast
import inspect
import textwrap
from abc import ABC
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


def _describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """pydantic's `use_attribute_docstrings` parses each class as it is defined: slow, and fatal in some consoles."""
    for name, field in schema.get("properties", {}).items():
        home = next((each for each in model.__mro__ if name in inspect.get_annotations(each)), None)
        if home and (text := _attribute_docstrings(home).get(name)):
            field.setdefault("description", text)


@cache
def _attribute_docstrings(model: type) -> dict[str, str]:
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError, SyntaxError, ValueError):  # a class from a console has no source, or the wrong one
        return {}
    texts = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts


class Settings(BaseModel):
    """A part of the study file. It cannot be changed, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, json_schema_extra=_describe_fields)


class Plugin(Settings, ABC):
    """A frozen pydantic model whose fields are its settings. A subclass declares `kind: Literal["name"] = "name"`."""

    hook: ClassVar[str]
    """The hook that registers plugins of this contract."""
    kind: str
