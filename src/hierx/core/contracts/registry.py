"""The installed plugins, by hook and kind, and how a study file's `{ kind = ... }` becomes one."""

import inspect
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy
from pydantic import BeforeValidator, ValidationInfo

from hierx.core.contracts import hookspecs
from hierx.core.contracts.hookspecs import HOOKS
from hierx.core.contracts.plugin import Plugin
from hierx.core.messages import InputError, choices


class Registry:
    """Every plugin under the `hierx` entry-point group, and those in `modules`.

    One that fails to load is recorded in `broken`, and stops only the studies that ask for it.
    """

    def __init__(self, modules: Iterable[object] = ()) -> None:
        self.classes: dict[str, dict[str, list[type[Plugin]]]] = {hook: {} for hook in HOOKS}
        self.broken: dict[str, str] = {}
        for entry in entry_points(group="hierx"):
            try:
                self._register(entry.load())
            except (Exception, SystemExit) as error:
                self.broken[entry.value] = f"{type(error).__name__}: {error}"
        for module in modules:
            self._register(module)

    def _register(self, module: object) -> None:
        manager = pluggy.PluginManager("hierx")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        manager.check_pending()
        found = []
        for hook, (_, base) in HOOKS.items():
            for plugin in (plugin for listed in getattr(manager.hook, hook)() for plugin in listed):
                if not (
                    isinstance(plugin, type) and issubclass(plugin, Plugin) and getattr(plugin, "hook", "") == hook
                ):
                    raise TypeError(f"{hook} returned {plugin!r}, which is not a subclass of {base}")
                if not isinstance(plugin.model_fields["kind"].default, str):
                    raise TypeError(f'{plugin.__name__} has no kind. Declare `kind: Literal["name"] = "name"`')
                if inspect.isabstract(plugin):
                    raise TypeError(f"{plugin.__name__} must define {', '.join(sorted(plugin.__abstractmethods__))}")
                found.append(plugin)
        if not manager.get_hookcallers(module):
            raise TypeError(
                f"{manager.get_name(module)} registers no plugin. Return one from an `@hierx.hookimpl` hook"
            )
        for plugin in found:
            same_kind = self.classes[plugin.hook].setdefault(plugin.model_fields["kind"].default, [])
            if plugin not in same_kind:
                same_kind.append(plugin)

    def find(self, hook: str, kind: object) -> type[Plugin]:
        kinds = self.classes[hook]
        noun = HOOKS[hook][0]
        if not isinstance(kind, str) or kind not in kinds:
            problem = f"this {noun} needs a `kind`" if kind is None else f"no {noun} has the kind {kind!r}"
            failed = "".join(f" The plugin {name} failed to load: {error}" for name, error in self.broken.items())
            raise InputError(f"{problem}. {choices(kind, kinds)}{failed}")
        if len(kinds[kind]) > 1:
            names = " and ".join(f"{plugin.__module__}.{plugin.__name__}" for plugin in kinds[kind])
            raise InputError(f"two plugins define the {noun} {kind!r}: {names}. Uninstall or rename one.")
        return kinds[kind][0]


@cache
def installed() -> Registry:
    return Registry()


def by_kind(hook: str) -> BeforeValidator:
    """Validate a table with a `kind`, or the bare name of a kind, as the installed plugin of that kind."""

    def build(value: Any, info: ValidationInfo) -> Any:
        settings = {"kind": value} if isinstance(value, str) else value
        if not isinstance(settings, Mapping):
            return value
        registry = (info.context or {}).get("registry") or installed()
        return registry.find(hook, settings.get("kind")).model_validate(settings, context=info.context)

    return BeforeValidator(build)
