"""The base of every plugin, and how a study file's `{ kind = ... }` becomes one."""

from abc import ABC
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """A part of the study file. It cannot be changed, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True)


class Plugin(Settings, ABC):
    """A frozen pydantic model whose fields are its settings. A subclass declares `kind: Literal["name"] = "name"`."""

    hook: ClassVar[str]
    """The hook that registers plugins of this contract."""
    kind: str


def by_kind(hook: str) -> BeforeValidator:
    """Validate a table with a `kind`, or the bare name of a kind, as the installed plugin of that kind."""

    def build(value: Any, info: ValidationInfo) -> Any:
        from hierx.core.registry import installed  # the registry imports the contracts

        settings = {"kind": value} if isinstance(value, str) else value
        if not isinstance(settings, Mapping):
            return value
        registry = (info.context or {}).get("registry") or installed()
        return registry.find(hook, settings.get("kind")).model_validate(settings, context=info.context)

    return BeforeValidator(build)
