"""Who may import whom."""

import ast
import importlib.util
import tomllib
from pathlib import Path

import pytest

import hierx
import hierx.testing

ROOT = Path(__file__).parents[1]
CONTRIBUTED = sorted(path.parent for path in (ROOT / "plugins_contrib").glob("*/pyproject.toml"))
PUBLIC = {"hierx", "hierx.testing"} | {
    f"{module.__name__}.{name}" for module in (hierx, hierx.testing) for name in module.__all__
}


def hierx_names(source, package=None):
    """Every dotted name under hierx that the source imports, reaches by attribute, or passes to `import_module`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("hierx", "hierx.testing"):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names |= {str(argument.value) for argument in node.args if isinstance(argument, ast.Constant)}
    return {name for name in names if name.split(".")[0] == "hierx"}


def plugin_names(source, package):
    """A public name counts as the module that it comes from."""
    homes = {f"hierx.{name}": f"hierx.{home}" for name, home in hierx._HOMES.items()}
    return {name for name in hierx_names(source, package) if homes.get(name, name).split(".")[1:2] == ["plugins"]}


@pytest.mark.parametrize("part", ["core", "report"])
def test_it_imports_no_plugin(part):
    paths = sorted((ROOT / "src" / "hierx" / part).rglob("*.py"))
    assert paths
    for path in paths:
        package = ".".join(path.parent.relative_to(ROOT / "src").parts)
        assert not plugin_names(path.read_text(encoding="utf-8"), package), path


@pytest.mark.parametrize("folder", CONTRIBUTED, ids=lambda folder: folder.name)
def test_a_contributed_package_uses_public_names_only(folder):
    for path in [*(folder / "src").rglob("*.py"), *(folder / "tests").rglob("*.py")]:
        assert not hierx_names(path.read_text(encoding="utf-8")) - PUBLIC, path
    project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert "hierx-bayes" in project["dependencies"]
    assert "hierx" not in project["dependencies"]  # another project has that name
    assert project["entry-points"]["hierx"]


def test_contributed_packages_cover_the_four_main_hooks():
    source = "".join(path.read_text(encoding="utf-8") for folder in CONTRIBUTED for path in folder.glob("src/*/*.py"))
    for hook in ("unit_models", "population_structures", "selection_priors", "discrepancies"):
        assert f"def hierx_{hook}(" in source


@pytest.mark.parametrize(
    "source",
    [
        "import hierx.plugins.priors",
        "from hierx import plugins",
        "from hierx import Normal",
        "import hierx; hierx.Normal",
        "def late():\n    from ..plugins.priors import Normal",
        "importlib.import_module('hierx.plugins.priors')",
    ],
)
def test_a_plugin_import_is_seen_in_any_spelling(source):
    assert plugin_names(source, "hierx.core")


@pytest.mark.parametrize(
    "source",
    [
        "from hierx.core.unit import Unit",
        "from hierx import _HOMES",
        "import hierx; hierx.core.lanes",
        "import hierx.testing.common",
    ],
)
def test_a_private_name_is_seen_in_any_spelling(source):
    assert hierx_names(source) - PUBLIC
