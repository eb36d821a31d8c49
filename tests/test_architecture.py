"""The public API, and that contributed packages keep to it. `make lint` holds the order of the layers."""

import ast
import importlib.util
import re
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


def test_the_core_has_few_loose_modules():
    assert {path.name for path in (ROOT / "src" / "hierx" / "core").glob("*.py")} == {"__init__.py", "messages.py"}


def test_every_public_name_is_documented():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "python.md").read_text(encoding="utf-8")))
    assert not {*hierx.__all__, *hierx.testing.__all__} - words
    assert all(getattr(hierx, name) is not None for name in hierx.__all__)


def test_mypy_sees_the_public_signatures(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    (script := tmp_path / "user.py").write_text(
        'import hierx\n\nhierx.run("study.toml", out="results").status + 1\nhierx.run("study.toml", out=3)\n'
    )
    report, _, _ = mypy.run([str(script), "--config-file", str(ROOT / "pyproject.toml")])
    (error,) = [line for line in report.splitlines() if ": error:" in line]
    assert 'user.py:4: error: Argument "out" to "run" has incompatible type "int"' in error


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
        "from hierx.core.contracts.unit import Unit",
        "from hierx import lazy_loader",
        "import hierx; hierx.core.numerics.lanes",
        "import hierx.testing.common",
    ],
)
def test_a_private_name_is_seen_in_any_spelling(source):
    assert hierx_names(source) - PUBLIC
