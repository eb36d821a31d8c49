"""The installed plugins, by hook and kind."""

import inspect
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

import pluggy

from hierx.core import hookspecs
from hierx.core.contracts.plugin import Plugin
from hierx.core.exceptions import InputError
from hierx.core.hookspecs import CONTRACTS
from hierx.core.wording import choices


class Registry:
    """Every plugin under the `hierx` entry-point group, and those in `modules`.

    One that fails to load is recorded in `broken`, and stops only the studies that ask for it.
    """

    def __init__(self, modules: Iterable[object] = ()) -> None:
        self.classes: dict[str, dict[str, list[type[Plugin]]]] = {contract.hook: {} for contract in CONTRACTS.values()}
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
        for contract in CONTRACTS.values():
            for plugin in (plugin for listed in getattr(manager.hook, contract.hook)() for plugin in listed):
                if not (isinstance(plugin, type) and issubclass(plugin, contract)):
                    raise TypeError(
                        f"{contract.hook} returned {plugin!r}, which is not a subclass of {contract.__name__}"
                    )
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
        noun = next(noun for noun, contract in CONTRACTS.items() if contract.hook == hook)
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
